"""Fill by writing the hits into a copy, or by blending every item, whichever is less work."""

import itertools
import math
from typing import Any

import numpy as np

from maskops._core.shapes import Shape
from maskops._numpy.routines.items import Array, apart_from
from maskops._numpy.routines.updates import item_blocks

# What these cost, in blended items. Fill of one column of 8: written 0.12 ms, blended 0.66. Of half
# of 1024 columns: written 4.3, blended 0.34.
_HIT = 32  # of a bool index
_LONE_WRITE = 6  # of an item without its neighbours
_LOOP = 20  # starting NumPy's innermost one


def fill(items: Array, out: Array, order: Shape | None, flags: Array, value: Array) -> None:
    """Write `where(flags, value, items)` to `out`. `order` lists its axes, slowest first."""
    if items.size and not any(value.strides) and (key := _quicker_key(flags, order)):
        out[...] = items
        out[key] = value.flat[0]
    elif items.itemsize <= 8:  # half true: blended 0.38 ms, by `np.copyto` 4.2
        _blend(items, flags, value, out)
    else:  # no integer is as wide as these items
        out[...] = items
        np.copyto(out, value, where=flags)


def _quicker_key(flags: Array, order: Shape | None) -> tuple[Any, ...] | None:
    """Give a bool index for the flags, if there is one and it beats the blend."""
    masked = [axis for axis, stride in enumerate(flags.strides) if stride] or [0]
    before, after = masked[0], flags.ndim - 1 - masked[-1]
    first_of_others: Any = (*[0] * before, ..., *[0] * after)
    distinct = flags[first_of_others]
    if not all(distinct.strides):  # the mask's own axes are not adjacent
        return None
    # The blend's innermost loop takes the fastest axes, while all are masked or none is.
    axes = [axis for axis in order or range(flags.ndim) if flags.shape[axis] > 1]
    is_fastest_masked = not axes or axes[-1] in masked
    merged = itertools.takewhile(lambda axis: (axis in masked) == is_fastest_masked, axes[::-1])
    loops = flags.size // math.prod(flags.shape[axis] for axis in merged)
    lone_writes = flags.size // distinct.size if is_fastest_masked else 0
    writing = np.count_nonzero(distinct) * (_HIT + lone_writes * _LONE_WRITE)
    return (*[slice(None)] * before, distinct) if writing < flags.size + loops * _LOOP else None


def _blend(items: Array, flags: Array, value: Array, out: Array) -> None:
    """Choose each item by arithmetic on its bits, with no branch to mispredict."""
    with item_blocks(apart_from(out, items), flags, value, out) as blocks:
        for old, hit, new, filled in blocks:
            np.bitwise_xor(old, new, out=filled)
            filled *= hit
            filled ^= old
