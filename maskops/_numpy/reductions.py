"""`segment_reduce` in NumPy."""

import math
from dataclasses import replace

import numpy as np

from maskops._core.access import Access
from maskops._core.group_plan import Reduction, Segments, identity
from maskops._core.view import CPU, View
from maskops._numpy import indexing
from maskops._numpy.codecs import UFUNCS, decode, encode
from maskops._numpy.items import Array
from maskops._numpy.rank_tables import flags_of
from maskops._ops.backend import Transfer


def by_ids(access: Access, leaf: Reduction) -> Array:
    counts = leaf.counts.numpy() if leaf.counts else None
    if leaf.op == "count":
        return _finish(leaf, np.array(counts), counts)
    totals = _update(access, leaf.kind)
    if leaf.is_arg:
        plan = access.plan
        shape = plan.shape[plan.first : plan.last]
        dropping = replace(plan, x=View.of_numpy(totals), bounds=plan.bounds._replace(mode="drop"))
        (best,) = indexing.gather([Transfer(replace(access, plan=dropping), leaf.x)])
        wins = encode(best.view(totals.dtype), leaf.kind) == encode(leaf.x.numpy(), leaf.kind)
        entries = math.prod(shape)
        positions = View.of_numpy(np.arange(entries).reshape(shape)).broadcast(
            plan.shape, plan.first
        )
        firsts = View.of_numpy(np.where(wins, positions.numpy(), entries).astype(leaf.out.dtype))
        none = View.of_bits(entries, leaf.out.dtype)
        plan = replace(plan, x=none.broadcast(leaf.out.shape))
        totals = _update(replace(access, plan=plan, values=firsts), "min")
    return _finish(leaf, totals, counts)


def by_offsets(segments: Segments, leaf: Reduction) -> Array:
    counts = leaf.counts.numpy() if leaf.counts else None
    if leaf.op == "count":
        return _finish(leaf, np.array(counts), counts)
    x, all_offsets = leaf.x.numpy(), segments.offsets.numpy()
    start = encode(identity(leaf.kind, x.dtype).numpy(), leaf.kind)
    entries = (segments.indices or leaf.x).shape[-1 if segments.indices else leaf.axis]
    totals = np.full(leaf.out.shape, entries if leaf.is_arg else start)
    lengths = np.empty((*all_offsets.shape[:-1], all_offsets.shape[-1] - 1), np.intp)
    for batch in np.ndindex(all_offsets.shape[:-1]):
        axis = leaf.axis - len(batch)
        positions, rows, offsets = _entries(segments, batch, entries, x.shape[leaf.axis])
        items = np.moveaxis(x[batch], axis, 0)[rows]
        lengths[batch] = np.diff(offsets)
        filled = np.flatnonzero(lengths[batch])
        work, starts = encode(items, leaf.kind), offsets[filled]
        with np.errstate(all="ignore"):
            found = UFUNCS[leaf.kind].reduceat(work, starts, 0, work.dtype)
            if leaf.kind == "add":
                found += start  # so that a sum is never -0.0
        if leaf.is_arg:
            wins = work == np.repeat(found, lengths[batch][filled], 0)
            column = np.arange(entries)[positions].reshape(-1, *[1] * (work.ndim - 1))
            found = np.minimum.reduceat(np.where(wins, column, entries), starts, 0)
        np.moveaxis(totals[batch], axis, 0)[filled] = found
    if counts is None:
        lead, trail = leaf.axis - lengths.ndim + 1, totals.ndim - leaf.axis - 1
        counts = lengths.reshape(*lengths.shape[:-1], *[1] * lead, lengths.shape[-1], *[1] * trail)
    return _finish(leaf, totals, counts)


def count_bad_offsets(offsets: Array, entries: int) -> int:
    starts, ends = (offsets[..., :-1], offsets[..., 1:]) if offsets.shape[-1] > 1 else [offsets] * 2
    return int(np.count_nonzero((starts < 0) | (ends < starts) | (ends > entries)))


def _entries(
    segments: Segments, batch: tuple[int, ...], entries: int, size: int
) -> tuple[Array | slice, Array | slice, Array]:
    """The positions of those that take part, their rows of x, and the offsets among them."""
    given = segments.offsets.numpy()[batch].astype(np.float64)
    offsets = np.maximum.accumulate(given.clip(0, entries)).astype(np.intp)
    covered = slice(offsets[0], offsets[-1])
    offsets -= offsets[0]
    if not (segments.indices or segments.where):
        return covered, covered, offsets
    rows = positions = (segments.order.numpy()[batch] if segments.order else np.arange(entries))[
        covered
    ]
    is_kept = np.ones(len(positions), bool)
    if segments.where:
        is_kept &= flags_of(segments.where)[batch][positions]
    if segments.indices:
        rows = segments.indices.numpy()[batch][positions]
        is_kept &= (rows >= -size) & (rows < size)
    return positions[is_kept], rows[is_kept].astype(np.intp), np.r_[0, is_kept.cumsum()][offsets]


def _update(access: Access, kind: str) -> Array:
    table = View.dense(0, access.plan.x.shape, access.plan.x.dtype, CPU)
    return indexing.update([Transfer(access, table)], kind)[0].view(table.dtype)


def _finish(leaf: Reduction, totals: Array, counts: Array | None) -> Array:
    with np.errstate(all="ignore"):
        if leaf.op == "mean":
            assert counts is not None
            parts = totals.view(totals.real.dtype).reshape(
                *totals.shape, 1 + np.iscomplexobj(totals)
            )
            parts /= counts[..., None].astype(parts.dtype)
        result = totals if totals.dtype == leaf.out.dtype else decode(totals, leaf.out.dtype)
    if leaf.fill_value:
        np.copyto(result, leaf.fill_value.numpy(), where=counts == 0)
    return result
