"""Reduce into small accumulators, of which each program keeps private *copies* in shared memory.

A program takes many tiles, and reads their indices once for all leaves. It then writes its totals
as a row of *partials*, which `_kernels.partials` merges with x. It skips values that a mask
switches off.

Lanes that name one cell take turns. So a warp is cut into as many stretches as there is room for
copies, and where neighbours in a stretch often share a target, they total their runs first.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import shared
from maskops._kernels.codecs import combine
from maskops._kernels.conflicts import WARP, by_warp, find_runs, total_runs
from maskops._kernels.keys import Key, resolve
from maskops._kernels.partials import Partials, identity_of
from maskops._kernels.report import report_sum
from maskops._kernels.terms import TermSource, read_values
from maskops._kernels.tiles import Space, Strides, narrowed, offsets, whole_tile

TILES_PER_LOOK = tl.constexpr(8)  # for runs, since a look makes all warps wait for each other
OFTEN = tl.constexpr(4)  # totalling runs pays if one update in this many continues one


class Table(NamedTuple):
    """What all leaves' accumulators share. Copy c of slot s is cell `s << copy_bits | c`."""

    window: Strides
    window_start: tl.tensor
    slots: tl.tensor
    copy_bits: tl.tensor
    BYTES: tl.constexpr  # of shared memory, for all leaves
    THREADS: tl.constexpr


class Leaf(NamedTuple):
    terms: TermSource
    first_cell: tl.tensor
    partials: Partials


@triton.jit
def accumulate_privately(
    space: Space, tiles: tl.tensor, key: Key, table: Table, leaves: tl.tuple, LEAVES: tl.constexpr
) -> None:
    """Reduce the program's share of the tiles into a row of each leaf's partials."""
    for i in tl.static_range(LEAVES):
        _clear(table, leaves[i])
    tl.debug_barrier()
    copy = tl.arange(0, WARP)[None, :] << table.copy_bits >> 5
    number, turn, has_runs = tl.program_id(0).to(tiles.dtype), tl.zeros([], tl.int32), False
    has_failed = tl.zeros([space.COLUMNS * space.ROWS // WARP, WARP], tl.int1)
    while number < tiles:
        tile = whole_tile(space, number)
        slot, active, is_bad = resolve(tile, key)
        slot += table.window_start + offsets(tile, table.window)
        wanted = narrowed(tile, active) if len(key.where) > 0 else tile
        works = ()  # type: tuple[tl.tensor, ...]
        for i in tl.static_range(LEAVES):
            works += (_by_warp(read_values(wanted, key, leaves[i].terms), space),)
        cell = _by_warp(slot.to(tl.int32), space) << table.copy_bits | copy
        active = _by_warp(active, space)
        has_failed |= _by_warp(is_bad, space)
        if (turn % TILES_PER_LOOK == 0) & (table.copy_bits < 5):
            followers = active & ~find_runs(cell, active)[1]
            has_runs = tl.sum(followers.to(tl.int32)) > cell.numel // OFTEN
        if has_runs:
            runs, is_last = find_runs(cell, active)
            for i in tl.static_range(LEAVES):
                totals = total_runs(works[i], runs, leaves[i].terms.codec.OPERATOR)
                _put(table, leaves[i], cell, totals, is_last)
        else:
            for i in tl.static_range(LEAVES):
                _put(table, leaves[i], cell, works[i], active)
        number += tl.num_programs(0)
        turn += 1
    if len(key.report) > 0:
        report_sum(key.report, tl.max(has_failed.to(tl.int32)), "relaxed")
    tl.debug_barrier()
    for i in tl.static_range(LEAVES):
        _write_partials(table, leaves[i])


@triton.jit
def _clear(table: Table, leaf: Leaf) -> None:
    done, cells = 0, table.slots << table.copy_bits
    nothing = tl.broadcast_to(identity_of(leaf.partials), [table.THREADS])
    while done < cells:
        cell = done + tl.arange(0, table.THREADS)
        shared.put(
            leaf.first_cell + cell, nothing, cell < cells, _cells(table.BYTES, nothing.dtype)
        )
        done += table.THREADS


@triton.jit
def _put(table: Table, leaf: Leaf, cell: tl.tensor, work: tl.tensor, active: tl.tensor) -> None:
    CELLS: tl.constexpr = _cells(table.BYTES, work.dtype)
    shared.put(leaf.first_cell + cell, work, active, CELLS, leaf.terms.codec.OPERATOR)


@triton.jit
def _write_partials(table: Table, leaf: Leaf) -> None:
    WORK: tl.constexpr = leaf.terms.codec.WORK
    done, last_copy = 0, (1 << table.copy_bits) - 1
    while done < table.slots:
        slot = done + tl.arange(0, table.THREADS)
        first = leaf.first_cell + (tl.minimum(slot, table.slots - 1) << table.copy_bits)
        total, copy = tl.broadcast_to(identity_of(leaf.partials), slot.shape), 0
        while copy <= last_copy:
            cell = first + ((slot + copy) & last_copy)  # so that the lanes' banks differ
            part = shared.get(cell, WORK, _cells(table.BYTES, WORK))
            total = combine(total, part, leaf.terms.codec.OPERATOR)
            copy += 1
        row = leaf.partials.base + tl.program_id(0) * table.slots
        tl.store(row + slot, total, mask=slot < table.slots)
        done += table.THREADS


@triton.jit
def _by_warp(values: tl.tensor, space: Space) -> tl.tensor:
    return by_warp(tl.broadcast_to(values, [space.COLUMNS, space.ROWS]))


@triton.constexpr_function
def _cells(nbytes: int, kind: tl.dtype) -> int:
    return int(8 * nbytes // kind.primitive_bitwidth)
