"""Reduce segments that offsets give, without atomics, in an order that the inputs alone decide.

No lane walks more than about a block of entries. Each block has a *partial* total, which belongs to
the segment that holds the block's first entry. A segment longer than a block is reduced into its
partials, the first of which also takes the entries before it. They are the items of the next level,
and so on. Each level is one launch, which also finishes the segments that have become short.

A state is a value and a *second*: an arg's position, or a complex product's imaginary part.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.codecs import Codec, combine, combine_pairs, encode_update, reduce, weigh
from maskops._kernels.finish import Ending, write_finished, write_multiplied, write_updated
from maskops._kernels.positions import Extent, divide, dot, row_among, unravel, widen
from maskops._kernels.search import Line, read_line
from maskops._kernels.tiles import (
    Flags,
    Operand,
    Space,
    Strides,
    Tile,
    in_bounds,
    load,
    load_flags,
    offsets,
    read,
    whole_tile,
)


class Offsets(NamedTuple):
    offsets: Line
    count: tl.tensor
    entries: tl.tensor
    block_bits: tl.tensor


class Weights(NamedTuple):
    """A factor for each entry."""

    first: Operand
    step: tl.tensor
    one: tl.tensor  # as stored bits


class Entries(NamedTuple):
    """What the first level reads: x[indices[order[i]]], if where[order[i]]. Those may be empty."""

    x: Operand
    extents: tl.tuple  # with the steps, a row-major walk over x's entries
    steps: tl.tuple
    size: tl.tensor
    indices: Line | tl.tuple
    order: Line | tl.tuple
    where: Flags | tl.tuple
    where_step: tl.tensor
    weights: Weights | tl.tuple
    HAS_WHERE: tl.constexpr


class Partials(NamedTuple):
    """The partials of all levels, one level after another."""

    firsts: Operand
    seconds: Operand | tl.tuple  # laid out alike
    step: tl.tensor


class Fold(NamedTuple):
    """How a segment's items are combined."""

    codec: Codec
    identity: tl.tensor  # as stored bits
    SECOND: tl.constexpr  # "", "position" or "imaginary"
    LANES: tl.constexpr  # that share a segment, if the tile has one column
    UNROLL: tl.constexpr


class Job(NamedTuple):
    """The tiles for a level's long segments, or for its short ones."""

    space: Space
    number: Strides  # of a partial, if there are `owners`; else of a segment
    owners: Operand | tl.tuple
    segments: Offsets
    entries: Entries | tl.tuple  # on the first level only
    partials: Partials | tl.tuple
    targets: Line | tl.tuple  # for an update: each segment's; empty if that is its number
    target_extents: tl.tuple
    fold: Fold


class Level(NamedTuple):
    bits: tl.tensor  # each of its items stands for 2**bits entries
    first_read: tl.tensor  # among the partials
    first_written: tl.tensor


@triton.jit
def reduce_level(
    level: Level, long: Job, short: Job, long_tiles: tl.tensor, band_tiles: Extent, ending: Ending
) -> None:
    """Reduce a level's long segments into partials, and finish its short ones.

    The two jobs take turns, a band of columns at a time, so that both find the band in the L2.
    """
    number = tl.program_id(0).to(level.bits.dtype)
    if long_tiles is not None:
        band, number = divide(number, band_tiles)
        if number < long_tiles:
            _reduce_long(whole_tile(long.space, band * long_tiles + number), level, long)
            return
        number += band * (band_tiles.size - long_tiles) - long_tiles
    _reduce_short(whole_tile(short.space, number), level, short, ending)


@triton.jit
def _reduce_long(tile: Tile, level: Level, job: Job) -> None:
    """Reduce the long segments into partials. All are written, whatever the offsets."""
    partial, bits = offsets(tile, job.number), job.segments.block_bits
    start, end = _bounds(tile, job.segments, read(tile, job.owners))
    start, end = _up(start, level.bits), _up(end, level.bits)
    low, block = partial << bits, 1 << bits
    is_used = (end - start > block) & (low >= start) & (low < end)
    high = tl.where(is_used, tl.minimum(low + block, end), 0)
    low = tl.where(is_used, tl.where(low - block < start, start, low), 0)
    value, second = _fold(tile, level, job, low, high)
    _write_partial(tile, job.partials, level.first_written + partial, value, second)


@triton.jit
def _reduce_short(tile: Tile, level: Level, job: Job, ending: Ending) -> None:
    """Finish the short segments. The `ending` takes their targets as its last coordinates.

    The first level writes all results, whatever the offsets. On a later one, the first partial of a
    segment that has just become short writes it again.
    """
    number, bits, is_done = offsets(tile, job.number), job.segments.block_bits, tile.row_in_bounds
    segment = read(tile, job.owners).to(number.dtype) if len(job.owners) > 0 else number
    start, end = _bounds(tile, job.segments, segment)
    low, high, block = start, end, 1 << bits
    if len(job.owners) > 0:
        was_long = _up(end, level.bits - bits) - _up(start, level.bits - bits) > block
        low, high = _up(start, level.bits), _up(end, level.bits)
        is_done &= was_long & (high - low <= block) & (number == low)
        high = tl.where(is_done, high, low)
    else:
        high = tl.where(high - low <= block, high, low)
    target = segment
    if len(job.targets) > 0:
        is_done &= high > low
        target = read_line(tile, job.targets, segment, is_done).to(segment.dtype)
    coordinates = tile.row_coordinates + unravel(target, job.target_extents)
    done = Tile(coordinates, tile.column, tile.first_column, is_done, tile.column_in_bounds)
    if len(ending.start) > 0:
        kept = read(done, ending.start)  # first, so that the fold hides the wait
    value, second = _fold(tile, level, job, low, high)
    if len(ending.start) == 0:
        total = second if job.fold.SECOND == "position" else value
        write_finished(done, ending, total, end - start)
        if job.fold.SECOND == "imaginary":
            write_finished(done, ending, second, end - start, 1)
    elif job.fold.SECOND == "imaginary":
        write_multiplied(done, ending, kept, value, second, high > low)
    else:
        write_updated(done, ending, kept, value, high > low)


@triton.jit
def _bounds(tile: Tile, segments: Offsets, segment: tl.tensor) -> tl.tuple:
    """Read a segment's bounds, clamped to the entries and in order. Empty past the last segment."""
    entries, wanted = segments.entries, tile.row_in_bounds & (segment < segments.count)
    start = widen(read_line(tile, segments.offsets, segment, wanted), entries)
    end = widen(read_line(tile, segments.offsets, segment + 1, wanted), entries)
    start = tl.minimum(tl.maximum(start, 0), entries)
    return start.to(entries.dtype), tl.minimum(tl.maximum(end, start), entries).to(entries.dtype)


@triton.jit
def _up(position: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """Divide `position` by 2**bits, rounding up."""
    return ((position - 1) >> bits) + 1


@triton.jit
def _blank(tile: Tile, segments: Offsets, fold: Fold) -> tl.tuple:
    COLUMNS: tl.constexpr = fold.LANES * tile.column.shape[0]
    ROWS: tl.constexpr = tile.row_in_bounds.shape[1]
    value = tl.broadcast_to(encode_update(fold.identity, fold.codec), [COLUMNS, ROWS])
    if fold.SECOND == "position":
        second = tl.broadcast_to(segments.entries, [COLUMNS, ROWS])
    else:
        second = tl.zeros_like(value)
    return value, second


@triton.jit
def _fold(tile: Tile, level: Level, job: Job, low: tl.tensor, high: tl.tensor) -> tl.tuple:
    """Reduce the level's items from `low` to before `high`.

    What is not wanted reads as the identity. A guard that outlived its load would hold one of a
    thread's few predicates, and so limit the loads in flight.
    """
    length, done = high - low, 0
    value, second = _blank(tile, job.segments, job.fold)
    longest = tl.max(length)
    while done < longest:
        for step in tl.static_range(job.fold.UNROLL):
            # In any other form, Triton passes each index and guard through shared memory.
            within = done + step * job.fold.LANES + tl.arange(0, job.fold.LANES)[:, None]
            index, wanted = low + within, within < length
            if len(job.entries) > 0:
                more, more_second, wanted = _read_entry(tile, job.entries, index, wanted, job.fold)
            else:
                index += level.first_read
                more, more_second, wanted = _read_partial(
                    tile, job.partials, index, wanted, job.fold
                )
            new, new_second = _join(value, second, more, more_second, job.fold)
            if job.fold.SECOND == "imaginary":  # where even a factor of 1 turns infinity into NaN
                new = tl.where(wanted, new, value)
            value, second = new, tl.where(wanted, new_second, second)
        done += job.fold.UNROLL * job.fold.LANES
    return _fold_lanes(value, second, job.segments, job.fold)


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
    if len(entries.weights) > 0:
        at = offsets(tile, entries.weights.first.strides) + index * entries.weights.step
        weight = load(entries.weights.first, *tl.broadcast(at, wanted), other=entries.weights.one)
    if len(entries.x.strides) == 0:
        bits = tl.where(wanted, entries.x.base, fold.identity)
    else:
        start = dot(unravel(row, entries.extents), entries.steps)
        offset, wanted = tl.broadcast(offsets(tile, entries.x.strides) + start, wanted)
        bits = load(entries.x, offset, wanted, other=fold.identity)
    if len(entries.weights) > 0:
        bits = weigh(bits, weight, fold.codec)
    value = encode_update(bits, fold.codec)
    if fold.SECOND == "imaginary":
        second = encode_update(load(entries.x, offset + 1, wanted), fold.codec)
    else:
        second = index
    return value, second, wanted


@triton.jit
def _read_partial(
    tile: Tile, partials: Partials, index: tl.tensor, wanted: tl.tensor, fold: Fold
) -> tl.tuple:
    offset, wanted = tl.broadcast(
        offsets(tile, partials.firsts.strides) + index * partials.step, wanted
    )
    value = tl.load(
        partials.firsts.base + offset, mask=wanted, other=encode_update(fold.identity, fold.codec)
    )
    second = load(partials.seconds, offset, wanted) if len(partials.seconds) > 0 else index
    return value, second, wanted


@triton.jit
def _write_partial(
    tile: Tile, partials: Partials, index: tl.tensor, value: tl.tensor, second: tl.tensor
) -> None:
    offset = offsets(tile, partials.firsts.strides) + index * partials.step
    offset, wanted = tl.broadcast(offset, in_bounds(tile))
    tl.store(partials.firsts.base + offset, value, mask=wanted)
    if len(partials.seconds) > 0:
        tl.store(partials.seconds.base + offset, second, mask=wanted)


@triton.jit
def _join(
    value: tl.tensor, second: tl.tensor, more: tl.tensor, more_second: tl.tensor, fold: Fold
) -> tl.tuple:
    if fold.SECOND == "imaginary":
        value, second = combine_pairs(value, second, more, more_second)
    else:
        joined = combine(value, more, fold.codec.OPERATOR)
        if fold.SECOND == "position":
            wins = (joined != value) | ((more == value) & (more_second < second))
            second = tl.where(wins, more_second, second)
        value = joined
    return value, second


@triton.jit
def _fold_lanes(value: tl.tensor, second: tl.tensor, segments: Offsets, fold: Fold) -> tl.tuple:
    if fold.LANES > 1:
        if fold.codec.OPERATOR == "multiply":  # which Triton has no reduction for
            for level in tl.static_range(1, 8):
                if 2**level <= fold.LANES:
                    left, right = _halves(value)
                    left_second, right_second = _halves(second)
                    value, second = _join(left, left_second, right, right_second, fold)
        else:
            total = reduce(value, 0, fold.codec.OPERATOR)
            if fold.SECOND == "position":
                second = tl.where(value == total, second, segments.entries)
                second = tl.min(second, 0, keep_dims=True)
            value = total
    return value, second


@triton.jit
def _halves(lanes: tl.tensor) -> tl.tuple:
    pairs = tl.reshape(lanes, [lanes.shape[0] // 2, 2, lanes.shape[1]])
    return tl.split(tl.permute(pairs, (0, 2, 1)))
