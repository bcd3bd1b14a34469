"""Set by finding each target's last update. See `_kernels.last_wins`."""

import math
from typing import Any

from maskops._core.access import Access
from maskops._core.rank_table import table_words
from maskops._core.view import View
from maskops._kernels import last_wins as kernels
from maskops._plan import tuning
from maskops._plan.elementwise import copy, set_words
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.keys import KeyedTiling, target_tiling
from maskops._plan.indices.merging import Merge
from maskops._plan.launch import Constant, needs_wide_offsets, pointer, word_type
from maskops._plan.masks.packing import blank_table, build_table, table_argument
from maskops._plan.offsets import extent
from maskops._plan.tiling import TileOptions
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum


def set_by_winners(trace: Trace, check: BoundsCheck, access: Access, out: View) -> None:
    plan, itemsize = access.plan, out.dtype.itemsize
    by_rank = access.targets > maximum(
        tuning.WINNER_TABLE_TARGETS,
        tuning.TARGETS_PER_UPDATE * access.updates,
        plan.x.nbytes // tuning.WIDE_ROW_BYTES,
    )
    carries_values = by_rank and itemsize <= 8 and math.prod(plan.shape) == access.updates
    places = access.updates if by_rank else access.targets
    place_size = max(8 if needs_wide_offsets(access.updates) else 4, itemsize * carries_values)
    merge = Merge(access, out, TileOptions())
    in_result = not by_rank and merge.out_is_by_target and itemsize == place_size
    address = out.address if in_result else trace.scratch(places * place_size)
    winners = pointer(address, word_type(place_size))

    tiling = target_tiling(access, [access.order_strides], [access.values] * carries_values)
    base, table, table_bytes = tiling.strides(access.target_base), (), 0
    if by_rank:
        marks, table_bytes = blank_table(trace, access.targets), 4 * table_words(access.targets)
        table = table_argument(marks)  # type: ignore[assignment]
        bands = _in_bands(tiling, access.targets, table_bytes)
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
    if not plan.covers_x:
        copy(trace, plan.x, out)
    merge.tiling.launch(
        trace,
        kernels.merge,
        sides=merge.sides,
        table=table,
        winners=winners,
        updates=access.updates if carries_values else None,
        IN_RESULT=in_result,
    )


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
