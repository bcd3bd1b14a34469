"""Reduce updates into an accumulator, with atomics."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.bands import Bands, visit_in_bands
from maskops._kernels.codecs import Codec, encode_update, reduce, same_bits
from maskops._kernels.indices import Key, check_all, locate_target, read_updates, resolve
from maskops._kernels.repeats import merge_items, merge_rows
from maskops._kernels.subnormals import add_float32
from maskops._kernels.terms import Terms, form_terms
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
from maskops._kernels.words import Tail, multiply, reduce_in_words


class Sums(NamedTuple):
    """An accumulator. Replicas spread a small one's load over the L2."""

    items: Operand
    tail: Tail | tl.tuple
    replica_mask: tl.tensor
    replica_step: tl.tensor
    OPERATION: tl.constexpr
    BY_ROW: tl.constexpr  # the columns of a tile's row all share one fate


@triton.jit
def accumulate(space: Space, key: Key, bands: Bands, terms: Terms, sums: Sums) -> None:
    """`bands` are of offsets in `sums`, and serve updates of single items."""
    if len(bands) > 0:
        visit_in_bands(space, key, bands, sums.items.strides, _in_band, (space, key, terms, sums))
    else:
        tile = own_tile(space)
        bits = read_updates(tile, key, terms.given)  # before the indices, which a band cannot do
        offset, active = locate_target(tile, key, sums.items.strides)
        _accumulate(tile, offset, active, space, key, terms, sums, bits)


@triton.jit
def _in_band(
    tile: Tile,
    offset: tl.tensor,
    active: tl.tensor,
    space: Space,
    key: Key,
    terms: Terms,
    sums: Sums,
) -> None:
    _accumulate(tile, offset, active, space, key, terms, sums, read_updates(tile, key, terms.given))


@triton.jit
def _accumulate(
    tile: Tile,
    offset: tl.tensor,
    active: tl.tensor,
    space: Space,
    key: Key,
    terms: Terms,
    sums: Sums,
    bits: tl.tensor,
) -> None:
    ITEM: tl.constexpr = sums.items.base.dtype.element_ty
    NARROW: tl.constexpr = ITEM.primitive_bitwidth < 32
    work, active = form_terms(tile, terms, encode_update(bits, terms.codec), offset, active)
    work = tl.broadcast_to(work if NARROW else work.to(ITEM), [space.COLUMNS, space.ROWS])
    if sums.BY_ROW:
        edge = tile_at(space, tl.program_id(0), tl.arange(0, 1), tl.arange(0, space.ROWS))
        target, is_active, _ = resolve(edge, key)
        target += offsets(edge, sums.items.strides)
        work, remains = merge_rows(target, is_active, work, sums.OPERATION)
        active &= remains
    else:
        work, active = merge_items(offset, work, active, sums.OPERATION)
    base = sums.items.base + (tl.program_id(0) & sums.replica_mask) * sums.replica_step
    if NARROW:
        reduce_in_words(base + offset, sums.tail, work, active, sums.OPERATION)
    else:
        _atomic(base, offset, work, active, sums.OPERATION, space.VECTOR)


@triton.jit
def fold(
    replicas: tl.tensor,
    count: tl.tensor,
    step: tl.tensor,
    sums: tl.tensor,
    length: tl.tensor,
    identity: tl.tensor,
    OPERATION: tl.constexpr,
    REPLICAS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Reduce `count` replicas into `sums`. A program takes BLOCK items of REPLICAS of them."""
    blocks = tl.cdiv(length, BLOCK)
    item = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)[:, None]
    replica = tl.program_id(0) // blocks * REPLICAS + tl.arange(0, REPLICAS)[None, :]
    nothing = identity.to(sums.dtype.element_ty, bitcast=True)
    present = (item < length) & (replica < count)
    parts = tl.load(replicas + (item + replica * step), mask=present, other=nothing)
    total = reduce(parts, 1, OPERATION)
    _atomic(sums, item, total, (item < length) & ~same_bits(total, identity), OPERATION)


@triton.jit
def copy_and_accumulate(
    space: Space,
    tiles: tl.tensor,
    key: Key,
    values: Operand,
    window: Strides,
    window_start: tl.tensor,
    x: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    share: tl.tensor,
    codec: Codec,
    BLOCK: tl.constexpr,
) -> None:
    """A small reduction in one launch. A program copies its share of x, and adds what falls in it.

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
        work = encode_update(read_updates(tile, key, values), codec)
        _atomic(out, offset, work, active, codec.OPERATION)
        number += 1


@triton.jit
def _atomic(
    base: tl.tensor,
    offset: tl.tensor,
    work: tl.tensor,
    active: tl.tensor,
    OPERATION: tl.constexpr,
    VECTOR: tl.constexpr = 1,
) -> None:
    offset, active = tl.broadcast(offset, active)
    if OPERATION == "add" and base.dtype.element_ty == tl.float32:
        add_float32(base + offset, work, active, VECTOR)
    elif OPERATION == "add":
        tl.atomic_add(base + offset, work, mask=active, sem="relaxed")
    elif OPERATION == "min":
        tl.atomic_min(base + offset, work, mask=active, sem="relaxed")
    elif OPERATION == "max":
        tl.atomic_max(base + offset, work, mask=active, sem="relaxed")
    else:
        multiply(base + offset, work, active, work.dtype.primitive_bitwidth)
