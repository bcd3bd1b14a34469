"""Store, total or scan traced arrays, with their formulas evaluated on the way."""

from collections.abc import Sequence
from typing import NamedTuple

from maskops._core.dtypes import DType
from maskops._core.group_plan import identity
from maskops._core.shapes import span
from maskops._core.view import ALIGNMENT, View
from maskops._kernels import elementwise as kernels
from maskops._plan import tuning
from maskops._plan.expressions import Expression, walk
from maskops._plan.formats import format_of
from maskops._plan.launch import (
    Constant,
    Number,
    extent,
    launch,
    needs_wide_offsets,
    pointer,
    word_type,
)
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div

Copy = tuple[View, View]  # a source, and where it goes


class Total(NamedTuple):
    """An array to reduce, whose dtype is that of the accumulator."""

    terms: View
    operator: str  # "add", "min" or "max"
    out: View


def store(trace: Trace, copies: Sequence[Copy], singles: Sequence[Copy] = ()) -> None:
    """Copy arrays of one size in one launch, each in its row-major order, and any single items."""
    sources, outs = zip(*copies, strict=True)
    if not (length := outs[0].size):
        return
    expression, config = Expression(sources, is_read_whole=True), tuning.STORE
    items = Expression([source for source, _ in singles], is_read_whole=True) if singles else None
    reaches = (span(out.shape, out.item_strides) for out in outs)
    wide, vector = expression.is_wide or needs_wide_offsets(length, *reaches), expression.vector
    wide = wide or bool(items and items.is_wide)
    block = config.threads * expression.items_per_thread(config.per_thread)
    launch(
        trace,
        kernels.store,
        grid=ceil_div(length, block),
        warps=config.warps,
        wide=wide,
        expression=expression.argument(wide, vector),
        outs=tuple(walk(out, wide, vector) for out in outs),
        length=length,
        singles=items.argument(wide, 1) if items else (),
        single_outs=tuple(walk(out, wide, 1) for _, out in singles),
        BLOCK=Constant(block),
    )


def total(trace: Trace, totals: Sequence[Total], outer: int, length: int, inner: int) -> None:
    """Reduce the middle axis of arrays [outer, length, inner], level by level, in a fixed order."""
    expression = Expression([total.terms for total in totals], is_read_whole=True)
    block = tuning.TOTAL.threads * expression.items_per_thread(tuning.TOTAL.per_thread)
    part = _part_length(block, outer * inner, length, inner)
    if length <= part:
        _total_parts(trace, expression, totals, (outer, length, inner), part, block)
        return
    shape = (outer, ceil_div(length, part), inner)
    partials = [t._replace(out=trace.temporary(shape, t.terms.dtype)) for t in totals]
    _total_parts(trace, expression, partials, (outer, length, inner), part, block)
    total(trace, [t._replace(terms=p.out) for t, p in zip(totals, partials, strict=True)], *shape)


def running_sums(trace: Trace, terms: View, out: View) -> None:
    """Scan a 1-D array of integers, from the running sums of its blocks' totals."""
    expression = Expression([terms], is_read_whole=True)
    config, length, ends = tuning.TOTAL, terms.size, None
    block = config.threads * expression.items_per_thread(config.per_thread)
    if length > block:
        sums, ends = (trace.temporary((ceil_div(length, block),), out.dtype) for _ in range(2))
        _total_parts(trace, expression, [Total(terms, "add", sums)], (1, length, 1), block, block)
        running_sums(trace, sums, ends)
    wide = expression.is_wide or needs_wide_offsets(length)
    launch(
        trace,
        kernels.scan_parts,
        grid=ceil_div(length, block),
        warps=config.warps,
        wide=wide,
        expression=expression.argument(wide, expression.vector),
        ends=ends and _words(ends.address, out.dtype),
        out=_words(out.address, out.dtype, ALIGNMENT),
        length=length,
        BLOCK=Constant(block),
    )


def _part_length(block: int, kept: int, length: int, inner: int) -> int:
    """Choose how much of the axis a tile takes. Its other side is over the kept axes."""
    if kept == 1:
        return block
    across = 1 if inner == 1 else next((n for n in tuning.TILE_SIDES if kept <= n), block // 32)
    return min(next((n for n in tuning.TILE_SIDES if length <= n), block), block // across)


def _total_parts(
    trace: Trace,
    expression: Expression,
    totals: Sequence[Total],
    shape: tuple[int, int, int],
    part: int,
    block: int,
) -> None:
    (outer, length, inner), vector = shape, expression.vector
    wide = expression.is_wide or needs_wide_offsets(outer * length * inner)
    lanes, run = (part, length * (outer > 1)) if inner == 1 else (block // part, inner)
    vector = vector if lanes >= vector and run % vector == 0 else 1
    parts = ceil_div(length, part)
    launch(
        trace,
        kernels.total_parts,
        grid=ceil_div(outer * inner, block // part) * parts,
        warps=tuning.TOTAL.warps,
        wide=wide,
        expression=expression.argument(wide, vector),
        axis=kernels.Axis(
            outer * inner,
            length,
            None if inner == 1 else extent(inner, wide),
            extent(parts, wide),
            Constant(block // part),
            Constant(part),
        ),
        totals=tuple(
            kernels.Total(
                _words(out.address, out.dtype),
                operator,
                Number(identity(operator, terms.dtype).address, word_type(terms.dtype.itemsize)),
                format_of(terms.dtype),
                format_of(out.dtype),
            )
            for terms, operator, out in totals
        ),
    )


def _words(address: int, dtype: DType, alignment: int = 1) -> Number:
    return pointer(address, word_type(dtype.itemsize), alignment)
