"""`group_by`: a sort, and then for padding or batches a move of each group to its place."""

import math
from typing import Any

from maskops._core.access import Access
from maskops._core.group_plan import Grouping
from maskops._core.view import View
from maskops._kernels import groups as kernels
from maskops._kernels.sorting import Buckets
from maskops._plan import tuning
from maskops._plan.elementwise import copy, set_all
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.sorting import Sort, list_buckets, rows_as_labels
from maskops._plan.launch import (
    Constant,
    Number,
    integer_type,
    integers,
    launch_blocks,
    needs_wide_offsets,
)
from maskops._plan.totals import list_totals
from maskops._program.trace import Trace


def group(trace: Trace, grouping: Grouping) -> None:
    access, (order, ranks, offsets, counts), align, size, missing_rank, reads = grouping
    check, batches = BoundsCheck(trace, access), math.prod(counts.shape[:-1])
    checks = [check]
    missing = Number(missing_rank or 0, integer_type(ranks.dtype))
    if not access.updates:
        set_all(trace, counts, 0)
        set_all(trace, order, 0)
        list_totals(trace, counts, offsets, size=size)
    elif align == 1 and size is None and batches == 1:
        labels: tuple[Any, ...] = ()
        if reads:
            checks.append(BoundsCheck(trace, reads))
            labels = rows_as_labels(checks[-1], reads)
        sort = Sort(trace, check, access, *labels)
        wanted = None if missing_rank is None else ranks
        _sort(trace, sort, access, order, wanted, missing, offsets, counts)
    else:
        _sort_and_spread(trace, Sort(trace, check, access), grouping, missing, batches)
    for check in checks:
        check.raise_if_failed()


def _sort(
    trace: Trace,
    sort: Sort,
    access: Access,
    order: View | None,
    ranks: View | None,
    missing: Number,
    starts: View,
    counts: View,
) -> None:
    if sort.passes == 1:
        buckets = Buckets(integers(starts), integers(counts), access.targets)
        sort.in_one_pass(order, ranks, missing, buckets)
        return
    places = [ranks and sort.new_list() for _ in range(sort.passes)]
    list_buckets(trace, sort.in_passes(order, places), starts, counts)
    if not ranks:
        return
    length, lists = access.updates, [integers(view) for view in places if view]
    for number in range(sort.passes - 2, -1, -1):
        out = lists[number] if number else integers(ranks)
        steps = {
            "places": lists[number],
            "ranks": lists[number + 1],
            "missing": missing,
            "out": out,
        }
        launch_blocks(
            trace, kernels.follow, length, tuning.PLACES, wide=sort.wide, length=length, **steps
        )


def _sort_and_spread(
    trace: Trace, sort: Sort, grouping: Grouping, missing: Number, batches: int
) -> None:
    access, (order, ranks, offsets, counts), align, size, *_ = grouping
    length, groups, sorted_ranks = access.updates, counts.shape[-1], sort.new_list()
    starts = trace.temporary((access.targets + 1,), sort.place_type)
    by_target = counts
    if batches > 1:  # targets run through the batches first
        axes = range(-1, len(counts.shape) - 1)
        address = trace.scratch(counts.nbytes)
        by_target = View.dense(address, counts.shape, counts.dtype, trace.device, tuple(axes))
    _sort(trace, sort, access, None, sorted_ranks, missing, starts, by_target)
    if batches > 1:
        copy(trace, by_target, counts)
    list_totals(trace, counts, offsets, size=size, multiple=None if align == 1 else align)
    set_all(trace, order, length // batches)
    launch_blocks(
        trace,
        kernels.spread,
        length,
        tuning.PLACES,
        wide=sort.wide or needs_wide_offsets(order.size, offsets.size),
        targets=sort.targets,
        sorted_ranks=integers(sorted_ranks),
        sorted_starts=integers(starts),
        length=length,
        batches=Constant(1) if batches == 1 else batches,
        groups=groups,
        size=Number(length if size is None else size, "i64"),
        offsets=integers(offsets),
        places=order.shape[-1],
        ranks=integers(ranks),
        missing=missing,
        order=integers(order),
    )
