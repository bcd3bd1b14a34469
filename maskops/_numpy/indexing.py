"""Plan the primitives that take a key."""

import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from maskops._core.access import Access, Write, plan_access
from maskops._core.dtypes import BOOL
from maskops._core.group_plan import OPERATORS, identity
from maskops._core.index_plan import IndexPlan
from maskops._core.shapes import is_contiguous
from maskops._core.view import View
from maskops._numpy.arrays import (
    array,
    flags,
    make,
    memory_of,
    raw,
    run,
    view_of,
    with_memory,
)
from maskops._numpy.routines import combining
from maskops._numpy.routines import indexing as routines
from maskops._numpy.routines.reductions import find_wins, weigh
from maskops._numpy.routines.targets import find_targets
from maskops._program.trace import Trace
from maskops._symbolic.values import Value

_NARROW_ROW = 4


def gather(trace: Trace, reads: Sequence[Access], outs: Sequence[View]) -> None:
    for group in _with_same_updates(reads):
        with trace.releasing([outs[number] for number in group]):
            targets = _targets(trace, reads[group[0]])
            for number in group:
                _gather(trace, reads[number], targets, outs[number])


def update(
    trace: Trace,
    writes: Sequence[Write],
    outs: Sequence[View],
    unique: bool = False,
) -> None:
    """Update each leaf. Its indices are checked before any write, so the result may be x itself."""
    for group in _with_same_updates([write.access for write in writes]):
        with trace.releasing([outs[number] for number in group]):
            targets = _targets(trace, writes[group[0]].access)
            for number in group:
                (access, kind), out = writes[number], with_memory(trace, outs[number])
                with trace.releasing([out]):
                    if kind in ("argmin", "argmax"):
                        _find_first_extremes(trace, OPERATORS[kind], access, targets, out)
                    else:
                        _update(trace, kind, unique, access, targets, out)


def would_sort(write: Write) -> bool:
    """Tell whether to sort. Narrow rows' products take no more memory than that would."""
    # Weighted sum of 2M into 1000: by `update` 5 ms, sorted 68.
    access, kind = write
    is_wide = access.items > _NARROW_ROW * access.updates
    return bool(access.pick) or is_wide or kind in ("argmin", "argmax")


def combine(trace: Trace, kind: str, x: View, other: View, out: View) -> None:
    _copy(trace, x, with_memory(trace, out))
    trace.call(combining.apply_factors, kind, array(trace, out), array(trace, other))


def check_indices(trace: Trace, access: Access) -> None:
    if access.plan.is_checked:
        _targets(trace, access)


def _find_first_extremes(
    trace: Trace, kind: str, access: Access, targets: Value | None, out: View
) -> None:
    """Find each target's extreme, and then the least position among the updates that equal it."""
    plan, dtype = access.plan, access.values.dtype
    extremes = with_memory(trace, View.pending(out.shape, dtype))
    start = identity(kind, dtype).broadcast(out.shape)
    _update(trace, kind, False, access.with_x(start), targets, extremes)
    best = View.pending(plan.shape, dtype)
    _gather(trace, access.with_x(extremes), targets, best)
    given = array(trace, access.values), array(trace, best)
    wheres = [flags(trace, where) for where in access.where]
    wins = run(trace, find_wins, *given, wheres)
    shape = plan.shape[plan.first : plan.last]
    numbers = view_of(run(trace, np.arange, 0, math.prod(shape), 1, out.dtype), shape, out.dtype)
    positions = numbers.broadcast(plan.shape, plan.first)
    update(
        trace, [Write(plan_access(plan, positions, view_of(wins, plan.shape, BOOL)), "min")], [out]
    )


def _with_same_updates(accesses: Sequence[Access]) -> list[list[int]]:
    """Number the leaves, in runs that can share their targets."""
    # Get from 8 leaves with mode="wrap": shared 5.2 ms, apart 14.
    groups: list[list[int]] = []
    for number, access in enumerate(accesses):
        if not (groups and access.has_updates_of(accesses[number - 1])):
            groups.append([])
        groups[-1].append(number)
    return groups


def _targets(trace: Trace, access: Access) -> Value | None:
    """Find the targets when the program runs, or give None for a plain window."""
    plan = access.plan
    if not (plan.indices or access.where):
        return None
    given = [array(trace, _by_update(access, index.positions, ())) for index in plan.indices]
    wheres = [flags(trace, _by_update(access, mask, ())) for mask in access.where]
    axes = tuple((index.size, index.axis, index.constant) for index in plan.indices)
    window_axes = tuple(map(access.keyed.index, access.keyed_window_axes)) if given else ()
    return run(trace, find_targets, given, wheres, axes, window_axes, plan.bounds)


def _gather(trace: Trace, access: Access, targets: Value | None, out: View) -> None:
    plan = access.plan
    if targets is None:
        _copy(trace, plan.window(plan.x).view, with_memory(trace, out))
    elif not plan.indices:
        window, values = raw(trace, plan.window(plan.x).view), raw(trace, access.values)
        make(trace, out, routines.read_window, window, targets, access.keyed_shape, values)
    else:
        source = _source_for_take(access)
        table, axis = raw(trace, source or access.by_target(plan.x)), source and plan.first
        may_skip = bool(access.where) or plan.bounds.mode == "drop"
        fills = raw(trace, _by_update(access, access.values, access.row_axes)) if may_skip else None
        given = table, axis, targets, plan.shape, access.keyed, fills, memory_of(trace, out)
        make(trace, out, routines.gather, *given)


def _source_for_take(access: Access) -> View | None:
    """View x as a source for `take`, or give None. A strided source will not do: it is copied."""
    # Get of 1024 columns: by `take` 0.31 ms, by indexing 6.0.
    plan = access.plan
    if len(plan.indices) != 1 or access.keyed != tuple(range(plan.first, plan.last)):
        return None
    table = access.by_target(plan.x)
    axes = (*range(1, plan.first + 1), 0, *range(plan.first + 1, len(table.shape)))
    source = table.permuted(axes)
    is_dense = is_contiguous(source.shape, source.strides, source.dtype.itemsize)
    return source if is_dense and source.size else None


def _update(
    trace: Trace, kind: str, unique: bool, access: Access, targets: Value | None, result: View
) -> None:
    """Copy x to `result`, and update that. Under a compiler, it may have x's own memory."""
    plan = access.plan
    if targets is None:
        _update_whole_window(trace, kind, access, result)
        return
    _copy(trace, plan.x, result)
    read = raw if kind == "set" else array  # the values may have the accumulator's dtype
    rows = read(trace, _by_update(access, access.values, access.row_axes))
    if access.weights:
        weights = array(trace, _by_update(access, access.weights, access.row_axes))
        rows = run(trace, weigh, kind, rows, weights)
    if plan.indices:
        table = read(trace, access.by_target(result))
        trace.call(routines.update, kind, table, targets, rows, unique or not access.may_repeat)
    else:
        window = read(trace, _by_update(access, plan.window(result).view, access.row_axes))
        trace.call(routines.update_window, kind, window, targets, rows)


def _update_whole_window(trace: Trace, kind: str, access: Access, result: View) -> None:
    plan = access.plan
    if _is_large_box(plan):
        # `at(x)[1:].set(0)` on 4M: copying only what lies around 0.27 ms, all of x 0.79.
        for kept, part in zip(_around(plan, plan.x), _around(plan, result), strict=True):
            _copy(trace, kept, part)
    else:
        _copy(trace, plan.x, result)
    window = plan.window(result).view
    if kind == "set":
        _copy(trace, access.values, window)
    else:
        items = plan.window(plan.x).view
        trace.call(
            combining.combine,
            kind,
            *(array(trace, view) for view in (items, access.values, window)),
        )


def _copy(trace: Trace, source: View, target: View) -> None:
    trace.call(operator.setitem, raw(trace, target), ..., raw(trace, source))


def _is_large_box(plan: IndexPlan) -> bool:
    """Tell whether the window is most of x, and has no gaps."""
    is_box = all(axis is None or step == 1 for axis, step in plan.sources)
    return is_box and 2 * plan.window(plan.x).view.size > plan.x.size


def _around(plan: IndexPlan, whole: View) -> Iterator[View]:
    """Yield the parts of an array of x's shape that a large box leaves out."""

    def part(axis: int, start: int, stop: int) -> View:
        shape = (*whole.shape[:axis], stop - start, *whole.shape[axis + 1 :])
        return whole.with_axes(shape, whole.strides, start * whole.strides[axis])

    for (axis, _), extent in zip(plan.sources, plan.shape, strict=True):
        if axis is not None and extent != whole.shape[axis]:
            start, stop = plan.starts[axis], plan.starts[axis] + extent
            yield from (part(axis, 0, start), part(axis, stop, whole.shape[axis]))
            whole = part(axis, start, stop)


def _by_update(access: Access, view: View, row_axes: Sequence[int]) -> View:
    """View the keyed axes and then `row_axes`. With no keyed axis, the one update gets an axis."""
    view = view.permuted((*access.keyed, *row_axes))
    return view if access.keyed else view.with_axes((1, *view.shape), (0, *view.strides))
