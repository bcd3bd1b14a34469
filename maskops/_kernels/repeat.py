"""Repeat, one tile of the result to a program, so that no count is slower than another."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import shared
from maskops._kernels.search import Line, count_below, line_start, read_line
from maskops._kernels.tiles import (
    Extent,
    Operand,
    Space,
    Strides,
    divide,
    in_bounds,
    offsets,
    offsets_in_bounds,
    own_tile,
    read,
    write,
)


class Runs(NamedTuple):
    ends: Line
    owners: Line  # of every 2**SHIFT-th position, which bound the search for the others
    SHIFT: tl.constexpr
    size: tl.tensor  # of the result's axis
    width: Extent | tl.tuple  # if tiles take the result in order: the vectors for each position


@triton.jit
def repeat(
    space: Space,
    runs: Runs,
    count: Extent,
    position: Strides,
    x: Operand,
    step: tl.tensor,
    length: tl.tensor,
    fill_value: Operand,
    out: Operand,
) -> None:
    """Without `runs`, each item has the one `count`."""
    tile = own_tile(space)
    place = offsets(tile, position)
    if len(runs) == 0:
        owner, _ = divide(place, count)
    elif len(runs.width) > 0:
        owner = _count_ends(runs, place)
    else:
        guard = offsets_in_bounds(tile, position) & offsets_in_bounds(tile, runs.owners.strides)
        least = read_line(tile, runs.owners, place >> runs.SHIFT, guard)
        most = read_line(tile, runs.owners, (place >> runs.SHIFT) + 1, guard)
        ends = line_start(tile, runs.ends)
        owner = count_below(ends, 1, place + 1, least, most, tl.max(most - least))
    offset, is_item = tl.broadcast(offsets(tile, x.strides) + owner * step, owner < length)
    values = tl.load(x.base + offset, mask=in_bounds(tile) & is_item)
    if len(fill_value) > 0:
        values = tl.where(is_item, values, read(tile, fill_value))
    write(tile, out, values, in_bounds(tile))


@triton.jit
def _count_ends(runs: Runs, place: tl.tensor) -> tl.tensor:
    """The owners of a tile: a scan of where its runs end, unless very many of them are empty."""
    TILE: tl.constexpr = place.numel
    start = tl.program_id(0).to(place.dtype) * TILE
    first, skipped = divide(start, runs.width)
    last = tl.minimum(divide(start + TILE - 1, runs.width)[0], runs.size)
    least = tl.load(runs.owners.base + (first >> runs.SHIFT)).to(first.dtype)
    most = tl.load(runs.owners.base + (last >> runs.SHIFT) + 1).to(first.dtype)
    owner = least + tl.zeros_like(place)
    if most - least > 8 * TILE:
        owner = count_below(runs.ends.base, 1, place + 1, owner, most, most - least)
    else:
        ending = tl.zeros([TILE], tl.int32)
        while least < most:
            item = least + tl.arange(0, TILE // 2)
            end = tl.load(runs.ends.base + item, mask=item < most, other=2**62)
            cell = tl.maximum(end.to(first.dtype) - first, 0) * runs.width.size - skipped
            ending += shared.histogram(tl.maximum(cell, 0).to(tl.int32), end <= last, TILE)
            least += TILE // 2
        owner += tl.reshape(tl.cumsum(ending, 0), place.shape)
    return owner


@triton.jit
def copy_total(space: Space, total: Operand, largest: tl.tensor, out: Operand) -> None:
    tile = own_tile(space)
    write(tile, out, tl.minimum(read(tile, total), largest), in_bounds(tile))
