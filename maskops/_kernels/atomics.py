"""Reduce updates into an accumulator, with atomics."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.blocking import CacheBlocks, visit_in_blocks
from maskops._kernels.codecs import reduce, same_bits
from maskops._kernels.conflicts import merge_items, merge_rows
from maskops._kernels.keys import Key, check_all, locate_target, resolve
from maskops._kernels.subnormals import add_float32
from maskops._kernels.terms import TermSource, form_terms, read_values
from maskops._kernels.tiles import (
    Operand,
    Space,
    Strides,
    Tile,
    offsets,
    own_tile,
    tile_at,
    whole_tile,
)


class Accumulator(NamedTuple):
    """The array in which totals grow. Replicas spread a small one's load over the L2."""

    items: Operand
    replica_mask: tl.tensor
    replica_step: tl.tensor
    OPERATOR: tl.constexpr
    BY_ROW: tl.constexpr  # the columns of a tile's row all share one fate


@triton.jit
def accumulate(
    space: Space, key: Key, blocks: CacheBlocks, terms: TermSource, totals: Accumulator
) -> None:
    """Reduce a tile of updates into `totals`. Cache blocks serve updates of single items only."""
    if len(blocks) > 0:
        visit_in_blocks(
            space, key, blocks, totals.items.strides, _in_block, (space, key, terms, totals)
        )
    else:
        tile = own_tile(space)
        # The values load before the indices here, which they cannot in `_in_block`.
        values = read_values(tile, key, terms)
        offset, active = locate_target(tile, key, totals.items.strides)
        _accumulate(tile, offset, active, space, key, terms, totals, values)


@triton.jit
def _in_block(
    tile: Tile,
    offset: tl.tensor,
    active: tl.tensor,
    space: Space,
    key: Key,
    terms: TermSource,
    totals: Accumulator,
) -> None:
    _accumulate(tile, offset, active, space, key, terms, totals, read_values(tile, key, terms))


@triton.jit
def _accumulate(
    tile: Tile,
    offset: tl.tensor,
    active: tl.tensor,
    space: Space,
    key: Key,
    terms: TermSource,
    totals: Accumulator,
    values: tl.tensor,
) -> None:
    ITEM: tl.constexpr = totals.items.base.dtype.element_ty
    work, active = form_terms(tile, terms, values, offset, active)
    work = tl.broadcast_to(work.to(ITEM), [space.COLUMNS, space.ROWS])
    if totals.BY_ROW:
        edge = tile_at(space, tl.program_id(0), tl.arange(0, 1), tl.arange(0, space.ROWS))
        target, is_active, _ = resolve(edge, key)
        target += offsets(edge, totals.items.strides)
        work, remains = merge_rows(target, is_active, work, totals.OPERATOR)
        active &= remains
    else:
        work, active = merge_items(offset, work, active, totals.OPERATOR)
    base = totals.items.base + (tl.program_id(0) & totals.replica_mask) * totals.replica_step
    _atomic(base, offset, work, active, totals.OPERATOR, space.VECTOR)


@triton.jit
def merge_replicas(
    replicas: tl.tensor,
    count: tl.tensor,
    step: tl.tensor,
    totals: tl.tensor,
    length: tl.tensor,
    identity: tl.tensor,
    OPERATOR: tl.constexpr,
    REPLICAS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Reduce `count` replicas into `totals`. A program takes BLOCK items of REPLICAS of them."""
    across = tl.cdiv(length, BLOCK)
    item = tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)[:, None]
    replica = tl.program_id(0) // across * REPLICAS + tl.arange(0, REPLICAS)[None, :]
    nothing = identity.to(totals.dtype.element_ty, bitcast=True)
    present = (item < length) & (replica < count)
    parts = tl.load(replicas + (item + replica * step), mask=present, other=nothing)
    total = reduce(parts, 1, OPERATOR)
    _atomic(totals, item, total, (item < length) & ~same_bits(total, identity), OPERATOR)


@triton.jit
def copy_and_accumulate(
    space: Space,
    tiles: tl.tensor,
    key: Key,
    terms: TermSource,
    window: Strides,
    window_start: tl.tensor,
    x: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    share: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Do a small reduction in one launch: a program copies its share of x, and reduces into it.

    `x` may be one word's bits. If the key has a report, an extra first program checks the indices.
    """
    block = tl.program_id(0)
    if len(key.report) > 0:
        if block == 0:
            check_all(space, tiles, key)
            return
        block -= 1
    first = block * share
    item, end = first + tl.arange(0, BLOCK), tl.minimum(first + share, length)
    if x.dtype.is_ptr():
        kept = tl.load(x + item, mask=item < end)
    else:
        kept = x.to(out.dtype.element_ty, bitcast=True)
    tl.store(out + item, kept, mask=item < end)
    tl.debug_barrier()
    number = 0
    while number < tiles:
        tile = whole_tile(space, number)
        offset, active, _ = resolve(tile, key)
        offset += window_start + offsets(tile, window)
        active &= (offset >= first) & (offset < end)
        _atomic(out, offset, read_values(tile, key, terms), active, terms.codec.OPERATOR)
        number += 1


@triton.jit
def _atomic(
    base: tl.tensor,
    offset: tl.tensor,
    work: tl.tensor,
    active: tl.tensor,
    OPERATOR: tl.constexpr,
    VECTOR: tl.constexpr = 1,
) -> None:
    offset, active = tl.broadcast(offset, active)
    if OPERATOR == "add" and base.dtype.element_ty == tl.float32:
        add_float32(base + offset, work, active, VECTOR)
    elif OPERATOR == "add":
        tl.atomic_add(base + offset, work, mask=active, sem="relaxed")
    elif OPERATOR == "min":
        tl.atomic_min(base + offset, work, mask=active, sem="relaxed")
    elif OPERATOR == "max":
        tl.atomic_max(base + offset, work, mask=active, sem="relaxed")
    else:
        _multiply(base + offset, work, active)


@triton.jit
def _multiply(items: tl.tensor, factors: tl.tensor, active: tl.tensor) -> None:
    """Multiply integers, for which there is no atomic: take each out, and put back a product.

    Whoever finds another factor in its stead goes on with that one. Unlike a compare-and-swap, no
    round is wasted.
    """
    while tl.max(active.to(tl.int32)) > 0:
        taken = tl.atomic_xchg(items, 1, mask=active, sem="relaxed")
        factors = tl.atomic_xchg(items, factors * taken, mask=active, sem="relaxed")
        active &= factors != 1
