"""What the group functions ask of a back end.

An *entry* is a position on the axes of x that a reduction replaces. Under vmap every view here has
the batch's axes in front.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskops._core.access import Access
from maskops._core.dtypes import BOOL, DType, float_limits, has_infinities, is_float
from maskops._core.limits import MAX_TOTAL
from maskops._core.view import View

# The update that each reduction is made of.
KINDS: dict[str, Any] = {
    "sum": "add",
    "prod": "multiply",
    "mean": "add",
    "min": "min",
    "max": "max",
    "argmin": "min",
    "argmax": "max",
    "count": "add",
}


class Grouping(NamedTuple):
    access: Access  # its updates are the ids, and its targets the groups
    outs: tuple[View, ...]  # order, ranks, offsets and counts
    align: int = 1
    size: int | None = None
    missing_rank: int | None = None  # None if the ranks may be left unwritten
    # Without padding or batches: an index for each id. It is checked, and replaces the id's
    # position in `order`, where one that is out of range stays so.
    reads: Access | None = None


class Segments(NamedTuple):
    """Each has one axis. All but the offsets have an item for each entry."""

    offsets: View
    indices: View | None  # along x's axis
    where: View | None
    order: View | None = None  # the offsets count places in this list of entries


class Reduction(NamedTuple):
    """One leaf. `counts`, `fill_value` and `start` have out's shape."""

    op: str  # with a `start`, the kind of an indexed update
    x: View  # in out's dtype or its accumulator's, but for an arg
    axis: int
    counts: View | None  # None if they are not needed, or are the segments' lengths
    fill_value: View | None
    out: View
    start: View | None = None  # each segment updates its item of this; on a GPU only

    @property
    def kind(self) -> Any:
        return self.op if self.start else KINDS[self.op]

    @property
    def is_arg(self) -> bool:
        return self.op.startswith("arg")


class Repetition(NamedTuple):
    """One leaf. `fill_value` has out's shape, and is None if the counts fill it exactly."""

    x: View
    axis: int
    fill_value: View | None
    out: View


@cache
def identity(kind: str, dtype: DType) -> View:
    """What an empty segment gives, as an immediate."""
    value: Any = int(kind == "multiply")
    if kind in ("min", "max") and dtype == BOOL:
        value = kind == "min"
    elif kind in ("min", "max"):
        limits = float_limits(dtype) if is_float(dtype) else np.iinfo(dtype)
        value = limits.max if kind == "min" else limits.min
        if has_infinities(dtype):
            value = np.inf if kind == "min" else -np.inf
    return View.of_bits(int.from_bytes(np.array(value, dtype).tobytes(), "little"), dtype)


def total_of(counts: NDArray[Any]) -> int:
    """-1 if one is negative. Exact up to `MAX_TOTAL`, since the terms are then."""
    if counts.size and counts.min() < 0:
        return -1
    return int(min(counts.sum(dtype=np.float64), MAX_TOTAL))
