"""Give few updates of many targets a compact table: by the target's rank, or by a hash."""

from dataclasses import replace
from typing import Any, NamedTuple

from maskops._core.access import Access
from maskops._core.dtypes import BOOL
from maskops._core.rank_table import table_words
from maskops._core.shapes import counting_strides
from maskops._core.view import View
from maskops._kernels import places as kernels
from maskops._kernels.ranks import Table
from maskops._plan import tuning
from maskops._plan.elementwise import copy_arguments, set_words
from maskops._plan.indices.bands import Visit, count_bands
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.direct import is_in_place, start_from_x
from maskops._plan.indices.keys import target_tiling
from maskops._plan.indices.sharing import IndexWork
from maskops._plan.launch import Number, narrowest_index, pointer
from maskops._plan.masks.packing import blank_table, build_table, table_argument
from maskops._plan.tile_shape import TileOptions
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum, minimum


class Hashed(NamedTuple):
    table: kernels.HashTable
    survivors: View  # the first of a bool for each update: whether it is its target's last
    copy: View  # of x, made on the way

    def without_losers(self, access: Access) -> Access:
        numbers = counting_strides(access.plan.shape, access.keyed)
        survivors = self.survivors.with_axes(access.plan.shape, numbers)
        return replace(access, where=(*access.where, survivors))


def hashing_pays(access: Access, avoid_table: bool, table_is_slow: bool, few: int) -> bool:
    """Whether a table with something for each target would cost more than one of the updates."""
    x, pays, sparse = access.plan.x, avoid_table, tuning.SPARSE_TARGETS_PER_UPDATE * access.updates
    if table_is_slow and access.targets > sparse:
        # A merge of narrow items is slow for each of them, and not just for each target.
        visits = x.size if x.dtype.itemsize <= tuning.NARROW_ITEM_BYTES else access.targets
        pays |= access.updates <= few or visits > tuning.MANY_HASHES_COST * sparse
    return pays and access.targets * access.updates < 2**61  # both fit one word


def copy_and_hash(trace: Trace, work: IndexWork, access: Access, out: View) -> Hashed:
    """Make `out` a copy of x. The first leaf's copy hides the hashing."""
    work.check.check_ahead(out.size)
    hashed = work.once(_hash, trace, access, out)
    if hashed.copy is not out:
        start_from_x(trace, access, out)
    return hashed


def list_winners(trace: Trace, check: BoundsCheck, access: Access, hashed: Hashed) -> View:
    """For each update, the number of its target's last one."""
    options = TileOptions(scalar=tuning.HASHING)
    return _list(trace, check, access, kernels.list_winners, options, table=hashed.table)


def mark_targets(trace: Trace, check: BoundsCheck, access: Access, is_split: bool = False) -> Table:
    """`is_split`: close targets come together already."""
    marks = blank_table(trace, access.targets)
    table, bands = table_argument(marks), count_bands(4 * table_words(access.targets))
    Visit(access, 1 if is_split else bands).launch(check, kernels.mark, table=table)
    build_table(trace, marks, marks.address)
    return table


def rank_targets(trace: Trace, check: BoundsCheck, access: Access) -> tuple[Table, View]:
    """The table that marks them, and each update's rank in it."""
    table = mark_targets(trace, check, access)
    return table, _list(trace, check, access, kernels.list_target_ranks, TileOptions(), table=table)


def _list(
    trace: Trace, check: BoundsCheck, access: Access, kernel: Any, options: TileOptions, table: Any
) -> View:
    """A place for each update, or -1 for one that takes no part."""
    listed = trace.temporary(access.keyed_shape, narrowest_index(access.updates))
    tiling = target_tiling(access, arrays=[listed], options=options)
    base, out = tiling.strides(access.target_base), tiling.operand(listed)
    check.launch(tiling, kernel, target_base=base, table=table, out=out)
    return listed


def _hash(trace: Trace, access: Access, out: View) -> Hashed:
    roomy = minimum(tuning.ROOMY_SLOTS_PER_UPDATE * access.updates, tuning.ROOMY_SLOTS)
    slot_bits = (maximum(tuning.SLOTS_PER_UPDATE * access.updates, roomy) - 1).bit_length()
    slots, flag_words = 1 << slot_bits, ceil_div(access.updates, 8)
    address = trace.scratch(8 * (slots + flag_words))
    set_words(trace, address, slots + flag_words, 8, 2**64 - 1)
    table = kernels.HashTable(
        pointer(address, "i64"),
        Number(slot_bits, "i64"),
        Number(access.updates.bit_length(), "i64"),
    )
    numbers, config = counting_strides(access.keyed_shape, access.keyed), tuning.HASHING
    updates = target_tiling(access, [numbers], options=TileOptions(scalar=config, vectors=False))
    tiling, copying = copy_arguments(access.plan.x, out, config.warps)
    tiling.wide = updates.wide = tiling.wide or updates.wide
    tiling.launch(
        trace,
        kernels.copy_and_drop_losers,
        first=-updates.count,
        grid=updates.count if is_in_place(access, out) else None,
        update_space=updates.space(),
        key=updates.key(),
        target_base=updates.strides(access.target_base),
        numbers=updates.strides(numbers),
        table=table,
        survivors=pointer(address + 8 * slots, "i8"),
        **copying,
    )
    return Hashed(table, View(address + 8 * slots, (), (), BOOL, trace.device), out)
