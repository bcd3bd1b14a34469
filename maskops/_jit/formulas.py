"""Line up the operands of an elementwise function, and build formulas on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from maskops._core.dtypes import BOOL, INTEGERS, DType, is_float, is_scale, is_whole
from maskops._core.errors import BadTypeError, RefusalError, type_name
from maskops._core.limits import check_shape
from maskops._core.scalars import scalar_encoder
from maskops._core.shapes import Shape, broadcast_shapes
from maskops._core.trees import leaves_in, map_tree
from maskops._core.view import View
from maskops._jit.arrays import Traced
from maskops._jit.graph import Graph
from maskops._jit.numbers import Number, value_of
from maskops._jit.spellings import Call
from maskops._jit.tracers import is_number
from maskops._ops.inputs import ArrayType
from maskops._primitives.base import ArraySpec


class Formulas:
    """Builds formulas of one shape and layout. An operand is a view of that shape, or a scalar."""

    def __init__(self, graph: Graph, shape: Shape, order: Shape | None = None) -> None:
        self.graph, self.shape, self._order = graph, shape, order

    @staticmethod
    def like(graph: Graph, view: View) -> "Formulas":
        return Formulas(graph, view.shape, view.permutation)

    def apply(self, operator: str, *inputs: View, dtype: DType | None = None) -> View:
        """Apply an operator. By default the result has the last input's dtype."""
        dtype = dtype or inputs[-1].dtype
        if operator in ("where", "under") and dtype.itemsize > 8:
            raise BadTypeError(f"where cannot be traced for {dtype}; use maskops.masked_fill")
        if operator not in ("where", "under"):
            for own in (dtype, *(view.dtype for view in inputs)):
                require_real(own)
        return self.graph.formula(operator, inputs, ArraySpec(self.shape, dtype, self._order))

    def cast(self, operand: Any, dtype: DType) -> View:
        if type(operand) is not View:
            bits = value_of(operand)
            if operand.__class__ is not int or dtype not in INTEGERS:
                bits = self.graph.trace.compute(_bits_of, bits, dtype)
            elif not int(np.iinfo(dtype).min) <= bits <= int(np.iinfo(dtype).max):
                raise OverflowError(f"maskops.jit: {bits} is out of bounds for {dtype}")
            return self.graph.place(View.of_bits(bits, dtype), "a number").broadcast(self.shape)
        return operand if operand.dtype == dtype else self.apply("cast", operand, dtype=dtype)

    def of(self, operator: str, dtype: DType, *operands: Any) -> View:
        """Apply an operator to operands that are cast to `dtype`, for a result of that."""
        return self.apply(operator, *(self.cast(operand, dtype) for operand in operands))

    def test(self, operator: str, dtype: DType, left: Any, right: Any) -> View:
        """Compare two operands that are cast to `dtype`."""
        return self.apply(operator, self.cast(left, dtype), self.cast(right, dtype), dtype=BOOL)

    def where(self, mask: Any, chosen: Any, other: Any, dtype: DType) -> View:
        sides = self.cast(chosen, dtype), self.cast(other, dtype)
        return self.apply("where", self.cast(mask, BOOL), *sides)

    def held(self, view: View) -> View:
        """Make an array of a view that is a scalar."""
        return self.graph.copy(view, self._order) if view.immediate else view


def line_up(graph: Graph, operands: Sequence[Any]) -> tuple[Formulas, list[Any], Traced | None]:
    """Broadcast the arrays among some operands. Also gives one that is selected as the result is.

    Arithmetic on selections by one mask is done on all rows, so that the selection stays put off.
    """
    for operand in operands:
        if type(operand) is not Traced and not is_number(operand):
            raise BadTypeError(f"got a {type_name(operand)}; expected an array or a number")
    arrays = [operand for operand in operands if type(operand) is Traced]
    selected = shared_selection(arrays)
    views = [array.items if selected is None else array.rows for array in arrays]
    shapes = {f"operand {i}": view.shape for i, view in enumerate(views)}
    check_shape(shape := broadcast_shapes(**shapes) if views else (), "the result")
    whole = (view for view in views if view.shape == shape and all(view.strides))
    order = next((view.permutation for view in whole), None) if len(shape) > 1 else None
    supply = (view.broadcast(shape) for view in views)
    lined = [next(supply) if type(operand) is Traced else operand for operand in operands]
    return Formulas(graph, shape, order), lined, selected


def shared_selection(arrays: Sequence[Traced]) -> Traced | None:
    """Find a selection whose mask serves all arrays, and that broadcasting would not widen."""
    first = next((array for array in arrays if array.mask is not None), None)
    if first is None or first.mask is None:
        return None
    for array in arrays:
        if array.mask is None and array.ndim >= first.ndim:
            return None
        if array.mask is not None and not (
            array.mask.is_same(first.mask) and array.ndim == first.ndim
        ):
            return None
    rows = [array.rows.shape[array.mask is not None :] for array in arrays]
    widest = broadcast_shapes(**{f"operand {i}": row for i, row in enumerate(rows)})
    return next((a for a, row in zip(arrays, rows, strict=True) if a.mask and row == widest), None)


def ask_framework(call: Call, shape: Shape = (0,)) -> ArrayType:
    """Make the call on the framework's own arrays, for the result's dtype or for its error."""
    given = (call.arguments, call.options)
    arrays = [leaf for leaf in leaves_in(given) if type(leaf) is Traced]
    has_axes = any(array.ndim for array in arrays)  # to torch, a 0-d tensor beside one is a scalar
    samples = [(array.array_type, shape if array.ndim or not has_axes else ()) for array in arrays]

    def function(*stand_ins: Any) -> Any:
        supply = iter(stand_ins)
        arguments, options = map_tree(lambda leaf: _stand_in(leaf, supply), given)
        return call.function(*arguments, **options)

    return call.graph.dialect.result_type(function, samples or [(call.graph.subject.type, shape)])


def read_dtype(graph: Graph, dtype: Any, default: DType) -> DType:
    """Read a dtype as the framework would."""
    if dtype is None:
        return default
    method = "to" if graph.dialect.is_torch else "astype"
    sample = graph.subject.type._replace(dtype=BOOL), (0,)
    return graph.dialect.result_type(lambda x: getattr(x, method)(dtype), [sample]).dtype


def is_real(dtype: DType) -> bool:
    return is_whole(dtype) or (is_float(dtype) and not is_scale(dtype))


def require_real(dtype: DType) -> None:
    if not is_real(dtype):
        raise BadTypeError(f"arithmetic on {dtype} cannot be traced; do it outside the function")


def _stand_in(leaf: Any, arrays: Any) -> Any:
    """Give a sample for an array, and for a run-time number one that fits every dtype."""
    if type(leaf) is Traced:
        return next(arrays)
    return leaf.__class__(1) if type(leaf) is Number else leaf


def _bits_of(number: Any, dtype: DType) -> int:
    """Cast a scalar as NumPy's arithmetic does, when the program runs."""
    try:
        return scalar_encoder(dtype)(number, "a number")
    except RefusalError:
        with np.errstate(all="ignore"):
            return int.from_bytes(np.asarray(number).astype(dtype).tobytes(), "little")
