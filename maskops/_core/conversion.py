"""Which arrays of values convert to which dtype, and that conversion on the host.

`_kernels.formats` is the same conversion on a GPU.
"""

from bisect import bisect_left
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskops._core.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT32,
    INTEGERS,
    DType,
    bits_dtype,
    float_limits,
    is_float,
    is_scale,
    is_time,
    part_of,
)

_FLOAT8_PARTNERS = ("float32", "float16", "bfloat16")


@lru_cache(maxsize=1024)
def converts(source: DType, target: DType, is_weak: bool) -> bool:
    """Tell whether an array of `source` may serve as values for an x of `target`."""
    if source == target:
        return True
    if any(is_time(dtype) or is_scale(dtype) for dtype in (source, target)):
        return False
    if source in COMPLEX:
        return target in COMPLEX
    if is_weak or source == BOOL:
        return not (is_float(source) and target in INTEGERS)
    if not (is_float(target) or target in COMPLEX):
        return source in INTEGERS and np.can_cast(source, target)
    if any(is_float(dtype) and dtype.itemsize == 1 for dtype in (source, target)):
        return source.name in _FLOAT8_PARTNERS or target.name in _FLOAT8_PARTNERS
    return True


@lru_cache(maxsize=1024)
def fitting_range(source: DType, target: DType) -> tuple[Any, Any] | None:
    """Find the least and the greatest finite item of `source` that fit `target`.

    Gives None if all items do. Of complex dtypes, these are parts.
    """
    source, target = part_of(source), part_of(target)
    if BOOL in (source, target) or source == target:
        return None
    own = float_limits(source) if is_float(source) else np.iinfo(source)
    if target in INTEGERS:
        low, high = max(own.min, np.iinfo(target).min), min(own.max, np.iinfo(target).max)
    else:
        high = _largest_that_rounds_into(target, own.max, source)
        low = own.min if high == own.max else max(own.min, -high.item())
    return None if (low, high) == (own.min, own.max) else (source.type(low), source.type(high))


def _largest_that_rounds_into(target: DType, largest: Any, source: DType) -> Any:
    """Find the largest item that stays finite in `target`, by bisection on its bits."""
    bits = bits_dtype(source)

    def overflows(pattern: int) -> bool:
        return not np.isfinite(convert_items(np.array([pattern], bits).view(source), target)[0])

    last = int(np.array(largest, source).view(bits))
    overflows_from = bisect_left(range(last), True, key=overflows) if overflows(last) else last + 1
    return np.array(overflows_from - 1, bits).view(source)[()]


def is_narrow_float(dtype: DType) -> bool:
    return dtype.itemsize < 4 and is_float(dtype)


def convert_items(items: NDArray[Any], dtype: DType) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        if is_narrow_float(items.dtype):
            items = items.astype(FLOAT32)
        elif is_narrow_float(dtype) and items.dtype != FLOAT32:
            items = _rounded_to_odd(items)  # some releases of ml_dtypes would round twice
        return items.astype(dtype)


def _rounded_to_odd(items: NDArray[Any]) -> NDArray[Any]:
    """Round to float32, with the last bit set if inexact. A further rounding is then right."""
    exact = items.astype(np.float64)
    if items.dtype in INTEGERS and items.itemsize == 8:
        exact = np.where(abs(exact) < 2**53, exact, (items | (items & 0x7FF) + 0x7FF) >> 11 << 11)
    nearest = exact.astype(FLOAT32)
    toward_zero = nearest.view(np.int32) - (abs(nearest) > abs(exact))
    return np.asarray(toward_zero | ((nearest != exact) & (exact == exact))).view(FLOAT32)
