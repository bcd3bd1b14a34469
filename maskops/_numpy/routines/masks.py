"""Count a mask's hits, list them, and move the items under them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from maskops._core.dtypes import DType
from maskops._core.shapes import Shape
from maskops._numpy.routines.items import Array, take_into


def count_all(flags: Array) -> int:
    return int(np.count_nonzero(flags))


def count(flags: Array, scale: int, shape: Shape, dtype: DType) -> Array:
    if not shape:  # select with its count: by `count_nonzero` 0.17 ms, by `sum` 0.45
        return np.asarray(count_all(flags) * scale, dtype)
    rows = flags.reshape(*shape, flags.size // max(math.prod(shape), 1))
    return np.asarray(rows.sum(axis=-1, dtype=dtype) * dtype.type(scale))


def list_ranks(flags: Array, fill_value: Array, batch_dims: int, dtype: DType) -> Array:
    rows = flags.reshape(*flags.shape[:batch_dims], math.prod(flags.shape[batch_dims:]))
    return np.where(flags, rows.cumsum(axis=-1, dtype=dtype).reshape(flags.shape) - 1, fill_value)


def list_offsets(flags: Array, shape: Shape, dtype: DType) -> Array:
    offsets = np.zeros(shape, dtype)
    offsets[..., 1:] = flags.sum(axis=-1).reshape(offsets[..., 1:].shape).cumsum(-1)
    return offsets


def select(items: Array, flags: Array, first: int, flat: bool, out: Array | None) -> Array:
    """List the items under the flags, whose axes start at `first`. The result may be `out`."""
    if items.ndim > flags.ndim and items.flags.c_contiguous:
        # Half of 1024 columns: by `take` 0.18 ms, by indexing 2.7.
        merged = items.reshape(*items.shape[:first], flags.size, *items.shape[first + flags.ndim :])
        selected = take_into(out, merged, np.flatnonzero(flags), first)
    else:
        selected = np.ascontiguousarray(items[_key(first, flags)])
    return selected.reshape(-1) if flat else selected


def select_batches(
    items: Array, flags: Array, batch_dims: int, shape: Shape, padding: Array
) -> Array:
    kept, taken = _within_batches(flags, batch_dims, shape[batch_dims])
    out = np.full(shape, padding, items.dtype)
    out[taken] = items[kept]
    return out


def resized(items: Array, axis: int, size: int, padding: Array) -> Array:
    kept = min(size, items.shape[axis])
    out = np.empty((*items.shape[:axis], size, *items.shape[axis + 1 :]), items.dtype)
    out[_along(axis, 0, kept)] = items[_along(axis, 0, kept)]
    out[_along(axis, kept, None)] = padding
    return out


def scatter(out: Array, flags: Array, source: Array, first: int, flat: bool) -> None:
    """Put the source's items under the hits. Those past its end keep their own."""
    listed = (*out.shape[:first], count_all(flags), *out.shape[first + flags.ndim :])
    key, axis, shape = _key(first, flags), first, listed
    if flat:
        source, axis, shape = source.reshape(-1), 0, (math.prod(listed),)
    if source.shape[axis] < shape[axis]:
        kept = out[key].reshape(shape)[_along(axis, source.shape[axis], None)]
        source = np.concatenate([source, kept], axis)
    out[key] = source[_along(axis, 0, shape[axis])].reshape(listed)


def scatter_batches(out: Array, flags: Array, source: Array, batch_dims: int) -> None:
    kept, taken = _within_batches(flags, batch_dims, source.shape[batch_dims])
    out[kept] = source[taken]


def nonzero(
    flags: Array, paddings: Sequence[Array], shape: Shape, dtype: DType, batch_dims: int
) -> list[Array]:
    """List the hits' coordinates, in an array of `shape` for each axis, or in one of rows."""
    if flags.ndim == batch_dims:
        return [np.empty(shape, dtype)]
    columns: Sequence[Array]
    if batch_dims:
        kept, taken = _within_batches(flags, batch_dims, shape[batch_dims])
        values = paddings or np.zeros(flags.ndim - batch_dims, dtype)
        columns = [np.full(taken.shape, value) for value in values]
        for column, positions in zip(columns, _positions(kept)[batch_dims:], strict=True):
            column[taken] = positions
    elif paddings:
        pairs = zip(_positions(flags), paddings, strict=True)
        columns = [resized(column, 0, shape[0], value) for column, value in pairs]
    else:
        columns = _positions(flags)
    if len(shape) == batch_dims + 1:
        return [np.ascontiguousarray(column, dtype) for column in columns]
    return [np.stack(columns, axis=-1, dtype=dtype)]


def _positions(flags: Array) -> list[Array]:
    """Give the hits' coordinates, as `np.nonzero` does."""
    # On two axes: by dividing flat positions 0.91 ms, by `np.nonzero` 5.6.
    rest, columns = np.flatnonzero(flags), []
    for extent in flags.shape[:0:-1]:
        above = rest // max(extent, 1)
        rest -= above * extent
        columns.append(rest)
        rest = above
    return [rest, *reversed(columns)]


def _within_batches(flags: Array, batch_dims: int, size: int) -> tuple[Array, Array]:
    """Flag each batch's first `size` hits, and the positions that they take once compacted."""
    rows = flags.reshape(*flags.shape[:batch_dims], math.prod(flags.shape[batch_dims:]))
    kept = rows & (rows.cumsum(axis=-1) <= size)
    return kept.reshape(flags.shape), np.arange(size) < kept.sum(axis=-1, keepdims=True)


def _along(axis: int, start: int, stop: int | None) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


def _key(first: int, flags: Array) -> tuple[Any, ...]:
    return (*[slice(None)] * first, flags)
