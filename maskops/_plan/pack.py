"""Lower `Pack`: build a rank table."""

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
from maskops._core.shapes import dense_strides, is_contiguous, merge_axes, span
from maskops._core.view import ALIGNMENT, View
from maskops._kernels import pack as kernels
from maskops._kernels import ranks
from maskops._kernels.report import Report
from maskops._plan import tuning
from maskops._plan.expressions import Expression
from maskops._plan.fill import set_words
from maskops._plan.launch import (
    Constant,
    bit_unit,
    extent,
    is_row_major,
    launch,
    needs_wide_offsets,
    pointer,
    row_major_walk,
    word_type,
)
from maskops._plan.scan import scan_rows
from maskops._program.lazy import formula_in_order
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, minimum


def pack(trace: Trace, masks: Sequence[View], operator: str, out: View) -> None:
    build_table(trace, masks, out.address, operator, batch_dims=len(out.shape) - 1)
    trace.hold_for_graph(out)  # a `Mask` is often a temporary, and the caller never sees its table


def new_table(trace: Trace, shape: tuple[int, ...]) -> View:
    """Allocate a rank table in scratch, and view it as the mask that it will hold."""
    table = View(0, shape, dense_strides(shape), BOOL, trace.device, packed=True)
    table.address = trace.scratch(4 * table_words(table.size))
    return table


def table_argument(table: View) -> ranks.RankTable:
    """State a rank table as a kernel's argument."""
    return ranks.RankTable(pointer(table.address, "i32"), chunk_count(table.size))


def build_table(
    trace: Trace,
    masks: Sequence[View],
    address: int,
    operator: str = "",
    *,
    batch_dims: int = 0,
    report: Report | None = None,
    upcoming: View | None = None,
) -> None:
    """Write a table for each batch of a mask, or of what `operator` makes of the masks.

    `report` gets the count. The GPU will read `upcoming` once the host has had that.
    """
    mask = masks[0]
    batches, length = math.prod(mask.shape[:batch_dims]), math.prod(mask.shape[batch_dims:])
    chunks, words = chunk_count(length), table_words(length)
    # In bits, bytes or words, as the kernel counts them.
    reaches = [span(view.shape, view.strides) // min(view.dtype.itemsize, 8) for view in masks]
    wide = needs_wide_offsets(mask.size, *reaches, *[batches * words] * bool(batch_dims))
    warps, sources = tuning.PACK_WARPS[mask.dtype.itemsize], list[Any]()
    if not batch_dims and mask.dtype == BOOL and mask.size > 1 and formula_in_order(mask):
        expression, config = Expression([mask], is_read_whole=True), tuning.PREDICATE
        warps, wide = config.warps, wide or expression.is_wide
        items = min(config.threads * expression.items_per_thread(config.per_thread), CHUNK_BITS)
        stated = expression.argument(wide, expression.vector)
        sources.append(kernels.Predicate(stated, length, Constant(items // ENTRY_BITS)))
    else:
        for view in masks:
            sources.append(_source(view, wide, operator == "not", length if batch_dims else None))
    # A report tells which program is the last, and that one can scan the chunks' counts.
    scans = report is not None and length < tuning.LONG_MASK
    # Items arrive with a thread's entries far apart, where wide stores would need a shuffle.
    entries = pointer(address, "i32", ALIGNMENT if mask.packed and not batch_dims else 1)
    launch(
        trace,
        kernels.pack,
        grid=batches * chunks,
        warps=warps,
        wide=wide,
        source=sources[0],
        other=sources[1] if sources[1:] else (),
        table=ranks.RankTable(entries, chunks),
        stack=kernels.Stack(length, words) if batch_dims else (),
        report=report or (),
        OPERATOR=operator if sources[1:] else "",
        SCANS=scans,
    )
    if scans or chunks == 1:
        return
    prefetched = tuning.prefetched_bytes(trace.device)
    if upcoming and not mask.packed and upcoming.nbytes >= prefetched and is_row_major(upcoming):
        _scan_and_prefetch(trace, mask, address, wide, upcoming, prefetched)
    else:
        starts = pointer(address + 4 * CHUNK_ENTRIES * chunks, "i64")
        scan_rows(trace, starts, batches, words // 2, chunks, tuning.SCAN)


def blank_table(trace: Trace, length: int) -> View:
    """Make a table with no hits, in which a kernel can set bits. Then build it from itself."""
    table = new_table(trace, (length,))
    set_words(trace, table.address, CHUNK_ENTRIES * chunk_count(length), 4, 0)
    return table


def items_argument(mask: View, wide: bool) -> kernels.Items:
    """State a mask that has an item for each flag."""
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
    return kernels.Items(
        pointer(mask.address, word_type(itemsize), ALIGNMENT if aligned else 1),
        *row_major_walk(mask.shape, strides, wide),
        length=mask.size,
        lead=lead if shifted else None,
        TRUTH_BITS=Constant(truth),
        PAIRS=itemsize == 16,
        CONTIGUOUS=aligned or shifted,
    )


def _source(mask: View, wide: bool, invert: bool, batch_length: int | None) -> Any:
    """State a mask for `kernels.pack`. Batches may start anywhere, and so get no wide loads."""
    if not mask.packed:
        items = items_argument(mask, wide)
        return items if batch_length is None else items._replace(CONTIGUOUS=False)
    bits = _bits(mask, wide, invert)
    if batch_length is None:
        return bits
    are_whole = bits.WHOLE_ENTRIES and batch_length % ENTRY_BITS == 0
    return bits._replace(WHOLE_ENTRIES=are_whole, CONTIGUOUS=False)


def _bits(mask: View, wide: bool, invert: bool) -> kernels.Bits:
    offset, (unit, unit_shift) = mask.first_bit or 0, bit_unit(mask)
    extents, axes = merge_axes(mask.shape, [mask.strides])
    in_order = not axes or mask.strides[axes[-1]] == 1
    contiguous = in_order and len(axes) == 1 and offset == 0 and mask.address % ALIGNMENT == 0
    return kernels.Bits(
        pointer(mask.address, unit, ALIGNMENT if contiguous else 1),
        *row_major_walk(mask.shape, mask.strides, wide),
        length=mask.size,
        offset=offset,
        UNIT_SHIFT=unit_shift,
        WHOLE_ENTRIES=in_order and (len(axes) <= 1 or extents[-1] % ENTRY_BITS == 0),
        CONTIGUOUS=contiguous,
        INVERT=invert,
    )


def _scan_and_prefetch(
    trace: Trace, mask: View, address: int, wide: bool, upcoming: View, nbytes: int
) -> None:
    sector, reach = kernels.SECTOR_BYTES.value, tuning.PREFETCH_REACH
    launch(
        trace,
        kernels.scan_and_prefetch,
        grid=1 + ceil_div(nbytes, tuning.SCAN.items * sector),
        warps=tuning.SCAN.warps,
        wide=wide,
        table=ranks.RankTable(pointer(address, "i32"), chunk_count(mask.size)),
        upcoming=kernels.Upcoming(
            pointer(upcoming.address, "i8"),
            minimum(upcoming.nbytes, reach) // sector,
            extent(minimum(ceil_div(upcoming.nbytes, mask.size), reach), wide),
        ),
        BLOCK=Constant(tuning.SCAN.items),
    )
