"""Read and check the arguments of `segment_reduce`."""

import math
from typing import Any, NamedTuple

import numpy as np

from maskops._core.conversion import converts, is_narrow_float
from maskops._core.dtypes import (
    COMPLEX,
    FLOAT32,
    INT64,
    INTEGERS,
    NAMES,
    DType,
    by_name,
    is_float,
    is_time,
    is_whole,
    part_of,
)
from maskops._core.errors import BadTypeError, BadValueError
from maskops._core.group_plan import OPERATORS, Epilogue
from maskops._core.limits import check_shape
from maskops._core.shapes import Shape, broadcasts_to
from maskops._core.view import View
from maskops._ops import operands
from maskops._ops.context import Context
from maskops._ops.groups import read_integers
from maskops._ops.indexing import check_arithmetic
from maskops._ops.inputs import Input
from maskops._ops.keys import read_positions
from maskops._ops.leaves import (
    Leaf,
)
from maskops._ops.options import position_dtype, read_length
from maskops._primitives.base import ArraySpec


class Column(NamedTuple):
    """A leaf whose checks have passed."""

    op: str
    x: View  # in the dtype that it accumulates from
    axis: int
    result: ArraySpec
    fill_value: View | None = None
    weights: View | None = None  # in x's shape, but with the entries' axes in place of the reduced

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


class Entries(NamedTuple):
    """What all leaves share."""

    shape: Shape
    reduced: Shape  # the axes of x that the segments replace
    segments: int
    ids: View | None
    offsets: View | None
    indices: View | None
    where: View | None
    mode: str


def read_entries(
    context: Context,
    x: View,
    axis: int,
    mode: Any,
    *,
    ids: Any,
    num_segments: Any,
    offsets: Any,
    indices: Any,
    where: Any,
) -> Entries:
    """Read what all leaves share. `x` is the first of them."""
    segments: Any = (
        None if num_segments is None else read_length(context, num_segments, "num_segments")
    )
    ids = None if ids is None else read_integers(context, ids, "ids")
    if offsets is not None:
        offsets = _read_offsets(context, offsets, segments)
        segments = offsets.shape[0] - 1
    reduced = ids.shape if ids and indices is None else (x.shape[axis],)
    indices = None if indices is None else _read_indices(context, indices, ids)
    shape = indices.shape if indices else reduced
    where = None if where is None else _read_where(context, where, shape)
    return Entries(shape, reduced, segments, ids, offsets, indices, where, mode)


def read_column(
    context: Context,
    entries: Entries,
    x: View,
    axis: int,
    op: Leaf,
    fill_value: Leaf,
    dtype: Leaf,
    weights: Leaf,
) -> Column:
    """Read one leaf, with its own options."""
    before, after = x.shape[:axis], x.shape[axis + len(entries.reduced) :]
    if (given := x.shape[axis : axis + len(entries.reduced)]) != entries.reduced:
        source = "ids has shape" if entries.ids and not entries.indices else "the first leaf has"
        raise BadValueError(
            f"{source} {entries.reduced}, but x of shape {x.shape} has {given} from axis {axis} on"
        )
    shape = (*before, entries.segments, *after)
    check_shape(shape, "the result")
    chosen = _result_dtype(context, op.given, x.dtype, dtype.given, math.prod(entries.shape))
    column = Column(op.given, _as_terms(op.given, x, chosen), axis, ArraySpec(shape, chosen))
    if fill_value.given is not None:
        padding = operands.scalar(context, fill_value.given, fill_value.name, chosen)
        column = column._replace(fill_value=padding.broadcast(shape))
    if weights.given is None or column.op == "count":
        return column
    return _weighted(context, column, weights, (*before, *entries.shape, *after), entries.shape)


def _weighted(
    context: Context, column: Column, given: Leaf, shape: Shape, entries: Shape
) -> Column:
    """Give a column its weights. `shape` is that of all its entries."""
    x, (name, weights) = column.x, given
    is_complex = type(weights) is Input and weights.view.dtype in COMPLEX
    if is_time(x.dtype) or is_complex or (x.dtype in COMPLEX and column.op == "prod"):
        raise BadTypeError(
            f"{name} must be real, and serves neither times nor a complex product; "
            "multiply x by it first"
        )
    rounds_late = is_narrow_float(x.dtype) and OPERATORS[column.op] in ("add", "multiply")
    weights = operands.values(
        context, weights, name, part_of(x.dtype), FLOAT32 if rounds_late else None
    )
    covered = shape[column.axis :][: len(weights.shape)]
    if weights.shape[: len(entries)] != entries or not broadcasts_to(weights.shape, covered):
        raise BadValueError(
            f"{name} has shape {weights.shape}; expected one weight for each of {entries} "
            f"entries, which may go on through the axes of {shape[column.axis :]}"
        )
    x = x if weights.dtype == part_of(x.dtype) else x.converted(weights.dtype)
    return column._replace(x=x, weights=weights.broadcast(shape, column.axis))


def _as_terms(op: str, x: View, dtype: DType) -> View:
    """Convert x for a result of `dtype`. A narrow float's terms are not rounded on the way."""
    if op in ("argmin", "argmax", "count"):
        return x
    rounds_late = op == "mean" or (op in ("sum", "prod") and x.dtype != dtype)
    wanted = FLOAT32 if rounds_late and is_narrow_float(dtype) else dtype
    return x if x.dtype == wanted else x.converted(wanted)


def _result_dtype(context: Context, op: Any, given: DType, name: str | None, entries: int) -> DType:
    if not isinstance(op, str) or op not in OPERATORS:
        raise BadValueError(f"op must be one of {', '.join(map(repr, OPERATORS))}; got {op!r}")
    if op != "count":
        check_arithmetic(OPERATORS[op], given, "x")
    if op in ("argmin", "argmax", "count"):
        return position_dtype(context, name, entries)
    widest = context.subject.type.index_dtype.itemsize
    if name is None and is_whole(given) and op in ("sum", "prod", "mean"):
        kind = "f" if op == "mean" else given.kind.replace("b", "i")
        return np.dtype(f"{kind}{max(widest, given.itemsize)}")
    if name is None or (name == given.name and is_time(given)):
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
