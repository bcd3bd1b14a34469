"""Open the containers of a jitted function's arguments and results, so that nothing is lost."""

import dataclasses
import sys
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, cast

from maskops._core.errors import BadTypeError, type_name
from maskops._core.scalars import SCALARS
from maskops._core.trees import CONTAINERS, Parts, keys_of, leaves_in
from maskops._dispatch.containers import is_registered, split


def split_whole(node: Any) -> Parts | None:
    """Open what `containers.split` does. A dataclass has all its attributes as children."""
    parts, kind = split(node), type(node)
    if parts is None or kind in CONTAINERS or is_registered(kind):
        return parts
    if dataclasses.is_dataclass(kind) and not isinstance(node, Mapping | tuple | list):
        names = [field.name for field in dataclasses.fields(kind) if hasattr(node, field.name)]
        attributes = {name: getattr(node, name) for name in names} | _attributes_of(node)
        return attributes, partial(_with_attributes, kind)
    if _attributes_of(node) and type(made := parts[1](parts[0])) is kind and _differ(made, node):
        raise BadTypeError(
            f"a {type_name(node)} has attributes besides its items, which would be lost; "
            "use a dataclass, or a plain dict"
        )
    return parts


def structure_of(node: Any) -> Hashable:
    """Give all that decides how a container is rebuilt, besides its type and its children."""
    if type(node) not in CONTAINERS and is_registered(type(node)):
        return cast(Hashable, sys.modules["jax"].tree.structure(node, lambda one: one is not node))
    children = cast(Parts, split_whole(node))[0]
    keys = tuple(keys_of(children))  # of which 1, 1.0 and True are equal, and so are 0.0 and -0.0
    return keys, repr(keys), getattr(node, "default_factory", None)


def _attributes_of(node: Any) -> dict[str, Any]:
    return getattr(node, "__dict__", {})


def _with_attributes(kind: type, attributes: dict[str, Any]) -> Any:
    """Make an instance as `copy` would. Its `__init__` has been through these values before."""
    made: Any = object.__new__(kind)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made


def _differ(first: Any, second: Any) -> bool:
    def state(node: Any) -> list[Any]:
        leaves = leaves_in(attributes := _attributes_of(node))
        shown = [repr(leaf) if type(leaf) in (*SCALARS, str) else id(leaf) for leaf in leaves]
        return [*attributes, *shown]

    return state(first) != state(second)
