"""Indexed reads and updates in NumPy."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from maskops._core.access import Access
from maskops._core.index_plan import Bounds
from maskops._core.view import View
from maskops._numpy.combining import combine, combine_at
from maskops._numpy.items import Array, Key, bits_of, copy_of, lean, without_repeats, writeable
from maskops._numpy.targets import Subset, Targets, find_targets, lie_within, table_of
from maskops._ops.backend import Transfer

_TURNS = 4  # `take` wraps an index by one subtraction for each turn


def gather(leaves: Sequence[Transfer]) -> list[Array]:
    if all(_take_has_the_mode(access) for access, _ in leaves):
        return [_take_with_mode(access) for access, _ in leaves]
    return _for_each(leaves, _gather)


def update(leaves: Sequence[Transfer], kind: str, unique: bool = False) -> list[Array]:
    return _for_each(leaves, partial(_update, kind, unique))


def check(access: Access) -> None:
    find_targets(access, check=True)


def _for_each(leaves: Sequence[Transfer], move: Callable[..., Array]) -> list[Array]:
    """Where NumPy's own bounds check is the one asked for, ours only runs to word the error."""
    results, previous = [], None
    for access, out in leaves:
        plan = access.plan
        same_check = (
            plan.bounds == Bounds("raise", wrap=True)
            and not (access.where and move is _gather)  # which reads at every position
            and plan.x.size > 0
            and 0 not in plan.shape
            and all(index.positions.dtype.kind == "i" for index in plan.indices)
        )
        if not (previous and access.has_updates_of(previous)):
            targets = find_targets(access, check=not same_check)
        try:
            results.append(move(access, targets, out))
        except IndexError:
            check(access)
            raise
        previous = access
    return results


def _gather(access: Access, targets: Targets, out: View) -> Array:
    plan, (key, active, has_strays) = access.plan, targets
    if not key:
        window = bits_of(plan.window(plan.x).view)
        if not active:
            return window.copy()
        flags = active.flags.reshape(access.keyed_shape)
        return np.asarray(np.where(flags, window, bits_of(access.values)), order="C")
    table = bits_of(table_of(access, plan.x))
    if not active:
        return _read(access, table, key)
    if not table.size:
        return bits_of(access.values).copy()
    if has_strays:  # reading the first row instead costs less than leaving gaps
        key = tuple(positions * active.flags for positions in key)
    result = _read(access, table, key)
    _update_window("set", access, Subset(~active.flags), result, bits_of(access.values))
    return result


def _read(access: Access, table: Array, key: Key) -> Array:
    """As a row-major array of the indexed shape."""
    plan, keyed = access.plan, access.keyed
    if table.ndim > 1 and (source := _source_for_take(access)) is not None:
        return source.take(key[0].astype(np.intp, copy=False), plan.first).reshape(plan.shape)
    rows = table[_lean_key(key)]
    in_order = np.moveaxis(rows, range(len(keyed)), keyed) if keyed else rows.reshape(plan.shape)
    return np.asarray(in_order, order="C")


def _source_for_take(access: Access) -> Array | None:
    """Unlike indexing, `take` gives a row-major result at once. It would copy a strided source."""
    plan = access.plan
    if len(plan.indices) != 1 or access.keyed != tuple(range(plan.first, plan.last)):
        return None
    table = bits_of(table_of(access, plan.x))
    source = np.moveaxis(table, 0, plan.first) if plan.first else table
    return source if source.flags.c_contiguous and source.size else None


def _take_has_the_mode(access: Access) -> bool:
    """If so, no positions need be worked out. Its "clip" differs from ours for a negative one."""
    mode = access.plan.bounds.mode
    if mode == "raise" or access.where or _source_for_take(access) is None:
        return False
    (index,) = access.plan.indices
    limit = _TURNS * index.size if mode == "wrap" else 2**63
    return lie_within(index.positions.without_repeats().numpy(), 0, limit)


def _take_with_mode(access: Access) -> Array:
    plan, source = access.plan, _source_for_take(access)
    assert source is not None
    positions = find_targets(access, check=False).key[0].astype(np.intp, copy=False)
    rows = source.take(positions, plan.first, mode="wrap" if plan.bounds.mode == "wrap" else "clip")
    result = rows.reshape(plan.shape)
    if plan.bounds.mode == "drop":
        strays = Subset(positions >= plan.indices[0].size)
        _update_window("set", access, strays, result, bits_of(access.values))
    return result


def _update(kind: str, unique: bool, access: Access, targets: Targets, out: View) -> Array:
    plan, (key, active, _) = access.plan, targets
    result = copy_of(bits_of(plan.x), out)
    if kind == "set":
        whole, values = View.of_numpy(result), bits_of(access.values)
    else:  # the values may have the accumulator's dtype
        whole, values = View.of_numpy(result.view(out.dtype)), access.values.numpy()
    if not key:
        _update_window(kind, access, active, writeable(plan.window(whole).view), values)
        return result
    table, rows = writeable(table_of(access, whole)), _by_update(access, values)
    unique = unique or not access.may_repeat
    if active:
        key, rows = tuple(map(active.of, key)), active.of(rows)
    if kind != "set":
        combine_at(kind, table, key, rows, unique)
        return result
    table[_lean_key(key) if unique else _key_in_order(key)] = lean(rows)
    return result


def _update_window(
    kind: str, access: Access, active: Subset | None, window: Array, values: Array
) -> None:
    """Both arrays have the indexed shape, so no target repeats."""
    if active:
        table, index = active.locate(_by_update(access, window))
        rows = active.of(_by_update(access, values))
        table[index] = lean(rows) if kind == "set" else combine(kind, table[index], rows)
    elif kind == "set":
        window[...] = values
    else:
        combine(kind, window, values)


def _lean_key(key: Key) -> Key:
    """NumPy checks each position that it is given, however often a broadcast repeats it."""
    parts = tuple(map(without_repeats, key))
    return parts if np.broadcast(*parts).shape == key[0].shape else (key[0], *parts[1:])


def _key_in_order(key: Key) -> Key:
    """A lean key under which the last of repeated targets wins.

    NumPy assigns in the order of its operands' memory, and may flip or swap axes for that. It does
    neither against a row-major operand. Swaps do no harm where each array runs along one axis.
    """
    parts = _lean_key(key)
    if all(part.size in part.shape for part in parts):
        return tuple(map(np.ascontiguousarray, parts))
    return np.ascontiguousarray(key[0]), *parts[1:]


def _by_update(access: Access, items: Array) -> Array:
    """A view of an array of the indexed shape, with the axes of `update_shape` first."""
    return items.transpose(*access.keyed, *access.row_axes) if access.keyed else items[None]
