"""Lower `Repeat`."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from maskops._core.dtypes import INT64
from maskops._core.group_plan import Repetition
from maskops._core.limits import MAX_TOTAL
from maskops._core.shapes import counting_strides, span
from maskops._core.view import View
from maskops._kernels import repeat as kernels
from maskops._plan import tuning
from maskops._plan.launch import (
    Constant,
    Number,
    as_words,
    extent,
    in_groups,
    is_row_major,
    new_report,
)
from maskops._plan.scan import list_totals
from maskops._plan.search import find_owners, lined_up
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiles import Tiling
from maskops._program.trace import Trace, Wait
from maskops._symbolic.integers import minimum
from maskops._symbolic.values import example_of


class _Leaf(NamedTuple):
    """A `Repetition` and its result, in words."""

    x: View
    axis: int
    fill_value: View | None
    out: View


def sum_counts(trace: Trace, counts: View) -> Wait:
    """Lower `HowManyRepeats`."""
    cell, report = new_report(trace)
    starts, sent_to = trace.once(_list_starts, counts, report.cell)
    if sent_to is not report.cell:
        list_totals(trace, counts, starts, cell=report.cell)
    return lambda: trace.wait_for_count(cell, guess=example_of(counts.size) + 1) - 1


def repeat(
    trace: Trace,
    leaves: Sequence[Repetition],
    counts: View | int,
    outs: Sequence[View],
    total: View | None = None,
) -> None:
    x, axis, _ = leaves[0]
    runs = _starts_of(trace, counts) if isinstance(counts, View) else counts

    @cache
    def owners() -> tuple[View, int]:
        """Search once for all leaves, finely if any has rows. Also gives the spacing's log."""
        assert isinstance(runs, View)
        size = outs[0].shape[axis]
        are_items = all(as_words(out).size == size > 1 for out in outs)
        shift = tuning.REPEAT.items.bit_length() - 1 if are_items else tuning.OWNER_SHIFT
        return find_owners(trace, runs, (size >> shift) + 2, 1 << shift), shift

    in_words = [
        _Leaf(
            as_words(leaf.x),
            leaf.axis,
            leaf.fill_value and as_words(leaf.fill_value),
            as_words(out),
        )
        for leaf, out in zip(leaves, outs, strict=True)
        if out.size
    ]
    for group in in_groups(in_words, _can_join):
        _repeat(trace, runs, owners, group)
    if total:
        _copy_total(trace, runs, x.shape[axis], total)


def _starts_of(trace: Trace, counts: View) -> View:
    """Find where each count's run starts, and the last ends, once for batches that share them."""
    *batches, length = counts.shape
    shared = counts.without_repeats().along(len(batches), length, counts.strides[-1])
    starts: View = trace.once(_list_starts, shared)[0]
    return starts.broadcast((*batches, length + 1))


def _list_starts(trace: Trace, counts: View, cell: Number | None = None) -> tuple[View, Any]:
    starts = trace.temporary((*counts.shape[:-1], counts.shape[-1] + 1), INT64)
    list_totals(trace, counts, starts, cell=cell)
    return starts, cell


def _can_join(leaf: _Leaf, others: Sequence[_Leaf]) -> bool:
    """Tell whether a leaf suits the others' tiles, and so can share their search for owners."""
    first = others[0]
    return (
        len(others) < tuning.LEAVES_PER_LAUNCH
        and (leaf.axis, leaf.x.shape) == (first.axis, first.x.shape)
        and all(is_row_major(own.x) for own in (leaf, first))
    )


def _repeat(
    trace: Trace,
    runs: View | int,
    owners_of: Callable[[], tuple[View, int]],
    leaves: Sequence[_Leaf],
) -> None:
    x, axis, _, out = leaves[0]
    length, size = x.shape[axis], out.shape[axis]
    firsts = [leaf._replace(x=leaf.x.along(axis, size)) for leaf in leaves]
    position, lines = counting_strides(out.shape, [axis]), []
    step, reaches = x.item_strides[axis], [span(x.shape, x.item_strides), 2 * length]
    is_leading = math.prod(out.shape[:axis]) == 1 and size > 1
    width, config = math.prod(out.shape[axis + 1 :]), tuning.REPEAT
    if isinstance(runs, View):
        owners, shift = owners_of()
        lines = [lined_up(runs, out.shape), lined_up(owners, out.shape)]
        lines[0].address += runs.strides[-1]
        reaches += [runs.size, owners.size]
    counters = [position, *(line.item_strides for line in lines)]
    vectors = width > 1 and 1 in x.item_strides[axis + 1 :]
    options = TileOptions(config, vectors=vectors, flat=True)
    arrays = [view for leaf in firsts for view in (leaf.out, leaf.x, leaf.fill_value) if view]
    tiling = Tiling(out.shape, arrays, counters, options, steps=[step], reaches=reaches)
    by: dict[str, Any] = {"runs": (), "count": ()}
    if isinstance(runs, View):
        in_order = is_leading and not tiling.transposed
        by["runs"] = kernels.Runs(
            tiling.line(lines[0], 1),
            tiling.line(lines[1], 1),
            Constant(shift),
            size,
            extent(width // tiling.vector, tiling.wide) if in_order else (),
        )
    else:  # with a count of 0, all is padding
        by["count"], length = extent(minimum(runs, size), tiling.wide), length * minimum(runs, 1)
    tiling.launch(
        trace,
        kernels.repeat,
        position=tiling.strides(position),
        step=Number(step, multiple=tiling.vector),
        length=length,
        leaves=tuple(
            kernels.Leaf(
                tiling.operand(leaf.x),
                tiling.operand(leaf.fill_value) if leaf.fill_value else (),
                tiling.operand(leaf.out),
            )
            for leaf in firsts
        ),
        **by,
    )


def _copy_total(trace: Trace, runs: View | int, length: int, out: View) -> None:
    if isinstance(runs, View):
        source = lined_up(runs, out.shape)
        source.address += 8 * length
    else:
        source = View.of_bits(minimum(runs * length, MAX_TOTAL), INT64).broadcast(out.shape)
    tiling = Tiling(out.shape, [out, source], options=TileOptions(vectors=False, flat=True))
    largest = Number(int(np.iinfo(out.dtype).max), "i64")
    given, written = tiling.operand(source), tiling.operand(out)
    tiling.launch(trace, kernels.copy_total, total=given, largest=largest, out=written)
