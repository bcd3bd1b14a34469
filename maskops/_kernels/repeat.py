"""Repeat, one tile of the result to a program, so that no count is slower than another."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import scratchpad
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
    BY_TILE: tl.constexpr  # a tile is that many positions, and the space has no other axis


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
    elif runs.BY_TILE:
        owner = _count_ends(runs, tile.first_column)[:, None]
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
def _count_ends(runs: Runs, first: tl.tensor) -> tl.tensor:
    """The owners of a tile: a scan of where its runs end, unless very many of them are empty."""
    TILE: tl.constexpr = 2**runs.SHIFT
    least = tl.load(runs.owners.base + (first >> runs.SHIFT)).to(first.dtype)
    most = tl.load(runs.owners.base + (first >> runs.SHIFT) + 1).to(first.dtype)
    owner = least + tl.zeros([TILE], first.dtype)
    if most - least > 8 * TILE:
        owner = count_below(
            runs.ends.base, 1, first + 1 + tl.arange(0, TILE), owner, most, most - least
        )
    else:
        ending = tl.zeros([TILE], tl.int32)
        while least < most:
            item = least + tl.arange(0, TILE // 2)
            end = (tl.load(runs.ends.base + item, mask=item < most) - first).to(tl.int32)
            ending += scratchpad.histogram(end, (item < most) & (end < TILE), TILE)
            least += TILE // 2
        owner += tl.cumsum(ending, 0)
    return owner


@triton.jit
def copy_total(space: Space, total: Operand, largest: tl.tensor, out: Operand) -> None:
    tile = own_tile(space)
    write(tile, out, tl.minimum(read(tile, total), largest), in_bounds(tile))
