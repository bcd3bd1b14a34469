"""Kernels that give each lane one hit, so that their cost follows the output and not the mask."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.ranks import (
    CHUNK_BITS,
    Table,
    chunk_start,
    position_of,
    rank_of,
    ranks_in_run,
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
    out: tl.tensor,
    limit: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    chunk, start, hits = _own_hits(table, limit)
    done = 0
    while done < hits:
        rank = done + tl.arange(0, BLOCK)
        offset = dot(unravel(position_of(table, chunk, rank), extents), strides)
        tl.store(out + start + rank, tl.load(x + offset, mask=rank < hits), mask=rank < hits)
        done += BLOCK


@triton.jit
def nonzero(
    table: Table,
    extents: tl.tuple,
    batches: Batches,
    outs: tl.tuple,
    limit: tl.tensor,
    DENSE_FROM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A chunk with DENSE_FROM hits or more is quicker with a lane for each position."""
    chunk, start, hits = _own_hits(table, limit)
    done = 0
    if hits < DENSE_FROM:
        while done < hits:
            rank = done + tl.arange(0, BLOCK)
            position = position_of(table, chunk, rank)
            _store_hits(table, position, extents, batches, outs, start + rank, rank < hits)
            done += BLOCK
    else:
        while done < CHUNK_BITS:
            first = chunk * CHUNK_BITS + done
            position = first + tl.arange(0, BLOCK)
            hit, rank = ranks_in_run(table, first, tl.arange(0, BLOCK))
            _store_hits(table, position, extents, batches, outs, start + rank, hit & (rank < hits))
            done += BLOCK


@triton.jit
def _store_hits(
    table: Table,
    position: tl.tensor,
    extents: tl.tuple,
    batches: Batches,
    outs: tl.tuple,
    row: tl.tensor,
    wanted: tl.tensor,
) -> None:
    """One coordinate to each of `outs`, or all as a row if there is only one."""
    if len(batches) > 0:
        batch, position = divide(position, batches.length)
        row -= rank_of(table, batch * batches.length.size, wanted)[1]
        wanted &= row < batches.places
        row += batch * batches.places
    coordinates = unravel(position, extents)
    NDIM: tl.constexpr = len(coordinates)
    if len(outs) == NDIM:
        for axis in tl.static_range(NDIM):
            tl.store(outs[axis] + row, coordinates[axis], mask=wanted)
    elif NDIM % 2 == 0:
        # Pairs fill whole sectors, which halves the traffic to the L2.
        for axis in tl.static_range(0, NDIM, 2):
            pointers = outs[0] + (row[:, None] * NDIM + axis + tl.arange(0, 2)[None, :])
            pair = tl.join(coordinates[axis], coordinates[axis + 1])
            tl.store(pointers, pair, mask=wanted[:, None])
    else:
        for axis in tl.static_range(NDIM):
            tl.store(outs[0] + (row * NDIM + axis), coordinates[axis], mask=wanted)


@triton.jit
def _own_hits(table: Table, limit: tl.tensor) -> tl.tuple:
    """This program's chunk, its first rank, and how many of its hits rank below `limit`."""
    chunk = tl.program_id(0).to(table.chunks.dtype)
    start = chunk_start(table, chunk)
    end = tl.minimum(chunk_start(table, chunk + 1), limit)
    return chunk, start, tl.maximum(end - start, 0).to(tl.int32)
