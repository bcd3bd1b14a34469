"""The containers of users' trees. Below this layer, each is a plain tuple, list or dict.

torch.compile traces this file.
"""

import dataclasses
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import NoneType
from typing import Any

import numpy as np

from maskops._core.errors import BadValueError
from maskops._core.limits import MAX_DEPTH
from maskops._core.rank_table import PackedMask
from maskops._core.trees import CONTAINERS, keys_of

Split = tuple[Any, Callable[[Any], Any]]


def split(node: Any) -> Split | None:
    """The children in a plain container, and a function from others in one to a node like this."""
    kind = type(node)
    parts: Split
    if kind in CONTAINERS:
        return node, kind
    if isinstance(node, tuple):
        return tuple(node), (lambda items: kind(*items)) if hasattr(kind, "_fields") else tuple
    if isinstance(node, list):
        return list(node), list
    if isinstance(node, Mapping):
        return dict(node), partial(_mapping_like, node)
    if isinstance(node, np.ndarray | PackedMask):
        return None
    if _is_pytree(kind):  # first, since JAX knows which of a dataclass's fields are data
        flatten = sys.modules["jax"].tree.flatten
        children, structure = flatten(node, is_leaf=lambda child: child is not node)
        parts = children, structure.unflatten
    elif dataclasses.is_dataclass(kind):
        fields = {f.name: getattr(node, f.name) for f in dataclasses.fields(node) if f.init}
        parts = fields, lambda others: dataclasses.replace(node, **others)
    else:
        return None
    return None if hasattr(node, "__dlpack__") else parts


def plain_tree(tree: Any, depth: int = 0) -> Any:
    if (parts := split(tree)) is None:
        return tree
    check_depth(depth - 1)  # the arguments are a tuple themselves
    return _map_children(lambda child: plain_tree(child, depth + 1), parts[0])


def rebuild(tree: Any, leaves: list[Any]) -> Any:
    """`tree` with its leaves replaced, in order, by the first of `leaves`. None is no leaf."""
    is_array = type(tree) is np.ndarray or hasattr(type(tree), "__dlpack__")  # Dynamo needs both
    return leaves[0] if is_array else _rebuild(iter(leaves), tree)


def check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise BadValueError(f"an argument is nested more than {MAX_DEPTH} deep")


def _rebuild(leaves: Iterator[Any], tree: Any) -> Any:
    if (parts := split(tree)) is None:
        return None if tree is None else next(leaves)
    return parts[1](_map_children(partial(_rebuild, leaves), parts[0]))


def _map_children(function: Callable[[Any], Any], plain: Any) -> Any:
    children = [function(plain[key]) for key in keys_of(plain)]
    return dict(zip(plain, children, strict=True)) if type(plain) is dict else type(plain)(children)


def _mapping_like(node: Any, items: dict[Any, Any]) -> Any:
    """A plain dict, if the class cannot be made from one."""
    try:
        first = [node.default_factory] if isinstance(node, defaultdict) else []
        made = type(node)(*first, items)
    except TypeError:
        return items
    return made if list(made) == list(items) else items


def _is_pytree(kind: type) -> bool:
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax is None or (torch is not None and torch.compiler.is_dynamo_compiling()):
        return False
    return kind is not NoneType and bool(jax.tree_util.is_tree_node(kind))
