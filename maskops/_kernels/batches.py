"""Compact short batches in one pass. A batch's rank table never leaves its program."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import intrinsics, shared
from maskops._kernels.pack import Items, bits_of_bytes, strided_bits
from maskops._kernels.positions import dot, unravel
from maskops._kernels.ranks import ENTRY_BITS, ENTRY_SHIFT


class Column(NamedTuple):
    """A leaf that has one word for each element of the mask."""

    x: tl.tensor
    extents: tl.tuple
    strides: tl.tuple
    fill_value: tl.tensor  # or a pointer to it
    out: tl.tensor


@triton.jit
def select_batches(
    mask: Items,
    batches: tl.tensor,
    batch_length: tl.tensor,
    columns: tl.tuple,
    size: tl.tensor,
    counts: tl.tensor,
    sharers: tl.tensor,
    WHOLE_VECTORS: tl.constexpr,
    LEVELS: tl.constexpr,
    BATCHES: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Select `size` items from each batch, with a lane to find the hit for each.

    A batch has up to 2**LEVELS entries.
    `sharers` programs each build the same table, and take turns at the results.
    WHOLE_VECTORS: the mask is contiguous bytes, and each batch starts on a 16-byte boundary.
    """
    group, turn = tl.program_id(0) // sharers, tl.program_id(0) % sharers
    batch = group.to(batches.dtype) * BATCHES + tl.arange(0, BATCHES)[:, None]
    in_bounds = batch < batches
    start = batch * batch_length
    end = tl.where(in_bounds, start + batch_length, 0)
    entry_starts = start + tl.arange(0, 2**LEVELS)[None, :] * ENTRY_BITS
    if WHOLE_VECTORS:
        bits = _vector_bits(mask, entry_starts, end)
    else:
        bits = strided_bits(mask, entry_starts, end)
    hits = intrinsics.popcount(bits)
    entries = (tl.cumsum(hits, 1) - hits) << ENTRY_BITS | bits
    count = tl.sum(hits, 1, keep_dims=True)
    if counts is not None:
        tl.store(counts + batch, count, mask=in_bounds & (turn == 0))

    if BATCHES == 1:
        shared.put(tl.arange(0, 2**LEVELS)[None, :], entries, True, 2**LEVELS)
        tl.debug_barrier()

    done = (turn * LANES).to(tl.int32)
    while done < size:
        rank = tl.broadcast_to(done + tl.arange(0, LANES)[None, :], [BATCHES, LANES])
        # Entries sort by their counts, so this finds the last one whose count is at most `rank`.
        found = tl.zeros_like(rank)
        for level in tl.static_range(LEVELS - 1, -1, -1):
            below = _look_up(entries, found + (1 << level)) < (rank + 1) << ENTRY_BITS
            found = tl.where(below, found + (1 << level), found)
        position = start + found * ENTRY_BITS + _bit_of(_look_up(entries, found), rank)
        wanted = in_bounds & (rank < size)
        values = ()  # type: tuple[tl.tensor, ...]
        for i in tl.static_range(len(columns)):  # a store would hold up the loads behind it
            values += (_read(columns[i], position, rank < count, wanted),)
        for i in tl.static_range(len(columns)):
            tl.store(columns[i].out + (batch * size + rank), values[i], mask=wanted)
        done += tl.cast(sharers * LANES, tl.int32)


@triton.jit
def _look_up(entries: tl.tensor, index: tl.tensor) -> tl.tensor:
    """Read entries by index. Triton gathers within a warp, and a lone batch spans several."""
    if entries.shape[0] == 1:
        found = shared.get(index, tl.int32, entries.shape[1])
    else:
        found = tl.gather(entries, index, 1)
    return found


@triton.jit
def _bit_of(entry: tl.tensor, rank: tl.tensor) -> tl.tensor:
    """Find which of the entry's bits is the hit that has `rank` within the batch."""
    rank -= entry >> ENTRY_BITS
    bit = tl.zeros_like(rank)
    for level in tl.static_range(ENTRY_SHIFT - 1, -1, -1):
        below = intrinsics.popcount(entry & ~(-1 << (bit + (1 << level)))) <= rank
        bit = tl.where(below, bit + (1 << level), bit)
    return bit


@triton.jit
def _read(column: Column, position: tl.tensor, is_hit: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    if column.fill_value.dtype.is_ptr():
        padding = tl.load(column.fill_value)
    else:
        padding = column.fill_value
    offset = dot(unravel(position, column.extents), column.strides)
    return tl.where(is_hit, tl.load(column.x + offset, mask=wanted & is_hit), padding)


@triton.jit
def _vector_bits(mask: Items, entry_starts: tl.tensor, end: tl.tensor) -> tl.tensor:
    quad = tl.arange(0, 4)[None, None, :]
    base = tl.multiple_of(mask.base.to(tl.pointer_type(tl.uint32)), 16)
    offset = (entry_starts // ENTRY_BITS)[:, :, None] * 4 + quad
    words = tl.load(base + offset, mask=(entry_starts < end)[:, :, None], other=0)
    return tl.sum(bits_of_bytes(words) << (4 * quad), 2)
