"""Give slots to the few targets that updates name among many: by their rank, or by a hash."""

from dataclasses import replace
from typing import Any, NamedTuple

from maskops._core.access import Access
from maskops._core.dtypes import BOOL, INT64
from maskops._core.rank_table import table_words
from maskops._core.shapes import counting_strides
from maskops._core.view import View
from maskops._kernels import tables as kernels
from maskops._kernels.ranks import RankTable
from maskops._plan import tuning
from maskops._plan.blocking import Visit
from maskops._plan.fill import copy_arguments, set_all
from maskops._plan.keys import target_tiling
from maskops._plan.launch import Number, narrowest_index, pointer
from maskops._plan.pack import blank_table, build_table, table_argument
from maskops._plan.task import Task
from maskops._plan.tile_shape import TileOptions
from maskops._symbolic.integers import ceil_div, maximum, minimum


class Hashed(NamedTuple):
    """A hash table of a call's updates."""

    table: kernels.HashTable
    survivors: View  # the first of a bool for each update: whether it is its target's last
    copy: View  # of x, made on the way

    def without_losers(self, access: Access) -> Access:
        """Switch off each update that is not its target's last."""
        numbers = counting_strides(access.plan.shape, access.keyed)
        survivors = self.survivors.with_axes(access.plan.shape, numbers)
        return replace(access, where=(*access.where, survivors))


def mark_targets(task: Task) -> View:
    """Build a rank table of the targets that have an update."""
    marks = blank_table(task.trace, task.access.targets)
    Visit(task, 4 * table_words(marks.size)).launch(kernels.mark, table=table_argument(marks))
    build_table(task.trace, [marks], marks.address)
    return marks


def rank_targets(task: Task) -> tuple[RankTable, View]:
    """Mark the targets, and list each update's rank among them."""
    table = table_argument(mark_targets(task))
    return table, _list_slots(task, kernels.list_target_ranks, TileOptions(), table)


def copy_and_hash(task: Task) -> Hashed:
    """Make the result a copy of x. The first leaf's copy hides the hashing of the updates."""
    task.check.check_ahead(task.out.size)
    hashed = task.work.once(_hash, task)
    if hashed.copy is not task.out:
        task.start_from_x()
    return hashed


def list_winners(task: Task, hashed: Hashed) -> View:
    """List for each update the number of its target's last one."""
    return _list_slots(task, kernels.list_winners, TileOptions(scalar=tuning.HASHING), hashed.table)


def _list_slots(task: Task, kernel: Any, options: TileOptions, table: Any) -> View:
    """List a slot for each update, or -1 for one that takes no part."""
    access = task.access
    listed = task.trace.temporary(access.keyed_shape, narrowest_index(access.updates))
    tiling = target_tiling(access, arrays=[listed], options=options)
    base, out = tiling.strides(access.target_base), tiling.operand(listed)
    task.check.launch(tiling, kernel, target_base=base, table=table, out=out)
    return listed


def _hash(task: Task) -> Hashed:
    trace, access, config = task.trace, task.access, tuning.HASHING
    roomy = minimum(tuning.ROOMY_BUCKETS_PER_UPDATE * access.updates, tuning.ROOMY_BUCKETS)
    bucket_bits = (maximum(2 * access.updates, roomy) - 1).bit_length()
    words = trace.temporary(((1 << bucket_bits) + ceil_div(access.updates, 8),), INT64)
    set_all(trace, words, 2**64 - 1)
    survivors = View(words.address + (8 << bucket_bits), (), (), BOOL, trace.device)
    table = kernels.HashTable(
        pointer(words.address, "i64"),
        Number(bucket_bits, "i64"),
        Number(access.updates.bit_length(), "i64"),
    )
    numbers = counting_strides(access.keyed_shape, access.keyed)
    updates = target_tiling(access, [numbers], options=TileOptions(scalar=config, vectors=False))
    tiling, copying = copy_arguments(access.plan.x, task.out, config.warps)
    tiling.wide = updates.wide = tiling.wide or updates.wide
    tiling.launch(
        trace,
        kernels.copy_and_drop_losers,
        first=-updates.count,
        grid=updates.count if task.in_place else None,
        update_space=updates.space(),
        key=updates.key(),
        target_base=updates.strides(access.target_base),
        numbers=updates.strides(numbers),
        table=table,
        survivors=pointer(survivors.address, "i8"),
        **copying,
    )
    return Hashed(table, survivors, task.out)
