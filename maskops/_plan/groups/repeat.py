"""`repeat`."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from maskops._core.dtypes import INT64
from maskops._core.group_plan import Repetition
from maskops._core.limits import MAX_TOTAL
from maskops._core.shapes import counting_strides, span
from maskops._core.view import View
from maskops._cuda.readback import Cell
from maskops._kernels import repeat as kernels
from maskops._ops.backend import Totals
from maskops._plan import tuning
from maskops._plan.launch import Constant, Number, new_report
from maskops._plan.offsets import as_words, extent
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling
from maskops._plan.totals import find_owners, lined_up, list_totals
from maskops._program.trace import Trace
from maskops._symbolic.integers import minimum
from maskops._symbolic.values import example_of


def total(trace: Trace, counts: View, counted: bool) -> Totals:
    starts = trace.temporary((*counts.shape[:-1], counts.shape[-1] + 1), INT64)
    cell, report = new_report(trace) if counted else (None, None)
    list_totals(trace, counts, starts, cell=report.cell if report else None)
    guess = example_of(counts.size) + 1
    return Totals(
        starts, lambda: trace.wait(Cell.wait_for_report, cell, trace.stream, guess=guess) - 1
    )


def repeat(
    trace: Trace, runs: View | int, leaves: Sequence[Repetition], count: View | None
) -> None:
    x, axis, _, out = leaves[0]

    @cache
    def owners(shift: int) -> View:
        assert isinstance(runs, View)
        return find_owners(trace, runs, (out.shape[axis] >> shift) + 2, 1 << shift)

    for leaf in leaves:
        if leaf.out.size:
            _repeat(trace, runs, owners, leaf)
    if count:
        _copy_total(trace, runs, x.shape[axis], count)


def _repeat(
    trace: Trace, runs: View | int, owners_by: Callable[[int], View], leaf: Repetition
) -> None:
    x, axis, out = as_words(leaf.x), leaf.axis, as_words(leaf.out)
    length, step, size = x.shape[axis], x.item_strides[axis], out.shape[axis]
    first, fills = x.along(axis, size), [as_words(leaf.fill_value)] if leaf.fill_value else []
    position, lines = counting_strides(out.shape, [axis]), []
    reaches = [span(x.shape, x.item_strides), 2 * length]
    is_leading = math.prod(out.shape[:axis]) == 1 and size > 1
    width, config = math.prod(out.shape[axis + 1 :]), tuning.REPEAT
    shift = config.items.bit_length() - 1 if is_leading and width == 1 else tuning.OWNER_SHIFT
    if isinstance(runs, View):
        owners = owners_by(shift)
        lines = [lined_up(runs, out.shape), lined_up(owners, out.shape)]
        lines[0].address += runs.strides[-1]
        reaches += [runs.size, owners.size]
    counters = [position, *(line.item_strides for line in lines)]
    vectors = width > 1 and 1 in first.item_strides[axis + 1 :]
    options = TileOptions(config, vectors=vectors, flat=True)
    tiling = Tiling(
        out.shape, [out, first, *fills], counters, options, steps=[step], reaches=reaches
    )
    by: dict[str, Any] = {"runs": (), "count": ()}
    if isinstance(runs, View):
        in_order = is_leading and not tiling.transposed
        by["runs"] = kernels.Runs(
            tiling.line(lines[0], 1),
            tiling.line(lines[1], 1),
            Constant(shift),
            size,
            extent(width // tiling.vector, tiling.wide) if in_order else (),
        )
    else:  # with a count of 0, all is padding
        by["count"], length = extent(minimum(runs, size), tiling.wide), length * minimum(runs, 1)
    tiling.launch(
        trace,
        kernels.repeat,
        position=tiling.strides(position),
        x=tiling.operand(first),
        step=Number(step, multiple=tiling.vector),
        length=length,
        fill_value=tiling.operand(fills[0]) if fills else (),
        out=tiling.operand(out),
        **by,
    )


def _copy_total(trace: Trace, runs: View | int, length: int, out: View) -> None:
    if isinstance(runs, View):
        source = lined_up(runs, out.shape)
        source.address += 8 * length
    else:
        source = View.of_bits(minimum(runs * length, MAX_TOTAL), INT64).broadcast(out.shape)
    tiling = Tiling(out.shape, [out, source], options=TileOptions(vectors=False, flat=True))
    largest = Number(int(np.iinfo(out.dtype).max), "i64")
    given, written = tiling.operand(source), tiling.operand(out)
    tiling.launch(trace, kernels.copy_total, total=given, largest=largest, out=written)
