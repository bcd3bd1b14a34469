"""Calls under `torch.compile` and `torch.export`: one custom op, and a recipe for each call.

Dynamo traces `stage`, and imports this module when it first does, so eager calls never pay for it.
"""

import ast
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from maskops._core.errors import RefusalError
from maskops._core.rank_table import PackedMask
from maskops._core.trees import first_leaf
from maskops._core.view import View
from maskops._dispatch.containers import plain_tree
from maskops._dispatch.dispatch import dispatch
from maskops._dispatch.signature import flatten
from maskops._dispatch.staging import StagedArray, result_shapes
from maskops._ops import indexing, mask_methods, masks
from maskops._ops.operands import REQUIRES_GRAD
from maskops._ops.operation import Operation
from maskops.adapters._numpy import check_subclass
from maskops.adapters._torch import FRAMEWORK, to_torch

# Saved programs hold these names, the recipes' words, and the order of each operation's arguments.
_BY_NAME = {
    item.name: item
    for module in (masks, mask_methods, indexing)
    for item in vars(module).values()
    if isinstance(item, Operation)
}


def stage(name: str, arguments: Sequence[Any]) -> list[Any]:
    tensors: list[torch.Tensor] = []
    integers: list[int] = []
    arguments = plain_tree(tuple(arguments))
    recipe = _write(arguments, tensors, integers)
    if name == "nonzero":  # positions have no gradient to cut
        tensors = [tensor.detach() for tensor in tensors]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise RuntimeError(f"maskops.{name}: an argument {REQUIRES_GRAD}")
    results: list[Any] = call(name, recipe, tensors, integers)
    # The results are of x's kind; or of the source's, which follows the mask, if x is a scalar.
    subject = first_leaf(arguments[0])
    if isinstance(subject, int | float | complex) and name == "masked_scatter":
        subject = first_leaf(arguments[2])
    if isinstance(subject, PackedMask):
        subject = subject._table
    return [result.numpy() for result in results] if isinstance(subject, np.ndarray) else results


def _write(value: Any, tensors: list[torch.Tensor], integers: list[Any]) -> str:
    """A Python literal for `_read`. Tensors and integers, which may be symbolic, go beside it."""
    if isinstance(value, torch.Tensor | np.ndarray):
        if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
            check_subclass(value)
        tensors.append(torch.as_tensor(value))
        return "('tensor',)" if isinstance(value, torch.Tensor) else "('numpy',)"
    if value is None or isinstance(value, bool | str):
        return f"('literal', {value!r})"
    if isinstance(value, int | torch.SymInt):
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            return f"('literal', {value!r})"
        integers.append(value)
        return "('integer',)"
    if isinstance(value, float | complex):
        return f"('{'float' if isinstance(value, float) else 'complex'}', '{value!r}')"
    if value is ...:
        return "('literal', ...)"
    if isinstance(value, PackedMask):
        kind, items = "snapshot", [value._table, value._shape, value._offset]
    elif isinstance(value, slice):
        kind, items = "slice", [value.start, value.stop, value.step]
    elif isinstance(value, dict):
        kind, items = "dict", list(value.items())
    elif isinstance(value, tuple | list | range):
        kind, items = "tuple" if isinstance(value, tuple) else "list", list(value)
    else:
        raise TypeError(f"maskops cannot pass a {type(value)} through torch.compile; use a tensor")
    return f"('{kind}', " + ", ".join([_write(item, tensors, integers) for item in items]) + ")"


def _read(node: tuple[Any, ...], next_array: Callable[[bool], Any], integers: Any) -> Any:
    kind, *parts = node
    if kind in ("tensor", "numpy", "integer"):
        return next_array(kind == "numpy") if kind != "integer" else next(integers)
    if kind in _FROM_TEXT:
        return _FROM_TEXT[kind](parts[0])
    return _FROM_ITEMS[kind]([_read(part, next_array, integers) for part in parts])


_FROM_TEXT: dict[str, Any] = {"literal": lambda value: value, "float": float, "complex": complex}
_FROM_ITEMS: dict[str, Any] = {
    "snapshot": lambda items: PackedMask(*items),
    "slice": lambda items: slice(*items),
    "dict": dict,
    "tuple": tuple,
    "list": list,
}
_parse = lru_cache(maxsize=2048)(ast.literal_eval)


@torch.library.custom_op("maskops::call", mutates_args=())
def call(
    name: str, recipe: str, tensors: list[torch.Tensor], integers: list[int]
) -> list[torch.Tensor]:
    supply = iter(tensors)

    def next_array(from_numpy: bool) -> Any:
        return next(supply).numpy(force=True) if from_numpy else next(supply)

    signature: list[Any] = [_BY_NAME[name]]
    values: list[Any] = []
    try:
        flatten(_read(_parse(recipe), next_array, iter(integers)), signature, values)
        return list(map(FRAMEWORK.export, dispatch(tuple(signature), values)))
    except RefusalError as refusal:
        raise refusal.for_function(name) from None


@call.register_fake
def _shapes(
    name: str, recipe: str, tensors: list[torch.Tensor], integers: list[int]
) -> list[torch.Tensor]:
    supply = iter(tensors)

    def next_array(from_numpy: bool) -> StagedArray:
        tensor = next(supply)
        array_type = FRAMEWORK.array_type((tensor.dtype, tensor.device, False))
        array_type = array_type._replace(uint8_may_be_a_mask=not from_numpy)
        return StagedArray(array_type, tuple(tensor.shape), tensor.stride())

    try:
        arguments = _read(_parse(recipe), next_array, iter(integers))
        views = result_shapes(_BY_NAME[name], arguments, torch.library.get_ctx().new_dynamic_size)
    except RefusalError as refusal:
        raise refusal.for_function(name) from None
    return [*map(_fake, views)]


def _fake(view: View) -> torch.Tensor:
    dtype, device = to_torch(view.dtype), str(view.device)
    return torch.empty_strided(view.shape, view.item_strides, dtype=dtype, device=device)
