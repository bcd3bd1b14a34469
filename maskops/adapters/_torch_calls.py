"""What maskops' torch ops do with a recipe and its tensors: run the call, or give its shapes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from maskops._core.dtypes import DType
from maskops._core.errors import RefusalError
from maskops._core.shapes import Shape, Strides, dense_strides
from maskops._core.view import META, Device
from maskops._dispatch.dispatch import call, dispatch
from maskops._dispatch.framework import Reading
from maskops._dispatch.reader import Reader
from maskops._dispatch.registry import add_framework
from maskops._dispatch.signature import split_call
from maskops._dispatch.staging import Outline, StagedArray, may_reuse_x, outline
from maskops._ops.inputs import ArrayType
from maskops._ops.operation import variant_of
from maskops._symbolic.unknown import Unknown, is_unknown
from maskops.adapters import _torch_formats
from maskops.adapters._torch import FRAMEWORK, Torch, to_torch


class _Mapped:
    """A tensor, or a NumPy array, that has vmap's axes in front."""

    def __init__(self, tensor: torch.Tensor, from_numpy: bool) -> None:
        self.tensor, self.from_numpy = tensor, from_numpy


class _MappedTorch(Torch):
    def read(self, array: _Mapped, reader: Reader) -> Reading:
        key, *rest = super().read(array.tensor, reader)
        return (key, reader.known(array.from_numpy)), *rest  # type: ignore[return-value]

    def array_type(self, key: Any) -> ArrayType:
        return super().array_type(key[0])._replace(is_mapped=True, uint8_may_be_a_mask=not key[1])


add_framework(_Mapped, _MappedTorch())


class _InPlace(Torch):
    def __init__(self, x: torch.Tensor) -> None:
        self._x = x

    def empty(
        self, shape: Shape, strides: Strides, dtype: DType, order: Shape | None, device: Device
    ) -> tuple[Any, int]:
        return self._x, self._x.data_ptr()

    def scratch(self, nbytes: int, stream: int, device: Device) -> tuple[Any, int]:
        return FRAMEWORK.scratch(nbytes, stream, device)


def run(
    name: str,
    recipe: str,
    tensors: list[Any],
    integers: list[int],
    allocator: _InPlace | None = None,
) -> list[torch.Tensor]:
    """Make the call. With an allocator, its result has x's memory."""
    operation, (build, kinds, depth, _) = _torch_formats.read(name, recipe)
    if depth or kinds.count("tensor") < len(kinds):
        tensors = [*map(partial(_operand, depth), kinds, tensors)]
    if depth or allocator:
        operation = variant_of(operation, depth, allocator is not None)
    arguments = build(tensors, integers)
    try:
        if allocator is None:
            results = call(operation, arguments)
        else:
            results = dispatch(*split_call(operation, arguments), allocator)
    except RefusalError as refusal:
        raise refusal.for_function(name) from None
    if results and type(results[0]) is np.ndarray:
        return [*map(torch.from_numpy, results)]
    return results or _no_results()


def _operand(depth: int, kind: str, tensor: torch.Tensor) -> Any:
    if kind == "scalar":
        return tensor.item()
    if depth:
        return _Mapped(tensor, kind == "numpy")
    return tensor.numpy(force=True) if kind == "numpy" else tensor


def run_in_place(
    name: str, recipe: str, x: torch.Tensor, others: list[torch.Tensor], integers: list[int]
) -> None:
    memory = x.untyped_storage().data_ptr()  # x may be the values too
    others = [t.clone() if t.untyped_storage().data_ptr() == memory else t for t in others]
    is_dense = x.is_contiguous() or torch.empty_like(x, device="meta").stride() == x.stride()
    (result,) = run(name, recipe, [x, *others], integers, _InPlace(x) if is_dense else None)
    if result is not x:
        x.copy_(result)


def examine(
    name: str, recipe: str, tensors: list[torch.Tensor], integers: list[int]
) -> tuple[Outline, Any]:
    """Give the call's outline, and its arguments with a stand-in for each tensor."""
    operation, (build, kinds, depth, _) = _torch_formats.read(name, recipe)
    wrap = _wrapper()

    def stand_in(kind: str, tensor: torch.Tensor) -> Any:
        if kind == "scalar":
            return 1.0  # fits any dtype; the real value is checked at each call
        is_meta = tensor.device.type == "meta"
        own = FRAMEWORK.array_type(
            (tensor.dtype, torch.device("cpu") if is_meta else tensor.device, False)
        )
        array_type = own._replace(
            device=META if is_meta else own.device,
            uint8_may_be_a_mask=kind != "numpy",
            may_be_an_option=has_data,
            is_mapped=depth > 0,
        )
        return StagedArray(array_type, tuple(map(wrap, tensor.shape)), _strides_of(tensor))

    has_data = all(tensor.device.type != "meta" for tensor in tensors)
    try:
        arguments = build([*map(stand_in, kinds, tensors)], [*map(wrap, integers)])
        found = outline(variant_of(operation, depth), arguments, allows_unknown_shapes=has_data)
    except RefusalError as refusal:
        raise refusal.for_function(name) from None
    return found, arguments


def is_worth_reusing_x(name: str, recipe: str, arguments: Any, tensors: list[torch.Tensor]) -> bool:
    """Tell whether to update in place. This ties a graph to some sizes, so export must not ask."""
    sizes = [tensor.numel() for tensor in tensors]
    if _torch_formats.read(name, recipe)[1].depth or free_unbacked_symbols(sizes):
        return False
    return may_reuse_x(name, arguments, sizes)


def fake_results(
    name: str, recipe: str, tensors: list[torch.Tensor], integers: list[int]
) -> list[torch.Tensor]:
    def symbol_for(extent: Any) -> Any:
        if is_unknown(extent) and extent.symbol is None:
            extent.symbol = torch.library.get_ctx().new_dynamic_size()
        return extent.symbol if is_unknown(extent) else extent

    found, fakes = examine(name, recipe, tensors, integers)[0], []
    for extents, dtype, order in found.results:
        shape, where = tuple(map(symbol_for, extents)), str(found.device)
        strides = dense_strides(shape, order)
        fakes.append(torch.empty_strided(shape, strides, dtype=to_torch(dtype), device=where))
    return fakes or _no_results()


def _no_results() -> list[torch.Tensor]:
    """Stand in for an empty list, with which a saved program could not be loaded."""
    return [torch.zeros((), device="cpu")]


def _wrapper() -> Callable[[Any], Any]:
    """Make a function that turns a size from the data into an `Unknown`, one for each symbol."""
    made: dict[str, Unknown] = {}
    return lambda n: made.setdefault(str(n), Unknown(n)) if free_unbacked_symbols(n) else n


def _strides_of(tensor: torch.Tensor) -> Strides:
    """Give strides in the tensor's order, which is all that a result's layout depends on."""
    if not free_unbacked_symbols(strides := tensor.stride()):
        return strides
    expressions: list[Any] = [n.node.expr if isinstance(n, torch.SymInt) else n for n in strides]
    large = {symbol: 2**20 for n in expressions for symbol in getattr(n, "free_symbols", ())}
    return tuple(n if type(n) is int else int(n.subs(large)) for n in expressions)
