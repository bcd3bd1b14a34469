"""Convert between stored items and the 32-bit or 64-bit form in which a reduction accumulates.

Narrow integers and bool widen to int32, and narrow floats to float32. For min and max a float then
becomes an integer that sorts as the float does, with NaN at the end that wins. So every reduction
is one that the hardware has an exact atomic for.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import operators
from maskops._kernels.formats import Format, to_bits, to_number


class Codec(NamedTuple):
    stored: Format
    OPERATOR: tl.constexpr  # "add", "multiply", "min" or "max"; or, to combine once, any binary one
    WORK: tl.constexpr  # the accumulator's dtype
    SORTED_FLOAT: tl.constexpr
    LOWERS: tl.constexpr  # each time by one, so that NaT wraps from the least to the greatest
    NEGATES: tl.constexpr  # the updates, so that "add" subtracts


@triton.jit
def encode(bits: tl.tensor, codec: Codec) -> tl.tensor:
    """Turn stored bits into the accumulator's form."""
    number = to_number(bits, codec.stored)
    if codec.SORTED_FLOAT:
        TOP: tl.constexpr = 2 ** (codec.WORK.primitive_bitwidth - 1)
        key = _flip_negatives(number.to(codec.WORK, bitcast=True))
        number = tl.where(number != number, TOP - 1 if codec.OPERATOR == "max" else -TOP, key)
    if codec.LOWERS:
        number -= 1
    return number.to(codec.WORK)


@triton.jit
def encode_update(bits: tl.tensor, codec: Codec) -> tl.tensor:
    work = encode(bits, codec)
    if codec.NEGATES:  # Triton's minus is 0 - x, which leaves 0.0 positive
        work = work * -1.0 if work.dtype.is_floating() else tl.zeros_like(work) - work
    return work


@triton.jit
def weigh(bits: tl.tensor, weight: tl.tensor, codec: Codec) -> tl.tensor:
    """Multiply items by weights of the same dtype. A narrow float's terms stay in float32."""
    product = to_number(bits, codec.stored) * to_number(weight, codec.stored)
    if bits.dtype.primitive_bitwidth >= 32:
        bits = product.to(bits.dtype, bitcast=True)
    elif tl.float32 == codec.WORK:
        bits = product.to(tl.int32, bitcast=True)
    else:
        bits = to_bits(product, codec.stored, bits.dtype)
    return bits


@triton.jit
def decode(work: tl.tensor, codec: Codec, BITS: tl.constexpr) -> tl.tensor:
    """Turn the accumulator's form back into stored bits."""
    if codec.SORTED_FLOAT:
        FLOAT: tl.constexpr = tl.float32 if tl.int32 == codec.WORK else tl.float64
        work = _flip_negatives(work).to(FLOAT, bitcast=True)
    if codec.LOWERS:
        work += 1
    return to_bits(work, codec.stored, BITS)


@triton.jit
def combine(left: tl.tensor, right: tl.tensor, OPERATOR: tl.constexpr) -> tl.tensor:
    if OPERATOR == "add":
        result = left + right
    elif OPERATOR == "multiply":
        result = left * right
    elif OPERATOR == "or":
        result = left | right
    elif OPERATOR == "min":
        result = tl.minimum(left, right)
    elif OPERATOR == "max":
        result = tl.maximum(left, right)
    else:
        result = operators.apply(OPERATOR, left, right)
    return result


@triton.jit
def combine_pairs(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tuple:
    """Multiply (a + bi) by (c + di). A complex sum is just two real ones."""
    return a * c - b * d, a * d + b * c


@triton.jit
def reduce(
    parts: tl.tensor, AXIS: tl.constexpr, OPERATOR: tl.constexpr, KEEPS_AXIS: tl.constexpr = True
) -> tl.tensor:
    if OPERATOR == "add":
        total = tl.sum(parts, AXIS, keep_dims=KEEPS_AXIS)
    elif OPERATOR == "min":
        total = tl.min(parts, AXIS, keep_dims=KEEPS_AXIS)
    else:
        total = tl.max(parts, AXIS, keep_dims=KEEPS_AXIS)
    return total


@triton.jit
def combine_stored(bits: tl.tensor, work: tl.tensor, codec: Codec) -> tl.tensor:
    """Reduce `work` into stored bits. What does not change keeps them, and so a NaN its payload."""
    work = combine(encode(bits, codec), work, codec.OPERATOR)
    return tl.where(same_bits(work, encode(bits, codec)), bits, decode(work, codec, bits.dtype))


@triton.jit
def combine_total(
    bits: tl.tensor, total: tl.tensor, identity: tl.tensor, codec: Codec
) -> tl.tensor:
    """Do as `combine_stored`, but a total that is still the identity changes no bit."""
    return tl.where(same_bits(total, identity), bits, combine_stored(bits, total, codec))


@triton.jit
def same_bits(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    BITS: tl.constexpr = tl.int32 if left.dtype.primitive_bitwidth == 32 else tl.int64
    return left.to(BITS, bitcast=True) == right.to(BITS, bitcast=True)


@triton.jit
def _flip_negatives(bits: tl.tensor) -> tl.tensor:
    MAGNITUDE: tl.constexpr = 2 ** (bits.dtype.primitive_bitwidth - 1) - 1
    return tl.where(bits < 0, bits ^ MAGNITUDE, bits)
