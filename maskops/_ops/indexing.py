"""Indexed reads and updates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from maskops._core.access import plan_access
from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import COMPLEX, FLOAT32, INTEGERS, DType, is_time
from maskops._core.errors import BadTypeError, BadValueError, type_name
from maskops._core.index_plan import Bounds, IndexPlan, KeyPart, NewAxisIndex, plan_index
from maskops._core.mask_plan import plan_fill, plan_mask
from maskops._core.shapes import resolve_axis
from maskops._core.view import View
from maskops._ops import operands
from maskops._ops.backend import Backend, Selection, Update, UpdateKind, empty_like
from maskops._ops.keys import masks_to_positions, plan_key, read_key, with_an_axis
from maskops._ops.leaves import is_container, opened
from maskops._ops.operation import Operation, first_argument, operation
from maskops._ops.options import check_mode, flag, integer, is_integer
from maskops._symbolic.values import Value

_X = first_argument("x")


@operation("at[...].get", _X)
def get(
    backend: Backend, x: Any, key: Any, where: Any, mode: Any, fill_value: Any, wrap: Any
) -> list[View]:
    x, bounds = operands.subject(backend, x), _bounds(backend, mode, wrap)
    where = None if where is None else operands.mask(backend, where, "where")
    key = read_key(backend, key)
    plan = plan_key(backend, x, key, bounds, where is not None)
    if plan.mask is not None:
        backend.will_shape_by_count("use masked_select with size=")
        if where is None:
            return [_select(backend, plan, plan.mask)]
        plan = plan_key(backend, x, masks_to_positions(backend, key), bounds, True)
    if where or mode == "drop":
        fill = operands.scalar(backend, fill_value, "fill_value", x.dtype)
    else:  # it is never stored, and one dtype would refuse the default of 0
        fill = backend.place(View.of_bits(0, x.dtype), "fill_value")
    access = plan_access(plan, fill, where)
    out = backend.empty(plan.shape, x.dtype)
    backend.gather(access, out)
    return [out]


def _update_at(
    backend: Backend, x: Any, key: Any, values: Any, where: Any, kind: UpdateKind, *options: Any
) -> list[View]:
    x, key = operands.subject(backend, x), read_key(backend, key)
    _check_arithmetic(kind, x.dtype)
    rounds_late = kind in ("add", "multiply") and is_narrow_float(x.dtype)
    values = operands.values(backend, values, "values", x.dtype, FLOAT32 if rounds_late else None)
    where = None if where is None else operands.mask(backend, where, "where")
    return [_update(backend, x, key, values, where, kind, *options)]


at_set = Operation("at[...].set", _update_at, _X)
at_add = Operation("at[...].add", _update_at, _X)
at_multiply = Operation("at[...].multiply", _update_at, _X)
at_min = Operation("at[...].min", _update_at, _X)
at_max = Operation("at[...].max", _update_at, _X)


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
def fill(backend: Backend, x: Any, axis: Any, index: Any, value: Any, *options: Any) -> list[View]:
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
    return [_update(backend, x, [*[slice(None)] * axis, part], value, None, *options)]


def _bounds(backend: Backend, mode: Any, wrap: Any) -> Bounds:
    check_mode(mode, ("raise", "drop", "clip"))
    return Bounds(mode, flag(backend, wrap))


def _check_arithmetic(kind: UpdateKind, dtype: DType) -> None:
    if dtype in COMPLEX and kind in ("min", "max"):
        raise BadTypeError(f"x has dtype {dtype}, which has no order; expected a real dtype")
    if kind != "set" and is_time(dtype):
        raise BadTypeError(f"x has dtype {dtype}, which can only be moved; view it as int64")
    if kind != "set" and dtype.name == "float8_e8m0fnu":
        raise BadTypeError(
            f"x has dtype {dtype}, which only stores scales; expected one with arithmetic"
        )


def _is_bare_list(items: Any) -> bool:
    return (
        type(items) is list
        and bool(items)
        and all(isinstance(item, int | np.generic) for item in items)
    )


def _select(backend: Backend, plan: IndexPlan, mask: View) -> View:
    mask_plan = plan_mask(plan.window(plan.x).view, mask, plan.first)
    hits = backend.scan(mask, counted=True)
    out = backend.empty(mask_plan.compact_shape(hits.wait()), plan.x.dtype)
    backend.select(hits, [Selection(mask_plan, None, out)])
    return out


def _update(
    backend: Backend,
    x: View,
    key: Sequence[KeyPart],
    values: View,
    where: View | None,
    kind: UpdateKind,
    mode: Any,
    wrap: Any,
    unique: Any = False,
    deterministic: Any = False,
) -> View:
    bounds = _bounds(backend, mode, wrap)
    how = Update(kind, flag(backend, unique), flag(backend, deterministic))
    if backend.abstract and plan_index(x, key, bounds) is None:
        return empty_like(backend, x)  # the rest depends on a count
    plan = plan_key(backend, x, key, bounds, where is not None)
    if plan.mask is not None:
        for name, operand in (("values", values), ("where", where)):
            if operand and (given := plan.length_along_hits(operand)) != 1:
                return _update_each_hit(backend, plan, key, values, where, how, name, given)
        if _is_plain_set(plan, where, how):
            fill_plan = plan_fill(x, plan.mask, plan.fit(values, "values"), plan.first)
            out = empty_like(backend, x)
            backend.fill(fill_plan, out)
            return out
    return _update_by_index(backend, plan, values, where, how)


def _is_plain_set(plan: IndexPlan, where: View | None, how: Update) -> bool:
    """Whether an update by a lone bool key is a `masked_fill` or a `masked_scatter`."""
    return how.kind == "set" and where is None and plan.is_whole_x


def _update_by_index(
    backend: Backend, plan: IndexPlan, values: View, where: View | None, how: Update
) -> View:
    access, out = plan_access(plan, values, where), empty_like(backend, plan.x)
    backend.update(access, how, out)
    return out


def _update_each_hit(
    backend: Backend,
    plan: IndexPlan,
    key: Sequence[KeyPart],
    values: View,
    where: View | None,
    how: Update,
    name: str,
    given: int,
) -> View:
    """A lone bool key, where the operand `name` states that there are `given` hits."""
    assert plan.mask is not None
    if plan.bounds.mode == "clip":
        raise BadValueError(
            f'mode must be "raise" or "drop" when {name} has one item for each hit of a bool key; '
            'got "clip", which is for integer indices'
        )
    checked = plan.bounds.mode == "raise" and not backend.abstract
    if checked:
        backend.will_wait('pass mode="drop"')
    if _is_plain_set(plan, where, how):
        source = plan.fit_hits(values, "values", given)
        hits, out = backend.scan(plan.mask, checked), empty_like(backend, plan.x)
        backend.scatter(hits, plan_mask(plan.x, plan.mask, plan.first), source, out)
    else:
        hits = backend.scan(with_an_axis(plan.mask), checked)
        key = masks_to_positions(backend, key, (hits, given))
        plan = plan_key(backend, plan.x, key, Bounds("drop", True), where is not None)
        out = _update_by_index(backend, plan, values, where, how._replace(unique=True))
    if checked and (needed := hits.wait()) != given:
        raise BadValueError(
            f"{name} must have one item for each hit of the key: {needed} needed, {given} given"
        )
    return out
