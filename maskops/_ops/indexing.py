"""Indexed reads and updates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from maskops._core.access import plan_access
from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import BOOL, COMPLEX, FLOAT32, INTEGERS, DType, is_scale, is_time
from maskops._core.errors import BadTypeError, BadValueError, type_name
from maskops._core.index_plan import Bounds, KeyPart, NewAxisIndex, plan_index
from maskops._core.shapes import resolve_axis
from maskops._core.view import View
from maskops._ops import bool_keys, operands
from maskops._ops.backend import Backend, Transfer, Update, UpdateKind, empty_like, flattened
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
from maskops._symbolic.values import Value

_X = first_argument("x")
# In `_get` and `_update_at`, an `along` holds an axis, and `key` is then the indices along it.
Along = tuple[Any] | None


def _get(
    backend: Backend,
    x: Any,
    key: Any,
    where: Any,
    mode: Any,
    fill_value: Any,
    wrap: Any,
    along: Along = None,
) -> list[View]:
    leaves, bounds = leaves_of(x, "x"), _bounds(backend, mode, wrap)
    views = [operands.subject(backend, given, name) for name, given in leaves]
    wheres = _read_wheres(backend, x, views, where)
    views, key = _read_key_for(backend, x, views, key, along)
    plans = plan_keys(backend, leaves, views, key, bounds, wheres)
    if plans[0].mask is not None:
        backend.will_shape_by_count("use masked_select with size=")
        if not any(wheres):
            return bool_keys.select(backend, plans, plans[0].mask)
        plans = plan_keys(backend, leaves, views, masks_to_positions(backend, key), bounds, wheres)

    fills = one_or_mirror(backend, x, fill_value, "fill_value")
    paddings = [
        operands.scalar(backend, given, name, view.dtype)
        if where or mode == "drop"
        # It is never stored, and one dtype would refuse the default of 0.
        else backend.place(View.of_bits(0, view.dtype), name)
        for (name, given), view, where in zip(fills, views, wheres, strict=True)
    ]
    parts = zip(plans, paddings, wheres, strict=True)
    reads = [
        Transfer(access, backend.empty(access.plan.shape, access.plan.x.dtype))
        for access in for_each(leaves, lambda part: plan_access(*part), parts)
    ]
    backend.gather(reads)
    return [read.out for read in reads]


def _update_at(
    backend: Backend,
    x: Any,
    key: Any,
    values: Any,
    where: Any,
    kind: UpdateKind,
    mode: Any,
    wrap: Any,
    unique: Any = False,
    deterministic: Any = False,
    along: Along = None,
) -> list[View]:
    leaves = leaves_of(x, "x")
    views = [operands.subject(backend, given, name) for name, given in leaves]
    walked, key = _read_key_for(backend, x, views, key, along)
    operands_of_leaves = []
    for leaf, view, (name, given) in zip(
        leaves, views, one_or_mirror(backend, x, values, "values"), strict=True
    ):
        check_arithmetic(kind, view.dtype, leaf.name)
        rounds_late = kind in ("add", "subtract", "multiply") and is_narrow_float(view.dtype)
        accumulator = FLOAT32 if rounds_late else None
        operands_of_leaves.append(operands.values(backend, given, name, view.dtype, accumulator))
    wheres = _read_wheres(backend, x, views, where)
    read_option = is_deterministic if kind in ("add", "subtract") else flag
    how = Update(kind, flag(backend, unique), read_option(backend, deterministic))
    bounds = _bounds(backend, mode, wrap)
    return _update(backend, leaves, views, walked, key, operands_of_leaves, wheres, bounds, how)


def _reading(name: str) -> Operation:
    return operation(name, first_of_tree, "where", "fill_value")(_get)


def _updating(name: str) -> Operation:
    return operation(name, first_of_tree, "values", "where")(_update_at)


get = _reading("at[...].get")
at_set = _updating("at[...].set")
at_add = _updating("at[...].add")
at_subtract = _updating("at[...].subtract")
at_multiply = _updating("at[...].multiply")
at_min = _updating("at[...].min")
at_max = _updating("at[...].max")
take_along = _reading("take_along_axis")
put_along = _updating("put_along_axis")


@operation("index_put", _X)
def put(backend: Backend, x: Any, indices: Any, values: Any, *options: Any) -> list[View]:
    # A list of numbers is opaque to a trace, and any other list is not.
    if type(indices) is Value:
        is_bare = backend.specialize(backend.compute(_is_bare_list, indices))
    else:
        is_bare = _is_bare_list(indices)
    if is_bare:
        raise BadTypeError(
            "indices is a list of bare numbers, which is ambiguous; pass a tuple for one position, "
            "or ([...],) for positions along axis 0"
        )
    items = opened(backend, indices) if is_container(indices) else (indices,)
    for item in items:
        if item is ... or isinstance(item, slice):
            raise BadTypeError(
                f"indices must hold arrays and None, got {type_name(item)}; use at(x)[key]"
            )
    key = tuple(slice(None) if item is None else item for item in items)
    return _update_at(backend, x, key, values, None, *options)


@operation("index_fill", _X)
def fill(
    backend: Backend,
    x: Any,
    axis: Any,
    index: Any,
    value: Any,
    kind: UpdateKind,
    mode: Any,
    wrap: Any,
) -> list[View]:
    x = operands.subject(backend, x)
    axis = resolve_axis(integer(backend, axis, "axis"), max(len(x.shape), 1))
    (part,) = read_key(backend, (index,))
    if not (part.dtype in INTEGERS if isinstance(part, View) else is_integer(part)):
        given = f"dtype {part.dtype}" if isinstance(part, View) else type_name(index)
        raise BadTypeError(f"index must be an integer or an integer array, got {given}")
    if isinstance(part, View) and len(part.shape) > 1:
        raise BadValueError(f"index must be 0-d or 1-D, got shape {part.shape}")
    if not x.shape:  # as in torch, which reads it as one item along one axis
        positions = part if isinstance(part, View) else operands.array(backend, part, "index")
        part = NewAxisIndex(positions)
    value = operands.scalar(backend, value, "value", x.dtype)
    key, bounds = [*[slice(None)] * axis, part], _bounds(backend, mode, wrap)
    views, how = [x], Update(kind, unique=False, deterministic=False)
    return _update(backend, [Leaf("x", x)], views, views, key, [value], [None], bounds, how)


def _bounds(backend: Backend, mode: Any, wrap: Any) -> Bounds:
    check_mode(mode, ("raise", "drop", "clip", "wrap"))
    return Bounds(mode, flag(backend, wrap))


def check_arithmetic(kind: UpdateKind, dtype: DType, name: str) -> None:
    if dtype == BOOL and kind == "subtract":
        raise BadTypeError(
            f"{name} has dtype {dtype}, which has no difference; cast it to an integer"
        )
    if dtype in COMPLEX and kind in ("min", "max"):
        raise BadTypeError(f"{name} has dtype {dtype}, which has no order; expected a real dtype")
    if kind != "set" and is_time(dtype):
        raise BadTypeError(f"{name} has dtype {dtype}, which can only be moved; view it as int64")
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


def _read_wheres(backend: Backend, x: Any, views: Sequence[View], where: Any) -> list[View | None]:
    if is_container(where) and is_container(x):
        named = one_or_mirror(backend, x, where, "where")
        return [None if w is None else operands.mask(backend, w, name) for name, w in named]
    view = None if where is None else operands.mask(backend, where, "where")
    if view and view.shape and len({len(leaf.shape) for leaf in views}) > 1:
        raise BadValueError(
            "where is one array, and would lie over other axes in leaves of different ranks; "
            "pass a tree of them that mirrors x"
        )
    return [view] * len(views)


def _read_key_for(
    backend: Backend, x: Any, views: list[View], key: Any, along: Along
) -> tuple[list[View], list[KeyPart]]:
    """The key, and the views that it applies to. As in NumPy, an axis of None flattens them."""
    if along is None:
        return views, read_key(backend, key)
    require_shared(x, indices=key)
    if along[0] is None:
        return [flattened(backend, view) for view in views], read_along(backend, key, 0)
    return views, read_along(backend, key, along[0])


def _update(
    backend: Backend,
    leaves: Sequence[Leaf],
    views: Sequence[View],
    walked: Sequence[View],
    key: Sequence[KeyPart],
    values: Sequence[View],
    wheres: Sequence[View | None],
    bounds: Bounds,
    how: Update,
) -> list[View]:
    """The key applies to `walked`, which are `views` themselves or else those flattened."""
    if (
        backend.abstract
        and not backend.is_batched
        and not all(plan_index(x, key, bounds) for x in walked)
    ):
        backend.will_wait("")
        return [empty_like(backend, x) for x in views]  # the rest depends on a count
    plans = plan_keys(backend, leaves, walked, key, bounds, wheres)
    if walked is views:
        results = outs = [empty_like(backend, x) for x in views]
    else:
        results = [backend.empty(x.shape, x.dtype) for x in views]
        outs = [out.with_axes(x.shape, x.strides) for out, x in zip(results, walked, strict=True)]
    writes = [*map(bool_keys.Write, plans, values, wheres, outs)]
    # A compiler may give x's own memory for the result. A call that raises must leave it as it is.
    checks_first = not backend.abstract and outs[0].address == walked[0].address
    if plans[0].mask is None:
        transfers = for_each(leaves, bool_keys.Write.transfer, writes)
        if checks_first and plans[0].is_checked:
            transfers[0] = _checked_now(backend, transfers[0])
        backend.update(transfers, how)
    else:
        bool_keys.update(backend, key, writes, how, plans[0].mask, checks_first)
    for result, out in zip(results, outs, strict=True):
        backend.adopt(result, out)
    return results


def _checked_now(backend: Backend, leaf: Transfer) -> Transfer:
    """Wait for the bounds check, and return the same update without one."""
    backend.check(leaf.access)()
    plan = replace(leaf.access.plan, bounds=leaf.access.plan.bounds._replace(mode="drop"))
    return leaf._replace(access=replace(leaf.access, plan=plan))
