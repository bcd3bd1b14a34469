"""The mask functions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from maskops._core.dtypes import is_time
from maskops._core.errors import BadTypeError, BadValueError
from maskops._core.limits import check_shape
from maskops._core.mask_plan import (
    MaskPlan,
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
from maskops._ops.backend import Backend, ScannedMask, Selection, empty_like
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
from maskops._ops.operation import first_argument, operation
from maskops._ops.options import (
    axis_count,
    check_mode,
    flag,
    index_dtype,
    integer,
    position_dtype,
    result_size,
)
from maskops._symbolic.integers import maximum
from maskops._symbolic.values import example_of


@operation("masked_select", first_of_tree, "fill_value")
def select(
    backend: Backend,
    x: Any,
    mask: Any,
    axis: Any,
    size: Any,
    fill_value: Any,
    batch_dims: Any,
    return_count: Any,
) -> list[View]:
    leaves = leaves_of(x, "x")
    require_shared(x, mask=mask)
    views = [operands.subject(backend, given, name) for name, given in leaves]
    axis, batch_dims = _axis(backend, axis), axis_count(backend, batch_dims, "batch_dims")
    if batch_dims and (size is None or axis is not None):
        raise BadValueError(
            f"batch_dims needs size and excludes axis, got size={size} and axis={axis}"
        )
    size, return_count = result_size(backend, size), flag(backend, return_count)
    mask = operands.mask(backend, mask)
    plans = _plan_leaves(leaves, views, mask, axis, batch_dims)

    def selection(plan: MaskPlan, padding: View | None, size: int) -> Selection:
        return Selection(plan, padding, backend.empty(plan.compact_shape(size), plan.x.dtype))

    if size is None:
        hits = backend.scan(plans[0].mask, counted=True, upcoming=views[0])
        size = hits.wait() * plans[0].items_per_hit
        selections = [selection(plan, None, size) for plan in plans]
        backend.select(hits, selections)
        counts = count(backend, plans[0], hits) if return_count else None
    else:
        for plan in plans:
            check_shape(plan.compact_shape(size), "the result")
        fills = zip(one_or_mirror(backend, x, fill_value, "fill_value"), plans, strict=True)
        paddings = [operands.scalar(backend, v, name, plan.x.dtype) for (name, v), plan in fills]
        selections = [selection(*pair, size) for pair in zip(plans, paddings, strict=True)]
        counts = _empty_counts(backend, plans[0]) if return_count else None
        backend.select_batches(selections, counts)
    return [leaf.out for leaf in selections] + ([counts] if counts else [])


def pads_each(x: Any, source: Any, plain: Callable[[Any], Any] = lambda tree: tree) -> bool:
    """Whether x is one scalar for all of source's leaves, so that the result mirrors source."""
    if type(example_of(x)) in PYTHON_SCALARS:
        return True
    if isinstance(x, CONTAINERS) or getattr(x, "shape", None) != ():
        return False
    tree = plain(source)
    return isinstance(tree, CONTAINERS) and len(getattr(first_leaf(tree), "shape", ())) > 0


def _scatter_subject(arguments: Sequence[Any]) -> Leaf:
    x, mask, source, axis, _, *batch_dims = arguments
    is_placed = axis is not None or any(given is not None for given in batch_dims)
    leaf = first_of_tree([x])
    # In a list of numbers, each pads one leaf.
    if _is_padding(first_leaf(example_of(leaf.given)), mask, is_placed):
        return first_of_tree([source], "source")
    return leaf


@operation("masked_scatter", _scatter_subject, "source")
def scatter(
    backend: Backend, x: Any, mask: Any, source: Any, axis: Any, mode: Any, batch_dims: Any = None
) -> list[View]:
    check_mode(mode, ("raise", "drop"))
    batch_dims = 0 if batch_dims is None else axis_count(backend, batch_dims, "batch_dims")
    if batch_dims and axis is not None:
        raise BadValueError(f"batch_dims excludes axis, got axis={axis}")
    x = _opened_tree(backend, x)
    axis, tree = _axis(backend, axis), source if pads_each(x, source) else x
    require_shared(tree, mask=mask)
    leaves, sources = one_or_mirror(backend, tree, x, "x"), mirror(backend, tree, source, "source")
    padded = [_is_padding(given, mask, axis is not None or batch_dims > 0) for _, given in leaves]
    mask, views, supplies = operands.mask(backend, mask), [], []
    for (name, given), (source_name, source), pads in zip(leaves, sources, padded, strict=True):
        if pads:
            supplies.append(operands.subject(backend, source, source_name))
            padding = operands.scalar(backend, given, name, supplies[-1].dtype)
            views.append(padding.broadcast(padded_shape(mask, supplies[-1], axis, batch_dims)))
        else:
            views.append(operands.subject(backend, given, name))
            supplies.append(operands.values(backend, source, source_name, views[-1].dtype))

    plans = _plan_leaves(leaves, views, mask, axis, batch_dims)
    lengths = [*map(source_length, plans, supplies, (leaf.name for leaf in sources))]
    most = math.prod(plans[0].mask.shape[batch_dims:]) * plans[0].items_per_hit
    may_fail = mode == "raise" and any(
        operands.is_torch_symbol(most - given) or given < most for given in lengths
    )
    if may_fail:
        backend.will_wait('pass mode="drop"')
    checked = may_fail and not backend.abstract
    in_batches, per_hit = bool(batch_dims) or backend.is_batched, plans[0].items_per_hit
    hits = backend.scan(plans[0].mask, checked and not in_batches)
    if checked and in_batches:
        shortest = min(range(len(lengths)), key=lengths.__getitem__)
        batches = math.prod(mask.shape[:batch_dims])
        overflows = backend.count_misfits(hits, batches, 0, lengths[shortest] // per_hit)
    # The writes are safe with any source, so they need not wait for the check.
    results = [empty_like(backend, plan.x) for plan in plans]
    for plan, supply, out in zip(plans, supplies, results, strict=True):
        backend.scatter(hits, plan, supply, out)
    if checked and in_batches and (batches := overflows()):
        raise BadValueError(
            f"{sources[shortest].name} is too short for the mask: {lengths[shortest]} given for "
            f'each batch, and {batches} of them need more; lengthen it, or pass mode="drop"'
        )
    if checked and not in_batches:
        needed = hits.wait() * per_hit
        for (name, _), given in zip(sources, lengths, strict=True):
            if needed > given:
                raise BadValueError(
                    f"{name} is too short for the mask: {needed} needed, {given} given"
                )
    return results


@operation("masked_fill", first_of_tree, "value")
def fill(backend: Backend, x: Any, mask: Any, value: Any, axis: Any) -> list[View]:
    leaves, axis = leaves_of(x, "x"), _axis(backend, axis)
    require_shared(x, mask=mask)
    views = [operands.subject(backend, given, name) for name, given in leaves]
    mask = operands.mask(backend, mask)
    is_tree = isinstance(x, CONTAINERS)
    if is_tree:
        _require_one_shape(leaves, views, axis)
    read = operands.scalar if is_tree and not is_container(value) else operands.values
    named = zip(one_or_mirror(backend, x, value, "value"), views, strict=True)
    pairs = [(view, read(backend, given, name, view.dtype)) for (name, given), view in named]
    plans = for_each(leaves, lambda pair: plan_fill(pair[0], mask, pair[1], axis), pairs)
    results = [empty_like(backend, plan.x) for plan in plans]
    for plan, out in zip(plans, results, strict=True):
        backend.fill(plan, out)
    return results


@operation("nonzero", first_argument("x"))
def nonzero(
    backend: Backend,
    x: Any,
    size: Any,
    fill_value: Any,
    as_tuple: Any,
    return_count: Any,
    batch_dims: Any = 0,
    dtype_name: str | None = None,
) -> list[View]:
    x, batch_dims = operands.array(backend, x, "x"), axis_count(backend, batch_dims, "batch_dims")
    if is_time(x.dtype):
        raise BadTypeError(f"x has dtype {x.dtype}, which has no zero; compare it with a time")
    if batch_dims and size is None:
        raise BadValueError("batch_dims needs size")
    if batch_dims > len(x.shape):
        raise BadValueError(f"batch_dims is {batch_dims}, but x has shape {x.shape}")
    size = result_size(backend, size)
    as_tuple, return_count = flag(backend, as_tuple), flag(backend, return_count)
    if as_tuple and len(x.shape) == batch_dims:  # as in torch: one item along one axis
        x = x.with_axes((*x.shape, 1), (*x.strides, 0))
    batches, shape, paddings = x.shape[:batch_dims], x.shape[batch_dims:], []
    wide_enough = dtype_name != "int32" and backend.subject.type.index_dtype.itemsize == 8
    dtype = position_dtype(backend, dtype_name, 0 if wide_enough else maximum(0, *shape))
    if size is not None:
        check_shape((*batches, size, len(shape)), "the result")
        if not (fill_value is None and backend.abstract):  # the lengths always fit
            fills = _for_each_axis(backend, fill_value, shape)
            paddings = [operands.scalar(backend, value, "fill_value", dtype) for value in fills]
    hits = backend.scan(x, counted=size is None)
    listed = (*batches, hits.wait() if size is None else size)
    shapes = [listed] * len(shape) if as_tuple else [(*listed, len(shape))]
    results = [backend.empty(shape, dtype) for shape in shapes]
    backend.nonzero(hits, paddings, results, batch_dims)
    if return_count:
        results.append(count(backend, plan_mask(x, x, 0)._replace(batch_dims=batch_dims), hits))
    return results


def count(backend: Backend, plan: MaskPlan, hits: ScannedMask) -> View:
    out = _empty_counts(backend, plan)
    backend.count(hits, plan.items_per_hit, out)
    return out


def _empty_counts(backend: Backend, plan: MaskPlan) -> View:
    dtype = index_dtype(backend, plan.mask.size * plan.items_per_hit)
    return backend.empty(plan.mask.shape[: plan.batch_dims], dtype)


def _plan_leaves(
    leaves: Sequence[Leaf], views: Sequence[View], mask: View, axis: int | None, batch_dims: int
) -> list[MaskPlan]:
    """The plans all see the mask alike, so one scan serves them."""
    if batch_dims:
        return for_each(leaves, lambda view: plan_batches(view, mask, batch_dims), views)
    _require_one_shape(leaves, views, axis)
    return for_each(leaves, lambda view: plan_mask(view, mask, axis), views)


def _require_one_shape(leaves: Sequence[Leaf], views: Sequence[View], axis: int | None) -> None:
    for (name, _), view in zip(leaves, views, strict=True):
        if axis is None and view.shape != views[0].shape:
            raise BadValueError(
                f"{name} has shape {view.shape} and {leaves[0].name} has "
                f"{views[0].shape}; leaves of different shapes need axis"
            )


def _opened_tree(backend: Backend, tree: Any) -> Any:
    """For an x that may be a list of scalars."""
    return map_tree(
        lambda leaf: _opened_tree(backend, opened(backend, leaf)) if is_container(leaf) else leaf,
        tree,
    )


def _is_padding(x: Any, mask: Any, is_placed: bool) -> bool:
    """Whether x is a scalar, for which the source stands in. Axis or batch_dims places a mask."""
    if type(example_of(x)) in PYTHON_SCALARS:
        if not is_placed:
            raise BadTypeError("x is a scalar, which needs axis to give the result a shape")
        return True
    shape = mask._shape if isinstance(mask, PackedMask) else getattr(mask, "shape", None)
    mask_has_axes = not isinstance(example_of(mask), int) and shape != ()
    return is_placed and getattr(x, "shape", None) == () and mask_has_axes


def _axis(backend: Backend, axis: Any) -> int | None:
    return None if axis is None else integer(backend, axis, "axis")


def _for_each_axis(backend: Backend, fill_value: Any, shape: Shape) -> Sequence[Any]:
    values = shape if fill_value is None else opened(backend, fill_value)
    if not isinstance(values, tuple | list):
        return [values] * len(shape)
    if len(values) != len(shape):
        raise BadValueError(
            f"fill_value has {len(values)} items; expected one for each of x's {len(shape)} axes"
        )
    return values
