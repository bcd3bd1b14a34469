"""Which rows of x an access names, as a key that NumPy reads as the access's mode says."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from maskops._core.access import Access
from maskops._core.index_plan import Bounds, Index
from maskops._core.shapes import Shape
from maskops._core.view import View
from maskops._numpy.items import Array, Key, without_repeats, writeable
from maskops._numpy.rank_tables import flags_of


class Subset:
    """Some of the updates. It serves any array that has their axes first."""

    def __init__(self, flags: Array) -> None:
        self.flags = flags

    def locate(self, rows: Array) -> tuple[Array, Array]:
        """A view of `rows`, and the subset's index into it."""
        try:
            shape = (self.flags.size, *rows.shape[self.flags.ndim :])
            return rows.reshape(shape, copy=False), self._hits
        except ValueError:  # the axes do not merge
            return rows, self.flags

    def of(self, rows: Array) -> Array:
        ndim = self.flags.ndim
        if rows.size and not any(rows.strides[:ndim]):  # one row for all stays one
            shape = (int(np.count_nonzero(self.flags)), *rows.shape[ndim:])
            return np.broadcast_to(rows[(0,) * ndim], shape)
        view, index = self.locate(rows)
        return view[index]

    @cached_property
    def _hits(self) -> Array:
        """Quicker than a bool index, whose runs NumPy copies one by one."""
        return np.flatnonzero(self.flags)


class Targets(NamedTuple):
    """Each array has `update_shape`."""

    key: Key  # into `table_of`; empty if there are no index arrays
    active: Subset | None  # None if every update takes part
    has_strays: bool = False  # some that take no part are out of range


def update_shape(access: Access) -> Shape:
    """The keyed axes. Without any, the one update gets an axis."""
    return tuple(access.plan.shape[axis] for axis in access.keyed) or (1,)


def table_of(access: Access, array: View) -> View:
    """`array`, of x's shape, with an axis for each part of a target's key, then the row."""
    plan = access.plan
    window = plan.window(array).view
    axes = [(i.size, 0 if i.axis is None else array.strides[i.axis]) for i in plan.indices]
    others = (*access.keyed_window_axes, *access.row_axes)
    axes += [(plan.shape[a], window.strides[a]) for a in others]
    shape, strides = zip(*axes, strict=True)
    return window.with_axes(shape, strides)


def find_targets(access: Access, check: bool) -> Targets:
    plan, shape = access.plan, update_shape(access)

    def by_update(view: View) -> View:
        return view.with_axes(shape, tuple(view.strides[axis] for axis in access.keyed) or (0,))

    wanted = _all_of([flags_of(by_update(mask)) for mask in access.where])
    given = [writeable(by_update(index.positions)) for index in plan.indices]
    resolved = [
        _resolve(items, index, plan.bounds) if check else (items, None)
        for items, index in zip(given, plan.indices, strict=True)
    ]
    in_range = _all_of([valid for _, valid in resolved])
    if in_range is not None and plan.bounds.mode == "raise":
        bad = ~in_range if wanted is None else wanted & ~in_range
        if bad.any():
            first = int(np.argmax(bad))
            for items, index, (_, valid) in zip(given, plan.indices, resolved, strict=True):
                if valid is not None and not valid.flat[first]:
                    value = index.constant or int(items.flat[first])
                    raise plan.bounds.refusal(value, index.axis, index.size)

    key = [positions for positions, _ in resolved]
    for axis in access.keyed_window_axes if key else ():
        along = np.arange(plan.shape[axis]).reshape([-1 if a == axis else 1 for a in access.keyed])
        key.append(np.broadcast_to(along, shape))
    active = _all_of([wanted, in_range])
    return Targets(tuple(key), None if active is None else Subset(active), in_range is not None)


def _all_of(masks: Sequence[Array | None]) -> Array | None:
    """None stands for a mask that is true throughout."""
    given = [mask for mask in masks if mask is not None]
    return reduce(np.logical_and, given) if given else None


def _resolve(given: Array, index: Index, bounds: Bounds) -> tuple[Array, Array | None]:
    """Positions that NumPy reads as `bounds` says, and which are valid (None if all are)."""
    lowest, distinct = -index.size if bounds.wrap else 0, without_repeats(given)
    if lie_within(distinct, lowest, index.size):
        return given, None
    valid = None
    if bounds.mode == "wrap" and index.size:
        wide = distinct if given.dtype == np.uint64 else distinct.astype(np.int64, copy=False)
        whole = wide // index.size  # vectorised, unlike %
        whole *= index.size
        positions = np.subtract(wide, whole, out=whole).view(np.int64)
    else:
        if given.dtype == np.uint64:
            distinct = np.minimum(distinct, np.iinfo(np.int64).max).view(np.int64)
        if bounds.mode == "clip" and index.size:
            positions = distinct.astype(np.int64, copy=False).clip(lowest, index.size - 1)
        else:
            positions = distinct
            valid = np.broadcast_to((distinct >= lowest) & (distinct < index.size), given.shape)
    return np.broadcast_to(positions, given.shape), valid


def lie_within(positions: Array, lowest: int, size: int) -> bool:
    if not positions.size:
        return True
    # Read as unsigned, a negative one is large, so one pass usually settles both ends.
    largest = int(positions.view(f"u{positions.itemsize}").max())
    if positions.dtype.kind == "u" or largest < 1 << (8 * positions.itemsize - 1):
        return largest < size
    return lowest < 0 and int(positions.min()) >= lowest and int(positions.max()) < size
