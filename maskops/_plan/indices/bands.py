"""Visit the updates in bands, so that what they reach stays in the L2.

A band of targets takes a pass over all indices; see `_kernels.bands`. Along an axis, an update
stays in its column. So a band of columns needs only another order of the tiles.
"""

import math
from collections.abc import Sequence
from typing import Any

from maskops._core.access import Access
from maskops._core.shapes import Strides, merge_axes
from maskops._core.view import View
from maskops._kernels.bands import Bands
from maskops._plan import tuning
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.keys import KeyedTiling, target_tiling
from maskops._plan.tile_shape import TileOptions
from maskops._symbolic.integers import ceil_div, minimum


def count_bands(table_bytes: int) -> int:
    """For tables of this size, which a kernel reaches by target."""
    return ceil_div(table_bytes, tuning.TARGET_BAND_BYTES)


def band_arguments(tiling: KeyedTiling, count: int, targets: int) -> dict[str, Any]:
    """For `BoundsCheck.launch`. The tiling is one of `tuning.BANDS`."""
    bands = Bands(tiling.count, count, ceil_div(targets, count))
    return {"bands": bands, "grid": minimum(tiling.count, tuning.BAND_PROGRAMS), "loops": True}


def column_bands(
    access: Access, window: View, config: tuning.TileConfig, least_itemsize: int = 1
) -> TileOptions | None:
    """Tiles for a key along an earlier axis, if its reach in `window` outgrows the L2."""
    plan, last = access.plan, len(window.shape) - 1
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
    is_sparse = access.targets * itemsize > tuning.BYTES_PER_BANDED_UPDATE * access.updates
    if reach * itemsize <= tuning.TARGET_BAND_BYTES or is_sparse:
        return None
    # A tile's columns run only as far as all operands allow.
    walks = [view.strides for view in (window, *positions, access.values, *access.where)]
    width = math.prod(merge_axes(window.shape, walks, row_axes)[0][-1:])
    columns, band_bytes = tuning.BAND_COLUMNS, tuning.BAND_COLUMNS * itemsize
    if reach * max(band_bytes, tuning.LINE_BYTES) > tuning.TARGET_BAND_BYTES * width:
        return None
    if 2 * access.updates * columns < config.items * width:  # the rows would not fill half a tile
        columns = config.items // tuning.FEW_BAND_ROWS
    return TileOptions(config, vectors=False, columns=columns, banded=True)


class Visit:
    """The tiles of the updates, for a kernel that takes `key`, `bands` and `target_base`."""

    def __init__(
        self,
        access: Access,
        bands: int,
        counters: Sequence[Strides] = (),
        arrays: Sequence[View] = (),
        by_columns: TileOptions | None = None,
    ) -> None:
        self._access, self._count = access, bands
        self._has_bands = not by_columns and 1 < self._count <= tuning.MOST_BANDS
        options = by_columns or TileOptions(scalar=tuning.BANDS if self._has_bands else None)
        self.tiling = target_tiling(access, counters, arrays, options)

    def launch(self, check: BoundsCheck, kernel: Any, **named: Any) -> None:
        access, tiling = self._access, self.tiling
        named |= {"target_base": tiling.strides(access.target_base), "bands": ()}
        if self._has_bands:
            named |= band_arguments(tiling, self._count, access.targets)
        check.launch(tiling, kernel, **named)
