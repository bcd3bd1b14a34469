"""`group_by` and `repeat`."""

from typing import Any

import numpy as np

from maskops._core.access import Access, plan_by_index
from maskops._core.dtypes import BOOL, INT64, UINT8, is_whole
from maskops._core.errors import BadTypeError, BadValueError
from maskops._core.group_plan import Repetition
from maskops._core.index_plan import Bounds
from maskops._core.limits import MAX_TOTAL, check_shape
from maskops._core.mask_plan import plan_fill
from maskops._core.shapes import resolve_axis
from maskops._core.view import CPU, View
from maskops._ops import operands
from maskops._ops.context import Context
from maskops._ops.inputs import Input, is_torch_symbol
from maskops._ops.leaves import first_of_tree, for_each, leaves_of, one_or_mirror, require_shared
from maskops._ops.operation import first_argument, operation
from maskops._ops.options import (
    check_mode,
    flag,
    integer,
    is_integer,
    missing_rank,
    position_dtype,
    read_length,
    result_size,
)
from maskops._primitives.groups import HowManyRepeats, Repeat, Sort, order_length
from maskops._primitives.masks import Fill
from maskops._symbolic.integers import maximum, minimum


@operation("group_by", first_argument)
def group_by(
    context: Context,
    ids: Any,
    num_groups: Any,
    *,
    align: Any,
    size: Any,
    dtype: str | None,
    mode: Any,
    fill_value: Any,
) -> list[View]:
    check_mode(mode, ("raise", "drop"))
    groups, align = (
        read_length(context, num_groups, "num_groups"),
        read_length(context, align, "align"),
    )
    size = None if size is None else read_length(context, size, "size")
    if align < 1 or (size is not None and align != 1):
        raise BadValueError(f"align must be positive, and 1 with size; got align={align}")
    ids = read_integers(context, ids, "ids")
    length = order_length(ids.size, groups, align, size)
    check_shape((length,), "the order")
    check_shape((groups + 1,), "the offsets")
    chosen = position_dtype(context, dtype, maximum(length, ids.size))
    if fill_value is None:
        missing = missing_rank(context, length)
    else:
        missing = integer(context, fill_value, "fill_value")
        operands.scalar(context, missing, "fill_value", chosen)  # refuses one that does not fit
    access = access_by(context, ids, groups, None, Bounds(mode, wrap=False, are_ids=True))
    return context.bind(Sort(access, chosen, align, size, missing))


@operation("repeat", first_of_tree, "fill_value")
def repeat(
    context: Context,
    x: Any,
    counts: Any,
    *,
    axis: Any,
    size: Any,
    fill_value: Any,
    return_count: Any,
) -> list[View]:
    leaves = leaves_of(x, "x")
    require_shared(x, counts=counts)
    views = [operands.subject(context, given, name) for name, given in leaves]
    is_static, return_count = _is_one_count(context, counts), flag(context, return_count)
    padded = size is not None
    size = result_size(context, size) if padded or not is_static else None
    if axis is None:
        views, axis = [operands.flattened(context, view) for view in views], 0
    axis = integer(context, axis, "axis")
    axes = for_each(leaves, lambda view: resolve_axis(axis, len(view.shape)), views)
    items = views[0].shape[axes[0]]
    for (name, _), view, own in zip(leaves, views, axes, strict=True):
        if view.shape[own] != items:
            raise BadValueError(
                f"{name} has {view.shape[own]} items to repeat, and {leaves[0].name} has {items}"
            )

    repeats: View | int
    if is_static:
        repeats = integer(context, counts, "counts")
        if not padded:
            size = -1 if repeats < 0 else items * repeats
        repeats = minimum(maximum(repeats, 0), MAX_TOTAL)
    else:
        given = read_integers(context, counts, "counts")
        if given.shape not in ((), (1,), (items,)):
            raise BadValueError(
                f"counts has shape {given.shape}; expected one count, or one for each of {items}"
            )
        repeats = given.broadcast((items,))
        size = size if padded else context.ask(HowManyRepeats(repeats))()
    assert size is not None
    is_known = not is_torch_symbol(size)
    if is_known and size < 0:
        raise BadValueError("counts must not be negative; with size=, a negative one counts as 0")
    if is_known and not padded and size >= MAX_TOTAL:  # where sums stop
        raise BadValueError("the counts add up to over 2**40, and a result has at most 2**40 items")

    shapes = [view.along(own, size).shape for view, own in zip(views, axes, strict=True)]
    for shape in shapes:
        check_shape(shape, "the result")
    fills = one_or_mirror(context, x, fill_value if padded else None, "fill_value")
    paddings = [
        operands.scalar(context, value, name, view.dtype).broadcast(shape) if padded else None
        for (name, value), view, shape in zip(fills, views, shapes, strict=True)
    ]
    total_dtype = context.subject.type.index_dtype if return_count else None
    return context.bind(
        Repeat([*map(Repetition, views, axes, paddings)], repeats, size, total_dtype)
    )


def read_integers(context: Context, given: Any, name: str) -> View:
    """Read ids or counts, among which bools count as 0 and 1."""
    view = operands.array(context, given, name, INT64)
    if not is_whole(view.dtype):
        raise BadTypeError(f"{name} has dtype {view.dtype}; expected an integer or bool")
    return as_integers(context, view)


def as_integers(context: Context, view: View) -> View:
    """Turn bools into 0 and 1."""
    if view.dtype != BOOL:
        return view
    zero, one = View.of_bits(0, UINT8), View.of_bits(1, UINT8)
    return context.bind(Fill(*plan_fill(zero, view, one, None)), temporary=True)[0]


def access_by(
    context: Context, positions: View, size: int, where: View | None, bounds: Bounds
) -> Access:
    """Plan an access into a table that has `size` rows and no memory."""
    nothing = View.of_bits(0, UINT8)
    return access_into(context, nothing.broadcast((size,)), 0, positions, nothing, where, bounds)


def access_into(
    context: Context,
    table: View,
    axis: int,
    positions: View,
    values: View,
    where: View | None,
    bounds: Bounds,
) -> Access:
    """Plan an access along one axis of a table. `where` has the shape of `positions`."""
    access = plan_by_index(table, axis, positions, bounds, values, where)
    if access.plan.is_checked:
        context.will_wait('pass mode="drop"')
    return access


def _is_one_count(context: Context, counts: Any) -> bool:
    """Tell whether the host knows the count, so that the result's shape is static."""
    if type(counts) is not Input:
        return is_integer(counts)
    is_known = counts.view.device == CPU and not operands.is_traced(context, counts)
    return is_known and not counts.shape and np.issubdtype(counts.view.dtype, np.integer)
