"""The supported dtypes. NumPy's dtype objects, with ml_dtypes, stand for every framework's."""

import importlib
from functools import cache, lru_cache
from typing import Any

import numpy as np

from maskops._core.errors import BadTypeError
from maskops._core.locks import IMPORTS

DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)

# In the order of their DLPack codes.
FLOAT8_NAMES = tuple(
    f"float8_{form}"
    for form in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
)

INTEGERS: frozenset[DType] = frozenset(
    np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)
)
COMPLEX: frozenset[DType] = frozenset([np.dtype(np.complex64), np.dtype(np.complex128)])

_ML_NAMES = ("bfloat16", *FLOAT8_NAMES)
_FLOAT_NAMES = ("float16", "float32", "float64", *_ML_NAMES)
NAMES = frozenset([*_FLOAT_NAMES, *(dtype.name for dtype in (BOOL, *INTEGERS, *COMPLEX))])


@lru_cache(maxsize=256)
def by_name(name: str) -> DType:
    """Look up the dtype of one of `NAMES`, or of a time's name."""
    return np.dtype(getattr(_ml_dtypes(), name) if name in _ML_NAMES else name)


@lru_cache(maxsize=256)
def is_supported(dtype: Any) -> bool:
    return (dtype.name in NAMES or is_time(dtype)) and dtype == by_name(dtype.name)


@lru_cache(maxsize=256)
def supported(dtype: Any) -> DType:
    """Give the one object for a supported dtype. Equal ones may differ in C type or metadata."""
    if not is_supported(dtype):
        raise unsupported(dtype)
    return by_name(dtype.name)


def is_whole(dtype: DType) -> bool:
    return dtype == BOOL or dtype in INTEGERS


@cache
def is_float(dtype: DType) -> bool:
    return dtype.name in _FLOAT_NAMES


@lru_cache(maxsize=256)
def is_scale(dtype: DType) -> bool:
    """Tell whether a dtype holds only powers of two, with no sign and no zero."""
    return dtype.name == "float8_e8m0fnu"


@lru_cache(maxsize=256)
def has_signed_zeros(dtype: DType) -> bool:
    """Tell whether a dtype has -0.0. In the "fnuz" formats, that pattern is the NaN."""
    return is_float(dtype) and not (is_scale(dtype) or dtype.name.endswith("fnuz"))


@cache
def has_infinities(dtype: DType) -> bool:
    return is_float(dtype) and bool(np.isinf(np.array(np.inf).astype(dtype)))


def is_time(dtype: DType) -> bool:
    """Tell whether a dtype is datetime64 or timedelta64, which can be moved and compared."""
    return dtype.kind in "mM"


def part_of(dtype: DType) -> DType:
    """Give the dtype of a complex item's two parts, or else the dtype itself."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype in COMPLEX else dtype


def float_limits(dtype: DType) -> Any:
    return _ml_dtypes().finfo(dtype) if dtype.name in _ML_NAMES else np.finfo(dtype)


def _ml_dtypes() -> Any:
    """Import ml_dtypes on first use, since that can take a second."""
    with IMPORTS:
        return importlib.import_module("ml_dtypes")


def unsupported(dtype: object) -> BadTypeError:
    return BadTypeError(
        f"has dtype {dtype}; expected bool, an integer, a float of 8 to 64 bits, complex64, "
        "complex128, datetime64 or timedelta64, in native byte order"
    )


@cache
def bits_dtype(dtype: DType) -> DType:
    """Give a dtype of the same width that NumPy copies bit for bit, and quickly."""
    return dtype if dtype.itemsize == 16 else np.dtype(f"u{dtype.itemsize}")


@cache
def truth_bits(dtype: DType) -> int | None:
    """Give the bits of which one is set in any non-zero item, or None if the dtype has no zero.

    For complex128 the answer holds for each part.
    """
    width = min(dtype.itemsize, 8) * 8
    every_bit = (1 << width) - 1
    if is_scale(dtype):
        return None
    if dtype == np.complex64:
        return every_bit ^ (1 << 63 | 1 << 31)
    if has_signed_zeros(part_of(dtype)):
        return every_bit >> 1
    return every_bit
