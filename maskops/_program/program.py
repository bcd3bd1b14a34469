"""A program's instructions, besides `Define` and `Require` from `_symbolic.scope`.

An operand is a `Polynomial` of variables, a tuple, list or dict of operands, or else a constant.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from maskops._core.dtypes import DType
from maskops._core.shapes import Shape
from maskops._core.view import Device
from maskops._cuda.variant import Variant
from maskops._symbolic.scope import Define, Require

STREAM = -1  # the variable that holds the caller's stream


@dataclass(frozen=True, slots=True)
class Allocate:
    """A result."""

    variables: tuple[int, ...]  # the array and its address
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]  # in items; they follow from `order`, but are quicker here
    dtype: DType
    order: Shape | None


@dataclass(frozen=True, slots=True)
class Scratch:
    """Memory that lasts until the call returns, and so for all its launches."""

    variables: tuple[int, ...]  # its owner and its address
    nbytes: Any


@dataclass(frozen=True, slots=True)
class Launch:
    variant: Variant
    grid: Any
    parameters: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Call:
    """Work on the host, such as converting a scalar or waiting for a count."""

    variables: tuple[int, ...]
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    unpacks: bool  # the variables are the result's items


@dataclass(frozen=True, slots=True)
class Release:
    """Let go of what earlier calls returned."""

    unneeded: tuple[int, ...]


Instruction = Define | Require | Allocate | Scratch | Launch | Call | Release


@dataclass(frozen=True, slots=True)
class Program:
    device: Device
    inputs: int  # the first variables
    instructions: tuple[Instruction, ...]
    results: tuple[Any, ...]

    @property
    def kernels(self) -> str:
        launches = (step for step in self.instructions if isinstance(step, Launch))
        return ", ".join(launch.variant.name for launch in launches) or "none"

    def __str__(self) -> str:
        from maskops._program.emit import listing

        return listing(self)
