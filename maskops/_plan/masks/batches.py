"""Select a given number from each batch apart: in one pass if the batches are short."""

import math
from collections.abc import Sequence

from maskops._core.rank_table import ENTRY_BITS
from maskops._core.shapes import span
from maskops._core.view import ALIGNMENT, View
from maskops._kernels import batches as kernels
from maskops._ops.backend import Selection
from maskops._plan import tuning
from maskops._plan.launch import Constant, Number, launch, needs_wide_offsets, pointer, word_type
from maskops._plan.masks import ranks
from maskops._plan.masks.packing import items_argument
from maskops._plan.masks.select import select
from maskops._plan.offsets import as_words, is_row_major, row_major_walk
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum


def select_batches(trace: Trace, selections: Sequence[Selection], counts: View | None) -> None:
    plan, _, out = selections[0]
    mask, size = plan.mask, out.shape[plan.compact_axis]
    batch_length = math.prod(mask.shape[plan.batch_dims :])
    is_short = batch_length <= ENTRY_BITS << tuning.WARP_BATCH_LEVELS[-1] or (
        batch_length <= ENTRY_BITS << tuning.SHARED_BATCH_LEVEL
        and mask.size <= tuning.SHARED_BATCH_ITEMS
    )
    if (
        is_short
        and len(selections) <= tuning.LEAVES_PER_LAUNCH
        and not mask.packed
        and all(_is_column(selection, mask) for selection in selections)
        and size <= batch_length
    ):
        _select_short(trace, selections, batch_length, size, counts)
        return
    table = ranks.scan(trace, mask, counted=False).mask
    select(trace, table, selections)
    if counts:
        ranks.count(trace, table, plan.items_per_hit, counts)


def _is_column(selection: Selection, mask: View) -> bool:
    plan, padding, _ = selection
    assert padding is not None
    return not (padding.conversion or padding.shape) and as_words(plan.x).size == mask.size > 0


def _select_short(
    trace: Trace, selections: Sequence[Selection], batch_length: int, size: int, counts: View | None
) -> None:
    _, mask, *_, batch_dims = selections[0].plan
    batches, arrays = math.prod(mask.shape[:batch_dims]), [leaf.plan.x for leaf in selections]
    wide = needs_wide_offsets(mask.size, *(span(a.shape, a.item_strides) for a in (*arrays, mask)))
    # A warp spans a batch's entries, or its places. Very short batches share a warp.
    fitting = (n for n in tuning.WARP_BATCH_LEVELS if batch_length <= ENTRY_BITS << n)
    levels = next(fitting, tuning.SHARED_BATCH_LEVEL)
    is_shared = levels == tuning.SHARED_BATCH_LEVEL
    config = tuning.SHARED_BATCH if is_shared else tuning.BATCHES
    places = config.items if is_shared else min(2**levels, 32)
    sharers = maximum(ceil_div(size, places), 1) if is_shared else 1
    launch(
        trace,
        kernels.select_batches,
        grid=ceil_div(batches, config.items // places) * sharers,
        warps=config.warps,
        wide=wide,
        mask=items_argument(mask, wide),
        batches=batches,
        batch_length=batch_length,
        columns=tuple(_column(selection, wide) for selection in selections),
        size=size,
        counts=counts and pointer(counts.address, word_type(counts.dtype.itemsize)),
        sharers=sharers if is_shared else Constant(1),
        WHOLE_VECTORS=mask.dtype.itemsize == 1
        and is_row_major(mask)
        and mask.address % ALIGNMENT == 0
        and batch_length % ENTRY_BITS == 0,
        LEVELS=Constant(levels),
        BATCHES=Constant(config.items // places),
        PLACES=Constant(places),
    )


def _column(selection: Selection, wide: bool) -> kernels.Column:
    (x, *_), padding, out = selection
    assert padding is not None
    word = word_type(x.dtype.itemsize)
    return kernels.Column(
        pointer(x.address, word),
        *row_major_walk(x.shape, x.item_strides, wide),
        fill_value=(Number if padding.immediate else pointer)(padding.address, word),
        out=pointer(out.address, word),
    )
