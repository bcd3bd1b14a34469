"""Reduce by atomics into an accumulator, with each kind of table, and make the result from it.

x's items cannot be their own accumulator if they have under 4 bytes, or are floats under `min` or
`max`. See `_kernels.codecs`.
"""

import operator
from dataclasses import replace

from maskops._core.shapes import dense_strides
from maskops._core.view import View
from maskops._plan import direct, tables, winners
from maskops._plan.atomics import accumulate
from maskops._plan.fill import set_all
from maskops._plan.task import IndexWork, Task
from maskops._symbolic.integers import minimum


def reduce_into_result(task: Task, replicas: int) -> None:
    """Use a copy of x as the accumulator."""
    task.check.check_ahead(task.out.size)
    task.start_from_x()
    accumulate(task, task.form, task.out, replicas)


def reduce_densely(task: Task, row_major: bool, replicas: int) -> None:
    """Total the updates of each item of x, and combine the two."""
    trace, form, out = task.trace, task.form, task.out
    order = None if row_major else out.permutation
    if form.dtype.itemsize == out.dtype.itemsize and not (row_major or task.in_place):
        totals = View.dense(out.address, out.shape, form.dtype, out.device, order)
    else:
        totals = trace.temporary(out.shape, form.dtype, order)
    task.check.check_ahead(out.size)
    set_all(trace, totals, form.identity)
    accumulate(task, form, totals, replicas)
    direct.combine_all(trace, task.access.plan.x, totals, form, out)


def reduce_by_rank(task: Task) -> None:
    """Total the updates of each target that has any, and merge those totals with x."""
    table, ranks = task.work.once(tables.rank_targets, task)
    count = minimum(task.access.updates, task.access.targets)
    winners.merge_totals(task, table, count, *_reduce_by_slot(task, ranks, count))


def reduce_by_hash(task: Task) -> None:
    """Total each target's updates in the slot of its last one, and apply those to a copy of x."""
    access, hashed = task.access, tables.copy_and_hash(task)
    slots = task.work.once(tables.list_winners, task, hashed)
    rows, step = _reduce_by_slot(task, slots, access.updates)
    by_number = dense_strides(rows.shape, access.keyed, step * rows.dtype.itemsize)
    rows = rows.with_axes(rows.shape, tuple(map(operator.add, rows.strides, by_number)))
    direct.apply(task, replace(hashed.without_losers(access), values=rows), are_totals=True)


def _reduce_by_slot(task: Task, slots: View, count: int) -> tuple[View, int]:
    """Reduce each update into the slot that is listed for it. Gives the first row and the step."""
    trace, form, compact = task.trace, task.form, task.access.by_slots(slots, count)
    # In the order of the indexed axes, so that neither the updates nor x are transposed.
    shape, before = compact.plan.x.shape, min(compact.keyed, default=0)
    order = (*range(1, before + 1), 0, *range(before + 1, len(shape)))
    totals = trace.temporary(shape, form.dtype, order)
    set_all(trace, totals, form.identity)
    accumulate(replace(task, work=IndexWork(trace, compact), access=compact), form, totals)
    rows, (step,) = compact.plan.window(totals)
    return rows, step
