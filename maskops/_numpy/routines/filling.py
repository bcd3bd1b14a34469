"""`masked_fill`: write the hits into a copy, or blend every item, whichever is less work."""

import itertools
import math
from typing import Any

import numpy as np

from maskops._core.shapes import Shape
from maskops._numpy.routines.items import Array, apart_from, dense
from maskops._numpy.routines.updates import item_blocks

# What these cost, in blended items.
_HIT = 32  # of a bool index
_LONE_WRITE = 6  # of an item without its neighbours
_LOOP = 20  # starting NumPy's innermost one


def fill(items: Array, out: Array, order: Shape | None, flags: Array, value: Array) -> Array:
    """`out`, or a new array like it. `order` lists its axes from slowest to fastest."""
    if items.size and not any(value.strides) and (key := _quicker_key(flags, order)):
        out[...] = items
        out[key] = value.flat[0]
    elif items.itemsize > 4:
        return dense(np.where(flags, value, items), order)
    else:
        _blend(items, flags, value, out)
    return out


def _quicker_key(flags: Array, order: Shape | None) -> tuple[Any, ...] | None:
    """A bool index for the flags, if there is one and it beats the blend."""
    masked = [axis for axis, stride in enumerate(flags.strides) if stride] or [0]
    before, after = masked[0], flags.ndim - 1 - masked[-1]
    first_of_others: Any = (*[0] * before, ..., *[0] * after)
    distinct = flags[first_of_others]
    if not all(distinct.strides):
        return None
    axes = [axis for axis in order or range(flags.ndim) if flags.shape[axis] > 1]
    is_across = not axes or axes[-1] in masked
    merged = itertools.takewhile(lambda axis: (axis in masked) == is_across, reversed(axes))
    loop = math.prod(flags.shape[axis] for axis in merged)
    each_hit = _HIT + is_across * flags.size // distinct.size * _LONE_WRITE
    is_quicker = np.count_nonzero(distinct) * each_hit < flags.size + flags.size // loop * _LOOP
    return (*[slice(None)] * before, distinct) if is_quicker else None


def _blend(items: Array, flags: Array, value: Array, out: Array) -> None:
    """`np.where` branches on each flag. Arithmetic is up to 20 times as quick on narrow items."""
    with item_blocks(apart_from(out, items), flags, value, out) as blocks:
        for old, hit, new, filled in blocks:
            np.bitwise_xor(old, new, out=filled)
            filled *= hit
            filled ^= old
