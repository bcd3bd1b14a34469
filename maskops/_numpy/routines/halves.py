"""Widen float16 by a table, where NumPy would branch on the bits of each item.

Segment sum of float16, half of it zeros: by the table 0.66 ms, by `astype` 4.5.
"""

import numpy as np

from maskops._core.dtypes import FLOAT16, FLOAT32, DType
from maskops._numpy.routines.items import Array
from maskops._numpy.routines.updates import item_blocks

with np.errstate(invalid="ignore"):  # some processors flag a signalling NaN
    _ALL_HALVES = np.arange(2**16, dtype=np.uint16).view(FLOAT16).astype(FLOAT32)


def converted(items: Array, dtype: DType) -> Array:
    """Convert items as `astype` does. Those that have the dtype are not copied."""
    if items.dtype == FLOAT16 != dtype:
        halves, items = items, np.empty_like(items, FLOAT32)
        with item_blocks(halves.view(np.uint16), items) as blocks:
            for bits, out in blocks:
                _ALL_HALVES.take(bits, out=out, mode="wrap")
    return items.astype(dtype, copy=False)
