"""Binary search, which balances work by items: it finds the segment that owns a position."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.positions import widen
from maskops._kernels.tiles import (
    Operand,
    Space,
    Strides,
    Tile,
    in_bounds,
    offsets,
    own_tile,
    write,
)


class Line(NamedTuple):
    """Integers along an axis that the space lacks. Each position of the space may have its own."""

    base: tl.tensor
    strides: Strides
    step: tl.tensor


@triton.jit
def line_start(tile: Tile, line: Line) -> tl.tensor:
    return line.base + offsets(tile, line.strides)


@triton.jit
def read_line(tile: Tile, line: Line, index: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    pointers, wanted = tl.broadcast(line_start(tile, line) + index * line.step, wanted)
    return tl.load(pointers, mask=wanted, other=0)


@triton.jit
def count_below(
    items: tl.tensor,
    step: tl.tensor,
    bound: tl.tensor,
    least: tl.tensor,
    most: tl.tensor,
    widest: tl.tensor,
) -> tl.tensor:
    """Count the sorted items below `bound`: from `least` to `most`, at most `widest` apart."""
    while widest > 0:
        probe = least + (widest + 1) // 2
        item = tl.load(items + (probe - 1) * step, mask=probe <= most)
        least = tl.where((probe <= most) & (widen(item, bound) < bound), probe, least)
        widest //= 2
    return least


@triton.jit
def find_owners(
    space: Space, ends: Line, segments: tl.tensor, position: Strides, out: Operand
) -> None:
    """Write each position's segment: the number of those that end at it or before it."""
    tile = own_tile(space)
    most = tl.where(in_bounds(tile), segments, 0)
    bound = offsets(tile, position) + 1
    owner = count_below(line_start(tile, ends), ends.step, bound, most * 0, most, segments)
    write(tile, out, owner, in_bounds(tile))
