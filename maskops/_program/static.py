"""Record the launches of one call whose sizes are all known, for a compiler to make itself."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from maskops._core.dtypes import DType
from maskops._core.shapes import Shape
from maskops._core.view import Device, View
from maskops._cuda.variant import Variant
from maskops._program.trace import Trace

_SPACING = 2**48  # between the made-up addresses of buffers


class NeedsHost(Exception):
    """The call needs a count from the GPU."""


class StaticLaunch(NamedTuple):
    """A launch whose pointers are offsets into numbered buffers."""

    variant: Variant
    grid: int
    buffers: tuple[int, ...]  # by number
    bases: tuple[int | None, ...]  # for each pointer among the parameters, its index in `buffers`
    parameters: tuple[int, ...]  # a pointer is an offset in bytes


def address_of(buffer: int) -> int:
    """Make up an address for a buffer, from which its number can be told."""
    return (buffer + 1) * _SPACING


class StaticTrace(Trace):
    """Records launches on numbered buffers: the operands, then each allocation."""

    stream = 0

    def __init__(self, device: Device, operands: int, in_place: bool) -> None:
        """Begin a trace. If `in_place`, the first result lies in the first operand."""
        super().__init__(device, {}, 0)
        self._in_place, self._count = in_place, operands
        self.launches: list[StaticLaunch] = []
        self.results: list[int] = []
        self.scratch_bytes: dict[int, int] = {}
        self.constants: dict[int, bytes] = {}  # what some of the scratch starts with
        self.cells: list[int] = []  # scratch whose first word a failed check makes non-zero
        self._computed: list[Any] = []  # host arrays, whose addresses are passed on

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        self.results.append(0 if self._in_place and not self.results else self._new_buffer())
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

    def upload(self, source: int, nbytes: int) -> int:
        self.constants[_buffer_at(address := self.scratch(nbytes))] = ctypes.string_at(
            source, nbytes
        )
        return address

    def take_cell(self) -> tuple[Any, int, int]:
        self.cells.append(_buffer_at(address := self.scratch(16)))
        self.constants[self.cells[-1]] = bytes(16)
        return None, address, address + 8

    def wait_for_count(self, cell: Any, guess: int) -> int:
        raise NeedsHost

    def wait_for_failures(self, cell: Any) -> int:
        return 0  # the compiler looks at `cells`

    def wait_for_flag(self, cell: Any, event: Any) -> int:
        return 0

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._computed.append(function(*arguments))
        return self._computed[-1]

    def _new_buffer(self) -> int:
        self._count += 1
        return self._count - 1


def _buffer_at(address: int) -> int:
    return (address + _SPACING // 2) // _SPACING - 1
