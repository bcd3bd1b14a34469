"""Lower `Update`: choose a strategy for each leaf, and follow it."""

from collections.abc import Sequence
from dataclasses import replace

from maskops._core.access import Access, Write
from maskops._core.dtypes import COMPLEX, INT64
from maskops._core.group_plan import OPERATORS, identity
from maskops._core.view import View
from maskops._kernels.terms import LAST_POSITION, list_positions
from maskops._plan import (
    accumulators,
    atomics,
    direct,
    fixed_point,
    private,
    sorted_updates,
    tuning,
    winners,
)
from maskops._plan.bounds import check_indices
from maskops._plan.codecs import accumulation
from maskops._plan.fill import in_memory, set_all
from maskops._plan.launch import in_groups, integers, launch_blocks, needs_wide_offsets
from maskops._plan.strategy import Strategy, can_go_together, choose
from maskops._plan.task import IndexWork, Task, share_index_work
from maskops._program.trace import Trace


def update(
    trace: Trace,
    writes: Sequence[Write],
    outs: Sequence[View],
    unique: bool,
    deterministic: bool,
    in_place: bool,
) -> None:
    if in_place:  # a call that raises must leave x as it is
        ((access, kind),) = writes
        check_indices(trace, access)
        trace.settle()
        writes = [Write(access.unchecked(), kind)]
    for work in share_index_work(trace, [write.access for write in writes]):
        choices = []
        for number in work.leaves:
            (access, kind), out = writes[number], outs[number]
            if out.dtype in COMPLEX and kind != "set":
                access, out = _for_arithmetic(trace, access, kind, out)
            task = Task(work, access, kind, out, unique, deterministic, in_place)
            choices.append((choose(task), task))
        others = [choice for choice in choices if choice[0].method != "private"]
        for group in in_groups(others, can_go_together):
            if len(group) == 1:
                _follow(*group[0])
            else:
                atomics.reduce_together([task for _, task in group], group[0][0].replicas)
        private.reduce([task for strategy, task in choices if strategy.method == "private"])
        work.check.raise_later()


def would_sort(trace: Trace, write: Write, deterministic: bool) -> bool:
    """Tell whether `update` would sort this leaf. Nothing is recorded but conditions."""
    access, kind = write
    dtype = access.plan.x.dtype
    if kind in ("argmin", "argmax"):  # which cost about as much as their extremes
        kind, dtype = OPERATORS[kind], access.values.dtype
    out = View.dense(0, access.plan.x.shape, dtype, trace.device)
    task = Task(IndexWork(trace, access), access, kind, out, deterministic=deterministic)
    return choose(task).method == "sorted"


def _follow(strategy: Strategy, task: Task) -> None:
    match strategy:
        case Strategy("direct"):
            direct.write(task)
        case Strategy("one launch") if task.kind == "set":
            winners.set_in_one_launch(task)
        case Strategy("one launch"):
            atomics.reduce_in_one_launch(task)
        case Strategy("winners", "hashed"):
            winners.set_by_hash(task)
        case Strategy("winners", table):
            winners.set_by_merge(task, is_ranked=table == "ranked")
        case Strategy("private"):
            private.reduce([task])
        case Strategy("fixed point", replicas=replicas):
            fixed_point.add(task, replicas)
        case Strategy("sorted", table):
            sorted_updates.reduce(task, is_dense=table == "dense")
        case Strategy("atomics", replicas=replicas) if task.kind in ("argmin", "argmax"):
            _find_first_extremes(task, replicas)
        case Strategy("atomics", None, replicas=replicas):
            accumulators.reduce_into_result(task, replicas)
        case Strategy("atomics", "dense", row_major, replicas):
            accumulators.reduce_densely(task, row_major, replicas)
        case Strategy("atomics", "ranked"):
            accumulators.reduce_by_rank(task)
        case Strategy("atomics", "hashed"):
            accumulators.reduce_by_hash(task)


def _for_arithmetic(trace: Trace, access: Access, kind: str, out: View) -> tuple[Access, View]:
    """Give a complex update's parts addresses. A sum is then one of real items."""
    access = replace(access, values=in_memory(trace, access.values))
    access = access.with_x(in_memory(trace, access.plan.x))
    return (access, out) if kind == "multiply" else (access.in_parts(), out.parts())


def _find_first_extremes(task: Task, replicas: int) -> None:
    """Find the extremes' positions: in one pass, if a value and its position fit one word."""
    trace, access, out = task.trace, task.access, task.out
    operator, dtype, entries = OPERATORS[task.kind], access.values.dtype, access.plan.x.address
    values = accumulation(dtype, operator)
    if values.dtype.itemsize == 8 or entries > LAST_POSITION.value:
        best = trace.temporary(out.shape, dtype)
        start = identity(operator, dtype).broadcast(out.shape)
        extremes = Task(task.work, access.with_x(start), operator, best)
        _follow(choose(extremes), extremes)
        task.start_from_x()
        terms = atomics.Terms(values, "position of the best", best)
        atomics.accumulate(task, accumulation(out.dtype, "min"), out, replicas, terms)
        return
    form, words = accumulation(INT64, operator), trace.temporary(out.shape, INT64)
    set_all(trace, words, form.identity)
    atomics.accumulate(task, form, words, replicas, atomics.Terms(values, "value and position"))
    launch_blocks(
        trace,
        list_positions,
        out.size,
        tuning.INDEX_TILE,
        wide=needs_wide_offsets(out.size, entries),
        words=integers(words),
        length=out.size,
        entries=entries,
        out=integers(out),
        OPERATOR=operator,
    )
