"""Scan a mask once for a call, and read counts and ranks from its rank table."""

import math
from typing import Any

from maskops._core.dtypes import BOOL
from maskops._core.limits import REPORT_BITS
from maskops._core.shapes import dense_strides, is_contiguous
from maskops._core.view import View
from maskops._kernels import compact, ranks
from maskops._kernels.report import Report
from maskops._plan import tuning
from maskops._plan.launch import (
    Constant,
    launch,
    needs_wide_offsets,
    new_report,
    pointer,
    word_type,
)
from maskops._plan.pack import build_table, new_table, table_argument
from maskops._plan.tiles import Tiling
from maskops._program.lazy import formula_in_order
from maskops._program.trace import Trace, Wait
from maskops._symbolic.integers import ceil_div
from maskops._symbolic.values import example_of


def rank_table(trace: Trace, mask: View) -> View:
    """Find or build a mask's rank table, and view that as the mask."""
    table: View = trace.once(_scan, mask)[0]
    return table


def count_hits(trace: Trace, mask: View, upcoming: View | None) -> Wait:
    """Lower `HowManyHits`."""
    cell, report = new_report(trace)
    table, sent_to = trace.once(_scan, mask, report, upcoming)
    if sent_to is not report:
        _count_parts(trace, table, report.cell, 1, 1)
    return lambda: trace.wait_for_count(cell, guess=example_of(mask.size) // 2)


def count(trace: Trace, mask: View, scale: int, by_rows: bool, out: View) -> None:
    """Lower `Count`."""
    table, target = rank_table(trace, mask), pointer(out.address, word_type(out.dtype.itemsize))
    _count_parts(trace, table, target, out.size, scale, out.shape[-1] if by_rows else None)


def list_ranks(trace: Trace, mask: View, fill_value: View, batch_dims: int, out: View) -> None:
    """Lower `Ranks`."""
    table, fill_value = rank_table(trace, mask), fill_value.broadcast(out.shape)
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


def _scan(
    trace: Trace, mask: View, report: Report | None = None, upcoming: View | None = None
) -> tuple[View, Report | None]:
    """Build the table, unless the mask is one. Also gives the report, if it has got the count."""
    is_packed = mask.packed and mask.first_bit is None
    if is_packed and mask.size > 0 and is_contiguous(mask.shape, mask.strides):
        return mask, None
    table = new_table(trace, mask.shape)
    report = report if report and mask.size < 2**REPORT_BITS else None
    build_table(trace, [mask], table.address, report=report, upcoming=upcoming)
    if mask.dtype == BOOL and (formula := formula_in_order(mask)) and mask.size == formula.out.size:
        formula.table = table
    return table, report


def _count_parts(
    trace: Trace, table: View, out: Any, length: int, scale: int, row_length: int | None = None
) -> None:
    block, parts = tuning.SCALAR_TILE.threads, length - (length // row_length if row_length else 0)
    launch(
        trace,
        ranks.count_hits,
        grid=ceil_div(length, block),
        warps=tuning.SCALAR_TILE.warps,
        wide=needs_wide_offsets(table.size, table.size * scale, length, scale),
        table=table_argument(table),
        out=out,
        length=length,
        part_length=table.size // (parts or 1),
        scale=scale,
        row_length=row_length,
        BLOCK=Constant(block),
    )
