"""The elementwise operators, with NumPy's answers.

Triton's own differ: its `/` and `sqrt` on float32 are approximate, its `//` and `%` truncate, its
`minimum` drops NaN, and a shift by too much is undefined.
"""

import triton
import triton.language as tl

from maskops._kernels import intrinsics

_LISTED = """
    cast add subtract multiply negative abs less less_equal equal not_equal minimum maximum
    floor_divide remainder pow bitwise_and bitwise_or bitwise_xor left_shift right_shift
    divide sqrt floor ceil trunc rint copysign hypot exp exp2 expm1 log log2 log10 log1p
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
"""
NAMES = _LISTED.split()


@triton.jit
def apply(OPERATOR: tl.constexpr, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Apply an operator to numbers of one type. With one operand, `b` repeats it."""
    if OPERATOR == "cast":
        result = a
    elif OPERATOR == "add":
        result = a + b
    elif OPERATOR == "subtract":
        result = a - b
    elif OPERATOR == "multiply":
        result = a * b
    elif OPERATOR == "negative":
        result = a * -1.0 if a.dtype.is_floating() else -a  # `-a` is 0 - a, and never -0.0
    elif OPERATOR == "abs":
        result = tl.abs(a)
    elif OPERATOR == "less":
        result = a < b
    elif OPERATOR == "less_equal":
        result = a <= b
    elif OPERATOR == "equal":
        result = a == b
    elif OPERATOR == "not_equal":
        result = a != b
    elif OPERATOR == "minimum":
        result = tl.where((a < b) | (a != a), a, b)
    elif OPERATOR == "maximum":
        result = tl.where((a > b) | (a != a), a, b)
    elif a.dtype.is_floating():
        result = _on_floats(OPERATOR, a, b)
    else:
        result = _on_integers(OPERATOR, a, b)
    return result


@triton.jit
def _on_floats(OPERATOR: tl.constexpr, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if OPERATOR == "divide":
        result = _divide(a, b)
    elif OPERATOR == "sqrt":
        result = tl.sqrt_rn(a) if a.dtype == tl.float32 else tl.sqrt(a)
    elif OPERATOR == "floor_divide":
        result = _float_divmod(a, b)[0]
    elif OPERATOR == "remainder":
        result = _float_divmod(a, b)[1]
    else:
        result = intrinsics.math(OPERATOR, a, b)
    return result


@triton.jit
def _on_integers(OPERATOR: tl.constexpr, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    WIDTH: tl.constexpr = a.dtype.primitive_bitwidth
    if OPERATOR == "bitwise_and":
        result = a & b
    elif OPERATOR == "bitwise_or":
        result = a | b
    elif OPERATOR == "bitwise_xor":
        result = a ^ b
    elif OPERATOR == "left_shift":
        result = tl.where((b >= 0) & (b < WIDTH), a << (b & (WIDTH - 1)), 0)
    elif OPERATOR == "right_shift":
        result = tl.where((b >= 0) & (b < WIDTH), a >> (b & (WIDTH - 1)), a >> (WIDTH - 1) >> 1)
    elif OPERATOR == "floor_divide":
        result = _integer_divmod(a, b)[0]
    elif OPERATOR == "remainder":
        result = _integer_divmod(a, b)[1]
    else:
        tl.static_assert(OPERATOR == "pow")
        result = _integer_power(a, b)
    return result


@triton.jit
def _divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.div_rn(a, b) if a.dtype == tl.float32 else a / b


@triton.jit
def _float_divmod(a: tl.tensor, b: tl.tensor) -> tl.tuple:
    """Divide as Python does. The quotient comes from the exact remainder, and is then snapped."""
    remainder, zero = intrinsics.math("fmod", a, b), tl.zeros_like(a)
    wraps = (remainder != 0) & ((b < 0) != (remainder < 0))
    near = _divide(a - remainder, b) - wraps.to(a.dtype)
    quotient = intrinsics.math("floor", near, near)
    quotient += (near - quotient > 0.5).to(a.dtype)
    quotient = tl.where(near == 0, intrinsics.math("copysign", zero, _divide(a, b)), quotient)
    remainder = tl.where(wraps, remainder + b, remainder)
    remainder = tl.where(remainder == 0, intrinsics.math("copysign", zero, b), remainder)
    return tl.where(b == 0, _divide(a, b), quotient), remainder


@triton.jit
def _integer_divmod(a: tl.tensor, b: tl.tensor) -> tl.tuple:
    """Divide, rounding down. By zero both results are 0, and the least integer over -1 wraps."""
    divisor = tl.where(b == 0, 1, b)
    if a.dtype.is_int_signed():
        a, divisor = tl.where(b == -1, -a, a), tl.where(b == -1, 1, divisor)
    remainder = a % divisor
    quotient = (a - remainder) // divisor
    wraps = (remainder != 0) & ((remainder < 0) != (divisor < 0))
    quotient = tl.where(b == 0, 0, quotient - wraps.to(a.dtype))
    return quotient, tl.where(wraps, remainder + divisor, remainder)


@triton.jit
def _integer_power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Raise by squaring. A negative exponent gives the true power, cut to an integer."""
    result, square = tl.full(base.shape, 1, base.dtype), base
    for bit in range(base.dtype.primitive_bitwidth):
        result = tl.where((exponent >> tl.cast(bit, base.dtype)) & 1 != 0, result * square, result)
        square *= square
    return tl.where((exponent < 0) & (tl.abs(base) != 1), 0, result)
