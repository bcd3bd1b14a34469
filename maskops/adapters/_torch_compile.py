"""Calls under `torch.compile`, `torch.export` and `torch.vmap`, as custom ops.

Dynamo traces `stage`, and imports this module when it first does, so eager calls never pay for it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from maskops._core.dtypes import DType
from maskops._core.errors import BadTypeError, RefusalError
from maskops._core.rank_table import PackedMask
from maskops._core.shapes import Shape, Strides
from maskops._core.trees import first_leaf, map_arrays
from maskops._core.view import Device, View
from maskops._dispatch.containers import plain_tree
from maskops._dispatch.dispatch import dispatch
from maskops._dispatch.framework import Allocator, Reading
from maskops._dispatch.registry import add_framework, framework_of
from maskops._dispatch.signature import flatten
from maskops._dispatch.staging import StagedArray, may_reuse_x, result_shapes
from maskops._ops import groups, indexing, mask_methods, masks, segments
from maskops._ops.batching import batched
from maskops._ops.operands import REQUIRES_GRAD
from maskops._ops.operation import ArrayType, Operation
from maskops.adapters import _array_like, _dynamo_invert, _torch_recipes  # noqa: F401
from maskops.adapters._numpy import NumPy
from maskops.adapters._torch import FRAMEWORK, Torch, carries_gradient, to_torch

# Saved programs hold these names and the order of each operation's arguments.
_BY_NAME = {
    item.name: item
    for module in (masks, mask_methods, indexing, groups, segments)
    for item in vars(module).values()
    if isinstance(item, Operation)
}


def stage(name: str, arguments: Sequence[Any]) -> list[Any]:
    tensors: list[torch.Tensor] = []
    integers: list[int] = []
    arguments = plain_tree(tuple(arguments))
    if not torch.compiler.is_dynamo_compiling():
        if isinstance(x := first_leaf(arguments[0]), np.ndarray) and x.ndim:
            raise BadTypeError("an argument is mapped by torch.vmap, so x must be a tensor too")
        arguments = map_arrays(_as_torch_takes_it, arguments)
    recipe = _torch_recipes.write(arguments, tensors, integers)
    if name == "nonzero":  # positions have no gradient to cut
        tensors = [tensor.detach() for tensor in tensors]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise RuntimeError(f"maskops.{name}: an argument {REQUIRES_GRAD}")
    if _offers_x(name, arguments, tensors):
        result = tensors[0].clone()  # which Inductor drops, if nothing reads x afterwards
        torch.ops.maskops.update_(name, recipe, result, tensors[1:], integers)
        return [result]
    results: list[Any] = call(name, recipe, tensors, integers)
    # The results are of x's kind; or of the source's, which follows the mask, if x is a scalar.
    subject = first_leaf(arguments[0])
    if isinstance(subject, int | float | complex) and name == "masked_scatter":
        subject = first_leaf(arguments[2])
    if isinstance(subject, PackedMask):
        subject = subject._table
    return [result.numpy() for result in results] if isinstance(subject, np.ndarray) else results


def _as_torch_takes_it(leaf: Any) -> Any:
    is_on_host = isinstance(framework_of(leaf), NumPy) and not isinstance(leaf, np.generic)
    return _array_like.FRAMEWORK.read(leaf)[1].copy() if is_on_host else leaf


def _offers_x(name: str, arguments: Sequence[Any], tensors: list[torch.Tensor]) -> bool:
    return (
        torch.compiler.is_dynamo_compiling()
        and not torch.compiler._is_exporting_flag  # Dynamo 2.11 takes `is_exporting()` as true
        and not torch._C._are_functorch_transforms_active()
        and isinstance(arguments[0], torch.Tensor)
        and may_reuse_x(name, arguments, [tensor.numel() for tensor in tensors])
    )


class _Mapped:
    """A tensor, or a NumPy array, that has vmap's axes in front."""

    def __init__(self, tensor: torch.Tensor, from_numpy: bool) -> None:
        self.tensor, self.from_numpy = tensor, from_numpy


class _MappedTorch(Torch):
    def read(self, array: _Mapped) -> Reading:
        key, *rest = super().read(array.tensor)
        return (key, array.from_numpy), *rest  # type: ignore[return-value]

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


def _run(
    name: str, recipe: str, tensors: list[Any], integers: list[int], allocator: Allocator | None
) -> list[torch.Tensor]:
    supply, is_mapped = iter(tensors), _torch_recipes.is_mapped(recipe)

    def next_array(kind: str) -> Any:
        if kind == "scalar":
            return next(supply).item()
        if is_mapped:
            return _Mapped(next(supply), kind == "numpy")
        return next(supply).numpy(force=True) if kind == "numpy" else next(supply)

    arguments, depth = _torch_recipes.read(recipe, next_array, integers)
    signature: list[Any] = [batched(_BY_NAME[name], depth)]
    values: list[Any] = []
    try:
        flatten(arguments, signature, values)
        results = dispatch(tuple(signature), values, allocator)
    except RefusalError as refusal:
        raise refusal.for_function(name) from None
    return [torch.from_numpy(out) if type(out) is np.ndarray else out for out in results]


@torch.library.custom_op("maskops::call", mutates_args=())
def call(
    name: str, recipe: str, tensors: list[torch.Tensor], integers: list[int]
) -> list[torch.Tensor]:
    return _run(name, recipe, tensors, integers, None)


def _update(
    name: str, recipe: str, x: torch.Tensor, others: list[torch.Tensor], integers: list[int]
) -> None:
    # Inductor may have dropped the clone of an x that is the values too.
    memory = x.untyped_storage().data_ptr()
    others = [t.clone() if t.untyped_storage().data_ptr() == memory else t for t in others]
    is_dense = x.is_contiguous() or torch.empty_like(x, device="meta").stride() == x.stride()
    (result,) = _run(name, recipe, [x, *others], integers, _InPlace(x) if is_dense else None)
    if result is not x:
        x.copy_(result)


def _check_update(
    name: str, recipe: str, x: torch.Tensor, others: list[torch.Tensor], integers: list[int]
) -> None:
    _shapes(name, recipe, [x, *others], integers)


def _shapes(
    name: str, recipe: str, tensors: list[torch.Tensor], integers: list[int]
) -> list[torch.Tensor]:
    supply, is_mapped = iter(tensors), _torch_recipes.is_mapped(recipe)

    def next_array(kind: str) -> Any:
        tensor = next(supply)
        if kind == "scalar":
            return 1.0  # fits any dtype; the real value is checked at each call
        array_type = FRAMEWORK.array_type((tensor.dtype, tensor.device, False))
        array_type = array_type._replace(uint8_may_be_a_mask=kind != "numpy", is_mapped=is_mapped)
        return StagedArray(array_type, tuple(tensor.shape), tensor.stride())

    arguments, depth = _torch_recipes.read(recipe, next_array, integers)
    unknown_count = torch.library.get_ctx().new_dynamic_size
    try:
        views = result_shapes(batched(_BY_NAME[name], depth), arguments, unknown_count)
    except RefusalError as refusal:
        raise refusal.for_function(name) from None
    return [*map(_fake, views)]


def _fake(view: View) -> torch.Tensor:
    dtype, device = to_torch(view.dtype), str(view.device)
    return torch.empty_strided(view.shape, view.item_strides, dtype=dtype, device=device)


def _vmap(
    _: Any, in_dims: Any, name: str, recipe: str, tensors: list[torch.Tensor], integers: list[int]
) -> tuple[list[torch.Tensor], list[int]]:
    if name != "nonzero" and any(map(carries_gradient, tensors)):
        raise RuntimeError(f"maskops.{name}: an argument {REQUIRES_GRAD}")
    pairs = zip(tensors, in_dims[2], strict=True)
    leading = [tensor[None] if dim is None else tensor.movedim(dim, 0) for tensor, dim in pairs]
    results = call(name, _torch_recipes.mapped(recipe), leading, integers)
    return results, [0] * len(results)


call.register_fake(_shapes)
call.register_vmap(_vmap)

# Only compiled graphs call this one, and `custom_op` would double its time.
torch.library.define(
    "maskops::update_",
    "(str name, str recipe, Tensor(a!) x, Tensor[] others, SymInt[] integers) -> ()",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library = torch.library.Library("maskops", "FRAGMENT")
_library.impl("update_", _update, "CompositeExplicitAutograd")
torch.library.register_fake("maskops::update_", _check_update)
