"""Indexing by another method than either back end: NumPy's own key applied to item numbers."""

import numpy as np

from maskops._core.dtypes import COMPLEX, is_float


def _targets(shape, key, mode, wrap):
    """For each indexed position the number of its item in x, or -1 if an index is out of range.

    Each axis under an integer index gets one spare position, to which stray indices are sent.
    """
    key = key if isinstance(key, tuple) else (key,)
    key = [k if k is None or k is ... or isinstance(k, slice) else np.asarray(k) for k in key]
    taken = [
        0 if k is None or k is ... else k.ndim if getattr(k, "dtype", None) == np.bool_ else 1
        for k in key
    ]
    numbers, axis = np.arange(np.prod(shape, dtype=int)).reshape(shape), 0
    for place, item in enumerate(key):
        if isinstance(item, np.ndarray) and item.dtype != bool:
            size = shape[axis]

            def resolve(index, size=size):
                index = index % size if mode == "wrap" else index
                index = index + size if index < 0 and wrap else index
                index = min(max(index, 0), size - 1) if mode == "clip" else index
                return index if 0 <= index < size else size

            key[place] = np.array([resolve(int(i)) for i in item.flat], int).reshape(item.shape)
            spare = [(0, int(a == axis)) for a in range(len(shape))]
            numbers = np.pad(numbers, spare, constant_values=-1)
        axis += len(shape) - sum(taken) if item is ... else taken[place]
    return np.asarray(numbers[tuple(key)])


def key_along(shape, index, axis):
    """The key that NumPy's `take_along_axis` builds."""
    key = [*np.indices(shape, sparse=True)]
    key[axis] = index
    return tuple(key)


def indexed_shape(shape, key):
    return _targets(shape, key, "drop", True).shape


def _active(x, key, where, mode, wrap):
    targets = _targets(x.shape, key, mode, wrap)
    wanted = np.broadcast_to(True if where is None else np.asarray(where) != 0, targets.shape)
    if mode == "raise" and (wanted & (targets < 0)).any():
        raise IndexError
    return targets, wanted & (targets >= 0)


def get(x, key, *, where=None, mode="raise", fill_value=0, wrap_negative_indices=True):
    targets, active = _active(x, key, where, mode, wrap_negative_indices)
    result = np.full(targets.shape, fill_value, x.dtype)
    result[active] = x.ravel()[targets[active]]
    return result


def _extreme(pick, left, right):
    if left != left or right != right:
        return np.nan
    return pick(left, right, key=lambda value: (value, not np.signbit(value)))


_STEPS = {
    "add": lambda left, right: left + right,
    "subtract": lambda left, right: left - right,
    "multiply": lambda left, right: left * right,
    "min": lambda left, right: _extreme(min, left, right),
    "max": lambda left, right: _extreme(max, left, right),
}


def update(operation, x, key, values, *, where=None, mode="raise", wrap_negative_indices=True, **_):
    """One item at a time, in order."""
    targets, active = _active(x, key, where, mode, wrap_negative_indices)
    values = np.broadcast_to(np.asarray(values, x.dtype), targets.shape)[active]
    targets, result = targets[active], x.flatten()
    if operation == "set":
        last = dict(zip(targets.tolist(), range(len(targets)), strict=True))
        result[list(last)] = values[list(last.values())]
        return result.reshape(x.shape)
    wide = np.float32 if is_float(x.dtype) and x.itemsize < 4 else x.dtype
    if operation in ("add", "subtract") and x.dtype == np.float32:
        wide = np.float64
    with np.errstate(all="ignore"):
        sums = result.astype(wide)
        for target, value in zip(targets, values.astype(wide), strict=True):
            sums[target] = _STEPS[operation](sums[target], value)
        result[targets] = sums[targets].astype(x.dtype)
    return result.reshape(x.shape)


def with_plain_nan(array):
    """Arithmetic promises a NaN, but not which."""
    if is_float(array.dtype) or array.dtype in COMPLEX:
        array = array.copy()
        with np.errstate(invalid="ignore"):
            array[np.isnan(array)] = np.nan
    return array
