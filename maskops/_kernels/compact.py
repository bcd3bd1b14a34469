"""Move items between an array and its compact form, one tile of the array to a program."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.expressions import fetch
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
    own_tile,
    read,
    read_vectors,
    read_where,
    visit_own_tile,
    write,
)


class Compact(NamedTuple):
    """The compact side. A position's offset is (repeat * length + rank) * step + within."""

    table: RankTable
    position: Strides  # in the mask
    batch_start: Strides | tl.tuple  # where ranks count from; empty for the mask's start
    repeat: Strides | tl.tuple  # empty if there is only one
    within: Operand
    step: tl.tensor
    limit: tl.tensor  # bounds the whole offset if FLAT, else the rank
    FLAT: tl.constexpr


class SelectedLeaf(NamedTuple):
    """A leaf of `select_leaves`, with dense rows of `width` words."""

    x: tl.tensor
    out: tl.tensor
    width: tl.tensor
    limit: tl.tensor  # the words in `out`
    fill_value: tl.tensor


@triton.jit
def select(space: Space, x: Operand, compact: Compact, SKIP_MISSES: tl.constexpr) -> None:
    """Store each item of x that lies under a hit at its rank."""
    tile = own_tile(space)
    if not SKIP_MISSES:
        values = read(tile, x)
    hit, offset = _locate(tile, compact, space.VECTOR)
    if SKIP_MISSES:
        values = read_where(tile, x, hit)
    tl.store(compact.within.base + offset, values, mask=hit)


@triton.jit
def select_leaves(
    table: RankTable, rows: tl.tensor, leaves: tl.tuple, PADS: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Select the rows of several arrays. The programs take one leaf after another."""
    block = tl.program_id(0)
    for i in tl.static_range(len(leaves)):
        blocks = tl.cdiv(tl.maximum(rows * leaves[i].width, leaves[i].limit), BLOCK)
        if (block >= 0) & (block < blocks):
            word = block * BLOCK + tl.arange(0, BLOCK)
            _select_words(table, rows, leaves[i], word)
            if PADS:
                is_padding = (word >= total_hits(table) * leaves[i].width) & (
                    word < leaves[i].limit
                )
                tl.store(leaves[i].out + word, leaves[i].fill_value, mask=is_padding)
        block -= blocks


@triton.jit
def _select_words(table: RankTable, rows: tl.tensor, leaf: SelectedLeaf, word: tl.tensor) -> None:
    row = (word.to(tl.uint32) // leaf.width.to(tl.uint32)).to(tl.int32)
    values = fetch(leaf.x, word, row < rows)
    hit, rank = rank_of(table, row, row < rows)
    destination = word - (row - rank) * leaf.width
    tl.store(leaf.out + destination, values, mask=hit & (destination < leaf.limit))


@triton.jit
def scatter(
    space: Space,
    x: Operand,
    compact: Compact,
    source_extents: tl.tuple,
    source_strides: tl.tuple,
    out: Operand,
    SKIP_HITS: tl.constexpr,
) -> None:
    """Copy x, with the compact side's items under the hits."""
    visit_own_tile(space, _scatter, (x, compact, source_extents, source_strides, out, SKIP_HITS))


@triton.jit
def _scatter(
    tile: Tile,
    VECTOR: tl.constexpr,
    x: Operand,
    compact: Compact,
    source_extents: tl.tuple,
    source_strides: tl.tuple,
    out: Operand,
    SKIP_HITS: tl.constexpr,
) -> None:
    if not SKIP_HITS:
        kept = read(tile, x)
    hit, offset = _locate(tile, compact, VECTOR)
    if SKIP_HITS and len(compact.position.column) == 0:
        kept = read_where(tile, x, in_bounds(tile) & ~hit)
    elif SKIP_HITS:
        kept = read_vectors(tile, x, ~hit, VECTOR)
    if source_strides is not None:
        offset = dot(unravel(offset, source_extents), source_strides)
    taken = load(compact.within, offset, hit)
    write(tile, out, tl.where(hit, taken, kept), in_bounds(tile))


@triton.jit
def pad(
    space: Space,
    table: RankTable,
    index: Strides,
    batch_start: Strides,
    batch_length: tl.tensor,
    items_per_hit: tl.tensor,
    value: Operand,
    out: Operand,
) -> None:
    """Fill the part of a compact array that no hit reaches. `index` counts along the hits."""
    tile = own_tile(space)
    if len(batch_start) == 0:
        hits = total_hits(table)
    else:
        start = offsets(tile, batch_start)
        guard = offsets_in_bounds(tile, batch_start)
        hits = rank_of(table, start + batch_length, guard)[1] - rank_of(table, start, guard)[1]
    write(
        tile,
        out,
        read(tile, value),
        in_bounds(tile) & (offsets(tile, index) >= hits * items_per_hit),
    )


@triton.jit
def list_ranks(
    space: Space, table: RankTable, batch_start: Strides, fill_value: Operand, out: Operand
) -> None:
    """Write each hit's rank, else `fill_value`. The space is the mask, and `out` is row-major."""
    tile = own_tile(space)
    hit, rank = rank_of(table, offsets(tile, out.strides), offsets_in_bounds(tile, out.strides))
    if len(batch_start) > 0:
        rank -= rank_of(table, offsets(tile, batch_start), offsets_in_bounds(tile, batch_start))[1]
    write(tile, out, tl.where(hit, rank, read(tile, fill_value)), in_bounds(tile))


@triton.jit
def _locate(tile: Tile, compact: Compact, VECTOR: tl.constexpr) -> tl.tuple:
    """Find which positions of the tile have an item on the compact side, and its offset."""
    table = compact.table
    hit, rank = ranks_in_tile(tile, table, compact.position, VECTOR)
    if len(compact.batch_start) > 0:
        start = offsets(tile, compact.batch_start)
        rank -= rank_of(table, start, offsets_in_bounds(tile, compact.batch_start))[1]

    if not compact.FLAT:
        hit &= rank < compact.limit
    if len(compact.repeat) > 0:
        rank += offsets(tile, compact.repeat) * (
            total_hits(table) if compact.FLAT else compact.limit
        )
    offset = rank * compact.step + offsets(tile, compact.within.strides)
    if compact.FLAT:
        hit &= offset < compact.limit
    offset, hit = tl.broadcast(offset, hit)
    return hit, offset
