"""Reduce updates into an accumulator, with atomics."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.blocking import CacheBlocks, visit_in_blocks
from maskops._kernels.conflicts import find_conflicts, merge, merge_rows
from maskops._kernels.keys import Key, check_all, locate_target, resolve
from maskops._kernels.subnormals import add_float32
from maskops._kernels.terms import TermSource, form_terms, read_values
from maskops._kernels.tiles import (
    Space,
    Strides,
    Tile,
    offsets,
    own_tile,
    tile_at,
    whole_tile,
)


class Leaf(NamedTuple):
    terms: TermSource
    totals: tl.tensor  # the accumulator
    OPERATOR: tl.constexpr


class Layout(NamedTuple):
    """What all leaves' accumulators share. Replicas spread a small one's load over the L2."""

    window: Strides
    replica_mask: tl.tensor
    replica_step: tl.tensor
    BY_ROW: tl.constexpr  # the columns of a tile's row all share one fate; for one leaf only
    LEAVES: tl.constexpr


@triton.jit
def accumulate(
    space: Space, key: Key, blocks: CacheBlocks, layout: Layout, leaves: tl.tuple
) -> None:
    """Reduce a tile of updates into each leaf's totals. Cache blocks serve single items only."""
    if len(blocks) > 0:
        visit_in_blocks(space, key, blocks, layout.window, _in_block, (space, key, layout, leaves))
    else:
        tile = own_tile(space)
        # The values load before the indices here, which they cannot in `_in_block`.
        values = _read_leaves(tile, key, layout, leaves)
        offset, active = locate_target(tile, key, layout.window)
        _accumulate(tile, offset, active, space, key, layout, leaves, values)


@triton.jit
def _in_block(
    tile: Tile,
    offset: tl.tensor,
    active: tl.tensor,
    space: Space,
    key: Key,
    layout: Layout,
    leaves: tl.tuple,
) -> None:
    values = _read_leaves(tile, key, layout, leaves)
    _accumulate(tile, offset, active, space, key, layout, leaves, values)


@triton.jit
def _read_leaves(tile: Tile, key: Key, layout: Layout, leaves: tl.tuple) -> tl.tuple:
    values = ()  # type: tuple[tl.tensor, ...]
    for i in tl.static_range(layout.LEAVES):
        values += (read_values(tile, key, leaves[i].terms),)
    return values


@triton.jit
def _accumulate(
    tile: Tile,
    offset: tl.tensor,
    active: tl.tensor,
    space: Space,
    key: Key,
    layout: Layout,
    leaves: tl.tuple,
    values: tl.tuple,
) -> None:
    works = ()  # type: tuple[tl.tensor, ...]
    for i in tl.static_range(layout.LEAVES):
        work, active = form_terms(tile, leaves[i].terms, values[i], offset, active)
        work = work.to(leaves[i].totals.dtype.element_ty)
        works += (tl.broadcast_to(work, [space.COLUMNS, space.ROWS]),)
    if layout.BY_ROW:
        edge = tile_at(space, tl.program_id(0), tl.arange(0, 1), tl.arange(0, space.ROWS))
        target, is_active, _ = resolve(edge, key)
        target += offsets(edge, layout.window)
        work, remains = merge_rows(target, is_active, works[0], leaves[0].OPERATOR)
        _put(layout, leaves[0], offset, work, active & remains, space.VECTOR)
    else:
        conflicts, remains = find_conflicts(offset, active)
        for i in tl.static_range(layout.LEAVES):
            work = merge(works[i], conflicts, leaves[i].OPERATOR)
            _put(layout, leaves[i], offset, work, remains, space.VECTOR)


@triton.jit
def _put(
    layout: Layout,
    leaf: Leaf,
    offset: tl.tensor,
    work: tl.tensor,
    active: tl.tensor,
    VECTOR: tl.constexpr,
) -> None:
    replica = leaf.totals + (tl.program_id(0) & layout.replica_mask) * layout.replica_step
    _atomic(replica, offset, work, active, leaf.OPERATOR, VECTOR)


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
