"""Cut a space of any rank into tiles, and address strided operands within one.

A tile is [COLUMNS, ROWS]. Columns lie along one axis of the space; rows cover some of the
others, flattened; the program number supplies the rest, the slab. Only rows are divided.

Columns are the tile's axis 0 because that is where Triton lays a warp's lanes when it sees no
contiguity, as in a store by rank. The other way round, each lane would write its own cache line.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.expressions import fetch
from maskops._kernels.formats import Conversion, convert
from maskops._kernels.positions import Extent, any_in_vector, divide, unravel

STREAMED = tl.constexpr("evict_first")  # the L2 should give up these lines first


class Space(NamedTuple):
    """The positions that a launch covers, and how they are cut into tiles."""

    first_tile: tl.tensor
    slab_extents: tl.tuple  # as `unravel` takes them; None without slab axes
    row_extents: tl.tuple  # likewise; None without row axes
    row_tiles: Extent | None  # None without slab axes
    inner_tiles: Extent | None  # along the side that is numbered first; None if one has 1
    rows: tl.tensor
    columns: tl.tensor
    COLUMNS: tl.constexpr
    ROWS: tl.constexpr
    ROWS_FIRST: tl.constexpr  # finish a band of columns before the next
    VECTOR: tl.constexpr
    RAGGED: tl.constexpr  # the space may end inside a vector; see `visit_own_tile`


class Tile(NamedTuple):
    row_coordinates: tl.tuple  # one for each slab and row axis; they broadcast to [1, ROWS]
    column: tl.tensor  # [COLUMNS, 1]
    first_column: tl.tensor
    row_in_bounds: tl.tensor
    column_in_bounds: tl.tensor


class RowStride(NamedTuple):
    COORDINATE: tl.constexpr
    step: tl.tensor
    LEADS: tl.constexpr = False  # an array is contiguous here, so lanes should run along the rows


class Strides(NamedTuple):
    """Steps through a space. Zeros are left out, so that a broadcast costs no registers."""

    rows: tl.tuple  # of RowStride
    column: tl.tuple  # of one step, or none


class Operand(NamedTuple):
    base: tl.tensor  # a pointer or an `Expression`; or, if `strides` is empty, the value itself
    strides: Strides | tl.tuple
    conversion: Conversion | tl.tuple  # empty if the items are read as they are


class Flags(NamedTuple):
    """A mask that is an operand."""

    base: tl.tensor  # a pointer or an `Expression`
    strides: Strides
    # With these two the strides count bits, as in `pack.Bits`. Both are 0 for whole items.
    first_bit: tl.tensor
    UNIT_SHIFT: tl.constexpr


@triton.jit
def tile_at(space: Space, number: tl.tensor, columns: tl.tensor, rows: tl.tensor) -> Tile:
    """Make a tile of `columns` x `rows`, counted from the corner of program `number`'s tile."""
    number += space.first_tile
    coordinates = ()
    if space.row_extents is None:
        column_tile = number
        row = rows[None, :]
    else:
        if space.inner_tiles is None:
            row_tile = number
            column_tile = tl.zeros_like(number)
        elif space.ROWS_FIRST:
            column_tile, row_tile = divide(number, space.inner_tiles)
        else:
            row_tile, column_tile = divide(number, space.inner_tiles)
        if space.slab_extents is not None:
            slab, row_tile = divide(row_tile, space.row_tiles)
            coordinates = unravel(slab, space.slab_extents)
        row = row_tile * space.ROWS + rows[None, :]
        coordinates = coordinates + unravel(row, space.row_extents)
    first_column = column_tile * space.COLUMNS
    column = first_column + columns[:, None]
    return Tile(coordinates, column, first_column, row < space.rows, column < space.columns)


@triton.jit
def whole_tile(space: Space, number: tl.tensor) -> Tile:
    return tile_at(space, number, tl.arange(0, space.COLUMNS), tl.arange(0, space.ROWS))


@triton.jit
def own_tile(space: Space) -> Tile:
    return whole_tile(space, tl.program_id(0))


@triton.jit
def visit_own_tile(space: Space, VISIT: tl.constexpr, arguments: tl.tuple) -> None:
    """Call `VISIT(tile, VECTOR, *arguments)` on the program's tile.

    A guard that may end inside a vector makes every access narrow. So the tiles end with the last
    whole vector, and the first program also takes what lies behind that.
    """
    tile = own_tile(space)
    if space.RAGGED:
        end = space.columns // space.VECTOR * space.VECTOR
        VISIT(_between(tile, tile.first_column, end), space.VECTOR, *arguments)
        if (tile.first_column == 0) & (end < space.columns):
            columns = end + tl.arange(0, space.VECTOR)
            rest = tile_at(space, tl.program_id(0), columns, tl.arange(0, 1))
            VISIT(_between(rest, end, space.columns), 1, *arguments)
    else:
        VISIT(tile, space.VECTOR, *arguments)


@triton.jit
def _between(tile: Tile, first: tl.tensor, end: tl.tensor) -> Tile:
    return Tile(tile.row_coordinates, tile.column, first, tile.row_in_bounds, tile.column < end)


@triton.jit
def narrowed(tile: Tile, wanted: tl.tensor) -> Tile:
    """Make a tile that reads only the `wanted` positions, which must be in bounds."""
    return Tile(tile.row_coordinates, tile.column, tile.first_column, wanted, wanted)


@triton.jit
def offsets(tile: Tile, strides: Strides) -> tl.tensor:
    """Compute an operand's offsets, with length 1 along a side on which they are constant."""
    total = tl.zeros([1, 1], tile.column.dtype)
    for i in tl.static_range(len(strides.rows)):
        total += tile.row_coordinates[strides.rows[i].COORDINATE] * strides.rows[i].step
        if strides.rows[i].LEADS:
            # Rows that span several axes are so only piece by piece, which Triton would not notice.
            # It takes this for the layout alone: with nothing aligned, it forms no vectors.
            total = tl.max_contiguous(total, [1, total.shape[1]])
    if len(strides.column) > 0:
        total += tile.column * strides.column[0]
    return total


@triton.jit
def in_bounds(tile: Tile) -> tl.tensor:
    return tile.column_in_bounds & tile.row_in_bounds


@triton.jit
def offsets_in_bounds(tile: Tile, strides: Strides) -> tl.tensor:
    """Make the guard for `offsets(tile, strides)`, no larger than they are."""
    guard = tl.full([1, 1], 1, tl.int1)
    if len(strides.rows) > 0:
        guard &= tile.row_in_bounds
    if len(strides.column) > 0:
        guard &= tile.column_in_bounds
    return guard


@triton.jit
def load(
    operand: Operand,
    offset: tl.tensor,
    wanted: tl.tensor,
    ONCE: tl.constexpr = False,
    other: tl.tensor | None = None,
) -> tl.tensor:
    """Load and convert items, with `other` where not `wanted`. ONCE: the lines are `STREAMED`."""
    if len(operand.conversion) > 0:
        values = _load_converted(operand.base, offset, wanted, operand.conversion)
        if other is not None:
            values = tl.where(wanted, values, other)
    else:
        EVICTION: tl.constexpr = STREAMED if ONCE else ""
        values = fetch(operand.base, offset, wanted, other, EVICTION)
    return values


@triton.jit
def _load_converted(
    base: tl.tensor, offset: tl.tensor, wanted: tl.tensor, conversion: Conversion
) -> tl.tensor:
    """Load items and convert them. `offset` counts the words of an array of the target dtype."""
    if conversion.JOINS:
        offset *= 1 if conversion.ADDS_ZEROS else 2
        real = convert(fetch(base, offset, wanted), conversion)
        bits = real.to(tl.uint32).to(tl.int64)
        if not conversion.ADDS_ZEROS:
            bits |= convert(fetch(base, offset + 1, wanted), conversion).to(tl.int64) << 32
    elif conversion.ADDS_ZEROS:
        real = convert(fetch(base, offset >> 1, wanted), conversion)
        bits = tl.where(offset & 1 == 0, real, tl.zeros_like(real))
    else:
        bits = convert(fetch(base, offset, wanted), conversion)
    return bits


@triton.jit
def read(tile: Tile, operand: Operand, ONCE: tl.constexpr = False) -> tl.tensor:
    """Load an operand's items for a tile, or give its immediate."""
    if len(operand.strides) == 0:
        values = operand.base
    else:
        guard = offsets_in_bounds(tile, operand.strides)
        values = load(operand, offsets(tile, operand.strides), guard, ONCE)
    return values


@triton.jit
def read_where(tile: Tile, operand: Operand, wanted: tl.tensor) -> tl.tensor:
    """Read only what is `wanted`, which must be in bounds. The other lanes are undefined."""
    if len(operand.strides) == 0:
        values = operand.base
    else:
        values = load(operand, offsets(tile, operand.strides), wanted)
    return values


@triton.jit
def read_vectors(
    tile: Tile, operand: Operand, wanted: tl.tensor, VECTOR: tl.constexpr
) -> tl.tensor:
    """Read a tile, but skip each vector of which no item is wanted."""
    if len(operand.strides) == 0 or VECTOR == 1 or len(operand.strides.column) == 0:
        values = read(tile, operand)
    else:
        needed = in_bounds(tile) & any_in_vector(wanted, VECTOR)
        values = read_where(tile, operand, tl.max_constancy(needed, [VECTOR, 1]))  # stays wide
    return values


@triton.jit
def read_flags(tile: Tile, flags: Flags) -> tl.tensor:
    return load_flags(flags, offsets(tile, flags.strides), offsets_in_bounds(tile, flags.strides))


@triton.jit
def load_flags(flags: Flags, offset: tl.tensor, guard: tl.tensor) -> tl.tensor:
    if flags.UNIT_SHIFT == 0:
        items = fetch(flags.base, offset, guard)
    else:
        offset += flags.first_bit
        unit = tl.load(flags.base + (offset >> flags.UNIT_SHIFT), mask=guard).to(tl.int32)
        items = unit & (1 << (offset & (2**flags.UNIT_SHIFT - 1)).to(tl.int32))
    return items != 0


@triton.jit
def write(tile: Tile, operand: Operand, values: tl.tensor, wanted: tl.tensor) -> None:
    offset, wanted = tl.broadcast(offsets(tile, operand.strides), wanted)
    tl.store(operand.base + offset, values, mask=wanted)
