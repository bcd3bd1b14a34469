"""Reduce many wide rows without atomics: sort them into a segment for each target, and fold those.

Each item of x and of the values is then read once, and each of the result is written once.
"""

import math
from typing import NamedTuple

from maskops._core.access import Access
from maskops._core.dtypes import COMPLEX, FLOAT32
from maskops._core.group_plan import Reduction, Segments
from maskops._core.view import ALIGNMENT, View
from maskops._plan import tuning
from maskops._plan.codecs import Accumulation
from maskops._plan.elementwise import copy
from maskops._plan.indices.direct import start_from_x
from maskops._plan.indices.sharing import IndexWork
from maskops._plan.indices.sorting import list_buckets, sorted_updates
from maskops._plan.segments import by_offsets
from maskops._program.trace import Trace


class Rows(NamedTuple):
    """Views whose axes are in the order of the values' memory."""

    axis: int  # that lists the updates in `values`, and the targets in the other two
    values: View
    x: View
    out: View

    @property
    def lie_apart(self) -> bool:
        return abs(self.out.item_strides[-1]) > 1


def rows_that_pay(access: Access, form: Accumulation, out: View) -> Rows | None:
    if math.prod(access.plan.shape) < tuning.SEGMENTED_ITEMS[_atomics_are_quick(form, out)]:
        return None
    if form.codec.OPERATION == "multiply" and out.dtype in COMPLEX:  # x's halves would have to meet
        return None
    rows = _as_rows(access, out)
    pays = (
        rows is not None
        and abs(rows.values.item_strides[-1]) == 1
        and math.prod(rows.values.shape[rows.axis + 1 :]) >= tuning.SEGMENTED_ROW
        and _are_enough(rows, access.updates, access.targets)
    )
    return rows if pays else None


def reduce(trace: Trace, work: IndexWork, access: Access, kind: str, rows: Rows, out: View) -> None:
    segments = work.once(_find_segments, trace, work, access)
    if not access.plan.covers_x:
        start_from_x(trace, access, out)
    axis, values, start, totals = rows
    if rows.lie_apart:  # the fold cannot transpose
        start = totals = trace.temporary(rows.out.shape, out.dtype)
        copy(trace, rows.x, start)
    by_offsets.reduce(trace, segments, [Reduction(kind, values, axis, None, None, totals, start)])
    if rows.lie_apart:
        copy(trace, totals, rows.out)


def _atomics_are_quick(form: Accumulation, out: View) -> bool:
    """Sums in float32 come in vectors. Narrower items must be widened, which is cheap in the L2."""
    is_cached = not form.encoded or out.size * FLOAT32.itemsize <= tuning.TARGET_BAND_BYTES
    return form.codec.OPERATION == "add" and form.dtype == FLOAT32 and is_cached


def _as_rows(access: Access, out: View) -> Rows | None:
    plan = access.plan
    if access.pick or not (values := access.listed_values):
        return None
    x, reached = (
        plan.reachable(*plan.window(array)).merged(len(plan.indices)) for array in (plan.x, out)
    )
    if not (x and reached):
        return None
    order = tuple(axis for axis in values.order if axis == 0 or values.shape[axis] > 1)
    return Rows(order.index(0), *(view.permuted(order) for view in (values, x, reached)))


def _are_enough(rows: Rows, updates: int, targets: int) -> bool:
    """The fold visits every target, and is as quick as a copy only in vectors."""
    if rows.lie_apart:
        return updates >= tuning.UPDATES_PER_TRANSPOSED_SEGMENT * targets
    read = [view for view in (rows.values, rows.x) if not view.immediate]
    starts = [n for view in read for n in (view.address, view.strides[rows.axis])]
    return updates >= targets or (
        updates * tuning.VECTOR_SEGMENTS_PER_UPDATE >= targets
        and all(n % ALIGNMENT == 0 for n in starts)
    )


def _find_segments(trace: Trace, work: IndexWork, access: Access) -> Segments:
    targets, order = work.once(sorted_updates, trace, work.check, access)
    offsets, counts = (trace.temporary((access.targets + n,), targets.dtype) for n in (1, 0))
    list_buckets(trace, targets, offsets, counts)
    return Segments(offsets, None, None, order)
