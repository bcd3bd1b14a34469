"""Give slots to the few targets that updates name among many: by their rank, or by a hash."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import fill
from maskops._kernels.blocking import CacheBlocks, visit_in_blocks
from maskops._kernels.conflicts import merge_items
from maskops._kernels.keys import Key, locate_target, resolve
from maskops._kernels.ranks import ENTRY_BITS, ENTRY_SHIFT, RankTable, rank_of
from maskops._kernels.tiles import (
    Operand,
    Space,
    Strides,
    Tile,
    in_bounds,
    offsets,
    own_tile,
    write,
)


class HashTable(NamedTuple):
    """A hash table with linear probing, of words that hold a target and an update's number.

    A bucket is -1 at first. It keeps the larger word, and the smaller moves on. So two words of one
    target always meet.
    """

    buckets: tl.tensor
    bucket_bits: tl.tensor
    number_bits: tl.tensor


@triton.jit
def mark(
    space: Space, key: Key, blocks: CacheBlocks, target_base: Strides, table: RankTable
) -> None:
    """Set each target's bit in a zeroed rank table."""
    visit_in_blocks(space, key, blocks, target_base, _mark, (table,))


@triton.jit
def _mark(_tile: Tile, target: tl.tensor, active: tl.tensor, table: RankTable) -> None:
    entry, bit = target >> ENTRY_SHIFT, 1 << (target & (ENTRY_BITS - 1)).to(tl.int32)
    bits, active = merge_items(entry, bit, active, "or")
    tl.atomic_or(table.entries + entry, bits, mask=active, sem="relaxed")


@triton.jit
def list_target_ranks(
    space: Space, key: Key, target_base: Strides, table: RankTable, out: Operand
) -> None:
    """Write each update's slot, which is its target's rank; or -1 for one that takes no part."""
    tile = own_tile(space)
    target, active = locate_target(tile, key, target_base)
    target, active = tl.broadcast(target, active)
    active, rank = rank_of(table, target, active)
    write(tile, out, tl.where(active, rank, -1), in_bounds(tile))


@triton.jit
def copy_and_drop_losers(
    space: Space,
    x: Operand,
    out: Operand,
    update_space: Space,
    key: Key,
    target_base: Strides,
    numbers: Strides,
    table: HashTable,
    survivors: tl.tensor,
) -> None:
    """Copy x, and hash the updates in the programs before its first tile, whose waits it hides."""
    if tl.program_id(0) + space.first_tile < 0:
        _drop_losers(own_tile(update_space), key, target_base, numbers, table, survivors)
    else:
        fill.fill(space, x, (), (), out)


@triton.jit
def list_winners(
    space: Space, key: Key, target_base: Strides, table: HashTable, out: Operand
) -> None:
    """Write for each update the number of its target's winner, or -1 if it takes no part."""
    tile = own_tile(space)
    target, active = locate_target(tile, key, target_base)
    target, active = tl.broadcast(target.to(tl.int64), active)
    bucket, winner = _first_bucket(table, target), tl.full(target.shape, -1, tl.int64)
    while tl.max(active.to(tl.int32)) > 0:
        held = tl.load(table.buckets + bucket, mask=active, other=-1)
        winner = tl.where(held >> table.number_bits == target, _number_in(table, held), winner)
        active &= (held >= 0) & (winner < 0)
        bucket = _next_bucket(table, bucket)
    write(tile, out, winner, in_bounds(tile))


@triton.jit
def _drop_losers(
    tile: Tile,
    key: Key,
    target_base: Strides,
    numbers: Strides,
    table: HashTable,
    survivors: tl.tensor,
) -> None:
    """Clear the flag in `survivors` of each update that is not its target's last."""
    target, active, _ = resolve(tile, key)
    target, active = tl.broadcast((target + offsets(tile, target_base)).to(tl.int64), active)
    number = offsets(tile, numbers).to(tl.int64)
    # A much repeated target is likely the tile's last one, and would queue at one address.
    last = tl.max(tl.where(active, number, -1))
    lost = active & (target == tl.max(tl.where(number == last, target, -1))) & (number < last)
    tl.store(survivors + number + tl.zeros_like(target), 0, mask=lost)
    active &= ~lost

    word, bucket = target << table.number_bits | number, _first_bucket(table, target)
    while tl.max(active.to(tl.int32)) > 0:
        held = tl.atomic_max(table.buckets + bucket, word, mask=active, sem="relaxed")
        met = active & (held >> table.number_bits == word >> table.number_bits)
        word = tl.minimum(held, word)
        tl.store(survivors + _number_in(table, word), 0, mask=met)
        active &= (held >= 0) & ~met
        bucket = _next_bucket(table, bucket)


@triton.jit
def _first_bucket(table: HashTable, target: tl.tensor) -> tl.tensor:
    mixed = target.to(tl.uint64) * 0x9E3779B97F4A7C15
    return (mixed >> (64 - table.bucket_bits).to(tl.uint64)).to(tl.int64)


@triton.jit
def _next_bucket(table: HashTable, bucket: tl.tensor) -> tl.tensor:
    return bucket + 1 - ((bucket + 1) >> table.bucket_bits << table.bucket_bits)


@triton.jit
def _number_in(table: HashTable, word: tl.tensor) -> tl.tensor:
    return word - (word >> table.number_bits << table.number_bits)
