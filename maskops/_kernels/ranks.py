"""The rank table: a mask in the form that all compaction kernels read.

Each 32-bit entry covers 16 mask elements. Its low half holds their bits; its high half counts the
true elements ("hits") before them within their chunk. Behind the entries stands each chunk's start,
the hits in all earlier chunks, and then the total. So the rank of any position is two loads and a
popcount, and a kernel is free to pick whatever tile suits its data.

The chunks cover one position more than the mask has, so the rank of the end can be looked up too.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._core import rank_table
from maskops._kernels import intrinsics
from maskops._kernels.report import Report, report_sum

ENTRY_SHIFT = tl.constexpr(rank_table.ENTRY_SHIFT)
ENTRY_BITS = tl.constexpr(rank_table.ENTRY_BITS)
CHUNK_SHIFT = tl.constexpr(rank_table.CHUNK_SHIFT)
CHUNK_BITS = tl.constexpr(rank_table.CHUNK_BITS)
CHUNK_ENTRIES = tl.constexpr(rank_table.CHUNK_ENTRIES)


class Table(NamedTuple):
    entries: tl.tensor
    chunks: tl.tensor  # its dtype is the dtype of ranks


@triton.jit
def chunk_starts(table: Table) -> tl.tensor:
    return (table.entries + table.chunks * CHUNK_ENTRIES).to(tl.pointer_type(tl.int64))


@triton.jit
def chunk_start(table: Table, chunk: tl.tensor) -> tl.tensor:
    return tl.load(chunk_starts(table) + chunk).to(table.chunks.dtype)


@triton.jit
def total_hits(table: Table) -> tl.tensor:
    return chunk_start(table, table.chunks)


@triton.jit
def ranks_in_run(table: Table, first: tl.tensor, steps: tl.tensor) -> tl.tuple:
    """Which of `first + steps` are hits, and their ranks in their chunk. `first` starts an entry.

    There is no hit beyond the mask's end, so this needs no guard. `steps` is an `arange`. Taken
    bit by bit, the compiler sees that a thread's loads differ by constants and forms one address.
    """
    entries = table.entries + (first >> ENTRY_SHIFT)
    for level in tl.static_range(ENTRY_SHIFT, CHUNK_SHIFT):
        entries += (steps & 1 << level) >> ENTRY_SHIFT
    return rank_in_entry(tl.load(entries), steps)


@triton.jit
def rank_in_entry(entry: tl.tensor, position: tl.tensor) -> tl.tuple:
    bit = 1 << (position & (ENTRY_BITS - 1)).to(tl.int32)
    return (entry & bit) != 0, (entry >> ENTRY_BITS) + intrinsics.popcount(entry & (bit - 1))


@triton.jit
def rank_of(table: Table, position: tl.tensor, in_bounds: tl.tensor) -> tl.tuple:
    """Whether `position` is a hit, and the hits before it. No hit out of bounds."""
    entry = tl.load(table.entries + (position >> ENTRY_SHIFT), mask=in_bounds, other=0)
    hit, rank = rank_in_entry(entry, position)
    start = tl.load(chunk_starts(table) + (position >> CHUNK_SHIFT), mask=in_bounds)
    return hit, start.to(table.chunks.dtype) + rank


@triton.jit
def count_hits(
    table: Table,
    out: tl.tensor,
    runs: tl.tensor,
    run_length: tl.tensor,
    scale: tl.tensor,
    row_length: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """For each run of the mask, store its hits times `scale`.

    With a `row_length`, `out` has rows instead: the hits before each of its runs, and then all.
    """
    run = tl.program_id(0).to(runs.dtype) * BLOCK + tl.arange(0, BLOCK)
    in_bounds = run < runs
    if row_length is None:
        first, last = run, run + 1
    else:
        row = run // row_length
        first, last = row * (row_length - 1), run - row
    _, before = rank_of(table, first * run_length, in_bounds)
    _, through = rank_of(table, last * run_length, in_bounds)
    tl.store(out + run, (through - before) * scale, mask=in_bounds)


@triton.jit
def count_misfits(
    table: Table,
    report: Report,
    runs: tl.tensor,
    run_length: tl.tensor,
    least: tl.tensor,
    most: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Report how many runs of the mask have fewer or more hits."""
    run = tl.program_id(0).to(runs.dtype) * BLOCK + tl.arange(0, BLOCK)
    in_bounds = run < runs
    _, before = rank_of(table, run * run_length, in_bounds)
    _, through = rank_of(table, (run + 1) * run_length, in_bounds)
    misfits = in_bounds & ((through - before < least) | (through - before > most))
    report_sum(report, tl.sum(misfits.to(tl.int32), 0), "relaxed")
