"""Move items between an array and its compact form, a tile of the array at a time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from maskops._core.mask_plan import MaskPlan, Selection
from maskops._core.shapes import Strides, classified, counting_strides, dense_strides, span
from maskops._core.view import View
from maskops._kernels import compact as kernels
from maskops._plan import tuning
from maskops._plan.expressions import base_of
from maskops._plan.fill import in_memory
from maskops._plan.launch import (
    Constant,
    Number,
    as_words,
    is_row_major,
    launch,
    pointer,
    row_major_walk,
    word_type,
)
from maskops._plan.pack import table_argument
from maskops._plan.ranks import rank_table
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiles import Tiling
from maskops._program.trace import Trace
from maskops._symbolic.integers import maximum, minimum


def scatter(trace: Trace, plan: MaskPlan, source: View, out: View) -> None:
    """Lower `Scatter`."""
    table = rank_table(trace, plan.mask)
    x, out, source = as_words(plan.x), as_words(out), as_words(in_memory(trace, source))
    side = _CompactSide.row_major(plan, out, source)
    whole_rows, strides = side.step > 1, source.item_strides
    if plan.flat:
        limit = minimum(source.size, out.size)
    else:
        # The source has x's other axes, so it is addressed by their coordinates and the rank.
        axis, zeros = plan.compact_axis, (0,) * len(out.shape)
        limit = minimum(source.shape[axis], table.size)
        within = source.strides[:axis] + zeros[axis : plan.last] + source.strides[axis + 1 :]
        side = side._replace(
            repeat=zeros, within=source.with_axes(out.shape, within), step=strides[axis]
        )

    reach = span(source.shape, strides)
    tiling, argument = side.tile(table, plan, [out, x], limit, reach, scatters=True)
    strided = plan.flat and not is_row_major(source)
    walk = row_major_walk(source.shape, strides, tiling.wide) if strided else (None, None)
    tiling.launch(
        trace,
        kernels.scatter,
        x=tiling.operand(x),
        compact=argument,
        source_extents=walk[0],
        source_strides=walk[1],
        out=tiling.operand(out),
        SKIP_HITS=not tiling.transposed and whole_rows,
    )


def select_by_tile(trace: Trace, table: View, plan: MaskPlan, x: View, out: View) -> None:
    """Give each lane an item of x, which it stores at its rank."""
    words = as_words(out).size
    limit = words if plan.flat else out.shape[plan.compact_axis]
    side = _CompactSide.row_major(plan, x, as_words(out))
    tiling, argument = side.tile(table, plan, [x], limit, words, scatters=False)
    tiling.launch(
        trace,
        kernels.select,
        x=tiling.operand(x),
        compact=argument,
        SKIP_MISSES=not tiling.transposed,
    )


def select_together(
    trace: Trace, table: View, selections: Sequence[tuple[Selection, View]]
) -> None:
    """Select the dense rows of several leaves in one launch."""
    arguments, words = [], 0
    for (plan, padding), out in selections:
        x, word = as_words(plan.x), word_type(out.dtype.itemsize)
        width, limit = math.prod(x.shape[plan.last :]), as_words(out).size
        arrays = base_of(x, word, wide=False), pointer(out.address, word)
        fill_value = Number(padding.address, word) if padding else Constant(0)
        arguments.append(kernels.SelectedLeaf(*arrays, width, limit, fill_value))
        words += maximum(x.size, limit) if padding else x.size
    launch(
        trace,
        kernels.select_leaves,
        grid=words // tuning.SCALAR_TILE.items + len(selections),
        warps=tuning.SCALAR_TILE.warps,
        wide=False,
        table=table_argument(table),
        rows=table.size,
        leaves=tuple(arguments),
        PADS=selections[0][0].padding is not None,
        BLOCK=Constant(tuning.SCALAR_TILE.items),
    )


def pad(trace: Trace, table: View, plan: MaskPlan, value: View, out: View) -> None:
    """Fill the part of a compact array that no hit reaches."""
    out = out.with_axes(tuple(map(classified, out.shape)), out.strides)
    value, out = as_words(value.broadcast(out.shape)), as_words(out)
    index = counting_strides(out.shape, [plan.compact_axis])
    batch_length = math.prod(plan.mask.shape[plan.batch_dims :])
    batch_start = dense_strides(out.shape, range(plan.batch_dims), batch_length)
    tiling = Tiling(
        out.shape,
        [out, value],
        [index, batch_start],
        TileOptions(vectors=not (plan.flat or plan.batch_dims), flat=True),
        reaches=[plan.x.size, table.size],
    )
    tiling.launch(
        trace,
        kernels.pad,
        table=table_argument(table),
        index=tiling.strides(index),
        batch_start=tiling.strides(batch_start) if plan.batch_dims else (),
        batch_length=batch_length,
        items_per_hit=plan.items_per_hit,
        value=tiling.operand(value),
        out=tiling.operand(out),
    )


class _CompactSide(NamedTuple):
    """The compact side before tiling, as strides over the words of x. See `kernels.Compact`."""

    position: Strides
    batch_start: Strides
    repeat: Strides
    within: View
    step: int

    @staticmethod
    def row_major(plan: MaskPlan, words: View, compact: View) -> "_CompactSide":
        """Describe a row-major `compact`. `words` is x, or an array of its shape."""
        shape, batch_end = words.shape, plan.first + plan.batch_dims
        position = counting_strides(shape, range(plan.first, plan.last))
        within = dense_strides(shape, range(plan.last, len(shape)), words.dtype.itemsize)
        return _CompactSide(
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
        by_rank = self.step == 1
        options = TileOptions(
            scalar=tuning.INDEX_TILE if scatters else tuning.SELECT_TILE,
            leads=scatters,
            # Vectors of x pay beside a gather by rank. Beside a store by rank they would not.
            vectors=scatters or not by_rank,
            ragged=scatters,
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
            batch_start=tiling.strides(self.batch_start) if plan.batch_dims else (),
            repeat=repeat if any(repeat) else (),
            within=tiling.operand(self.within),
            step=Constant(1) if by_rank else Number(self.step, multiple=tiling.vector),
            limit=Number(limit, multiple=tiling.vector if plan.flat and not by_rank else 1),
            FLAT=plan.flat,
        )
