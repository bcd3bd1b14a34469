"""One read or write by an index plan: which positions share a fate, and how they are numbered."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from maskops._core.index_plan import Bounds, Index, IndexPlan, plan_index
from maskops._core.shapes import Shape, Strides, counting_strides, dense_strides
from maskops._core.view import View


class Pick(NamedTuple):
    """An index by which each update takes its row of values, or no part if there is none."""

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
    weights: View | None = None  # factors of the values, in their dtype, where nothing is sorted

    @property
    def operands(self) -> list[View]:
        return [self.values, *filter(None, [self.weights])]

    @property
    def keyed_shape(self) -> Shape:
        return tuple(n if axis in self.keyed else 1 for axis, n in enumerate(self.plan.shape))

    @property
    def updates(self) -> int:
        return math.prod(self.keyed_shape)

    @property
    def keyed_window_axes(self) -> tuple[int, ...]:
        """The keyed axes that are x's own, and not an index array's."""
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
    def items(self) -> int:
        """How many items are read or written, repeats included."""
        return math.prod(self.plan.shape)

    @property
    def may_repeat(self) -> bool:
        """Whether two updates could have one target."""
        plan = self.plan
        return plan.mask is None and any(n > 1 for n in plan.listed_shape)

    @property
    def values_vary(self) -> bool:
        """Whether two updates of one target could bring different values."""
        return any(self.values.strides[axis] for axis in self.plan.listing)

    @property
    def order_strides(self) -> Strides:
        """Strides that number the index arrays' positions, in the order in which the last wins."""
        return counting_strides(self.plan.shape, self.plan.listing)

    @property
    def row_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.plan.shape)) if axis not in self.keyed)

    def by_target(self, array: View) -> View:
        """View an array of x's shape with the axes of `target_shape`, and then those of a row."""
        window = self.plan.window(array).view
        rest = window.permuted((*self.keyed_window_axes, *self.row_axes))
        sizes = (index.size for index in self.plan.indices)
        steps = (0 if i.axis is None else array.strides[i.axis] for i in self.plan.indices)
        return window.with_axes((*sizes, *rest.shape), (*steps, *rest.strides))

    def by_update(self, operand: View) -> View:
        """View an operand of the indexed shape with the keyed axes first."""
        return operand.permuted((*self.keyed, *self.row_axes))

    def with_x(self, x: View) -> "Access":
        """Apply the same key and values to another array of x's shape."""
        return replace(self, plan=replace(self.plan, x=x))

    def without_operands(self) -> "Access":
        """Keep only the key's memory alive, for a check that outlasts x and the values."""
        x, values = (replace(view, owner=None) for view in (self.plan.x, self.values))
        return replace(self.with_x(x), values=values, weights=None)

    def unchecked(self) -> "Access":
        """Leave out an index that is out of range, rather than raise."""
        if self.plan.bounds.mode != "raise":
            return self
        return replace(self, plan=replace(self.plan, bounds=self.plan.bounds._replace(mode="drop")))

    def in_parts(self) -> "Access":
        """Turn an access of complex items into one of real ones. Each row gains an axis of two."""
        plan, shape = self.plan, (*self.plan.shape, 2)
        real = replace(
            plan,
            x=plan.x.parts(),
            shape=shape,
            sources=(*plan.sources, (len(plan.starts), 1)),
            starts=(*plan.starts, 0),
            indices=tuple(
                index._replace(positions=index.positions.broadcast(shape, 0))
                for index in plan.indices
            ),
        )
        where = tuple(mask.broadcast(shape, 0) for mask in self.where)
        pick = self.pick and Pick(
            self.pick.positions.broadcast(shape, 0), self.pick.rows, 2 * self.pick.step
        )
        return Access(real, self.values.parts(), where, self.keyed, pick)

    def by_slots(self, listed: View, count: int) -> "Access":
        """Aim the same updates at a table of `count` rows. `listed` has each one's row, or -1."""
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
        return Access(table, self.values, (), self.keyed, self.pick, self.weights)

    def has_updates_of(self, other: "Access") -> bool:
        """Tell whether both number the same updates and targets alike. Their rows may differ."""
        return self._numbering() == other._numbering()

    def _numbering(self) -> list[object]:
        plan, views = self.plan, [*(index.positions for index in self.plan.indices), *self.where]
        return [
            [(plan.shape[axis], axis in plan.listing) for axis in self.keyed],
            [index.size for index in plan.indices],
            [view.buffer for view in views],
            [(v.address, v.dtype, [v.strides[axis] for axis in self.keyed]) for v in views],
            [(view.immediate, view.packed, view.first_bit) for view in views],
        ]


class Write(NamedTuple):
    """One leaf of an update."""

    access: Access
    # "set", "add", "subtract", "multiply", "min" or "max". Or "argmin" or "argmax", under which a
    # target gets the number of its first update that wins, and x holds the number of updates.
    kind: str


def plan_access(plan: IndexPlan, values: View, where: View | None) -> Access:
    """Fit the operands to a plan, and find the axes that its key and `where` vary over."""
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


def plan_by_index(
    x: View,
    axis: int,
    positions: View,
    bounds: Bounds,
    values: View | None = None,
    where: View | None = None,
) -> Access:
    """Plan an access by one index array at `axis`, whose shape `where` has. Values default to 0."""
    plan = plan_index(x, [*[slice(None)] * axis, positions], bounds)
    assert plan is not None
    values = values or View.of_bits(0, x.dtype)
    return plan_access(plan, values, where and where.broadcast(plan.shape, axis))
