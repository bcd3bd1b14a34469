"""`group_by` and `repeat` in NumPy. Each example of a batch is done in turn."""

import numpy as np

from maskops._core.dtypes import bits_dtype
from maskops._core.group_plan import Grouping, Repetition, total_of
from maskops._core.limits import MAX_TOTAL
from maskops._core.view import View
from maskops._numpy import indexing
from maskops._numpy.items import Array, bits_of, sort_stably, writeable
from maskops._numpy.rank_tables import flags_of


def group(grouping: Grouping) -> list[Array]:
    access, outs, align, size, _, reads = grouping
    for own in (access, reads):
        if own and own.plan.is_checked:
            indexing.check(own)
    fields = [np.empty(out.shape, out.dtype) for out in outs]
    *batches, groups = outs[3].shape
    all_ids, wheres = writeable(access.plan.indices[0].positions), [*map(flags_of, access.where)]
    for batch in np.ndindex(*batches):
        order, ranks, offsets, counts = (field[(*batch, ...)].reshape(-1) for field in fields)
        ids = keys = all_ids[batch].reshape(-1)
        if wheres or not access.plan.is_checked:
            is_kept = (ids >= 0) & (ids < groups)
            for where in wheres:
                is_kept &= where[batch].reshape(-1)
            keys = ids.astype(np.intp)
            keys[~is_kept] = groups
        counts[...] = np.bincount(keys.astype(np.intp, copy=False), minlength=groups + 1)[:groups]
        offsets[0] = 0
        offsets[1:] = np.cumsum(
            -(-counts // align) * align if size is None else np.full(groups, size)
        )

        positions = sort_stably(keys, groups + 1)[: counts.sum()]
        places = np.arange(len(positions))
        if align > 1 or size is not None:
            within = places - np.repeat(counts.cumsum() - counts, counts)
            places = np.repeat(offsets[:-1], counts) + within
            if size is not None:
                positions, places = positions[within < size], places[within < size]
            order[...] = len(ids)
            order[places] = positions
        else:
            order[: len(positions)], order[len(positions) :] = positions, len(ids)
        if len(positions) < len(ids):
            ranks[...] = -1
        ranks[positions] = places
        if reads:
            given, rows = reads.plan.indices[0].positions.numpy()[positions], reads.targets
            order[places] = given
            order[places[(given < -rows) | (given >= rows)]] = rows
    return fields


def repeat(runs: View | int, leaf: Repetition) -> Array:
    x, axis, size = writeable(leaf.x), leaf.axis, leaf.out.shape[leaf.axis]
    x = x.view(bits_dtype(x.dtype))
    counts = writeable(runs) if isinstance(runs, View) else np.asarray(runs)
    if leaf.fill_value is None:  # then all examples share the counts
        shared = counts[(0,) * (counts.ndim - 1)] if leaf.out.size else 0
        repeated = np.repeat(x, np.asarray(shared, np.intp), axis)
        return np.ascontiguousarray(repeated).reshape(leaf.out.shape)
    out, padding = np.empty(leaf.out.shape, x.dtype), bits_of(leaf.fill_value)
    for batch in np.ndindex(counts.shape[:-1]):
        own, before = counts[batch], (slice(None),) * (axis - len(batch))
        items = np.repeat(x[batch], _cut_to(size, own, x.shape[axis]), len(before))
        total = items.shape[len(before)]
        filled, rest = (*batch, *before, slice(total)), (*batch, *before, slice(total, None))
        out[filled], out[rest] = items, padding[rest]
    return out


def count_repeats(runs: View | int, leaf: Repetition, out: View) -> Array:
    if isinstance(runs, View):
        totals = runs.numpy().astype(np.float64).clip(0).sum(axis=-1)
    else:
        totals = np.full(out.shape, float(runs * leaf.x.shape[leaf.axis]))
    return np.asarray(totals.clip(max=min(MAX_TOTAL, np.iinfo(out.dtype).max)), out.dtype)


def _cut_to(size: int, counts: Array, items: int) -> Array:
    """Counts that are not negative, and add up to `size` at most."""
    each = np.broadcast_to(counts, items)
    if 0 <= total_of(each) <= size and items:
        return np.asarray(counts, np.intp)
    ends = each.clip(0).cumsum(dtype=np.float64).clip(max=size).astype(np.intp)
    return np.diff(ends, prepend=0)
