"""A stable counting sort of targets, up to eight bits to a pass.

The first pass reads bare targets, and later ones read *words*: a target above its update's number.
A negative item is absent. A pass leaves those out, and marks as many places at the end as absent.

Each tile is sorted in the scratchpad first, so that its stores fill whole sectors. A *slot* is a
position in a tile.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import scratchpad
from maskops._kernels.indices import Key, locate_target
from maskops._kernels.tiles import Space, Strides, own_tile

DIGIT_BITS = tl.constexpr(8)
DIGITS = tl.constexpr(2**DIGIT_BITS.value)
FIELD_BITS = tl.constexpr(16)  # these hold any slot


class Pass(NamedTuple):
    items: tl.tensor
    length: tl.tensor
    shift: tl.tensor  # with its width, this finds an item's digit
    width: tl.tensor
    counts: tl.tensor  # [DIGITS, tiles + 1]
    tiles: tl.tensor
    TILE: tl.constexpr


class Buckets(NamedTuple):
    """Where each digit starts and how often it occurs, for a sort that is done in one pass."""

    starts: tl.tensor
    counts: tl.tensor
    length: tl.tensor


@triton.jit
def count_digits(space: Space, key: Key, target_base: Strides, sort: Pass) -> None:
    """Given a key, this also lists the items: the targets of a space that has one axis."""
    number = tl.program_id(0).to(sort.length.dtype)
    index = number * sort.TILE + tl.arange(0, sort.TILE)
    if len(target_base) > 0:
        target, active = locate_target(own_tile(space), key, target_base)
        item = tl.ravel(tl.where(active, target, -1))
        tl.store(sort.items + index, item, mask=index < sort.length)
    else:
        item = tl.load(sort.items + index, mask=index < sort.length, other=-1)
    counts = scratchpad.histogram(_digit_of(item, sort), item >= 0, DIGITS)
    tl.store(sort.counts + (tl.arange(0, DIGITS) * (sort.tiles + 1) + number), counts)


@triton.jit
def scan_digits(counts: tl.tensor, tiles: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Each tile's count of a digit becomes that of all earlier tiles, and the total follows."""
    counts += tl.program_id(0) * (tiles + 1)
    total, first = tl.zeros_like(tiles), tl.zeros_like(tiles)
    while first <= tiles:
        number = first + tl.arange(0, BLOCK)
        own = tl.load(counts + number, mask=number < tiles, other=0)
        tl.store(counts + number, total + tl.cumsum(own, 0) - own, mask=number <= tiles)
        total += tl.sum(own, 0)
        first += BLOCK


@triton.jit
def distribute(
    sort: Pass,
    number_bits: tl.tensor,
    out: tl.tensor,
    absent: tl.tensor,
    places: tl.tensor,
    buckets: Buckets,
    IS_FIRST: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """Write words to `out`, or without `number_bits` numbers; and each item's place to `places`."""
    TILE: tl.constexpr = sort.TILE
    number, slot = tl.program_id(0).to(sort.length.dtype), tl.arange(0, TILE)
    index = number * TILE + slot
    item = tl.load(sort.items + index, mask=index < sort.length, other=-1)
    shifts, total = _shifts(sort, number, buckets)
    digit, source = _sort_tile(_digit_of(item, sort), item >= 0, sort.width, THREADS)
    is_present = digit < 1 << sort.width
    place = slot + tl.gather(shifts, digit % DIGITS, 0)
    if out is not None:
        moved = number * TILE + source
        if number_bits is not None:
            # Reading again is quicker than holding the items in registers.
            item = tl.load(sort.items + index, mask=index < sort.length, cache_modifier=".cg")
            item = _permute(item, slot, source)
            moved = item.to(tl.int64) << number_bits | moved if IS_FIRST else item
        tl.store(out + place, moved, mask=is_present)
        if (number + 1) * TILE > total:
            tl.store(out + index, absent, mask=(index >= total) & (index < sort.length))
    if places is not None:
        place = _permute(tl.where(is_present, place, -1), source, slot)
        tl.store(places + index, place, mask=index < sort.length)


@triton.jit
def _shifts(sort: Pass, number: tl.tensor, buckets: Buckets) -> tl.tuple:
    """For each digit, from its slots in the sorted tile to its places; and the items present."""
    digit = tl.arange(0, DIGITS)
    row = sort.counts + digit * (sort.tiles + 1)
    before, counts = tl.load(row + number), tl.load(row + sort.tiles)
    own = tl.load(row + number + 1) - before
    total = tl.sum(counts, 0)
    if len(buckets) > 0:
        if number == 0:
            starts = tl.cumsum(counts, 0) - counts
            tl.store(buckets.starts + digit, starts, mask=digit < buckets.length)
            tl.store(buckets.counts + digit, counts, mask=digit < buckets.length)
            tl.store(buckets.starts + buckets.length, total)
    return before + tl.cumsum(counts - own, 0) - (counts - own), total


@triton.jit
def _sort_tile(
    digit: tl.tensor, is_present: tl.tensor, width: tl.tensor, THREADS: tl.constexpr
) -> tl.tuple:
    """The digits in order, with 2**width for an absent item, and the slots that they came from.

    A round sorts by two bits, and counts their four values in the fields of one word.
    """
    TILE: tl.constexpr = digit.shape[0]
    CELLS: tl.constexpr = TILE + TILE // 32
    slot = tl.arange(0, TILE)
    digit = tl.where(is_present, digit, 1 << width)
    scratchpad.put(_cell(slot), digit << FIELD_BITS | slot, True, CELLS)
    bit, end = FIELD_BITS, FIELD_BITS + width + (tl.max(digit, 0) >> width)
    tl.debug_barrier()
    while bit < end:
        # Each thread takes consecutive slots, so most of the scan stays in its registers.
        own = tl.arange(0, TILE // THREADS)[:, None] + tl.arange(0, THREADS) * (TILE // THREADS)
        keys = scratchpad.get(_cell(own), tl.int32, CELLS)
        field = ((keys >> bit) & 3) * FIELD_BITS
        ones = tl.full([], 1, tl.int64) << field
        by_thread = tl.sum(ones, 0)
        before = tl.sum(by_thread, 0) * 0x0001_0001_0001_0000 + tl.cumsum(by_thread, 0) - by_thread
        before = before[None, :] + (tl.cumsum(ones, 0) - ones)
        tl.debug_barrier()
        scratchpad.put(_cell((before >> field).to(tl.int32) & 0xFFFF), keys, True, CELLS)
        tl.debug_barrier()
        bit += 2
    key = scratchpad.get(_cell(slot), tl.int32, CELLS)
    return key >> FIELD_BITS, key & (TILE - 1)


@triton.jit
def _cell(slot: tl.tensor) -> tl.tensor:
    """With gaps, so that threads that read runs of slots use different banks."""
    return slot + (slot >> 5)


@triton.jit
def _permute(values: tl.tensor, put_at: tl.tensor, got_from: tl.tensor) -> tl.tensor:
    tl.debug_barrier()
    scratchpad.put(put_at, values, True, values.shape[0])
    tl.debug_barrier()
    return scratchpad.get(got_from, values.dtype, values.shape[0])


@triton.jit
def _digit_of(item: tl.tensor, sort: Pass) -> tl.tensor:
    return (item >> sort.shift).to(tl.int32) & ((1 << sort.width) - 1)
