"""Convert Python scalars and lists to a dtype, refusing what does not fit."""

import math
import struct
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskops._core.dtypes import (
    BOOL,
    COMPLEX,
    INTEGERS,
    DType,
    float_limits,
    has_infinities,
    is_float,
    is_supported,
    is_time,
)
from maskops._core.errors import BadTypeError, BadValueError, RefusalError, type_name

PYTHON_SCALARS = (bool, int, float, complex)
SCALARS = (*PYTHON_SCALARS, np.number, np.bool_)
_USER_DEFINED = 2  # `isbuiltin` of the dtypes from ml_dtypes


@cache
def scalar_encoder(dtype: DType) -> Callable[[Any, str], int]:
    """Make a function from a scalar and its argument's name to its bits in `dtype`.

    It runs at each call, so numbers that plainly fit go past `convert`, which takes 20 us.
    """
    pack: Callable[[Any], bytes]
    kinds: set[type]
    low: float
    high: float
    if dtype in INTEGERS:
        kinds, low, high = {int}, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    elif is_float(dtype):
        limits = float_limits(dtype)  # beyond 2**53, an int would be rounded twice
        kinds, low, high = {int, float}, max(float(limits.min), -(2**53)), 2**53
        high = min(float(limits.max), high)
    else:
        kinds, low, high = set(), 0, 0
    if dtype.isbuiltin == _USER_DEFINED or not kinds:
        pack = lambda number: dtype.type(float(number)).tobytes()  # noqa: E731
    else:
        pack = struct.Struct(dtype.char).pack

    def encode(value: Any, name: str) -> int:
        if type(value) in kinds and low <= value <= high:
            return int.from_bytes(pack(value), "little")
        try:
            recurs = type(value) in (bool, int) or (type(value) is float and math.isinf(value))
            return (_remembered_bits if recurs else _bits)(value, dtype)
        except RefusalError as refusal:
            raise refusal.of_argument(name) from None

    return encode


def _bits(value: Any, dtype: DType) -> int:
    item = convert(value, dtype)
    if item.ndim:
        raise BadTypeError(f"must be a number or an array, got {type_name(value)}")
    return int.from_bytes(item.tobytes(), "little")


_remembered_bits = lru_cache(maxsize=256)(_bits)


def as_array(values: Any, dtype: DType | type | None = None) -> NDArray[Any]:
    try:
        return np.asarray(values, dtype)
    except ValueError as error:
        raise BadValueError(f"is not a rectangular list: {error}") from None
    except (TypeError, RuntimeError) as error:  # a framework will not give an item to NumPy
        raise BadTypeError(f"must be one array, or a list of numbers: {error}") from None


def fitted(values: Any, name: str, dtype: DType) -> NDArray[Any]:
    """Convert the argument `name` to a row-major array of `dtype`, or refuse it."""
    try:
        return np.asarray(convert(values, dtype), order="C")
    except RefusalError as refusal:
        raise refusal.of_argument(name) from None


def convert(values: Any, dtype: DType) -> NDArray[Any]:
    """Make an array of `dtype` from a scalar or a nested list, refusing what does not fit."""
    given = as_array(values)
    if is_time(dtype) or is_time(given.dtype):
        return _to_time(values, given, dtype)
    # NumPy's guess rounds a list that mixes integers with narrow floats, or large integers with
    # any floats or negative numbers.
    narrow_guess = isinstance(values, list | tuple) and given.dtype.isbuiltin == _USER_DEFINED
    if given.dtype == dtype and not narrow_guess:
        return given
    if (
        narrow_guess
        or not is_supported(given.dtype)
        or (dtype in INTEGERS and given.dtype not in INTEGERS)
    ):
        given = as_array(values, object)
    numbers = _exact_numbers(given)
    with np.errstate(all="ignore"):
        if dtype == BOOL:
            return np.asarray(numbers != 0, dtype)
        if dtype in COMPLEX:
            return _to_complex(numbers, dtype)
        return (_to_integer if dtype in INTEGERS else _to_float)(_real(numbers, dtype), dtype)


def _exact_numbers(given: NDArray[Any]) -> NDArray[Any]:
    """Convert to a dtype that NumPy compares exactly: a wide one, or Python's numbers."""
    if given.dtype in INTEGERS:
        return given
    if given.dtype != object:
        return given.astype(np.complex128 if given.dtype in COMPLEX else np.float64)
    numbers = np.empty(given.shape, object)
    for position, item in np.ndenumerate(given):
        number = item.item() if isinstance(item, np.generic | np.ndarray) else item
        if not isinstance(number, PYTHON_SCALARS):
            raise BadTypeError(f"must be a number or an array of numbers, got {type_name(item)}")
        numbers[position] = number
    return numbers


def _require(fits: Any, numbers: NDArray[Any], dtype: DType, advice: str) -> None:
    misfits = ~np.asarray(fits, bool)
    if misfits.any():
        raise BadValueError(f"{numbers[misfits].tolist()[0]!r} does not fit {dtype}; {advice}")


def _parts(numbers: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    if numbers.dtype != object:
        return numbers.real, numbers.imag
    real, imag = np.frompyfunc(lambda number: (number.real, number.imag), 1, 2)(numbers)
    return np.asarray(real, object), np.asarray(imag, object)


def _real(numbers: NDArray[Any], dtype: DType) -> NDArray[Any]:
    real, imag = _parts(numbers)
    _require(imag == 0, numbers, dtype, "use its real part")
    return real


def _to_integer(numbers: NDArray[Any], dtype: DType) -> NDArray[Any]:
    limits = np.iinfo(dtype)
    fits = (numbers >= limits.min) & (numbers <= limits.max)
    if numbers.dtype == object:
        fits = fits & (numbers % 1 == 0)
    _require(fits, numbers, dtype, f"use a whole number from {limits.min} to {limits.max}")
    return numbers.astype(dtype)


def _to_float(numbers: NDArray[Any], dtype: DType) -> NDArray[Any]:
    limits = float_limits(dtype)
    advice = f"use a value from {float(limits.min)!r} (its minimum) to {float(limits.max)!r}"
    if has_infinities(dtype):
        advice += ", or -inf or inf"
    if numbers.dtype == object:
        unbounded = (numbers != numbers) | (abs(numbers) == math.inf)
        _require(unbounded | (abs(numbers) <= float(np.finfo(float).max)), numbers, dtype, advice)
        numbers = numbers.astype(np.float64)
    stored = numbers.astype(dtype)
    fits = (np.isinf(stored) == np.isinf(numbers)) & (np.isnan(stored) == np.isnan(numbers))
    _require(fits, numbers, dtype, advice)
    return stored


def _to_time(values: Any, given: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Convert to a time's unit. The only bare number allowed is zero, the default padding."""
    if given.size == 0 or (type(values) is int and values == 0):
        return np.zeros(given.shape, dtype)
    if given.dtype.kind != dtype.kind:
        expected = f"a numpy.{dtype.type.__name__}" if is_time(dtype) else "a number"
        raise BadTypeError(f"must be {expected} for x's {dtype}, got dtype {given.dtype}")
    stored = given.astype(dtype)
    fits = (stored.astype(given.dtype) == given) | np.isnat(given)
    _require(fits, given, dtype, "round it to that unit")
    return stored


def _to_complex(numbers: NDArray[Any], dtype: DType) -> NDArray[Any]:
    stored = np.empty(numbers.shape, dtype)
    stored.real, stored.imag = (_to_float(part, stored.real.dtype) for part in _parts(numbers))
    return stored
