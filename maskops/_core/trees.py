"""Nested tuples, lists and dicts. Plain enough for torch.compile to trace."""

from collections.abc import Callable
from typing import Any

from maskops._core.limits import MAX_DEPTH

CONTAINERS = (tuple, list, dict)


def keys_of(node: Any) -> Any:
    """Each `node[key]` is a child."""
    return node.keys() if isinstance(node, dict) else range(len(node))


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, CONTAINERS):
        return function(tree)
    children = [map_tree(function, tree[key]) for key in keys_of(tree)]
    if isinstance(tree, dict):
        return dict(zip(tree, children, strict=True))
    if isinstance(tree, list):
        return children
    return type(tree)(*children) if hasattr(tree, "_fields") else tuple(children)


def rebuild(tree: Any, leaves: list[Any]) -> Any:
    """`tree` with its leaves replaced, in order, by the first of `leaves`."""
    if not issubclass(type(tree), CONTAINERS):  # `isinstance` takes twice as long to say no
        return leaves[0]
    supply = iter(leaves)
    return map_tree(lambda _: next(supply), tree)


def first_leaf(tree: Any) -> Any:
    """None if the first branch is empty, and still a container if it is too deep."""
    for _ in range(MAX_DEPTH + 1):
        if not isinstance(tree, CONTAINERS):
            break
        tree = tree[next(iter(keys_of(tree)))] if tree else None
    return tree
