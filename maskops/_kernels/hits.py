"""Kernels that give each lane one hit, so that their cost follows the output and not the mask.

A program first lists the positions of its chunk's hits in shared memory.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import shared
from maskops._kernels.expressions import fetch
from maskops._kernels.positions import Extent, divide, dot, unravel
from maskops._kernels.ranks import (
    CHUNK_BITS,
    CHUNK_ENTRIES,
    ENTRY_BITS,
    RankTable,
    chunk_start,
    rank_of,
)
from maskops._kernels.tiles import STREAMED


class Batches(NamedTuple):
    """Equal stretches of the mask, each with rows of its own in the result."""

    length: Extent
    rows: tl.tensor


class Slabs(NamedTuple):
    """The positions on the axes before the mask's, each of which has all its hits."""

    count: tl.tensor
    per_program: tl.tensor
    chunks: Extent
    x_words: tl.tensor
    out_words: tl.tensor


@triton.jit
def select_by_hit(
    table: RankTable,
    x: tl.tensor,
    extents: tl.tuple,
    strides: tl.tuple,
    width: Extent,
    parts: Extent,
    slabs: Slabs,
    out: tl.tensor,
    limit: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Copy the items under a chunk's hits, a word of the result to a lane.

    With a `width`, each hit is a row of that many words, and `parts` programs share a chunk.
    """
    chunk = tl.program_id(0).to(table.chunks.dtype)
    if len(width) > 0:
        chunk, part = divide(chunk, parts)
    if len(slabs) > 0:
        group, chunk = divide(chunk, slabs.chunks)
    start, hits = _count_hits(table, chunk, limit)
    done, words, step = 0, hits, BLOCK
    if len(width) > 0:
        done, words, step = part * BLOCK, hits * width.size, parts.size * BLOCK
        start *= width.size
    slab_words = words
    if len(slabs) > 0:
        first_slab = group * slabs.per_program
        words *= tl.minimum(slabs.count - first_slab, slabs.per_program).to(words.dtype)
    if len(width) > 0 and done >= words:
        return
    _list_hits(table, chunk)
    while done < words:
        word = done + tl.arange(0, BLOCK)
        wanted = word < words
        if len(slabs) > 0:
            slab, word = first_slab + word // slab_words, word % slab_words
        if len(width) > 0:
            rank, column = divide(word, width)
            position = _position(chunk, rank.to(tl.int32)) * width.size + column
        else:
            position = _position(chunk, word)
        out_word = start + word
        if len(slabs) > 0:
            position, out_word = position + slab * slabs.x_words, out_word + slab * slabs.out_words
        offset = dot(unravel(position, extents), strides)
        values = fetch(x, offset, wanted, EVICTION=STREAMED)
        tl.store(out + out_word, values, mask=wanted, eviction_policy=STREAMED)
        done += step


@triton.jit
def nonzero(
    table: RankTable,
    steps: tl.tuple,
    batches: Batches,
    outs: tl.tuple,
    limit: tl.tensor,
    origin: tl.tensor | None,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write the coordinates of a chunk's hits.

    Each of `outs` gets one coordinate; or the only one gets all as a row, by LANES to a hit.
    `steps` has an Extent for each axis but the last: the positions in one of its steps. An
    `origin` is the coordinate of a 1-D mask's first element.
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
            wanted &= row < batches.rows
            row += batch * batches.rows
        if LANES == 1:
            for axis in tl.static_range(len(steps)):
                coordinate, position = divide(position, steps[axis])
                tl.store(outs[axis] + row, coordinate, mask=wanted, eviction_policy=STREAMED)
            if origin is not None:
                position = position.to(origin.dtype) + origin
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
def _count_hits(table: RankTable, chunk: tl.tensor, limit: tl.tensor) -> tl.tuple:
    """Give the chunk's first rank, and how many of its hits rank below `limit`."""
    start, end = chunk_start(table, chunk), tl.minimum(chunk_start(table, chunk + 1), limit)
    return start, tl.maximum(end - start, 0).to(tl.int32)


@triton.jit
def _list_hits(table: RankTable, chunk: tl.tensor) -> None:
    """List the positions of the chunk's hits in shared memory.

    Entries are read in pairs, since a warp loops as often as its fullest word has bits.
    """
    number = tl.arange(0, CHUNK_ENTRIES // 2)
    pairs = (table.entries + chunk * CHUNK_ENTRIES).to(tl.pointer_type(tl.int64))
    pair = tl.load(pairs + number, eviction_policy=STREAMED)
    even, odd = pair.to(tl.int32), (pair >> 32).to(tl.int32)
    bits = even & (2**ENTRY_BITS - 1) | odd << ENTRY_BITS
    shared.put_positions(even >> ENTRY_BITS, 2 * number * ENTRY_BITS, bits, CHUNK_BITS)
    tl.debug_barrier()


@triton.jit
def _position(chunk: tl.tensor, rank: tl.tensor) -> tl.tensor:
    """Look up the position of the chunk's hit that has `rank`. Undefined past the last hit."""
    within = shared.get(rank & (CHUNK_BITS - 1), tl.uint16, CHUNK_BITS)
    return chunk * CHUNK_BITS + within.to(tl.int32)
