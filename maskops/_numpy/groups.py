"""Plan the primitives that sort, reduce and repeat entries."""

from collections.abc import Sequence

import numpy as np

from maskops._core.access import Access
from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import FLOAT32
from maskops._core.group_plan import (
    Epilogue,
    Keys,
    Reduction,
    Repetition,
    Segments,
    identity,
    total_of,
)
from maskops._core.view import View
from maskops._numpy.arrays import array, flags, make, memory_of, raw, run, with_memory
from maskops._numpy.indexing import check_indices
from maskops._numpy.routines import groups, reductions
from maskops._numpy.routines import unique as distinct
from maskops._program.lazy import key_of
from maskops._program.trace import Trace, Wait
from maskops._symbolic.values import Value, example_of


def group(
    trace: Trace,
    access: Access,
    reads: Access | None,
    align: int,
    size: int | None,
    missing_rank: int | None,
    outs: Sequence[View],
) -> None:
    for own in (access, reads):
        if own:
            check_indices(trace, own)
    ids = array(trace, access.plan.indices[0].positions)
    wheres = [flags(trace, where) for where in access.where]
    fields = [array(trace, with_memory(trace, out)) for out in outs]
    picks = reads and (array(trace, reads.plan.indices[0].positions), reads.targets)
    options = align, size, missing_rank
    trace.call(groups.group, ids, wheres, picks, *options, fields)


def reduce(
    trace: Trace, segments: Segments, leaves: Sequence[Reduction], outs: Sequence[View]
) -> None:
    first = leaves[0]
    entries = segments.indices.shape[-1] if segments.indices else first.x.shape[first.axis]
    if segments.order:
        entries = segments.order.shape[-1]
    offsets = run(trace, reductions.repaired, array(trace, segments.offsets), entries)
    choice = None
    if segments.indices or segments.where or segments.order:
        order, indices = (v and array(trace, v) for v in (segments.order, segments.indices))
        choice = order, indices, segments.where and flags(trace, segments.where)
    is_batched = len(segments.offsets.shape) > 1
    routine = reductions.by_offsets_in_batches if is_batched else reductions.by_offsets
    for (operator, is_arg, x, axis, _, epilogue, weights), out in zip(leaves, outs, strict=True):
        dtype = FLOAT32 if is_narrow_float(x.dtype) else x.dtype
        start = identity(operator, x.dtype).numpy().astype(dtype)[()]
        how = reductions.Reducing(operator, is_arg, out.dtype if is_arg else dtype, start)
        with trace.releasing([out]):
            given = (
                array(trace, x),
                weights and array(trace, weights),
                axis,
                offsets,
                choice,
                entries,
                out.shape,
            )
            lengths = None
            if (epilogue.is_mean or epilogue.fill_value) and not epilogue.counts:
                lengths = run(trace, reductions.lengths, offsets, axis, len(out.shape))
            _finish(trace, run(trace, routine, *given, how), epilogue, out, lengths)


def finish(trace: Trace, totals: View, epilogue: Epilogue, out: View) -> None:
    with trace.releasing([out]):
        own = array(trace, totals)
        own = own if totals.buffer is out.buffer else run(trace, np.ndarray.copy, own)
        _finish(trace, own, epilogue, out)


def count_outside(trace: Trace, starts: View, ends: View, low: int, high: int) -> Wait:
    given = array(trace, starts), array(trace, ends)
    return lambda: trace.count(reductions.count_outside, *given, low, high, guess=0)


def sum_counts(trace: Trace, counts: View) -> Wait:
    return lambda: trace.count(total_of, array(trace, counts), guess=example_of(counts.size))


def repeat(
    trace: Trace,
    leaves: Sequence[Repetition],
    counts: View | int,
    outs: Sequence[View],
    total: View | None = None,
) -> None:
    each = array(trace, counts) if isinstance(counts, View) else run(trace, np.asarray, counts)
    for (x, axis, fill_value), out in zip(leaves, outs, strict=True):
        given = raw(trace, x), each, axis
        if fill_value:
            make(trace, out, groups.repeat_into, *given, raw(trace, fill_value))
        else:
            make(trace, out, groups.repeat, *given, out.shape, memory_of(trace, out))
    if total:
        items = leaves[0].x.shape[leaves[0].axis]
        make(trace, total, groups.count_repeats, each, items, total.shape, total.dtype)


def count_distinct(trace: Trace, keys: Keys) -> Wait:
    found = _distinct(trace, keys)
    return lambda: trace.count(distinct.count, found, guess=example_of(keys.items.size))


def unique(
    trace: Trace, keys: Keys, padding: View | None, missing_rank: int, outs: Sequence[View]
) -> None:
    given = _distinct(trace, keys), padding and array(trace, padding), missing_rank
    trace.call(distinct.write, *given, *(array(trace, with_memory(trace, out)) for out in outs))


def _distinct(trace: Trace, keys: Keys) -> Value:
    found: Value = trace.once(_find, *keys, tag=(key_of(keys.limit), keys.batch_dims))
    return found


def _find(trace: Trace, items: View, limit: int | None, batch_dims: int) -> Value:
    return run(trace, distinct.find, array(trace, items), limit, batch_dims)


def _finish(
    trace: Trace, totals: Value, epilogue: Epilogue, out: View, lengths: Value | None = None
) -> None:
    is_mean, fill_value, counts = epilogue
    given = array(trace, counts) if counts else lengths, fill_value and array(trace, fill_value)
    make(trace, out, reductions.finish, totals, *given, is_mean, out.dtype)
