"""Arithmetic on positions, offsets and indices."""

from typing import NamedTuple

import triton
import triton.language as tl


class Extent(NamedTuple):
    """A length, with the multiplier and shift that divide by it."""

    size: tl.tensor
    multiplier: tl.tensor
    shift: tl.tensor


@triton.jit
def own_block(length: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Give the program's positions in a list, in the dtype of its length."""
    return tl.program_id(0).to(length.dtype) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def divide(number: tl.tensor, extent: Extent) -> tl.tuple:
    """Divide a non-negative number, with a remainder, by Granlund and Montgomery's method."""
    unsigned = number.to(extent.multiplier.dtype)
    quotient = ((tl.umulhi(unsigned, extent.multiplier) + unsigned) >> extent.shift).to(
        number.dtype
    )
    return quotient, number - quotient * extent.size


@triton.jit
def unravel(number: tl.tensor, extents: tl.tuple) -> tl.tuple:
    """Find row-major coordinates. `extents` leaves out the first axis, which needs no division."""
    coordinates = ()  # type: tuple[tl.tensor, ...]
    for axis in tl.static_range(len(extents) - 1, -1, -1):
        number, coordinate = divide(number, extents[axis])
        coordinates = (coordinate,) + coordinates
    return (number,) + coordinates


@triton.jit
def dot(coordinates: tl.tuple, strides: tl.tuple) -> tl.tensor:
    total = coordinates[0] * strides[0]
    for axis in tl.static_range(1, len(strides)):
        total += coordinates[axis] * strides[axis]
    return total


@triton.jit
def any_in_vector(flags: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """Tell for each item of a tile whether a flag is set in its vector."""
    if VECTOR > 1:
        vectors = tl.reshape(flags.to(tl.int32), [flags.shape[0] // VECTOR, VECTOR, flags.shape[1]])
        spread = tl.broadcast_to(tl.max(vectors, 1, keep_dims=True), vectors.shape)
        flags = tl.max_constancy(tl.reshape(spread, flags.shape) != 0, [VECTOR, 1])
    return flags


@triton.jit
def row_among(given: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Find the row that an index names, and whether it exists. Negatives count from the end."""
    row = widen(given, size)
    row = tl.where(row < 0, row + size, row)
    return row.to(size.dtype), (row >= 0) & (row < size)


@triton.jit
def widen(given: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Convert an index to a signed type that holds both it and the size."""
    if given.dtype == tl.uint64:
        position = tl.minimum(given, 2**63 - 1).to(tl.int64)
    elif given.dtype == tl.uint32 or given.dtype == tl.int64:
        position = given.to(tl.int64)
    else:
        position = given.to(size.dtype)
    return position
