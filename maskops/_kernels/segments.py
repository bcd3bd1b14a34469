"""Reduce segments that offsets give, without atomics, in an order that the inputs alone decide.

No lane walks more than about a block of entries. Each block has a *partial* total, which belongs to
the segment that holds the block's first entry. A segment longer than a block is reduced into its
partials, the first of which also takes the entries before it. They are the items of the next level,
and so on. Each level is one launch, which also finishes the segments that have become short.

A launch takes several leaves, which share the offsets, the indices and `where`. A leaf's state is a
value and a *second*: an arg's position, or a complex product's imaginary part.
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
    """The first level reads row indices[order[i]], if where[order[i]]. Those may be empty."""

    rows: tl.tensor
    indices: Line | tl.tuple
    order: Line | tl.tuple
    where: Flags | tl.tuple
    where_step: tl.tensor
    HAS_WHERE: tl.constexpr


class Terms(NamedTuple):
    """One leaf's rows."""

    x: Operand
    extents: tl.tuple  # with the steps, a row-major walk over them
    steps: tl.tuple
    weights: Weights | tl.tuple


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


class Leaf(NamedTuple):
    terms: Terms | tl.tuple  # on the first level only
    partials: Partials | tl.tuple
    fold: Fold


class Loop(NamedTuple):
    """A job's constants. As its own fields, they would make Triton 3.6 lose those nested deeper."""

    LEAVES: tl.constexpr
    LANES: tl.constexpr  # that share a segment, if the tile has one column
    UNROLL: tl.constexpr


class Job(NamedTuple):
    """The tiles for a level's long segments, or for its short ones."""

    space: Space
    number: Strides  # of a partial, if there are `owners`; else of a segment
    owners: Operand | tl.tuple
    segments: Offsets
    entries: Entries | tl.tuple  # on the first level only
    targets: Line | tl.tuple  # for an update: each segment's; empty if that is its number
    target_extents: tl.tuple
    leaves: tl.tuple
    loop: Loop


class Level(NamedTuple):
    bits: tl.tensor  # each of its items stands for 2**bits entries
    first_read: tl.tensor  # among the partials
    first_written: tl.tensor


@triton.jit
def reduce_level(
    level: Level,
    long: Job,
    short: Job,
    long_tiles: tl.tensor,
    band_tiles: Extent,
    endings: tl.tuple,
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
    _reduce_short(whole_tile(short.space, number), level, short, endings)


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
    states = _fold(tile, level, job, low, high)
    for i in tl.static_range(job.loop.LEAVES):
        _write_partial(tile, job.leaves[i].partials, level.first_written + partial, *states[i])


@triton.jit
def _reduce_short(tile: Tile, level: Level, job: Job, endings: tl.tuple) -> None:
    """Finish the short segments. Each ending takes their targets as its last coordinates.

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
    if len(endings[0].start) > 0:  # an update, which has one leaf
        kept = read(done, endings[0].start)  # first, so that the fold hides the wait
        value, second = _fold(tile, level, job, low, high)[0]
        if job.leaves[0].fold.SECOND == "imaginary":
            write_multiplied(done, endings[0], kept, value, second, high > low)
        else:
            write_updated(done, endings[0], kept, value, high > low)
    else:
        states = _fold(tile, level, job, low, high)
        for i in tl.static_range(job.loop.LEAVES):
            _write_result(done, endings[i], job.leaves[i].fold, end - start, *states[i])


@triton.jit
def _write_result(
    tile: Tile, ending: Ending, fold: Fold, length: tl.tensor, value: tl.tensor, second: tl.tensor
) -> None:
    write_finished(tile, ending, second if fold.SECOND == "position" else value, length)
    if fold.SECOND == "imaginary":
        write_finished(tile, ending, second, length, 1)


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
def _blank(tile: Tile, job: Job, fold: Fold) -> tl.tuple:
    COLUMNS: tl.constexpr = job.loop.LANES * tile.column.shape[0]
    ROWS: tl.constexpr = tile.row_in_bounds.shape[1]
    value = tl.broadcast_to(encode_update(fold.identity, fold.codec), [COLUMNS, ROWS])
    if fold.SECOND == "position":
        second = tl.broadcast_to(job.segments.entries, [COLUMNS, ROWS])
    else:
        second = tl.zeros_like(value)
    return value, second


@triton.jit
def _fold(tile: Tile, level: Level, job: Job, low: tl.tensor, high: tl.tensor) -> tl.tuple:
    """Reduce the level's items from `low` to before `high`, into a state for each leaf.

    What is not wanted reads as the identity. A guard that outlived its load would hold one of a
    thread's few predicates, and so limit the loads in flight.
    """
    length, done = high - low, 0
    states = ()  # type: tuple[tl.tuple, ...]
    for i in tl.static_range(job.loop.LEAVES):
        states += (_blank(tile, job, job.leaves[i].fold),)
    longest = tl.max(length)
    while done < longest:
        for step in tl.static_range(job.loop.UNROLL):
            # In any other form, Triton passes each index and guard through shared memory.
            within = done + step * job.loop.LANES + tl.arange(0, job.loop.LANES)[:, None]
            states = _take_item(tile, level, job, states, low + within, within < length)
        done += job.loop.UNROLL * job.loop.LANES
    totals = ()  # type: tuple[tl.tuple, ...]
    for i in tl.static_range(job.loop.LEAVES):
        totals += (_fold_lanes(job, job.leaves[i].fold, *states[i]),)
    return totals


@triton.jit
def _take_item(
    tile: Tile, level: Level, job: Job, states: tl.tuple, index: tl.tensor, wanted: tl.tensor
) -> tl.tuple:
    """Join one item for each lane to each leaf's state."""
    if len(job.entries) > 0:
        index, row, wanted = _find_entry(tile, job.entries, index, wanted)
    joined = ()  # type: tuple[tl.tuple, ...]
    for i in tl.static_range(job.loop.LEAVES):
        if len(job.entries) > 0:
            item = _read_entry(tile, job.leaves[i].terms, index, row, wanted, job.leaves[i].fold)
        else:
            at = index + level.first_read
            item = _read_partial(tile, job.leaves[i].partials, at, wanted, job.leaves[i].fold)
        joined += (_join_if(wanted, job.leaves[i].fold, *states[i], *item),)
    return joined


@triton.jit
def _find_entry(tile: Tile, entries: Entries, index: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """Give an entry's number and its row, and whether it takes part."""
    if len(entries.order) > 0:
        index = read_line(tile, entries.order, index, wanted).to(index.dtype)
    if entries.HAS_WHERE:
        offset = offsets(tile, entries.where.strides) + index * entries.where_step
        wanted &= load_flags(entries.where, offset, wanted)
    row = index
    if len(entries.indices) > 0:
        row, has_row = row_among(read_line(tile, entries.indices, index, wanted), entries.rows)
        wanted &= has_row
    return index, row, wanted


@triton.jit
def _read_entry(
    tile: Tile, terms: Terms, index: tl.tensor, row: tl.tensor, wanted: tl.tensor, fold: Fold
) -> tl.tuple:
    if len(terms.weights) > 0:
        at = offsets(tile, terms.weights.first.strides) + index * terms.weights.step
        weight = load(terms.weights.first, *tl.broadcast(at, wanted), other=terms.weights.one)
    if len(terms.x.strides) == 0:
        bits = tl.where(wanted, terms.x.base, fold.identity)
    else:
        start = dot(unravel(row, terms.extents), terms.steps)
        offset, wanted = tl.broadcast(offsets(tile, terms.x.strides) + start, wanted)
        bits = load(terms.x, offset, wanted, other=fold.identity)
    if len(terms.weights) > 0:
        bits = weigh(bits, weight, fold.codec)
    value = encode_update(bits, fold.codec)
    if fold.SECOND == "imaginary":
        second = encode_update(load(terms.x, offset + 1, wanted), fold.codec)
    else:
        second = index
    return value, second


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
    return value, second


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
def _join_if(
    wanted: tl.tensor,
    fold: Fold,
    value: tl.tensor,
    second: tl.tensor,
    more: tl.tensor,
    more_second: tl.tensor,
) -> tl.tuple:
    new, new_second = _join(value, second, more, more_second, fold)
    if fold.SECOND == "imaginary":  # where even a factor of 1 turns infinity into NaN
        new = tl.where(wanted, new, value)
    return new, tl.where(wanted, new_second, second)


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
def _fold_lanes(job: Job, fold: Fold, value: tl.tensor, second: tl.tensor) -> tl.tuple:
    if job.loop.LANES > 1:
        if fold.codec.OPERATOR == "multiply":  # which Triton has no reduction for
            for level in tl.static_range(1, 8):
                if 2**level <= job.loop.LANES:
                    left, right = _halves(value)
                    left_second, right_second = _halves(second)
                    value, second = _join(left, left_second, right, right_second, fold)
        else:
            total = reduce(value, 0, fold.codec.OPERATOR)
            if fold.SECOND == "position":
                second = tl.where(value == total, second, job.segments.entries)
                second = tl.min(second, 0, keep_dims=True)
            value = total
    return value, second


@triton.jit
def _halves(lanes: tl.tensor) -> tl.tuple:
    pairs = tl.reshape(lanes, [lanes.shape[0] // 2, 2, lanes.shape[1]])
    return tl.split(tl.permute(pairs, (0, 2, 1)))
