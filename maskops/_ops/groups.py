"""`group_by` and `repeat`."""

from typing import Any

import numpy as np

from maskops._core.access import Access, plan_access
from maskops._core.dtypes import BOOL, INT64, INTEGERS, UINT8
from maskops._core.errors import BadTypeError, BadValueError
from maskops._core.group_plan import Grouping, Repetition
from maskops._core.index_plan import Bounds, plan_index
from maskops._core.limits import MAX_TOTAL, check_shape
from maskops._core.mask_plan import plan_fill
from maskops._core.shapes import resolve_axis
from maskops._core.view import CPU, View
from maskops._ops import operands
from maskops._ops.backend import Backend, flattened
from maskops._ops.leaves import first_of_tree, for_each, leaves_of, one_or_mirror, require_shared
from maskops._ops.operation import Input, first_argument, operation
from maskops._ops.options import (
    check_mode,
    flag,
    integer,
    is_integer,
    length,
    missing_rank,
    position_dtype,
    result_size,
)
from maskops._symbolic.integers import maximum, minimum


@operation("group_by", first_argument("ids"))
def group_by(
    backend: Backend,
    ids: Any,
    groups: Any,
    align: Any,
    size: Any,
    dtype: str | None,
    mode: Any,
    fill_value: Any = -1,  # what a saved program of version 2 means by leaving it out
) -> list[View]:
    check_mode(mode, ("raise", "drop"))
    groups, align = length(backend, groups, "num_groups"), length(backend, align, "align")
    size = None if size is None else length(backend, size, "size")
    if align < 1 or (size is not None and align != 1):
        raise BadValueError(f"align must be positive, and 1 with size; got align={align}")
    ids = read_integers(backend, ids, "ids")
    places = (ids.size + groups * (align - 1)) // align * align if size is None else groups * size
    check_shape((places,), "the order")
    check_shape((groups + 1,), "the offsets")
    chosen = position_dtype(backend, dtype, maximum(places, ids.size))
    if fill_value is None:
        missing = missing_rank(backend, places)
    else:
        missing = integer(backend, fill_value, "fill_value")
        operands.scalar(backend, missing, "fill_value", chosen)  # refuses one that does not fit
    access = access_by(backend, ids, groups, None, Bounds(mode, wrap=False, are_ids=True))
    shapes = (places,), ids.shape, (groups + 1,), (groups,)
    outs = [backend.empty(shape, chosen) for shape in shapes]
    backend.group(Grouping(access, tuple(outs), align, size, missing))
    return outs


@operation("repeat", first_of_tree, "fill_value")
def repeat(
    backend: Backend, x: Any, counts: Any, axis: Any, size: Any, fill_value: Any, return_count: Any
) -> list[View]:
    leaves = leaves_of(x, "x")
    require_shared(x, counts=counts)
    views = [operands.subject(backend, given, name) for name, given in leaves]
    is_static, return_count = _is_one_count(backend, counts), flag(backend, return_count)
    padded = size is not None
    size = result_size(backend, size) if padded or not is_static else None
    if axis is None:
        views, axis = [flattened(backend, view) for view in views], 0
    axis = integer(backend, axis, "axis")
    axes = for_each(leaves, lambda view: resolve_axis(axis, len(view.shape)), views)
    items = views[0].shape[axes[0]]
    for (name, _), view, own in zip(leaves, views, axes, strict=True):
        if view.shape[own] != items:
            raise BadValueError(
                f"{name} has {view.shape[own]} items to repeat, and {leaves[0].name} has {items}"
            )

    runs: View | int
    if is_static:
        runs = integer(backend, counts, "counts")
        if not padded:
            size = -1 if runs < 0 else items * runs
        runs = minimum(maximum(runs, 0), MAX_TOTAL)
    else:
        given = read_integers(backend, counts, "counts")
        if given.shape not in ((), (1,), (items,)):
            raise BadValueError(
                f"counts has shape {given.shape}; expected one count, or one for each of {items}"
            )
        runs, wait = backend.total(given.broadcast((items,)), counted=not padded)
        size = size if padded else wait()
    assert size is not None
    is_known = not operands.is_torch_symbol(size)
    if is_known and size < 0:
        raise BadValueError("counts must not be negative; with size=, a negative one counts as 0")
    if is_known and not padded and size >= MAX_TOTAL:  # where sums stop
        raise BadValueError("the counts add up to over 2**40, and a result has at most 2**40 items")

    shapes = [view.along(own, size).shape for view, own in zip(views, axes, strict=True)]
    for shape in shapes:
        check_shape(shape, "the result")
    fills = one_or_mirror(backend, x, fill_value if padded else None, "fill_value")
    paddings = [
        operands.scalar(backend, value, name, view.dtype).broadcast(shape) if padded else None
        for (name, value), view, shape in zip(fills, views, shapes, strict=True)
    ]
    outs = [backend.empty(shape, view.dtype) for shape, view in zip(shapes, views, strict=True)]
    count = backend.empty((), backend.subject.type.index_dtype) if return_count else None
    backend.repeat(runs, [*map(Repetition, views, axes, paddings, outs)], count)
    return [*outs, count] if count else outs


def read_integers(backend: Backend, given: Any, name: str) -> View:
    """Bools count as 0 and 1."""
    view = operands.array(backend, given, name, INT64)
    if view.dtype in INTEGERS:
        return view
    if view.dtype != BOOL:
        raise BadTypeError(f"{name} has dtype {view.dtype}; expected an integer or bool")
    numbers = backend.temporary(view.shape, UINT8)
    backend.fill(plan_fill(View.of_bits(0, UINT8), view, View.of_bits(1, UINT8), None), numbers)
    return numbers


def access_by(
    backend: Backend, positions: View, size: int, where: View | None, bounds: Bounds
) -> Access:
    """Of a table that has `size` places and no memory."""
    nothing = View.of_bits(0, UINT8)
    return access_into(backend, nothing.broadcast((size,)), 0, positions, nothing, where, bounds)


def access_into(
    backend: Backend,
    table: View,
    axis: int,
    positions: View,
    values: View,
    where: View | None,
    bounds: Bounds,
) -> Access:
    """`where` has the shape of `positions`."""
    plan = plan_index(table, [*[slice(None)] * axis, positions], bounds)
    assert plan is not None
    if plan.is_checked:
        backend.will_wait('pass mode="drop"')
    return plan_access(plan, values, where and where.broadcast(plan.shape, axis))


def _is_one_count(backend: Backend, counts: Any) -> bool:
    """Whether the host knows it, so that the result's shape is static."""
    if type(counts) is not Input:
        return is_integer(counts)
    is_known = counts.view.device == CPU and not operands.is_traced(backend, counts)
    return is_known and not counts.shape and np.issubdtype(counts.view.dtype, np.integer)
