"""The form in which a reduction accumulates, as in `_kernels.codecs`."""

from typing import Any

import numpy as np

from maskops._core.dtypes import BOOL, is_float
from maskops._numpy.items import Array, truth_of

UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def encode(items: Array, kind: str) -> Array:
    """The form in which `kind` accumulates. Integers and wide sums are their own form."""
    if items.dtype == BOOL:
        return truth_of(items)
    if not is_float(items.dtype):
        return items
    wide = items.astype(np.float32) if items.itemsize < 4 else items
    if kind not in ("min", "max"):
        return wide
    limits = np.iinfo(f"i{wide.itemsize}")
    keys = _flip_negatives(wide.view(limits.dtype))
    keys[np.isnan(wide)] = limits.max if kind == "max" else limits.min
    return keys


def decode(work: Array, dtype: np.dtype[Any]) -> Array:
    if is_float(dtype) and work.dtype.kind == "i":
        work = _flip_negatives(work).view(f"f{work.itemsize}")
    return work.astype(dtype, copy=False)


def _flip_negatives(bits: Array) -> Array:
    """Between a float's bits and an integer that sorts as the float does, -0.0 below 0.0."""
    flipped = np.asarray(bits >> (8 * bits.itemsize - 1))
    flipped &= np.iinfo(bits.dtype).max
    flipped ^= bits
    return flipped
