"""Running totals of counts, and the search that finds a position's segment among them."""

import math
from typing import Any

from maskops._core.limits import MAX_TOTAL
from maskops._core.shapes import span
from maskops._core.view import View
from maskops._kernels import search
from maskops._kernels import totals as kernels
from maskops._plan import tuning
from maskops._plan.launch import (
    Constant,
    Number,
    integers,
    launch,
    narrowest_index,
    needs_wide_offsets,
    pointer,
)
from maskops._plan.offsets import row_major_walk
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum


def list_totals(
    trace: Trace,
    counts: View,
    out: View,
    *,
    size: int | None = None,
    multiple: int | None = None,
    cell: Number | None = None,
) -> None:
    """Along the last axis, with `size` for each count or else each rounded up to a `multiple`."""
    (*batches, length), (*row_strides, step) = counts.shape, counts.item_strides
    rows, block = math.prod(batches), tuning.TOTALS.items
    run_length = maximum(ceil_div(length, block * tuning.TOTAL_RUNS), 1) * block
    runs = maximum(ceil_div(length, run_length), 1)
    wide = needs_wide_offsets(2 * out.size, span(counts.shape, counts.item_strides))
    argument = kernels.Counts(
        integers(counts),
        *row_major_walk(tuple(batches), tuple(row_strides), wide),
        step=Constant(1) if step == 1 else step,
        length=length,
        least=Number(0 if size is None else size, "i64"),
        most=Number(MAX_TOTAL if size is None else size, "i64"),
        multiple=None if multiple is None else Number(multiple, "i64"),
        runs=runs,
        run_length=run_length,
        sums=pointer(trace.scratch(8 * rows * runs), "i64"),
        BLOCK=Constant(block),
    )
    both: dict[str, Any] = {"grid": rows * runs, "warps": tuning.TOTALS.warps, "wide": wide}
    launch(trace, kernels.sum_runs, counts=argument, **both)
    outs: dict[str, Any] = {"out": integers(out), "cell": cell}
    launch(trace, kernels.list_totals, counts=argument, **outs, **both)


def find_owners(trace: Trace, offsets: View, count: int, spacing: int) -> View:
    """For `count` positions `spacing` apart, along the last axis: the segment that each is in."""
    shared, axis = offsets.without_repeats(), len(offsets.shape) - 1
    segments, step = offsets.shape[axis] - 1, offsets.item_strides[axis]
    ends = shared.along(axis, count)
    ends.address += offsets.strides[axis]
    owners = trace.temporary(ends.shape, narrowest_index(segments))
    position = (*[0] * axis, spacing)
    reach = span(offsets.shape, offsets.item_strides)
    options = TileOptions(scalar=tuning.SEARCH, vectors=False, lanes=1)
    tiling = Tiling(ends.shape, [owners, ends], [position], options, reaches=[reach, 2 * segments])
    tiling.launch(
        trace,
        search.find_owners,
        ends=tiling.line(ends, step),
        segments=segments,
        position=tiling.strides(position),
        out=tiling.operand(owners),
    )
    return owners.broadcast((*offsets.shape[:axis], count))


def lined_up(lines: View, shape: tuple[int, ...]) -> View:
    """The first item along the last axis, over a space that starts with the other axes."""
    return lines.with_axes(lines.shape[:-1], lines.strides[:-1]).broadcast(shape, 0)
