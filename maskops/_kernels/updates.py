"""Updates that go straight to their targets: plainly where none repeats, and else by atomics."""

import triton
import triton.language as tl

from maskops._kernels.codecs import Codec, decode, encode, encode_update, same_bits
from maskops._kernels.indices import Key, check_all, count_votes, locate, resolve
from maskops._kernels.tiles import (
    Operand,
    Space,
    Strides,
    Tile,
    in_bounds,
    offsets,
    own_tile,
    read,
    tile_at,
    whole_tile,
    write,
)


@triton.jit
def combine(left: tl.tensor, right: tl.tensor, OPERATION: tl.constexpr) -> tl.tensor:
    if OPERATION == "add":
        result = left + right
    elif OPERATION == "multiply":
        result = left * right
    elif OPERATION == "min":
        result = tl.minimum(left, right)
    else:
        result = tl.maximum(left, right)
    return result


@triton.jit
def combine_pairs(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tuple:
    """(a + bi) times (c + di). A complex sum is just two real ones."""
    return a * c - b * d, a * d + b * c


@triton.jit
def apply(
    space: Space, key: Key, values: Operand, out: Operand, codec: Codec, REDUCE: tl.constexpr
) -> None:
    """Set or reduce. No target repeats, or all that do are set to the same value."""
    tile = own_tile(space)
    offset, active = locate(tile, key)
    offset, active = tl.broadcast(offset + offsets(tile, out.strides), active)
    bits = read(tile, values)
    if REDUCE:
        stored = tl.load(out.base + offset, mask=active)
        before = encode(stored, codec)
        after = combine(before, encode_update(bits, codec), codec.OPERATION)
        bits = decode(after, codec, out.base.dtype.element_ty)
        bits = tl.where(same_bits(after, before), stored, bits)  # as in `decode_all`
    tl.store(out.base + offset, bits, mask=active)


@triton.jit
def accumulate(
    space: Space,
    key: Key,
    values: Operand,
    sums: Operand,
    replica_mask: tl.tensor,
    replica_step: tl.tensor,
    identity: tl.tensor,
    codec: Codec,
    BY_ROW: tl.constexpr,
    SAMPLE_COLUMNS: tl.constexpr,
    SAMPLE_ROWS: tl.constexpr,
) -> None:
    """Reduce into one of several replicas of `sums`. BY_ROW: no index varies along the columns.

    Atomics on one address run one at a time. Replicas spread a small table's load, and a target
    that is common in a sample of the tile is reduced here and gets a single atomic.
    """
    tile = own_tile(space)
    base = sums.base + (tl.program_id(0) & replica_mask) * replica_step
    work = encode_update(read(tile, values, ONCE=True), codec)  # so that `sums` stays in the L2
    offset, active = locate(tile, key)
    target, along_row = _split_offset(tile, offset, sums, BY_ROW)

    sample = tile_at(
        space, tl.program_id(0), tl.arange(0, SAMPLE_COLUMNS), tl.arange(0, SAMPLE_ROWS)
    )
    common, votes = _commonest_target(sample, key, sums, BY_ROW)
    if votes > 1 + SAMPLE_COLUMNS * SAMPLE_ROWS // 16:
        joined = active & (target == common)
        parts = tl.where(joined, work, identity.to(codec.WORK, bitcast=True))
        total, some = (
            reduce(parts, 1, codec.OPERATION),
            tl.max(joined.to(tl.int32), 1, keep_dims=True),
        )
        if not BY_ROW:
            total, some = reduce(total, 0, codec.OPERATION), tl.max(some, 0, keep_dims=True)
        _atomic(base, common + along_row, total, some != 0, codec.OPERATION)
        active &= ~joined
    _atomic(base, target + along_row, work, active, codec.OPERATION)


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
    codec: Codec,
    BLOCK: tl.constexpr,
) -> None:
    """A small reduction in one launch. A program copies a block of x, and adds what falls in it.

    `x` may be one word's bits. If the key has a report, an extra first program checks the indices.
    """
    block = tl.program_id(0)
    if len(key.report) > 0:
        if block == 0:
            check_all(space, tiles, key)
            return
        block -= 1
    first = block * BLOCK
    item = first + tl.arange(0, BLOCK)
    if x.dtype.is_ptr():
        kept = tl.load(x + item, mask=item < length)
    else:
        kept = x.to(out.dtype.element_ty, bitcast=True)
    tl.store(out + item, kept, mask=item < length)
    tl.debug_barrier()
    number = 0
    while number < tiles:
        tile = whole_tile(space, number)
        offset, active, _ = resolve(tile, key)
        offset += window_start + offsets(tile, window)
        active &= (offset >= first) & (offset < first + BLOCK)
        _atomic(out, offset, encode_update(read(tile, values), codec), active, codec.OPERATION)
        number += 1


@triton.jit
def encode_all(space: Space, x: Operand, sums: Operand, codec: Codec) -> None:
    tile = own_tile(space)
    write(tile, sums, encode(read(tile, x), codec), in_bounds(tile))


@triton.jit
def decode_all(space: Space, x: Operand, sums: Operand, out: Operand, codec: Codec) -> None:
    """What did not change keeps x's bits: decoding would lose a NaN's payload."""
    tile = own_tile(space)
    bits, work = read(tile, x), read(tile, sums)
    decoded = decode(work, codec, out.base.dtype.element_ty)
    write(tile, out, tl.where(same_bits(work, encode(bits, codec)), bits, decoded), in_bounds(tile))


@triton.jit
def reduce(parts: tl.tensor, AXIS: tl.constexpr, OPERATION: tl.constexpr) -> tl.tensor:
    if OPERATION == "add":
        total = tl.sum(parts, AXIS, keep_dims=True)
    elif OPERATION == "min":
        total = tl.min(parts, AXIS, keep_dims=True)
    else:
        total = tl.max(parts, AXIS, keep_dims=True)
    return total


@triton.jit
def _atomic(
    base: tl.tensor, offset: tl.tensor, work: tl.tensor, active: tl.tensor, OPERATION: tl.constexpr
) -> None:
    offset, active = tl.broadcast(offset, active)
    if OPERATION == "add":
        tl.atomic_add(base + offset, work, mask=active, sem="relaxed")
    elif OPERATION == "min":
        tl.atomic_min(base + offset, work, mask=active, sem="relaxed")
    else:
        tl.atomic_max(base + offset, work, mask=active, sem="relaxed")


@triton.jit
def _split_offset(tile: Tile, offset: tl.tensor, sums: Operand, BY_ROW: tl.constexpr) -> tl.tuple:
    """The part of an offset that tells targets apart, and the part within a target's row."""
    along_row = tl.zeros([1, 1], offset.dtype)
    if BY_ROW:
        for i in tl.static_range(len(sums.strides.rows)):
            offset += (
                tile.row_coordinates[sums.strides.rows[i].COORDINATE] * sums.strides.rows[i].step
            )
        along_row = tile.column * sums.strides.column[0]
    else:
        offset += offsets(tile, sums.strides)
    return offset, along_row


@triton.jit
def _commonest_target(sample: Tile, key: Key, sums: Operand, BY_ROW: tl.constexpr) -> tl.tuple:
    offset, active, _ = resolve(sample, key)
    target, votes = count_votes(_split_offset(sample, offset, sums, BY_ROW)[0], active)
    most = tl.max(votes, 0)
    common = tl.max(tl.where(votes == most, target, tl.min(target, 0)), 0)
    return common, most
