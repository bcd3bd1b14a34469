"""State the compact side, which selection writes and scattering reads, as a kernel argument."""

import math
from typing import NamedTuple

from maskops._core.mask_plan import MaskPlan
from maskops._core.shapes import Strides, counting_strides, dense_strides
from maskops._core.view import View
from maskops._kernels import compact as kernels
from maskops._plan import tuning
from maskops._plan.launch import Constant, Number
from maskops._plan.masks.packing import table_argument
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling


class CompactSide(NamedTuple):
    """`kernels.Compact` before tiling: strides over the words of x."""

    position: Strides
    batch_start: Strides
    repeat: Strides
    within: View
    step: int

    @staticmethod
    def row_major(plan: MaskPlan, words: View, compact: View) -> "CompactSide":
        """`words` has x's shape, and `compact` its dtype."""
        shape, batch_end = words.shape, plan.first + plan.batch_dims
        position = counting_strides(shape, range(plan.first, plan.last))
        within = dense_strides(shape, range(plan.last, len(shape)), words.dtype.itemsize)
        return CompactSide(
            position,
            batch_start=position[:batch_end] + (0,) * (len(shape) - batch_end),
            repeat=counting_strides(shape, range(batch_end)),
            within=compact.with_axes(shape, within),
            step=math.prod(shape[plan.last :]),
        )

    def tile(
        self,
        table: View,
        plan: MaskPlan,
        arrays: list[View],
        limit: int,
        reach: int,
        scatters: bool,
    ) -> tuple[Tiling, kernels.Compact]:
        by_rank, of_bytes = self.step == 1, self.within.dtype.itemsize == 1
        options = TileOptions(
            scalar=tuning.SCATTER_TILE if scatters else tuning.SELECT_TILE,
            transposing=tuning.TRANSPOSED_SCATTER[of_bytes] if scatters else (),
            leads=scatters,
            # Vectors of x pay beside a gather by rank. Beside a store by rank they would not.
            vectors=scatters or not by_rank,
            ragged=scatters,
            gathers=True,
            long_rows=plan.batch_dims > 0,
        )
        tiling = Tiling(
            self.within.shape,
            [*arrays, self.within],
            [self.position, self.batch_start, self.repeat],
            options,
            steps=[] if by_rank else [self.step, limit if plan.flat else 0],
            reaches=[limit, reach],
        )
        repeat = tiling.strides(self.repeat)
        return tiling, kernels.Compact(
            table=table_argument(table),
            position=tiling.strides(self.position),
            TWO_PER_VECTOR=tiling.has_two_per_vector(self.position),
            batch_start=tiling.strides(self.batch_start) if plan.batch_dims else (),
            repeat=repeat if any(repeat) else (),
            within=tiling.operand(self.within),
            step=Constant(1) if by_rank else Number(self.step, multiple=tiling.step_multiple),
            limit=Number(limit, multiple=tiling.step_multiple if plan.flat and not by_rank else 1),
            FLAT=plan.flat,
        )
