"""Prefix sums along rows of counts.

The counts that kernels make, one for each tile, are few and small: one program scans a row of them
in place. A user's counts may be many and huge, so each row is cut into parts, one to a program.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._core import limits
from maskops._kernels.expressions import fetch
from maskops._kernels.positions import dot, unravel, widen

MAX_TOTAL = tl.constexpr(limits.MAX_TOTAL)  # sums stop here, so that none overflows


class Counts(NamedTuple):
    base: tl.tensor
    row_extents: tl.tuple
    row_strides: tl.tuple
    step: tl.tensor
    length: tl.tensor
    least: tl.tensor  # each count is brought within these two,
    most: tl.tensor
    multiple: tl.tensor | None  # and then up to a multiple of this
    parts: tl.tensor
    part_length: tl.tensor
    sums: tl.tensor  # for each part, twice its sum, plus 1 if it has a negative count
    BLOCK: tl.constexpr


@triton.jit
def scan_rows(rows: tl.tensor, step: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Scan one row in each program."""
    scan_in_place(rows + tl.program_id(0).to(step.dtype) * step, length, BLOCK)


@triton.jit
def scan_in_place(row: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Turn the `length` counts from `row[1]` on into starts, from `row[0]` on, and their total."""
    total, first = tl.zeros([], row.dtype.element_ty), tl.zeros_like(length)
    tl.store(row, total)
    while first < length:
        index = first + tl.arange(0, BLOCK)
        counts = tl.load(row + 1 + index, mask=index < length, other=0, cache_modifier=".cg")
        # BLOCK counts sum to less than 2**31, and 32-bit scans take half the shuffles.
        counts = counts.to(tl.int32)
        tl.store(row + 1 + index, total + tl.cumsum(counts, 0), mask=index < length)
        total += tl.sum(counts, 0)
        first += BLOCK


@triton.jit
def sum_parts(counts: Counts) -> None:
    """Sum each part of each row, for `list_totals`."""
    row, _, first, end = _own_part(counts)
    totals, lowest = tl.zeros([counts.BLOCK], tl.int64), tl.zeros([counts.BLOCK], tl.int64)
    while first < end:
        given, terms = _read_block(counts, row, first, end)
        totals, lowest = tl.minimum(totals + terms, MAX_TOTAL), tl.minimum(lowest, given)
        first += counts.BLOCK
    total = tl.minimum(tl.sum(totals, 0), MAX_TOTAL)
    tl.store(counts.sums + tl.program_id(0), 2 * total + (tl.min(lowest, 0) < 0))


@triton.jit
def list_totals(counts: Counts, out: tl.tensor, cell: tl.tensor) -> None:
    """Write each row's prefix sums, from 0. `cell` gets the total plus 1, or 0 for a negative."""
    row, part, first, end = _own_part(counts)
    sums = counts.sums + row * counts.parts
    out += row * (counts.length + 1)
    if part == 0:
        tl.store(out, 0)
        if cell is not None:
            whole, has_negative = _add_sums(sums, counts.parts, counts.BLOCK)
            tl.store(cell, tl.where(has_negative, 0, whole + 1))
    total = _add_sums(sums, part, counts.BLOCK)[0]
    is_small = tl.load(sums + part) >> 1 < 2**31  # 32-bit scans take half the shuffles
    while first < end:
        terms = _read_block(counts, row, first, end)[1]
        if is_small:
            through = tl.cumsum(terms.to(tl.int32), 0).to(tl.int64)
            added = tl.sum(terms.to(tl.int32), 0).to(tl.int64)
        else:
            through, added = tl.cumsum(terms, 0), tl.sum(terms, 0)
        index = first + tl.arange(0, counts.BLOCK)
        tl.store(out + 1 + index, tl.minimum(total + through, MAX_TOTAL), index < end)
        total = tl.minimum(total + added, MAX_TOTAL)
        first += counts.BLOCK


@triton.jit
def _add_sums(sums: tl.tensor, parts: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Total the first `parts`, and tell whether any has a negative count."""
    totals, flags, done = tl.zeros([BLOCK], tl.int64), tl.zeros([BLOCK], tl.int32), 0
    while done < parts:
        part = done + tl.arange(0, BLOCK)
        own = tl.load(sums + part, mask=part < parts, other=0)
        totals, flags = totals + (own >> 1), flags | (own & 1).to(tl.int32)
        done += BLOCK
    return tl.sum(totals, 0), tl.max(flags, 0) > 0


@triton.jit
def _own_part(counts: Counts) -> tl.tuple:
    row, part = tl.program_id(0) // counts.parts, tl.program_id(0) % counts.parts
    first = part * counts.part_length
    return row, part, first, tl.minimum(first + counts.part_length, counts.length)


@triton.jit
def _read_block(counts: Counts, row: tl.tensor, first: tl.tensor, end: tl.tensor) -> tl.tuple:
    """Read a block of counts, both as they are given and as they are summed."""
    index = first + tl.arange(0, counts.BLOCK)
    offset = dot(unravel(row, counts.row_extents), counts.row_strides) + index * counts.step
    given = widen(fetch(counts.base, offset, index < end, 0), counts.most)
    terms = tl.minimum(tl.maximum(given, counts.least), counts.most)
    if counts.multiple is not None:
        terms = tl.cdiv(terms, counts.multiple) * counts.multiple
    return given, tl.where(index < end, terms, 0)
