"""Convert between items' bits and the numbers that they stand for, and between dtypes."""

from typing import NamedTuple

import triton
import triton.language as tl

BOOL, SIGNED, UNSIGNED, FLOAT8, FLOAT16, BFLOAT16, FLOAT = map(tl.constexpr, range(7))


class Float8(NamedTuple):
    """An 8-bit format. Triton converts few of them, and only on some GPUs."""

    MANTISSA_BITS: tl.constexpr
    BIAS: tl.constexpr
    LARGEST: tl.constexpr  # this and the next two are bit patterns
    OVERFLOW: tl.constexpr  # infinity if the format has one, else NAN
    NAN: tl.constexpr  # 0x80 in the formats that have no -0.0


class Format(NamedTuple):
    KIND: tl.constexpr
    float8: Float8 | tl.tuple  # empty for other kinds


class Conversion(NamedTuple):
    """A change of dtype. For a complex one, the formats and bits are those of one part."""

    source: Format
    target: Format
    WIDTH: tl.constexpr  # the target's, in bits
    NAN: tl.constexpr  # its default NaN's bits; 0 if none can arise
    NEGATIVE_NAN: tl.constexpr
    JOINS: tl.constexpr  # a word that is read holds both parts of a complex item
    ADDS_ZEROS: tl.constexpr  # from real to complex


@triton.jit
def to_number(bits: tl.tensor, form: Format) -> tl.tensor:
    """Read bits as a number. Narrow floats become float32. Bits of 32 or 64 are a float already."""
    WIDTH: tl.constexpr = bits.dtype.primitive_bitwidth
    if form.KIND == BOOL:
        number = (bits != 0).to(tl.int8)
    elif form.KIND == SIGNED:
        number = bits
    elif form.KIND == UNSIGNED:
        number = bits.to(tl.core.get_int_dtype(WIDTH, False))
    elif WIDTH >= 32:
        number = bits.to(tl.float32 if WIDTH == 32 else tl.float64, bitcast=True)
    elif form.KIND == FLOAT16:
        number = bits.to(tl.float16, bitcast=True).to(tl.float32)
    elif form.KIND == BFLOAT16:
        number = (bits.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    else:
        number = _from_float8(bits.to(tl.int32) & 0xFF, form.float8)
    return number


@triton.jit
def to_bits(number: tl.tensor, form: Format, BITS: tl.constexpr) -> tl.tensor:
    """Turn a number into a format's bits. Floats round to nearest, once."""
    if form.KIND == BOOL:
        bits = (number != 0).to(BITS)
    elif form.KIND == SIGNED or form.KIND == UNSIGNED:
        if number.dtype.is_floating():  # out of a narrow type's range, it would be undefined
            if form.KIND == UNSIGNED and tl.int64 == BITS:
                number = number.to(tl.uint64)
            else:
                number = number.to(
                    tl.int32 if form.KIND == SIGNED and tl.int64 != BITS else tl.int64
                )
        bits = number.to(BITS)
    elif form.KIND == FLOAT:
        bits = number.to(tl.float32 if tl.int32 == BITS else tl.float64).to(BITS, bitcast=True)
    else:
        single = _rounded_to_odd(number)
        if form.KIND == FLOAT16:
            bits = single.to(tl.float16).to(BITS, bitcast=True)
        elif form.KIND == BFLOAT16:
            rounded = _round_off(single.to(tl.int32, bitcast=True), 16)
            bits = tl.where(single != single, 0x7FC0, rounded).to(BITS)
        else:
            bits = _to_float8(single, form.float8).to(BITS)
    return bits


@triton.jit
def convert(bits: tl.tensor, conversion: Conversion) -> tl.tensor:
    """Turn items of one dtype into those of another."""
    BITS: tl.constexpr = tl.core.get_int_dtype(conversion.WIDTH, True)
    number = to_number(bits, conversion.source)
    converted = to_bits(number, conversion.target, BITS)
    if conversion.NAN != 0:  # a GPU's own NaN is not NumPy's
        nan = tl.where(bits < 0, conversion.NEGATIVE_NAN, conversion.NAN).to(BITS)
        converted = tl.where(number != number, nan, converted)
    return converted


@triton.jit
def _rounded_to_odd(number: tl.tensor) -> tl.tensor:
    """Round to float32, with the last bit set if inexact. A further rounding is then right."""
    nearest = number.to(tl.float32)
    if number.dtype != tl.float32 and number.dtype.primitive_bitwidth >= 32:
        exact = number.to(tl.float64)
        if number.dtype == tl.int64 or number.dtype == tl.uint64:
            odd = (number | (number & 0x7FF) + 0x7FF) >> 11 << 11
            exact = tl.where(tl.abs(exact) < 2.0**53, exact, odd.to(tl.float64))
        back = nearest.to(tl.float64)
        bits = nearest.to(tl.int32, bitcast=True) - (tl.abs(back) > tl.abs(exact)).to(tl.int32)
        nearest = (bits | (back != exact).to(tl.int32)).to(tl.float32, bitcast=True)
    return nearest


@triton.jit
def _round_off(bits: tl.tensor, DROPPED: tl.constexpr) -> tl.tensor:
    """Drop low bits, rounding to nearest and ties to even."""
    return (bits + (2 ** (DROPPED - 1) - 1) + ((bits >> DROPPED) & 1)) >> DROPPED


@triton.jit
def _from_float8(byte: tl.tensor, form: Float8) -> tl.tensor:
    magnitude = byte & 0x7F
    normal = (magnitude << (23 - form.MANTISSA_BITS)) + (127 - form.BIAS) * 2**23
    subnormal = magnitude.to(tl.float32) / 2 ** (form.BIAS + form.MANTISSA_BITS - 1)
    wide = tl.where(magnitude < 2**form.MANTISSA_BITS, subnormal.to(tl.int32, bitcast=True), normal)
    wide = tl.where((magnitude > form.LARGEST) | (byte == form.NAN), 0x7FC00000, wide)
    if form.OVERFLOW != form.NAN:
        wide = tl.where(magnitude == form.OVERFLOW, 0x7F800000, wide)
    return (wide | (byte & 0x80) << 24).to(tl.float32, bitcast=True)


@triton.jit
def _to_float8(value: tl.tensor, form: Float8) -> tl.tensor:
    wide = value.to(tl.int32, bitcast=True)
    size = wide & 0x7FFFFFFF
    normal = _round_off(size, 23 - form.MANTISSA_BITS) - (127 - form.BIAS) * 2**form.MANTISSA_BITS
    # Added to this power of two, a value is rounded to the subnormals' spacing.
    anchor = tl.full([], (151 - form.BIAS - form.MANTISSA_BITS) * 2**23, tl.int32)
    shifted = size.to(tl.float32, bitcast=True) + anchor.to(tl.float32, bitcast=True)
    subnormal = shifted.to(tl.int32, bitcast=True) - anchor
    byte = tl.where(size < (128 - form.BIAS) * 2**23, subnormal, normal)
    byte = tl.where(value != value, form.NAN, tl.where(byte > form.LARGEST, form.OVERFLOW, byte))
    negative = wide < 0
    if form.NAN == 0x80:
        negative &= byte != 0
    return tl.where(negative, byte | 0x80, byte)
