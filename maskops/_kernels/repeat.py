"""Repeat, one tile of the result to a program, so that no count is slower than another."""

from typing import NamedTuple

import triton
import triton.language as tl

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
def copy_total(space: Space, total: Operand, largest: tl.tensor, out: Operand) -> None:
    tile = own_tile(space)
    write(tile, out, tl.minimum(read(tile, total), largest), in_bounds(tile))
