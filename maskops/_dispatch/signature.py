"""Split a call's arguments into a signature, which picks its programs, and run-time values.

The signature holds structure, types, dtypes, devices, ranks, flags and strings. The values hold the
rest: addresses, shapes, strides and numbers. An operation sees only what `unflatten` puts together
from the two, so a program cannot depend on anything else.
"""

from collections.abc import Iterable, Iterator, Sequence
from types import EllipsisType, NoneType
from typing import Any

from maskops._core.errors import RefusalError
from maskops._core.limits import MAX_DEPTH, MAX_RANK, check_depth
from maskops._core.rank_table import PackedMask
from maskops._core.scalars import SCALARS
from maskops._core.trees import leaves_in, split_operands
from maskops._core.view import View
from maskops._dispatch.containers import exports_dlpack, matched_by_name, split
from maskops._dispatch.framework import Framework
from maskops._dispatch.reader import PLAIN, Reader
from maskops._dispatch.registry import framework_for, framework_of
from maskops._ops.inputs import Input
from maskops._ops.operation import Arguments, Operation

Signature = tuple[Any, ...]  # the operation, its arguments' names, and then what `flatten` adds

_STATIC = frozenset([NoneType, EllipsisType, bool, str])
_PLAIN_NUMBERS = frozenset([int, float])
OPAQUE = object()  # in a signature, before the type of a value that only run time looks at


def match_mirrors(operation: Operation, arguments: Arguments, reader: Reader = PLAIN) -> Arguments:
    """Put the children of each argument that mirrors a tree x in the order of x's."""
    if not operation.mirrors or exports_dlpack(reader.kind(arguments["x"])):
        return arguments
    matched = dict(arguments)
    for name in operation.mirrors:
        if name in arguments and reader.kind(arguments[name]) not in _STATIC | _PLAIN_NUMBERS:
            matched[name] = reader.call(matched_by_name, arguments["x"], arguments[name], name)
    return matched


def split_call(
    operation: Operation, arguments: Arguments, reader: Reader = PLAIN
) -> tuple[Signature, list[Any]]:
    """Give a call's signature and its values."""
    signature: list[Any] = [operation, tuple(arguments)]
    values: list[Any] = []
    for item in arguments.values():  # the cheapest guards come first
        if reader.kind(item) in (bool, str):
            reader.known(item)
    flatten(arguments.values(), signature, values, reader)
    return tuple(signature), values


def arguments_of(signature: Signature, values: Iterable[Any]) -> Arguments:
    """Undo `split_call`, with each array as an `Input`."""
    return dict(zip(signature[1], unflatten(signature[2:], values), strict=True))


def flatten(
    items: Iterable[Any],
    signature: list[Any],
    values: list[Any],
    reader: Reader = PLAIN,
    depth: int = 0,
) -> None:
    """Add items to a signature and values. Only this tells arrays, trees and scalars apart."""
    known, call = reader.known, reader.call
    for item in items:
        kind = reader.kind(item)
        if kind in _STATIC:
            signature.append(None if kind is NoneType else known(item))
        elif kind in _PLAIN_NUMBERS:
            signature.append(kind)
            values.append(item)
        elif (children := _plain_children(item, kind, depth, reader)) is not None:
            signature += PackedMask if issubclass(kind, PackedMask) else kind, len(children)
            flatten(children, signature, values, reader, depth + 1)
        elif framework := framework_for(kind) or known(call(framework_of, item)):
            try:
                key, owner, address, shape, strides = framework.read(item, reader)
            except RefusalError as refusal:  # the operation will raise it, with the argument's name
                reader.give_up()
                signature += OPAQUE, type(refusal)
                values.append(refusal.with_traceback(None))
            else:
                signature += framework, key, len(shape)
                values += owner, address, *shape, *strides
        elif issubclass(kind, str):
            signature.append(known(call(str.__str__, item)))
        elif reader.truth(parts := call(_structure, item, depth)):
            check_depth(depth)
            signature += known(parts[0]), known(parts[1])
            flatten(reader.items(parts[2]), signature, values, reader, depth + 1)
        else:
            signature += OPAQUE, kind
            values.append(item)


def _plain_children(item: Any, kind: type, depth: int, reader: Reader) -> Sequence[Any] | None:
    """Open a `Mask`, a slice, a key or a list of arrays. Others need the closer look below."""
    if issubclass(kind, PackedMask):
        return item._table, item._offset, *reader.items(item._shape)
    if kind is slice:
        return item.start, item.stop, item.step
    if kind not in (tuple, list) or depth >= MAX_DEPTH:
        return None
    if kind is tuple and reader.known(reader.call(_is_short, item)):
        return reader.items(item)
    first = reader.kind(item[0]) if reader.truth(item) else int
    return reader.items(item) if not issubclass(first, SCALARS) and framework_for(first) else None


def _is_short(items: Sequence[Any]) -> bool:
    return len(items) <= MAX_RANK


def _structure(item: Any, depth: int) -> tuple[type, Any, Iterable[Any]] | None:
    """Give a container's type, what else fixes its structure, and its children."""
    if (parts := split(item)) is None:
        return None
    if type(plain := parts[0]) is dict:
        return dict, tuple(plain), plain.values()
    may_be_data = isinstance(item, list) or (isinstance(item, tuple) and not _is_short(item))
    return None if may_be_data and _holds_numbers(item, depth) else (type(plain), len(plain), plain)


def _holds_numbers(items: Sequence[Any], depth: int) -> bool:
    """Tell whether it holds nothing but numbers, so that its length need not be in a signature."""
    kinds = {kind for kind in set(map(type, items)) if not issubclass(kind, SCALARS)}
    if not kinds:
        return bool(items)
    return (
        depth < MAX_DEPTH
        and kinds <= {list, tuple}
        and all(_holds_numbers(item, depth + 1) for item in items if type(item) in kinds)
    )


def unflatten(signature: Iterable[Any], values: Iterable[Any]) -> list[Any]:
    """Rebuild the items, with each array as an `Input`. The values may be symbolic."""
    tokens, supply = iter(signature), iter(values)
    return [_join(token, tokens, supply) for token in tokens]


def _join(token: Any, tokens: Iterator[Any], values: Iterator[Any]) -> Any:
    if type(token) in _STATIC:
        return token
    if token is int or token is float:
        return next(values)
    label = next(tokens)
    if token is OPAQUE:
        return next(values)
    if isinstance(token, Framework):
        return _join_array(token, label, next(tokens), values)
    length = len(label) if token is dict else label
    children = [_join(next(tokens), tokens, values) for _ in range(length)]
    if token is dict:
        return dict(zip(label, children, strict=True))
    if token is PackedMask:
        return PackedMask(children[0], tuple(children[2:]), children[1])
    return slice(*children) if token is slice else token(children)


def _join_array(framework: Framework, key: Any, ndim: int, values: Iterator[Any]) -> Any:
    owner, address, *numbers = [next(values) for _ in range(2 + 2 * ndim)]
    try:
        array_type = framework.array_type(key)
    except RefusalError as refusal:
        return refusal.with_traceback(None)
    dtype, strides = array_type.dtype, numbers[ndim:]
    if framework.strides_count_items:
        strides = [stride * dtype.itemsize for stride in strides]
    view = View(address, tuple(numbers[:ndim]), tuple(strides), dtype, array_type.device, owner)
    return Input(view, array_type, framework)


def inputs_in(arguments: Any) -> list[Input]:
    """List the arrays among some arguments."""
    return [leaf for leaf in leaves_in(arguments, split_operands) if type(leaf) is Input]
