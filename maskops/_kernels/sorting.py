"""A stable radix sort of targets, four bits to a pass, that carries each target's update number."""

import triton
import triton.language as tl

from maskops._kernels.indices import Key, locate
from maskops._kernels.tiles import Operand, Space, Strides, in_bounds, offsets, own_tile, write

DIGIT_BITS = tl.constexpr(4)
DIGITS = tl.constexpr(1 << DIGIT_BITS.value)


@triton.jit
def list_targets(
    space: Space, key: Key, target_base: Strides, unused: tl.tensor, out: Operand
) -> None:
    """Each update's target; `unused`, which sorts last, for one that takes no part."""
    tile = own_tile(space)
    target, active = locate(tile, key)
    write(tile, out, tl.where(active, target + offsets(tile, target_base), unused), in_bounds(tile))


@triton.jit
def count_digits(
    targets: tl.tensor, length: tl.tensor, shift: tl.tensor, starts: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Counts go one place further on, in digit-major order, which `scan` turns into starts."""
    _, _, digit = _own_digits(targets, length, shift, BLOCK)
    place = tl.arange(0, DIGITS) * tl.num_programs(0) + tl.program_id(0)
    tl.store(starts + 1 + place, tl.histogram(digit, DIGITS))


@triton.jit
def distribute(
    targets: tl.tensor,
    updates: tl.tensor,
    length: tl.tensor,
    shift: tl.tensor,
    starts: tl.tensor,
    out_targets: tl.tensor,
    out_updates: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """One pass. Without `updates`, an update's number is its place."""
    index, target, digit = _own_digits(targets, length, shift, BLOCK)
    # Four digits share each scan, as 16-bit fields of one word.
    field = ((digit & 3) * 16).to(tl.int64)
    rank = tl.zeros([BLOCK], tl.int32)
    for group in tl.static_range(DIGITS // 4):
        member = (digit >> 2) == group
        counts = tl.cumsum(member.to(tl.int64) << field, 0)
        rank = tl.where(member, ((counts >> field) & 0xFFFF).to(tl.int32) - 1, rank)
    place = (
        tl.load(starts + (digit * tl.num_programs(0) + tl.program_id(0))).to(length.dtype) + rank
    )
    update = index if updates is None else tl.load(updates + index, mask=index < length)
    tl.store(out_targets + place, target, mask=index < length)
    tl.store(out_updates + place, update, mask=index < length)


@triton.jit
def _own_digits(
    targets: tl.tensor, length: tl.tensor, shift: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    """Lanes past the end get the highest digit, so they come last and displace nothing."""
    index = tl.program_id(0).to(length.dtype) * BLOCK + tl.arange(0, BLOCK)
    target = tl.load(targets + index, mask=index < length, other=-1)
    return index, target, ((target >> shift) & (DIGITS - 1)).to(tl.int32)
