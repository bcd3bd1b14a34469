"""The containers of users' trees. Below this layer, each is a plain tuple, list or dict.

torch.compile traces this file.
"""

import dataclasses
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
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
    if not issubclass(kind, CONTAINERS) and _is_leaf(node):
        return None
    if isinstance(node, tuple) and hasattr(kind, "_fields"):
        return tuple(node), lambda items: kind(*items)
    if kind not in (OrderedDict, defaultdict) and _is_pytree(kind):  # JAX knows what else it holds
        flatten = sys.modules["jax"].tree.flatten
        children, structure = flatten(node, is_leaf=lambda child: child is not node)
        parts = children, structure.unflatten
    elif isinstance(node, tuple | list):
        plain = tuple if isinstance(node, tuple) else list
        return plain(node), plain
    elif isinstance(node, Mapping):
        return dict(node), partial(_mapping_like, node)
    elif dataclasses.is_dataclass(kind):
        parts = _fields_of(node), partial(_dataclass_like, node)
    else:
        return None
    return None if hasattr(kind, "__array__") else parts


def plain_tree(tree: Any, depth: int = 0) -> Any:
    if (parts := split(tree)) is None:
        return tree
    check_depth(depth - 1)  # the arguments are a tuple themselves
    return _map_children(lambda child: plain_tree(child, depth + 1), parts[0])


def rebuild(tree: Any, leaves: list[Any]) -> Any:
    """`tree` with its leaves replaced, in order, by the first of `leaves`. None is no leaf."""
    kind = type(tree)  # Dynamo cannot ask the first kinds for an attribute
    if kind is np.ndarray or (not issubclass(kind, CONTAINERS) and hasattr(kind, "__dlpack__")):
        return leaves[0]
    if kind in (list, tuple) and len(tree) <= len(leaves):  # a table's columns, perhaps
        array_kind = type(leaves[0])
        if all([type(child) is array_kind for child in tree]):  # noqa: C419
            return kind(leaves[: len(tree)])
    return _rebuild(iter(leaves), tree)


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
    """A plain dict, unless the class can be made from one."""
    kind = type(node)
    if kind is defaultdict:
        return defaultdict(node.default_factory, items)
    if isinstance(node, dict):
        return kind(items) if kind is OrderedDict or "__init__" not in _own_names(kind) else items
    try:
        made = kind(items)
    except (TypeError, ValueError, AttributeError):
        return items
    is_same = list(made) == list(items) and all(made[key] is items[key] for key in items)
    return made if is_same else items


def _own_names(kind: type) -> list[str]:
    return [name for base in kind.__mro__ if base.__module__ != "builtins" for name in vars(base)]


def _fields_of(node: Any) -> dict[str, Any]:
    """Without those that the class derives, unless they are arrays."""
    fields = [(field, getattr(node, field.name, None)) for field in dataclasses.fields(node)]
    return {f.name: item for f, item in fields if f.init or _is_array(type(item))}


def _is_array(kind: type) -> bool:
    return hasattr(kind, "__dlpack__") or hasattr(kind, "__dask_graph__")


def _dataclass_like(node: Any, items: dict[str, Any]) -> Any:
    given = {field.name: items[field.name] for field in dataclasses.fields(node) if field.init}
    made = dataclasses.replace(node, **given)
    for name, item in items.items():
        if getattr(made, name, None) is not item:  # `__post_init__` has been through it before
            object.__setattr__(made, name, item)
    return made


def _is_leaf(node: Any) -> bool:
    """Settled early, since Dynamo cannot ask these for an attribute."""
    simple = isinstance(node, np.ndarray | PackedMask | slice | range | str | int | float | complex)
    return simple or node is None or node is ... or hasattr(type(node), "__dlpack__")


def _is_pytree(kind: type) -> bool:
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax is None or (torch is not None and torch.compiler.is_dynamo_compiling()):
        return False
    return bool(jax.tree_util.is_tree_node(kind))
