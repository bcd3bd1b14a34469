"""Calls inside a compiler's program: traced once for their results' shapes, and run later."""

import math
import struct
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from maskops._core.dtypes import DType
from maskops._core.errors import BadTypeError
from maskops._core.locks import cached_property
from maskops._core.shapes import Shape, Strides
from maskops._core.trees import CONTAINERS, map_operands
from maskops._core.view import CPU, Device
from maskops._cuda import driver
from maskops._dispatch.dispatch import subject_of
from maskops._dispatch.framework import Allocator, Framework, Reading
from maskops._dispatch.registry import add_framework
from maskops._dispatch.signature import Signature, arguments_of, split_call
from maskops._ops.context import AbstractContext
from maskops._ops.inputs import ArrayType
from maskops._ops.operation import Arguments, Operation, variant_of
from maskops._primitives.base import ArraySpec
from maskops._symbolic.unknown import ValueNeededError

_UPDATES = frozenset(["index_put", "index_fill", "put_along_axis"]) | {
    f"at[...].{kind}" for kind in ("set", "add", "subtract", "multiply", "min", "max")
}
# A smaller x is copied in the time of the launch that an update in place may add.
_FEWEST_ITEMS, _REUSE_RATIO = 2**18, 16


@dataclass(frozen=True, eq=False)
class StagedArray:
    """Stands in for a compiler's array. Its address is the value that follows it in a call's."""

    type: ArrayType
    shape: Shape
    strides: Strides  # in items


class _Staged(Framework):
    strides_count_items = True
    adopts_numpy_arrays = False

    def describe(self, array: StagedArray) -> Reading:
        return array.type, array, 0, array.shape, array.strides

    def array_type(self, key: ArrayType) -> ArrayType:
        return key


_STAGED = _Staged()
add_framework(StagedArray, _STAGED)


@dataclass(frozen=True, eq=False)
class StagedCall:
    """All of a call but its arrays' memory."""

    operation: Operation
    arguments: Arguments
    depth: int = 0  # of vmap
    in_place: bool = False  # the first result takes the first array's memory

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StagedCall) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def variant(self) -> Operation:
        return variant_of(self.operation, self.depth, self.in_place)

    @cached_property
    def _key(self) -> Hashable:
        """Equal calls share what a compiler has built. One with a host array equals no other."""
        signature, values = split_call(self.variant, self.arguments)
        numbers = [value for value in values if type(value) is not StagedArray]
        if not all(type(number) in (int, float) for number in numbers):
            return object()
        return (*signature, *(struct.pack("d", n) if type(n) is float else n for n in numbers))

    def flattened(self, device: Device, addresses: Iterable[Any]) -> tuple[Signature, list[Any]]:
        """Give the signature and the values, once the arrays' device and addresses are known."""

        def moved(leaf: Any) -> Any:
            if type(leaf) is not StagedArray:
                return leaf
            return replace(leaf, type=leaf.type._replace(device=device))

        signature, values = split_call(self.variant, map_operands(moved, self.arguments))
        positions = [i + 1 for i, value in enumerate(values) if type(value) is StagedArray]
        for position, address in zip(positions, addresses, strict=True):
            values[position] = address
        return signature, values


def may_reuse_x(name: str, arguments: Arguments, sizes: Sequence[int]) -> bool:
    """Tell whether to offer a compiler an update in place. It copies x if that is still needed.

    `sizes` are the arrays', x's first. Many updates do better in one pass with the copy.
    """
    if name not in _UPDATES or isinstance(arguments["x"], CONTAINERS):
        return False
    if arguments.get("along") and arguments["axis"] is None:
        return False  # along an axis of None, the result may have another layout
    return sizes[0] >= _FEWEST_ITEMS and all(n * _REUSE_RATIO <= sizes[0] for n in sizes[1:])


class Outline(NamedTuple):
    """What a compiler needs to know of a call before it runs."""

    results: list[ArraySpec]  # in the order of their allocation too
    device: Device
    needs_host: bool  # it may wait for the device and raise, or copy an operand to it


def outline(operation: Operation, arguments: Arguments, allows_unknown_shapes: bool) -> Outline:
    """Check a call, and apply its shape rules."""
    inputs = arguments_of(*split_call(operation, arguments))
    subject = subject_of(operation, inputs)
    if subject.framework is not _STAGED:
        raise BadTypeError("an argument is traced, so x must be a JAX or NumPy array")
    context = AbstractContext(subject, allows_unknown_shapes)
    try:
        operation.apply(context, inputs)
    except ValueNeededError:
        raise BadTypeError(
            "an axis, or an item of a list, depends on the data; "
            "pass a Python integer as an axis, and a tensor in place of the list"
        ) from None
    return Outline(context.results, subject.view.device, context.needs_host)


class GivenResults(Allocator):
    """Hands out the buffers that a compiler has allocated."""

    def __init__(self, stream: int, addresses: Sequence[int]) -> None:
        self._stream, self._addresses = stream, iter(addresses)
        self._scratch: list[int] = []

    def current_stream(self, device: Device) -> int:
        return self._stream

    def empty(
        self, shape: Shape, strides: Strides, dtype: DType, order: Shape | None, device: Device
    ) -> tuple[Any, int]:
        if (address := next(self._addresses, None)) is None:  # nobody wants this result
            return self.scratch(math.prod(shape) * dtype.itemsize, self._stream, device)
        return None, address

    def scratch(self, nbytes: int, stream: int, device: Device) -> tuple[Any, int]:
        if device == CPU:
            return Allocator().scratch(nbytes, stream, device)
        self._scratch.append(driver.allocate(max(nbytes, 1), device.ordinal, self._stream))
        return None, self._scratch[-1]

    def free_scratch(self) -> None:
        """After the call, whose launches the stream then orders before any reuse."""
        while self._scratch:
            driver.free(self._scratch.pop(), self._stream)
