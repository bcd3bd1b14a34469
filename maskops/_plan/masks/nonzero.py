"""List the coordinates of the hits."""

from collections.abc import Sequence

from maskops._core.mask_plan import plan_mask
from maskops._core.rank_table import CHUNK_BITS, chunk_count
from maskops._core.view import View
from maskops._kernels import hits
from maskops._plan import tuning
from maskops._plan.launch import Constant, launch, needs_wide_offsets, pointer, word_type
from maskops._plan.masks.packing import table_argument
from maskops._plan.masks.select import pad
from maskops._plan.offsets import extents
from maskops._program.trace import Trace
from maskops._symbolic.integers import minimum


def nonzero(trace: Trace, table: View, paddings: Sequence[View], outs: Sequence[View]) -> None:
    ndim, length, itemsize = len(table.shape), outs[0].shape[0], outs[0].dtype.itemsize
    if not ndim:
        return
    in_rows = len(outs) < ndim
    wide = needs_wide_offsets(table.size * (ndim if in_rows else 1))
    alignment = 2 * itemsize if in_rows else 1
    launch(
        trace,
        hits.nonzero,
        grid=chunk_count(table.size),
        warps=tuning.HITS.warps,
        wide=wide,
        table=table_argument(table),
        limit=minimum(length, table.size),
        extents=extents(table.shape, wide),
        outs=tuple(pointer(out.address, word_type(itemsize), alignment) for out in outs),
        DENSE_FROM=Constant(CHUNK_BITS // tuning.NONZERO_DENSE_RATIO),
        BLOCK=Constant(tuning.HITS.items),
    )
    for axis, value in enumerate(paddings):
        out, offset = (outs[0], axis * itemsize) if in_rows else (outs[axis], 0)
        column = out.with_axes((length,), out.strides[:1], offset)
        pad(trace, table, plan_mask(table, table, 0), value, column)
