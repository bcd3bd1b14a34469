"""Host arrays as raw items, so that NumPy moves every dtype quickly and bit for bit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskops._core.dtypes import COMPLEX, bits_dtype, truth_bits
from maskops._core.view import View, empty_numpy

Array = NDArray[Any]


def bits_of(view: View) -> Array:
    return view.numpy().view(bits_dtype(view.dtype))


def copy_of(items: Array, out: View) -> Array:
    """A fresh array that is laid out as `out`."""
    copy = empty_numpy(out.shape, items.dtype, out.permutation)
    copy[...] = items
    return copy


def truth_of(items: Array) -> Array:
    """Which items are non-zero. Compared as bits, so no float mode can flush a subnormal."""
    if items.dtype in COMPLEX:
        return np.asarray(truth_of(items.real) | truth_of(items.imag))
    significant = truth_bits(items.dtype)
    if significant is None:
        return np.ones(items.shape, bool)
    bits = items.view(bits_dtype(items.dtype))
    if significant != np.iinfo(bits.dtype).max:
        bits = bits & bits.dtype.type(significant)
    return np.asarray(bits != 0)
