"""Indexed reads and updates in NumPy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from maskops._core.access import Access
from maskops._core.dtypes import bits_dtype
from maskops._core.index_plan import Bounds, Index
from maskops._core.shapes import Shape
from maskops._core.view import CPU, View
from maskops._numpy.codecs import UFUNCS, decode, encode
from maskops._numpy.items import Array, bits_of, copy_of
from maskops._numpy.rank_tables import flags_of
from maskops._ops.backend import Transfer


class _Targets(NamedTuple):
    """Those of the updates that take part, as a key into `_table`."""

    key: tuple[Array, ...]
    active: Array | None  # of `_update_shape`; None if every one takes part


def gather(leaves: Sequence[Transfer]) -> list[Array]:
    return _for_each(leaves, _gather)


def update(leaves: Sequence[Transfer], kind: str) -> list[Array]:
    return _for_each(leaves, partial(_update, kind))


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
    rows = _table(access, bits_of(access.plan.x))[targets.key]
    if targets.active is not None:
        padded = np.empty((*targets.active.shape, *rows.shape[1:]), rows.dtype)
        padded[~targets.active] = _by_update(access, bits_of(access.values), ~targets.active)
        padded[targets.active] = rows
        rows = padded
    row_shape = rows.shape[len(_update_shape(access)) :]
    rows = rows.reshape((*(out.shape[axis] for axis in access.keyed), *row_shape))
    return np.asarray(np.moveaxis(rows, range(len(access.keyed)), access.keyed), order="C")


def _update(kind: str, access: Access, targets: _Targets, out: View) -> Array:
    result = copy_of(bits_of(access.plan.x), out)
    rows = _by_update(access, bits_of(access.values), targets.active)
    if kind == "set":
        _table(access, result)[targets.key] = rows  # NumPy assigns in order: the last one wins
    else:
        rows = rows.view(access.values.dtype)  # may be the accumulator's already
        _reduce(access, kind, result.view(out.dtype), targets.key, rows)
    return result


def _reduce(access: Access, kind: str, result: Array, key: tuple[Array, ...], rows: Array) -> None:
    with np.errstate(all="ignore"):
        work = encode(result, kind)
        before = None if np.may_share_memory(work, result) else work.copy()
        UFUNCS[kind].at(_table(access, work), key, encode(rows, kind))
        if before is not None:
            # What did not change keeps its bits: decoding would lose a NaN's payload.
            changed = work.view(bits_dtype(work.dtype)) != before.view(bits_dtype(work.dtype))
            result[changed] = decode(work[changed], result.dtype)


def _update_shape(access: Access) -> Shape:
    """The keyed axes. Flattened if a target may repeat over several, which NumPy might reorder."""
    if len(access.plan.listing) > 1 or not access.keyed:
        return (access.updates,)
    return tuple(access.plan.shape[axis] for axis in access.keyed)


def _targets(access: Access, check: bool) -> _Targets:
    plan, shape, updates = access.plan, access.keyed_shape, _update_shape(access)
    wanted: Any = True
    for mask in access.where:
        wanted = wanted & flags_of(mask.with_axes(shape, mask.strides)).reshape(updates)
    views = (index.positions for index in plan.indices)
    given = [view.with_axes(shape, view.strides).numpy().reshape(updates) for view in views]
    resolved: list[tuple[Array, Any]] = [
        _resolve(items, index, plan.bounds) if check else (items, True)
        for items, index in zip(given, plan.indices, strict=True)
    ]
    active = wanted
    for _, valid in resolved:
        active = active & valid
    if check and plan.bounds.mode == "raise" and np.any(bad := wanted & np.logical_not(active)):
        first = int(np.argmax(bad))
        for items, index, (_, valid) in zip(given, plan.indices, resolved, strict=True):
            if valid is not True and not valid.flat[first]:
                value = index.constant or int(items.flat[first])
                raise plan.bounds.refusal(value, index.axis, index.size)

    key = [positions for positions, _ in resolved]
    for axis in access.keyed_window_axes:
        along = np.arange(plan.shape[axis]).reshape(-1, *[1] * (len(plan.shape) - axis - 1))
        key.append(np.broadcast_to(along, shape).reshape(updates))
    key = key or [np.zeros(updates, np.intp)]
    if active is True:
        return _Targets(tuple(key), None)
    return _Targets(tuple(positions[active] for positions in key), active)


def _resolve(given: Array, index: Index, bounds: Bounds) -> tuple[Array, Any]:
    """Positions that NumPy reads as `bounds` says, and which are valid (True if all are)."""
    lowest = -index.size if bounds.wrap else 0
    if given.size == 0 or (int(given.min()) >= lowest and int(given.max()) < index.size):
        return given.astype(np.intp, copy=False), True
    if bounds.mode == "wrap" and index.size:
        wide = given if given.dtype == np.uint64 else given.astype(np.int64)
        return (wide % index.size).astype(np.intp), True
    if given.dtype == np.uint64:
        given = np.minimum(given, np.iinfo(np.int64).max)
    positions = given.astype(np.int64)
    if bounds.mode == "clip" and index.size:
        return positions.clip(lowest, index.size - 1), True
    return positions, (positions >= lowest) & (positions < index.size)


def _table(access: Access, array: Array) -> Array:
    """`array`, of x's shape, with an axis for each part of a target's key, then the row."""
    plan = access.plan
    window = plan.window(View(0, array.shape, array.strides, array.dtype, CPU)).view
    lead = [(i.size, 0 if i.axis is None else array.strides[i.axis]) for i in plan.indices]
    lead += [(plan.shape[axis], window.strides[axis]) for axis in access.keyed_window_axes]
    row = [
        (n, window.strides[axis]) for axis, n in enumerate(plan.shape) if axis not in access.keyed
    ]
    shape, strides = zip(*(lead or [(1, 0)]), *row, strict=True)
    corner: Any = (*(slice(start, None) for start in plan.starts), ...)
    return as_strided(array[corner], shape, strides)


def _by_update(access: Access, items: Array, active: Array | None) -> Array:
    """An array of the indexed shape as one row for each update that takes part."""
    moved = np.moveaxis(items, access.keyed, range(len(access.keyed)))
    rows = moved.reshape(*_update_shape(access), *moved.shape[len(access.keyed) :])
    return rows if active is None else rows[active]
