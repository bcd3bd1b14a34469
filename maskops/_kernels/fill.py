"""Elementwise kernels: `where(mask, value, x)` and a strided copy."""

import triton
import triton.language as tl

from maskops._kernels.flags import Flags, read_flags
from maskops._kernels.tiles import (
    Operand,
    Space,
    Tile,
    in_bounds,
    own_tile,
    read,
    read_where,
    tile_at,
    write,
)


@triton.jit
def fill(
    space: Space,
    x: Operand,
    mask: Flags,
    value: Operand,
    out: Operand,
    TAIL: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """Without a mask, copy `x`. With a TAIL, the space may end inside a vector."""
    tile = own_tile(space)
    if TAIL > 0:
        # A guard that may end inside a vector makes every load narrow, so whole tiles go without.
        if tile.first_column + space.COLUMNS <= space.columns:
            # Not a constant, which Triton would fold away with the hint in `_read_vectors`.
            always = tl.broadcast_to(tile.first_column < space.columns, [space.COLUMNS, 1])
            whole = Tile(
                tile.row_coordinates, tile.column, tile.first_column, tile.row_in_bounds, always
            )
            _fill_tile(whole, x, mask, value, out, VECTOR)
        else:
            # TAIL items at a time: a whole tile of scalars would take registers from all tiles.
            for start in range(0, space.COLUMNS, TAIL):
                part = tile_at(space, tl.program_id(0), start + tl.arange(0, TAIL), tl.arange(0, 1))
                _fill_tile(part, x, mask, value, out, 1)
    else:
        _fill_tile(tile, x, mask, value, out, VECTOR)


@triton.jit
def _fill_tile(
    tile: Tile, x: Operand, mask: Flags, value: Operand, out: Operand, VECTOR: tl.constexpr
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
                hit, _read_vectors(tile, value, hit, VECTOR), _read_vectors(tile, x, ~hit, VECTOR)
            )
    write(tile, out, values, in_bounds(tile))


@triton.jit
def _read_vectors(
    tile: Tile, operand: Operand, wanted: tl.tensor, VECTOR: tl.constexpr
) -> tl.tensor:
    """Skip each vector of which no item is wanted."""
    if len(operand.strides) == 0 or VECTOR == 1 or len(operand.strides.column) == 0:
        values = read(tile, operand)
    else:
        # The hint keeps the load wide.
        needed = tl.max_constancy(in_bounds(tile) & _any_in_vector(wanted, VECTOR), [VECTOR, 1])
        values = read_where(tile, operand, needed)
    return values


@triton.jit
def _any_in_vector(flags: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """Spread each flag over the VECTOR columns that one load covers."""
    vectors = tl.reshape(flags.to(tl.int32), [flags.shape[0] // VECTOR, VECTOR, flags.shape[1]])
    spread = tl.broadcast_to(tl.max(vectors, 1, keep_dims=True), vectors.shape)
    return tl.reshape(spread, flags.shape) != 0
