"""Launch prefix sums along rows of counts."""

import math
from typing import Any

from maskops._core.limits import MAX_TOTAL
from maskops._core.shapes import span
from maskops._core.view import View
from maskops._kernels import scan as kernels
from maskops._plan import tuning
from maskops._plan.expressions import base_of
from maskops._plan.launch import (
    Constant,
    Number,
    integer_type,
    integers,
    launch,
    needs_wide_offsets,
    pointer,
    row_major_walk,
)
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum


def scan_rows(
    trace: Trace, rows: Number, count: int, step: int, length: int, config: tuning.TileConfig
) -> None:
    """Scan `count` rows of a kernel's own counts in place. Each has a spare item in front."""
    launch(
        trace,
        kernels.scan_rows,
        grid=count,
        warps=config.warps,
        wide=needs_wide_offsets(count * step),
        rows=rows,
        step=step,
        length=length,
        BLOCK=Constant(config.items),
    )


def list_totals(
    trace: Trace,
    counts: View,
    out: View,
    *,
    size: int | None = None,
    multiple: int | None = None,
    cell: Number | None = None,
) -> None:
    """Scan the last axis, with `size` for each count or else each rounded up to a `multiple`."""
    (*batches, length), (*row_strides, step) = counts.shape, counts.item_strides
    rows, block = math.prod(batches), tuning.TOTALS.items
    part_length = maximum(ceil_div(length, block * tuning.TOTAL_PARTS), 1) * block
    parts = maximum(ceil_div(length, part_length), 1)
    wide = needs_wide_offsets(2 * out.size, span(counts.shape, counts.item_strides))
    argument = kernels.Counts(
        base_of(counts, integer_type(counts.dtype), wide, is_read_whole=True),
        *row_major_walk(tuple(batches), tuple(row_strides), wide),
        step=Constant(1) if step == 1 else step,
        length=length,
        least=Number(0 if size is None else size, "i64"),
        most=Number(MAX_TOTAL if size is None else size, "i64"),
        multiple=None if multiple is None else Number(multiple, "i64"),
        parts=parts,
        part_length=part_length,
        sums=pointer(trace.scratch(8 * rows * parts), "i64"),
        BLOCK=Constant(block),
    )
    both: dict[str, Any] = {"grid": rows * parts, "warps": tuning.TOTALS.warps, "wide": wide}
    launch(trace, kernels.sum_parts, counts=argument, **both)
    outs: dict[str, Any] = {"out": integers(out), "cell": cell}
    launch(trace, kernels.list_totals, counts=argument, **outs, **both)
