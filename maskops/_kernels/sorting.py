"""A stable counting sort of targets, up to eight bits to a pass.

The first pass reads bare targets, and later ones read *words*: a target above its update's number.
A negative item is absent. A pass leaves those out, and marks as many places at the end as absent.

One warp distributes each tile. Its first place for a digit is the sum of three terms: the smaller
digits, this digit in earlier groups of tiles, and this digit in the group's earlier tiles.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import intrinsics
from maskops._kernels.indices import Key, resolve, tell_host
from maskops._kernels.tiles import Space, Strides, offsets, whole_tile

DIGIT_BITS, LANE_BITS = tl.constexpr(8), tl.constexpr(5)
DIGITS, LANES = tl.constexpr(2**DIGIT_BITS.value), tl.constexpr(2**LANE_BITS.value)


class Pass(NamedTuple):
    items: tl.tensor
    length: tl.tensor
    shift: tl.tensor  # with the mask, this finds an item's digit
    digit_mask: tl.tensor
    by_tile: tl.tensor  # [tiles, DIGITS], of 16 bits
    by_group: tl.tensor  # [groups + 1, DIGITS]
    groups: tl.tensor
    group_tiles: tl.tensor
    TILE: tl.constexpr


class Buckets(NamedTuple):
    """Where each digit starts and how often it occurs, for a sort that is done in one pass."""

    starts: tl.tensor
    counts: tl.tensor
    length: tl.tensor


@triton.jit
def count_digits(space: Space, key: Key, target_base: Strides, sort: Pass) -> None:
    """Given a key, this also lists the items: the targets of a space that has one axis."""
    group, digit = tl.program_id(0).to(sort.length.dtype), tl.arange(0, DIGITS)
    number, counts = group * sort.group_tiles, tl.zeros([DIGITS], tl.int32)
    end = tl.minimum(number + sort.group_tiles, tl.cdiv(sort.length, sort.TILE))
    has_met = tl.zeros([sort.TILE, 1], tl.int1)
    while number < end:
        index = number * sort.TILE + tl.arange(0, sort.TILE)
        if len(target_base) > 0:
            tile = whole_tile(space, number)
            target, active, out_of_range = resolve(tile, key)
            has_met |= out_of_range
            item = tl.reshape(
                tl.where(active, target + offsets(tile, target_base), -1), [sort.TILE]
            )
            tl.store(sort.items + index, item, mask=index < sort.length)
        else:
            item = tl.load(sort.items + index, mask=index < sort.length, other=-1)
        tl.store(sort.by_tile + (number * DIGITS + digit), counts)
        counts += tl.histogram(_digit_of(item, sort), DIGITS, mask=item >= 0)
        number += 1
    tl.store(sort.by_group + (group * DIGITS + digit), counts)
    if len(target_base) > 0:
        tell_host(key, has_met)


@triton.jit
def scan_digits(
    by_group: tl.tensor, groups: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Each group's counts become those of all earlier groups. The last row gets the totals."""
    digit = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)[None, :]
    total, first = tl.zeros([1, WIDTH], groups.dtype), tl.zeros_like(groups)
    while first <= groups:
        group = first + tl.arange(0, BLOCK)[:, None]
        counts = tl.load(by_group + (group * DIGITS + digit), mask=group < groups, other=0)
        before = total + tl.cumsum(counts, 0) - counts
        tl.store(by_group + (group * DIGITS + digit), before, mask=group <= groups)
        total += tl.sum(counts, 0, keep_dims=True)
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
    IS_SCANNED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Write words to `out`, or without `number_bits` numbers; and each item's place to `places`.

    Tensors are [rows of items, a digit's high bits, lanes], and so no step needs shared memory.
    """
    number = tl.program_id(0).to(sort.length.dtype)
    done, step = number * sort.TILE, tl.arange(0, ROWS)[:, None, None] * LANES + _lane()
    end = tl.minimum(done + sort.TILE, sort.length)
    item = tl.load(sort.items + done + step, mask=done + step < end, other=-1)
    counters, total = _first_places(sort, number, buckets, IS_SCANNED)
    while done < end:
        index = done + step
        following = index + ROWS * LANES
        next_item = tl.load(sort.items + following, mask=following < end, other=-1)
        place, counters = _take_places(_digit_of(item, sort), item >= 0, counters)
        if places is not None:
            tl.store(places + index, tl.where(item >= 0, place, -1), mask=index < end)
        if out is not None:
            if number_bits is None:
                moved = index
            elif IS_FIRST:
                moved = item.to(tl.int64) << number_bits | index
            else:
                moved = item
            tl.store(out + place, moved, mask=item >= 0)
            tl.store(out + index, absent, mask=(index >= total) & (index < end))
        item = next_item
        done += ROWS * LANES


@triton.jit
def _first_places(
    sort: Pass, number: tl.tensor, buckets: Buckets, IS_SCANNED: tl.constexpr
) -> tl.tuple:
    """A tile's for each digit, and the number of items that are present."""
    digit, group = _high() * LANES + _lane(), number // sort.group_tiles
    if IS_SCANNED:
        before = tl.load(sort.by_group + (group * DIGITS + digit))
        counts = tl.load(sort.by_group + (sort.groups * DIGITS + digit))
    else:
        before, counts = tl.zeros(digit.shape, number.dtype), tl.zeros(digit.shape, number.dtype)
        other = 0
        while other < sort.groups:
            row = tl.load(sort.by_group + (other * DIGITS + digit))
            before += tl.where(other < group, row, 0)
            counts += row
            other += 1
    by_high = tl.sum(counts, 2, keep_dims=True)
    starts = tl.cumsum(by_high, 1) - by_high + tl.cumsum(counts, 2) - counts
    total = tl.sum(by_high, 1, keep_dims=True)
    if len(buckets) > 0:
        if number == 0:
            tl.store(buckets.starts + digit, starts, mask=digit < buckets.length)
            tl.store(buckets.counts + digit, counts, mask=digit < buckets.length)
            tl.store(buckets.starts + buckets.length + tl.zeros_like(total), total)
    return starts + before + tl.load(sort.by_tile + (number * DIGITS + digit)), total


@triton.jit
def _take_places(digit: tl.tensor, present: tl.tensor, counters: tl.tensor) -> tl.tuple:
    """A vote on each bit tells every lane which lanes have its own digit, and those it counts."""
    peers = _vote(present.to(tl.int32))
    counted = peers
    for bit in tl.static_range(DIGIT_BITS):
        has_bit = (digit >> bit) & 1
        voters = _vote(has_bit)
        peers &= voters ^ (has_bit - 1)
        if bit < LANE_BITS:
            counted &= voters ^ (((_lane() >> bit) & 1) - 1)
        else:
            counted &= voters ^ (((_high() >> (bit - LANE_BITS)) & 1) - 1)
    counts = intrinsics.popcount(counted)
    before = counters + (tl.cumsum(counts, 0) - counts)
    by_low = tl.gather(before, tl.broadcast_to(digit & (LANES - 1), before.shape), 2)
    first = tl.sum(tl.where(_high() == digit >> LANE_BITS, by_low, 0), 1, keep_dims=True)
    place = first + intrinsics.popcount(peers & ((1 << _lane()) - 1))
    return place, counters + tl.sum(counts, 0, keep_dims=True)


@triton.jit
def _vote(flag: tl.tensor) -> tl.tensor:
    """A bit for each lane. A sum over a whole warp is one instruction."""
    return tl.sum(flag << _lane(), 2, keep_dims=True)


@triton.jit
def _lane() -> tl.tensor:
    return tl.arange(0, LANES)[None, None, :]


@triton.jit
def _high() -> tl.tensor:
    return tl.arange(0, DIGITS // LANES)[None, :, None]


@triton.jit
def _digit_of(item: tl.tensor, sort: Pass) -> tl.tensor:
    return ((item >> sort.shift) & sort.digit_mask).to(tl.int32)
