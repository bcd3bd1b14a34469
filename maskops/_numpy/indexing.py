"""Plan indexed reads and updates."""

import operator
from collections.abc import Iterator, Sequence

from maskops._core.access import Access
from maskops._core.index_plan import IndexPlan
from maskops._core.shapes import is_contiguous
from maskops._core.view import View
from maskops._numpy.arrays import (
    array,
    blank,
    deliver,
    flags,
    has_memory,
    memory_of,
    raw,
    run,
    view_of,
)
from maskops._numpy.routines import indexing as routines
from maskops._numpy.routines.combining import combine
from maskops._numpy.routines.targets import Checker, Targets
from maskops._ops.backend import Transfer
from maskops._program.trace import Trace
from maskops._symbolic.values import Value


def gather(trace: Trace, leaves: Sequence[Transfer]) -> None:
    def checker(access: Access) -> Checker:
        if access.where:  # a read visits every position, even one that it does not want
            return "we"
        bounds, all_take = access.plan.bounds, all(_source_for_take(other) for other, _ in leaves)
        if bounds.mode != "raise":
            return "take" if all_take else "we"
        if all_take and has_memory(leaves[0].out):  # a pass of ours spares a copy of the result
            return "we"
        return "NumPy" if bounds.wrap and _numpy_can_check(access.plan) else "we"

    for group in _with_same_updates(leaves):
        with trace.releasing([out for _, out in group]):
            targets = _targets(trace, group[0].access, checker(group[0].access))
            for access, out in group:
                deliver(trace, out, _gather(trace, access, targets, out))


def update(trace: Trace, leaves: Sequence[Transfer], kind: str, unique: bool = False) -> None:
    def checker(plan: IndexPlan) -> Checker:
        can_refuse_negatives = plan.bounds.wrap or kind != "set"
        return "NumPy" if can_refuse_negatives and _numpy_can_check(plan) else "we"

    for group in _with_same_updates(leaves):
        with trace.releasing([out for _, out in group]):
            targets = _targets(trace, group[0].access, checker(group[0].access.plan))
            for access, out in group:
                result = _with_memory(trace, out)
                _update(trace, kind, unique, access, targets, result)
                if result is not out:
                    deliver(trace, out, result.owner)


def check(trace: Trace, access: Access) -> None:
    _targets(trace, access, "we")


def _numpy_can_check(plan: IndexPlan) -> bool:
    return (
        plan.bounds.mode == "raise"
        and plan.x.size > 0
        and 0 not in plan.shape
        and all(index.positions.dtype.kind == "i" for index in plan.indices)
    )


def _with_same_updates(leaves: Sequence[Transfer]) -> list[list[Transfer]]:
    groups: list[list[Transfer]] = []
    for leaf in leaves:
        if not (groups and leaf.access.has_updates_of(groups[-1][-1].access)):
            groups.append([])
        groups[-1].append(leaf)
    return groups


def _targets(trace: Trace, access: Access, checker: Checker) -> Value | None:
    """None for a plain window."""
    plan = access.plan
    if not (plan.indices or access.where):
        return None
    given = [array(trace, _by_update(access, index.positions, ())) for index in plan.indices]
    wheres = [flags(trace, _by_update(access, mask, ())) for mask in access.where]
    axes = tuple((index.size, index.axis, index.constant) for index in plan.indices)
    window_axes = tuple(map(access.keyed.index, access.keyed_window_axes)) if given else ()
    return run(trace, Targets, given, wheres, axes, window_axes, plan.bounds, checker)


def _gather(trace: Trace, access: Access, targets: Value | None, out: View) -> Value:
    plan = access.plan
    if not plan.indices:
        window = raw(trace, plan.window(plan.x).view)
        if targets is None:
            trace.call(operator.setitem, result := blank(trace, out), ..., window)
            return result
        fills = raw(trace, access.values)
        return run(trace, routines.read_window, window, targets, access.keyed_shape, fills)
    source = _source_for_take(access)
    table, axis = raw(trace, source or _table_of(access, plan.x)), source and plan.first
    may_skip = bool(access.where) or plan.bounds.mode == "drop"
    given = raw(trace, _by_update(access, access.values, access.row_axes)) if may_skip else None
    memory = memory_of(trace, out)
    return run(
        trace, routines.gather, table, axis, targets, plan.shape, access.keyed, given, memory
    )


def _source_for_take(access: Access) -> View | None:
    """Unlike indexing, `take` gives a row-major result at once. It would copy a strided source."""
    plan = access.plan
    if len(plan.indices) != 1 or access.keyed != tuple(range(plan.first, plan.last)):
        return None
    if plan.first and access.updates == 1:  # indexing copies that in one loop
        return None
    table = _table_of(access, plan.x)
    axes = (*range(1, plan.first + 1), 0, *range(plan.first + 1, len(table.shape)))
    source = table.permuted(axes)
    is_dense = is_contiguous(source.shape, source.strides, source.dtype.itemsize)
    return source if is_dense and source.size else None


def _update(
    trace: Trace, kind: str, unique: bool, access: Access, targets: Value | None, result: View
) -> None:
    """Under a compiler, `result` may have x's own memory."""
    plan = access.plan
    if targets is None:
        _update_whole_window(trace, kind, access, result)
        return
    _copy(trace, plan.x, result)
    read = raw if kind == "set" else array  # the values may have the accumulator's dtype
    rows = read(trace, _by_update(access, access.values, access.row_axes))
    if plan.indices:
        table = read(trace, _table_of(access, result))
        trace.call(routines.update, kind, table, targets, rows, unique or not access.may_repeat)
    else:
        window = read(trace, _by_update(access, plan.window(result).view, access.row_axes))
        trace.call(routines.update_window, kind, window, targets, rows)


def _update_whole_window(trace: Trace, kind: str, access: Access, result: View) -> None:
    plan = access.plan
    if is_left_blank := _is_large_box(plan):
        for kept, part in zip(_around(plan, plan.x), _around(plan, result), strict=True):
            _copy(trace, kept, part)
    else:
        _copy(trace, plan.x, result)
    window = plan.window(result).view
    if kind == "set":
        _copy(trace, access.values, window)
    else:  # in place is quicker, but an extreme may need the items again
        items = plan.window(plan.x).view if is_left_blank or kind in ("min", "max") else window
        trace.call(combine, kind, *(array(trace, view) for view in (items, access.values, window)))


def _with_memory(trace: Trace, out: View) -> View:
    if has_memory(out):
        return out
    return view_of(trace, blank(trace, out), out.shape, out.dtype, out.permutation)


def _copy(trace: Trace, source: View, target: View) -> None:
    trace.call(operator.setitem, raw(trace, target), ..., raw(trace, source))


def _is_large_box(plan: IndexPlan) -> bool:
    """Whether the window is most of x and has no gaps. Then only what lies around it is copied."""
    is_box = all(axis is None or step == 1 for axis, step in plan.sources)
    return is_box and 2 * plan.window(plan.x).view.size > plan.x.size


def _around(plan: IndexPlan, whole: View) -> Iterator[View]:
    """The parts of an array of x's shape that a large box leaves out."""

    def part(axis: int, start: int, stop: int) -> View:
        shape = (*whole.shape[:axis], stop - start, *whole.shape[axis + 1 :])
        return whole.with_axes(shape, whole.strides, start * whole.strides[axis])

    for (axis, _), extent in zip(plan.sources, plan.shape, strict=True):
        if axis is not None and extent != whole.shape[axis]:
            start, stop = plan.starts[axis], plan.starts[axis] + extent
            yield from (part(axis, 0, start), part(axis, stop, whole.shape[axis]))
            whole = part(axis, start, stop)


def _table_of(access: Access, whole: View) -> View:
    """An array of x's shape, with an axis for each part of a target's key, then the row."""
    plan = access.plan
    window = plan.window(whole).view
    axes = [(i.size, 0 if i.axis is None else whole.strides[i.axis]) for i in plan.indices]
    others = (*access.keyed_window_axes, *access.row_axes)
    axes += [(plan.shape[a], window.strides[a]) for a in others]
    shape, strides = zip(*axes, strict=True)
    return window.with_axes(shape, strides)


def _by_update(access: Access, view: View, row_axes: Sequence[int]) -> View:
    """The keyed axes and then `row_axes`. With no keyed axis, the one update gets an axis."""
    view = view.permuted((*access.keyed, *row_axes))
    return view if access.keyed else view.with_axes((1, *view.shape), (0, *view.strides))
