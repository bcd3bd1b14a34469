"""Merge a tile's updates that share a target, since atomics on one address run one at a time.

Targets are hashed into shared memory, where one update is left in each cell: the *leader* of those
that have its target. A common target most likely gets its cell, and the others just stay apart.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import shared
from maskops._kernels.codecs import combine

WARP = tl.constexpr(32)
NO_TARGET = tl.constexpr(-(2**31))
RARELY = tl.constexpr(256)  # merging pays if more than one update in this many is spared


class Conflicts(NamedTuple):
    """Which of a tile's updates share a target. The tensors lie `by_warp`."""

    are_many: tl.tensor  # enough to merge
    followers: tl.tensor  # as `find_runs` gives them
    leader: tl.tensor


@triton.jit
def merge_items(
    target: tl.tensor, work: tl.tensor, active: tl.tensor, OPERATOR: tl.constexpr
) -> tl.tuple:
    """Merge the updates of each target into one. Gives the work, and which updates remain."""
    conflicts, remains = find_conflicts(target, active)
    return merge(tl.broadcast_to(work, remains.shape), conflicts, OPERATOR), remains


@triton.jit
def find_conflicts(target: tl.tensor, active: tl.tensor) -> tl.tuple:
    """Give a tile's `Conflicts`, and the updates that remain once they are merged.

    Runs within a warp go first, because shared memory is slow where many lanes name one cell.
    """
    target, active = tl.broadcast(target, active)
    COLUMNS: tl.constexpr = target.shape[0]
    target, active = by_warp(target), by_warp(active)
    followers, is_last = find_runs(target, active)
    leader = _elect(target, is_last, _numbers(target))
    remains = is_last & (leader == _numbers(target))
    are_many = tl.sum((active & ~remains).to(tl.int32)) > target.numel // RARELY
    remains = _as_tile(tl.where(are_many, remains, active), COLUMNS)
    return Conflicts(are_many, followers, leader), remains


@triton.jit
def merge(work: tl.tensor, conflicts: Conflicts, OPERATOR: tl.constexpr) -> tl.tensor:
    """Give each update that remains the total of those that it stands for."""
    totals = by_warp(work)
    if conflicts.are_many:
        totals = total_runs(totals, conflicts.followers, OPERATOR)
        totals = _hand_over(totals, _numbers(totals), conflicts.leader, work.numel, OPERATOR)
    return _as_tile(totals, work.shape[0])


@triton.jit
def find_runs(target: tl.tensor, active: tl.tensor) -> tl.tuple:
    """Find the runs of one target in each warp's row.

    Gives a word with a bit for each lane that continues a run, and the lanes that end one.
    """
    lane, tag = tl.arange(0, WARP)[None, :], tl.where(active, target, NO_TARGET)
    follows = active & (_from_lower_lane(tag, 1) == tag) & (tag != NO_TARGET) & (lane > 0)
    followers = tl.sum(follows.to(tl.uint32) << lane.to(tl.uint32), 1, keep_dims=True)
    return followers, active & ((followers >> 1 >> lane.to(tl.uint32)) & 1 == 0)


@triton.jit
def total_runs(work: tl.tensor, followers: tl.tensor, OPERATOR: tl.constexpr) -> tl.tensor:
    """Give the last lane of each run the run's total."""
    lane = tl.arange(0, WARP)[None, :]
    starts = (followers ^ 0xFFFFFFFF) << (lane ^ (WARP - 1)).to(tl.uint32)  # its own on top
    for level in tl.static_range(5):
        joined = combine(work, _from_lower_lane(work, 2**level), OPERATOR)
        work = tl.where(starts >> (WARP - 2**level) == 0, joined, work)
    return work


@triton.jit
def merge_rows(
    target: tl.tensor, active: tl.tensor, work: tl.tensor, OPERATOR: tl.constexpr
) -> tl.tuple:
    """Merge as `merge_items` does, but whole rows: `target` and `active` have one column."""
    COLUMNS: tl.constexpr = work.shape[0]
    ROWS: tl.constexpr = work.shape[1]
    number, column = tl.arange(0, ROWS)[None, :], tl.arange(0, COLUMNS)[:, None]
    leader = _elect(target, active, number)
    if tl.max((leader != number).to(tl.int32)) > 0:
        STEP: tl.constexpr = COLUMNS + 1  # so that rows start in different banks
        work = _hand_over(
            work, number * STEP + column, leader * STEP + column, ROWS * STEP, OPERATOR
        )
    return work, leader == number


@triton.jit
def count_repeats(target: tl.tensor, active: tl.tensor) -> tl.tensor:
    """Count the updates that would find a leader other than themselves."""
    target, active = by_warp(target), by_warp(active)
    return tl.sum((_elect(target, active, _numbers(target)) != _numbers(target)).to(tl.int32))


@triton.jit
def _elect(target: tl.tensor, active: tl.tensor, number: tl.tensor) -> tl.tensor:
    """Find each update's leader, which may be itself."""
    CELLS: tl.constexpr = number.numel if number.numel > 1024 else 1024
    # The cell and the high bits together tell the target, so the number can replace the low ones.
    high = target & -CELLS
    cell = (target + (high.to(tl.uint32) * 0x9E3779B1 >> 18)).to(tl.int32) & (CELLS - 1)
    shared.put(cell, high | number, active, CELLS, "any")
    tl.debug_barrier()
    held = shared.get(cell, target.dtype, CELLS)
    return tl.where(active & (held & -CELLS == high), held.to(tl.int32) & (CELLS - 1), number)


@triton.jit
def _hand_over(
    work: tl.tensor, own: tl.tensor, to: tl.tensor, CELLS: tl.constexpr, OPERATOR: tl.constexpr
) -> tl.tensor:
    tl.debug_barrier()
    shared.put(own, work, True, CELLS)
    tl.debug_barrier()
    shared.put(to, work, to != own, CELLS, OPERATOR)
    tl.debug_barrier()
    return shared.get(own, work.dtype, CELLS)


@triton.jit
def by_warp(values: tl.tensor) -> tl.tensor:
    """Lay a tile out in rows of one warp's lanes."""
    return tl.reshape(tl.trans(values), [values.numel // WARP, WARP])


@triton.jit
def _as_tile(values: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """Undo `by_warp`."""
    return tl.trans(tl.reshape(values, [values.numel // COLUMNS, COLUMNS]))


@triton.jit
def _numbers(values: tl.tensor) -> tl.tensor:
    """Number the items of a tile that lies `by_warp`."""
    return tl.arange(0, values.shape[0])[:, None] * WARP + tl.arange(0, WARP)[None, :]


@triton.jit
def _from_lower_lane(values: tl.tensor, DISTANCE: tl.constexpr) -> tl.tensor:
    lane = tl.maximum(tl.arange(0, WARP)[None, :] - DISTANCE, 0)
    return tl.gather(values, tl.broadcast_to(lane, values.shape), 1)
