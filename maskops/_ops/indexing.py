"""Indexed reads and updates."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from maskops._core.access import Write, plan_access
from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT32,
    INTEGERS,
    DType,
    is_float,
    is_scale,
    is_time,
)
from maskops._core.errors import BadTypeError, BadValueError, type_name
from maskops._core.group_plan import identity
from maskops._core.index_plan import Bounds, KeyPart, NewAxisIndex, plan_index
from maskops._core.shapes import resolve_axis
from maskops._core.view import View
from maskops._ops import bool_keys, operands
from maskops._ops.context import Context
from maskops._ops.keys import masks_to_positions, plan_keys, read_along, read_key
from maskops._ops.leaves import (
    Leaf,
    first_of_tree,
    for_each,
    is_container,
    leaves_of,
    one_or_mirror,
    opened,
    require_shared,
)
from maskops._ops.operation import Operation, first_argument, operation
from maskops._ops.options import check_mode, flag, integer, is_deterministic, is_integer
from maskops._primitives.base import ArraySpec
from maskops._primitives.indexing import Combine, Gather, Update
from maskops._symbolic.values import Value


def _get(
    context: Context,
    x: Any,
    key: Any,
    *,
    along: bool,
    axis: Any = None,
    where: Any = None,
    mode: Any,
    fill_value: Any,
    wrap_negative_indices: Any = True,
) -> list[View]:
    """Read by a key. If it is `along` an axis, it is one array of indices."""
    leaves, bounds = leaves_of(x, "x"), _bounds(context, mode, wrap_negative_indices)
    views = [operands.subject(context, given, name) for name, given in leaves]
    wheres = _read_wheres(context, x, views, where)
    views, key = _read_key_for(context, x, views, key, along, axis)
    plans = plan_keys(context, leaves, views, key, bounds, wheres)
    if plans[0].mask is not None:
        context.will_shape_by_count("use masked_select with size=")
        if not any(wheres):
            return bool_keys.select(context, plans, plans[0].mask)
        plans = plan_keys(context, leaves, views, masks_to_positions(context, key), bounds, wheres)

    fills = one_or_mirror(context, x, fill_value, "fill_value")
    paddings = [
        operands.scalar(context, given, name, view.dtype)
        if where or mode == "drop"
        # It is never stored, and one dtype would refuse the default of 0.
        else context.place(View.of_bits(0, view.dtype), name)
        for (name, given), view, where in zip(fills, views, wheres, strict=True)
    ]
    parts = zip(plans, paddings, wheres, strict=True)
    return context.bind(Gather(for_each(leaves, lambda part: plan_access(*part), parts)))


def _update(
    context: Context,
    x: Any,
    key: Any,
    values: Any,
    *,
    kind: str,
    along: bool = False,
    axis: Any = None,
    where: Any = None,
    mode: Any,
    wrap_negative_indices: Any = True,
    unique_indices: Any = False,
    deterministic: Any = False,
) -> list[View]:
    """Set or reduce values by a key. If it is `along` an axis, it is one array of indices."""
    leaves = leaves_of(x, "x")
    views = [operands.subject(context, given, name) for name, given in leaves]
    for leaf, view in zip(leaves, views, strict=True):
        check_arithmetic(kind, view.dtype, leaf.name)
    originals, operator = views, kind
    if by_product := kind in ("divide", "power"):  # of each target's updates
        kind = "multiply"
        views = [identity(kind, view.dtype).broadcast(view.shape) for view in originals]
    walked, key = _read_key_for(context, x, views, key, along, axis)
    operands_of_leaves = []
    for view, (name, given) in zip(views, one_or_mirror(context, x, values, "values"), strict=True):
        rounds_late = kind in ("add", "subtract", "multiply") and is_narrow_float(view.dtype)
        accumulator = FLOAT32 if rounds_late else None
        operands_of_leaves.append(operands.values(context, given, name, view.dtype, accumulator))
    wheres = _read_wheres(context, x, views, where)
    read_option = is_deterministic if kind in ("add", "subtract") else flag
    options = flag(context, unique_indices), read_option(context, deterministic)
    bounds = _bounds(context, mode, wrap_negative_indices)
    given = zip(operands_of_leaves, wheres, strict=True)
    made = _write(context, leaves, views, walked, key, [*given], bounds, kind, *options, by_product)
    if not by_product:
        return made
    pairs = zip(originals, made, strict=True)
    return [context.bind(Combine(operator, *pair))[0] for pair in pairs]


def _reading(name: str) -> Operation:
    return operation(name, first_of_tree, "where", "fill_value")(_get)


def _updating(name: str, kind: str) -> Operation:
    return operation(name, first_of_tree, "values", "where")(partial(_update, kind=kind))


get = _reading("at[...].get")
at_set = _updating("at[...].set", "set")
at_add = _updating("at[...].add", "add")
at_subtract = _updating("at[...].subtract", "subtract")
at_multiply = _updating("at[...].multiply", "multiply")
at_divide = _updating("at[...].divide", "divide")
at_power = _updating("at[...].power", "power")
at_min = _updating("at[...].min", "min")
at_max = _updating("at[...].max", "max")
take_along = _reading("take_along_axis")
put_along = _updating("put_along_axis", "set")


@operation("index_put", first_argument)
def put(context: Context, x: Any, indices: Any, values: Any, **options: Any) -> list[View]:
    """Turn torch's `indices` into a key, and update by that."""
    # A list of numbers is opaque to a trace, and any other list is not.
    if type(indices) is Value:
        is_bare = context.host.specialize(context.host.compute(_is_bare_list, indices))
    else:
        is_bare = _is_bare_list(indices)
    if is_bare:
        raise BadTypeError(
            "indices is a list of bare numbers, which is ambiguous; pass a tuple for one position, "
            "or ([...],) for positions along axis 0"
        )
    items = opened(context, indices) if is_container(indices) else (indices,)
    for item in items:
        if item is ... or isinstance(item, slice):
            raise BadTypeError(
                f"indices must hold arrays and None, got {type_name(item)}; use at(x)[key]"
            )
    key = tuple(slice(None) if item is None else item for item in items)
    return _update(context, x, key, values, **options)


@operation("index_fill", first_argument)
def fill(
    context: Context,
    x: Any,
    axis: Any,
    index: Any,
    value: Any,
    *,
    mode: Any,
    wrap_negative_indices: Any,
) -> list[View]:
    x = operands.subject(context, x)
    axis = resolve_axis(integer(context, axis, "axis"), max(len(x.shape), 1))
    (part,) = read_key(context, (index,))
    if not (part.dtype in INTEGERS if isinstance(part, View) else is_integer(part)):
        given = f"dtype {part.dtype}" if isinstance(part, View) else type_name(index)
        raise BadTypeError(f"index must be an integer or an integer array, got {given}")
    if isinstance(part, View) and len(part.shape) > 1:
        raise BadValueError(f"index must be 0-d or 1-D, got shape {part.shape}")
    if not x.shape:  # as in torch, which reads it as one item along one axis
        positions = part if isinstance(part, View) else operands.array(context, part, "index")
        part = NewAxisIndex(positions)
    value = operands.scalar(context, value, "value", x.dtype)
    key, views = [*[slice(None)] * axis, part], [x]
    bounds = _bounds(context, mode, wrap_negative_indices)
    return _write(context, [Leaf("x", x)], views, views, key, [(value, None)], bounds, "set")


def _bounds(context: Context, mode: Any, wrap: Any) -> Bounds:
    check_mode(mode, ("raise", "drop", "clip", "wrap"))
    return Bounds(mode, flag(context, wrap))


def check_arithmetic(kind: str, dtype: DType, name: str) -> None:
    """Refuse a dtype that lacks an update's operator."""
    if dtype == BOOL and kind == "subtract":
        raise BadTypeError(
            f"{name} has dtype {dtype}, which has no difference; cast it to an integer"
        )
    if dtype in COMPLEX and kind in ("min", "max"):
        raise BadTypeError(f"{name} has dtype {dtype}, which has no order; expected a real dtype")
    if kind in ("divide", "power") and not is_float(dtype):
        raise BadTypeError(f"{name} has dtype {dtype}, and {kind} needs real floats; cast it first")
    if kind not in ("set", "min", "max") and is_time(dtype):
        raise BadTypeError(f"{name} has dtype {dtype}, which has only extremes; view it as int64")
    if kind != "set" and is_scale(dtype):
        raise BadTypeError(
            f"{name} has dtype {dtype}, which only stores scales; expected one with arithmetic"
        )


def _is_bare_list(items: Any) -> bool:
    return (
        type(items) is list
        and bool(items)
        and all(isinstance(item, int | np.generic) for item in items)
    )


def _read_wheres(context: Context, x: Any, views: Sequence[View], where: Any) -> list[View | None]:
    if is_container(where) and is_container(x):
        named = one_or_mirror(context, x, where, "where")
        return [None if w is None else operands.mask(context, w, name) for name, w in named]
    view = None if where is None else operands.mask(context, where, "where")
    if view and view.shape and len({len(leaf.shape) for leaf in views}) > 1:
        raise BadValueError(
            "where is one array, and would lie over other axes in leaves of different ranks; "
            "pass a tree of them that mirrors x"
        )
    return [view] * len(views)


def _read_key_for(
    context: Context, x: Any, views: list[View], key: Any, along: bool, axis: Any
) -> tuple[list[View], list[KeyPart]]:
    """Read the key, and give the views that it applies to. An axis of None flattens them."""
    if not along:
        return views, read_key(context, key)
    require_shared(x, indices=key)
    if axis is None:
        return [operands.flattened(context, view) for view in views], read_along(context, key, 0)
    return views, read_along(context, key, axis)


def _write(
    context: Context,
    leaves: Sequence[Leaf],
    views: Sequence[View],
    walked: Sequence[View],
    key: Sequence[KeyPart],
    values_and_wheres: Sequence[tuple[View, View | None]],
    bounds: Bounds,
    kind: str,
    unique: bool = False,
    deterministic: bool = False,
    temporary: bool = False,
) -> list[View]:
    """Rewrite an update. The key applies to `walked`, which are `views` or those flattened."""
    is_flattened = walked is not views
    specs = [ArraySpec(x.shape, x.dtype) if is_flattened else ArraySpec.like(x) for x in views]
    allocate = partial(context.allocate, temporary=temporary)
    if (
        context.is_abstract
        and not context.is_batched
        and not all(plan_index(x, key, bounds) for x in walked)
    ):
        context.will_wait("")
        return [*map(allocate, specs)]  # the rest depends on a count
    plans = plan_keys(context, leaves, walked, key, bounds, [w for _, w in values_and_wheres])
    changes = [
        bool_keys.Change(plan, *own) for plan, own in zip(plans, values_and_wheres, strict=True)
    ]
    results = outs = [*map(allocate, specs)]
    if is_flattened:
        outs = [out.with_axes((out.size,), (out.dtype.itemsize,)) for out in results]
    if plans[0].mask is None:
        writes = for_each(leaves, lambda change: Write(plan_access(*change), kind), changes)
        context.run(Update(writes, unique, deterministic, context.in_place), outs)
    else:
        bool_keys.update(context, key, changes, kind, plans[0].mask, outs)
    return results
