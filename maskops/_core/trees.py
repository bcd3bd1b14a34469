"""Walk nested containers. This is plain enough for torch.compile to trace."""

from collections.abc import Callable
from typing import Any

from maskops._core.limits import check_depth
from maskops._core.rank_table import PackedMask

CONTAINERS = (tuple, list, dict)

# A node's children in a plain container, and a function from others in one to a node like it.
Parts = tuple[Any, Callable[[Any], Any]]
Split = Callable[[Any], Parts | None]  # None for a leaf


def split_plain(node: Any) -> Parts | None:
    """Open a tuple, a list or a dict."""
    if not isinstance(node, CONTAINERS):
        return None
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return tuple(node), lambda items: type(node)(*items)
    return node, lambda items: items


def split_operands(node: Any) -> Parts | None:
    """Open what `split_plain` does, and also a `Mask` and a slice, which may hold arrays."""
    if isinstance(node, PackedMask):
        return [node._table], lambda items: PackedMask(items[0], node._shape, node._offset)
    if type(node) is slice:
        return [node.start, node.stop, node.step], lambda items: slice(*items)
    return split_plain(node)


def map_tree(
    function: Callable[[Any], Any], tree: Any, split: Split = split_plain, depth: int = 0
) -> Any:
    """Build the same tree, with `function` of each leaf."""
    if (parts := split(tree)) is None:
        return function(tree)
    check_depth(depth - 1)  # the root may be a call's arguments
    children, rebuild = parts
    mapped = [map_tree(function, children[key], split, depth + 1) for key in keys_of(children)]
    if isinstance(children, dict):
        return rebuild(dict(zip(children, mapped, strict=True)))
    return rebuild(mapped if isinstance(children, list) else tuple(mapped))


def map_operands(function: Callable[[Any], Any], tree: Any) -> Any:
    """Map a function over all that may be an array in a call's arguments."""
    return map_tree(function, tree, split_operands)


def leaves_in(tree: Any, split: Split = split_plain) -> list[Any]:
    """List a tree's leaves in order."""
    leaves: list[Any] = []
    map_tree(leaves.append, tree, split)
    return leaves


def first_leaf(tree: Any) -> Any:
    """Find the first leaf that is not None, if there is one."""
    leaves = [leaf for leaf in leaves_in(tree) if leaf is not None]
    return leaves[0] if leaves else None


def keys_of(node: Any) -> Any:
    """Give the keys for which `node[key]` is a child of a plain container."""
    return node.keys() if isinstance(node, dict) else range(len(node))
