"""`group_by`: a sort, and then for padding or batches a move of each group to its place."""

import math

from maskops._core.access import Access
from maskops._core.dtypes import INT32, INT64
from maskops._core.group_plan import Grouping
from maskops._core.view import View
from maskops._kernels import groups as kernels
from maskops._kernels.sorting import Buckets
from maskops._plan import tuning
from maskops._plan.elementwise import copy, set_all
from maskops._plan.groups.totals import list_totals
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.sorting import Sort
from maskops._plan.launch import (
    Constant,
    Number,
    integers,
    launch,
    launch_blocks,
    needs_wide_offsets,
    pointer,
    word_type,
)
from maskops._program.trace import Trace


def group(trace: Trace, grouping: Grouping) -> None:
    access, (order, ranks, offsets, counts), align, size, needs_ranks = grouping
    check, batches = BoundsCheck(trace, access), math.prod(counts.shape[:-1])
    if not access.updates:
        set_all(trace, counts, 0)
        set_all(trace, order, 0)
        list_totals(trace, counts, offsets, size=size)
    elif align == 1 and size is None and batches == 1:
        sort = Sort(trace, check, access)
        _sort(trace, sort, access, order, ranks if needs_ranks else None, offsets, counts)
    else:
        _sort_and_spread(trace, Sort(trace, check, access), grouping, batches)
    check.raise_if_failed()


def _sort(
    trace: Trace,
    sort: Sort,
    access: Access,
    order: View | None,
    ranks: View | None,
    starts: View,
    counts: View,
) -> None:
    length, buckets = access.updates, Buckets(integers(starts), integers(counts), access.targets)
    if sort.passes == 1:
        outs = [integers(view) if view else None for view in (order, ranks)]
        sort.in_one_pass(outs[0], outs[1], buckets)
        return
    place_type, size = word_type(sort.place_size), length * sort.place_size
    places = [
        pointer(trace.scratch(size), place_type) if ranks else None for _ in range(sort.passes)
    ]
    words, config = sort.to_words(places), tuning.PLACES
    both = {"wide": sort.wide, "length": length, "number_bits": sort.number_bits}
    if order:
        arrays = {"words": pointer(words, "i64"), "order": integers(order)}
        launch_blocks(trace, kernels.list_order, length, config, **arrays, **both)
    launch(
        trace,
        kernels.list_buckets,
        grid=access.targets // (tuning.SEARCH.items - 1) + 1,
        warps=tuning.SEARCH.warps,
        words=pointer(words, "u64"),
        buckets=buckets,
        BLOCK=Constant(tuning.SEARCH.items),
        **both,  # type: ignore[arg-type]
    )
    if not ranks:
        return
    for number in range(sort.passes - 2, -1, -1):
        out = places[number] if number else integers(ranks)
        steps = {"places": places[number], "ranks": places[number + 1], "out": out}
        launch_blocks(trace, kernels.follow, length, config, wide=sort.wide, length=length, **steps)


def _sort_and_spread(trace: Trace, sort: Sort, grouping: Grouping, batches: int) -> None:
    access, (order, ranks, offsets, counts), align, size, _ = grouping
    length, dtype, groups = access.updates, INT64 if sort.wide else INT32, counts.shape[-1]
    sorted_ranks = trace.temporary((length,), dtype)
    starts = trace.temporary((access.targets + 1,), dtype)
    by_target = counts
    if batches > 1:  # targets run through the batches first
        axes = range(-1, len(counts.shape) - 1)
        address = trace.scratch(counts.nbytes)
        by_target = View.dense(address, counts.shape, counts.dtype, trace.device, tuple(axes))
    _sort(trace, sort, access, None, sorted_ranks, starts, by_target)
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
        order=integers(order),
    )
