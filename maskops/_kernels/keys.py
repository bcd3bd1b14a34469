"""Turn a key's index arrays into offsets, and check them."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.positions import row_among, widen
from maskops._kernels.report import Report, report_sum
from maskops._kernels.tiles import (
    Operand,
    Space,
    Strides,
    Tile,
    in_bounds,
    load,
    offsets,
    own_tile,
    read,
    read_flags,
    whole_tile,
    write,
)


class IndexArray(NamedTuple):
    positions: Operand
    size: tl.tensor
    step: tl.tensor


class Key(NamedTuple):
    """A key's index arrays and masks, and what to do with an index that is out of range."""

    indices: tl.tuple  # of IndexArray
    where: tl.tuple  # of Flags
    pick: IndexArray | tl.tuple  # of a row of values, without which an update takes no part
    # Either of these two tells the host of an index that is out of range.
    report: Report | tl.tuple  # of the number of programs that met one
    error_flag: tl.tensor | None  # host memory that gets a 1
    WRAP: tl.constexpr  # a negative index counts from the end
    MODE: tl.constexpr  # "clip", "wrap", or "drop" to leave an index out of range


@triton.jit
def locate(tile: Tile, key: Key, ONCE: tl.constexpr = False) -> tl.tuple:
    """Sum position times step over the indices, and find the active lanes. Reports a bad index."""
    offset, active, out_of_range = resolve(tile, key, ONCE)
    if len(key.report) > 0:
        report_sum(key.report, tl.max(out_of_range.to(tl.int32)), "relaxed")
    if key.error_flag is not None:
        tl.store(key.error_flag + tl.zeros(out_of_range.shape, tl.int32), 1, mask=out_of_range)
    return offset, active


@triton.jit
def locate_target(
    tile: Tile, key: Key, target_base: Strides, ONCE: tl.constexpr = False
) -> tl.tuple:
    """Do as `locate`, for a key that numbers the targets."""
    target, active = locate(tile, key, ONCE)
    return target + offsets(tile, target_base), active


@triton.jit
def check_all(space: Space, tiles: tl.tensor, key: Key) -> None:
    """Check the indices of every tile in one program, which makes the whole report."""
    number = 0
    found = 0
    while number < tiles:
        found |= tl.max(resolve(whole_tile(space, number), key)[2].to(tl.int32))
        number += 1
    tl.store(key.report.cell, found)


@triton.jit
def list_targets(space: Space, key: Key, target_base: Strides, out: Operand) -> None:
    """Write each update's target, or -1 for one that takes no part."""
    tile = own_tile(space)
    target, active = locate_target(tile, key, target_base)
    write(tile, out, tl.where(active, target, -1), in_bounds(tile))


@triton.jit
def check(space: Space, key: Key) -> None:
    """Tell the host if an index is out of range."""
    locate(own_tile(space), key)


@triton.jit
def find_out_of_range(space: Space, key: Key, numbers: Strides, least: tl.tensor) -> None:
    """Lower `least` to the number of the earliest update that has an index out of range."""
    tile = own_tile(space)
    _, _, out_of_range = resolve(tile, key)
    found = tl.where(out_of_range, offsets(tile, numbers).to(tl.int64), 2**63 - 1)
    tl.atomic_min(least, tl.min(found), sem="relaxed")


@triton.jit
def resolve(tile: Tile, key: Key, ONCE: tl.constexpr = False) -> tl.tuple:
    """Do as `locate`, but tell the host nothing. Also gives where an index is out of range."""
    wanted = in_bounds(tile)
    for i in tl.static_range(len(key.where)):
        wanted &= read_flags(tile, key.where[i])
    if len(key.pick) > 0:
        wanted &= picked_row(tile, key.pick)[1]
    offset = tl.zeros([1, 1], tile.column.dtype)
    valid = tl.full([1, 1], 1, tl.int1)
    for i in tl.static_range(len(key.indices)):
        size = key.indices[i].size
        given = read(tile, key.indices[i].positions, ONCE)
        if key.MODE == "wrap":
            if given.dtype == tl.uint64:
                given %= size.to(tl.uint64)
            position = widen(given, size) % size  # which has the index's sign
        else:
            position = widen(given, size)
        if key.WRAP or key.MODE == "wrap":
            position = tl.where(position < 0, position + size, position)
        if key.MODE == "clip":
            position = tl.minimum(tl.maximum(position, 0), size - 1)
        valid &= (position >= 0) & (position < size)
        offset += position.to(size.dtype) * key.indices[i].step  # narrowed only after the check
    return offset, wanted & valid, wanted & ~valid


@triton.jit
def read_updates(tile: Tile, key: Key, values: Operand) -> tl.tensor:
    """Read a tile's values. Unless picked, they are streamed, to leave the L2 to the targets."""
    if len(key.pick) > 0 and len(values.strides) > 0:
        row, has_row = picked_row(tile, key.pick)
        offset = offsets(tile, values.strides) + row * key.pick.step
        offset, wanted = tl.broadcast(offset, has_row & in_bounds(tile))
        bits = load(values, offset, wanted)
    else:
        bits = read(tile, values, ONCE=True)
    return bits


@triton.jit
def picked_row(tile: Tile, pick: IndexArray) -> tl.tuple:
    return row_among(read(tile, pick.positions), pick.size)
