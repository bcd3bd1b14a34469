"""The mask functions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from maskops._core.dtypes import INT64, DType, is_time
from maskops._core.errors import BadTypeError, BadValueError
from maskops._core.limits import check_shape
from maskops._core.mask_plan import (
    MaskPlan,
    Selection,
    padded_shape,
    plan_batches,
    plan_fill,
    plan_mask,
    source_length,
)
from maskops._core.rank_table import PackedMask
from maskops._core.scalars import PYTHON_SCALARS
from maskops._core.shapes import Shape
from maskops._core.trees import CONTAINERS, first_leaf, map_tree
from maskops._core.view import View
from maskops._ops import operands
from maskops._ops.context import Context
from maskops._ops.inputs import is_torch_symbol
from maskops._ops.leaves import (
    Leaf,
    first_of_tree,
    for_each,
    is_container,
    leaves_of,
    mirror,
    one_or_mirror,
    opened,
    require_shared,
)
from maskops._ops.operation import Arguments, first_argument, operation
from maskops._ops.options import (
    axis_count,
    check_mode,
    flag,
    index_dtype,
    integer,
    position_dtype,
    result_size,
)
from maskops._primitives.base import Question
from maskops._primitives.checks import HowManyOutside
from maskops._primitives.masks import Count, Fill, HowManyHits, Nonzero, Scatter, Select
from maskops._symbolic.integers import maximum
from maskops._symbolic.values import example_of


@operation("masked_select", first_of_tree, "fill_value")
def select(
    context: Context,
    x: Any,
    mask: Any,
    *,
    axis: Any,
    size: Any,
    fill_value: Any,
    batch_dims: Any,
    return_count: Any,
) -> list[View]:
    leaves = leaves_of(x, "x")
    require_shared(x, mask=mask)
    views = [operands.subject(context, given, name) for name, given in leaves]
    axis, batch_dims = _axis(context, axis), axis_count(context, batch_dims, "batch_dims")
    if batch_dims and (size is None or axis is not None):
        raise BadValueError(
            f"batch_dims needs size and excludes axis, got size={size} and axis={axis}"
        )
    size, return_count = result_size(context, size), flag(context, return_count)
    mask = operands.mask(context, mask)
    plans = _plan_leaves(leaves, views, mask, axis, batch_dims)
    count_dtype = _count_dtype(context, plans[0]) if return_count else None
    if size is None:
        size = context.ask(HowManyHits(plans[0].mask, upcoming=views[0]))() * plans[0].items_per_hit
        return context.bind(Select([*map(Selection, plans)], size, count_dtype))
    for plan in plans:
        check_shape(plan.compact_shape(size), "the result")
    fills = zip(one_or_mirror(context, x, fill_value, "fill_value"), plans, strict=True)
    paddings = [operands.scalar(context, v, name, plan.x.dtype) for (name, v), plan in fills]
    return context.bind(Select([*map(Selection, plans, paddings)], size, count_dtype))


def pads_each(x: Any, source: Any, plain: Callable[[Any], Any] = lambda tree: tree) -> bool:
    """Tell whether x is one scalar for all of source's leaves, so the result mirrors source."""
    if example_of(x).__class__ in PYTHON_SCALARS:  # which a number under `jit` answers too
        return True
    if isinstance(x, CONTAINERS) or getattr(x, "shape", None) != ():
        return False
    tree = plain(source)
    return isinstance(tree, CONTAINERS) and len(getattr(first_leaf(tree), "shape", ())) > 0


def _scatter_subject(arguments: Arguments) -> Leaf:
    is_placed = arguments["axis"] is not None or arguments["batch_dims"] is not None
    leaf = first_of_tree(arguments)
    # In a list of numbers, each pads one leaf.
    if _is_padding(first_leaf(example_of(leaf.given)), arguments["mask"], is_placed):
        return first_of_tree(arguments, "source")
    return leaf


@operation("masked_scatter", _scatter_subject, "source")
def scatter(
    context: Context, x: Any, mask: Any, source: Any, *, axis: Any, mode: Any, batch_dims: Any
) -> list[View]:
    """Rewrite `masked_scatter`. `batch_dims` is None for 0, since the subject depends on it."""
    check_mode(mode, ("raise", "drop"))
    batch_dims = 0 if batch_dims is None else axis_count(context, batch_dims, "batch_dims")
    if batch_dims and axis is not None:
        raise BadValueError(f"batch_dims excludes axis, got axis={axis}")
    x = _opened_tree(context, x)
    axis, tree = _axis(context, axis), source if pads_each(x, source) else x
    require_shared(tree, mask=mask)
    leaves, sources = one_or_mirror(context, tree, x, "x"), mirror(context, tree, source, "source")
    padded = [_is_padding(given, mask, axis is not None or batch_dims > 0) for _, given in leaves]
    mask, views, supplies = operands.mask(context, mask), [], []
    for (name, given), (source_name, source), pads in zip(leaves, sources, padded, strict=True):
        if pads:
            supplies.append(operands.subject(context, source, source_name))
            padding = operands.scalar(context, given, name, supplies[-1].dtype)
            views.append(padding.broadcast(padded_shape(mask, supplies[-1], axis, batch_dims)))
        else:
            views.append(operands.subject(context, given, name))
            supplies.append(operands.values(context, source, source_name, views[-1].dtype))

    plans = _plan_leaves(leaves, views, mask, axis, batch_dims)
    lengths = [*map(source_length, plans, supplies, (leaf.name for leaf in sources))]
    most = math.prod(plans[0].mask.shape[batch_dims:]) * plans[0].items_per_hit
    may_fail = mode == "raise" and any(
        is_torch_symbol(most - given) or given < most for given in lengths
    )
    if may_fail:
        context.will_wait('pass mode="drop"')
    if may_fail and not context.is_abstract:
        _check_lengths(context, plans[0], [leaf.name for leaf in sources], lengths)

    # The writes are safe with any source, so they need not wait for the check.
    results = []
    for plan, supply in zip(plans, supplies, strict=True):
        supply = operands.flattened(context, supply) if plan.flat and context.is_batched else supply
        results += context.bind(Scatter(plan, supply))
    return results


def _check_lengths(
    context: Context, plan: MaskPlan, names: Sequence[str], lengths: Sequence[int]
) -> None:
    """Raise, by the end of the call, if a source has fewer items than the mask takes."""
    per_hit = plan.items_per_hit

    def look_at_count(count: int) -> None:
        for name, given in zip(names, lengths, strict=True):
            if (needed := count * per_hit) > given:
                raise BadValueError(
                    f"{name} is too short for the mask: {needed} needed, {given} given"
                )

    def look_at_misfits(batches: int) -> None:
        if batches:
            raise BadValueError(
                f"{names[shortest]} is too short for the mask: {lengths[shortest]} given for "
                f'each batch, and {batches} of them need more; lengthen it, or pass mode="drop"'
            )

    if plan.batch_dims or context.is_batched:
        shortest = min(range(len(lengths)), key=lengths.__getitem__)
        most = lengths[shortest] // per_hit
        context.check(misfits(context, plan.mask, plan.batch_dims, 0, most), look_at_misfits)
    else:
        context.check(HowManyHits(plan.mask), look_at_count)


@operation("masked_fill", first_of_tree, "value")
def fill(context: Context, x: Any, mask: Any, value: Any, *, axis: Any) -> list[View]:
    leaves, axis = leaves_of(x, "x"), _axis(context, axis)
    require_shared(x, mask=mask)
    views = [operands.subject(context, given, name) for name, given in leaves]
    mask = operands.mask(context, mask)
    is_tree = isinstance(x, CONTAINERS)
    if is_tree:
        _require_one_shape(leaves, views, axis)
    read = operands.scalar if is_tree and not is_container(value) else operands.values
    named = zip(one_or_mirror(context, x, value, "value"), views, strict=True)
    pairs = [(view, read(context, given, name, view.dtype)) for (name, given), view in named]
    plans = for_each(leaves, lambda pair: plan_fill(pair[0], mask, pair[1], axis), pairs)
    return [out for plan in plans for out in context.bind(Fill(*plan))]


@operation("nonzero", first_argument)
def nonzero(
    context: Context,
    x: Any,
    *,
    size: Any,
    fill_value: Any,
    as_tuple: Any,
    return_count: Any,
    batch_dims: Any,
    dtype: str | None,
) -> list[View]:
    x, batch_dims = operands.array(context, x, "x"), axis_count(context, batch_dims, "batch_dims")
    if is_time(x.dtype):
        raise BadTypeError(f"x has dtype {x.dtype}, which has no zero; compare it with a time")
    if batch_dims and size is None:
        raise BadValueError("batch_dims needs size")
    if batch_dims > len(x.shape):
        raise BadValueError(f"batch_dims is {batch_dims}, but x has shape {x.shape}")
    size = result_size(context, size)
    as_tuple, return_count = flag(context, as_tuple), flag(context, return_count)
    if as_tuple and len(x.shape) == batch_dims:  # as in torch: one item along one axis
        x = x.with_axes((*x.shape, 1), (*x.strides, 0))
    batches, shape, paddings = x.shape[:batch_dims], x.shape[batch_dims:], []
    wide_enough = dtype != "int32" and context.subject.type.index_dtype.itemsize == 8
    chosen = position_dtype(context, dtype, 0 if wide_enough else maximum(0, *shape))
    if size is not None:
        check_shape((*batches, size, len(shape)), "the result")
        if not (fill_value is None and context.is_abstract):  # the lengths always fit
            fills = _for_each_axis(context, fill_value, shape)
            paddings = [operands.scalar(context, value, "fill_value", chosen) for value in fills]
    size = context.ask(HowManyHits(x))() if size is None else size
    results = context.bind(Nonzero(x, size, chosen, paddings, batch_dims, in_rows=not as_tuple))
    if return_count:
        results += context.bind(Count(x, index_dtype(context, x.size), batch_dims))
    return results


def misfits(context: Context, mask: View, batch_dims: int, least: int, most: int) -> Question:
    """Put the question of how many of a mask's batches have fewer or more hits."""
    (counts,) = context.bind(Count(mask, INT64, batch_dims), temporary=True)
    return HowManyOutside(counts, counts, least, most)


def _count_dtype(context: Context, plan: MaskPlan) -> DType:
    return index_dtype(context, plan.mask.size * plan.items_per_hit)


def _plan_leaves(
    leaves: Sequence[Leaf], views: Sequence[View], mask: View, axis: int | None, batch_dims: int
) -> list[MaskPlan]:
    """Lay the mask over each leaf. All plans get one view of it, so that one scan serves them."""
    if batch_dims:
        return for_each(leaves, lambda view: plan_batches(view, mask, batch_dims), views)
    _require_one_shape(leaves, views, axis)
    plans = for_each(leaves, lambda view: plan_mask(view, mask, axis), views)
    return [plan._replace(mask=plans[0].mask) for plan in plans]


def _require_one_shape(leaves: Sequence[Leaf], views: Sequence[View], axis: int | None) -> None:
    for (name, _), view in zip(leaves, views, strict=True):
        if axis is None and view.shape != views[0].shape:
            raise BadValueError(
                f"{name} has shape {view.shape} and {leaves[0].name} has "
                f"{views[0].shape}; leaves of different shapes need axis"
            )


def _opened_tree(context: Context, tree: Any) -> Any:
    """Open each list of numbers in an x that may be made of scalars."""
    return map_tree(
        lambda leaf: _opened_tree(context, opened(context, leaf)) if is_container(leaf) else leaf,
        tree,
    )


def _is_padding(x: Any, mask: Any, is_placed: bool) -> bool:
    """Tell whether x is a scalar that pads the source. `is_placed`: axis or batch_dims is given."""
    if type(example_of(x)) in PYTHON_SCALARS:
        if not is_placed:
            raise BadTypeError("x is a scalar, which needs axis to give the result a shape")
        return True
    shape = mask._shape if isinstance(mask, PackedMask) else getattr(mask, "shape", None)
    mask_has_axes = not isinstance(example_of(mask), int) and shape != ()
    return is_placed and getattr(x, "shape", None) == () and mask_has_axes


def _axis(context: Context, axis: Any) -> int | None:
    return None if axis is None else integer(context, axis, "axis")


def _for_each_axis(context: Context, fill_value: Any, shape: Shape) -> Sequence[Any]:
    values = shape if fill_value is None else opened(context, fill_value)
    if not isinstance(values, tuple | list):
        return [values] * len(shape)
    if len(values) != len(shape):
        raise BadValueError(
            f"fill_value has {len(values)} items; expected one for each of x's {len(shape)} axes"
        )
    return values
