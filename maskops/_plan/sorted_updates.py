"""Reduce updates without atomics: sort them into a segment for each target, and reduce those.

The order of a target's terms then depends on the inputs alone. And each item of x and of the values
is read once, which makes this the quickest way for many wide rows.
"""

import math

from maskops._core.group_plan import Segments
from maskops._core.locks import cached_property
from maskops._core.shapes import Shape
from maskops._core.view import ALIGNMENT, View
from maskops._plan import segments, tuning
from maskops._plan.fill import copy
from maskops._plan.groups import list_offsets
from maskops._plan.sort import RadixSort
from maskops._plan.task import Task


class Rows:
    """A task's rows, with their axes in the order of the values' memory."""

    def __init__(self, task: Task) -> None:
        self._task = task

    @cached_property
    def walk(self) -> View | None:
        """The first value of each update, unless one stride walks those."""
        access = self._task.access
        firsts = access.values.permuted(access.keyed)
        return None if firsts.merged(len(access.keyed)) else firsts

    @cached_property
    def listed(self) -> View:
        """The values with one first axis for all that a sort can name, or for the `walk`."""
        access = self._task.access
        values = access.by_update(access.values)
        if self.walk:
            strides = (0,) * len(access.keyed) + values.strides[len(access.keyed) :]
            values = values.with_axes(values.shape, strides)
        listed = values.merged(len(access.keyed))
        assert listed is not None
        if access.pick:
            return listed.along(0, access.pick.rows, access.pick.step * values.dtype.itemsize)
        return listed

    @cached_property
    def order(self) -> Shape:
        """The axes of `listed` from slowest to fastest, without a row's unit axes."""
        access, listed = self._task.access, self.listed
        axes, keys = listed.order, len(access.target_shape)
        if not ((self.walk or listed.strides[0]) and any(listed.strides[1:])):
            # Values that are broadcast have no layout to follow, so the result's decides.
            by_target = access.by_target(self._task.out).order
            axes = tuple(dict.fromkeys([*(max(axis - keys + 1, 0) for axis in by_target), 0]))
        return tuple(axis for axis in axes if not axis or listed.shape[axis] > 1)

    @property
    def width(self) -> int:
        """How many items of a row's values lie side by side, or 0 with a `walk`."""
        if self.walk or abs(self.listed.item_strides[self.order[-1]]) != 1:
            return 0
        return math.prod(self.listed.shape[a] for a in self.order[self.order.index(0) + 1 :])

    @property
    def lie_across(self) -> bool:
        """Whether a warp that follows the values would write to many sectors of the result."""
        out = self._task.access.by_target(self._task.out)
        moving = [axis for axis in self.by_target_order if out.shape[axis] > 1]
        is_wide = bool(moving) and out.shape[moving[-1]] >= tuning.NARROW_SEGMENT_ROW
        return is_wide and abs(out.item_strides[moving[-1]]) > 1

    @property
    def are_vectors(self) -> bool:
        """Whether each row of the values and of x is wide, and starts on a vector's boundary."""
        access, keys = self._task.access, len(self._task.access.target_shape)
        if self.width * self.listed.dtype.itemsize < ALIGNMENT:
            return False
        views = (self.listed, 1), (access.by_target(access.plan.x), keys)
        starts = [
            n for v, count in views if not v.immediate for n in (v.address, *v.strides[:count])
        ]
        return all(start % ALIGNMENT == 0 for start in starts)

    @property
    def by_target_order(self) -> Shape:
        """`order`, for a view from `Access.by_target`."""
        keys = len(self._task.access.target_shape)
        return tuple(a for axis in self.order for a in ([keys + axis - 1] if axis else range(keys)))


def reduce(task: Task, is_dense: bool) -> None:
    """Sort and reduce the updates. Each target has a segment if `is_dense`, else each update."""
    trace, access, rows = task.trace, task.access, Rows(task)
    targets, order = task.work.once(_sort, task)
    offsets = task.work.once(_offsets_by_target if is_dense else _offsets_by_update, task, targets)
    indices = access.pick and access.pick.positions.permuted(access.keyed)
    x, out = access.by_target(access.plan.x), access.by_target(task.out)
    if not (is_dense and access.plan.covers_x):
        task.start_from_x()
        x = out
    x, out = x.permuted(rows.by_target_order), out.permuted(rows.by_target_order)
    start, totals = x, out
    if is_copied := is_dense and rows.lie_across:  # the segmented reduction cannot transpose
        start = totals = trace.temporary(out.shape, out.dtype)
        copy(trace, x, start)
    segments.reduce_onto(
        trace,
        Segments(offsets, indices, None, order),
        task.kind,
        rows.listed.permuted(rows.order),
        rows.order.index(0),
        None if is_dense else targets,
        start,
        totals,
        rows.walk,
    )
    if is_copied:
        copy(trace, totals, out)


def _sort(task: Task) -> tuple[View, View]:
    """List the updates' targets in order, and their numbers."""
    sort = RadixSort(task.trace, task.check, task.access)
    numbers = sort.new_list()
    return sort.in_passes(numbers, [None] * sort.passes), numbers


def _offsets_by_target(task: Task, targets: View) -> View:
    offsets = task.trace.temporary((task.access.targets + 1,), targets.dtype)
    list_offsets(task.trace, targets, task.access.targets, offsets)
    return offsets


def _offsets_by_update(task: Task, targets: View) -> View:
    offsets = task.trace.temporary((targets.size + 1,), targets.dtype)
    list_offsets(task.trace, targets, task.access.targets, offsets, by_target=False)
    return offsets
