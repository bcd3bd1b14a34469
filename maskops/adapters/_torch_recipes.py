"""A call's arguments as those of a torch op: a recipe, tensors and integers.

Saved programs hold recipes, so their words never change. Dynamo traces `write_call`.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import has_static_value

from maskops._core.rank_table import PackedMask
from maskops.adapters._numpy import check_subclass

# From "tensor", "numpy" or "scalar", which is a Python float in a 0-d tensor, to the argument.
NextArray = Callable[[str], Any]
_Reader = Callable[[NextArray, Iterator[int]], Any]

_FROM_TEXT: dict[str, Any] = {"literal": lambda value: value, "float": float, "complex": complex}
_FROM_ITEMS: dict[str, Any] = {
    "snapshot": lambda items: PackedMask(*items),
    "slice": lambda items: slice(*items),
    "dict": dict,
    "tuple": tuple,
    "list": list,
}


def write_call(arguments: dict[str, Any], tensors: list[torch.Tensor], integers: list[Any]) -> str:
    """Write a Python literal for `read`. Tensors and integers, perhaps symbolic, go beside it."""
    names = " ".join(list(arguments))
    items = [_write(value, tensors, integers) for value in arguments.values()]
    return f"('named', '{names}', " + ", ".join(items) + ")"


def _write(value: Any, tensors: list[torch.Tensor], integers: list[Any]) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, torch.Tensor | np.ndarray):
        if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
            check_subclass(value)
        tensors.append(torch.as_tensor(value))
        return "('tensor',)" if isinstance(value, torch.Tensor) else "('numpy',)"
    if isinstance(value, NoneType | bool | str):  # `is` would tie a graph to a slice's bounds
        return f"('literal', {value!r})"
    if isinstance(value, int | torch.SymInt):
        if isinstance(value, int) and has_static_value(value) and not -(2**63) <= value < 2**63:
            return f"('literal', {value!r})"
        integers.append(value)
        return "('integer',)"
    if isinstance(value, float | torch.SymFloat) and not has_static_value(value):
        tensors.append(torch.ones((), dtype=torch.float64, device="cpu") * value)  # type: ignore[operator]
        return "('scalar',)"
    if isinstance(value, float | complex):
        return f"('{'float' if isinstance(value, float) else 'complex'}', '{value!r}')"
    if isinstance(value, EllipsisType):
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


def mapped(recipe: str) -> str:
    """The same call under one more vmap."""
    return f"('vmap', {recipe})"


def is_mapped(recipe: str) -> bool:
    return _parse(recipe)[1] > 0


def has_varying_float(recipe: str) -> bool:
    return "('scalar',)" in recipe


def read(recipe: str, next_array: NextArray, integers: Sequence[int]) -> tuple[Any, int]:
    """Give the arguments, by name or else in a tuple, and the depth of vmap."""
    reader, depth = _parse(recipe)
    return reader(next_array, iter(integers)), depth


@lru_cache(maxsize=2048)
def _parse(recipe: str) -> tuple[_Reader, int]:
    node, depth = ast.literal_eval(recipe), 0
    while node[0] == "vmap":
        node, depth = node[1], depth + 1
    if node[0] != "named":
        return _reader_for(node), depth
    names, items = node[1].split(), _reader_for(("list", *node[2:]))
    return lambda *supplies: dict(zip(names, items(*supplies), strict=True)), depth


def _reader_for(node: tuple[Any, ...]) -> _Reader:
    kind, *parts = node
    if kind == "integer":
        return lambda _, integers: next(integers)
    if kind not in _FROM_ITEMS:
        return lambda next_array, _: next_array(kind)
    make = _FROM_ITEMS[kind]
    fixed = [_FROM_TEXT[part[0]](part[1]) if part[0] in _FROM_TEXT else None for part in parts]
    readers = [(i, _reader_for(part)) for i, part in enumerate(parts) if part[0] not in _FROM_TEXT]

    def read_items(next_array: NextArray, integers: Iterator[int]) -> Any:
        items = fixed.copy()
        for place, reader in readers:
            items[place] = reader(next_array, integers)
        return make(items)

    return read_items
