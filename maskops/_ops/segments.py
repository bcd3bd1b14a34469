"""`segment_reduce`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from maskops._core.access import Access, Pick, Write
from maskops._core.conversion import converts, is_narrow_float
from maskops._core.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT32,
    INT32,
    INT64,
    INTEGERS,
    NAMES,
    DType,
    by_name,
    is_float,
    part_of,
)
from maskops._core.errors import BadTypeError, BadValueError
from maskops._core.group_plan import OPERATORS, Epilogue, Reduction, Segments, identity
from maskops._core.index_plan import Bounds
from maskops._core.limits import check_shape
from maskops._core.shapes import Shape, broadcasts_to, resolve_axis
from maskops._core.view import View
from maskops._ops import operands
from maskops._ops.context import Context
from maskops._ops.groups import access_by, access_into, read_integers
from maskops._ops.indexing import check_arithmetic
from maskops._ops.keys import read_positions
from maskops._ops.leaves import first_of_tree, for_each, leaves_of, one_or_mirror, require_shared
from maskops._ops.operation import Operation, operation
from maskops._ops.options import check_mode, integer, is_deterministic, position_dtype, read_length
from maskops._primitives.base import ArraySpec
from maskops._primitives.checks import CheckIndices, HowManyOutside
from maskops._primitives.groups import Finish, Reduce, Sort
from maskops._primitives.indexing import Update
from maskops._symbolic.integers import maximum, minimum


class _Column(NamedTuple):
    """A leaf whose checks have passed."""

    op: str
    x: View  # in the dtype that it accumulates from
    axis: int
    result: ArraySpec
    fill_value: View | None = None

    @property
    def is_arg(self) -> bool:
        return self.op in ("argmin", "argmax")

    def needs_counts(self, lengths_serve: bool) -> bool:
        """Tell whether entries must be counted. `lengths_serve`: all in a segment take part."""
        return self.op == "count" or (
            not lengths_serve and bool(self.op == "mean" or self.fill_value)
        )

    def epilogue(self, counts: View | None) -> Epilogue:
        spread = counts and counts.broadcast(self.result.shape, self.axis)
        return Epilogue(self.op == "mean", self.fill_value, spread)


class _Entries(NamedTuple):
    """What all leaves share."""

    shape: Shape
    reduced: Shape  # the axes of x that the segments replace
    segments: int
    indices: View | None
    where: View | None
    mode: str


@operation("segment_reduce", first_of_tree, "op", "fill_value", "dtype")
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
) -> list[View]:
    check_mode(mode, ("raise", "drop"))
    if (ids is None) == (offsets is None) or (ids is not None and num_segments is None):
        raise BadValueError("give either ids and num_segments, or offsets")
    require_shared(x, ids=ids, offsets=offsets, indices=indices, where=where)
    leaves, axis = leaves_of(x, "x"), integer(context, axis, "axis")
    views = [operands.subject(context, given, name) for name, given in leaves]
    axes = for_each(leaves, lambda view: resolve_axis(axis, len(view.shape)), views)
    segments: Any = (
        None if num_segments is None else read_length(context, num_segments, "num_segments")
    )
    ids = None if ids is None else read_integers(context, ids, "ids")
    if offsets is not None:
        offsets = _read_offsets(context, offsets, segments)
        segments = offsets.shape[0] - 1
    reduced = ids.shape if ids and indices is None else (views[0].shape[axes[0]],)
    indices = None if indices is None else _read_indices(context, indices, ids)
    shape = indices.shape if indices else reduced
    where = None if where is None else _read_where(context, where, shape)
    entries = _Entries(shape, reduced, segments, indices, where, mode)

    def column(parts: Any) -> _Column:
        view, own, (_, name), (fill_name, fill), (_, dtype_name) = parts
        if view.shape[own : own + len(reduced)] != reduced:
            source = "ids has shape" if ids and not indices else "the first leaf has"
            raise BadValueError(
                f"{source} {reduced}, but x of shape {view.shape} has "
                f"{view.shape[own : own + len(reduced)]} from axis {axis} on"
            )
        result_shape = (*view.shape[:own], segments, *view.shape[own + len(reduced) :])
        check_shape(result_shape, "the result")
        result = ArraySpec(
            result_shape, _result_dtype(context, name, view.dtype, dtype_name, math.prod(shape))
        )
        padding = None if fill is None else operands.scalar(context, fill, fill_name, result.dtype)
        terms = _as_terms(name, view, result.dtype)
        return _Column(name, terms, own, result, padding and padding.broadcast(result_shape))

    named = {"op": op, "fill_value": fill_value, "dtype": dtype}
    mirrors = [one_or_mirror(context, x, given, name) for name, given in named.items()]
    columns = for_each(leaves, column, zip(views, axes, *mirrors, strict=True))
    deterministic = is_deterministic(context, deterministic)
    if mode == "raise" and (offsets or indices):
        context.will_wait('pass mode="drop"')
    if offsets:
        return _by_offsets(context, columns, entries, offsets)
    if indices and _would_sort(context, columns, entries, ids, deterministic):
        return _reduce(context, columns, entries, _sort(context, columns, entries, ids))
    return _by_ids(context, columns, entries, ids, deterministic)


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
    context: Context, columns: Sequence[_Column], entries: _Entries, ids: View, deterministic: bool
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
    context: Context, columns: Sequence[_Column], entries: _Entries, offsets: View
) -> list[View]:
    if entries.mode == "raise" and not context.is_abstract:
        _check_offsets(context, offsets, entries.shape[0])
    _check_indices(context, entries)
    return _reduce(context, columns, entries, Segments(offsets, entries.indices, entries.where))


def _reduce(
    context: Context, columns: Sequence[_Column], entries: _Entries, segments: Segments
) -> list[View]:
    """Reduce entries that lie in order."""
    lengths_serve = not segments.where and not (entries.indices and entries.mode == "drop")
    outs = [context.allocate(column.result) for column in columns]
    counting, counts = _counting(context, columns, entries, lengths_serve)
    reduced = [
        (column, out) for column, out in zip(columns, outs, strict=True) if column.op != "count"
    ]
    for leaves in filter(None, (counting, reduced)):
        reductions = [
            Reduction(
                OPERATORS[column.op],
                column.is_arg,
                column.x,
                column.axis,
                column.result.dtype,
                column.epilogue(counts if column.needs_counts(lengths_serve) else None),
            )
            for column, _ in leaves
        ]
        context.run(Reduce(segments, reductions), [out for _, out in leaves])
    for column, out in zip(columns, outs, strict=True):
        if column.op == "count":
            _finish(context, column, None, counts, out)
    return outs


def _counting(
    context: Context, columns: Sequence[_Column], entries: _Entries, lengths_serve: bool
) -> tuple[list[tuple[_Column, View]], View | None]:
    """Add a sum of ones, if any column needs counts. Also gives the array that it will fill."""
    if not any(column.needs_counts(lengths_serve) for column in columns):
        return [], None
    ones = _sum_of_ones(context, entries)
    return [(ones, counts := context.allocate(ones.result, temporary=True))], counts


def _sum_of_ones(context: Context, entries: _Entries) -> _Column:
    spec = ArraySpec((entries.segments,), _counter(context, math.prod(entries.shape)))
    return _Column("sum", View.of_bits(1, spec.dtype).broadcast(entries.reduced), 0, spec)


def _finish(
    context: Context, column: _Column, totals: View | None, counts: View | None, out: View
) -> None:
    """Make a column's result of its totals. Those of a count are the counts."""
    epilogue = column.epilogue(counts)
    assert epilogue.counts is not None
    context.run(Finish(totals or epilogue.counts, epilogue, out.dtype), [out])


def _write(context: Context, column: _Column, entries: _Entries, ids: View) -> Write:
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
    return Write(access, kind)


def _would_sort(
    context: Context, columns: Sequence[_Column], entries: _Entries, ids: View, deterministic: bool
) -> bool:
    if context.is_abstract or ids.size <= 1:  # a lone update is written directly, and cannot pick
        return True
    terms = [c for c in columns if c.op != "count"] or [_sum_of_ones(context, entries)]
    return any(context.would_sort(_write(context, c, entries, ids), deterministic) for c in terms)


def _sort(context: Context, columns: Sequence[_Column], entries: _Entries, ids: View) -> Segments:
    """Sort the entries by their ids. That leaves out those that are switched off."""
    access = access_by(context, ids, entries.segments, entries.where, _id_bounds(entries))
    # An arg needs the entries' positions. Otherwise the sort carries and checks the indices.
    labels = None
    if context.is_batched or any(column.is_arg for column in columns):
        _check_indices(context, entries)
    else:
        labels = _reads(context, entries)
    dtype = _counter(context, ids.size, labels.targets if labels else 0)
    order, offsets, _ = context.bind(Sort(access, dtype, labels=labels), temporary=True)
    return Segments(offsets, order) if labels else Segments(offsets, entries.indices, None, order)


def _check_indices(context: Context, entries: _Entries) -> None:
    if entries.indices and entries.mode == "raise" and not context.is_abstract:
        context.bind(CheckIndices(_reads(context, entries)))


def _reads(context: Context, entries: _Entries) -> Access:
    assert entries.indices is not None
    bounds = Bounds(entries.mode, wrap=True)
    return access_by(context, entries.indices, entries.reduced[0], entries.where, bounds)


def _id_bounds(entries: _Entries) -> Bounds:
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


def _as_terms(op: str, x: View, dtype: DType) -> View:
    """Convert x for a result of `dtype`. A narrow float's terms are not rounded on the way."""
    if op in ("argmin", "argmax", "count"):
        return x
    rounds_late = op == "mean" or (op in ("sum", "prod") and x.dtype != dtype)
    wanted = FLOAT32 if rounds_late and is_narrow_float(dtype) else dtype
    return x if x.dtype == wanted else x.converted(wanted)


def _counter(context: Context, *largest: int) -> DType:
    return INT32 if context.is_abstract or all(n < 2**31 for n in largest) else INT64


def _result_dtype(context: Context, op: Any, given: DType, name: str | None, entries: int) -> DType:
    if not isinstance(op, str) or op not in OPERATORS:
        raise BadValueError(f"op must be one of {', '.join(map(repr, OPERATORS))}; got {op!r}")
    if op != "count":
        check_arithmetic(OPERATORS[op], given, "x")
    if op in ("argmin", "argmax", "count"):
        return position_dtype(context, name, entries)
    widest = context.subject.type.index_dtype.itemsize
    is_whole = given == BOOL or given in INTEGERS
    if name is None and is_whole and op in ("sum", "prod", "mean"):
        kind = "f" if op == "mean" else given.kind.replace("b", "i")
        return np.dtype(f"{kind}{max(widest, given.itemsize)}")
    if name is None:
        return given
    if name not in NAMES or not converts(given, dtype := by_name(name), is_weak=False):
        raise BadTypeError(f"x has dtype {given}, which does not convert safely to dtype {name}")
    if part_of(dtype).itemsize > widest:
        raise BadValueError(f"dtype {dtype} needs jax_enable_x64")
    if op == "mean" and not (is_float(dtype) or dtype in COMPLEX):
        raise BadTypeError(f"a mean needs a float or complex dtype, got {dtype}")
    check_arithmetic(OPERATORS[op], dtype, "the result")
    return dtype


def _read_offsets(context: Context, given: Any, segments: int | None) -> View:
    offsets = operands.array(context, given, "offsets", INT64)
    if offsets.dtype not in INTEGERS:
        raise BadTypeError(f"offsets has dtype {offsets.dtype}; expected an integer")
    if len(offsets.shape) != 1 or offsets.shape[0] == 0:
        raise BadValueError(
            f"offsets has shape {offsets.shape}; expected each segment's start, then the last end"
        )
    if segments is not None and segments != offsets.shape[0] - 1:
        raise BadValueError(
            f"num_segments is {segments}, but {offsets.shape[0]} offsets make one fewer"
        )
    return offsets


def _read_indices(context: Context, given: Any, ids: View | None) -> View:
    indices = read_positions(context, given, "indices")
    if len(indices.shape) != 1:
        raise BadValueError(f"indices has shape {indices.shape}; flatten it to one axis")
    if ids and ids.shape != indices.shape:
        raise BadValueError(
            f"ids has shape {ids.shape}; expected one id for each of {indices.shape[0]} indices"
        )
    return indices


def _read_where(context: Context, given: Any, entries: Shape) -> View:
    where = operands.mask(context, given, "where")
    if not broadcasts_to(where.shape, entries):
        raise BadValueError(f"where has shape {where.shape}; expected a flag for each of {entries}")
    return where.broadcast(entries)
