"""Host arrays as raw items, so that NumPy moves every dtype quickly and bit for bit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskops._core.dtypes import COMPLEX, bits_dtype, truth_bits
from maskops._core.view import View, empty_numpy

Array = NDArray[Any]
Key = tuple[Array, ...]  # index arrays of one shape


def bits_of(view: View) -> Array:
    return view.numpy().view(bits_dtype(view.dtype))


def copy_of(items: Array, out: View) -> Array:
    """A fresh array that is laid out as `out`."""
    copy = empty_numpy(out.shape, items.dtype, out.permutation)
    copy[...] = items
    return copy


def writeable(view: View) -> Array:
    """Also for operands of `take`, `repeat` and `bincount`, which copy one that is read-only."""
    if view.immediate or not view.address:
        return view.numpy()
    return view.alias(writeable=True).view(view.dtype)


def without_repeats(items: Array) -> Array:
    """With the broadcast axes cut to length 1."""
    return items[(*(slice(None if stride else 1) for stride in items.strides), ...)]


def lean(values: Array) -> Array:
    """`without_repeats`, and a single value as 0-d, for which NumPy has quicker loops."""
    values = without_repeats(values)
    return values.reshape(()) if values.size == 1 else values


def sort_stably(keys: Array, limit: int) -> Array:
    """The order of `keys`, which lie from 0 to before `limit`."""
    shift = len(keys).bit_length()
    if limit <= 2**16 or limit << shift > 2**63:  # NumPy sorts narrow keys by radix
        return np.argsort(keys.astype(np.min_scalar_type(limit - 1), copy=False), kind="stable")
    # With its position in its low bits no key repeats, so the much quicker unstable sort will do.
    tagged = keys.astype(np.int64) << shift
    tagged |= np.arange(len(keys))
    tagged.sort()
    tagged &= (1 << shift) - 1
    return tagged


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
