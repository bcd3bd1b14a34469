"""The leaves of x's tree, each with its name, and those of arguments that mirror it."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from maskops._core.errors import BadValueError, RefusalError, type_name
from maskops._core.rank_table import PackedMask
from maskops._core.trees import CONTAINERS, keys_of
from maskops._ops.context import Context
from maskops._symbolic.values import Value, example_of

T = TypeVar("T")


class Leaf(NamedTuple):
    name: str  # such as `x['keys'][0]`
    given: Any


def is_container(node: Any) -> bool:
    return isinstance(example_of(node), CONTAINERS)


def opened(context: Context, node: Any) -> Any:
    """Give the items of a list of numbers, which is one opaque value to a trace."""
    if type(node) is not Value or not is_container(node):
        return node
    kinds = context.host.specialize(context.host.compute(_item_types, node))
    return [context.host.compute(operator.getitem, node, i) for i in range(len(kinds))]


def leaves_of(tree: Any, name: str) -> list[Leaf]:
    return list(_walk(None, tree, tree, name))


def mirror(context: Context, tree: Any, other: Any, name: str) -> list[Leaf]:
    """List what `other` holds at each of `tree`'s leaves."""
    return list(_walk(context, tree, other, name))


def one_or_mirror(context: Context, tree: Any, given: Any, name: str) -> list[Leaf]:
    """List an argument for each leaf: from a tree like x, or one value that serves all."""
    if is_container(given):
        return mirror(context, tree, given, name)
    return [Leaf(name, given)] * len(leaves_of(tree, name))


def array_or_mirror(context: Context, tree: Any, given: Any, name: str) -> list[Leaf]:
    """Do as `one_or_mirror`, but beside one array x, a list is an array too."""
    return one_or_mirror(context, tree, given, name) if is_container(tree) else [Leaf(name, given)]


def require_shared(tree: Any, **operands: Any) -> None:
    """Refuse operands that serve all leaves, if they look like a mirror. They would be stacked."""
    for name, given in operands.items() if isinstance(tree, CONTAINERS) else ():
        if not isinstance(given, CONTAINERS):
            continue
        items = [given[key] for key in keys_of(given)]
        has_arrays = any(isinstance(i, PackedMask) or getattr(i, "shape", ()) for i in items)
        if has_arrays or (type(given) is not list and any(map(is_container, items))):
            raise BadValueError(
                f"{name} is {_describe(given)}, but all leaves of x share one {name}; call once "
                "for each leaf, or stack the items if they are to form one array"
            )


def first_of_tree(arguments: dict[str, Any], name: str = "x") -> Leaf:
    """Find the subject of an operation on a tree."""
    if not (leaves := leaves_of(arguments[name], name)):
        raise BadValueError(f"{name} holds no array")
    return leaves[0]


def for_each(leaves: Sequence[Leaf], plan: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Plan one item for each leaf. In a tree, a refusal names the leaf."""
    plans: list[T] = []
    try:
        for item in items:
            plans.append(plan(item))
    except RefusalError as refusal:
        if leaves[0].name == "x":
            raise
        raise refusal.of_argument(f"for {leaves[len(plans)].name},") from None
    return plans


def _walk(context: Context | None, tree: Any, other: Any, name: str) -> Iterator[Leaf]:
    if not isinstance(tree, CONTAINERS):
        yield Leaf(name, other)
        return
    other = opened(context, other) if context else other
    if not isinstance(other, CONTAINERS) or keys_of(other) != keys_of(tree):
        raise BadValueError(f"{name} is {_describe(other)}; expected {_describe(tree)}, as in x")
    for key in keys_of(tree):
        if tree[key] is not None:
            yield from _walk(context, tree[key], other[key], f"{name}[{key!r}]")


def _describe(node: Any) -> str:
    if isinstance(node, dict):
        return f"a dict with keys {list(node)}"
    if isinstance(node, CONTAINERS):
        return f"a {type_name(node)} of {len(node)}"
    return "an array" if hasattr(node, "shape") else f"a {type_name(node)}"


def _item_types(items: Any) -> list[type]:
    return [*map(type, items)]
