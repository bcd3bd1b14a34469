"""Order the updates so that what they reach stays in the L2.

A *cache block* is a range of targets, and takes a pass over all indices. Along an axis an update
stays in its column, so a *band* of columns needs only another order of the tiles.
"""

import math
from collections.abc import Sequence
from typing import Any

from maskops._core.access import Access
from maskops._core.shapes import Strides, merge_axes
from maskops._core.view import View
from maskops._kernels.blocking import CacheBlocks
from maskops._kernels.pack import SECTOR_BYTES
from maskops._plan import tuning
from maskops._plan.keys import KeyedTiling, target_tiling
from maskops._plan.task import Task
from maskops._plan.tile_shape import TileOptions
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, minimum


def count_blocks(trace: Trace, table_bytes: int) -> int:
    """Count the cache blocks for tables of this size, which a kernel reaches by target."""
    return ceil_div(table_bytes, tuning.cached_bytes(trace.device))


def block_arguments(trace: Trace, tiling: KeyedTiling, count: int, targets: int) -> dict[str, Any]:
    """State cache blocks for `BoundsCheck.launch`. The tiles are `tuning.LOOPING_TILE`."""
    blocks = CacheBlocks(tiling.count, count, ceil_div(targets, count))
    grid = minimum(tiling.count, tuning.resident_programs(trace.device))
    return {"blocks": blocks, "grid": grid, "loops": True}


def column_bands(
    trace: Trace, access: Access, window: View, config: tuning.TileConfig, least_itemsize: int = 1
) -> TileOptions | None:
    """Choose tiles in bands for a key along an earlier axis, if its reach outgrows the L2."""
    plan, last, cached = access.plan, len(window.shape) - 1, tuning.cached_bytes(trace.device)
    positions = [index.positions for index in plan.indices]
    if not (
        last in access.keyed_window_axes
        and any(view.strides[last] for view in positions)
        and window.item_strides[last] == 1
    ):
        return None
    row_axes = range(max(plan.listing, default=-1) + 1, last + 1)
    itemsize = max(window.dtype.itemsize, least_itemsize)
    reach = math.prod([*(index.size for index in plan.indices), *window.shape[row_axes.start :]])
    is_sparse = access.targets * itemsize > SECTOR_BYTES.value * access.updates
    if reach * itemsize <= cached or is_sparse:
        return None
    # A tile's columns reach only as far as all operands allow.
    walks = [view.strides for view in (window, *positions, access.values, *access.where)]
    width = math.prod(merge_axes(window.shape, walks, row_axes)[0][-1:])
    columns = tuning.BAND_COLUMNS
    if reach * max(columns * itemsize, tuning.LINE_BYTES) > cached * width:
        return None
    if 2 * access.updates * columns < config.items * width:  # the rows would not fill half a tile
        columns = config.items // tuning.FEW_BAND_ROWS
    return TileOptions(config, vectors=False, columns=columns, banded=True)


class Visit:
    """The tiles of a task's updates, for a kernel that takes `key`, `blocks` and `target_base`."""

    def __init__(
        self,
        task: Task,
        table_bytes: int,
        counters: Sequence[Strides] = (),
        arrays: Sequence[View] = (),
        in_bands: TileOptions | None = None,
    ) -> None:
        self._task, self._blocks = task, count_blocks(task.trace, table_bytes)
        self._has_blocks = not in_bands and 1 < self._blocks <= tuning.MOST_BLOCKS
        options = in_bands or TileOptions(scalar=tuning.LOOPING_TILE if self._has_blocks else None)
        self.tiling = target_tiling(task.access, counters, arrays, options)

    def launch(self, kernel: Any, **named: Any) -> None:
        task, tiling = self._task, self.tiling
        named |= {"target_base": tiling.strides(task.access.target_base), "blocks": ()}
        if self._has_blocks:
            named |= block_arguments(task.trace, tiling, self._blocks, task.access.targets)
        task.check.launch(tiling, kernel, **named)
