"""State a kernel's arguments, and launch it.

An integer is a `Number`, and None, a bool or a str is a `Constant`. Tuples nest freely.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from maskops._core.dtypes import INT32, INT64, DType
from maskops._core.errors import BadValueError
from maskops._core.rank_table import ENTRY_SHIFT
from maskops._core.shapes import Shape, Strides, is_contiguous, merge_axes
from maskops._core.view import View
from maskops._cuda.variant import Path, Variant
from maskops._kernels.positions import Extent
from maskops._kernels.report import Report
from maskops._plan import tuning
from maskops._program.trace import Trace
from maskops._symbolic.integers import Symbol, ceil_div

T = TypeVar("T")

_MAX_GRID = 2**31 - 1


@dataclass(frozen=True)
class Constant:
    """An argument that is compiled into the kernel, so that each value is another variant."""

    value: Any


@dataclass(frozen=True)
class Number:
    """An argument that is passed at run time."""

    value: int
    type: str = "index"  # a Triton type, or "index" or "uindex" for the launch's offset type
    multiple: int = 1  # a promise to the compiler; for a pointer, in bytes


def pointer(address: int, item_type: str, alignment: int = 1) -> Number:
    return Number(address, f"*{item_type}", alignment)


def word_type(itemsize: int) -> str:
    """Name the Triton type of the words that hold such items."""
    return f"i{8 * min(itemsize, 8)}"


def integer_type(dtype: DType) -> str:
    return f"{'u' if dtype.kind == 'u' else 'i'}{8 * dtype.itemsize}"


def integers(view: View) -> Number:
    """State a pointer to an array of integers, in their own type."""
    return pointer(view.address, integer_type(view.dtype))


def as_words(view: View) -> View:
    """Split items for which Triton has no type into a last axis of two words."""
    return view if view.dtype.itemsize <= 8 else view.parts()


def real_parts(view: View) -> View:
    """View the real parts of complex items, for a kernel that finds each other part behind it."""
    return view.parts().permuted(tuple(range(len(view.shape))))


def bit_unit(mask: View) -> tuple[str, Constant]:
    """Give the type that a packed mask is read in, and the log of the bits that one holds."""
    return ("i32", Constant(ENTRY_SHIFT)) if mask.first_bit is None else ("u8", Constant(3))


def is_row_major(view: View) -> bool:
    return is_contiguous(view.shape, view.item_strides)


def extent(size: int, wide: bool) -> Extent:
    """State a length with the numbers that divide by it."""
    size = size or 1
    shift = (size - 1).bit_length()
    multiplier = (((1 << shift) - size) << (64 if wide else 32)) // size + 1
    return Extent(size, Number(multiplier, "uindex"), Number(shift, "uindex"))


def extents(shape: Sequence[int], wide: bool) -> tuple[Extent, ...]:
    """State the argument with which `unravel` finds coordinates in `shape`."""
    return tuple(extent(size, wide) for size in shape[1:])


def row_major_walk(shape: Shape, strides: Strides, wide: bool) -> tuple[Any, Any]:
    """State the extents and strides that turn a row-major position into an offset."""
    merged, axes = merge_axes(shape, [strides])
    steps = [strides[axis] for axis in axes] or [1]
    return extents(merged, wide), tuple(Constant(1) if step == 1 else step for step in steps)


def needs_wide_offsets(*magnitudes: int) -> bool:
    return any(magnitude >= tuning.NARROW_LIMIT for magnitude in magnitudes)


def narrowest_index(largest: int) -> DType:
    return INT64 if needs_wide_offsets(largest) else INT32


def new_report(trace: Trace) -> tuple[Any, Report]:
    """Take a cell to wait on, with the argument through which a kernel writes to it."""
    cell, address, counter = trace.take_cell()
    return cell, Report(pointer(address, "i64"), pointer(counter, "i64"))


def in_groups(leaves: Sequence[T], can_join: Callable[[T, Sequence[T]], bool]) -> list[list[T]]:
    """Put each leaf in the first group that it can share a launch with."""
    groups: list[list[T]] = []
    for leaf in leaves:
        if group := next((group for group in groups if can_join(leaf, group)), None):
            group.append(leaf)
        else:
            groups.append([leaf])
    return groups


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
    """Record a launch, unless it is empty. `named` holds the kernel's arguments."""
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
    """Launch a kernel whose programs each take a BLOCK of the items."""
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
        """Add an argument, and give its Triton type."""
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
