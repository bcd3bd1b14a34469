"""Set with repeats: find each target's last update, its winner, then write each item once.

The table of winners has one slot for each target or, where targets far outnumber updates, one for
each that is marked in a rank table. A result that has one word for each target can serve as the
table, since each tile reads its slots before it writes them.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.blocking import CacheBlocks, among, visit_in_blocks
from maskops._kernels.codecs import Codec, combine_stored
from maskops._kernels.conflicts import merge_items
from maskops._kernels.keys import Key, check_all, read_updates, resolve
from maskops._kernels.positions import dot, unravel
from maskops._kernels.ranks import RankTable, rank_of, ranks_in_tile, total_hits
from maskops._kernels.tiles import (
    Operand,
    Space,
    Strides,
    Tile,
    in_bounds,
    load,
    offsets,
    offsets_in_bounds,
    read,
    read_where,
    visit_own_tile,
    whole_tile,
    write,
)


class Sides(NamedTuple):
    """What a merge reads and writes."""

    x: Operand | tl.tuple  # empty if `out` already holds it
    targets: Strides
    updates: Operand  # `values` would clash with an attribute of Triton's tuples
    update_extents: tl.tuple  # with the strides, these find an update's values; empty if all share
    update_strides: tl.tuple
    out: Operand
    codec: Codec | tl.tuple  # if the values are totals, to be reduced into x
    REDUCES: tl.constexpr


@triton.jit
def find_winners(
    space: Space,
    key: Key,
    blocks: CacheBlocks,
    target_base: Strides,
    order: Strides,
    table: RankTable,
    winners: tl.tensor,
    updates: tl.tensor,
    values: Operand,
) -> None:
    """Raise each target's slot in `winners`, which starts at -1, to its last update.

    Given `values`, one word to an update, and if no target repeats, the slot gets the value.
    That saves `merge` a gather.
    """
    visit_in_blocks(
        space, key, blocks, target_base, _claim, (key, order, table, winners, updates, values)
    )


@triton.jit
def _claim(
    tile: Tile,
    target: tl.tensor,
    active: tl.tensor,
    key: Key,
    order: Strides,
    table: RankTable,
    winners: tl.tensor,
    updates: tl.tensor,
    values: Operand,
) -> None:
    update = offsets(tile, order).to(winners.dtype.element_ty)
    if len(table) > 0:
        # An index that has changed since `mark` has no slot, and must not take one.
        active, target = rank_of(table, target, active)
    if len(table) > 0 and total_hits(table) == updates:
        if len(values) > 0:
            tl.store(winners + target, read_updates(tile, key, values), mask=active)
        else:
            tl.store(winners + target, update, mask=active)
    else:
        last, active = merge_items(target, update, active, "max")
        # Late tiles go first, so a repeat can see that it has lost, and skip the atomic. By rank,
        # too few repeat for that load to pay.
        if len(table) == 0:
            active &= tl.load(winners + target, mask=active, cache_modifier=".cg") < last
        tl.atomic_max(winners + target, last, mask=active, sem="relaxed")


@triton.jit
def merge(
    space: Space,
    sides: Sides,
    table: RankTable,
    winners: tl.tensor,
    updates: tl.tensor,
    IN_RESULT: tl.constexpr,
) -> None:
    """Write the winners' values, and x elsewhere. `updates` is None unless slots hold values.

    Without `winners`, each slot has values of its own.
    """
    visit_own_tile(space, _merge, (sides, table, winners, updates, IN_RESULT))


@triton.jit
def _merge(
    tile: Tile,
    VECTOR: tl.constexpr,
    sides: Sides,
    table: RankTable,
    winners: tl.tensor,
    updates: tl.tensor,
    IN_RESULT: tl.constexpr,
) -> None:
    kept = _read_early(tile, sides)
    if len(table) > 0:
        hit, slot = ranks_in_tile(tile, table, sides.targets, VECTOR)
    else:
        hit, slot = (
            offsets_in_bounds(tile, sides.targets),
            offsets(tile, sides.targets),
        )
    slot, hit = tl.broadcast(slot, hit)
    if winners is None:
        winner = tl.where(hit, slot, -1)
    else:
        winner = tl.load(winners + slot, mask=hit, other=-1)
    if IN_RESULT:
        tl.debug_barrier()
    if updates is not None and total_hits(table) == updates:
        taken = winner.to(sides.out.base.dtype.element_ty)
        _write_merged(tile, sides, kept, taken, in_bounds(tile) & hit)
    else:
        _write_winners(tile, sides, kept, winner)


@triton.jit
def find_and_merge(
    space: Space,
    sides: Sides,
    update_space: Space,
    update_tiles: tl.tensor,
    key: Key,
    target_base: Strides,
    order: Strides,
    winners: tl.tensor,
    slots: tl.tensor,
    targets: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Do a small set in one launch. Each program reads all updates, for its own tile.

    The targets of a tile span `slots` at most, and each program has that many in `winners`.
    If the key has a report, an extra first program checks the indices.
    """
    number = tl.program_id(0)
    if len(key.report) > 0:
        if number == 0:
            check_all(update_space, update_tiles, key)
            return
        number -= 1
    tile = whole_tile(space, number)
    kept = _read_early(tile, sides)
    own_target, guard = tl.broadcast(
        offsets(tile, sides.targets), offsets_in_bounds(tile, sides.targets)
    )
    first = tl.min(tl.where(guard, own_target, 2**31 - 1))
    winners += number * slots
    slots = tl.minimum(slots, targets - first)

    done = 0
    while done < slots:
        slot = done + tl.arange(0, BLOCK)
        tl.store(winners + slot, -1, mask=slot < slots)
        done += BLOCK
    tl.debug_barrier()
    done = 0
    while done < update_tiles:
        part = whole_tile(update_space, done)
        target, active, _ = resolve(part, key)
        target, active = among(target + offsets(part, target_base), active, first, slots)
        tl.atomic_max(winners + (target - first), offsets(part, order), mask=active, sem="relaxed")
        done += 1
    tl.debug_barrier()
    winner = tl.load(winners + (own_target - first), mask=guard, other=-1, cache_modifier=".cg")
    tl.debug_barrier()
    _write_winners(tile, sides, kept, winner)


@triton.jit
def _read_early(tile: Tile, sides: Sides) -> tl.tensor:
    """Read x, unless it pays to wait and skip the rows that are replaced whole."""
    if len(sides.x) > 0 and (len(sides.targets.column) > 0 or sides.REDUCES):
        kept = read(tile, sides.x)
    else:
        kept = 0
    return kept


@triton.jit
def _write_winners(tile: Tile, sides: Sides, kept: tl.tensor, winner: tl.tensor) -> None:
    hit = in_bounds(tile) & (winner >= 0)
    if len(sides.update_strides) == 0:
        taken = read_where(tile, sides.updates, hit)
    else:
        row = dot(unravel(winner.to(tile.column.dtype), sides.update_extents), sides.update_strides)
        offset, hit = tl.broadcast(row + offsets(tile, sides.updates.strides), hit)
        taken = load(sides.updates, offset, hit)
    _write_merged(tile, sides, kept, taken, hit)


@triton.jit
def _write_merged(
    tile: Tile, sides: Sides, kept: tl.tensor, taken: tl.tensor, hit: tl.tensor
) -> None:
    if sides.REDUCES:
        if len(sides.x) == 0:
            kept = read_where(tile, sides.out, hit)
        taken = combine_stored(kept, taken, sides.codec)
    if len(sides.x) == 0:
        write(tile, sides.out, taken, hit)
    else:
        if len(sides.targets.column) == 0 and not sides.REDUCES:
            kept = read_where(tile, sides.x, in_bounds(tile) & ~hit)
        write(tile, sides.out, tl.where(hit, taken, kept), in_bounds(tile))
