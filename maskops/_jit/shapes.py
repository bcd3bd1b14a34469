"""Functions that rearrange an array's axes, join arrays, or make new ones."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from maskops._core.dtypes import BOOL, INT64, INTEGERS, DType
from maskops._core.errors import BadTypeError, BadValueError, type_name
from maskops._core.limits import check_shape
from maskops._core.scalars import scalar_encoder
from maskops._core.shapes import (
    Shape,
    broadcasts_to,
    classified,
    dense_strides,
    is_contiguous,
    resolve_axis,
)
from maskops._core.view import View
from maskops._jit.arrays import Traced
from maskops._jit.formulas import Formulas, line_up, read_dtype
from maskops._jit.graph import Graph
from maskops._jit.intake import is_static
from maskops._jit.numbers import value_of
from maskops._jit.spellings import Call, canonical, traces
from maskops._jit.tracers import is_number
from maskops._primitives.base import ArraySpec, gpu
from maskops._program.trace import Trace
from maskops._symbolic.integers import Symbol, ceil_div, maximum

_PIECES_PER_LAUNCH = 8


def reshaped(graph: Graph, view: View, shape: Shape) -> View:
    """View the items in another shape. If that takes a copy, it is a formula."""
    if len(shape) == len(view.shape) and shape == view.shape:
        return view
    if not is_contiguous(view.shape, view.item_strides):
        view = graph.copy(view)
    return view.with_axes(shape, dense_strides(shape, None, view.dtype.itemsize))


@traces("reshape")
def _reshape(call: Call, x: Traced, /, *given: Any, shape: Any = None, order: str = "C") -> Traced:
    if given and isinstance(given[-1], str):
        given, order = given[:-1], given[-1]
    _require_row_major(order)
    has_dtype = not call.graph.dialect.is_torch or any(map(is_static, map(type, given)))
    if call.name == "view" and has_dtype:
        raise BadTypeError("a view as another dtype cannot be traced; make it outside the function")
    extents = _extents(call.graph, (given[0] if len(given) == 1 else given) if given else shape)
    size, free = x.items.size, [axis for axis, extent in enumerate(extents) if extent < 0]
    known = math.prod(extent for axis, extent in enumerate(extents) if axis not in free)
    if len(free) == 1 and known > 0:
        extents[free.pop()] = size // known
    if free or math.prod(extents) != size:
        raise BadValueError(f"cannot reshape an array of shape {x.items.shape} to {tuple(extents)}")
    return _like(x, reshaped(call.graph, x.items, _checked(extents)))


@traces("ravel")
def _ravel(call: Call, x: Traced, /, order: Any = "C") -> Traced:
    if not isinstance(order, str):
        raise BadTypeError("flatten can be traced only for all axes; use reshape")
    _require_row_major(order)
    return x if x.ndim == 1 else _like(x, reshaped(call.graph, x.items, _checked([x.items.size])))


@traces("T")
def _transpose(_: Call, x: Traced, /) -> Traced:
    return x if x.ndim < 2 else _like(x, x.items.permuted(tuple(range(x.ndim))[::-1]))


@traces("copy")
def _copy(_: Call, x: Traced, /) -> Traced:
    return x  # nothing writes to an array, and a result never shares memory


@traces("expand_dims")
def _expand_dims(_: Call, x: Traced, /, axis: Any) -> Traced:
    if isinstance(axis, tuple | list):
        raise BadTypeError("expand_dims can be traced for one axis; index with None for several")
    result: Traced = x[(*[slice(None)] * resolve_axis(axis, x.ndim + 1), None)]
    return result


@traces("broadcast_to")
def _broadcast_to(call: Call, x: Traced, /, *given: Any, shape: Any = None) -> Traced:
    extents = _extents(call.graph, (given[0] if len(given) == 1 else given) if given else shape)
    for axis in range(-min(x.ndim, len(extents)) if call.graph.dialect.is_torch else 0, 0):
        extents[axis] = x.items.shape[axis] if extents[axis] == -1 else extents[axis]
    if not broadcasts_to(x.items.shape, target := _checked(extents)):
        raise BadValueError(f"an array of shape {x.items.shape} does not broadcast to {target}")
    return _like(x, x.items.broadcast(target))


@traces("concat", "stack")
def _join(call: Call, arrays: Sequence[Traced], /, axis: int = 0) -> Traced:
    graph, arrays = call.graph, [*arrays]
    if not all(type(array) is Traced for array in arrays):
        raise BadTypeError(f"{call.name} takes only arrays; make one of a number with full_like")
    dtype = arrays[0].rows.dtype
    if any(array.rows.dtype != dtype for array in arrays):
        samples = [(array.array_type, (0,)) for array in arrays]
        dtype = graph.dialect.result_type(lambda *own: call.function(own), samples).dtype
    if call.options.get("axis", axis) is None:
        arrays, axis = [array.ravel() for array in arrays], 0
    elif call.name == "stack":
        arrays = [_expand_dims(call, array, axis) for array in arrays]
    elif graph.dialect.is_torch and any(array.ndim > 1 for array in arrays):
        arrays = [array for array in arrays if array.items.shape != (0,)]  # torch skips those
    if not arrays[0].ndim:
        raise BadValueError("0-d arrays cannot be concatenated; use stack")
    axis = resolve_axis(axis, arrays[0].ndim)
    pieces = [Formulas(graph, array.items.shape).cast(array.items, dtype) for array in arrays]
    for piece in pieces:
        first = pieces[0]
        if (
            len(piece.shape) != len(first.shape)
            or piece.along(axis, 1).shape != first.along(axis, 1).shape
        ):
            raise BadValueError(f"cannot join arrays of shapes {first.shape} and {piece.shape}")
    *starts, length = itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0)

    def lowering(trace: Trace, out: View) -> None:
        step = out.strides[axis]
        pairs = [
            (piece, out.with_axes(piece.shape, out.strides, start * step))
            for piece, start in zip(pieces, starts, strict=True)
        ]
        if dtype.itemsize > 8:
            for piece, window in pairs:
                gpu.copy(trace, piece, window)
            return
        # A stack's pieces may interleave, and in one launch they fill each sector at once.
        launches = _in_batches([pair for pair in pairs if pair[0].size > 1], call.name == "stack")
        singles = _in_batches([pair for pair in pairs if pair[0].size == 1], True)
        for copies in launches:
            gpu.store(trace, copies, singles.pop() if singles else ())
        for copies in singles:
            gpu.store(trace, copies)

    spec = ArraySpec(pieces[0].along(axis, classified(length)).shape, dtype)
    return Traced(graph, graph.lowered(pieces, spec, lowering))


def _in_batches(pieces: list[Any], share_launches: bool) -> list[list[Any]]:
    count = _PIECES_PER_LAUNCH if share_launches else 1
    return [pieces[first : first + count] for first in range(0, len(pieces), count)]


@traces("zeros_like")
def _constant_like(call: Call, x: Traced, /, dtype: Any = None, **options: Any) -> Traced:
    result: Traced = _full_like(call, x, int(call.name == "ones_like"), dtype, **options)
    return result


@traces("full_like")
def _full_like(
    call: Call, x: Traced, /, fill_value: Any, dtype: Any = None, **options: Any
) -> Traced:
    own, shape = read_dtype(call.graph, dtype, x.rows.dtype), options.pop("shape", None)
    _require_defaults(call, options)
    if shape is not None:
        return _filled(call.graph, shape, fill_value, own)
    if type(fill_value) is Traced:
        return _filled(call.graph, x.shape, fill_value, own)
    formulas, _, selected = line_up(call.graph, [x, fill_value])
    return Traced(call.graph, _full(formulas, fill_value, own), selected)


@traces("zeros", "full")
def _new(call: Call, *given: Any, **options: Any) -> Traced:
    """Trace torch's `new_zeros` and its kin, and NumPy's `zeros(like=)` and its."""
    is_method, is_full = call.name.startswith("new_"), canonical(call.name) == "full"
    if not is_method and call.graph.dialect.is_torch:
        raise BadTypeError(f"torch.{call.name} cannot be traced; use x.new_{call.name}")
    rest = [*given[is_method:]]
    if is_method and not is_full and len(rest) > 1:
        rest = [rest]
    options |= zip(["shape", *["fill_value"] * is_full, "dtype", "order"], rest, strict=False)
    value = options.pop("fill_value", int("ones" in call.name))
    default = given[0].rows.dtype if is_method else _default_dtype(call, value if is_full else 1.0)
    shape, dtype = options.pop("shape"), read_dtype(call.graph, options.pop("dtype", None), default)
    _require_defaults(call, options)
    return _filled(call.graph, shape, value, dtype)


@traces("arange")
def _arange(
    call: Call,
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    dtype: Any = None,
    device: Any = None,
) -> Traced:
    graph = call.graph
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    if not all(isinstance(bound, int | np.integer) for bound in (start, stop, step)):
        raise BadTypeError("arange can be traced for integers; scale its result")
    empty = [bound.__class__(n) for bound, n in ((start, 0), (stop, 0), (step, 1))]
    options = {"dtype": dtype, "device": device} if graph.dialect.is_torch else {"dtype": dtype}
    sample = [(graph.subject.type, (0,))]
    own = graph.dialect.result_type(lambda _: call.function(*empty, **options), sample).dtype
    start, stop, step = _extents(graph, (start, stop, step))
    distance, stride = (stop - start, step) if step > 0 else (start - stop, -step)
    if stride == 0:
        raise BadValueError("arange has a step of 0")
    formulas = Formulas(graph, _checked([maximum(ceil_div(distance, stride), 0)]))
    values = graph.formula("position", [], ArraySpec(formulas.shape, INT64))
    for operator, number, neutral in (("multiply", step, 1), ("add", start, 0)):
        if type(number) is Symbol or number != neutral:
            values = formulas.of(operator, INT64, values, number)
    return Traced(graph, formulas.cast(values, own))


def _filled(graph: Graph, shape: Any, value: Any, dtype: DType) -> Traced:
    formulas = Formulas(graph, _checked(_extents(graph, shape)))
    if type(value) is Traced:
        if not broadcasts_to(value.items.shape, formulas.shape):
            raise BadValueError(f"fill_value of shape {value.items.shape} does not broadcast")
        value = value.items.broadcast(formulas.shape)
    elif not is_number(value):
        raise BadTypeError(f"fill_value is a {type_name(value)}; expected a number or an array")
    return Traced(graph, _full(formulas, value, dtype))


def _full(formulas: Formulas, value: Any, dtype: DType) -> View:
    if formulas.graph.dialect.is_torch and isinstance(value, float) and dtype != BOOL:
        formulas.graph.trace.compute(_require_fit, value_of(value), dtype)
    return formulas.held(formulas.cast(value, dtype))


def _require_fit(value: float, dtype: DType) -> None:
    """Refuse what overflows, as torch does. It cuts off a fraction."""
    is_cut = dtype in INTEGERS and math.isfinite(value)
    scalar_encoder(dtype)(int(value) if is_cut else value, "fill_value")


def _default_dtype(call: Call, value: Any) -> DType:
    if type(value) is Traced:
        return value.rows.dtype
    return read_dtype(call.graph, value.__class__, INT64)


def _extents(graph: Graph, shape: Any) -> list[Any]:
    extents = []
    for extent in shape if isinstance(shape, tuple | list) else [shape]:
        if type(extent) is Traced or isinstance(extent, float) or not hasattr(extent, "__index__"):
            raise BadTypeError(f"a shape holds a {type_name(extent)}; expected integers")
        value = value_of(extent)
        extents.append(value if type(value) is Symbol else graph.trace.compute(int, value))
    return extents


def _checked(extents: Sequence[int]) -> Shape:
    if any(extent < 0 for extent in extents):
        raise BadValueError(f"the shape {tuple(extents)} has a negative length")
    check_shape(shape := tuple(map(classified, extents)), "the result")
    return shape


def _like(x: Traced, view: View) -> Traced:
    return Traced(x.graph, view, is_weak=x.is_weak)


def _require_row_major(order: Any) -> None:
    if order != "C":
        raise BadTypeError(f"only row-major order can be traced, got {order!r}; use .T")


def _require_defaults(call: Call, options: dict[str, Any]) -> None:
    """Refuse what would change more than a new array's layout."""
    options.pop("order", None)
    if "device" in options:
        own = call.graph.dialect.own_device(call.graph.subject.type)
        if str(options["device"]) in (str(own), str(own).partition(":")[0]):
            del options["device"]
    if options:
        raise BadTypeError(f"{call.name} cannot be traced with this {min(options)}=; leave it out")
