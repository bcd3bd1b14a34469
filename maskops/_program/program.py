"""A program's instructions, besides `Define` and `Require` from `_symbolic.scope`.

An operand is a `Polynomial` of variables, a tuple, list or dict of operands, or else a constant.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from maskops._core.dtypes import DType
from maskops._core.shapes import Shape
from maskops._core.view import Device
from maskops._cuda.variant import Variant
from maskops._symbolic.scope import Define, Require

STREAM = -1  # the variable that holds the caller's stream


@dataclass(frozen=True, slots=True)
class Allocate:
    """Allocate a result."""

    variables: tuple[int, ...]  # the array and its address
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]  # in items; they follow from `order`, but are quicker here
    dtype: DType
    order: Shape | None


@dataclass(frozen=True, slots=True)
class Scratch:
    """Allocate memory that lasts until it is released, or the call returns."""

    variables: tuple[int, ...]  # its owner and its address
    nbytes: Any


@dataclass(frozen=True, slots=True)
class Launch:
    """Launch a kernel on the caller's stream."""

    variant: Variant
    grid: Any
    parameters: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Upload:
    """Copy bytes from the host to the device."""

    target: Any
    source: Any
    nbytes: Any


@dataclass(frozen=True, slots=True)
class TakeCell:
    """Borrow a `readback.Cell`, through which a kernel sends the host one number."""

    variables: tuple[int, ...]  # the cell, its address and its counter's


@dataclass(frozen=True, slots=True)
class RecordEvent:
    """Mark the point that the stream has reached."""

    variables: tuple[int, ...]  # the event


@dataclass(frozen=True, slots=True)
class WaitForReport:
    """Wait until a kernel has stored its number in a cell."""

    variables: tuple[int, ...]  # the number
    cell: Any


@dataclass(frozen=True, slots=True)
class WaitForFlag:
    """Wait for an event, and see whether any kernel before it has written to a cell."""

    variables: tuple[int, ...]  # 1 or 0
    cell: Any
    event: Any  # None under the interpreter


@dataclass(frozen=True, slots=True)
class RefuseCapture:
    """Raise if the stream is being captured into a CUDA graph."""

    reason: str


@dataclass(frozen=True, slots=True)
class HoldForGraph:
    """Keep a result's memory for as long as any graph that is being captured."""

    array: Any


@dataclass(frozen=True, slots=True)
class Compute:
    """Call a Python function, such as a scalar's conversion or a NumPy routine."""

    variables: tuple[int, ...]
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    unpacks: bool  # the variables are the result's items


@dataclass(frozen=True, slots=True)
class Release:
    """Let go of memory, or of what earlier functions returned."""

    unneeded: tuple[int, ...]


Instruction = (
    Define
    | Require
    | Allocate
    | Scratch
    | Launch
    | Upload
    | TakeCell
    | RecordEvent
    | WaitForReport
    | WaitForFlag
    | RefuseCapture
    | HoldForGraph
    | Compute
    | Release
)


class Log(NamedTuple):
    """How a program that has run tells of it."""

    is_enabled_for: Callable[[int], bool]
    level: int
    write: Callable[[], None]


@dataclass(frozen=True, slots=True)
class Program:
    """What one class of calls does."""

    device: Device
    inputs: int  # the first variables
    instructions: tuple[Instruction, ...]
    results: tuple[Any, ...]

    @property
    def kernels(self) -> str:
        launches = (step for step in self.instructions if isinstance(step, Launch))
        return ", ".join(launch.variant.name for launch in launches) or "none"


def grafted(program: Program, parent: Program, start: int) -> Program | None:
    """Put the parent's first instructions, which have run, in place of the program's own.

    Gives None if the two differ. Releases may, since Python's collector has a say in those.
    """
    shared = [step for step in parent.instructions[:start] if type(step) is not Release]
    numbered = [pair for pair in enumerate(program.instructions) if type(pair[1]) is not Release]
    own = [step for _, step in numbered[: len(shared)]]
    if own != shared and repr(own) != repr(shared):  # a constant may be NaN
        return None
    rest = program.instructions[numbered[len(shared) - 1][0] + 1 if shared else 0 :]
    return replace(program, instructions=parent.instructions[:start] + rest)
