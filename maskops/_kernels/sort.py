"""A stable radix sort of targets, up to eight bits to a pass.

Each target takes a *label* along, which is its update's number unless another is given. A negative
target is absent, unless the targets are whole words. A pass leaves those out, and marks as many
destinations at the end as absent.

Each tile is sorted in shared memory first, so that its stores fill whole sectors. A *cell* is a
position in a sorted tile, and a *destination* one in the pass's result.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import shared
from maskops._kernels.keys import Key, check_all, locate_target, resolve
from maskops._kernels.positions import row_among
from maskops._kernels.report import Report, report_sum
from maskops._kernels.tiles import STREAMED, Space, Strides, offsets, own_tile, whole_tile

DIGIT_BITS = tl.constexpr(8)
DIGITS = tl.constexpr(2**DIGIT_BITS.value)


class Labels(NamedTuple):
    base: tl.tensor
    step: tl.tensor
    ARE_INDICES: tl.constexpr  # a user's; one that is out of range becomes `rows`, and is reported
    rows: tl.tensor
    report: Report | tl.tuple


class Pass(NamedTuple):
    targets: tl.tensor
    labels: Labels | tl.tuple
    length: tl.tensor
    shift: tl.tensor  # with its width, this finds a target's digit
    width: tl.tensor
    counts: tl.tensor  # [DIGITS, tiles + 1]
    tiles: tl.tensor
    TILE: tl.constexpr
    THREADS: tl.constexpr
    WHOLE_WORDS: tl.constexpr


class Histogram(NamedTuple):
    """Where each digit starts and how often it occurs, for a sort that is done in one pass."""

    starts: tl.tensor
    counts: tl.tensor
    length: tl.tensor


class Outs(NamedTuple):
    targets: tl.tensor | None
    labels: tl.tensor | None  # absent ones get the length
    destinations: tl.tensor | None  # each target's
    histogram: Histogram | tl.tuple
    no_destination: tl.tensor  # an absent target's


@triton.jit
def count_digits(space: Space, key: Key, target_base: Strides, sort: Pass) -> None:
    """Count each digit in a tile. Given a key and a space of one axis, also list the targets."""
    number = tl.program_id(0).to(sort.length.dtype)
    index = number * sort.TILE + tl.arange(0, sort.TILE)
    if len(target_base) > 0:
        target, active = locate_target(own_tile(space), key, target_base)
        target = tl.ravel(tl.where(active, target, -1))
        tl.store(sort.targets + index, target, mask=index < sort.length)
    else:
        target = tl.load(sort.targets + index, mask=index < sort.length, other=-1)
    counts = shared.histogram(_digit_of(target, sort), _are_present(target, index, sort), DIGITS)
    tl.store(sort.counts + (tl.arange(0, DIGITS) * (sort.tiles + 1) + number + 1), counts)


@triton.jit
def distribute(sort: Pass, outs: Outs) -> None:
    """Move a tile's targets and labels to their destinations, from the scanned counts."""
    number = tl.program_id(0).to(sort.length.dtype)
    first, position = number * sort.TILE, tl.arange(0, sort.TILE)
    targets = sort.targets + first + position
    target = tl.load(targets, position < sort.length - first, other=-1, eviction_policy=STREAMED)
    row = sort.counts + tl.arange(0, DIGITS) * (sort.tiles + 1)
    before = tl.load(row + number, mask=sort.tiles > 1, other=0)
    _sort_tile(sort, target, before, tl.load(row + sort.tiles, mask=sort.tiles > 1, other=0), outs)


@triton.jit
def count_and_distribute(
    space: Space, key: Key, target_base: Strides, sort: Pass, outs: Outs
) -> None:
    """Do a short sort of one pass in one launch. Each program counts all targets itself."""
    number = tl.program_id(0)
    if len(key.report) > 0:
        if number == 0:
            check_all(space, sort.tiles, key)
    CELLS: tl.constexpr = 2 * DIGITS  # for the earlier tiles, and for the rest
    cell, other = tl.arange(0, CELLS), tl.zeros_like(number)
    target, ones = _targets_of(space, number, key, target_base), tl.full([sort.TILE], 1, tl.int32)
    shared.put(cell, tl.zeros_like(cell), True, CELLS)
    tl.debug_barrier()
    shared.put(target + DIGITS, ones, target >= 0, CELLS, "add")
    while other < sort.tiles - 1:
        is_later = (other >= number).to(tl.int32)
        theirs = _targets_of(space, other + is_later, key, target_base)
        shared.put(is_later * DIGITS + theirs, ones, theirs >= 0, CELLS, "add")
        other += 1
    tl.debug_barrier()
    before = shared.get(tl.arange(0, DIGITS), tl.int32, CELLS)
    rest = shared.get(tl.arange(0, DIGITS) + DIGITS, tl.int32, CELLS)
    tl.debug_barrier()
    _sort_tile(sort, target, before, before + rest, outs)


@triton.jit
def _targets_of(space: Space, number: tl.tensor, key: Key, target_base: Strides) -> tl.tensor:
    tile = whole_tile(space, number)
    target, active, _ = resolve(tile, key)
    return tl.ravel(tl.where(active, target + offsets(tile, target_base), -1))


@triton.jit
def _sort_tile(
    sort: Pass, target: tl.tensor, before: tl.tensor, all_tiles: tl.tensor, outs: Outs
) -> None:
    """Sort and store a tile. `before` and `all_tiles` count each digit; zeros serve a lone tile."""
    first, position = tl.program_id(0).to(sort.length.dtype) * sort.TILE, tl.arange(0, sort.TILE)
    is_present = _are_present(target, first + position, sort)
    label = _read_labels(sort, first)  # early, so that the ranking hides the wait
    cell, own = _find_cells(_digit_of(target, sort), is_present, sort.THREADS)
    all_tiles = tl.maximum(all_tiles, own)
    # From cells to destinations.
    shifts = before + tl.cumsum(all_tiles - own, 0) - (all_tiles - own)
    if outs.destinations is not None:
        destination = cell + tl.gather(shifts, _digit_of(target, sort), 0)
        destination = tl.where(is_present, destination, outs.no_destination)
        tl.store(
            outs.destinations + first + position, destination, mask=position < sort.length - first
        )
    total = tl.sum(all_tiles, 0)
    if len(outs.histogram) > 0:
        if first == 0:
            _write_histogram(outs.histogram, all_tiles, total)

    target, is_filled = _to_cells(target, cell, is_present), position < tl.sum(own, 0)
    destination = position + tl.gather(shifts, _digit_of(target, sort), 0)
    if outs.targets is not None:
        tl.store(outs.targets + destination, target, mask=is_filled)
    if outs.labels is not None:
        label = _to_cells(label, cell, is_present)
        tl.store(outs.labels + destination, label, mask=is_filled)
        if len(sort.labels) > 0:
            if len(sort.labels.report) > 0:
                has_bad = tl.max((is_filled & (label == sort.labels.rows)).to(tl.int32))
                report_sum(sort.labels.report, has_bad, "relaxed")
    absent, end = tl.maximum(total, first), tl.minimum(first + sort.TILE, sort.length)
    while absent < end:
        spare = absent + tl.arange(0, sort.THREADS)
        if outs.targets is not None:
            tl.store(outs.targets + spare, -1, mask=spare < end)
        if outs.labels is not None:
            tl.store(outs.labels + spare, sort.length, mask=spare < end)
        absent += sort.THREADS


@triton.jit
def _write_histogram(histogram: Histogram, counts: tl.tensor, total: tl.tensor) -> None:
    digit = tl.arange(0, DIGITS)
    tl.store(histogram.starts + digit, tl.cumsum(counts, 0) - counts, mask=digit < histogram.length)
    tl.store(histogram.counts + digit, counts, mask=digit < histogram.length)
    tl.store(histogram.starts + histogram.length, total)


@triton.jit
def _find_cells(digit: tl.tensor, is_present: tl.tensor, THREADS: tl.constexpr) -> tl.tuple:
    """Find each present digit's cell, and how often each digit occurs.

    Each warp ranks a stretch of the tile, 32 digits at a time, with a row of counters of its own.
    """
    TILE: tl.constexpr = digit.shape[0]
    WARPS: tl.constexpr = THREADS // 32
    STRETCH: tl.constexpr = TILE // WARPS
    CELLS: tl.constexpr = TILE + WARPS * DIGITS
    position, thread = tl.arange(0, TILE), tl.arange(0, THREADS)
    counters = tl.arange(0, WARPS)[:, None] * DIGITS + tl.arange(0, DIGITS) + TILE
    shared.put(counters, tl.zeros_like(counters), True, CELLS)
    shared.put(position, tl.where(is_present, digit, -1), True, CELLS)
    tl.debug_barrier()
    for step in tl.static_range(0, STRETCH, 32):
        own_cell = thread // 32 * STRETCH + thread % 32 + step
        own = shared.get(own_cell, tl.int32, CELLS)
        rank = shared.count_off(thread // 32 * DIGITS + own + TILE, own >= 0, CELLS)
        shared.put(own_cell, rank, True, CELLS)
    tl.debug_barrier()
    by_warp = shared.get(counters, tl.int32, CELLS)
    counts = tl.sum(by_warp, 0)
    starts = (tl.cumsum(counts, 0) - counts)[None, :] + (tl.cumsum(by_warp, 0) - by_warp)
    tl.debug_barrier()
    shared.put(counters, starts, True, CELLS)
    tl.debug_barrier()
    start = shared.get(position // STRETCH * DIGITS + digit + TILE, tl.int32, CELLS)
    return start + shared.get(position, tl.int32, CELLS), counts


@triton.jit
def _to_cells(values: tl.tensor, cell: tl.tensor, is_present: tl.tensor) -> tl.tensor:
    tl.debug_barrier()
    shared.put(cell, values, is_present, values.shape[0])
    tl.debug_barrier()
    return shared.get(tl.arange(0, values.shape[0]), values.dtype, values.shape[0])


@triton.jit
def _read_labels(sort: Pass, first: tl.tensor) -> tl.tensor:
    position = tl.arange(0, sort.TILE)
    if len(sort.labels) == 0:
        label = first + position
    else:
        labels = sort.labels.base + first * sort.labels.step + position * sort.labels.step
        label = tl.load(labels, position < sort.length - first, eviction_policy=STREAMED)
        if sort.labels.ARE_INDICES:
            label, is_valid = row_among(label, sort.labels.rows)
            label = tl.where(is_valid, label, sort.labels.rows)
    return label


@triton.jit
def _are_present(target: tl.tensor, index: tl.tensor, sort: Pass) -> tl.tensor:
    return index < sort.length if sort.WHOLE_WORDS else target >= 0


@triton.jit
def _digit_of(target: tl.tensor, sort: Pass) -> tl.tensor:
    return (target >> sort.shift).to(tl.int32) & ((1 << sort.width) - 1)
