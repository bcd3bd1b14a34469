"""A call's arguments as those of a torch op: a recipe, tensors and integers.

Saved programs hold recipes, so their words never change. Dynamo traces `write_call`.
"""

import ast
import itertools
from collections.abc import Callable, Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import has_static_value

from maskops._core.rank_table import PackedMask
from maskops._program.source import Source
from maskops.adapters._numpy import check_subclass

_FROM_TEXT: dict[str, Any] = {"literal": lambda value: value, "float": float, "complex": complex}
_FROM_ITEMS: dict[str, Any] = {
    "snapshot": lambda items: PackedMask(*items),
    "slice": lambda items: slice(*items),
    "dict": dict,
    "tuple": tuple,
    "list": list,
}


def write_call(arguments: dict[str, Any], tensors: list[torch.Tensor], integers: list[Any]) -> str:
    """Write a Python literal for `parse`. Tensors and integers, perhaps symbolic, go beside it."""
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
    """Put the call under one more vmap."""
    return f"('vmap', {recipe})"


def has_varying_float(recipe: str) -> bool:
    return "('scalar',)" in recipe


class Recipe(NamedTuple):
    """A recipe that has been parsed."""

    # From what the tensors and the integers stand for, to the arguments: by name, or in a tuple.
    build: Callable[[Sequence[Any], Sequence[int]], Any]
    kinds: Sequence[str]  # of the tensors: "tensor", "numpy", or "scalar" for a Python float
    depth: int  # of vmap
    has_names: bool


def parse(recipe: str) -> Recipe:
    node, depth = ast.literal_eval(recipe), 0
    while node[0] == "vmap":
        node, depth = node[1], depth + 1
    source, kinds, integers = Source(), list[str](), itertools.count()

    def text_of(kind: str, *parts: Any) -> str:
        if kind == "integer":
            return f"integers[{next(integers)}]"
        if kind == "named":
            pairs = zip(parts[0].split(), parts[1:], strict=True)
            items = (f"{source.constant(name)}: {text_of(*part)}" for name, part in pairs)
            return f"{{{', '.join(items)}}}"
        if kind in _FROM_TEXT:
            return source.constant(_FROM_TEXT[kind](*parts))
        if kind in _FROM_ITEMS:
            items = (text_of(*part) for part in parts)
            return source.let(f"{source.constant(_FROM_ITEMS[kind])}([{', '.join(items)}])")
        kinds.append(kind)
        return f"arrays[{len(kinds) - 1}]"

    source.lines.append(f"return {text_of(*node)}")
    return Recipe(source.compile(["arrays", "integers"]), kinds, depth, node[0] == "named")
