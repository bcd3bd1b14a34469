"""What each update brings to an accumulator: its value, or a form that some reductions need.

A *fixed-point* sum gives the same bits in any order. One pass finds each target's largest scale,
and a second adds 64-bit multiples of a small fraction of that.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.codecs import Codec, decode, encode, encode_update, weigh
from maskops._kernels.keys import Key, read_updates
from maskops._kernels.positions import own_block
from maskops._kernels.tiles import (
    Operand,
    Space,
    Strides,
    Tile,
    in_bounds,
    offsets,
    own_tile,
    read,
    write,
)

# A scale is a float32's exponent, and at least 1; or one of these. Only -0.0 changes no sum.
NOTHING, MINUS_INFINITY, INFINITY, NAN = map(tl.constexpr, (0, 255, 256, 257))
LAST_POSITION = tl.constexpr(2**32 - 1)


class TermSource(NamedTuple):
    given: Operand
    weights: Operand | tl.tuple
    codec: Codec
    position: Strides | tl.tuple
    found: tl.tensor  # None, or an earlier pass's results, laid out as the accumulator
    fraction_bits: tl.tensor
    FORM: tl.constexpr


@triton.jit
def read_values(tile: Tile, key: Key, terms: TermSource) -> tl.tensor:
    """Read a tile's values, times any weights, in the accumulator's form."""
    bits = read_updates(tile, key, terms.given)
    if len(terms.weights) > 0:
        bits = weigh(bits, read(tile, terms.weights, ONCE=True), terms.codec)
    return encode_update(bits, terms.codec)


@triton.jit
def form_terms(
    tile: Tile, terms: TermSource, value: tl.tensor, offset: tl.tensor, active: tl.tensor
) -> tl.tuple:
    """Turn values into terms, and find which of the active ones count."""
    if terms.found is not None:
        offset, active = tl.broadcast(offset, active)
        found = tl.load(terms.found + offset, mask=active)
    if terms.FORM == "value and position":  # the earliest wins a tie
        position = offsets(tile, terms.position).to(tl.int64)
        if terms.codec.OPERATOR == "max":
            position = LAST_POSITION - position
        if value.dtype == tl.uint32:
            value = (value ^ 2**31).to(tl.int32)
        value = value.to(tl.int64) << 32 | position
    elif terms.FORM == "position of the best":
        active &= encode(found, terms.codec) == value
        value = offsets(tile, terms.position)
    elif terms.FORM == "scale":
        bits = value.to(tl.int32, bitcast=True)
        scale = tl.where(bits == -(2**31), NOTHING, tl.maximum((bits >> 23) & 0xFF, 1))
        value = tl.where(value != value, NAN, tl.where(bits == 0x7F800000, INFINITY, scale))
    elif terms.FORM == "fixed point":
        units = value.to(tl.float64) * _power_of_two(terms.fraction_bits + 126 - found)
        # Beside an infinity, all that matters is whether there is one of the other sign.
        is_opposite = (value == -float("inf")).to(tl.float64)
        value = tl.where(found < MINUS_INFINITY, units, is_opposite).to(tl.int64)
    return value, active


@triton.jit
def add_fixed_point(
    space: Space,
    x: Operand,
    scales: Operand,
    sums: Operand,
    fraction_bits: tl.tensor,
    out: Operand,
    codec: Codec,
) -> None:
    """Turn each fixed-point sum back into a float, and add it to x."""
    tile = own_tile(space)
    bits, scale, units = read(tile, x), read(tile, scales), read(tile, sums)
    total = units.to(tl.float64) * _power_of_two(scale - 126 - fraction_bits)
    total = tl.where(scale == MINUS_INFINITY, -float("inf"), total)
    total = tl.where(scale >= INFINITY, float("inf"), total)
    total = tl.where((scale == NAN) | ((scale == INFINITY) & (units > 0)), float("nan"), total)
    added = decode(encode(bits, codec).to(tl.float64) + total, codec, out.base.dtype.element_ty)
    write(tile, out, tl.where(scale == NOTHING, bits, added), in_bounds(tile))


@triton.jit
def list_positions(
    words: tl.tensor,
    length: tl.tensor,
    entries: tl.tensor,
    out: tl.tensor,
    OPERATOR: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Take the position from each best "value and position", or `entries` if there was none."""
    index = own_block(length, BLOCK)
    position = tl.load(words + index, mask=index < length) & LAST_POSITION
    if OPERATOR == "max":
        position = LAST_POSITION - position
    tl.store(out + index, tl.minimum(position, entries), mask=index < length)


@triton.jit
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 1023).to(tl.int64) << 52).to(tl.float64, bitcast=True)
