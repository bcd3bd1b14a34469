"""The mask functions in NumPy. `out` gives the result's shape and layout."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from maskops._core.mask_plan import FillPlan, MaskPlan
from maskops._core.view import View
from maskops._numpy.items import Array, bits_of, copy_of
from maskops._numpy.rank_tables import flags_of

_ITEMS_PER_HIT = 32  # a bool index spends on a hit what `np.where` spends on this many items


def count(flags: Array, scale: int, out: View) -> Array:
    if not out.shape:
        return np.asarray(np.count_nonzero(flags) * scale, out.dtype)
    runs = flags.reshape(*out.shape, flags.size // max(out.size, 1))
    return np.asarray(runs.sum(axis=-1, dtype=out.dtype) * out.dtype.type(scale))


def fill(plan: FillPlan, out: View) -> Array:
    flags, value, items = flags_of(plan.mask), bits_of(plan.value), bits_of(plan.x)
    # One value at a few hits, or over whole rows, is quicker written into a copy.
    last = max((axis + 1 for axis, stride in enumerate(flags.strides) if stride), default=0)
    if out.size and not any(value.strides):
        first_of_row: Any = (..., *[0] * (flags.ndim - last))
        leading = flags[first_of_row]
        if all(leading.strides) and np.count_nonzero(leading) * _ITEMS_PER_HIT < out.size:
            filled = copy_of(items, out)
            filled[leading] = value.flat[0]
            return filled
    if out.permutation and all(flags.strides) and plan.mask.order != out.order:
        flags = copy_of(flags, out)  # cheaper than rearranging the result
    filled = np.where(flags, value, items)
    return filled if filled.strides == out.strides else copy_of(filled, out)


def select(plan: MaskPlan, flags: Array, padding: View | None, out: View) -> Array:
    items, size = bits_of(plan.x), out.shape[plan.compact_axis]
    if plan.batch_dims and padding:
        return _select_batches(plan, items, flags, size, bits_of(padding))
    if items.ndim > flags.ndim and items.flags.c_contiguous:
        # Unlike indexing, this copies whole rows, and gives a row-major result at once.
        merged = items.reshape(plan.shape_with_count(flags.size))
        selected = merged.compress(flags.ravel(), axis=plan.first)
    else:
        selected = np.ascontiguousarray(items[_key(plan, flags)])
    if plan.flat:
        selected = selected.reshape(-1)
    return _resized(selected, plan.compact_axis, size, bits_of(padding)) if padding else selected


def scatter(plan: MaskPlan, flags: Array, source: View, out: View) -> Array:
    result = copy_of(bits_of(plan.x), out)
    if plan.batch_dims:
        kept, taken = _within_batches(flags, plan.batch_dims, source.shape[plan.compact_axis])
        result[kept] = bits_of(source)[taken]
        return result
    hits = int(np.count_nonzero(flags))
    key, supply = _key(plan, flags), bits_of(source)
    axis, needed = plan.compact_axis, hits * plan.items_per_hit
    if plan.flat:
        supply = supply.reshape(-1)
    if supply.shape[axis] < needed:
        kept = result[key].reshape(plan.compact_shape(needed))
        supply = np.concatenate([supply, kept[_along(axis, supply.shape[axis], None)]], axis)
    result[key] = supply[_along(axis, 0, needed)].reshape(plan.shape_with_count(hits))
    return result


def nonzero(
    flags: Array, paddings: Sequence[View], outs: Sequence[View], batch_dims: int
) -> list[Array]:
    shape, dtype = outs[0].shape, outs[0].dtype
    if flags.ndim == batch_dims:
        return [np.empty(shape, dtype)]
    columns: Sequence[Array]
    if batch_dims:
        kept, taken = _within_batches(flags, batch_dims, shape[batch_dims])
        columns = [np.full(taken.shape, value.numpy()) for value in paddings]
        for column, positions in zip(columns, _positions(kept)[batch_dims:], strict=True):
            column[taken] = positions
    else:
        columns = _positions(flags)
    if paddings and not batch_dims:
        pairs = zip(columns, paddings, strict=True)
        columns = [_resized(column, 0, shape[0], value.numpy()) for column, value in pairs]
    if len(shape) == batch_dims + 1:
        return [np.ascontiguousarray(column, dtype) for column in columns]
    rows = columns[0][..., None] if len(columns) == 1 else np.stack(columns, axis=-1)
    return [rows.astype(dtype, copy=False)]


def _positions(flags: Array) -> list[Array]:
    """`np.nonzero`, which is several times as quick on one axis."""
    rest, columns = np.flatnonzero(flags), []
    for extent in flags.shape[:0:-1]:
        above = rest // max(extent, 1)
        rest -= above * extent
        columns.append(rest)
        rest = above
    return [rest, *reversed(columns)]


def _select_batches(plan: MaskPlan, items: Array, flags: Array, size: int, padding: Array) -> Array:
    kept, taken = _within_batches(flags, plan.batch_dims, size)
    out = np.full(plan.compact_shape(size), padding, items.dtype)
    out[taken] = items[kept]
    return out


def _within_batches(flags: Array, batch_dims: int, size: int) -> tuple[Array, Array]:
    """Each batch's first `size` hits, and the places that they take on the compact side."""
    rows = flags.reshape(*flags.shape[:batch_dims], math.prod(flags.shape[batch_dims:]))
    kept = rows & (rows.cumsum(axis=-1) <= size)
    return kept.reshape(flags.shape), np.arange(size) < kept.sum(axis=-1, keepdims=True)


def _key(plan: MaskPlan, flags: Array) -> tuple[Any, ...]:
    return (*[slice(None)] * plan.first, flags)


def _along(axis: int, start: int, stop: int | None) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


def _resized(items: Array, axis: int, size: int, padding: Array) -> Array:
    kept = min(size, items.shape[axis])
    out = np.empty((*items.shape[:axis], size, *items.shape[axis + 1 :]), items.dtype)
    out[_along(axis, 0, kept)] = items[_along(axis, 0, kept)]
    out[_along(axis, kept, None)] = padding
    return out
