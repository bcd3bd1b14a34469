"""Nested tuples, lists and dicts. Plain enough for torch.compile to trace."""

from collections.abc import Callable
from typing import Any

from maskops._core.rank_table import PackedMask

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


def first_leaf(tree: Any) -> Any:
    """None if it has none."""
    if not isinstance(tree, CONTAINERS):
        return tree
    for key in keys_of(tree):
        if (leaf := first_leaf(tree[key])) is not None:
            return leaf
    return None


def map_arrays(function: Callable[[Any], Any], arguments: Any) -> Any:
    """`map_tree`, which also reaches a mask's table and a slice's bounds."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, PackedMask):
            return PackedMask(function(leaf._table), leaf._shape, leaf._offset)
        if type(leaf) is slice:
            return slice(*map(function, (leaf.start, leaf.stop, leaf.step)))
        return function(leaf)

    return map_tree(visit, arguments)
