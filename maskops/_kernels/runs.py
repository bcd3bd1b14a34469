"""Reduce updates that are sorted by target, in an order that depends on the inputs alone.

The updates are cut into runs, and one lane walks each. A target that begins inside a run belongs to
that run, which may update it without atomics. A run's first target may have begun earlier, so its
part is carried to the next level, which has one update for each run. The last level is one run.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.codecs import Codec, combine, combine_pairs, encode_update
from maskops._kernels.tiles import (
    Operand,
    Space,
    Strides,
    dot,
    in_bounds,
    load,
    offsets,
    own_tile,
    unravel,
)


class Rows(NamedTuple):
    """An array seen as numbered rows: `within` addresses a row, and the rest finds it."""

    within: Operand
    extents: tl.tuple
    strides: tl.tuple


@triton.jit
def reduce_runs(
    space: Space,
    run_number: Strides,
    run_length: tl.tensor,
    length: tl.tensor,
    targets: tl.tensor,
    numbers: tl.tensor,
    values: Rows,
    sums: Rows,
    carry_targets: tl.tensor,
    carries: Operand,
    codec: Codec,
    COMPLEX: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """`targets` and their updates' `numbers` are a sort's. Without numbers, they are carries'."""
    tile = own_tile(space)
    run, inside = tl.broadcast(offsets(tile, run_number), in_bounds(tile))
    index = run * run_length
    end = tl.minimum(index + run_length, length)
    target, real, imag = _load_update(tile, values, targets, numbers, index, inside, codec, COMPLEX)
    if len(carries) > 0:
        tl.store(carry_targets + run, target, mask=inside)
    first_target = target

    steps = 0
    while steps < run_length:
        # All are read before any store, which would hold later loads back.
        updates = ()  # type: tuple[tl.tuple, ...]
        for _ in tl.static_range(UNROLL):
            index += 1
            # Past its end a run sees an absent update, which closes its last target.
            wanted = inside & (index < end)
            updates += (
                _load_update(tile, values, targets, numbers, index, wanted, codec, COMPLEX),
            )
        steps += UNROLL
        for step in tl.static_range(UNROLL):
            following, next_real, next_imag = updates[step]
            closed = following != target
            if len(carries) > 0:
                carried = closed & (target == first_target)
                _store(carries.base + offsets(tile, carries.strides), real, imag, carried, COMPLEX)
                owned = closed & ~carried
            else:
                owned = closed
            row = _row_offsets(tile, sums, target)
            old_real, old_imag = _load(sums, row, owned, COMPLEX)
            new_real, new_imag = _combine(old_real, old_imag, real, imag, codec, COMPLEX)
            _store(sums.within.base + row, new_real, new_imag, owned, COMPLEX)

            real, imag = _combine(real, imag, next_real, next_imag, codec, COMPLEX)
            real, imag = tl.where(closed, next_real, real), tl.where(closed, next_imag, imag)
            target = following


@triton.jit
def _row_offsets(tile: tl.tuple, rows: Rows, number: tl.tensor) -> tl.tensor:
    return dot(unravel(number, rows.extents), rows.strides) + offsets(tile, rows.within.strides)


@triton.jit
def _load_update(
    tile: tl.tuple,
    values: Rows,
    targets: tl.tensor,
    numbers: tl.tensor,
    index: tl.tensor,
    wanted: tl.tensor,
    codec: Codec,
    COMPLEX: tl.constexpr,
) -> tl.tuple:
    """Its target, which is -1 if it is absent, and its value."""
    target = tl.load(targets + index, mask=wanted, other=-1)
    number = index if numbers is None else tl.load(numbers + index, mask=wanted).to(index.dtype)
    real, imag = _load(values, _row_offsets(tile, values, number), target >= 0, COMPLEX)
    if numbers is not None:
        real, imag = encode_update(real, codec), encode_update(imag, codec)
    return target.to(index.dtype), real, imag


@triton.jit
def _load(rows: Rows, offset: tl.tensor, wanted: tl.tensor, COMPLEX: tl.constexpr) -> tl.tuple:
    real = load(rows.within, offset, wanted)
    return real, load(rows.within, offset + 1, wanted) if COMPLEX else real


@triton.jit
def _store(
    pointers: tl.tensor, real: tl.tensor, imag: tl.tensor, wanted: tl.tensor, COMPLEX: tl.constexpr
) -> None:
    pointers += tl.zeros(wanted.shape, tl.int32)
    tl.store(pointers, real, mask=wanted)
    if COMPLEX:
        tl.store(pointers + 1, imag, mask=wanted)


@triton.jit
def _combine(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, codec: Codec, COMPLEX: tl.constexpr
) -> tl.tuple:
    if COMPLEX:
        real, imag = combine_pairs(a, b, c, d)
    else:
        real = combine(a, c, codec.OPERATION)
        imag = real
    return real, imag
