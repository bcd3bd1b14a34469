"""Set by finding each target's last update, its *winner*, and merge rows into a copy of x."""

from dataclasses import replace
from typing import Any, NamedTuple

from maskops._core.dtypes import INT32
from maskops._core.rank_table import table_words
from maskops._core.shapes import Shape, Strides, span
from maskops._core.view import ALIGNMENT, View
from maskops._kernels import winners as kernels
from maskops._kernels.ranks import RankTable
from maskops._plan import direct, tables, tuning
from maskops._plan.blocking import Visit, column_bands
from maskops._plan.fill import set_words
from maskops._plan.keys import target_tiling
from maskops._plan.launch import (
    Constant,
    Number,
    as_words,
    narrowest_index,
    pointer,
    row_major_walk,
    word_type,
)
from maskops._plan.pack import table_argument
from maskops._plan.task import Task
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiles import Tiling

_MERGE_TILES = TileOptions(ragged=True)


class _Winners(NamedTuple):
    slots: Number  # a pointer
    ranks: Any  # the rank table that numbers the slots; empty if there is one for each target
    carry_values: bool
    in_result: bool


def set_by_hash(task: Task) -> None:
    """Copy x, and write the winners into the copy."""
    direct.apply(task, tables.copy_and_hash(task).without_losers(task.access))


def set_by_merge(task: Task, is_ranked: bool) -> None:
    """Find the winners, and then write each item of the result once."""
    access, in_bands = task.access, None
    if not is_ranked:  # slots by rank have no columns
        window = access.plan.window(as_words(access.plan.x)).view
        in_bands = column_bands(task.trace, access, window, tuning.BAND_TILE, INT32.itemsize)
    merge = _Merge(task, in_bands or _MERGE_TILES)
    has_room = task.is_alone and merge.out_is_by_target and not task.in_place
    winners = task.work.once(_find_winners, task, is_ranked, has_room, in_bands)
    merge.launch(
        kernels.merge,
        table=winners.ranks,
        winners=winners.slots,
        updates=access.updates if winners.carry_values else None,
        IN_RESULT=winners.in_result,
    )


def merge_totals(task: Task, ranks: RankTable, count: int, first_row: View, step: int) -> None:
    """Combine x with an accumulator that has `count` rows, in the order of a rank table."""
    task = replace(task, access=replace(task.access, values=first_row))
    merge = _Merge(task, _MERGE_TILES._replace(flat=True), totals=((count,), (step,)))
    merge.launch(kernels.merge, table=ranks, winners=None, updates=None, IN_RESULT=False)


def slots_in_one_launch(task: Task) -> int:
    """Count the winners that all programs of `set_in_one_launch` keep."""
    merge, slots = _tiles_for_one_launch(task)
    return merge.tiling.count * slots


def set_in_one_launch(task: Task) -> None:
    """Have each program read all indices, and find the winners of its own tile."""
    access, out, config = task.access, task.out, tuning.ONE_LAUNCH
    options = TileOptions(scalar=config, warps=config.warps)
    updates = target_tiling(access, [access.order_strides], options=options)
    merge, slots = _tiles_for_one_launch(task)
    merge.tiling.wide = updates.wide = merge.tiling.wide or updates.wide
    tiles, in_result = merge.tiling.count, merge.out_is_by_target and out.dtype.itemsize in (4, 8)
    winners = out if in_result else task.trace.temporary((tiles, slots), INT32)
    report = task.check.take_report()
    merge.launch(
        kernels.find_and_merge,
        grid=tiles + (report is not None),
        update_space=updates.space(),
        update_tiles=updates.count,
        key=updates.key(report=report),
        target_base=updates.strides(access.target_base),
        order=updates.strides(access.order_strides),
        winners=pointer(winners.address, word_type(winners.dtype.itemsize)),
        slots=slots,
        targets=access.targets,
        BLOCK=Constant(config.items),
    )


def _tiles_for_one_launch(task: Task) -> tuple["_Merge", int]:
    """Choose the merge's tiles, and bound how many targets one of them spans."""
    merge = _Merge(task, TileOptions(warps=tuning.ONE_LAUNCH.warps, flat=True))
    return merge, merge.tiling.span_in_tile(merge.targets) + 1


def _find_winners(
    task: Task, is_ranked: bool, has_room: bool, in_bands: TileOptions | None
) -> _Winners:
    """Fill a table of winners. `has_room`: the result could serve as a dense one."""
    trace, access, itemsize = task.trace, task.access, task.out.dtype.itemsize
    carry_values = is_ranked and task.is_alone and itemsize <= 8 and access.items == access.updates
    count = access.updates if is_ranked else access.targets
    slot_size = max(narrowest_index(access.updates).itemsize, itemsize * carry_values)
    in_result = has_room and not is_ranked and itemsize == slot_size
    address = task.out.address if in_result else trace.scratch(count * slot_size)
    slots = pointer(address, word_type(slot_size), ALIGNMENT)
    ranks = table_argument(tables.mark_targets(task)) if is_ranked else ()
    table_bytes = count * slot_size + 4 * table_words(access.targets) * is_ranked
    order, values = access.order_strides, [access.values] * carry_values
    visit = Visit(task, table_bytes, [order], values, in_bands)
    set_words(trace, address, count, slot_size, 2**64 - 1)
    visit.launch(
        kernels.find_winners,
        order=visit.tiling.strides(order),
        table=ranks,
        winners=slots,
        updates=access.updates,
        values=visit.tiling.operand(access.values) if carry_values else (),
    )
    return _Winners(slots, ranks, carry_values, in_result)


class _Merge:
    """The tiles of all that a key can reach: the indexed axes of x, and then the window's."""

    def __init__(
        self, task: Task, options: TileOptions, totals: tuple[Shape, Strides] | None = None
    ) -> None:
        """Choose the tiles. `totals` finds an accumulator's rows; the values are then its first."""
        access, plan = task.access, task.access.plan
        self._task, self._reduces = task, totals is not None
        x, out = (as_words(plan.reachable(*plan.window(array))) for array in (plan.x, task.out))
        values = as_words(plan.reachable(access.values, [0] * len(plan.indices)))
        self._x, self._out, self._values = x, out, values
        base = [access.target_base[axis] for axis in plan.unlisted]
        self.targets = (*access.target_steps, *base, 0)[: len(out.shape)]
        listed_strides = tuple(as_words(access.values).item_strides[a] for a in plan.listing)
        self._rows = totals or (plan.listed_shape, listed_strides)
        self.tiling = Tiling(
            out.shape,
            [out, x, values],
            [self.targets],
            options,
            order=out.order,
            steps=self._rows[1] if 1 in values.item_strides else (),
            reaches=[access.updates, span(*self._rows) + span(values.shape, values.item_strides)],
        )
        # Then the result can hold the winners, which spares an allocation and room in the L2.
        self.out_is_by_target = plan.covers_x and all(
            map(self.tiling.runs_in_order, (self.targets, out.item_strides))
        )

    def launch(self, kernel: Any, **named: Any) -> None:
        """Launch a kernel that takes `sides`. What the key cannot reach is copied first."""
        task, tiling, covers_x = self._task, self.tiling, self._task.access.plan.covers_x
        if not covers_x:
            task.start_from_x()
        extents, strides = (
            row_major_walk(*self._rows, tiling.wide) if any(self._rows[1]) else ((), ())
        )
        if 1 in self._values.item_strides and tiling.vector > 1:
            multiple = tiling.vector
            strides = tuple(
                n if type(n) is Constant else Number(n, multiple=multiple) for n in strides
            )
        sides = kernels.Sides(
            x=tiling.operand(self._x) if covers_x else (),
            targets=tiling.strides(self.targets),
            updates=tiling.operand(self._values, task.form.type if self._reduces else None),
            update_extents=extents,
            update_strides=strides,
            out=tiling.operand(self._out),
            codec=task.form.codec if self._reduces else (),
            REDUCES=self._reduces,
        )
        tiling.launch(task.trace, kernel, sides=sides, **named)
