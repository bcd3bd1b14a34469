"""Lower `Sort`. With padding or batches, a last kernel moves each group to its offset."""

import math
from collections.abc import Sequence
from typing import Any

from maskops._core.access import Access
from maskops._core.dtypes import INT64
from maskops._core.view import View
from maskops._kernels import groups as kernels
from maskops._kernels.sort import Histogram
from maskops._plan import tuning
from maskops._plan.bounds import BoundsCheck
from maskops._plan.fill import copy, set_all
from maskops._plan.launch import (
    Constant,
    Number,
    integer_type,
    integers,
    launch,
    launch_blocks,
    needs_wide_offsets,
    pointer,
)
from maskops._plan.scan import list_totals
from maskops._plan.sort import RadixSort, rows_as_labels
from maskops._program.trace import Trace


def group(
    trace: Trace,
    access: Access,
    reads: Access | None,
    align: int,
    size: int | None,
    missing_rank: int | None,
    outs: Sequence[View],
) -> None:
    """Sort ids into `outs`: the order, the ranks (given a `missing_rank`), offsets and counts."""
    (order, *_, offsets, counts), ranks = outs, None if missing_rank is None else outs[1]
    check, batches = BoundsCheck(trace, access), math.prod(counts.shape[:-1])
    checks = [check]
    missing = Number(missing_rank or 0, integer_type(order.dtype))
    if not access.updates:
        set_all(trace, counts, 0)
        set_all(trace, order, 0)
        list_totals(trace, counts, offsets, size=size)
    elif align == 1 and size is None and batches == 1:
        labels: tuple[Any, ...] = ()
        if reads:
            checks.append(BoundsCheck(trace, reads))
            labels = rows_as_labels(checks[-1], reads)
        sort = RadixSort(trace, check, access, *labels)
        _sort(trace, sort, access, order, ranks, missing, offsets, counts)
    else:
        fields = order, ranks or trace.temporary(access.plan.shape, order.dtype), offsets, counts
        _sort_and_spread(
            trace, RadixSort(trace, check, access), access, align, size, missing, fields
        )
    for check in checks:
        check.raise_later()


def list_offsets(
    trace: Trace,
    targets: View,
    limit: int,
    offsets: View,
    counts: View | None = None,
    by_target: bool = True,
) -> None:
    """Find the segments in sorted targets: one for each below `limit`, or for each item."""
    wide = targets.dtype == INT64
    launch(
        trace,
        kernels.list_offsets,
        grid=(offsets.size - 1) // (tuning.SEARCH.items - 1) + 1,
        warps=tuning.SEARCH.warps,
        wide=wide,
        targets=pointer(targets.address, "u64" if wide else "u32"),
        length=targets.size,
        limit=limit,
        offsets=integers(offsets),
        counts=counts and integers(counts),
        BY_TARGET=by_target,
        BLOCK=Constant(tuning.SEARCH.items),
    )


def _sort(
    trace: Trace,
    sort: RadixSort,
    access: Access,
    order: View | None,
    ranks: View | None,
    missing: Number,
    starts: View,
    counts: View,
) -> None:
    if sort.passes == 1:
        histogram = Histogram(integers(starts), integers(counts), access.targets)
        sort.in_one_pass(order, ranks, missing, histogram)
        return
    destinations = [ranks and sort.new_list() for _ in range(sort.passes)]
    targets = sort.in_passes(order, destinations, keeps_targets=order is None)
    list_offsets(trace, targets, access.targets, starts, counts)
    if not ranks:
        return
    length, lists = access.updates, [integers(view) for view in destinations if view]
    for number in range(sort.passes - 2, -1, -1):
        out = lists[number] if number else integers(ranks)
        steps = {
            "destinations": lists[number],
            "ranks": lists[number + 1],
            "missing": missing,
            "out": out,
        }
        launch_blocks(
            trace, kernels.follow, length, tuning.INDEX_TILE, wide=sort.wide, length=length, **steps
        )


def _sort_and_spread(
    trace: Trace,
    sort: RadixSort,
    access: Access,
    align: int,
    size: int | None,
    missing: Number,
    fields: Sequence[View],
) -> None:
    order, ranks, offsets, counts = fields
    batches = math.prod(counts.shape[:-1])
    length, groups, sorted_ranks = access.updates, counts.shape[-1], sort.new_list()
    starts = trace.temporary((access.targets + 1,), sort.index_type)
    by_target = counts
    if batches > 1:  # the batch varies fastest in a target's number
        axes = range(-1, len(counts.shape) - 1)
        by_target = trace.temporary(counts.shape, counts.dtype, tuple(axes))
    _sort(trace, sort, access, None, sorted_ranks, missing, starts, by_target)
    if batches > 1:
        copy(trace, by_target, counts)
    list_totals(trace, counts, offsets, size=size, multiple=None if align == 1 else align)
    set_all(trace, order, length // batches)
    launch_blocks(
        trace,
        kernels.spread,
        length,
        tuning.INDEX_TILE,
        wide=sort.wide or needs_wide_offsets(order.size, offsets.size),
        targets=integers(sort.targets),
        sorted_ranks=integers(sorted_ranks),
        sorted_starts=integers(starts),
        length=length,
        batches=Constant(1) if batches == 1 else batches,
        groups=groups,
        size=Number(length if size is None else size, "i64"),
        offsets=integers(offsets),
        order_length=order.shape[-1],
        ranks=integers(ranks),
        missing=missing,
        order=integers(order),
    )
