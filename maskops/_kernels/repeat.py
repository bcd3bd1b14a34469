"""Repeat, one tile of the result to a program, so that no count is slower than another."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import shared
from maskops._kernels.expressions import fetch
from maskops._kernels.positions import Extent, divide
from maskops._kernels.search import Line, count_below, line_start, read_line
from maskops._kernels.tiles import (
    Operand,
    Space,
    Strides,
    Tile,
    in_bounds,
    offsets,
    offsets_in_bounds,
    own_tile,
    read,
    write,
)


class Runs(NamedTuple):
    """The result's runs of equal items. A position's *owner* is the item of x that it repeats."""

    ends: Line
    owners: Line  # of every 2**SHIFT-th position, which bound the search for the others
    SHIFT: tl.constexpr
    size: tl.tensor  # of the result's axis
    width: Extent | tl.tuple  # if tiles take the result in order: the vectors for each position


class Leaf(NamedTuple):
    x: Operand
    fill_value: Operand | tl.tuple
    out: Operand


@triton.jit
def repeat(
    space: Space,
    runs: Runs,
    count: Extent,
    position: Strides,
    step: tl.tensor,
    length: tl.tensor,
    leaves: tl.tuple,
) -> None:
    """Copy to each position the item that it repeats. Without `runs`, all have the one `count`."""
    tile = own_tile(space)
    destination = offsets(tile, position)
    if len(runs) == 0:
        owner, _ = divide(destination, count)
    elif len(runs.width) > 0:
        owner = _count_ends(runs, destination)
    else:
        guard = offsets_in_bounds(tile, position) & offsets_in_bounds(tile, runs.owners.strides)
        least = read_line(tile, runs.owners, destination >> runs.SHIFT, guard)
        most = read_line(tile, runs.owners, (destination >> runs.SHIFT) + 1, guard)
        ends = line_start(tile, runs.ends)
        owner = count_below(ends, 1, destination + 1, least, most, tl.max(most - least))
    for i in tl.static_range(len(leaves)):
        _copy_owners(tile, leaves[i], owner * step, owner < length)


@triton.jit
def _copy_owners(tile: Tile, leaf: Leaf, start: tl.tensor, is_item: tl.tensor) -> None:
    offset, is_item = tl.broadcast(offsets(tile, leaf.x.strides) + start, is_item)
    values = fetch(leaf.x.base, offset, in_bounds(tile) & is_item)
    if len(leaf.fill_value) > 0:
        values = tl.where(is_item, values, read(tile, leaf.fill_value))
    write(tile, leaf.out, values, in_bounds(tile))


@triton.jit
def _count_ends(runs: Runs, destination: tl.tensor) -> tl.tensor:
    """Find a tile's owners by a scan of where its runs end, unless very many are empty."""
    TILE: tl.constexpr = destination.numel
    start = tl.program_id(0).to(destination.dtype) * TILE
    first, skipped = divide(start, runs.width)
    last = tl.minimum(divide(start + TILE - 1, runs.width)[0], runs.size)
    least = tl.load(runs.owners.base + (first >> runs.SHIFT)).to(first.dtype)
    most = tl.load(runs.owners.base + (last >> runs.SHIFT) + 1).to(first.dtype)
    owner = least + tl.zeros_like(destination)
    if most - least > 8 * TILE:
        owner = count_below(runs.ends.base, 1, destination + 1, owner, most, most - least)
    else:
        ending = tl.zeros([TILE], tl.int32)
        while least < most:
            item = least + tl.arange(0, TILE // 2)
            end = tl.load(runs.ends.base + item, mask=item < most, other=2**62)
            cell = tl.maximum(end.to(first.dtype) - first, 0) * runs.width.size - skipped
            ending += shared.histogram(tl.maximum(cell, 0).to(tl.int32), end <= last, TILE)
            least += TILE // 2
        owner += tl.reshape(tl.cumsum(ending, 0), destination.shape)
    return owner


@triton.jit
def copy_total(space: Space, total: Operand, largest: tl.tensor, out: Operand) -> None:
    """Write the sum of the counts, capped at `largest`."""
    tile = own_tile(space)
    write(tile, out, tl.minimum(read(tile, total), largest), in_bounds(tile))
