"""Set with repeats: find each target's last update, its winner, then write each item once.

The table of winners has one place for each target or, where targets far outnumber updates, one for
each that is marked in a rank table. A result that has one word for each target can serve as the
table, since each tile reads its places before it writes them.

Updates that are very few beside x need no such table: dropping the losers leaves a plain write.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import fill
from maskops._kernels.indices import Key, check_all, count_votes, locate, resolve
from maskops._kernels.ranks import ENTRY_BITS, ENTRY_SHIFT, Table, rank_of, total_hits
from maskops._kernels.tiles import (
    Extent,
    Operand,
    Space,
    Strides,
    Tile,
    divide,
    dot,
    in_bounds,
    load,
    offsets,
    offsets_in_bounds,
    own_tile,
    read,
    read_where,
    tile_at,
    unravel,
    whole_tile,
    write,
)


class Bands(NamedTuple):
    """All updates are visited once for each band of targets, so that its tables stay in the L2."""

    tiles: Extent
    targets: tl.tensor


class Sides(NamedTuple):
    """What a merge reads and writes."""

    x: Operand | tl.tuple  # empty if `out` already holds it
    targets: Strides
    updates: Operand  # `values` would clash with an attribute of Triton's tuples
    update_extents: tl.tuple  # with the strides, these find an update's values; empty if all share
    update_strides: tl.tuple
    out: Operand


@triton.jit
def mark(
    space: Space,
    key: Key,
    bands: Bands,
    target_base: Strides,
    table: Table,
    SAMPLE_COLUMNS: tl.constexpr,
    SAMPLE_ROWS: tl.constexpr,
) -> None:
    """Set each target's bit in a zeroed rank table."""
    band, number = divide(tl.program_id(0).to(bands.targets.dtype), bands.tiles)
    tile = whole_tile(space, number)
    target, active = locate(tile, key)
    target, active = _among(
        target + offsets(tile, target_base), active, band * bands.targets, bands.targets
    )
    entry = table.entries + (target >> ENTRY_SHIFT)
    bit = 1 << (target & (ENTRY_BITS - 1)).to(tl.int32)
    # Looking first keeps a much repeated index from queueing at one address, but costs as much as
    # the atomic. So it is for tiles in which a sample shows a repeat.
    sample = tile_at(space, number, tl.arange(0, SAMPLE_COLUMNS), tl.arange(0, SAMPLE_ROWS))
    sampled, sampled_active, _ = resolve(sample, key)
    if tl.max(count_votes(sampled + offsets(sample, target_base), sampled_active)[1], 0) > 1:
        active &= tl.load(entry, mask=active, cache_modifier=".cg") & bit == 0
    tl.atomic_or(entry, bit, mask=active, sem="relaxed")


@triton.jit
def find_winners(
    space: Space,
    key: Key,
    bands: Bands,
    target_base: Strides,
    order: Strides,
    table: Table,
    winners: tl.tensor,
    updates: tl.tensor,
    values: Operand,
) -> None:
    """Raise each target's place in `winners`, which starts at -1, to its last update.

    Given `values`, one word to an update, and if no target repeats, the place gets the value.
    That saves `merge` a gather.
    """
    # Late tiles go first, so that most repeats see that they have lost and skip the atomic.
    program = (tl.num_programs(0) - 1 - tl.program_id(0)).to(bands.targets.dtype)
    band, number = divide(program, bands.tiles)
    tile = whole_tile(space, number)
    target, active = locate(tile, key)
    target, active = _among(
        target + offsets(tile, target_base), active, band * bands.targets, bands.targets
    )
    update = offsets(tile, order).to(winners.dtype.element_ty)
    if len(table) > 0:
        # An index that has changed since `mark` has no place, and must not take one.
        active, target = rank_of(table, target, active)
        if total_hits(table) == updates:
            if len(values) > 0:
                tl.store(winners + target, read(tile, values), mask=active)
            else:
                tl.store(winners + target, update, mask=active)
            return
    ahead = active & (tl.load(winners + target, mask=active, cache_modifier=".cg") < update)
    tl.atomic_max(winners + target, update, mask=ahead, sem="relaxed")


@triton.jit
def merge(
    space: Space,
    sides: Sides,
    table: Table,
    winners: tl.tensor,
    updates: tl.tensor,
    IN_RESULT: tl.constexpr,
) -> None:
    """Write the winners' values, and x elsewhere. `updates` is None unless places hold values."""
    tile = own_tile(space)
    kept = _read_early(tile, sides)
    place, hit = tl.broadcast(offsets(tile, sides.targets), offsets_in_bounds(tile, sides.targets))
    if len(table) > 0:
        hit, place = rank_of(table, place, hit)
    winner = tl.load(winners + place, mask=hit, other=-1)
    if IN_RESULT:
        tl.debug_barrier()
    if updates is not None:
        if total_hits(table) == updates:
            taken = winner.to(sides.out.base.dtype.element_ty)
            _write_merged(tile, sides, kept, taken, in_bounds(tile) & hit)
            return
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
    places: tl.tensor,
    targets: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """A small update in one launch. Each program reads all updates, for its own tile.

    The targets of a tile span `places` at most, and each program has that many in `winners`.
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
    winners += number * places
    places = tl.minimum(places, targets - first)

    done = 0
    while done < places:
        place = done + tl.arange(0, BLOCK)
        tl.store(winners + place, -1, mask=place < places)
        done += BLOCK
    tl.debug_barrier()
    done = 0
    while done < update_tiles:
        part = whole_tile(update_space, done)
        target, active, _ = resolve(part, key)
        target, active = _among(target + offsets(part, target_base), active, first, places)
        tl.atomic_max(winners + (target - first), offsets(part, order), mask=active, sem="relaxed")
        done += 1
    tl.debug_barrier()
    winner = tl.load(winners + (own_target - first), mask=guard, other=-1, cache_modifier=".cg")
    tl.debug_barrier()
    _write_winners(tile, sides, kept, winner)


@triton.jit
def copy_and_drop_losers(
    space: Space,
    x: Operand,
    out: Operand,
    update_space: Space,
    key: Key,
    target_base: Strides,
    numbers: Strides,
    number_bits: tl.tensor,
    slots: tl.tensor,
    slot_bits: tl.tensor,
    survivors: tl.tensor,
    TAIL: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """The programs before the space's first tile hash, and the copy hides their waits."""
    if tl.program_id(0) + space.first_tile < 0:
        tile = own_tile(update_space)
        _drop_losers(tile, key, target_base, numbers, number_bits, slots, slot_bits, survivors)
    else:
        fill.fill(space, x, (), (), out, TAIL, VECTOR)


@triton.jit
def _drop_losers(
    tile: Tile,
    key: Key,
    target_base: Strides,
    numbers: Strides,
    number_bits: tl.tensor,
    slots: tl.tensor,
    slot_bits: tl.tensor,
    survivors: tl.tensor,
) -> None:
    """Clear the flag in `survivors` of each update that is not its target's last.

    `slots` is a hash table, all -1 at first, of a target and a number in one word. A slot keeps the
    larger word, and the smaller moves on to the next. So two words of one target always meet.
    """
    target, active, _ = resolve(tile, key)
    target, active = tl.broadcast((target + offsets(tile, target_base)).to(tl.int64), active)
    number = offsets(tile, numbers).to(tl.int64)
    # A much repeated target is likely the tile's last one, and would queue at one address.
    last = tl.max(tl.where(active, number, -1))
    lost = active & (target == tl.max(tl.where(number == last, target, -1))) & (number < last)
    tl.store(survivors + number + tl.zeros_like(target), 0, mask=lost)
    active &= ~lost

    word = target << number_bits | number
    slot = (target.to(tl.uint64) * 0x9E3779B97F4A7C15 >> (64 - slot_bits).to(tl.uint64)).to(
        tl.int64
    )
    while tl.max(active.to(tl.int32)) > 0:
        held = tl.atomic_max(slots + slot, word, mask=active, sem="relaxed")
        met = active & (held >> number_bits == word >> number_bits)
        word = tl.minimum(held, word)
        tl.store(survivors + (word - (word >> number_bits << number_bits)), 0, mask=met)
        active &= (held >= 0) & ~met
        slot += 1
        slot -= slot >> slot_bits << slot_bits


@triton.jit
def _among(target: tl.tensor, active: tl.tensor, first: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The targets, and which of the active ones are among `count` from `first` on."""
    return tl.broadcast(target, active & (target >= first) & (target - first < count))


@triton.jit
def _read_early(tile: Tile, sides: Sides) -> tl.tensor:
    """x, unless it pays to wait and skip the rows that are replaced whole."""
    if len(sides.x) > 0 and len(sides.targets.column) > 0:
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
    if len(sides.x) == 0:
        write(tile, sides.out, taken, hit)
    else:
        if len(sides.targets.column) == 0:
            kept = read_where(tile, sides.x, in_bounds(tile) & ~hit)
        write(tile, sides.out, tl.where(hit, taken, kept), in_bounds(tile))
