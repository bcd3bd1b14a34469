"""Kernels that give each lane one hit, so that their cost follows the output and not the mask.

A program first lists the positions of its chunk's hits in the scratchpad.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import intrinsics, scratchpad
from maskops._kernels.ranks import (
    CHUNK_BITS,
    CHUNK_ENTRIES,
    ENTRY_BITS,
    ENTRY_SHIFT,
    Table,
    chunk_start,
    rank_in_entry,
    rank_of,
)
from maskops._kernels.tiles import STREAMED, Extent, divide, dot, unravel

FEW_HITS = tl.constexpr(1024)  # in a chunk; these are quicker one to a lane, even if narrow


class Batches(NamedTuple):
    """Equal runs of the mask, each with rows of its own in the result."""

    length: Extent
    places: tl.tensor


@triton.jit
def select_by_hit(
    table: Table,
    x: tl.tensor,
    extents: tl.tuple,
    strides: tl.tuple,
    width: Extent,
    parts: Extent,
    out: tl.tensor,
    limit: tl.tensor,
    narrow_items: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """With a `width`, each hit is a row of that many words, and `parts` programs share a chunk.

    Given its number of `narrow_items`, x is dense and aligned, and `out` aligned.
    """
    chunk = tl.program_id(0).to(table.chunks.dtype)
    if len(width) > 0:
        chunk, part = divide(chunk, parts)
    start, hits = _count_hits(table, chunk, limit)
    if narrow_items is not None:
        if (hits > FEW_HITS) & ((chunk + 1) * CHUNK_BITS <= narrow_items):
            _move_in_words(table, chunk, x + chunk * CHUNK_BITS, out, start, hits, BLOCK)
            return
    done, words, step = 0, hits, BLOCK
    if len(width) > 0:
        done, words, step = part * BLOCK, hits * width.size, parts.size * BLOCK
        start *= width.size
        if done >= words:
            return
    _list_hits(table, chunk)
    while done < words:
        word = done + tl.arange(0, BLOCK)
        if len(width) > 0:
            rank, column = divide(word, width)
            position = _position(chunk, rank.to(tl.int32)) * width.size + column
        else:
            position = _position(chunk, word)
        offset = dot(unravel(position, extents), strides)
        values = tl.load(x + offset, mask=word < words, eviction_policy=STREAMED)
        tl.store(out + (start + word), values, mask=word < words, eviction_policy=STREAMED)
        done += step


@triton.jit
def nonzero(
    table: Table,
    steps: tl.tuple,
    batches: Batches,
    outs: tl.tuple,
    limit: tl.tensor,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One coordinate to each of `outs`; or all as a row of the only one, by LANES to a hit.

    `steps` has an Extent for each axis but the last: the positions in one of its steps.
    """
    chunk = tl.program_id(0).to(table.chunks.dtype)
    start, hits = _count_hits(table, chunk, limit)
    _list_hits(table, chunk)
    done = 0
    while done < hits:
        lane = tl.arange(0, BLOCK) % LANES
        rank = done + tl.arange(0, BLOCK) // LANES
        position, row, wanted = _position(chunk, rank), start + rank, rank < hits
        if BLOCK % LANES != 0:
            wanted &= tl.arange(0, BLOCK) < BLOCK // LANES * LANES
        if len(batches) > 0:
            batch, position = divide(position, batches.length)
            row -= rank_of(table, batch * batches.length.size, wanted)[1]
            wanted &= row < batches.places
            row += batch * batches.places
        if LANES == 1:
            for axis in tl.static_range(len(steps)):
                coordinate, position = divide(position, steps[axis])
                tl.store(outs[axis] + row, coordinate, mask=wanted, eviction_policy=STREAMED)
            tl.store(outs[len(steps)] + row, position, mask=wanted, eviction_policy=STREAMED)
        else:
            rest = tl.where(lane == 0, position, divide(position, _pick(steps, lane - 1))[1])
            own = tl.where(lane == len(steps), rest, divide(rest, _pick(steps, lane))[0])
            tl.store(outs[0] + (row * LANES + lane), own, mask=wanted, eviction_policy=STREAMED)
        done += BLOCK // LANES


@triton.jit
def _pick(extents: tl.tuple, number: tl.tensor) -> Extent:
    size, multiplier, shift = extents[0]
    for i in tl.static_range(1, len(extents)):
        size = tl.where(number == i, extents[i].size, size)
        multiplier = tl.where(number == i, extents[i].multiplier, multiplier)
        shift = tl.where(number == i, extents[i].shift, shift)
    return Extent(size, multiplier, shift)


@triton.jit
def _move_in_words(
    table: Table,
    chunk: tl.tensor,
    x: tl.tensor,
    out: tl.tensor,
    start: tl.tensor,
    hits: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Compact a chunk of narrow items in the scratchpad, so that loads and stores are wide."""
    ITEM: tl.constexpr = x.dtype.element_ty
    WORD: tl.constexpr = 64 // ITEM.primitive_bitwidth
    CELLS: tl.constexpr = CHUNK_BITS + WORD
    vector, lead = tl.arange(0, CHUNK_BITS // 2 // WORD), (start % WORD).to(tl.int32)
    first, given = vector * 2 * WORD, x.to(tl.pointer_type(tl.int64))
    entry = tl.load(table.entries + chunk * CHUNK_ENTRIES + (first >> ENTRY_SHIFT))
    bits = (entry >> first % ENTRY_BITS) & (4**WORD - 1)
    vectors = tl.load(given + (2 * vector[:, None] + tl.arange(0, 2)), mask=bits[:, None] != 0)
    scratchpad.put_hits(lead + rank_in_entry(entry, first)[1], vectors, bits, ITEM, CELLS)
    tl.debug_barrier()

    out, end = out + (start - lead), lead + hits
    done = tl.minimum(lead, 1)
    while done < end // WORD:
        word = done + tl.arange(0, BLOCK // 2)
        words = scratchpad.get(tl.minimum(word, end // WORD), tl.int64, CELLS // WORD)
        tl.store(out.to(tl.pointer_type(tl.int64)) + word, words, mask=word < end // WORD)
        done += BLOCK // 2
    item = tl.arange(0, 2 * WORD)
    edge = tl.where(item < WORD, lead + item, end - 2 * WORD + item)  # shared with other chunks
    tl.store(out + edge, scratchpad.get(edge, ITEM, CELLS))


@triton.jit
def _count_hits(table: Table, chunk: tl.tensor, limit: tl.tensor) -> tl.tuple:
    """The chunk's first rank, and how many of its hits rank below `limit`."""
    start, end = chunk_start(table, chunk), tl.minimum(chunk_start(table, chunk + 1), limit)
    return start, tl.maximum(end - start, 0).to(tl.int32)


@triton.jit
def _list_hits(table: Table, chunk: tl.tensor) -> None:
    number = tl.arange(0, CHUNK_ENTRIES)
    entry = tl.load(table.entries + chunk * CHUNK_ENTRIES + number)
    rank, bits = entry >> ENTRY_BITS, entry & (2**ENTRY_BITS - 1)
    rounds = tl.max(intrinsics.popcount(bits), 0)
    while rounds > 0:
        position = number * ENTRY_BITS + intrinsics.popcount(~bits & (bits - 1))
        scratchpad.put(rank, position.to(tl.uint16), bits != 0, CHUNK_BITS)
        rank, bits, rounds = rank + 1, bits & (bits - 1), rounds - 1
    tl.debug_barrier()


@triton.jit
def _position(chunk: tl.tensor, rank: tl.tensor) -> tl.tensor:
    """Undefined past the last hit."""
    within = scratchpad.get(rank & (CHUNK_BITS - 1), tl.uint16, CHUNK_BITS)
    return chunk * CHUNK_BITS + within.to(tl.int32)
