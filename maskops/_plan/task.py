"""One leaf of an update, and the index work that it shares with the call's other leaves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from maskops._core.access import Access
from maskops._core.view import View
from maskops._plan import tuning
from maskops._plan.bounds import BoundsCheck
from maskops._plan.codecs import Accumulation, accumulation
from maskops._plan.fill import copy
from maskops._plan.launch import in_groups
from maskops._program.lazy import formula_under
from maskops._program.trace import Trace

T = TypeVar("T")


class IndexWork:
    """The bounds check, tables and sort of the leaves that have the same updates."""

    def __init__(self, trace: Trace, access: Access, leaves: Sequence[int] = ()) -> None:
        self.trace, self.access, self.check = trace, access, BoundsCheck(trace, access)
        self.leaves = leaves  # by their numbers in the call
        self._done: dict[Any, Any] = {}

    def once(self, step: Callable[..., T], *arguments: Any) -> T:
        """Plan a step for the first leaf that needs it. Later ones get the same result."""
        if step not in self._done:
            self._done[step] = step(*arguments)
        result: T = self._done[step]
        return result


def share_index_work(trace: Trace, accesses: Sequence[Access]) -> list[IndexWork]:
    """Sort a call's leaves into those that have the same updates."""

    def can_join(number: int, others: Sequence[int]) -> bool:
        return accesses[others[0]].has_updates_of(accesses[number])

    groups = in_groups(range(len(accesses)), can_join)
    return [IndexWork(trace, accesses[leaves[0]], leaves) for leaves in groups]


@dataclass(frozen=True)
class Task:
    """One leaf of an `Update`, with its result."""

    work: IndexWork
    access: Access
    kind: str
    out: View
    unique: bool = False
    deterministic: bool = False
    in_place: bool = False

    @property
    def trace(self) -> Trace:
        return self.work.trace

    @property
    def check(self) -> BoundsCheck:
        return self.work.check

    @property
    def is_alone(self) -> bool:
        """Whether no other leaf shares its index work."""
        return len(self.work.leaves) <= 1

    @property
    def has_fused_key(self) -> bool:
        """Whether a kernel must evaluate an expression to find an update's target."""
        indices = (index.positions for index in self.access.plan.indices)
        return any(map(formula_under, (*indices, *self.access.where)))

    @property
    def form(self) -> Accumulation:
        return accumulation(self.out.dtype, self.kind)

    @property
    def table_bytes(self) -> int:
        """The size of a dense accumulator."""
        return self.out.size * self.form.dtype.itemsize

    @property
    def cells(self) -> tuple[int, ...]:
        """The first slot of the key's window in such an accumulator, and the steps from there."""
        window, steps = self.access.plan.window(self.out)
        start = (window.address - self.out.address) // self.out.dtype.itemsize
        return start, *window.item_strides, *steps

    @property
    def targets_are_columns(self) -> bool:
        """Whether an indexed axis is the fastest in the result's memory."""
        return any(index.axis in self.out.order[-1:] for index in self.access.plan.indices)

    @property
    def x_lies_as_result(self) -> bool:
        """Whether x is one word, or has its items where the result will."""
        x = self.access.plan.x
        axes = zip(x.shape, x.strides, self.out.strides, strict=True)
        return x.immediate or all(extent <= 1 or own == dense for extent, own, dense in axes)

    def start_from_x(self) -> None:
        """Make the result a copy of x."""
        if not self.in_place:
            copy(self.trace, self.access.plan.x, self.out)


# Leaves in one pass


def can_share_pass(task: Task, leaves: Sequence[Task]) -> bool:
    """Tell whether a kernel can find a leaf's cells and values as it does the others'."""
    first, together = leaves[0], [*leaves, task]
    shapes, others = (
        (own.access.plan.shape, own.access.keyed, own.out.shape) for own in (task, first)
    )
    picking = [own.access.pick for own in _loading(together)]
    return (
        len(together) <= tuning.LEAVES_PER_LAUNCH
        and shapes == others
        and task.cells == first.cells
        and all(pick.step == picking[0].step for pick in picking if pick and picking[0])
    )


def lead_of(leaves: Sequence[Task]) -> Task:
    """Find a leaf whose key serves all. It picks rows of values if any does."""
    return [*_loading(leaves), *leaves][0]


def tile_for(leaves: Sequence[Task]) -> tuning.TileConfig:
    """Choose how many updates a thread takes at a time, so that their values fit its registers."""
    each = sum(task.form.dtype.itemsize for task in _loading(leaves))
    return next(config for most, config in tuning.LEAF_TILES if each <= most)


def _loading(leaves: Sequence[Task]) -> list[Task]:
    return [task for task in leaves if not task.access.values.immediate]
