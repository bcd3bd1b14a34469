"""Calls inside a compiler's program: traced once for their results' shapes, and run later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from maskops._core.dtypes import DType
from maskops._core.errors import BadTypeError
from maskops._core.shapes import Shape, Strides
from maskops._core.view import CPU, Device, View
from maskops._cuda import driver
from maskops._dispatch.dispatch import subject_of
from maskops._dispatch.framework import Allocator, Framework, Reading
from maskops._dispatch.registry import add_framework
from maskops._dispatch.signature import flatten, unflatten
from maskops._ops.abstract import AbstractBackend
from maskops._ops.operation import ArrayType, Operation


@dataclass(frozen=True, eq=False)
class StagedArray:
    """Stands in for a compiler's array. Its address is the value that follows it in a call's."""

    type: ArrayType
    shape: Shape
    strides: Strides  # in items


class _Staged(Framework):
    strides_count_items = True

    def read(self, array: StagedArray) -> Reading:
        return array.type, array, 0, array.shape, array.strides

    def array_type(self, key: ArrayType) -> ArrayType:
        return key


_STAGED = _Staged()
add_framework(StagedArray, _STAGED)


def result_shapes(
    operation: Operation, arguments: Sequence[Any], unknown_count: Callable[[], Any] | None
) -> list[View]:
    """Views without memory. Results are allocated in this order too."""
    signature: list[Any] = []
    values: list[Any] = []
    flatten(arguments, signature, values)
    inputs = unflatten(signature, values)
    subject = subject_of(operation, inputs)
    if subject.framework is not _STAGED:
        raise BadTypeError("an argument is traced, so x must be a JAX array too")
    backend = AbstractBackend(subject, unknown_count)  # type: ignore[abstract]
    return operation.body(backend, *inputs)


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
        return None, next(self._addresses)

    def scratch(self, nbytes: int, stream: int, device: Device) -> tuple[Any, int]:
        if device == CPU:
            return Allocator().scratch(nbytes, stream, device)
        self._scratch.append(driver.allocate(max(nbytes, 1), device.ordinal, self._stream))
        return None, self._scratch[-1]

    def free_scratch(self) -> None:
        """After the call, whose launches the stream then orders before any reuse."""
        while self._scratch:
            driver.free(self._scratch.pop(), self._stream)
