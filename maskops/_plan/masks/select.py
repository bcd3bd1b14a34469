"""Select, and pad behind the selection."""

import math
from collections.abc import Sequence

from maskops._core.mask_plan import MaskPlan
from maskops._core.rank_table import CHUNK_BITS, chunk_count
from maskops._core.shapes import classified, counting_strides, dense_strides, span
from maskops._core.view import ALIGNMENT, View
from maskops._kernels import compact, hits, leaves, narrow_select
from maskops._ops.backend import Selection
from maskops._plan import tuning
from maskops._plan.launch import Constant, Number, launch, needs_wide_offsets, pointer, word_type
from maskops._plan.masks.compact import CompactSide
from maskops._plan.masks.packing import table_argument
from maskops._plan.offsets import as_words, extent, is_row_major, row_major_walk
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum, minimum


def select(trace: Trace, table: View, selections: Sequence[Selection]) -> None:
    together = _small_rows(selections)
    for first in range(0, len(together), tuning.LEAVES_PER_LAUNCH):
        _select_together(trace, table, together[first : first + tuning.LEAVES_PER_LAUNCH])
    for selection in selections:
        plan, padding, out = selection
        if not out.size or any(selection is other for other in together):
            continue
        x = as_words(plan.x)
        if _goes_in_words(plan, x, out):
            _select_in_words(trace, table, x, out)
        elif _goes_by_hit(plan, x, out):
            _select_by_hit(trace, table, plan, x, out)
        else:
            _select_by_tile(trace, table, plan, x, out)
        if padding:
            pad(trace, table, plan, padding, out)


def pad(trace: Trace, table: View, plan: MaskPlan, value: View, out: View) -> None:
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
        compact.pad,
        table=table_argument(table),
        index=tiling.strides(index),
        batch_start=tiling.strides(batch_start) if plan.batch_dims else (),
        batch_length=batch_length,
        items_per_hit=plan.items_per_hit,
        value=tiling.operand(value),
        out=tiling.operand(out),
    )


def _select_by_tile(trace: Trace, table: View, plan: MaskPlan, x: View, out: View) -> None:
    words = as_words(out).size
    limit = words if plan.flat else out.shape[plan.compact_axis]
    side = CompactSide.row_major(plan, x, as_words(out))
    tiling, argument = side.tile(table, plan, [x], limit, words, scatters=False)
    tiling.launch(
        trace,
        compact.select,
        x=tiling.operand(x),
        compact=argument,
        SKIP_MISSES=not tiling.transposed,
    )


def _goes_by_hit(plan: MaskPlan, x: View, out: View) -> bool:
    slabs, width = math.prod(x.shape[: plan.first]), math.prod(x.shape[plan.last :])
    if plan.batch_dims or (plan.flat and slabs * width != 1):  # which may end inside a row
        return False
    ratio = tuning.SPARSE_RATIO
    if width > tuning.SPARSE_ROW and _has_aligned_rows(plan, x):
        ratio = max(ratio, tuning.SPARSE_BYTES // x.dtype.itemsize)
    return out.size * ratio < x.size


def _has_aligned_rows(plan: MaskPlan, x: View) -> bool:
    starts = x.address, *x.strides[plan.first : plan.last]
    return x.item_strides[-1] == 1 and all(start % ALIGNMENT == 0 for start in starts)


def _goes_in_words(plan: MaskPlan, x: View, out: View) -> bool:
    return (
        x.dtype.itemsize <= tuning.NARROW_ITEM_BYTES
        and not plan.batch_dims
        and math.prod(x.shape[: plan.first]) == math.prod(x.shape[plan.last :]) == 1
        and is_row_major(x)
        and x.address % ALIGNMENT == out.address % ALIGNMENT == 0
        and out.size * tuning.NARROW_SPARSE_RATIO >= x.size
    )


def _select_in_words(trace: Trace, table: View, x: View, out: View) -> None:
    config, word = tuning.NARROW_SELECT, word_type(x.dtype.itemsize)
    items = config.items * ALIGNMENT // x.dtype.itemsize
    launch(
        trace,
        narrow_select.select_in_words,
        grid=ceil_div(x.size, items),
        warps=config.warps,
        wide=needs_wide_offsets(x.size),
        registers=tuning.NARROW_SELECT_REGISTERS,
        table=table_argument(table),
        x=pointer(x.address, word, ALIGNMENT),
        length=x.size,
        out=pointer(out.address, word),
        limit=minimum(out.size, x.size),
        SPAN=Constant(items),
        BLOCK=Constant(2 * config.threads),
    )


def _select_by_hit(trace: Trace, table: View, plan: MaskPlan, x: View, out: View) -> None:
    width, word = math.prod(x.shape[plan.last :]), word_type(x.dtype.itemsize)
    wide = needs_wide_offsets(x.size, span(x.shape, x.item_strides))
    extents, strides = row_major_walk(x.shape, x.item_strides, wide)
    config = tuning.SPARSE_HITS
    programs, words, slabs = chunk_count(table.size), as_words(out).size, None
    if (count := math.prod(x.shape[: plan.first])) != 1:
        x_words, words = table.size * width, math.prod(as_words(out).shape[plan.first :])
        per_program = ceil_div(CHUNK_BITS, x_words)
        slabs = hits.Slabs(count, per_program, extent(programs, wide), x_words, words)
        programs *= ceil_div(count, per_program)
    parts = ceil_div(width * minimum(table.size, CHUNK_BITS), CHUNK_BITS)
    launch(
        trace,
        hits.select_by_hit,
        grid=programs * parts,
        warps=config.warps,
        wide=wide,
        table=table_argument(table),
        x=pointer(x.address, word),
        extents=extents,
        strides=strides,
        out=pointer(out.address, word),
        width=() if width == 1 else extent(width, wide),
        parts=() if width == 1 else extent(parts, wide),
        slabs=slabs or (),
        limit=minimum(words // width, table.size),
        BLOCK=Constant(config.items),
    )


def _small_rows(selections: Sequence[Selection]) -> list[Selection]:
    """The leaves that are quicker in one launch: dense rows, whose launches would idle the GPU."""
    if len(selections) < 2:
        return []
    found = [
        leaf
        for leaf in selections
        if not (leaf.plan.first or leaf.plan.batch_dims)
        and (leaf.padding is None or leaf.padding.immediate)
        and leaf.plan.x.size > 0
        and is_row_major(leaf.plan.x)
    ]
    words = sum(as_words(leaf.plan.x).size + as_words(leaf.out).size for leaf in found)
    if len(found) < 2 or words > min(tuning.SMALL_LEAF_WORDS * len(found), tuning.NARROW_LIMIT):
        return []
    return sorted(found, key=lambda leaf: leaf.out.dtype.itemsize)  # for fewer variants


def _select_together(trace: Trace, table: View, selections: Sequence[Selection]) -> None:
    arguments, words = [], 0
    for plan, padding, out in selections:
        x, word = as_words(plan.x), word_type(out.dtype.itemsize)
        width, limit = math.prod(x.shape[plan.last :]), as_words(out).size
        arrays = pointer(x.address, word), pointer(out.address, word)
        fill_value = Number(padding.address, word) if padding else Constant(0)
        arguments.append(leaves.Leaf(*arrays, width, limit, fill_value))
        words += maximum(x.size, limit) if padding else x.size
    launch(
        trace,
        leaves.select_leaves,
        grid=words // tuning.LEAVES.items + len(selections),
        warps=tuning.LEAVES.warps,
        wide=False,
        table=table_argument(table),
        rows=table.size,
        leaves=tuple(arguments),
        PADS=selections[0].padding is not None,
        BLOCK=Constant(tuning.LEAVES.items),
    )
