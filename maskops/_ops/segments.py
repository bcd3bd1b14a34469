"""`segment_reduce`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from maskops._core.access import Access, Pick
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
from maskops._core.group_plan import KINDS, Grouping, Reduction, Segments, identity
from maskops._core.index_plan import Bounds
from maskops._core.limits import check_shape
from maskops._core.shapes import Shape, broadcasts_to, resolve_axis
from maskops._core.view import View
from maskops._ops import operands
from maskops._ops.backend import Backend
from maskops._ops.groups import access_by, access_into, read_integers
from maskops._ops.indexing import check_arithmetic
from maskops._ops.keys import read_positions
from maskops._ops.leaves import first_of_tree, for_each, leaves_of, one_or_mirror, require_shared
from maskops._ops.operation import operation
from maskops._ops.options import check_mode, integer, is_deterministic, length, position_dtype


class _Column(NamedTuple):
    """A leaf whose checks have passed."""

    op: str
    x: View
    axis: int
    shape: Shape  # the result's
    dtype: DType
    fill_value: View | None


@operation("segment_reduce", first_of_tree, "op", "fill_value", "dtype")
def segment_reduce(
    backend: Backend,
    x: Any,
    op: Any,
    ids: Any,
    segments: Any,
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
    if (ids is None) == (offsets is None) or (ids is not None and segments is None):
        raise BadValueError("give either ids and num_segments, or offsets")
    require_shared(x, ids=ids, offsets=offsets, indices=indices, where=where)
    leaves, axis = leaves_of(x, "x"), integer(backend, axis, "axis")
    views = [operands.subject(backend, given, name) for name, given in leaves]
    axes = for_each(leaves, lambda view: resolve_axis(axis, len(view.shape)), views)
    segments = None if segments is None else length(backend, segments, "num_segments")
    ids = None if ids is None else read_integers(backend, ids, "ids")
    if offsets is not None:
        offsets = _read_offsets(backend, offsets, segments)
        segments = offsets.shape[0] - 1

    reduced = ids.shape if ids and indices is None else (views[0].shape[axes[0]],)
    indices = None if indices is None else _read_indices(backend, indices, ids)
    entries = indices.shape if indices else reduced
    where = None if where is None else _read_where(backend, where, entries)

    def column(parts: Any) -> _Column:
        view, own, (_, name), (fill_name, fill), (_, dtype_name) = parts
        if view.shape[own : own + len(reduced)] != reduced:
            source = "ids has shape" if ids and not indices else "the first leaf has"
            raise BadValueError(
                f"{source} {reduced}, but x of shape {view.shape} has "
                f"{view.shape[own : own + len(reduced)]} from axis {axis} on"
            )
        shape = (*view.shape[:own], segments, *view.shape[own + len(reduced) :])
        check_shape(shape, "the result")
        result = _result_dtype(backend, name, view.dtype, dtype_name, math.prod(entries))
        padding = None if fill is None else operands.scalar(backend, fill, fill_name, result)
        return _Column(name, view, own, shape, result, padding and padding.broadcast(shape))

    named = {"op": op, "fill_value": fill_value, "dtype": dtype}
    mirrors = [one_or_mirror(backend, x, given, name) for name, given in named.items()]
    columns = for_each(leaves, column, zip(views, axes, *mirrors, strict=True))
    deterministic = is_deterministic(backend, deterministic)
    id_bounds = Bounds(mode, wrap=False, are_ids=True)

    by_ids = ids and (
        not indices or _are_picked(backend, columns, ids.size, segments, deterministic)
    )
    # An arg needs the entries' positions. Otherwise the sort carries and checks the indices.
    sorts_indices = ids and not (
        by_ids or backend.is_batched or any("arg" in c.op for c in columns)
    )
    is_checked, reads = mode == "raise" and not backend.abstract, None
    if indices and (is_checked or sorts_indices):
        reads = access_by(backend, indices, reduced[0], where, Bounds(mode, wrap=True))
    if mode == "raise" and (offsets or indices):
        backend.will_wait('pass mode="drop"')
    checks: list[Callable[[], None]] = []
    if is_checked and offsets:
        checks.append(_check_offsets(backend, offsets, entries[0]))
    if reads and not sorts_indices:
        checks.append(backend.check(reads))

    if ids and by_ids:
        outs = _by_ids(backend, columns, ids, segments, indices, where, id_bounds, deterministic)
    else:
        groups = Segments(offsets, indices, where)
        if ids:
            access = access_by(backend, ids, segments, where, id_bounds)
            groups = _sort(backend, access, indices, reads if sorts_indices else None)
        is_counted = groups.where is not None or (indices is not None and mode == "drop")
        reductions = _reductions(backend, columns, reduced, entries[0], segments, is_counted)
        backend.reduce_by_offsets(groups, reductions)
        outs = [leaf.out for leaf in reductions[-len(columns) :]]
    for check in checks:
        check()
    return outs


def _are_picked(
    backend: Backend, columns: Sequence[_Column], entries: int, segments: int, deterministic: bool
) -> bool:
    """Only the atomics can pick, so each of these updates must be one that they take."""
    are_complex = any(c.x.dtype in COMPLEX or c.dtype in COMPLEX for c in columns)
    if deterministic or are_complex or any(c.op == "prod" for c in columns):
        return False
    row_bytes = sum(c.x.along(c.axis, 1).size * c.x.dtype.itemsize for c in columns)
    return backend.prefers_picks(entries, row_bytes) and entries > 1 and segments > 0


def _sort(backend: Backend, access: Access, indices: View | None, reads: Access | None) -> Segments:
    """By the ids. The sort leaves out the entries that are switched off."""
    entries, segments = access.plan.shape, access.plan.x.shape[0]
    shapes = entries, entries, (segments + 1,), (segments,)
    place = _counter(backend, *entries, reads.targets if reads else 0)
    order, _, offsets, _ = outs = tuple(backend.temporary(shape, place) for shape in shapes)
    backend.group(Grouping(access, outs, reads=reads))
    return Segments(offsets, order, None) if reads else Segments(offsets, indices, None, order)


def _by_ids(
    backend: Backend,
    columns: Sequence[_Column],
    ids: View,
    segments: int,
    indices: View | None,
    where: View | None,
    bounds: Bounds,
    deterministic: bool,
) -> list[View]:
    leaves = []
    reduced = (columns[0].x.shape[columns[0].axis],) if indices else ids.shape
    for leaf in _reductions(backend, columns, reduced, ids.size, segments, is_counted=True):
        dtype = leaf.x.dtype if leaf.is_arg else leaf.out.dtype
        if leaf.op == "mean" and is_narrow_float(dtype):  # the sum must not be rounded
            dtype = FLOAT32
        start = backend.place(identity(leaf.kind, dtype), "x").broadcast(leaf.out.shape)
        values = leaf.x.along(leaf.axis, ids.size, 0) if indices else leaf.x
        access = access_into(backend, start, leaf.axis, ids, values, where, bounds)
        if indices:
            positions = indices.broadcast(access.plan.shape, leaf.axis)
            pick = Pick(positions, reduced[0], leaf.x.item_strides[leaf.axis])
            access = replace(access, pick=pick)
        leaves.append((access, leaf))
    backend.reduce_by_ids(leaves, deterministic)
    return [leaf.out for _, leaf in leaves[-len(columns) :]]


def _reductions(
    backend: Backend,
    columns: Sequence[_Column],
    reduced: Shape,
    entries: int,
    segments: int,
    is_counted: bool,
) -> list[Reduction]:
    """One for each column. If any needs counts, a sum of ones goes before them."""
    needs = [
        c.op == "count" or (is_counted and bool(c.op == "mean" or c.fill_value)) for c in columns
    ]
    leaves = []
    if any(needs):
        counts = backend.temporary((segments,), _counter(backend, entries))
        ones = View.of_bits(1, counts.dtype).broadcast(reduced)
        leaves.append(Reduction("sum", ones, 0, None, None, counts))
    for (op, x, axis, shape, dtype, fill_value), needs_counts in zip(columns, needs, strict=True):
        if op in ("sum", "prod", "mean", "min", "max"):
            rounds_late = op == "mean" or (KINDS[op] in ("add", "multiply") and x.dtype != dtype)
            wanted = FLOAT32 if rounds_late and is_narrow_float(dtype) else dtype
            x = x if x.dtype == wanted else backend.convert(x, wanted)
        own_counts = counts.broadcast(shape, axis) if needs_counts else None
        leaves.append(Reduction(op, x, axis, own_counts, fill_value, backend.empty(shape, dtype)))
    return leaves


def _counter(backend: Backend, *largest: int) -> DType:
    return INT32 if backend.abstract or all(n < 2**31 for n in largest) else INT64


def _result_dtype(backend: Backend, op: Any, given: DType, name: str | None, entries: int) -> DType:
    if not isinstance(op, str) or op not in KINDS:
        raise BadValueError(f"op must be one of {', '.join(map(repr, KINDS))}; got {op!r}")
    if op != "count":
        check_arithmetic(KINDS[op], given, "x")
    if op in ("argmin", "argmax", "count"):
        return position_dtype(backend, name, entries)
    widest = backend.subject.type.index_dtype.itemsize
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
    check_arithmetic(KINDS[op], dtype, "the result")
    return dtype


def _read_offsets(backend: Backend, given: Any, segments: int | None) -> View:
    offsets = operands.array(backend, given, "offsets", INT64)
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


def _read_indices(backend: Backend, given: Any, ids: View | None) -> View:
    indices = read_positions(backend, given, "indices")
    if len(indices.shape) != 1:
        raise BadValueError(f"indices has shape {indices.shape}; flatten it to one axis")
    if ids and ids.shape != indices.shape:
        raise BadValueError(
            f"ids has shape {ids.shape}; expected one id for each of {indices.shape[0]} indices"
        )
    return indices


def _read_where(backend: Backend, given: Any, entries: Shape) -> View:
    where = operands.mask(backend, given, "where")
    if not broadcasts_to(where.shape, entries):
        raise BadValueError(f"where has shape {where.shape}; expected a flag for each of {entries}")
    return where.broadcast(entries)


def _check_offsets(backend: Backend, offsets: View, entries: int) -> Callable[[], None]:
    count_bad = backend.count_bad_offsets(offsets, entries)

    def check() -> None:
        if bad := count_bad():
            raise BadValueError(
                f"offsets must never decrease, and must lie from 0 to the {entries} entries; "
                f"{bad} of the segments break that"
            )

    return check
