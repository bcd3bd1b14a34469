"""Totals and running sums. A selection that is only reduced is never stored."""

import math
from typing import Any, NamedTuple

from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import BOOL, FLOAT32, INT64, INTEGERS, UINT8, DType, is_float
from maskops._core.errors import BadTypeError, BadValueError
from maskops._core.group_plan import identity
from maskops._core.shapes import resolve_axis
from maskops._core.view import View
from maskops._jit.arrays import Traced
from maskops._jit.formulas import Formulas, ask_framework, require_real
from maskops._jit.graph import Graph
from maskops._jit.spellings import FUNCTIONS, Call, canonical, traces
from maskops._primitives.base import ArraySpec, gpu

_OPERATORS = {"sum": "add", "mean": "add", "min": "min", "max": "max", "all": "min", "any": "max"}


class Extremes(NamedTuple):
    """What torch's `min` and `max` give along an axis."""

    values: Traced
    indices: Traced


@traces(*_OPERATORS)
def _reduction(call: Call, x: Traced, /, *given: Any, **options: Any) -> Any:
    name, is_torch = canonical(call.name), call.graph.dialect.is_torch
    has_indices = is_torch and call.name in ("min", "max")
    if has_indices and given and type(given[0]) is Traced:
        return FUNCTIONS[f"{name}imum"](call.graph, f"{name}imum", *call[2:])
    in_order = ["axis", *["dtype"] * (name in ("sum", "mean")), "out", "keepdims"]
    options |= zip(["axis", "keepdims"] if is_torch else in_order, given, strict=False)
    axis, keeps, dtype = (options.pop(own, None) for own in ("axis", "keepdims", "dtype"))
    if unknown := [own for own, value in options.items() if value is not None]:
        raise BadTypeError(f"{name} cannot be traced with {unknown[0]}=; leave that out")
    if isinstance(axis, tuple | list):
        if len(axis) != 1:
            raise BadTypeError(f"{name} can be traced over all axes or one; take them one by one")
        (axis,) = axis
    axes = range(x.ndim)
    if axis is not None and (x.ndim or axis not in (0, -1)):
        axes = range(first := resolve_axis(axis, x.ndim), first + 1)

    require_real(x.rows.dtype)
    result = x.array_type._replace(is_weak=False)
    if name not in ("min", "max"):
        typed = {} if dtype is None else {"dtype": dtype}
        samples = [(x.array_type, (0, 1))]
        result = call.graph.dialect.result_type(lambda x: getattr(x, name)(1, **typed), samples)
    if x.mask is not None and 0 not in axes:
        _ = x.items
    if name in ("min", "max") and not _length(x, axes):
        ask_framework(call, (0,) * x.ndim)  # which raises in the framework's way
        raise BadValueError(f"{name} of no items has no value; check the length first")
    view = _mean(x, axes, result.dtype) if name == "mean" else _total(x, name, axes, result.dtype)
    views = [view]
    if has_indices and axis is not None:
        views.append(_first_positions(x, view, axes[0]) if axes else _zero(call.graph))
    if keeps:
        views = [_with_unit_axes(view, axes) for view in views]
    arrays = [Traced(call.graph, view, is_weak=result.is_weak) for view in views]
    return Extremes(*arrays) if arrays[1:] else arrays[0]


@traces("cumsum")
def _cumsum(call: Call, x: Traced, /, axis: Any = None, dtype: Any = None) -> Traced:
    arguments = [x, 0] if call.graph.dialect.is_torch else [x]
    result = ask_framework(call._replace(arguments=arguments, options={"dtype": dtype})).dtype
    if x.ndim != 1 or result not in INTEGERS:
        raise BadTypeError("cumsum can be traced for 1-D integers and bools; call it outside")
    resolve_axis(0 if axis is None else axis, 1)
    terms = Formulas.like(call.graph, x.items).cast(x.items, result)
    spec = ArraySpec(terms.shape, result)
    sums = call.graph.lowered([terms], spec, lambda trace, out: gpu.running_sums(trace, terms, out))
    return Traced(call.graph, sums)


def _length(x: Traced, axes: range) -> int:
    """Count the items in each total. For a selection, the host waits."""
    first = x.rows.shape[:1] if x.mask is None else (x.graph.count(x.mask)(),)
    return math.prod((*first, *x.rows.shape[1:])[axes.start : axes.stop])


def _total(x: Traced, name: str, axes: range, dtype: DType, rounds: bool = True) -> View:
    """Reduce, with a selection's other rows switched off. Narrow floats accumulate in float32."""
    formulas, operator = Formulas.like(x.graph, x.rows), _OPERATORS[name]
    terms = x.rows
    if name in ("any", "all"):
        terms = formulas.cast(terms, BOOL)
    elif not (is_narrow_float(dtype) and not rounds):
        terms = formulas.cast(terms, dtype)
    work = FLOAT32 if is_narrow_float(dtype) else UINT8 if terms.dtype == BOOL else terms.dtype
    neutral = (
        View.of_bits(name == "all", work) if name in ("any", "all") else identity(operator, work)
    )
    terms = _under(x, formulas.cast(terms, work), neutral)
    return _reduced(x.graph, terms, operator, axes, dtype if rounds else work, neutral)


def _mean(x: Traced, axes: range, dtype: DType) -> View:
    if not is_float(dtype):
        raise BadTypeError(f"mean cannot be traced with dtype {dtype}; cast the result instead")
    total = _total(x, "sum", axes, dtype, rounds=False)
    formulas = Formulas.like(x.graph, total)
    if x.mask is None:
        count: Any = _length(x, axes)
    else:  # in the same pass as the total
        ones = _under(x, Formulas.like(x.graph, x.rows).cast(1, INT64), View.of_bits(0, INT64))
        count = _reduced(x.graph, ones, "add", axes, INT64, View.of_bits(0, INT64))
    return formulas.cast(formulas.of("divide", total.dtype, total, count), dtype)


def _under(x: Traced, terms: View, neutral: View) -> View:
    if x.mask is None:
        return terms
    mask, rest = x.mask.broadcast(terms.shape, 0), neutral.broadcast(terms.shape)
    return Formulas.like(x.graph, x.rows).apply("under", mask, terms, rest)


def _reduced(
    graph: Graph, terms: View, operator: str, axes: range, dtype: DType, neutral: View
) -> View:
    if terms.size:
        return graph.total(terms, operator, axes, dtype)
    formulas = Formulas(graph, (*terms.shape[: axes.start], *terms.shape[axes.stop :]))
    return formulas.held(formulas.cast(neutral.broadcast(formulas.shape), dtype))


def _first_positions(x: Traced, extremes: View, axis: int) -> View:
    """Find where each extreme first stands. That is dropped, unless the user's code needs it."""
    graph, items = x.graph, x.rows
    formulas, length = Formulas.like(graph, items), items.shape[axis]
    best = _with_unit_axes(extremes, range(axis, axis + 1)).broadcast(items.shape)
    tests = ("equal", best), ("not_equal", items)
    wins = formulas.of(
        "bitwise_or", BOOL, *(formulas.test(o, best.dtype, items, b) for o, b in tests)
    )
    positions = graph.formula("position", [], ArraySpec((length,), INT64))
    if x.mask is not None:
        positions = _ranks(graph, x.mask)
    neutral = identity("min", INT64)
    terms = formulas.where(wins, positions.broadcast(items.shape, axis), length, INT64)
    return _reduced(graph, _under(x, terms, neutral), "min", range(axis, axis + 1), INT64, neutral)


def _zero(graph: Graph) -> View:
    return graph.copy(View.of_bits(0, INT64))


def _ranks(graph: Graph, mask: View) -> View:
    fill_value, spec = View.of_bits(0, INT64), ArraySpec(mask.shape, INT64)
    return graph.lowered([mask], spec, lambda t, out: gpu.list_ranks(t, mask, fill_value, 0, out))


def _with_unit_axes(view: View, axes: range) -> View:
    first, count = axes.start, len(axes)
    shape = (*view.shape[:first], *(1,) * count, *view.shape[first:])
    return view.with_axes(shape, (*view.strides[:first], *(0,) * count, *view.strides[first:]))
