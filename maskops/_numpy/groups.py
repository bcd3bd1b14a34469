"""Plan `group_by`, `segment_reduce` and `repeat`."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from maskops._core.access import Access, plan_access
from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import BOOL, FLOAT32, INT32, INT64, DType
from maskops._core.group_plan import Grouping, Reduction, Repetition, Segments, identity
from maskops._core.index_plan import Bounds
from maskops._core.view import CPU, View
from maskops._numpy import indexing
from maskops._numpy.arrays import array, deliver, flags, memory_of, raw, run, view_of
from maskops._numpy.routines import groups, reductions
from maskops._ops.backend import Transfer
from maskops._program.trace import Trace
from maskops._symbolic.values import Value


def group(trace: Trace, grouping: Grouping) -> None:
    access, outs, align, size, missing_rank, reads = grouping
    for own in (access, reads):
        if own and own.plan.is_checked:
            indexing.check(trace, own)
    ids = array(trace, access.plan.indices[0].positions)
    wheres = [flags(trace, where) for where in access.where]
    fields = [run(trace, np.empty, out.shape, out.dtype) for out in outs]
    picks = reads and (array(trace, reads.plan.indices[0].positions), reads.targets)
    options = align, size, missing_rank
    trace.call(groups.group, ids, access.plan.is_checked, wheres, picks, *options, fields)
    for out, field in zip(outs, fields, strict=True):
        deliver(trace, out, field)


def by_ids(trace: Trace, access: Access, leaf: Reduction, are_checked: bool) -> None:
    """`are_checked` says that an earlier leaf has read the same ids."""
    counts = array(trace, leaf.counts) if leaf.counts else None
    if leaf.op == "count":
        _deliver_counts(trace, leaf, counts)
        return
    found = _update(trace, _checked_by_numpy(access) if are_checked else access, leaf.kind)
    found = _first_winners(trace, _checked_by_numpy(access), leaf, found) if leaf.is_arg else found
    _finish(trace, leaf, found.owner, found.dtype, counts)


def by_offsets(
    trace: Trace, segments: Segments, leaves: Sequence[Reduction], entries: int, are_sound: bool
) -> None:
    offsets = array(trace, segments.offsets)
    if not are_sound:
        offsets = run(trace, reductions.repaired, offsets, entries)
    choice = None
    if segments.indices or segments.where:
        order, indices = (v and array(trace, v) for v in (segments.order, segments.indices))
        choice = order, indices, segments.where and flags(trace, segments.where)
    is_batched = len(segments.offsets.shape) > 1
    routine = reductions.by_offsets_in_batches if is_batched else reductions.by_offsets

    def reduce(leaf: Reduction) -> None:
        counts = array(trace, leaf.counts) if leaf.counts else None
        if leaf.op == "count":
            _deliver_counts(trace, leaf, counts)
            return
        dtype = FLOAT32 if is_narrow_float(leaf.x.dtype) else leaf.x.dtype
        start = identity(leaf.kind, leaf.x.dtype).numpy().astype(dtype).item()
        dtype = leaf.out.dtype if leaf.is_arg else dtype
        how = reductions.Reducing(leaf.kind, leaf.is_arg, dtype, start)
        given = array(trace, leaf.x), leaf.axis, offsets, choice, entries, leaf.out.shape
        totals = run(trace, routine, *given, how)
        if counts is None and (leaf.op == "mean" or leaf.fill_value):
            counts = run(trace, reductions.lengths, offsets, leaf.axis, len(leaf.out.shape))
        _finish(trace, leaf, totals, dtype, counts)

    for leaf in leaves:
        with trace.releasing([leaf.out]):
            reduce(leaf)


def count_bad_offsets(trace: Trace, offsets: View, entries: int) -> int:
    return trace.check(reductions.count_bad_offsets, array(trace, offsets), entries)


def repeat(
    trace: Trace, runs: View | int, leaves: Sequence[Repetition], count: View | None
) -> None:
    counts = array(trace, runs) if isinstance(runs, View) else run(trace, np.asarray, runs)
    for x, axis, fill_value, out in leaves:
        given, padding = (raw(trace, x), counts, axis), fill_value and raw(trace, fill_value)
        if padding is None:
            deliver(trace, out, run(trace, groups.repeat, *given, out.shape, memory_of(trace, out)))
        else:
            deliver(trace, out, run(trace, groups.repeat_into, *given, padding))
    if count:
        items = leaves[0].x.shape[leaves[0].axis]
        totals = run(trace, groups.count_repeats, counts, items, count.shape, count.dtype)
        deliver(trace, count, totals)


def _update(trace: Trace, access: Access, kind: str) -> View:
    table = View.dense(0, access.plan.x.shape, access.plan.x.dtype, CPU)
    indexing.update(trace, [Transfer(access, table)], kind)
    return table


def _checked_by_numpy(access: Access) -> Access:
    """Once no id is negative, the check that NumPy makes anyway is enough."""
    if access.plan.bounds.mode != "raise":
        return access
    return replace(access, plan=replace(access.plan, bounds=Bounds("raise", wrap=True)))


def _first_winners(trace: Trace, access: Access, leaf: Reduction, extremes: View) -> View:
    plan = access.plan
    table = view_of(trace, extremes.owner, extremes.shape, extremes.dtype)
    best = View.dense(0, plan.shape, extremes.dtype, CPU)
    indexing.gather(trace, [Transfer(replace(access, plan=replace(plan, x=table)), best)])
    given = array(trace, leaf.x), best.owner, extremes.owner
    wins = run(trace, reductions.find_wins, *given, [flags(trace, w) for w in access.where])
    shape = plan.shape[plan.first : plan.last]
    entries = math.prod(shape)
    dtype = INT32 if entries < 2**31 else INT64
    positions = view_of(trace, run(trace, np.arange, 0, entries, 1, dtype), shape, dtype)
    none = View.of_bits(entries, dtype).broadcast(leaf.out.shape)
    values = positions.broadcast(plan.shape, plan.first)
    where = view_of(trace, wins, plan.shape, BOOL)
    return _update(trace, plan_access(replace(plan, x=none), values, where), "min")


def _deliver_counts(trace: Trace, leaf: Reduction, counts: Value | None) -> None:
    totals = run(trace, np.ndarray.astype, counts, leaf.out.dtype, "C")
    _finish(trace, leaf, totals, leaf.out.dtype, counts)


def _finish(
    trace: Trace, leaf: Reduction, totals: Value, dtype: DType, counts: Value | None
) -> None:
    if leaf.op == "mean":
        trace.call(reductions.divide, totals, counts)
    if dtype != leaf.out.dtype:
        totals = run(trace, reductions.rounded, totals, leaf.out.dtype)
    if leaf.fill_value:
        trace.call(reductions.fill_empty, totals, counts, array(trace, leaf.fill_value))
    deliver(trace, leaf.out, totals)
