"""Set by finding each target's last update. See `_kernels.last_wins`."""

import math
from typing import Any, NamedTuple

from maskops._core.access import Access
from maskops._core.rank_table import table_words
from maskops._core.shapes import counting_strides
from maskops._core.view import View
from maskops._kernels import last_wins as kernels
from maskops._plan import tuning
from maskops._plan.elementwise import copy, copy_arguments, set_words
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.keys import KeyedTiling, target_tiling
from maskops._plan.indices.merging import Merge
from maskops._plan.indices.sharing import IndexWork
from maskops._plan.launch import Constant, Number, needs_wide_offsets, pointer, word_type
from maskops._plan.masks.packing import blank_table, build_table, table_argument
from maskops._plan.offsets import extent
from maskops._plan.tiling import TileOptions
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum


class _Winners(NamedTuple):
    places: Number  # a pointer
    table: Any  # the rank table that numbers the places; empty if there is one for each target
    carry_values: bool
    in_result: bool


def set_by_winners(trace: Trace, work: IndexWork, access: Access, out: View) -> None:
    merge, is_alone = Merge(access, out, TileOptions()), len(work.leaves) == 1
    room = out if is_alone and merge.out_is_by_target and not is_in_place(access, out) else None
    winners = work.once(_find_winners, trace, work.check, access, is_alone, room)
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


def is_in_place(access: Access, out: View) -> bool:
    """A compiler gives x's own memory for the result, if nothing reads x afterwards."""
    return not access.plan.x.immediate and out.address == access.plan.x.address


def hashing_pays(access: Access, in_place: bool) -> bool:
    """Whether a table with something for each target would cost more than one of the updates."""
    sparse = tuning.SPARSE_TARGETS_PER_UPDATE * access.updates
    pays = in_place or (_is_by_rank(access) and access.targets > sparse)
    return pays and access.targets * access.updates < 2**61  # both fit one word


def copy_and_find_survivors(trace: Trace, access: Access, out: View) -> tuple[View, int]:
    """`out`, now a copy of x, and the address of a bool for each update: whether it wins."""
    slot_bits = (tuning.SLOTS_PER_UPDATE * access.updates - 1).bit_length()
    slots, flag_words = 1 << slot_bits, ceil_div(access.updates, 8)
    address = trace.scratch(8 * (slots + flag_words))
    set_words(trace, address, slots + flag_words, 8, 2**64 - 1)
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
        number_bits=Number(access.updates.bit_length(), "i64"),
        slots=pointer(address, "i64"),
        slot_bits=Number(slot_bits, "i64"),
        survivors=pointer(address + 8 * slots, "i8"),
        **copying,
    )
    return out, address + 8 * slots


def _is_by_rank(access: Access) -> bool:
    return access.targets > maximum(
        tuning.WINNER_TABLE_TARGETS,
        tuning.TARGETS_PER_UPDATE * access.updates,
        access.plan.x.nbytes // tuning.WIDE_ROW_BYTES,
    )


def _find_winners(
    trace: Trace, check: BoundsCheck, access: Access, is_alone: bool, room: View | None
) -> _Winners:
    """`room` is a result that could hold them."""
    plan, itemsize, by_rank = access.plan, access.plan.x.dtype.itemsize, _is_by_rank(access)
    one_word_each = itemsize <= 8 and math.prod(plan.shape) == access.updates
    carries_values = by_rank and is_alone and one_word_each
    places = access.updates if by_rank else access.targets
    place_size = max(8 if needs_wide_offsets(access.updates) else 4, itemsize * carries_values)
    in_result = room is not None and not by_rank and itemsize == place_size
    address = room.address if room and in_result else trace.scratch(places * place_size)
    winners = pointer(address, word_type(place_size))

    tiling = target_tiling(access, [access.order_strides], [access.values] * carries_values)
    base, table_bytes = tiling.strides(access.target_base), 0
    table: Any = ()
    if by_rank:
        marks, table_bytes = blank_table(trace, access.targets), 4 * table_words(access.targets)
        table, bands = table_argument(marks), _in_bands(tiling, access.targets, table_bytes)
        check.launch(
            tiling, kernels.mark, target_base=base, table=table, **tiling.sample(), **bands
        )
        build_table(trace, marks, marks.address)
    set_words(trace, address, places, place_size, 2**64 - 1)
    check.launch(
        tiling,
        kernels.find_winners,
        target_base=base,
        order=tiling.strides(access.order_strides),
        table=table,
        winners=winners,
        updates=access.updates,
        values=tiling.operand(access.values) if carries_values else (),
        **_in_bands(tiling, access.targets, table_bytes + places * place_size),
    )
    return _Winners(winners, table, carries_values, in_result)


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


def _in_bands(tiling: KeyedTiling, targets: int, table_bytes: int) -> dict[str, Any]:
    """The arguments that have a kernel go through tables of this size a band at a time."""
    count, tiles = ceil_div(table_bytes, tuning.WINNER_BAND_BYTES), tiling.count
    if count > tuning.MOST_BANDS:
        count = 1
    bands = kernels.Bands(extent(tiles, tiling.wide), ceil_div(targets, count))
    return {"bands": bands, "grid": tiles * count}
