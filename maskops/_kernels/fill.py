"""Elementwise kernels: `where(mask, value, x)` and a strided copy."""

import triton
import triton.language as tl

from maskops._kernels.tiles import (
    Flags,
    Operand,
    Space,
    Tile,
    in_bounds,
    read,
    read_flags,
    read_vectors,
    read_where,
    visit_own_tile,
    write,
)


@triton.jit
def fill(space: Space, x: Operand, mask: Flags, value: Operand, out: Operand) -> None:
    """Write `where(mask, value, x)`. Without a mask, copy x."""
    visit_own_tile(space, _fill, (x, mask, value, out))


@triton.jit
def _fill(
    tile: Tile, VECTOR: tl.constexpr, x: Operand, mask: Flags, value: Operand, out: Operand
) -> None:
    if len(mask) == 0:
        values = read(tile, x)
    else:
        hit = read_flags(tile, mask)
        if len(mask.strides.column) == 0:
            # Whole rows are kept or replaced, so the other side need not be read.
            kept = read_where(tile, x, in_bounds(tile) & ~hit)
            values = tl.where(hit, read_where(tile, value, in_bounds(tile) & hit), kept)
        else:
            values = tl.where(
                hit, read_vectors(tile, value, hit, VECTOR), read_vectors(tile, x, ~hit, VECTOR)
            )
    write(tile, out, values, in_bounds(tile))
