"""Lower `Select`: choose a kernel for each leaf."""

import math
from collections.abc import Sequence

from maskops._core.mask_plan import MaskPlan, Selection
from maskops._core.view import ALIGNMENT, View
from maskops._kernels import narrow_select
from maskops._plan import batches, compact, hits, ranks, tuning
from maskops._plan.launch import (
    Constant,
    as_words,
    is_row_major,
    launch,
    needs_wide_offsets,
    pointer,
    word_type,
)
from maskops._plan.pack import table_argument
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, minimum


def select(
    trace: Trace, selections: Sequence[Selection], outs: Sequence[View], counts: View | None = None
) -> None:
    first, leaves = selections[0].plan, [*zip(selections, outs, strict=True)]
    if batches.are_short(selections, outs[0].shape[first.compact_axis]):
        batches.select(trace, selections, outs, counts)
        return
    table, together = ranks.rank_table(trace, first.mask), _small_rows(leaves)
    for start in range(0, len(together), tuning.LEAVES_PER_LAUNCH):
        compact.select_together(trace, table, together[start : start + tuning.LEAVES_PER_LAUNCH])
    for (plan, padding), out in leaves:
        if not out.size or any(out is done for _, done in together):
            continue
        x = as_words(plan.x)
        if _goes_in_words(plan, x, out):
            _select_in_words(trace, table, x, out)
        elif _goes_by_hit(plan, x, out):
            hits.select_by_hit(trace, table, plan, x, out)
        else:
            compact.select_by_tile(trace, table, plan, x, out)
        if padding:
            compact.pad(trace, table, plan, padding, out)
    if counts:
        ranks.count(trace, first.mask, first.items_per_hit, False, counts)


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


def _small_rows(leaves: Sequence[tuple[Selection, View]]) -> list[tuple[Selection, View]]:
    """Find the leaves that are quicker in one launch: dense rows, too few to keep the GPU busy."""
    if len(leaves) < 2:
        return []
    found = [
        (leaf, out)
        for leaf, out in leaves
        if not (leaf.plan.first or leaf.plan.batch_dims)
        and (leaf.padding is None or leaf.padding.immediate)
        and leaf.plan.x.size > 0
        and is_row_major(leaf.plan.x)
    ]
    words = sum(as_words(leaf.plan.x).size + as_words(out).size for leaf, out in found)
    if len(found) < 2 or words > min(tuning.SMALL_LEAF_WORDS * len(found), tuning.NARROW_LIMIT):
        return []
    return sorted(found, key=lambda leaf: leaf[1].dtype.itemsize)  # for fewer variants
