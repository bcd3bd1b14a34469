"""Launch a kernel that visits the updates by bands of targets. See `_kernels.bands`."""

from collections.abc import Sequence
from typing import Any

from maskops._core.access import Access
from maskops._core.shapes import Strides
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


class Visit:
    """The tiles of the updates, for a kernel that takes `key`, `bands` and `target_base`."""

    def __init__(
        self,
        access: Access,
        bands: int,
        counters: Sequence[Strides] = (),
        arrays: Sequence[View] = (),
    ) -> None:
        self._access, self._count = access, bands
        self._has_bands = 1 < self._count <= tuning.MOST_BANDS
        options = TileOptions(scalar=tuning.BANDS if self._has_bands else None)
        self.tiling = target_tiling(access, counters, arrays, options)

    def launch(self, check: BoundsCheck, kernel: Any, **named: Any) -> None:
        access, tiling = self._access, self.tiling
        named |= {"target_base": tiling.strides(access.target_base), "bands": ()}
        if self._has_bands:
            named |= band_arguments(tiling, self._count, access.targets)
        check.launch(tiling, kernel, **named)
