"""Widen float16 by a table. NumPy does it bit by bit, which takes 2.6 times as long."""

import numpy as np

from maskops._core.dtypes import FLOAT16, FLOAT32, DType
from maskops._numpy.routines.items import Array
from maskops._numpy.routines.updates import BLOCK_ITEMS, item_blocks

with np.errstate(invalid="ignore"):  # some processors flag a signalling NaN
    _ALL_HALVES = np.arange(2**16, dtype=np.uint16).view(FLOAT16).astype(FLOAT32)


def converted(items: Array, dtype: DType) -> Array:
    """`astype`, which copies only for another dtype."""
    are_halves = items.dtype == FLOAT16 != dtype and items.ndim
    return (_widened(items) if are_halves else items).astype(dtype, copy=False)


def _widened(items: Array) -> Array:
    if items.size <= BLOCK_ITEMS:
        return _ALL_HALVES.take(items.view(np.uint16), mode="wrap")
    wide = np.empty_like(items, FLOAT32)
    with item_blocks(items.view(np.uint16), wide) as blocks:
        for bits, out in blocks:
            _ALL_HALVES.take(bits, out=out, mode="wrap")
    return wide
