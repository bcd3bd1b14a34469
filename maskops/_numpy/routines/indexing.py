"""Indexed reads and updates. A table has an axis for each part of the key, and then the row."""

import numpy as np

from maskops._core.shapes import Shape
from maskops._numpy.routines.combining import combine, combine_at
from maskops._numpy.routines.items import Array, Key, lean, take_into, without_repeats
from maskops._numpy.routines.targets import Subset, Targets
from maskops._numpy.routines.updates import Updates


def read_window(window: Array, targets: Targets, keyed_shape: Shape, fills: Array) -> Array:
    assert targets.active
    return np.asarray(np.where(targets.active.flags.reshape(keyed_shape), window, fills), order="C")


def gather(
    table: Array,
    axis: int | None,
    targets: Targets,
    shape: Shape,
    keyed: Shape,
    fills: Array | None,
    out: Array | None,
) -> Array:
    """A row-major array of `shape`. With an `axis`, the table is dense and has its key's there."""
    key, active = targets.key, targets.active
    if active and targets.has_strays:  # reading the first row instead costs less than leaving gaps
        key = tuple(positions * active.flags for positions in key)
    try:
        if active and not table.size:
            result = np.empty(shape, table.dtype)
        elif axis is not None:
            positions = key[0].astype(np.intp, copy=False)
            result = take_into(out, table, positions, axis, targets.take_mode).reshape(shape)
        else:
            rows = table[_lean_key(key)]
            rows = np.moveaxis(rows, range(len(keyed)), keyed) if keyed else rows.reshape(shape)
            result = np.asarray(rows, order="C")
    except IndexError:
        targets.resolve()
        raise
    if active:
        assert fills is not None
        by_update = np.moveaxis(result, keyed, range(len(keyed))) if keyed else result[None]
        _update_some("set", by_update, Subset(~active.flags), fills)
    return result


def update(kind: str, table: Array, targets: Targets, rows: Array, unique: bool) -> None:
    key, active = targets.key, targets.active
    if active:
        key, rows = tuple(map(active.of, key)), active.of(rows)
    try:
        if kind == "set":
            table[_lean_key(key) if unique else _key_in_order(key)] = lean(rows)
        elif rows.size:
            combine_at(kind, table, Updates(key, rows, targets.wraps), unique)
    except IndexError:
        targets.resolve()
        raise


def update_window(kind: str, window: Array, targets: Targets, rows: Array) -> None:
    """Both arrays have the keyed axes first, so no target repeats."""
    assert targets.active
    _update_some(kind, window, targets.active, rows)


def _update_some(kind: str, window: Array, active: Subset, rows: Array) -> None:
    (table, index), rows = active.locate(window), active.of(rows)
    table[index] = lean(rows) if kind == "set" else combine(kind, table[index], rows)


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
