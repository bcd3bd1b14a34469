"""Build a rank table."""

import math
from collections.abc import Sequence
from typing import Any

from maskops._core.dtypes import BOOL, truth_bits
from maskops._core.rank_table import (
    CHUNK_BITS,
    CHUNK_ENTRIES,
    ENTRY_BITS,
    chunk_count,
    table_words,
)
from maskops._core.shapes import classified, dense_strides, is_contiguous, merge_axes, span
from maskops._core.view import ALIGNMENT, View
from maskops._kernels import pack, ranks
from maskops._kernels.report import Report
from maskops._plan import tuning
from maskops._plan.elementwise import set_words
from maskops._plan.launch import Constant, launch, needs_wide_offsets, pointer, word_type
from maskops._plan.offsets import bit_unit, extent, is_row_major, row_major_walk
from maskops._plan.staging import row_major_copy
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, minimum


def new_table(trace: Trace, shape: tuple[int, ...]) -> View:
    """An unwritten rank table in scratch, as the mask that it will hold."""
    table = View(0, shape, dense_strides(shape), BOOL, trace.device, packed=True)
    table.address = trace.scratch(4 * table_words(table.size))
    return table


def table_argument(table: View) -> ranks.Table:
    return ranks.Table(pointer(table.address, "i32"), chunk_count(table.size))


def build_table(
    trace: Trace,
    mask: View,
    table: int,
    *,
    invert: bool = False,
    report: Report | None = None,
    upcoming: View | None = None,
) -> None:
    """`report` gets the count. The GPU will read `upcoming` once the host has had it."""
    # In bits, bytes or words, as the kernel counts them.
    reach = span(mask.shape, mask.strides) // min(mask.dtype.itemsize, 8)
    wide = needs_wide_offsets(mask.size, reach)
    source = _bits(mask, wide, invert=invert) if mask.packed else items_argument(mask, wide)
    _pack(trace, mask, source, wide, table, report, upcoming)


def combine_tables(trace: Trace, left: View, right: View, operator: str, table: int) -> None:
    wide = needs_wide_offsets(left.size, *(span(m.shape, m.strides) for m in (left, right)))
    _pack(trace, left, _bits(left, wide), wide, table, other=_bits(right, wide), operator=operator)


def build_stack(
    trace: Trace, masks: Sequence[View], tables: View, operator: str = "", invert: bool = False
) -> None:
    """A table for each of the rows of `tables`, from one mask, or from two and an operator."""
    *batch, words = tables.shape
    length, count = math.prod(masks[0].shape[len(batch) :]), math.prod(batch)
    spans = [span(mask.shape, mask.strides) for mask in masks]
    wide = needs_wide_offsets(masks[0].size + CHUNK_BITS, tables.size, *spans)

    def argument(mask: View) -> Any:
        if not mask.packed:
            return items_argument(mask, wide)
        bits = _bits(mask, wide, invert=invert)
        return bits._replace(WHOLE_ENTRIES=bits.WHOLE_ENTRIES and length % ENTRY_BITS == 0)

    first = ranks.Table(pointer(tables.address, "i32"), chunk_count(length))
    both: dict[str, Any] = {
        "warps": tuning.PACK_WARPS[1],
        "wide": wide,
        "first": first,
        "words": words,
    }
    launch(
        trace,
        pack.pack_stack,
        grid=count * first.chunks,
        source=argument(masks[0]),
        other=argument(masks[1]) if operator else (),
        length=length,
        OPERATOR=operator,
        **both,
    )
    if first.chunks > 1:
        launch(trace, pack.scan_stack, grid=count, **both)


def bits_in(trace: Trace, words: View, length: int, offset: int) -> View:
    if words.shape[-1] > 1 and words.strides[-1] != words.dtype.itemsize:
        words = row_major_copy(trace, words)
    # Words are little-endian, so a row of them is a row of bytes with the same bit numbers.
    shape = (*words.shape[:-1], classified(length))
    strides = (*(8 * stride for stride in words.strides[:-1]), 1)
    address, first_bit = words.address + offset // 8, offset % 8
    return View(address, shape, strides, BOOL, trace.device, packed=True, first_bit=first_bit)


def blank_table(trace: Trace, length: int) -> View:
    """A table with no hits, in which a kernel can set bits. Then build it from itself."""
    table = new_table(trace, (length,))
    set_words(trace, table.address, CHUNK_ENTRIES * chunk_count(length), 4, 0)
    return table


def items_argument(mask: View, wide: bool) -> pack.Items:
    itemsize = mask.dtype.itemsize
    word_size = min(itemsize, 8)
    strides = tuple(stride // word_size for stride in mask.strides)
    truth = truth_bits(mask.dtype)
    if truth is not None and truth >> (8 * word_size - 1):
        truth -= 1 << (8 * word_size)
    lead = mask.address % ALIGNMENT
    in_order = truth is not None and itemsize == word_size and is_contiguous(mask.shape, strides)
    aligned = in_order and lead == 0
    shifted = in_order and not aligned and itemsize == 1 and mask.size >= CHUNK_BITS
    return pack.Items(
        pointer(mask.address, word_type(itemsize), ALIGNMENT if aligned else 1),
        *row_major_walk(mask.shape, strides, wide),
        length=mask.size,
        lead=lead if shifted else None,
        TRUTH_BITS=Constant(truth),
        PAIRS=itemsize == 16,
        CONTIGUOUS=aligned or shifted,
        PACKED=False,
    )


def _bits(mask: View, wide: bool, *, invert: bool = False) -> pack.Bits:
    offset, (unit, unit_shift) = mask.first_bit or 0, bit_unit(mask)
    extents, axes = merge_axes(mask.shape, [mask.strides])
    in_order = not axes or mask.strides[axes[-1]] == 1
    contiguous = in_order and len(axes) == 1 and offset == 0 and mask.address % ALIGNMENT == 0
    return pack.Bits(
        pointer(mask.address, unit, ALIGNMENT if contiguous else 1),
        *row_major_walk(mask.shape, mask.strides, wide),
        length=mask.size,
        offset=offset,
        UNIT_SHIFT=unit_shift,
        WHOLE_ENTRIES=in_order and (len(axes) <= 1 or extents[-1] % ENTRY_BITS == 0),
        CONTIGUOUS=contiguous,
        INVERT=invert,
        PACKED=True,
    )


def _pack(
    trace: Trace,
    mask: View,
    source: Any,
    wide: bool,
    table: int,
    report: Report | None = None,
    upcoming: View | None = None,
    other: pack.Bits | None = None,
    operator: str = "",
) -> None:
    chunks = chunk_count(mask.size)
    # A report tells which program is the last, and that one can scan the chunks' counts.
    scans = report is not None and mask.size < tuning.LONG_MASK
    # Items arrive with a thread's entries far apart, where wide stores would need a shuffle.
    entries = pointer(table, "i32", ALIGNMENT if mask.packed else 1)
    launch(
        trace,
        pack.pack,
        grid=chunks,
        warps=tuning.PACK_WARPS[mask.dtype.itemsize],
        wide=wide,
        source=source,
        other=other or (),
        table=ranks.Table(entries, chunks),
        report=report or (),
        OPERATOR=operator,
        SCANS=scans,
    )
    if not scans and chunks > 1:
        _scan(trace, mask, table, wide, upcoming if report and not mask.packed else None)


def _scan(trace: Trace, mask: View, table: int, wide: bool, upcoming: View | None) -> None:
    programs, sector = 1, pack.SECTOR_BYTES.value
    prefetched: Any = ()
    if upcoming and upcoming.nbytes >= tuning.PREFETCH_BYTES and is_row_major(upcoming):
        programs += tuning.PREFETCH_BYTES // (tuning.SCAN.items * sector)
        reach = tuning.PREFETCH_REACH
        prefetched = pack.Upcoming(
            pointer(upcoming.address, "i8"),
            minimum(upcoming.nbytes, reach) // sector,
            extent(minimum(ceil_div(upcoming.nbytes, mask.size), reach), wide),
        )
    launch(
        trace,
        pack.scan,
        grid=programs,
        warps=tuning.SCAN.warps,
        wide=wide,
        table=ranks.Table(pointer(table, "i32"), chunk_count(mask.size)),
        upcoming=prefetched,
        BLOCK=Constant(tuning.SCAN.items),
    )
