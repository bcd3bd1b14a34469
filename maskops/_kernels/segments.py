"""Reduce segments that offsets give, without atomics, in an order that the inputs alone decide.

No lane walks more than about a block of entries. Each block has a *slot*, which belongs to the
segment that holds the block's first entry. A segment longer than a block is reduced into its slots,
the first of which also takes the entries before it. The slots are the entries of the next level,
and so on, until every segment is short. Then each is finished from the level where it became so.

A state is a value and a *second*: an arg's position, or a complex product's imaginary half.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.codecs import Codec, combine, combine_pairs, encode, reduce
from maskops._kernels.finish import Finish, write_finished
from maskops._kernels.flags import Flags, load_flags
from maskops._kernels.indices import row_among, widen
from maskops._kernels.report import Report, report_sum
from maskops._kernels.search import Line, read_line
from maskops._kernels.tiles import (
    Operand,
    Space,
    Strides,
    Tile,
    in_bounds,
    load,
    offsets,
    own_tile,
    read,
    whole_tile,
)


class Segments(NamedTuple):
    offsets: Line
    count: tl.tensor
    entries: tl.tensor
    block_bits: tl.tensor


class Entries(NamedTuple):
    """An entry is x[indices[order[i]]], if where[order[i]]. Any of the three may be empty."""

    x: Operand
    step: tl.tensor
    size: tl.tensor
    indices: Line | tl.tuple
    order: Line | tl.tuple
    where: Flags | tl.tuple
    where_step: tl.tensor
    HAS_WHERE: tl.constexpr


class Slots(NamedTuple):
    """Those of all levels, one level after another."""

    firsts: Operand
    seconds: Operand | tl.tuple  # laid out alike
    step: tl.tensor


class Fold(NamedTuple):
    codec: Codec
    identity: tl.tensor  # as stored bits
    SECOND: tl.constexpr  # "", "position" or "imaginary"
    LANES: tl.constexpr  # that share a segment, if the tile has one column
    UNROLL: tl.constexpr


@triton.jit
def reduce_to_slots(
    space: Space,
    segments: Segments,
    owners: Operand,
    slot_number: Strides,
    level_bits: tl.tensor,
    entries: Entries,
    slots: Slots,
    first_read: tl.tensor,
    first_written: tl.tensor,
    fold: Fold,
) -> None:
    """Without `entries`, read the level before. All slots are written, whatever the offsets."""
    tile = own_tile(space)
    owner, slot = read(tile, owners), offsets(tile, slot_number)
    start, end = _bounds(tile, segments, owner, tile.row_in_bounds & (owner < segments.count))
    start, end = _up(start, level_bits), _up(end, level_bits)
    block = 1 << segments.block_bits
    low = slot << segments.block_bits
    is_used = (end - start > block) & (low >= start) & (low < end)
    high = tl.where(is_used, tl.minimum(low + block, end), 0)
    low = tl.where(is_used, tl.where(low - block < start, start, low), 0)

    value, second = _blank(tile, segments, fold)
    if len(entries) > 0:
        value, second = _fold_range(tile, entries, (), low, high, value, second, fold)
    else:
        low, high = low + first_read, high + first_read
        value, second = _fold_range(tile, (), slots, low, high, value, second, fold)
    value, second = _fold_lanes(value, second, segments, fold)
    offset = offsets(tile, slots.firsts.strides) + (first_written + slot) * slots.step
    offset, wanted = tl.broadcast(offset, in_bounds(tile))
    tl.store(slots.firsts.base + offset, value, mask=wanted)
    if len(slots.seconds) > 0:
        tl.store(slots.seconds.base + offset, second, mask=wanted)


@triton.jit
def reduce_segments(
    space: Space,
    segments: Segments,
    segment_number: Strides,
    entries: Entries,
    slots: Slots,
    fold: Fold,
    ending: Finish,
) -> None:
    tile = own_tile(space)
    start, end = _bounds(tile, segments, offsets(tile, segment_number), tile.row_in_bounds)
    block = 1 << segments.block_bits
    is_long = end - start > block
    value, second = _blank(tile, segments, fold)
    high = tl.where(is_long, start, end)
    value, second = _fold_range(tile, entries, (), start, high, value, second, fold)
    if len(slots) > 0:
        if tl.max(end - start) > block:
            low, high = _last_slots(segments, start, end)
            value, second = _fold_range(tile, (), slots, low, high, value, second, fold)
    value, second = _fold_lanes(value, second, segments, fold)
    write_finished(tile, ending, second if fold.SECOND == "position" else value, end - start)
    if fold.SECOND == "imaginary":
        write_finished(tile, ending, second, end - start, 1)


@triton.jit
def count_bad_offsets(
    space: Space,
    tiles: tl.tensor,
    starts: Operand,
    ends: Operand,
    entries: tl.tensor,
    report: Report,
) -> None:
    """Few programs take all the tiles, since their reports queue at one address."""
    number, bad = tl.program_id(0), tl.zeros([space.COLUMNS, space.ROWS], tl.int32)
    while number < tiles:
        tile = whole_tile(space, number)
        start, end = widen(read(tile, starts), entries), widen(read(tile, ends), entries)
        bad += (in_bounds(tile) & ((start < 0) | (end < start) | (end > entries))).to(tl.int32)
        number += tl.num_programs(0)
    report_sum(report, tl.sum(bad), "relaxed")


@triton.jit
def _bounds(tile: Tile, segments: Segments, segment: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """Within the entries and in order, whatever the offsets. Empty where not `wanted`."""
    entries = segments.entries
    start = widen(read_line(tile, segments.offsets, segment, wanted), entries)
    end = widen(read_line(tile, segments.offsets, segment + 1, wanted), entries)
    start = tl.minimum(tl.maximum(start, 0), entries)
    return start.to(entries.dtype), tl.minimum(tl.maximum(end, start), entries).to(entries.dtype)


@triton.jit
def _up(position: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """The first multiple of 2**bits from `position` on, as a count of those."""
    return ((position - 1) >> bits) + 1


@triton.jit
def _last_slots(segments: Segments, start: tl.tensor, end: tl.tensor) -> tl.tuple:
    """A long segment's, on the level where it has become short."""
    bits, length = segments.block_bits, segments.entries
    low, high, first = tl.zeros_like(start), tl.zeros_like(start), tl.zeros_like(length)
    while length > 1 << bits:
        is_long = end - start > 1 << bits
        start, end, length = _up(start, bits), _up(end, bits), _up(length, bits)
        low, high = tl.where(is_long, first + start, low), tl.where(is_long, first + end, high)
        first += length
    return low, high


@triton.jit
def _blank(tile: Tile, segments: Segments, fold: Fold) -> tl.tuple:
    COLUMNS: tl.constexpr = fold.LANES * tile.column.shape[0]
    ROWS: tl.constexpr = tile.row_in_bounds.shape[1]
    value = tl.broadcast_to(encode(fold.identity, fold.codec), [COLUMNS, ROWS])
    if fold.SECOND == "position":
        second = tl.broadcast_to(segments.entries, [COLUMNS, ROWS])
    else:
        second = tl.zeros_like(value)
    return value, second


@triton.jit
def _fold_range(
    tile: Tile,
    entries: Entries,
    slots: Slots,
    low: tl.tensor,
    high: tl.tensor,
    value: tl.tensor,
    second: tl.tensor,
    fold: Fold,
) -> tl.tuple:
    """Of the entries or the slots, whichever is given.

    What is not wanted reads as the identity. A guard that outlived its load would hold one of a
    thread's few predicates, and so limit the loads in flight.
    """
    length, done = high - low, 0
    longest = tl.max(length)
    while done < longest:
        for step in tl.static_range(fold.UNROLL):
            # In any other form, Triton passes each index and guard through shared memory.
            within = done + step * fold.LANES + tl.arange(0, fold.LANES)[:, None]
            index, wanted = low + within, within < length
            if len(entries) > 0:
                more, more_second, wanted = _read_entry(tile, entries, index, wanted, fold)
            else:
                more, more_second, wanted = _read_slot(tile, slots, index, wanted, fold)
            new, new_second = _join(value, second, more, more_second, fold)
            if fold.SECOND == "imaginary":  # where even a factor of 1 turns infinity into NaN
                new = tl.where(wanted, new, value)
            value, second = new, tl.where(wanted, new_second, second)
        done += fold.UNROLL * fold.LANES
    return value, second


@triton.jit
def _read_entry(
    tile: Tile, entries: Entries, index: tl.tensor, wanted: tl.tensor, fold: Fold
) -> tl.tuple:
    if len(entries.order) > 0:
        index = read_line(tile, entries.order, index, wanted).to(index.dtype)
    if entries.HAS_WHERE:
        offset = offsets(tile, entries.where.strides) + index * entries.where_step
        wanted &= load_flags(entries.where, offset, wanted)
    row = index
    if len(entries.indices) > 0:
        row, has_row = row_among(read_line(tile, entries.indices, index, wanted), entries.size)
        wanted &= has_row
    if len(entries.x.strides) == 0:
        value = encode(tl.where(wanted, entries.x.base, fold.identity), fold.codec)
    else:
        offset, wanted = tl.broadcast(offsets(tile, entries.x.strides) + row * entries.step, wanted)
        value = encode(load(entries.x, offset, wanted, other=fold.identity), fold.codec)
    if fold.SECOND == "imaginary":
        second = encode(load(entries.x, offset + 1, wanted), fold.codec)
    else:
        second = index
    return value, second, wanted


@triton.jit
def _read_slot(
    tile: Tile, slots: Slots, index: tl.tensor, wanted: tl.tensor, fold: Fold
) -> tl.tuple:
    offset, wanted = tl.broadcast(offsets(tile, slots.firsts.strides) + index * slots.step, wanted)
    value = tl.load(
        slots.firsts.base + offset, mask=wanted, other=encode(fold.identity, fold.codec)
    )
    second = load(slots.seconds, offset, wanted) if len(slots.seconds) > 0 else index
    return value, second, wanted


@triton.jit
def _join(
    value: tl.tensor, second: tl.tensor, more: tl.tensor, more_second: tl.tensor, fold: Fold
) -> tl.tuple:
    if fold.SECOND == "imaginary":
        value, second = combine_pairs(value, second, more, more_second)
    else:
        joined = combine(value, more, fold.codec.OPERATION)
        if fold.SECOND == "position":
            wins = (joined != value) | ((more == value) & (more_second < second))
            second = tl.where(wins, more_second, second)
        value = joined
    return value, second


@triton.jit
def _fold_lanes(value: tl.tensor, second: tl.tensor, segments: Segments, fold: Fold) -> tl.tuple:
    if fold.LANES > 1:
        if fold.codec.OPERATION == "multiply":  # which Triton has no reduction for
            for level in tl.static_range(1, 8):
                if 2**level <= fold.LANES:
                    left, right = _halves(value)
                    left_second, right_second = _halves(second)
                    value, second = _join(left, left_second, right, right_second, fold)
        else:
            total = reduce(value, 0, fold.codec.OPERATION)
            if fold.SECOND == "position":
                second = tl.where(value == total, second, segments.entries)
                second = tl.min(second, 0, keep_dims=True)
            value = total
    return value, second


@triton.jit
def _halves(lanes: tl.tensor) -> tl.tuple:
    pairs = tl.reshape(lanes, [lanes.shape[0] // 2, 2, lanes.shape[1]])
    return tl.split(tl.permute(pairs, (0, 2, 1)))
