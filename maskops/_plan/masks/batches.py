"""Select from each batch apart: in one pass if the batches are short."""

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
from maskops._symbolic.integers import ceil_div


def select_batches(trace: Trace, selections: Sequence[Selection], counts: View | None) -> None:
    plan, padding, out = selections[0]
    mask, size = plan.mask, out.shape[plan.compact_axis]
    batch_length = math.prod(mask.shape[plan.batch_dims :])
    if (
        len(selections) == 1
        and not (mask.packed or (padding and (padding.conversion or padding.shape)))
        and as_words(plan.x).size == mask.size > 0
        and size <= batch_length <= ENTRY_BITS << tuning.SHORT_BATCH_LEVELS[-1]
    ):
        _select_short(trace, selections[0], batch_length, size, counts)
        return
    table = ranks.scan(trace, mask, counted=False).mask
    select(trace, table, selections)
    if counts:
        ranks.count(trace, table, 1, counts)


def _select_short(
    trace: Trace, selection: Selection, batch_length: int, size: int, counts: View | None
) -> None:
    (x, mask, *_, batch_dims), padding, out = selection
    assert padding is not None
    batches, word = math.prod(mask.shape[:batch_dims]), word_type(x.dtype.itemsize)
    # A warp spans a batch's entries, or its places. Very short batches share a warp.
    levels = next(n for n in tuning.SHORT_BATCH_LEVELS if batch_length <= ENTRY_BITS << n)
    places = min(2**levels, 32)
    per_program = tuning.BATCHES.items // places
    wide = needs_wide_offsets(x.size, *(span(view.shape, view.item_strides) for view in (x, mask)))
    extents, strides = row_major_walk(x.shape, x.item_strides, wide)
    launch(
        trace,
        kernels.select_batches,
        grid=ceil_div(batches, per_program),
        warps=tuning.BATCHES.warps,
        wide=wide,
        mask=items_argument(mask, wide),
        batches=batches,
        batch_length=batch_length,
        x=pointer(x.address, word),
        extents=extents,
        strides=strides,
        fill_value=(Number if padding.immediate else pointer)(padding.address, word),
        out=pointer(out.address, word),
        size=size,
        counts=counts and pointer(counts.address, word_type(counts.dtype.itemsize)),
        WHOLE_VECTORS=mask.dtype.itemsize == 1
        and is_row_major(mask)
        and mask.address % ALIGNMENT == 0
        and batch_length % ENTRY_BITS == 0,
        LEVELS=Constant(levels),
        BATCHES=Constant(per_program),
        PLACES=Constant(places),
    )
