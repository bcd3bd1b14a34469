"""Set by finding each target's last update. See `_kernels.last_wins`."""

import math
from typing import Any, NamedTuple

from maskops._core.access import Access, Pick
from maskops._core.dtypes import INT32
from maskops._core.index_plan import Bounds, plan_index
from maskops._core.rank_table import table_words
from maskops._core.view import ALIGNMENT, View
from maskops._kernels import last_wins as kernels
from maskops._plan import tuning
from maskops._plan.elementwise import copy, set_words
from maskops._plan.indices.bands import Visit, column_bands, count_bands
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.direct import is_in_place
from maskops._plan.indices.keys import target_tiling
from maskops._plan.indices.merging import Merge
from maskops._plan.indices.places import mark_targets
from maskops._plan.indices.sharing import IndexWork
from maskops._plan.indices.sorting import Sort
from maskops._plan.launch import (
    Constant,
    Number,
    narrowest_index,
    needs_wide_offsets,
    pointer,
    word_type,
)
from maskops._plan.offsets import as_words
from maskops._plan.tile_shape import TileOptions
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum


class _Winners(NamedTuple):
    places: Number  # a pointer
    table: Any  # the rank table that numbers the places; empty if there is one for each target
    carry_values: bool
    in_result: bool


def set_by_winners(trace: Trace, work: IndexWork, access: Access, out: View) -> None:
    by_columns = _column_bands(access)
    merge, is_alone = Merge(access, out, by_columns), len(work.leaves) == 1
    room = out if is_alone and merge.out_is_by_target and not is_in_place(access, out) else None
    winners = work.once(_find_winners, trace, work.check, access, is_alone, room, by_columns)
    if not access.plan.covers_x:
        copy(trace, access.plan.x, out)
    merge.tiling.launch(
        trace,
        kernels.merge,
        sides=merge.sides,
        table=winners.table,
        winners=winners.places,
        updates=access.updates if winners.carry_values else None,
        IN_RESULT=winners.in_result,
    )


def is_by_rank(access: Access) -> bool:
    return access.targets > maximum(
        tuning.WINNER_TABLE_TARGETS,
        tuning.TARGETS_PER_UPDATE * access.updates,
        access.plan.x.nbytes // tuning.WIDE_ROW_BYTES,
    )


def _column_bands(access: Access) -> TileOptions | None:
    """For the winners, and then for the values that they name. Places by rank have no columns."""
    if is_by_rank(access):
        return None
    window = access.plan.window(as_words(access.plan.x)).view
    return column_bands(access, window, tuning.COLUMN_BANDS, least_itemsize=INT32.itemsize)


def _find_winners(
    trace: Trace,
    check: BoundsCheck,
    access: Access,
    is_alone: bool,
    room: View | None,
    by_columns: TileOptions | None,
) -> _Winners:
    """`room` is a result that could hold them."""
    plan, itemsize, by_rank = access.plan, access.plan.x.dtype.itemsize, is_by_rank(access)
    one_word_each = itemsize <= 8 and math.prod(plan.shape) == access.updates
    carries_values = by_rank and is_alone and one_word_each
    places = access.updates if by_rank else access.targets
    place_size = max(narrowest_index(access.updates).itemsize, itemsize * carries_values)
    in_result = room is not None and not by_rank and itemsize == place_size
    address = room.address if room and in_result else trace.scratch(places * place_size)
    winners = pointer(address, word_type(place_size), ALIGNMENT)

    table_bytes = places * place_size + 4 * table_words(access.targets) * by_rank
    bands = count_bands(table_bytes)
    is_split = by_rank and bands > tuning.SPLIT_BANDS and _may_be_split(access)
    if is_split:
        access = _split(trace, check, access, bands)
    table = mark_targets(trace, check, access, is_split) if by_rank else ()
    order, values = access.order_strides, [access.values] * carries_values
    visit = Visit(access, 1 if is_split else bands, [order], values, by_columns)
    set_words(trace, address, places, place_size, 2**64 - 1)
    visit.launch(
        check,
        kernels.find_winners,
        order=visit.tiling.strides(order),
        table=table,
        winners=winners,
        updates=access.updates,
        values=visit.tiling.operand(access.values) if carries_values else (),
    )
    return _Winners(winners, table, carries_values, in_result)


def _may_be_split(access: Access) -> bool:
    """Whether an update's number, in 32 bits, gives its order and the place of its values."""
    return bool(access.listed_values) and not needs_wide_offsets(access.targets, access.updates)


def _split(trace: Trace, check: BoundsCheck, access: Access, bands: int) -> Access:
    """The same updates, with each band's together. Each picks its values by its old number."""
    targets, numbers = Sort(trace, check, access).split(bands)
    table = View.of_bits(0, access.plan.x.dtype).broadcast((access.targets,))
    plan = plan_index(table, [targets], Bounds("drop", wrap=False))
    values = access.listed_values
    assert plan is not None
    assert values is not None
    first, step = values.with_axes(plan.shape, (0,)), values.item_strides[0]
    return Access(plan, first, (), (0,), Pick(numbers, access.updates, step))


def try_in_one_launch(trace: Trace, check: BoundsCheck, access: Access, out: View) -> bool:
    """If each program can afford to read all indices, it finds the winners of its own tile."""
    config = tuning.ONE_LAUNCH
    # As if x filled its tiles, which settles it before they are chosen.
    visits = ceil_div(out.size, config.items) * ceil_div(access.updates, config.items)
    if access.updates > tuning.ONE_LAUNCH_UPDATES or visits > tuning.ONE_LAUNCH_VISITS:
        return False
    merge = Merge(access, out, TileOptions(warps=config.warps, flat=True))
    options = TileOptions(scalar=config, warps=config.warps)
    updates = target_tiling(access, [access.order_strides], options=options)
    tiles, places = merge.tiling.count, merge.tiling.span_in_tile(merge.targets) + 1
    if merge.tiling.wide or updates.wide or tiles * places > tuning.ONE_LAUNCH_PLACES:
        return False
    in_result = merge.out_is_by_target and out.dtype.itemsize in (4, 8)
    winners = out.address if in_result else trace.scratch(4 * tiles * places)
    if not access.plan.covers_x:
        copy(trace, access.plan.x, out)
    report = check.take_report()
    merge.tiling.launch(
        trace,
        kernels.find_and_merge,
        grid=tiles + (report is not None),
        sides=merge.sides,
        update_space=updates.space(),
        update_tiles=updates.count,
        key=updates.key(report=report),
        target_base=updates.strides(access.target_base),
        order=updates.strides(access.order_strides),
        winners=pointer(winners, word_type(out.dtype.itemsize if in_result else 4)),
        places=places,
        targets=access.targets,
        BLOCK=Constant(config.items),
    )
    return True
