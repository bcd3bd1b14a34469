"""Build a rank table: pack each chunk of a mask, then scan the chunks' counts."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import intrinsics, shared
from maskops._kernels.expressions import Expression, fetch
from maskops._kernels.positions import Extent, divide, dot, unravel
from maskops._kernels.ranks import (
    CHUNK_BITS,
    CHUNK_ENTRIES,
    ENTRY_BITS,
    ENTRY_SHIFT,
    RankTable,
    chunk_starts,
)
from maskops._kernels.report import Report, report_sum
from maskops._kernels.scan import scan_in_place
from maskops._kernels.tiles import STREAMED

SECTOR_BYTES = tl.constexpr(32)


class Items(NamedTuple):
    """An array whose non-zero items are hits, in row-major order."""

    base: tl.tensor
    extents: tl.tuple
    strides: tl.tuple
    length: tl.tensor
    lead: tl.tensor  # bytes from the 16-byte boundary before `base`; None if it is on one
    TRUTH_BITS: tl.constexpr  # signed; None if every item is true
    PAIRS: tl.constexpr  # an item is two words
    CONTIGUOUS: tl.constexpr  # and fit for wide loads
    FORM: tl.constexpr = "items"


class Predicate(NamedTuple):
    """An expression whose non-zero items are hits."""

    expression: Expression
    length: tl.tensor
    ENTRIES: tl.constexpr  # to evaluate at a time
    FORM: tl.constexpr = "predicate"


class Bits(NamedTuple):
    """A packed mask in row-major order, at strides that count bits, low bit first in each unit."""

    base: tl.tensor
    extents: tl.tuple
    strides: tl.tuple
    length: tl.tensor
    offset: tl.tensor
    UNIT_SHIFT: tl.constexpr  # a unit is a byte, or the low half of a table's entry
    WHOLE_ENTRIES: tl.constexpr  # each entry's bits are consecutive in the source too
    CONTIGUOUS: tl.constexpr  # all are, from a 16-byte boundary on
    INVERT: tl.constexpr
    FORM: tl.constexpr = "bits"


class Stack(NamedTuple):
    """Batches of the source, each of which gets a table."""

    length: tl.tensor
    words: tl.tensor  # in a table


class Upcoming(NamedTuple):
    """The start of a dense array, which will be read where the mask has hits."""

    base: tl.tensor
    sectors: tl.tensor
    bytes_per_flag: Extent


@triton.jit
def pack(
    source: Items | Predicate | Bits,
    other: Bits,
    table: RankTable,
    stack: Stack,
    report: Report,
    OPERATOR: tl.constexpr,
    SCANS: tl.constexpr,
) -> None:
    """Write one chunk's entries, and its count where a scan will put the next chunk's start.

    With a `report`, send the host the mask's count. SCANS: the last program then does that scan.
    The source may be the table itself, with its bits set and nothing else. An OPERATOR joins it
    with `other`.
    """
    if len(stack) > 0:
        batch = tl.program_id(0).to(table.chunks.dtype) // table.chunks
        chunk = tl.program_id(0) - batch * table.chunks
        first, end = batch * stack.length + chunk * CHUNK_BITS, (batch + 1) * stack.length
        table = RankTable(table.entries + batch * stack.words, table.chunks)
    else:
        chunk = table.chunks - 1 - tl.program_id(0)  # backwards, so that readers start in the L2
        first, end = chunk * CHUNK_BITS, source.length
    if source.FORM == "bits":
        bits = _from_bits(source, first, end)
    elif source.FORM == "predicate":
        bits = _from_predicate(source, first)
    else:
        bits = _from_items(source, first, end)
    if OPERATOR != "":
        bits = _join(bits, _from_bits(other, first, end), OPERATOR)
    hits = intrinsics.popcount(bits)
    total = tl.sum(hits, 0)
    starts = chunk_starts(table)
    tl.store(starts + chunk + 1, total)
    tl.store(starts, 0, mask=chunk == 0)
    if SCANS:  # first, since the host is waiting
        if report_sum(report, total, "acq_rel") & (table.chunks > 1):
            scan_in_place(starts, table.chunks, CHUNK_ENTRIES)
    entries = table.entries + chunk * CHUNK_ENTRIES + tl.arange(0, CHUNK_ENTRIES)
    tl.store(entries, (tl.cumsum(hits, 0) - hits) << ENTRY_BITS | bits)
    if not SCANS and len(report) > 0:
        report_sum(report, total, "relaxed")


@triton.jit
def _join(left: tl.tensor, right: tl.tensor, OPERATOR: tl.constexpr) -> tl.tensor:
    if OPERATOR == "and":
        bits = left & right
    elif OPERATOR == "or":
        bits = left | right
    else:
        bits = left ^ right
    return bits


@triton.jit
def _from_items(source: Items, first: tl.tensor, end: tl.tensor) -> tl.tensor:
    entry_starts = first + tl.arange(0, CHUNK_ENTRIES) * ENTRY_BITS
    if source.CONTIGUOUS:
        bits = _contiguous_bits(source, first, entry_starts)
    else:
        bits = strided_bits(source, entry_starts, end)
    return bits


@triton.jit
def _from_predicate(source: Predicate, first: tl.tensor) -> tl.tensor:
    """Pack a chunk piece by piece, since all of it would not fit the registers."""
    bit, entry = tl.arange(0, ENTRY_BITS)[:, None], tl.arange(0, source.ENTRIES)
    for done in range(0, CHUNK_ENTRIES, source.ENTRIES):
        position = first + (done + entry[None, :]) * ENTRY_BITS + bit
        if first + (done + source.ENTRIES) * ENTRY_BITS <= source.length:
            hit = fetch(source.expression, position, tl.full([1, 1], 1, tl.int1)) != 0
        else:
            hit = (fetch(source.expression, position, position < source.length) != 0) & (
                position < source.length
            )
        shared.put(done + entry, tl.sum(hit.to(tl.int32) << bit, 0), True, CHUNK_ENTRIES)
    tl.debug_barrier()
    return shared.get(tl.arange(0, CHUNK_ENTRIES), tl.int32, CHUNK_ENTRIES)


@triton.jit
def _from_bits(source: Bits, first: tl.tensor, end: tl.tensor) -> tl.tensor:
    if source.CONTIGUOUS and first + CHUNK_BITS <= end:
        entry = first // CHUNK_BITS * CHUNK_ENTRIES + tl.arange(0, CHUNK_ENTRIES)
        if source.UNIT_SHIFT == ENTRY_SHIFT:
            bits = tl.load(source.base + entry)
        else:
            bits = tl.load(source.base.to(tl.pointer_type(tl.int16)) + entry).to(tl.int32)
        if source.INVERT:
            bits = ~bits
        bits &= 2**ENTRY_BITS - 1
    else:
        bits = _scattered_bits(source, first + tl.arange(0, CHUNK_ENTRIES) * ENTRY_BITS, end)
    return bits


@triton.jit
def _scattered_bits(source: Bits, first: tl.tensor, end: tl.tensor) -> tl.tensor:
    """Read the entries that start at the positions `first`, from any layout."""
    UNIT: tl.constexpr = 2**source.UNIT_SHIFT
    count = tl.minimum(tl.maximum(end - first, 0), ENTRY_BITS).to(tl.int32)
    bits = tl.zeros([CHUNK_ENTRIES], tl.int32)
    if source.WHOLE_ENTRIES:
        unit, skipped = _find_bit(source, first)
        for i in tl.static_range(ENTRY_BITS // UNIT + 1):
            needed = (count > 0) & (i * UNIT < skipped + count)
            bits |= (tl.load(unit + i, mask=needed, other=0).to(tl.int32) & (2**UNIT - 1)) << (
                i * UNIT
            )
        bits >>= skipped
    else:
        for bit in range(ENTRY_BITS):
            unit, skipped = _find_bit(source, first + bit)
            bits |= ((tl.load(unit, mask=bit < count, other=0).to(tl.int32) >> skipped) & 1) << bit
    if source.INVERT:
        bits = ~bits
    return bits & ((1 << count) - 1)


@triton.jit
def _find_bit(source: Bits, position: tl.tensor) -> tl.tuple:
    bit = dot(unravel(position, source.extents), source.strides) + source.offset
    return source.base + (bit >> source.UNIT_SHIFT), (bit & (2**source.UNIT_SHIFT - 1)).to(tl.int32)


@triton.jit
def scan_and_prefetch(table: RankTable, upcoming: Upcoming, BLOCK: tl.constexpr) -> None:
    """Turn the chunks' counts into starts in one program, while the others prefetch."""
    if tl.program_id(0) > 0:
        _prefetch(table, upcoming, BLOCK)
    else:
        scan_in_place(chunk_starts(table), table.chunks, BLOCK)


@triton.jit
def _prefetch(table: RankTable, upcoming: Upcoming, BLOCK: tl.constexpr) -> None:
    """Draw about BLOCK sectors into the L2, of the first that lie under an entry with hits."""
    first, drawn = (tl.program_id(0) - 1) * BLOCK, 0
    while (first < upcoming.sectors) & (drawn < BLOCK * 3 // 4):
        sector = first + tl.arange(0, BLOCK)
        entry, _ = divide(sector * (SECTOR_BYTES // ENTRY_BITS), upcoming.bytes_per_flag)
        bits = tl.load(table.entries + entry, mask=sector < upcoming.sectors, other=0)
        has_hits = bits & (2**ENTRY_BITS - 1) != 0
        # A load that is not volatile would be dropped as unused.
        tl.load(upcoming.base + sector * SECTOR_BYTES, mask=has_hits, volatile=True)
        drawn += tl.sum(has_hits.to(tl.int32), 0)
        first += (tl.num_programs(0) - 1) * BLOCK


@triton.jit
def strided_bits(items: Items, entry_starts: tl.tensor, end: tl.tensor) -> tl.tensor:
    """Pack entries from items in any layout. It loops, to keep the kernel's registers few."""
    bits = tl.zeros(entry_starts.shape, tl.int32)
    for bit in range(ENTRY_BITS):
        position = entry_starts + bit
        hit = position < end
        if items.TRUTH_BITS is not None:
            pointers = items.base + dot(unravel(position, items.extents), items.strides)
            words = tl.load(pointers, mask=hit, other=0)
            if items.PAIRS:
                words |= tl.load(pointers + 1, mask=hit, other=0)
            hit = (words & items.TRUTH_BITS) != 0
        bits |= hit.to(tl.int32) << bit
    return bits


@triton.jit
def _contiguous_bits(items: Items, first: tl.tensor, entry_starts: tl.tensor) -> tl.tensor:
    if items.lead is None:
        if first + CHUNK_BITS <= items.length:
            bits = _aligned_bits(items, items.base + first, CHUNK_ENTRIES)
        else:
            whole = ((items.length - first) >> ENTRY_SHIFT).to(tl.int32)
            bit = tl.arange(0, ENTRY_BITS)
            position = first + whole * ENTRY_BITS + bit
            words = tl.load(items.base + position, mask=position < items.length, other=0)
            bits = _aligned_bits(items, items.base + first, whole)
            ragged = tl.sum(((words & items.TRUTH_BITS) != 0).to(tl.int32) << bit, 0)
            bits = tl.where(tl.arange(0, CHUNK_ENTRIES) == whole, ragged, bits)
    elif (first > 0) & (first + CHUNK_BITS + ENTRY_BITS <= items.length):
        # Load from the boundaries on both sides and shift. The second load hits the cache.
        aligned = items.base + (first - items.lead)
        low = _aligned_bits(items, aligned, CHUNK_ENTRIES)
        high = _aligned_bits(items, aligned + ENTRY_BITS, CHUNK_ENTRIES)
        bits = ((low | high << ENTRY_BITS) >> items.lead.to(tl.int32)) & 0xFFFF
    else:
        bits = strided_bits(items, entry_starts, items.length)
    return bits


@triton.jit
def _aligned_bits(items: Items, aligned: tl.tensor, entries: tl.tensor) -> tl.tensor:
    """Pack a chunk from a 16-byte boundary on. It is empty after its first `entries`."""
    entry = tl.arange(0, CHUNK_ENTRIES)[:, None]
    if aligned.dtype.element_ty == tl.int8:  # four at a time
        quad = tl.arange(0, 4)[None, :]
        base = tl.multiple_of(aligned.to(tl.pointer_type(tl.uint32)), 16)
        words = tl.load(
            base + (entry * 4 + quad), mask=entry < entries, other=0, eviction_policy=STREAMED
        )
        parts = bits_of_bytes(words & (items.TRUTH_BITS & 0xFF) * 0x01010101) << (4 * quad)
    else:
        bit = tl.arange(0, ENTRY_BITS)[None, :]
        words = tl.load(aligned + (entry * ENTRY_BITS + bit), mask=entry < entries, other=0)
        parts = ((words & items.TRUTH_BITS) != 0).to(tl.int32) << bit
    return tl.sum(parts, 1)


@triton.jit
def bits_of_bytes(words: tl.tensor) -> tl.tensor:
    """Make four bits that say which of an unsigned word's bytes are non-zero."""
    # The sum carries into a byte's top bit if any lower one is set; the product gathers them.
    tops = ((words & 0x7F7F7F7F) + 0x7F7F7F7F | words) & 0x80808080
    return ((tops * 0x00204081) >> 28).to(tl.int32)
