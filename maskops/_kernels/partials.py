"""Merge several totals of each slot with x: those of private accumulators, or of replicas."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.codecs import Codec, combine_total, reduce


class Partials(NamedTuple):
    """One leaf's totals, as an array [rows, slots]."""

    base: tl.tensor
    identity: tl.tensor  # as bits


class Result(NamedTuple):
    x: tl.tensor  # laid out as `out`, or one word's bits
    partials: Partials
    codec: Codec
    out: tl.tensor


@triton.jit
def merge_partials(
    results: tl.tuple,
    rows: tl.tensor,
    step: tl.tensor,
    slots: tl.tensor,
    LEAVES: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Combine x with up to ROWS of partials. A program takes BLOCK slots of one leaf."""
    blocks = tl.cdiv(slots, BLOCK)
    slot = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)[:, None]
    row = tl.arange(0, ROWS)[None, :]
    for i in tl.static_range(LEAVES):
        if tl.program_id(0) // blocks == i:
            _merge(results[i], slot, slot < slots, row * step, row < rows)


@triton.jit
def identity_of(partials: Partials) -> tl.tensor:
    return partials.identity.to(partials.base.dtype.element_ty, bitcast=True)


@triton.jit
def _merge(
    result: Result, slot: tl.tensor, exists: tl.tensor, row: tl.tensor, has_row: tl.tensor
) -> None:
    nothing = identity_of(result.partials)
    parts = tl.load(result.partials.base + (slot + row), mask=exists & has_row, other=nothing)
    total = reduce(parts, 1, result.codec.OPERATOR)
    if result.x.dtype.is_ptr():
        bits = tl.load(result.x + slot, mask=exists)
    else:
        bits = tl.broadcast_to(result.x, slot.shape)
    bits = combine_total(bits, total, nothing, result.codec)
    tl.store(result.out + slot, bits, mask=exists)
