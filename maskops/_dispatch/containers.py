"""The containers of users' trees. Below this layer, each is a plain tuple, list or dict.

torch.compile traces this file.
"""

import dataclasses
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from maskops._core.errors import BadValueError
from maskops._core.limits import check_depth
from maskops._core.rank_table import PackedMask
from maskops._core.trees import CONTAINERS, Parts, keys_of, map_tree

_SIMPLE = (int, float, np.ndarray, PackedMask, slice, range, str, complex)


def split(node: Any) -> Parts | None:
    """Open any container that a user's tree may hold."""
    kind = type(node)
    parts: Parts
    if kind in CONTAINERS:
        return node, kind
    if not issubclass(kind, CONTAINERS) and _is_leaf(node):
        return None
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return tuple(node), lambda items: kind(*items)
    if is_registered(kind):  # JAX knows what else it holds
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


def plain_tree(tree: Any) -> Any:
    """Rebuild a user's tree from plain tuples, lists and dicts."""
    return map_tree(lambda leaf: leaf, tree, _split_into_plain)


def rebuild(tree: Any, leaves: list[Any]) -> Any:
    """Replace a tree's leaves, in order, by the first of `leaves`. None is no leaf."""
    if (kind := type(tree)) is type(leaves[0]) or exports_dlpack(kind):
        return leaves[0]
    if kind in (list, tuple) and len(tree) <= len(leaves):  # a table's columns, perhaps
        array_kind = type(leaves[0])
        if all([type(child) is array_kind for child in tree]):  # noqa: C419
            return kind(leaves[: len(tree)])
    supply = iter(leaves)
    return map_leaves(lambda _: next(supply), tree)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Build a tree of the same containers, with `function` of each leaf. None is no leaf."""
    return map_tree(lambda leaf: None if leaf is None else function(leaf), tree, split)


def is_registered(kind: type) -> bool:
    """Tell whether JAX is to open a container of this type, which is no plain one."""
    return kind not in (OrderedDict, defaultdict) and _is_pytree(kind)


def exports_dlpack(kind: type) -> bool:
    """Tell whether a type is an array's. Dynamo cannot ask the first kinds for an attribute."""
    return kind is np.ndarray or (not issubclass(kind, CONTAINERS) and hasattr(kind, "__dlpack__"))


def matched_by_name(tree: Any, mirror: Any, name: str, depth: int = 0) -> Any:
    """Put `mirror`'s children in the order of tree's, wherever both have names for them."""
    if (given := split(mirror)) is None or (own := split(tree)) is None:
        return mirror
    check_depth(depth)
    children, others = own[0], given[0]
    names, other_names = _names_in(tree, children), _names_in(mirror, others)
    if names and other_names:
        if set(names) != set(other_names):
            raise BadValueError(
                f"{name} has the keys {other_names}; expected the keys {names}, as in x"
            )
        by_name = dict(zip(other_names, [others[key] for key in keys_of(others)], strict=True))
        others = dict(zip(keys_of(children), [by_name[field] for field in names], strict=True))
    elif list(keys_of(others)) != list(keys_of(children)):
        return mirror  # the operation says what is wrong
    matched = [matched_by_name(children[k], others[k], name, depth + 1) for k in keys_of(children)]
    if type(children) is dict:
        return dict(zip(children, matched, strict=True))
    return matched if type(mirror) is list else tuple(matched)


def _split_into_plain(node: Any) -> Parts | None:
    parts = split(node)
    return None if parts is None else (parts[0], lambda children: children)


def _names_in(node: Any, children: Any) -> list[Any]:
    """List its children's names, or nothing if they have only positions."""
    if type(children) is dict:
        return list(children)
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return list(node._fields)
    if type(node) in CONTAINERS or not _is_pytree(type(node)):
        return []
    util = sys.modules["jax"].tree_util
    steps = [step for step, _ in util.flatten_one_level_with_keys(node)[0]]
    if not all(isinstance(step, util.GetAttrKey | util.DictKey) for step in steps):
        return []
    return [step.name if isinstance(step, util.GetAttrKey) else step.key for step in steps]


def _mapping_like(node: Any, items: dict[Any, Any]) -> Any:
    """Make a mapping of node's class from the items, if that can be done, or else keep the dict."""
    kind = type(node)
    if kind is defaultdict:
        return defaultdict(node.default_factory, items)
    if kind is OrderedDict:
        return OrderedDict(items)  # Dynamo 2.14 can call the class only by its name
    if isinstance(node, dict):
        return items if "__init__" in _own_names(kind) else kind(items)
    try:
        made = kind(items)
    except (TypeError, ValueError, AttributeError):
        return items
    is_same = list(made) == list(items) and all(made[key] is items[key] for key in items)
    return made if is_same else items


def _own_names(kind: type) -> list[str]:
    return [name for base in kind.__mro__ if base.__module__ != "builtins" for name in vars(base)]


def _fields_of(node: Any) -> dict[str, Any]:
    """Read a dataclass's fields, less those that it derives and that are no arrays."""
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
    """Recognise the commonest leaves, which Dynamo cannot ask for an attribute."""
    return (
        isinstance(node, _SIMPLE)
        or node is None
        or node is ...
        or hasattr(type(node), "__dlpack__")
    )


def _is_pytree(kind: type) -> bool:
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax is None or (torch is not None and torch.compiler.is_dynamo_compiling()):
        return False
    return bool(jax.tree_util.is_tree_node(kind))
