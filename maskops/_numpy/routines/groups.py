"""Sort ids into groups, and repeat items. Each example of a batch is done in turn."""

from collections.abc import Sequence

import numpy as np

from maskops._core.dtypes import DType
from maskops._core.group_plan import total_of
from maskops._core.limits import MAX_TOTAL
from maskops._core.shapes import Shape
from maskops._numpy.routines.items import Array, stable_order, take_into

# Rows of more bytes than this are taken straight into a framework's memory, by an index for each.
# Repeat of a torch tensor of 4M, in rows of 256: taken 2.3 ms, repeated and copied 5.7.
_WIDE_ROW = 64


def group(
    all_ids: Array,
    wheres: Sequence[Array],
    reads: tuple[Array, int] | None,
    align: int,
    size: int | None,
    missing_rank: int | None,
    fields: Sequence[Array],
) -> None:
    """Sort the ids, and fill the `fields` of `Groups`.

    `reads` holds an index for each id, and how many rows those may name. See `Sort.labels`.
    """
    *batches, groups = fields[-1].shape
    for batch in np.ndindex(*batches):
        order, *ranks, offsets, counts = (field[(*batch, ...)].reshape(-1) for field in fields)
        ids = all_ids[batch].reshape(-1)
        is_kept = (ids >= 0) & (ids < groups)
        for where in wheres:
            is_kept &= where[batch].reshape(-1)
        keys = ids.astype(np.intp)
        keys[~is_kept] = groups  # which sorts them last
        counts[...] = np.bincount(keys, minlength=groups + 1)[:groups]
        offsets[0] = 0
        offsets[1:] = np.cumsum(
            -(-counts // align) * align if size is None else np.full(groups, size)
        )

        positions = stable_order(keys, groups + 1)[: counts.sum()]
        # Each group moves from where the sort left it to its offset.
        slots = np.repeat(offsets[:-1] - (counts.cumsum() - counts), counts)
        slots += np.arange(len(positions))
        if size is not None:
            fits = slots < np.repeat(offsets[1:], counts)
            positions, slots = positions[fits], slots[fits]
        order[...] = len(ids)
        order[slots] = positions
        if missing_rank is not None:
            ranks[0][...] = missing_rank
            ranks[0][positions] = slots
        if reads:
            given, rows = reads[0][positions], reads[1]
            order[slots] = given
            order[slots[(given < -rows) | (given >= rows)]] = rows


def repeat(x: Array, counts: Array, axis: int, shape: Shape, out: Array | None) -> Array:
    """Repeat items by counts that fill `shape` exactly, and that all examples therefore share."""
    shared = np.asarray(counts[(0,) * (counts.ndim - 1)] if all(shape) else 0, np.intp)
    if out is not None and x.nbytes > _WIDE_ROW * x.shape[axis]:
        rows = np.arange(x.shape[axis]).repeat(shared)
        return take_into(out, x, rows, axis).reshape(shape)
    return np.ascontiguousarray(x.repeat(shared, axis)).reshape(shape)


def repeat_into(x: Array, counts: Array, axis: int, padding: Array) -> Array:
    """Repeat items into the shape of `padding`, which fills what they leave."""
    out, size = np.empty(padding.shape, x.dtype), padding.shape[axis]
    for batch in np.ndindex(counts.shape[:-1]):
        own, before = counts[batch], (slice(None),) * (axis - len(batch))
        items = np.repeat(x[batch], _cut_to(size, own, x.shape[axis]), len(before))
        total = items.shape[len(before)]
        filled, rest = (*batch, *before, slice(total)), (*batch, *before, slice(total, None))
        out[filled], out[rest] = items, padding[rest]
    return out


def count_repeats(counts: Array, items: int, shape: Shape, dtype: DType) -> Array:
    """Add up the counts. A 0-d count is for each of the items."""
    if counts.ndim:
        totals = counts.astype(np.float64).clip(0).sum(axis=-1)
    else:
        totals = np.full(shape, float(counts) * items)
    return np.asarray(totals.clip(max=min(MAX_TOTAL, np.iinfo(dtype).max)), dtype)


def _cut_to(size: int, counts: Array, items: int) -> Array:
    """Cut the counts so that none is negative, and they add up to `size` at most."""
    each = np.broadcast_to(counts, items)
    if 0 <= total_of(each) <= size and items:
        # Repeat to a size, by counts that are mostly 0: as they are 0.97 ms, cut 5.2.
        return np.asarray(counts, np.intp)
    ends = each.clip(0).cumsum(dtype=np.float64).clip(max=size).astype(np.intp)
    return np.diff(ends, prepend=0)
