"""Scan a mask for one call, and read counts and ranks from its rank table."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

from maskops._core.shapes import dense_strides, is_contiguous
from maskops._core.view import View
from maskops._cuda.readback import Cell
from maskops._kernels import compact, ranks
from maskops._ops.backend import ScannedMask
from maskops._plan import tuning
from maskops._plan.launch import (
    Constant,
    launch,
    needs_wide_offsets,
    new_report,
    pointer,
    word_type,
)
from maskops._plan.masks.packing import build_table, new_table, table_argument
from maskops._plan.tiling import Tiling
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, minimum
from maskops._symbolic.values import example_of


def scan(trace: Trace, mask: View, counted: bool, upcoming: View | None = None) -> ScannedMask:
    is_table = mask.packed and mask.first_bit is None
    is_table = is_table and mask.size > 0 and is_contiguous(mask.shape, mask.strides)
    table = mask if is_table else new_table(trace, mask.shape)
    cell, report = new_report(trace) if counted else (None, None)
    packing_reports = counted and not is_table and mask.size < tuning.REPORT_LIMIT
    if not is_table:
        sent_to = report if packing_reports else None
        build_table(trace, mask, table.address, report=sent_to, upcoming=upcoming)
    if report is None:
        return ScannedMask(table, _uncounted)
    if not packing_reports:
        _count_runs(trace, table, report.cell, 1, 1)
    guess = example_of(mask.size) // 2
    return ScannedMask(
        table, lambda: trace.wait(Cell.wait_for_report, cell, trace.stream, guess=guess)
    )


def count(trace: Trace, table: View, scale: int, out: View) -> None:
    _count_runs(trace, table, pointer(out.address, word_type(out.dtype.itemsize)), out.size, scale)


def count_misfits(trace: Trace, table: View, runs: int, least: int, most: int) -> Callable[[], int]:
    if runs == 0:
        return int
    cell, report = new_report(trace)
    launch(
        trace,
        ranks.count_misfits,
        grid=ceil_div(runs, tuning.SCALAR_TILE.items),
        warps=tuning.SCALAR_TILE.warps,
        wide=needs_wide_offsets(table.size, runs),
        table=table_argument(table),
        report=report,
        runs=runs,
        run_length=table.size // runs,
        least=minimum(least, table.size + 1),
        most=minimum(most, table.size),
        BLOCK=Constant(tuning.SCALAR_TILE.items),
    )
    return lambda: trace.check(Cell.wait_for_report, cell, trace.stream)


def list_offsets(trace: Trace, table: View, out: View) -> None:
    target = pointer(out.address, word_type(out.dtype.itemsize))
    _count_runs(trace, table, target, out.size, 1, row_length=out.shape[-1])


def list_ranks(trace: Trace, table: View, fill_value: View, out: View, batch_dims: int) -> None:
    fill_value = fill_value.broadcast(out.shape)
    batch_start = dense_strides(out.shape, range(batch_dims), math.prod(out.shape[batch_dims:]))
    tiling = Tiling(out.shape, [out, fill_value], [batch_start])
    tiling.launch(
        trace,
        compact.list_ranks,
        table=table_argument(table),
        batch_start=tiling.strides(batch_start) if batch_dims else (),
        fill_value=tiling.operand(fill_value),
        out=tiling.operand(out),
    )


def _count_runs(
    trace: Trace, table: View, out: Any, items: int, scale: int, row_length: int | None = None
) -> None:
    block, runs = tuning.SCALAR_TILE.threads, items - (items // row_length if row_length else 0)
    launch(
        trace,
        ranks.count_hits,
        grid=ceil_div(items, block),
        warps=tuning.SCALAR_TILE.warps,
        wide=needs_wide_offsets(table.size, table.size * scale, items, scale),
        table=table_argument(table),
        out=out,
        runs=items,
        run_length=table.size // (runs or 1),
        scale=scale,
        row_length=row_length,
        BLOCK=Constant(block),
    )


def _uncounted() -> NoReturn:
    raise AssertionError("the scan sent no count")
