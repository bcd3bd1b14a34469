"""What the group primitives work on.

An *entry* is a position on the axes of x that a reduction replaces. Under vmap every view here has
the batch's axes in front.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskops._core.dtypes import BOOL, DType, float_limits, has_infinities, is_float, is_time
from maskops._core.limits import MAX_TOTAL
from maskops._core.view import View

# The operator that each reduction combines its entries with.
OPERATORS = {
    "sum": "add",
    "prod": "multiply",
    "mean": "add",
    "min": "min",
    "max": "max",
    "argmin": "min",
    "argmax": "max",
    "count": "add",
}


class Segments(NamedTuple):
    """Which entries each segment has. All but the offsets have an item for each entry."""

    offsets: View
    indices: View | None = None  # along x's axis
    where: View | None = None
    order: View | None = None  # the offsets count positions in this list of entries


class Epilogue(NamedTuple):
    """What turns a segment's total into its result. The views have the result's shape."""

    is_mean: bool = False
    fill_value: View | None = None  # for an empty segment
    counts: View | None = None  # None if they are not needed, or are the segments' lengths


class Reduction(NamedTuple):
    """One leaf of a segmented reduction."""

    operator: str
    is_arg: bool  # the result is the position of the first entry that wins
    x: View  # in the result's dtype or its accumulator's, but for an arg
    axis: int
    dtype: DType  # the result's
    epilogue: Epilogue = Epilogue()
    weights: View | None = None  # in x's shape, but with the entries at `axis`; real, as x's parts


class Repetition(NamedTuple):
    """One leaf of a repeat."""

    x: View
    axis: int
    fill_value: View | None  # in the result's shape; None if the counts fill that exactly


class Keys(NamedTuple):
    """Integers or bools, whose distinct values are wanted for each batch."""

    items: View
    limit: int | None  # one from here on is dropped, and then so is a negative one
    batch_dims: int = 0


@cache
def identity(operator: str, dtype: DType) -> View:
    """Give the result of an empty segment, as an immediate."""
    value: Any = int(operator == "multiply")
    if operator in ("min", "max") and dtype == BOOL:
        value = operator == "min"
    elif is_time(dtype):  # whose least integer is NaT
        return View.of_bits(2**63 - 1 if operator == "min" else 2**63 + 1, dtype)
    elif operator in ("min", "max"):
        limits = float_limits(dtype) if is_float(dtype) else np.iinfo(dtype)
        value = limits.max if operator == "min" else limits.min
        if has_infinities(dtype):
            value = np.inf if operator == "min" else -np.inf
    return View.of_bits(int.from_bytes(np.array(value, dtype).tobytes(), "little"), dtype)


def total_of(counts: NDArray[Any]) -> int:
    """Add up counts, exactly up to `MAX_TOTAL`. Gives -1 if one is negative."""
    if counts.size and counts.min() < 0:
        return -1
    return int(min(counts.sum(dtype=np.float64), MAX_TOTAL))


def key_range(dtype: DType) -> tuple[int, int]:
    """Give the least and the greatest key of a dtype."""
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
