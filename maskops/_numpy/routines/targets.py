"""Turn index arrays into a key that is in range, and find the updates that take part."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from maskops._core.index_plan import Bounds
from maskops._core.locks import cached_property
from maskops._numpy.routines.items import Array, Key, without_repeats

IndexedAxis = tuple[int, int | None, int | None]  # an `Index`'s size, axis and constant


class Subset:
    """Some of the updates. It serves any array that has their axes first."""

    def __init__(self, flags: Array) -> None:
        self.flags = flags

    def locate(self, rows: Array) -> tuple[Array, Array]:
        """Give a view of `rows`, and the subset's index into it."""
        try:
            shape = (self.flags.size, *rows.shape[self.flags.ndim :])
            return rows.reshape(shape, copy=False), self._hits
        except ValueError:  # the axes do not merge
            return rows, self.flags

    def of(self, rows: Array) -> Array:
        """Select the subset's rows. One row for all stays broadcast, and takes no memory."""
        ndim = self.flags.ndim
        if rows.size and not any(rows.strides[:ndim]):
            shape = (int(np.count_nonzero(self.flags)), *rows.shape[ndim:])
            return np.broadcast_to(rows[(0,) * ndim], shape)
        view, index = self.locate(rows)
        return view[index]

    @cached_property
    def _hits(self) -> Array:
        # Add by a bool key: by these positions 1.1 ms, by the flags 8.4.
        return np.flatnonzero(self.flags)


class Targets(NamedTuple):
    """The rows of x that an access names. Each array has the keyed axes."""

    key: Key  # in range for each update that takes part; a negative index counts from the end
    active: Subset | None  # the updates that take part; None if all do
    is_in_range: bool  # for the other updates too


def find_targets(
    indices: Sequence[Array],
    wheres: Sequence[Array],
    axes: Sequence[IndexedAxis],
    window_axes: Sequence[int],
    bounds: Bounds,
) -> Targets:
    """Apply the mode to the indices, which may raise.

    `window_axes` are the keyed axes that x has too. Each adds its positions to the key.
    """
    key, valid = [], []
    for index, (size, _, _) in zip(indices, axes, strict=True):
        positions, is_valid = _resolve(index, size, bounds)
        key.append(positions)
        valid.append(is_valid)
    in_range = _all_of(valid)
    if in_range is not None and bounds.mode == "raise":
        bad = reduce(np.logical_and, wheres, ~in_range)
        first = int(np.argmax(bad))
        for index, is_valid, (size, axis, constant) in zip(indices, valid, axes, strict=True):
            if bad.flat[first] and is_valid is not None and not is_valid.flat[first]:
                raise bounds.refusal(constant or int(index.flat[first]), axis, size)
    for axis in window_axes:
        shape = indices[0].shape
        along = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))
        key.append(np.broadcast_to(along, shape))
    active = _all_of([*wheres, in_range])
    return Targets(tuple(key), None if active is None else Subset(active), in_range is None)


def _all_of(masks: Sequence[Array | None]) -> Array | None:
    """Intersect masks. None stands for one that is true throughout."""
    given = [mask for mask in masks if mask is not None]
    return reduce(np.logical_and, given) if given else None


def _resolve(index: Array, size: int, bounds: Bounds) -> tuple[Array, Array | None]:
    """Wrap or clip an index array as `bounds` says, and flag the valid ones (None if all are)."""
    lowest, distinct = -size if bounds.wrap else 0, without_repeats(index)
    if not distinct.size or (int(distinct.min()) >= lowest and int(distinct.max()) < size):
        return index, None
    valid = None
    if bounds.mode == "wrap" and size:
        wide = distinct if index.dtype == np.uint64 else distinct.astype(np.int64, copy=False)
        whole = wide // size  # get by indices of both signs: by dividing 1.4 ms, by % 6.5
        whole *= size
        positions = np.subtract(wide, whole, out=whole).view(np.int64)
    else:
        if index.dtype == np.uint64:
            distinct = np.minimum(distinct, np.iinfo(np.int64).max).view(np.int64)
        if bounds.mode == "clip" and size:
            positions = distinct.astype(np.int64, copy=False).clip(lowest, size - 1)
        else:
            positions = distinct
            valid = np.broadcast_to((distinct >= lowest) & (distinct < size), index.shape)
    return np.broadcast_to(positions, index.shape), valid
