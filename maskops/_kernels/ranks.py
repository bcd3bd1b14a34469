"""The rank table: a mask in the form that all compaction kernels read.

Each 32-bit entry covers 16 mask elements. Its low half holds their bits; its high half counts the
true elements ("hits") before them within their chunk. Behind the entries stands each chunk's start,
the hits in all earlier chunks, and then the total. So the rank of any position is two loads and a
popcount, and a kernel is free to pick whatever tile suits its data.

The chunks cover one position more than the mask has, so the rank of the end can be looked up too.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._core import rank_table
from maskops._kernels import intrinsics
from maskops._kernels.positions import own_block
from maskops._kernels.tiles import Strides, Tile, in_bounds, offsets, offsets_in_bounds

ENTRY_SHIFT = tl.constexpr(rank_table.ENTRY_SHIFT)
ENTRY_BITS = tl.constexpr(rank_table.ENTRY_BITS)
CHUNK_SHIFT = tl.constexpr(rank_table.CHUNK_SHIFT)
CHUNK_BITS = tl.constexpr(rank_table.CHUNK_BITS)
CHUNK_ENTRIES = tl.constexpr(rank_table.CHUNK_ENTRIES)


class RankTable(NamedTuple):
    entries: tl.tensor
    chunks: tl.tensor  # its dtype is the dtype of ranks


@triton.jit
def chunk_starts(table: RankTable) -> tl.tensor:
    return (table.entries + table.chunks * CHUNK_ENTRIES).to(tl.pointer_type(tl.int64))


@triton.jit
def chunk_start(table: RankTable, chunk: tl.tensor) -> tl.tensor:
    return tl.load(chunk_starts(table) + chunk).to(table.chunks.dtype)


@triton.jit
def total_hits(table: RankTable) -> tl.tensor:
    return chunk_start(table, table.chunks)


@triton.jit
def ranks_in_tile(tile: Tile, table: RankTable, strides: Strides, VECTOR: tl.constexpr) -> tl.tuple:
    """Look up `rank_of` a tile's positions, with one load for each vector where it can."""
    COLUMNS: tl.constexpr = tile.column.shape[0]
    if len(strides.rows) == 0 and len(strides.column) > 0 and COLUMNS >= ENTRY_BITS:
        # The columns are the whole mask, so they lie in one chunk.
        entries = table.entries + (tile.first_column >> ENTRY_SHIFT)
        steps = tl.arange(0, COLUMNS // VECTOR)[:, None] * VECTOR
        # Bit by bit, the compiler sees that a thread's loads differ by constants: one address.
        for level in tl.static_range(ENTRY_SHIFT, CHUNK_SHIFT):
            entries += (steps & 1 << level) >> ENTRY_SHIFT
        entry = tl.broadcast_to(tl.load(entries), [COLUMNS // VECTOR, VECTOR])
        hit, rank = rank_in_entry(tl.reshape(entry, [COLUMNS, 1]), tl.arange(0, COLUMNS)[:, None])
        rank += chunk_start(table, tile.first_column >> CHUNK_SHIFT)
        hit &= in_bounds(tile) if VECTOR > 1 else tile.row_in_bounds  # no hit is past the end
    else:
        hit, rank = rank_of(table, offsets(tile, strides), offsets_in_bounds(tile, strides))
        hit &= in_bounds(tile)
    return hit, rank


@triton.jit
def rank_in_entry(entry: tl.tensor, position: tl.tensor) -> tl.tuple:
    """Tell whether `position` is a hit, and count the hits before it within its chunk."""
    bit = 1 << (position & (ENTRY_BITS - 1)).to(tl.int32)
    return (entry & bit) != 0, (entry >> ENTRY_BITS) + intrinsics.popcount(entry & (bit - 1))


@triton.jit
def rank_of(table: RankTable, position: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """Tell whether `position` is a hit, and count the hits before it. No hit if not `wanted`."""
    entry = tl.load(table.entries + (position >> ENTRY_SHIFT), mask=wanted, other=0)
    hit, rank = rank_in_entry(entry, position)
    start = tl.load(chunk_starts(table) + (position >> CHUNK_SHIFT), mask=wanted)
    return hit, start.to(table.chunks.dtype) + rank


@triton.jit
def count_hits(
    table: RankTable,
    out: tl.tensor,
    length: tl.tensor,
    part_length: tl.tensor,
    scale: tl.tensor,
    row_length: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Store the hits of each equal part of the mask, times `scale`.

    With a `row_length`, `out` has rows instead: the hits before each of its parts, and then all.
    """
    part = own_block(length, BLOCK)
    wanted = part < length
    if row_length is None:
        first, last = part, part + 1
    else:
        row = part // row_length
        first, last = row * (row_length - 1), part - row
    _, before = rank_of(table, first * part_length, wanted)
    _, through = rank_of(table, last * part_length, wanted)
    tl.store(out + part, (through - before) * scale, mask=wanted)
