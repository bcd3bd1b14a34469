"""Read and update by a key. A table has an axis for each part of the key, and then the row's."""

import numpy as np

from maskops._core.shapes import Shape
from maskops._numpy.routines.combining import combine, combine_at
from maskops._numpy.routines.items import Array, take_into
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
    """Read the targets into a row-major array of `shape`, with `fills` for those left out.

    With an `axis`, the table is dense, and the key indexes that axis. The result may then be `out`.
    """
    key, active, is_in_range = targets
    if active and not is_in_range:  # read row 0 for those, which the fill value then replaces
        key = tuple(positions * active.flags for positions in key)
    if active and not table.size:
        result = np.empty(shape, table.dtype)
    elif axis is not None:
        result = take_into(out, table, key[0].astype(np.intp, copy=False), axis).reshape(shape)
    else:
        rows = table[key]
        rows = np.moveaxis(rows, range(len(keyed)), keyed) if keyed else rows.reshape(shape)
        result = np.asarray(rows, order="C")
    if active:
        assert fills is not None
        by_update = np.moveaxis(result, keyed, range(len(keyed))) if keyed else result[None]
        _update_some("set", by_update, Subset(~active.flags), fills)
    return result


def update(kind: str, table: Array, targets: Targets, rows: Array, unique: bool) -> None:
    key, active = targets.key, targets.active
    if active:
        key, rows = tuple(map(active.of, key)), active.of(rows)
    if not rows.size:
        return
    if kind == "set":
        for block, values in Updates(key, rows).blocks():
            table[block] = values
    else:
        combine_at(kind, table, Updates(key, rows), unique)


def update_window(kind: str, window: Array, targets: Targets, rows: Array) -> None:
    """Update the active rows of a window. Both arrays have the keyed axes first."""
    assert targets.active
    _update_some(kind, window, targets.active, rows)


def _update_some(kind: str, window: Array, active: Subset, rows: Array) -> None:
    (table, index), rows = active.locate(window), active.of(rows)
    table[index] = rows if kind == "set" else combine(kind, table[index], rows)
