"""Indexed reads and updates in NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from maskops._core.access import Access
from maskops._core.index_plan import Bounds, Index
from maskops._core.shapes import Shape
from maskops._core.view import CPU, View
from maskops._numpy.combining import Key, combine, combine_at
from maskops._numpy.items import Array, bits_of, copy_of, strided, without_repeats
from maskops._numpy.rank_tables import flags_of
from maskops._ops.backend import Transfer


@dataclass
class _Targets:
    """What the updates name. Each array has `_update_shape`."""

    key: Key  # into `_table`; empty if there are no index arrays
    active: Array | None  # None if every update takes part
    in_range: bool = True  # false if some that take no part are not

    @cached_property
    def active_key(self) -> Key:
        return tuple(self.of_active(positions) for positions in self.key)

    def of_active(self, rows: Array) -> Array:
        if self.active is None:
            return rows
        ndim = self.active.ndim
        if rows.size and not any(rows.strides[:ndim]):  # one row for all stays one
            shape = (int(np.count_nonzero(self.active)), *rows.shape[ndim:])
            return np.broadcast_to(rows[(0,) * ndim], shape)
        merged, key = self.listed(rows)
        return merged[key]

    def listed(self, rows: Array) -> tuple[Array, Array]:
        """A view of `rows`, and the index into it of those that take part."""
        assert self.active is not None
        try:
            shape = (self.active.size, *rows.shape[self.active.ndim :])
            return rows.reshape(shape, copy=False), self._hits
        except ValueError:  # the axes do not merge
            return rows, self.active

    @cached_property
    def _hits(self) -> Array:
        """Quicker than a bool index, whose runs NumPy copies one by one."""
        assert self.active is not None
        return np.flatnonzero(self.active)


def gather(leaves: Sequence[Transfer]) -> list[Array]:
    return _for_each(leaves, _gather)


def update(leaves: Sequence[Transfer], kind: str, unique: bool = False) -> list[Array]:
    return _for_each(leaves, partial(_update, kind, unique))


def check(access: Access) -> None:
    _targets(access, check=True)


def _for_each(leaves: Sequence[Transfer], move: Callable[..., Array]) -> list[Array]:
    """Where NumPy's own bounds check is the one asked for, ours only runs to word the error."""
    results, previous = [], None
    for access, out in leaves:
        plan = access.plan
        same_check = (
            plan.bounds == Bounds("raise", wrap=True)
            and not access.where
            and plan.x.size > 0
            and 0 not in plan.shape
            and all(index.positions.dtype.kind == "i" for index in plan.indices)
        )
        if not (previous and access.has_updates_of(previous)):
            targets = _targets(access, check=not same_check)
        try:
            results.append(move(access, targets, out))
        except IndexError:
            _targets(access, check=True)
            raise
        previous = access
    return results


def _gather(access: Access, targets: _Targets, out: View) -> Array:
    plan, keyed, fills = access.plan, access.keyed, bits_of(access.values)
    if not plan.indices:
        window = _window(access, bits_of(plan.x))
        if targets.active is None:
            return window.copy()
        active = targets.active.reshape(access.keyed_shape)
        return np.asarray(np.where(active, window, fills), order="C")
    table, key = _table(access, bits_of(plan.x)), targets.key
    if targets.active is not None and not table.size:
        return fills.copy()
    if not targets.in_range:  # reading the first row instead costs less than leaving gaps
        key = tuple(positions * targets.active for positions in key)

    is_one_axis = len(key) == 1 and table.ndim > 1 and keyed == tuple(range(plan.first, plan.last))
    if is_one_axis and (in_order := np.moveaxis(table, 0, plan.first)).flags.c_contiguous:
        # Unlike indexing, this gives a row-major result at once. It would copy any other table.
        result = in_order.take(key[0], plan.first).reshape(out.shape)
    else:
        shape = (*(out.shape[axis] for axis in keyed), *table.shape[len(key) :])
        result = np.moveaxis(table[_lean(key)].reshape(shape), range(len(keyed)), keyed)
        result = np.asarray(result, order="C")
    if targets.active is not None:
        _update_window("set", access, ~targets.active, result, fills)
    return result


def _update(kind: str, unique: bool, access: Access, targets: _Targets, out: View) -> Array:
    result, values = copy_of(bits_of(access.plan.x), out), bits_of(access.values)
    items = result
    if kind != "set":  # the values may be the accumulator's already
        items, values = result.view(out.dtype), values.view(access.values.dtype)
    with np.errstate(all="ignore"):
        if not access.plan.indices:
            _update_window(kind, access, targets.active, _window(access, items), values)
            return result
        table, key = _table(access, items), targets.active_key
        rows = targets.of_active(_by_update(access, values))
        if kind == "set":
            table[_lean(key)] = rows  # NumPy assigns in order: the last one wins
        else:
            rows = rows.reshape(key[0].size, *table.shape[len(key) :])
            key = tuple(positions.reshape(-1) for positions in key)
            combine_at(kind, table, key, rows, unique or not access.may_repeat)
    return result


def _update_window(
    kind: str, access: Access, active: Array | None, window: Array, values: Array
) -> None:
    """Both arrays have the indexed shape, so no target repeats."""
    if active is None:
        if kind == "set":
            window[...] = values
        else:
            combine(kind, window, values)
        return
    window, values = _keyed_first(access, window), _keyed_first(access, values)
    targets = _Targets((), active.reshape(window.shape[: len(access.keyed) or 1]))
    (table, index), rows = targets.listed(window), targets.of_active(values)
    if kind == "set":
        table[index] = without_repeats(rows)
    elif index.dtype != bool:
        combine_at(kind, table, (index,), rows, unique=True)
    else:
        items = table[index]
        combine(kind, items, rows)
        table[index] = items


def _lean(key: Key) -> Key:
    """NumPy checks each position that it is given, however often a broadcast repeats it."""
    return key[0], *map(without_repeats, key[1:])


def _update_shape(access: Access) -> Shape:
    """The keyed axes. Flattened if a target may repeat over several, which NumPy might reorder."""
    if (len(access.plan.listing) > 1 and access.plan.indices) or not access.keyed:
        return (access.updates,)
    return tuple(access.plan.shape[axis] for axis in access.keyed)


def _targets(access: Access, check: bool) -> _Targets:
    plan, shape, updates = access.plan, access.keyed_shape, _update_shape(access)
    wanted = _all_of(
        [flags_of(mask.with_axes(shape, mask.strides)).reshape(updates) for mask in access.where]
    )
    if not plan.indices:
        return _Targets((), wanted)
    views = (index.positions for index in plan.indices)
    given = [view.with_axes(shape, view.strides).numpy().reshape(updates) for view in views]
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
    for axis in access.keyed_window_axes:
        along = np.arange(plan.shape[axis]).reshape(-1, *[1] * (len(plan.shape) - axis - 1))
        key.append(np.broadcast_to(along, shape).reshape(updates))
    return _Targets(tuple(key), _all_of([wanted, in_range]), in_range is None)


def _all_of(masks: Sequence[Array | None]) -> Array | None:
    """None stands for a mask that is true throughout."""
    given = [mask for mask in masks if mask is not None]
    return reduce(np.logical_and, given) if given else None


def _resolve(given: Array, index: Index, bounds: Bounds) -> tuple[Array, Array | None]:
    """Positions that NumPy reads as `bounds` says, and which are valid (None if all are)."""
    lowest, distinct = -index.size if bounds.wrap else 0, without_repeats(given)
    if _lie_within(distinct, lowest, index.size):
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


def _lie_within(positions: Array, lowest: int, size: int) -> bool:
    if not positions.size:
        return True
    # Read as unsigned, a negative one is large, so one pass usually settles both ends.
    largest = int(positions.view(f"u{positions.itemsize}").max())
    if positions.dtype.kind == "u" or largest < 1 << (8 * positions.itemsize - 1):
        return largest < size
    return lowest < 0 and int(positions.min()) >= lowest and int(positions.max()) < size


def _window(access: Access, array: Array) -> Array:
    """`array`, of x's shape, over the indexed shape, with every index at 0."""
    plan = access.plan
    window = plan.window(View(0, array.shape, array.strides, array.dtype, CPU)).view
    corner: Any = (*(slice(start, None) for start in plan.starts), ...)
    return strided(array[corner], window.shape, window.strides)


def _table(access: Access, array: Array) -> Array:
    """`array`, of x's shape, with an axis for each part of a target's key, then the row."""
    plan, window = access.plan, _window(access, array)
    lead = [(i.size, 0 if i.axis is None else array.strides[i.axis]) for i in plan.indices]
    lead += [(plan.shape[axis], window.strides[axis]) for axis in access.keyed_window_axes]
    row = [
        (n, window.strides[axis]) for axis, n in enumerate(plan.shape) if axis not in access.keyed
    ]
    shape, strides = zip(*lead, *row, strict=True)
    return strided(window, shape, strides)


def _keyed_first(access: Access, items: Array) -> Array:
    """Of an array of the indexed shape. Without keyed axes, the one update gets an axis."""
    others = (axis for axis in range(items.ndim) if axis not in access.keyed)
    return items.transpose(*access.keyed, *others) if access.keyed else items[None]


def _by_update(access: Access, items: Array) -> Array:
    """An array of the indexed shape as one row for each update."""
    moved = _keyed_first(access, items)
    return moved.reshape(*_update_shape(access), *moved.shape[len(access.keyed) or 1 :])
