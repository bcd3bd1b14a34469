"""`segment_reduce`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from maskops._core.access import Access, Pick, Write
from maskops._core.dtypes import (
    COMPLEX,
    INT32,
    INT64,
    DType,
    by_name,
)
from maskops._core.errors import BadValueError
from maskops._core.group_plan import OPERATORS, Epilogue, Reduction, Segments, identity
from maskops._core.index_plan import Bounds
from maskops._core.shapes import resolve_axis
from maskops._core.view import View
from maskops._ops import operands
from maskops._ops.columns import Column, Entries, read_column, read_entries
from maskops._ops.context import Context
from maskops._ops.groups import access_by, access_into
from maskops._ops.leaves import (
    array_or_mirror,
    first_of_tree,
    for_each,
    leaves_of,
    one_or_mirror,
    require_shared,
)
from maskops._ops.operation import Operation, operation
from maskops._ops.options import check_mode, integer, is_deterministic
from maskops._primitives.base import ArraySpec
from maskops._primitives.checks import CheckIndices, HowManyOutside
from maskops._primitives.groups import Finish, Reduce, Sort
from maskops._primitives.indexing import Update
from maskops._symbolic.integers import maximum, minimum


@operation("segment_reduce", first_of_tree, "op", "fill_value", "dtype", "weights")
def segment_reduce(
    context: Context,
    x: Any,
    op: Any,
    *,
    ids: Any,
    num_segments: Any,
    offsets: Any,
    indices: Any,
    where: Any,
    axis: Any,
    fill_value: Any,
    dtype: Any,
    mode: Any,
    deterministic: Any,
    weights: Any = None,
) -> list[View]:
    check_mode(mode, ("raise", "drop"))
    if (ids is None) == (offsets is None) or (ids is not None and num_segments is None):
        raise BadValueError("give either ids and num_segments, or offsets")
    shared = {"ids": ids, "offsets": offsets, "indices": indices, "where": where}
    require_shared(x, **shared)
    leaves, axis = leaves_of(x, "x"), integer(context, axis, "axis")
    views = [operands.subject(context, given, name) for name, given in leaves]
    axes = for_each(leaves, lambda view: resolve_axis(axis, len(view.shape)), views)
    entries = read_entries(context, views[0], axes[0], mode, num_segments=num_segments, **shared)
    named = {"op": op, "fill_value": fill_value, "dtype": dtype}
    mirrors = [one_or_mirror(context, x, given, name) for name, given in named.items()]
    mirrors.append(array_or_mirror(context, x, weights, "weights"))
    given = zip(views, axes, *mirrors, strict=True)
    columns = for_each(leaves, lambda own: read_column(context, entries, *own), given)

    deterministic = is_deterministic(context, deterministic)
    if mode == "raise" and (entries.offsets or entries.indices):
        context.will_wait('pass mode="drop"')
    if entries.offsets:
        return _by_offsets(context, columns, entries, entries.offsets)
    assert entries.ids is not None
    if _would_sort(context, columns, entries, entries.ids, deterministic):
        return _by_sorting(context, columns, entries, entries.ids)
    return _by_ids(context, columns, entries, entries.ids, deterministic)


def _finish_merged(
    context: Context, x: Any, *, counts: Any, fill_value: Any, is_mean: bool, dtype: str
) -> list[View]:
    """Make a result of the totals and counts that Dask has merged."""
    totals, result = operands.subject(context, x), by_name(dtype)
    padding = (
        None if fill_value is None else operands.scalar(context, fill_value, "fill_value", result)
    )
    counts = None if counts is None else operands.array(context, counts, "counts")
    epilogue = Epilogue(is_mean, padding and padding.broadcast(totals.shape), counts)
    return context.bind(Finish(totals, epilogue, result))


finish = Operation("segment_reduce", _finish_merged, first_of_tree)


def _by_ids(
    context: Context, columns: Sequence[Column], entries: Entries, ids: View, deterministic: bool
) -> list[View]:
    """Update each operator's identity by the ids, and then finish the totals."""
    _check_indices(context, entries)
    outs = [context.allocate(column.result) for column in columns]
    counting, counts = _counting(context, columns, entries, lengths_serve=False)
    reduced = [
        (column, out) for column, out in zip(columns, outs, strict=True) if column.op != "count"
    ]
    writes, totals = [], {}
    for column, out in [*counting, *reduced]:
        writes.append(write := _write(context, column, entries, ids))
        spec = column.result._replace(dtype=write.access.plan.x.dtype)
        totals[out] = out if spec.dtype == out.dtype else context.allocate(spec, temporary=True)
    context.run(Update(writes, deterministic=deterministic), [*totals.values()])
    for column, out in zip(columns, outs, strict=True):
        if column.needs_counts(lengths_serve=False):
            _finish(context, column, totals.get(out), counts, out)
    return outs


def _by_offsets(
    context: Context, columns: Sequence[Column], entries: Entries, offsets: View
) -> list[View]:
    if entries.mode == "raise" and not context.is_abstract:
        _check_offsets(context, offsets, entries.shape[0])
    _check_indices(context, entries)
    return _reduce(context, columns, entries, Segments(offsets, entries.indices, entries.where))


def _reduce(
    context: Context, columns: Sequence[Column], entries: Entries, segments: Segments
) -> list[View]:
    """Reduce entries that lie in order."""
    lengths_serve = not segments.where and not (entries.indices and entries.mode == "drop")
    outs = [context.allocate(column.result) for column in columns]
    counting, counts = _counting(context, columns, entries, lengths_serve)
    reduced = [
        (column, out) for column, out in zip(columns, outs, strict=True) if column.op != "count"
    ]
    reads_counts = any(column.needs_counts(lengths_serve) for column, _ in reduced)
    for leaves in filter(None, (counting, reduced) if reads_counts else [counting + reduced]):
        reductions = [
            Reduction(
                OPERATORS[column.op],
                column.is_arg,
                column.x,
                column.axis,
                column.result.dtype,
                column.epilogue(counts if column.needs_counts(lengths_serve) else None),
                column.weights,
            )
            for column, _ in leaves
        ]
        context.run(Reduce(segments, reductions), [out for _, out in leaves])
    for column, out in zip(columns, outs, strict=True):
        if column.op == "count":
            _finish(context, column, None, counts, out)
    return outs


def _counting(
    context: Context, columns: Sequence[Column], entries: Entries, lengths_serve: bool
) -> tuple[list[tuple[Column, View]], View | None]:
    """Add a sum of ones, if any column needs counts. Also gives the array that it will fill."""
    if not any(column.needs_counts(lengths_serve) for column in columns):
        return [], None
    ones = _sum_of_ones(context, entries)
    return [(ones, counts := context.allocate(ones.result, temporary=True))], counts


def _sum_of_ones(context: Context, entries: Entries) -> Column:
    spec = ArraySpec((entries.segments,), _counter(context, math.prod(entries.shape)))
    return Column("sum", View.of_bits(1, spec.dtype).broadcast(entries.reduced), 0, spec)


def _finish(
    context: Context, column: Column, totals: View | None, counts: View | None, out: View
) -> None:
    """Make a column's result of its totals. Those of a count are the counts."""
    epilogue = column.epilogue(counts)
    assert epilogue.counts is not None
    context.run(Finish(totals or epilogue.counts, epilogue, out.dtype), [out])


def _write(context: Context, column: Column, entries: Entries, ids: View) -> Write:
    """State a column as an update by the ids, in which each id may pick its row by an index."""
    x, axis, dtype, operator = column.x, column.axis, column.result.dtype, OPERATORS[column.op]
    if column.is_arg:
        start, kind = View.of_bits(ids.size, dtype), column.op
    else:  # a mean's sum must not be rounded
        start, kind = identity(operator, x.dtype if column.op == "mean" else dtype), operator
    start = context.place(start, "x").broadcast(column.result.shape)
    values, bounds = x.along(axis, ids.size) if entries.indices else x, _id_bounds(entries)
    access = access_into(context, start, axis, ids, values, entries.where, bounds)
    if entries.indices:
        positions = entries.indices.broadcast(access.plan.shape, axis)
        access = replace(access, pick=Pick(positions, x.shape[axis], x.item_strides[axis]))
    return Write(replace(access, weights=column.weights), kind)


def _would_sort(
    context: Context, columns: Sequence[Column], entries: Entries, ids: View, deterministic: bool
) -> bool:
    """Tell whether to sort here. An `Update` can pick and weigh only where it does not sort."""
    weighted = [column for column in columns if column.weights]
    if not (entries.indices or weighted):
        return False
    if context.is_abstract or ids.size <= 1 or any(c.x.dtype in COMPLEX for c in weighted):
        return True
    terms = [c for c in columns if c.op != "count"] or [_sum_of_ones(context, entries)]
    return any(context.would_sort(_write(context, c, entries, ids), deterministic) for c in terms)


def _by_sorting(
    context: Context, columns: Sequence[Column], entries: Entries, ids: View
) -> list[View]:
    """Sort the entries by their ids, which leaves out those that are switched off."""
    if len(ids.shape) != 1:
        columns = [_with_one_axis(context, column, len(ids.shape)) for column in columns]
        ids = operands.flattened(context, ids)
        where = entries.where and operands.flattened(context, entries.where)
        entries = entries._replace(shape=ids.shape, reduced=ids.shape, where=where)
    access = access_by(context, ids, entries.segments, entries.where, _id_bounds(entries))
    # Args and weights need the entries' positions. Otherwise the sort carries and checks indices.
    labels = None
    if context.is_batched or any(column.is_arg or column.weights for column in columns):
        _check_indices(context, entries)
    else:
        labels = _reads(context, entries)
    dtype = _counter(context, ids.size, labels.targets if labels else 0)
    order, offsets, _ = context.bind(Sort(access, dtype, labels=labels), temporary=True)
    listed = (order,) if labels else (entries.indices, None, order)
    return _reduce(context, columns, entries, Segments(offsets, *listed))


def _with_one_axis(context: Context, column: Column, count: int) -> Column:
    axes = range(column.axis, column.axis + count)
    weights = column.weights and operands.flattened(context, column.weights, axes)
    return column._replace(x=operands.flattened(context, column.x, axes), weights=weights)


def _check_indices(context: Context, entries: Entries) -> None:
    if entries.indices and entries.mode == "raise" and not context.is_abstract:
        context.bind(CheckIndices(_reads(context, entries)))


def _reads(context: Context, entries: Entries) -> Access:
    assert entries.indices is not None
    bounds = Bounds(entries.mode, wrap=True)
    return access_by(context, entries.indices, entries.reduced[0], entries.where, bounds)


def _id_bounds(entries: Entries) -> Bounds:
    return Bounds(entries.mode, wrap=False, are_ids=True)


def _check_offsets(context: Context, offsets: View, entries: int) -> None:
    """Refuse segments that are reversed or out of range. A lone offset counts as an empty one."""

    def look(bad: int) -> None:
        if bad:
            raise BadValueError(
                f"offsets must never decrease, and must lie from 0 to the {entries} entries; "
                f"{bad} of the segments break that"
            )

    (length,), (stride,) = offsets.shape, offsets.strides
    starts = offsets.along(0, maximum(length - 1, 1), stride)
    ends = starts.with_axes(starts.shape, starts.strides, stride * minimum(length - 1, 1))
    context.check(HowManyOutside(starts, ends, 0, entries), look)


def _counter(context: Context, *largest: int) -> DType:
    return INT32 if context.is_abstract or all(n < 2**31 for n in largest) else INT64
