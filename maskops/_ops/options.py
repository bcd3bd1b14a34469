"""Read the arguments that are no operands: integers, flags and modes."""

import operator
from typing import Any, cast

import numpy as np

from maskops._core.dtypes import INTEGERS, DType, by_name
from maskops._core.errors import BadTypeError, BadValueError, type_name
from maskops._core.limits import MAX_ITEMS
from maskops._ops.context import Context
from maskops._ops.inputs import Input, is_torch_symbol
from maskops._ops.operands import fetch, is_traced
from maskops._symbolic.integers import Symbol
from maskops._symbolic.unknown import Unknown
from maskops._symbolic.values import example_of


def is_integer(value: Any) -> bool:
    """Tell whether an argument that is no array is an integer. A bool is not."""
    kind = type(example_of(value))
    return kind is not bool and hasattr(kind, "__index__")


def integer(context: Context, value: Any, name: str) -> int:
    if type(value) in (int, Symbol) or is_torch_symbol(value):
        return cast(int, value)
    is_unread = is_traced(context, value)
    if is_unread and (value.view.batch or not value.type.may_be_an_option):
        raise BadTypeError(f"{name} must be an integer, got a traced array; make it static")
    if type(value) is Input:
        if value.view.dtype not in INTEGERS or value.view.size != 1:
            got = f"an array of shape {value.shape} and dtype {value.view.dtype}"
            raise BadTypeError(f"{name} must be an integer, got {got}")
        if is_unread:
            context.will_wait(f"pass {name} as a number")
            return cast(int, Unknown())
        return cast(int, context.host.compute(np.ndarray.item, fetch(context, value, name)))
    if not is_integer(value):
        raise BadTypeError(f"{name} must be an integer, got {type_name(value)}")
    return cast(int, context.host.compute(operator.index, value))


def read_length(context: Context, value: Any, name: str) -> int:
    number = integer(context, value, name)
    if number < 0:
        raise BadValueError(f"{name} must not be negative, got {number}")
    if number > MAX_ITEMS:
        raise BadValueError(f"{name} must be at most 2**40, got {number}")
    return number


def result_size(context: Context, size: Any) -> int | None:
    """Read `size`. If it is None, announce that the data will decide it."""
    if size is None:
        context.will_shape_by_count("pass size=")
        return None
    return size if is_torch_symbol(size) else read_length(context, size, "size")


def axis_count(context: Context, value: Any, name: str) -> int:
    """Read a number of axes, and tie the program to it."""
    return read_length(context, int(integer(context, value, name)), name)


def flag(context: Context, value: Any) -> bool:
    if type(value) is bool:
        return value
    if is_traced(context, value):
        raise BadTypeError("an option must be True or False, got a traced array; make it static")
    given = fetch(context, value, "an option") if type(value) is Input else value
    return bool(context.host.specialize(context.host.compute(bool, given)))


def is_deterministic(context: Context, option: Any) -> bool:
    """Tell whether a float sum must repeat: by the call's option, or by its framework's switch."""
    if flag(context, option):
        return True
    switch = context.subject.framework.determinism_switch
    return switch is not None and bool(context.host.setting(switch))


def check_mode(mode: Any, allowed: tuple[str, ...]) -> None:
    if not isinstance(mode, str) or mode not in allowed:
        raise BadValueError(f"mode must be {' or '.join(map(repr, allowed))}, got {mode!r}")


def position_dtype(context: Context, name: str | None, largest: int) -> DType:
    """Choose the dtype of positions up to `largest`: the user's, or else the framework's."""
    if name is None:
        return index_dtype(context, largest)
    if name not in ("int32", "int64"):
        raise BadTypeError(f"dtype must be int32 or int64, got {name}")
    dtype = by_name(name)
    check_holds(context, dtype, largest, "positions", advice="; use int64")
    return dtype


def missing_rank(context: Context, length: int) -> int:
    """Choose the rank of an element that has none. It is no index into `length` items."""
    return -(2**31) if context.is_abstract or length < 2**31 else -(2**63)


def check_holds(context: Context, dtype: DType, largest: int, noun: str, advice: str = "") -> None:
    """Refuse a chosen dtype that is too wide for the framework, or too narrow for `largest`."""
    if dtype.itemsize > context.subject.type.index_dtype.itemsize:
        raise BadValueError(f"dtype {dtype} needs jax_enable_x64")
    if dtype.itemsize < 8 and largest > np.iinfo(dtype).max:
        raise BadValueError(f"{noun} up to {largest} do not fit dtype {dtype}{advice}")


def index_dtype(context: Context, largest: int) -> DType:
    """Give the framework's dtype for indices and counts, or refuse if `largest` does not fit."""
    dtype = context.subject.type.index_dtype
    if dtype.itemsize < 8 and largest > np.iinfo(dtype).max:
        raise BadValueError(
            f"indices and counts up to {largest} do not fit {dtype}; set jax_enable_x64"
        )
    return dtype
