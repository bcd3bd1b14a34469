"""The elementwise functions, as rewrites onto the operators of `_kernels.operators`."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import BOOL, FLOAT32, INT64, INTEGERS, UINT8, DType, is_float, is_whole
from maskops._core.errors import BadTypeError, BadValueError
from maskops._core.view import View
from maskops._jit.arrays import Traced
from maskops._jit.formulas import Formulas, ask_framework, line_up
from maskops._jit.numbers import value_of
from maskops._jit.spellings import Call, canonical, traces
from maskops._symbolic.integers import maximum, minimum

# Takes the formulas, the result's dtype and the operands.
Rule = Callable[..., View]

_OF_FLOATS = (
    "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh"
)
_OF_TWO = "minimum maximum floor_divide remainder bitwise_and bitwise_or bitwise_xor left_shift "
_OF_TWO += "right_shift atan2 hypot copysign"
_ON_BOOLS = {"add": "bitwise_or", "multiply": "bitwise_and"}
_RELATIONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


def _evaluate(call: Call, rule: Rule, *operands: Any) -> Traced:
    result = ask_framework(call)
    formulas, lined, selected = line_up(call.graph, operands)
    view = formulas.held(formulas.cast(rule(formulas, result.dtype, *lined), result.dtype))
    return Traced(call.graph, view, selected, result.is_weak)


def _plain(name: str, formulas: Formulas, dtype: DType, *operands: Any) -> View:
    return formulas.of(name, dtype, *operands)


def _arithmetic(name: str, formulas: Formulas, dtype: DType, a: Any, b: Any) -> View:
    if formulas.graph.dialect.is_torch and is_narrow_float(dtype) and {type(a), type(b)} != {View}:
        dtype = FLOAT32  # torch does not round the scalar first
    return formulas.of(_ON_BOOLS.get(name, name) if dtype == BOOL else name, dtype, a, b)


def _rounding(name: str, formulas: Formulas, dtype: DType, x: Any) -> View:
    return formulas.cast(x, dtype) if is_whole(dtype) else formulas.of(name, dtype, x)


def _power(formulas: Formulas, dtype: DType, base: Any, exponent: Any) -> View:
    if type(exponent) in (int, float) and exponent == 2:
        return formulas.of("multiply", dtype, base, base)
    if type(exponent) is float and exponent == 0.5:
        return formulas.of("sqrt", dtype, base)
    if exponent.__class__ is int and dtype in INTEGERS and value_of(exponent) < 0:
        raise BadValueError("integers to negative integer powers are not allowed; cast to a float")
    return formulas.of("pow", dtype, base, exponent)


def _sign(formulas: Formulas, dtype: DType, x: Any) -> View:
    rest = 0
    if is_float(dtype) and not formulas.graph.dialect.is_torch:  # whose sign of NaN is 0
        rest = formulas.where(formulas.test("equal", dtype, x, x), 0, x, dtype)  # type: ignore[assignment]
    if dtype.kind not in "ub":
        rest = formulas.where(formulas.test("less", dtype, x, 0), -1, rest, dtype)  # type: ignore[assignment]
    return formulas.where(formulas.test("less", dtype, 0, x), 1, rest, dtype)


def _invert(formulas: Formulas, dtype: DType, x: Any) -> View:
    ones = True if dtype == BOOL else -1 if dtype.kind == "i" else int(np.iinfo(dtype).max)
    return formulas.of("bitwise_xor", dtype, x, ones)


def _classify(name: str, formulas: Formulas, _: DType, x: View) -> View:
    if name == "isnan":
        return formulas.test("not_equal", x.dtype, x, x)
    dtype = x.dtype if is_float(x.dtype) and x.dtype.itemsize > 1 else FLOAT32
    magnitude = formulas.of("abs", dtype, x)
    return formulas.test("equal" if name == "isinf" else "less", dtype, magnitude, math.inf)


def _logical(name: str, formulas: Formulas, _: DType, a: Any, b: Any = True) -> View:
    return formulas.of(name, BOOL, a, b)


def _compare(name: str, common: DType, formulas: Formulas, _: DType, a: Any, b: Any) -> View:
    """Compare in the `common` dtype; but integers exactly, even where no dtype holds both."""
    relation = _RELATIONS[name]
    for scalar, side in ((a, 1), (b, -1)):
        if scalar.__class__ is int and common in INTEGERS:
            limits, number = np.iinfo(common), value_of(scalar)
            if not int(limits.min) <= number <= int(limits.max):
                return formulas.cast(relation(side if number > 0 else -side, 0), BOOL)
    a, b = (
        formulas.cast(n, np.dtype(n.__class__)) if isinstance(n, np.integer) else n for n in (a, b)
    )
    are_integers = all(type(side) is View and side.dtype in INTEGERS for side in (a, b))
    if are_integers and common not in INTEGERS:
        is_first = a.dtype.kind == "i"
        is_negative = formulas.test("less", INT64, a if is_first else b, 0)
        unsigned = _compare(name, np.dtype(np.uint64), formulas, BOOL, a, b)
        return formulas.where(
            is_negative, relation(*(-1, 0)[:: 1 if is_first else -1]), unsigned, BOOL
        )
    if name.startswith("greater"):
        name, a, b = name.replace("greater", "less"), b, a
    return formulas.test(name, UINT8 if common == BOOL else common, a, b)


def _clip(formulas: Formulas, dtype: DType, x: Any, *bounds: Any, names: list[str]) -> View:
    for name, bound in zip(names, bounds, strict=True):
        if bound.__class__ is int and dtype in INTEGERS:  # one beyond the dtype changes nothing
            limits, number = np.iinfo(dtype), value_of(bound)
            is_low = name == "maximum"
            bound = maximum(number, int(limits.min)) if is_low else minimum(number, int(limits.max))
        x = formulas.of(name, dtype, x, bound)
    return formulas.cast(x, dtype)


_OF_ONE_OPERAND: dict[str, Rule] = {
    **{name: partial(_plain, name) for name in (*_OF_FLOATS.split(), "negative", "abs")},
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "trunc")},
    **{name: partial(_classify, name) for name in ("isnan", "isinf", "isfinite")},
    "positive": lambda formulas, dtype, x: formulas.cast(x, dtype),
    "square": lambda formulas, dtype, x: formulas.of("multiply", dtype, x, x),
    "sign": _sign,
    "bitwise_invert": _invert,
    "logical_not": partial(_logical, "bitwise_xor"),
}
_OF_TWO_OPERANDS: dict[str, Rule] = {
    **{name: partial(_plain, name) for name in _OF_TWO.split()},
    **{name: partial(_arithmetic, name) for name in ("add", "subtract", "multiply")},
    **{f"logical_{name}": partial(_logical, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "pow": _power,
}


@traces(*_OF_ONE_OPERAND)
def _of_one_operand(call: Call, x: Any, /) -> Traced:
    return _evaluate(call, _OF_ONE_OPERAND[canonical(call.name)], x)


@traces(*_OF_TWO_OPERANDS)
def _of_two_operands(call: Call, a: Any, /, other: Any) -> Traced:
    return _evaluate(call, _OF_TWO_OPERANDS[canonical(call.name)], a, other)


@traces(*_RELATIONS)
def _comparison(call: Call, a: Any, /, other: Any) -> Traced:
    fitting = [1 if type(side) is int else side for side in (a, other)]
    common = ask_framework(Call(call.graph, "add", operator.add, fitting, {})).dtype
    return _evaluate(call, partial(_compare, canonical(call.name), common), a, other)


@traces("divide")
def _divide(call: Call, a: Any, /, other: Any, *, rounding_mode: str | None = None) -> Traced:
    if rounding_mode not in (None, "floor"):
        raise BadTypeError('only rounding_mode="floor" can be traced; divide, and then use trunc')
    rule = partial(_plain, "floor_divide") if rounding_mode else partial(_arithmetic, "divide")
    return _evaluate(call, rule, a, other)


@traces("round")
def _round(call: Call, x: Any, /, decimals: int = 0) -> Traced:
    if decimals != 0:
        raise BadTypeError("round cannot be traced with decimals; scale, round, and scale back")
    return _evaluate(call._replace(arguments=[x], options={}), partial(_rounding, "rint"), x)


@traces("where")
def _where(call: Call, condition: Any, input: Any = None, other: Any = None) -> Traced:
    if input is None or other is None:
        raise BadTypeError("where needs three arguments; for positions, use maskops.nonzero")

    def rule(formulas: Formulas, dtype: DType, *operands: Any) -> View:
        return formulas.where(operands[0], operands[1], operands[2], dtype)

    return _evaluate(call, rule, condition, input, other)


@traces("clip")
def _clip_between(call: Call, x: Any, /, min: Any = None, max: Any = None) -> Traced:
    bounds = {name: b for name, b in (("maximum", min), ("minimum", max)) if b is not None}
    return _evaluate(call, partial(_clip, names=[*bounds]), x, *bounds.values())


@traces("astype")
def _astype(call: Call, x: Traced, /, *_: Any, **__: Any) -> Traced:
    """Cast as the framework's method does, whose arguments it reads for itself."""
    return _evaluate(call, lambda formulas, dtype, own: formulas.cast(own, dtype), x)
