"""Plan the primitives that take a mask."""

from collections.abc import Sequence

import numpy as np

from maskops._core.mask_plan import MaskPlan, Selection
from maskops._core.rank_table import CHUNK_ENTRIES, chunk_count
from maskops._core.view import View
from maskops._numpy.arrays import (
    array,
    deliver,
    flags,
    halves,
    make,
    memory_of,
    raw,
    run,
    with_memory,
)
from maskops._numpy.routines import filling, masks, rank_tables
from maskops._numpy.routines.items import copy_of
from maskops._program.trace import Trace, Wait
from maskops._symbolic.values import Value, example_of

_OPERATORS = {
    "not": np.logical_not,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def fill(trace: Trace, x: View, mask: View, value: View, out: View) -> None:
    order = out.permutation
    with trace.releasing([out]):
        found = flags(trace, mask)
        if order and all(mask.strides) and mask.order != order:
            # A transposed x under a row-major mask: with this copy 1.5 ms, without 13.
            found = run(trace, copy_of, found, order)
        given = raw(trace, x), raw(trace, with_memory(trace, out)), order, found, raw(trace, value)
        trace.call(filling.fill, *given)


def select(
    trace: Trace, selections: Sequence[Selection], outs: Sequence[View], counts: View | None = None
) -> None:
    first = selections[0].plan
    found = trace.once(flags, first.mask)
    for selection, out in zip(selections, outs, strict=True):
        with trace.releasing([out]):
            _select(trace, found, *selection, out)
    if counts:
        count(trace, first.mask, first.items_per_hit, False, counts)


def scatter(trace: Trace, plan: MaskPlan, source: View, out: View) -> None:
    items, result = raw(trace, plan.x), raw(trace, with_memory(trace, out))
    trace.call(np.copyto, result, items)
    given = result, trace.once(flags, plan.mask), raw(trace, source)
    if plan.batch_dims:
        trace.call(masks.scatter_batches, *given, plan.batch_dims)
    else:
        trace.call(masks.scatter, *given, plan.first, plan.flat)


def nonzero(
    trace: Trace, mask: View, paddings: Sequence[View], batch_dims: int, outs: Sequence[View]
) -> None:
    given = trace.once(flags, mask), [array(trace, value) for value in paddings]
    options = outs[0].shape, outs[0].dtype, batch_dims
    found = trace.call(masks.nonzero, *given, *options, like=(None,) * len(outs))
    for out, positions in zip(outs, found, strict=True):
        deliver(trace, out, positions)


def pack(trace: Trace, given: Sequence[View], operator: str, out: View) -> None:
    batch = out.shape[:-1]
    are_tables = all(mask.packed and mask.first_bit is None for mask in given)
    if len(given) == 2 and are_tables and not batch:  # `a & b`: packed 0.12 ms, unpacked 0.27
        entries = chunk_count(given[0].size) * CHUNK_ENTRIES
        joined = run(trace, _OPERATORS[operator], *(halves(trace, m, entries) for m in given))
        make(trace, out, rank_tables.table_of, joined)
        return
    found = [flags(trace, mask) for mask in given]
    joined = run(trace, _OPERATORS[operator], *found) if operator else found[0]
    make(trace, out, rank_tables.pack, joined, batch)


def count(trace: Trace, mask: View, scale: int, by_rows: bool, out: View) -> None:
    if by_rows:
        make(trace, out, masks.list_offsets, trace.once(flags, mask), out.shape, out.dtype)
    else:
        make(trace, out, masks.count, trace.once(flags, mask), scale, out.shape, out.dtype)


def list_ranks(trace: Trace, mask: View, fill_value: View, batch_dims: int, out: View) -> None:
    given = trace.once(flags, mask), array(trace, fill_value)
    make(trace, out, masks.list_ranks, *given, batch_dims, out.dtype)


def count_hits(trace: Trace, mask: View) -> Wait:
    found = trace.once(flags, mask)
    return lambda: trace.count(masks.count_all, found, guess=example_of(mask.size) // 2)


def _select(trace: Trace, found: Value, plan: MaskPlan, padding: View | None, out: View) -> None:
    given, axis = (raw(trace, plan.x), found), plan.compact_axis
    if plan.batch_dims:
        filler = raw(trace, padding) if padding else 0
        make(trace, out, masks.select_batches, *given, plan.batch_dims, out.shape, filler)
    elif padding:
        selected = run(trace, masks.select, *given, plan.first, plan.flat, None)
        make(trace, out, masks.resized, selected, axis, out.shape[axis], raw(trace, padding))
    else:
        make(trace, out, masks.select, *given, plan.first, plan.flat, memory_of(trace, out))
