"""Select a given number from each of many short batches, in one pass."""

import math
from collections.abc import Sequence

from maskops._core.mask_plan import Selection
from maskops._core.rank_table import ENTRY_BITS
from maskops._core.shapes import span
from maskops._core.view import ALIGNMENT, View
from maskops._kernels import batches as kernels
from maskops._plan import tuning
from maskops._plan.launch import (
    Constant,
    Number,
    as_words,
    is_row_major,
    launch,
    needs_wide_offsets,
    pointer,
    row_major_walk,
    word_type,
)
from maskops._plan.pack import items_argument
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum


def are_short(selections: Sequence[Selection], size: int) -> bool:
    """Tell whether `select` can take these leaves, and pays."""
    plan, padding = selections[0]
    if padding is None or plan.mask.packed or len(selections) > tuning.LEAVES_PER_LAUNCH:
        return False
    mask, batch_length = plan.mask, math.prod(plan.mask.shape[plan.batch_dims :])
    is_short = batch_length <= ENTRY_BITS << tuning.WARP_BATCH_LEVELS[-1] or (
        batch_length <= ENTRY_BITS << tuning.SHARED_BATCH_LEVEL
        and mask.size <= tuning.SHARED_BATCH_ITEMS
    )
    return is_short and all(_is_column(leaf, mask) for leaf in selections) and size <= batch_length


def _is_column(selection: Selection, mask: View) -> bool:
    plan, padding = selection
    assert padding is not None
    return not (padding.conversion or padding.shape) and as_words(plan.x).size == mask.size > 0


def select(
    trace: Trace, selections: Sequence[Selection], outs: Sequence[View], counts: View | None
) -> None:
    """Select from all leaves in one launch. They must have passed `are_short`."""
    plan = selections[0].plan
    mask, batch_dims, size = plan.mask, plan.batch_dims, outs[0].shape[plan.compact_axis]
    batch_length = math.prod(mask.shape[batch_dims:])
    batches, arrays = math.prod(mask.shape[:batch_dims]), [leaf.plan.x for leaf in selections]
    wide = needs_wide_offsets(mask.size, *(span(a.shape, a.item_strides) for a in (*arrays, mask)))
    # A warp spans a batch's entries, or its results. Very short batches share a warp.
    fitting = (n for n in tuning.WARP_BATCH_LEVELS if batch_length <= ENTRY_BITS << n)
    levels = next(fitting, tuning.SHARED_BATCH_LEVEL)
    is_shared = levels == tuning.SHARED_BATCH_LEVEL
    config = tuning.SHARED_BATCH if is_shared else tuning.BATCHES
    lanes = config.items if is_shared else min(2**levels, 32)
    sharers = maximum(ceil_div(size, lanes), 1) if is_shared else 1
    launch(
        trace,
        kernels.select_batches,
        grid=ceil_div(batches, config.items // lanes) * sharers,
        warps=config.warps,
        wide=wide,
        mask=items_argument(mask, wide),
        batches=batches,
        batch_length=batch_length,
        columns=tuple(_column(*leaf, wide) for leaf in zip(selections, outs, strict=True)),
        size=size,
        counts=counts and pointer(counts.address, word_type(counts.dtype.itemsize)),
        sharers=sharers if is_shared else Constant(1),
        WHOLE_VECTORS=mask.dtype.itemsize == 1
        and is_row_major(mask)
        and mask.address % ALIGNMENT == 0
        and batch_length % ENTRY_BITS == 0,
        LEVELS=Constant(levels),
        BATCHES=Constant(config.items // lanes),
        LANES=Constant(lanes),
    )


def _column(selection: Selection, out: View, wide: bool) -> kernels.Column:
    (x, *_), padding = selection
    assert padding is not None
    word = word_type(x.dtype.itemsize)
    return kernels.Column(
        pointer(x.address, word),
        *row_major_walk(x.shape, x.item_strides, wide),
        fill_value=(Number if padding.immediate else pointer)(padding.address, word),
        out=pointer(out.address, word),
    )
