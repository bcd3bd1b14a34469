"""Launch the kernels that give each lane one hit: `Nonzero`, and a sparse select."""

import math
from collections.abc import Sequence

from maskops._core.mask_plan import MaskPlan, plan_mask
from maskops._core.rank_table import CHUNK_BITS, chunk_count
from maskops._core.shapes import dense_strides, span
from maskops._core.view import View
from maskops._kernels import hits
from maskops._plan import tuning
from maskops._plan.compact import pad
from maskops._plan.expressions import base_of
from maskops._plan.launch import (
    Constant,
    Number,
    as_words,
    extent,
    launch,
    needs_wide_offsets,
    pointer,
    row_major_walk,
    word_type,
)
from maskops._plan.pack import table_argument
from maskops._plan.ranks import rank_table
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum, minimum


def nonzero(
    trace: Trace,
    mask: View,
    paddings: Sequence[View],
    batch_dims: int,
    outs: Sequence[View],
    origin: Number | None = None,
) -> None:
    shape, listed = mask.shape[batch_dims:], outs[0].shape[: batch_dims + 1]
    if not shape:
        return
    table = rank_table(trace, mask)
    in_rows, itemsize = len(outs) < len(shape), outs[0].dtype.itemsize
    rows = maximum(table.size, math.prod(listed)) if batch_dims else table.size
    wide = needs_wide_offsets(rows * (len(shape) if in_rows else 1))
    config = tuning.COORDINATE_ROWS if in_rows else tuning.HITS
    launch(
        trace,
        hits.nonzero,
        grid=chunk_count(table.size),
        warps=config.warps,
        wide=wide,
        table=table_argument(table),
        limit=table.size if batch_dims else minimum(listed[0], table.size),
        steps=tuple(extent(step, wide) for step in dense_strides(shape)[:-1]),
        batches=hits.Batches(extent(math.prod(shape), wide), listed[-1]) if batch_dims else (),
        outs=tuple(pointer(out.address, word_type(itemsize)) for out in outs),
        origin=origin,
        LANES=Constant(len(shape) if in_rows else 1),
        BLOCK=Constant(config.items),
    )
    plan = plan_mask(table, table, 0)._replace(batch_dims=batch_dims)
    for axis, value in enumerate(paddings):
        out, offset = (outs[0], axis * itemsize) if in_rows else (outs[axis], 0)
        pad(trace, table, plan, value, out.with_axes(listed, out.strides[: len(listed)], offset))


def select_by_hit(trace: Trace, table: View, plan: MaskPlan, x: View, out: View) -> None:
    """Give each lane a word of the result, so that the cost follows the hits."""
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
        x=base_of(x, word, wide),
        extents=extents,
        strides=strides,
        out=pointer(out.address, word),
        width=() if width == 1 else extent(width, wide),
        parts=() if width == 1 else extent(parts, wide),
        slabs=slabs or (),
        limit=minimum(words // width, table.size),
        BLOCK=Constant(config.items),
    )
