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
    Table,
    chunk_start,
    rank_of,
)
from maskops._kernels.tiles import Extent, divide, dot, unravel


class Batches(NamedTuple):
    """Equal runs of the mask, each with rows of its own in the result."""

    length: Extent
    places: tl.tensor


@triton.jit
def select_sparse(
    table: Table,
    x: tl.tensor,
    extents: tl.tuple,
    strides: tl.tuple,
    width: Extent,
    out: tl.tensor,
    limit: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """With a `width`, each hit is a row of that many words."""
    first, start, hits = _list_hits(table, limit)
    words, done = hits, 0
    if len(width) > 0:
        start, words = start * width.size, hits * width.size
    while done < words:
        word = done + tl.arange(0, BLOCK)
        if len(width) > 0:
            rank, column = divide(word.to(first.dtype), width)
            position = _position(first, rank.to(tl.int32)) * width.size + column
        else:
            position = _position(first, word)
        values = tl.load(x + dot(unravel(position, extents), strides), mask=word < words)
        tl.store(out + start + word, values, mask=word < words)
        done += BLOCK


@triton.jit
def nonzero(
    table: Table,
    extents: tl.tuple,
    batches: Batches,
    outs: tl.tuple,
    limit: tl.tensor,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One coordinate to each of `outs`; or all as a row of the only one, by LANES to a hit."""
    first, start, hits = _list_hits(table, limit)
    done = 0
    while done < hits:
        lane = tl.arange(0, BLOCK) % LANES
        rank = done + tl.arange(0, BLOCK) // LANES
        position, row, wanted = _position(first, rank), start + rank, rank < hits
        if len(batches) > 0:
            batch, position = divide(position, batches.length)
            row -= rank_of(table, batch * batches.length.size, wanted)[1]
            wanted &= row < batches.places
            row += batch * batches.places
        coordinates = unravel(position, extents)
        if LANES == 1:
            for axis in tl.static_range(len(coordinates)):
                tl.store(outs[axis] + row, coordinates[axis], mask=wanted)
        else:
            own = coordinates[0]
            for axis in tl.static_range(1, len(coordinates)):
                own = tl.where(lane == axis, coordinates[axis], own)
            wanted &= lane < len(coordinates)
            tl.store(outs[0] + (row * len(coordinates) + lane), own, mask=wanted)
        done += BLOCK // LANES


@triton.jit
def _list_hits(table: Table, limit: tl.tensor) -> tl.tuple:
    """This chunk's first position and first rank, and how many of its hits rank below `limit`."""
    chunk, number = tl.program_id(0).to(table.chunks.dtype), tl.arange(0, CHUNK_ENTRIES)
    entry = tl.load(table.entries + chunk * CHUNK_ENTRIES + number)
    start = chunk_start(table, chunk)
    end = tl.minimum(chunk_start(table, chunk + 1), limit)
    rank, bits = entry >> ENTRY_BITS, entry & (2**ENTRY_BITS - 1)
    rounds = tl.max(intrinsics.popcount(bits), 0)
    while rounds > 0:
        position = number * ENTRY_BITS + intrinsics.popcount(~bits & (bits - 1))
        scratchpad.put(rank, position.to(tl.uint16), bits != 0, CHUNK_BITS)
        rank, bits, rounds = rank + 1, bits & (bits - 1), rounds - 1
    tl.debug_barrier()
    return chunk * CHUNK_BITS, start, tl.maximum(end - start, 0).to(tl.int32)


@triton.jit
def _position(first: tl.tensor, rank: tl.tensor) -> tl.tensor:
    """Undefined past the last hit."""
    return first + scratchpad.get(rank & (CHUNK_BITS - 1), tl.uint16, CHUNK_BITS).to(tl.int32)
