"""One read or write by an index plan: which positions share a fate, and how they are numbered."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from maskops._core.index_plan import Bounds, Index, IndexPlan
from maskops._core.shapes import Shape, Strides, counting_strides, dense_strides
from maskops._core.view import View


class Pick(NamedTuple):
    """Each update takes the row of values that `positions` names, and no part if there is none."""

    positions: View  # broadcast to the indexed shape; a negative one counts from the end
    rows: int
    step: int  # in items


@dataclass(frozen=True, eq=False)
class Access:
    """An index plan with the operands of one read or write, broadcast to the indexed shape.

    An *update* (or a read) is a position on the keyed axes, and stands for a whole row on the
    others. A *target* is a row of x that one can name. Targets are numbered in row-major order,
    over the indices and then the keyed axes of the window.
    """

    plan: IndexPlan
    values: View  # for a read, the fill value
    where: tuple[View, ...]  # a position takes part if all of these are true there
    keyed: tuple[int, ...]  # the axes over which a position's fate may vary
    pick: Pick | None = None  # `values` is then the first row

    @property
    def keyed_shape(self) -> Shape:
        return tuple(n if axis in self.keyed else 1 for axis, n in enumerate(self.plan.shape))

    @property
    def updates(self) -> int:
        return math.prod(self.keyed_shape)

    @property
    def keyed_window_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in self.keyed if self.plan.sources[axis][0] is not None)

    @property
    def target_shape(self) -> Shape:
        sizes = [index.size for index in self.plan.indices]
        return (*sizes, *(self.plan.shape[axis] for axis in self.keyed_window_axes))

    @property
    def targets(self) -> int:
        return math.prod(self.target_shape)

    @property
    def target_steps(self) -> Strides:
        """What each index adds to a target's number."""
        return dense_strides(self.target_shape)[: len(self.plan.indices)]

    @property
    def target_base(self) -> Strides:
        """Strides over the indexed shape for the part of that number that no index supplies."""
        return counting_strides(self.plan.shape, self.keyed_window_axes)

    @property
    def may_repeat(self) -> bool:
        plan = self.plan
        return plan.mask is None and any(n > 1 for n in plan.listed_shape)

    @property
    def values_vary(self) -> bool:
        """Whether two updates of one target could bring different values."""
        return any(self.values.strides[axis] for axis in self.plan.listing)

    @property
    def order_strides(self) -> Strides:
        """Number the positions of the index arrays, in the order in which the last one wins."""
        return counting_strides(self.plan.shape, self.plan.listing)

    @property
    def row_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.plan.shape)) if axis not in self.keyed)

    @property
    def listed_values(self) -> View | None:
        """With the updates on one first axis, if they are the listed ones and one stride fits."""
        if self.keyed != self.plan.listing:
            return None
        return self.values.permuted((*self.keyed, *self.row_axes)).merged(len(self.keyed))

    def by_places(self, listed: View, count: int) -> "Access":
        """The same updates, of the rows of a table. `listed` has each one's row, or -1."""
        plan, row_axes = self.plan, self.row_axes
        # It may have been made for a leaf of another rank.
        listed = View.dense(listed.address, self.keyed_shape, listed.dtype, listed.device)
        shape = (count, *(plan.shape[axis] for axis in row_axes))
        sources = (
            (1 + row_axes.index(axis), 1) if axis in row_axes else (None, 0)
            for axis in range(len(plan.shape))
        )
        table = replace(
            plan,
            x=View.dense(0, shape, plan.x.dtype, plan.x.device),
            listing=self.keyed,
            sources=tuple(sources),
            starts=(0,) * len(shape),
            indices=(Index(listed.broadcast(plan.shape), 0, count, 0),),
            mask=None,
            bounds=Bounds("drop", wrap=False),
        )
        return Access(table, self.values, (), self.keyed, self.pick)

    def has_updates_of(self, other: "Access") -> bool:
        """Whether the two number the same updates and targets alike. Their rows may differ."""
        return self._numbering() == other._numbering()

    def _numbering(self) -> list[object]:
        plan, views = self.plan, [*(index.positions for index in self.plan.indices), *self.where]
        return [
            [(plan.shape[axis], axis in plan.listing) for axis in self.keyed],
            [index.size for index in plan.indices],
            [(v.address, v.dtype, [v.strides[axis] for axis in self.keyed]) for v in views],
            [(view.immediate, view.packed, view.first_bit) for view in views],
        ]


def plan_access(plan: IndexPlan, values: View, where: View | None) -> Access:
    masks = [] if plan.mask is None else [plan.mask.broadcast(plan.shape, plan.first)]
    if where is not None:
        masks.append(plan.fit(where, "where"))
    deciding = [*masks, *(index.positions for index in plan.indices)]
    is_empty = where is not None and where.size == 0  # then its strides say nothing
    keyed = tuple(
        axis
        for axis, extent in enumerate(plan.shape)
        if axis in plan.listing
        or any(view.strides[axis] for view in deciding)
        or (is_empty and extent == 0)
    )
    return Access(plan, plan.fit(values, "values"), tuple(masks), keyed)
