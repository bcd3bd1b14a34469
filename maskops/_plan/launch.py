"""State a kernel's arguments, and launch it.

An integer is a `Number`, and None, a bool or a str is a `Constant`. Tuples nest freely.
"""

from dataclasses import dataclass
from typing import Any

from maskops._core.dtypes import INT32, INT64, DType
from maskops._core.errors import BadValueError
from maskops._core.view import View
from maskops._cuda.readback import take_cell
from maskops._cuda.variant import Path, Variant
from maskops._kernels.report import Report
from maskops._plan import tuning
from maskops._program.trace import Trace
from maskops._symbolic.integers import Symbol, ceil_div

_MAX_GRID = 2**31 - 1


@dataclass(frozen=True)
class Constant:
    """Compiled into the kernel: each value is another variant."""

    value: Any


@dataclass(frozen=True)
class Number:
    """Passed at run time."""

    value: int
    type: str = "index"  # a Triton type, or "index" or "uindex" for the launch's offset type
    multiple: int = 1  # a promise to the compiler; for a pointer, in bytes


def pointer(address: int, item_type: str, alignment: int = 1) -> Number:
    return Number(address, f"*{item_type}", alignment)


def word_type(itemsize: int) -> str:
    return f"i{8 * min(itemsize, 8)}"


def integer_type(dtype: DType) -> str:
    return f"{'u' if dtype.kind == 'u' else 'i'}{8 * dtype.itemsize}"


def integers(view: View) -> Number:
    return pointer(view.address, integer_type(view.dtype))


def needs_wide_offsets(*magnitudes: int) -> bool:
    return any(magnitude >= tuning.NARROW_LIMIT for magnitude in magnitudes)


def narrowest_index(largest: int) -> DType:
    return INT64 if needs_wide_offsets(largest) else INT32


def new_report(trace: Trace) -> tuple[Any, Report]:
    """A `Cell` to wait on, and the argument through which a kernel writes to it."""
    cell, address, counter = trace.call(take_cell, trace.device, trace.stream, like=(None, 0, 0))
    return cell, Report(pointer(address, "i64"), pointer(counter, "i64"))


def launch(
    trace: Trace,
    kernel: Any,
    /,
    *,
    grid: int,
    warps: int,
    wide: bool,
    registers: int | None = None,
    **named: Any,
) -> None:
    """`named` holds the kernel's arguments."""
    if grid <= 0:
        return
    if wide and grid > _MAX_GRID:
        raise BadValueError(f"the operands need {grid} tiles; one launch holds {_MAX_GRID}")
    signature = _Signature(wide)
    types = signature.declare(tuple(named[name] for name in kernel.arg_names), ())
    constants, multiples = tuple(signature.constants), tuple(signature.multiples)
    variant = Variant(kernel, types, constants, multiples, warps, registers)
    trace.launch(variant, grid, signature.parameters)


def launch_blocks(
    trace: Trace, kernel: Any, items: int, config: tuning.TileConfig, /, **named: Any
) -> None:
    """For a kernel whose programs each take a BLOCK of the items."""
    grid, block = ceil_div(items, config.items), Constant(config.items)
    launch(trace, kernel, grid=grid, warps=config.warps, BLOCK=block, **named)


class _Signature:
    def __init__(self, wide: bool) -> None:
        bits = 64 if wide else 32
        self._offset_types = {"index": f"i{bits}", "uindex": f"u{bits}"}
        self.constants: list[tuple[Path, Any]] = []
        self.multiples: list[tuple[Path, int]] = []
        self.parameters: list[int] = []

    def declare(self, argument: Any, path: Path) -> Any:
        """The argument's Triton type."""
        if isinstance(argument, tuple):
            types = [self.declare(item, (*path, i)) for i, item in enumerate(argument)]
            return type(argument)(*types) if hasattr(argument, "_fields") else tuple(types)
        if type(argument) in (int, Symbol):
            argument = Number(argument)
        if type(argument) is not Number:
            self.constants.append(
                (path, argument.value if type(argument) is Constant else argument)
            )
            return "constexpr"
        self.parameters.append(argument.value)
        if argument.multiple > 1:
            self.multiples.append((path, argument.multiple))
        return self._offset_types.get(argument.type, argument.type)
