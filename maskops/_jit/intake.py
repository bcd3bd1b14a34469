"""Split a jitted function's arguments into a signature and values."""

import enum
from collections.abc import Hashable
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from maskops._core.errors import BadTypeError, BadValueError, class_name
from maskops._core.limits import check_depth
from maskops._core.rank_table import PackedMask
from maskops._core.scalars import SCALARS
from maskops._dispatch.reader import Reader, example_of
from maskops._dispatch.registry import framework_for, framework_of
from maskops._dispatch.signature import OPAQUE, Signature, flatten
from maskops._jit.trees import split_whole, structure_of

MAX_ARRAYS = 256

_STATIC = (NoneType, EllipsisType, bool, str, bytes, type, np.dtype, enum.Enum)


class Callee(NamedTuple):
    """What stands first in the signature, where an operation would."""

    name: str
    key: object  # one for each jitted function
    structure: tuple[Hashable, ...]  # of the arguments, with those that pick the trace


def is_static(kind: type) -> bool:
    """Tell whether an argument of this type picks the trace."""
    return issubclass(kind, _STATIC) or class_name(kind) in ("torch.dtype", "torch.device")


def split_arguments(
    name: str, key: object, call: Any, reader: Reader
) -> tuple[Signature, list[Any]]:
    """Give the signature and the values. The last value is the call itself, for a new trace."""
    structure: list[Hashable] = []
    leaves: list[Any] = []
    for part in reader.items(call, 3)[1:]:
        _open(part, structure, leaves, reader, 0)
    if sum(not issubclass(reader.kind(leaf), SCALARS) for leaf in leaves) > MAX_ARRAYS:
        raise BadValueError(f"got more than {MAX_ARRAYS} arrays; stack them, or split the function")
    signature: list[Any] = [Callee(name, key, tuple(structure)), tuple(range(len(leaves) + 1))]
    values: list[Any] = []
    for leaf in leaves:
        if issubclass(kind := reader.kind(leaf), SCALARS):
            signature += OPAQUE, kind
            values.append(leaf)
        else:
            flatten([leaf], signature, values, reader)
    return (*signature, OPAQUE, tuple), [*values, call]


def _open(
    item: Any, structure: list[Hashable], leaves: list[Any], reader: Reader, depth: int
) -> None:
    structure.append(kind := reader.kind(item))
    if is_static(kind):
        structure.append(reader.known(item))
        return
    if issubclass(kind, (*SCALARS, PackedMask)) or framework_for(kind):
        leaves.append(item)
        return
    check_depth(depth - 1)
    if kind in (tuple, list):
        children = reader.items(item)
    elif kind is dict and not reader.truth(item):
        children = ()
    elif split_whole(example_of(item)) is not None:
        structure.append(reader.known(reader.call(structure_of, item)))
        children = reader.items(reader.call(_children, item))
    elif reader.known(reader.call(framework_of, item)):
        leaves.append(item)
        return
    else:
        raise BadTypeError(
            f"an argument is a {class_name(kind)}, whose changes would go unseen; pass arrays, "
            "numbers, strings and trees of them, or bind it with functools.partial"
        )
    structure.append(len(children))
    for child in children:
        _open(child, structure, leaves, reader, depth + 1)


def _children(node: Any) -> list[Any]:
    parts = split_whole(node)
    assert parts is not None
    return [*(parts[0].values() if type(parts[0]) is dict else parts[0])]
