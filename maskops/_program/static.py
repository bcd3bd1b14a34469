"""Record the launches of one call whose sizes are all known, for a compiler to make itself."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from maskops._core.dtypes import DType
from maskops._core.shapes import Shape
from maskops._core.view import Device, View
from maskops._cuda import readback, transfer
from maskops._cuda.variant import Variant
from maskops._program.trace import Trace

_SPACING = 2**48  # between the made-up addresses of buffers


class NeedsHost(Exception):
    """The call needs a count from the GPU."""


class StaticLaunch(NamedTuple):
    variant: Variant
    grid: int
    buffers: tuple[int, ...]  # by number
    bases: tuple[int | None, ...]  # for each pointer among the parameters, its place in `buffers`
    parameters: tuple[int, ...]  # a pointer is an offset in bytes


def address_of(buffer: int) -> int:
    return (buffer + 1) * _SPACING


class StaticTrace(Trace):
    """Buffers are numbered: the operands first, then each allocation. All values are plain."""

    stream = 0

    def __init__(self, device: Device, operands: int, reused: int | None) -> None:
        """The first result lies in the operand `reused`, if that is given."""
        self.device, self._reused, self._count = device, reused, operands
        self.launches: list[StaticLaunch] = []
        self.results: list[int] = []
        self.scratch_bytes: dict[int, int] = {}
        self.constants: dict[int, bytes] = {}  # what some of the scratch starts with
        self.cells: list[int] = []  # scratch whose first word a failed check makes non-zero
        self._computed: list[Any] = []  # host arrays, whose addresses are passed on

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        reused = None if self.results else self._reused
        self.results.append(self._new_buffer() if reused is None else reused)
        return View.dense(address_of(self.results[-1]), shape, dtype, self.device, order)

    def scratch(self, nbytes: int) -> int:
        self.scratch_bytes[buffer := self._new_buffer()] = nbytes
        return address_of(buffer)

    def launch(self, variant: Variant, grid: int, parameters: Sequence[int]) -> None:
        buffers: dict[int, int] = {}
        bases: list[int | None] = []
        values = []
        for kind, value in zip(variant.parameter_types, parameters, strict=True):
            buffer = _buffer_at(value) if kind.startswith("*") else -1  # a null pointer has none
            bases.append(None if buffer < 0 else buffers.setdefault(buffer, len(buffers)))
            values.append(value if buffer < 0 else value - address_of(buffer))
        self.launches.append(StaticLaunch(variant, grid, (*buffers,), (*bases,), (*values,)))

    def call(self, function: Callable[..., Any], *arguments: Any, like: Any = ()) -> Any:
        if function is transfer.upload:
            target, source, nbytes, _ = arguments
            self.constants[_buffer_at(target)] = ctypes.string_at(source, nbytes)
        elif function is readback.take_cell:
            self.cells.append(_buffer_at(address := self.scratch(16)))
            self.constants[self.cells[-1]] = bytes(16)
            return None, address, address + 8
        return None  # the others concern graphs and events

    def check(self, function: Callable[..., int], *arguments: Any) -> int:
        return 0  # the compiler looks at `cells`

    def wait(self, function: Callable[..., int], *arguments: Any, guess: int) -> int:
        raise NeedsHost

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._computed.append(function(*arguments))
        return self._computed[-1]

    def _new_buffer(self) -> int:
        self._count += 1
        return self._count - 1


def _buffer_at(address: int) -> int:
    return (address + _SPACING // 2) // _SPACING - 1
