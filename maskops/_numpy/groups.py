"""`group_by` and `repeat` in NumPy. Each example of a batch is done in turn."""

import numpy as np

from maskops._core.group_plan import Grouping, Repetition
from maskops._core.limits import MAX_TOTAL
from maskops._core.view import View
from maskops._numpy import indexing
from maskops._numpy.items import Array, bits_of
from maskops._numpy.rank_tables import flags_of


def group(grouping: Grouping) -> list[Array]:
    access, outs, align, size = grouping
    if access.plan.is_checked:
        indexing.check(access)
    fields = [np.empty(out.shape, out.dtype) for out in outs]
    *batches, groups = outs[3].shape
    all_ids, wheres = access.plan.indices[0].positions.numpy(), [*map(flags_of, access.where)]
    for batch in np.ndindex(*batches):
        order, ranks, offsets, counts = (field[(*batch, ...)].reshape(-1) for field in fields)
        ids = all_ids[batch].reshape(-1)
        is_kept = (ids >= 0) & (ids < groups)
        for where in wheres:
            is_kept &= where[batch].reshape(-1)
        # NumPy sorts narrow keys by radix.
        keys = ids.astype(np.min_scalar_type(groups))
        keys[~is_kept] = groups
        counts[...] = np.bincount(keys.astype(np.intp), minlength=groups + 1)[:groups]
        offsets[0] = 0
        offsets[1:] = np.cumsum(
            -(-counts // align) * align if size is None else np.full(groups, size)
        )

        positions = np.argsort(keys, kind="stable")[: np.count_nonzero(is_kept)]
        places = np.arange(len(positions))
        if align > 1 or size is not None:
            within = places - np.repeat(counts.cumsum() - counts, counts)
            places = np.repeat(offsets[:-1], counts) + within
            if size is not None:
                positions, places = positions[within < size], places[within < size]
        order[...], ranks[...] = len(ids), -1
        order[places], ranks[positions] = positions, places
    return fields


def repeat(runs: View | int, leaf: Repetition) -> Array:
    x, axis, size = bits_of(leaf.x), leaf.axis, leaf.out.shape[leaf.axis]
    counts = runs.numpy() if isinstance(runs, View) else np.asarray(runs)
    if leaf.fill_value is None:  # then all examples share the counts
        shared = counts[(0,) * (counts.ndim - 1)] if leaf.out.size else 0
        repeated = np.repeat(x, np.asarray(shared, np.intp), axis)
        return np.ascontiguousarray(repeated).reshape(leaf.out.shape)
    out = bits_of(leaf.fill_value).copy()
    for batch in np.ndindex(counts.shape[:-1]):
        own = np.broadcast_to(counts[batch], x.shape[axis]).astype(np.float64)
        ends = own.clip(0).cumsum().clip(max=size).astype(np.intp)
        items = np.repeat(x[batch], np.diff(ends, prepend=0), axis - len(batch))
        out[batch][(*map(slice, items.shape),)] = items
    return out


def count_repeats(runs: View | int, leaf: Repetition, out: View) -> Array:
    if isinstance(runs, View):
        totals = runs.numpy().astype(np.float64).clip(0).sum(axis=-1)
    else:
        totals = np.full(out.shape, float(runs * leaf.x.shape[leaf.axis]))
    return np.asarray(totals.clip(max=min(MAX_TOTAL, np.iinfo(out.dtype).max)), out.dtype)
