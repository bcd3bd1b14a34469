"""Reduce into an array whose items are not in the form in which they accumulate.

| The accumulator has a place for | When | Then |
| --- | --- | --- |
| Each item of x | The updates are about as many | It is combined with x |
| Each target that a rank table marks | They are fewer | It is merged with x |
| Each update; repeats use their winner's | They are very few | It is applied to a copy of x |

The first two also serve any dtype whose rows lie apart in x, since they can be row-major.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from maskops._core.access import Access
from maskops._core.dtypes import COMPLEX
from maskops._core.shapes import Shape, dense_strides
from maskops._core.view import View
from maskops._kernels import last_wins as merging
from maskops._kernels import updates as kernels
from maskops._ops.backend import Transfer
from maskops._plan import tuning
from maskops._plan.codecs import Accumulation
from maskops._plan.elementwise import set_all
from maskops._plan.indices import places
from maskops._plan.indices.direct import apply, is_in_place, start_from_x
from maskops._plan.indices.merging import Merge, Totals
from maskops._plan.indices.sharing import IndexWork
from maskops._plan.launch import Number, word_type
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling
from maskops._program.trace import Trace
from maskops._symbolic.integers import maximum, minimum

Reduce = Callable[[IndexWork, Access, View], None]  # into the view, which has the shape of x


def reduce_encoded(
    trace: Trace, work: IndexWork, access: Access, form: Accumulation, reduce: Reduce, out: View
) -> None:
    if out.size <= most_widened(access, out):
        _by_item(trace, work, access, form, reduce, out, out.permutation)
    elif places.hashing_pays(
        access, is_in_place(access, out), table_is_slow=True, few=tuning.FEW_HASHES
    ):
        _by_update(trace, work, access, form, reduce, out)
    else:
        _by_rank(trace, work, access, form, reduce, out)


def most_widened(access: Access, out: View) -> int:
    """The most items that x may have, for each to get a place."""
    affordable = tuning.ITEMS_PER_UPDATED_ITEM * math.prod(access.plan.shape)
    return affordable if is_in_place(access, out) else maximum(affordable, tuning.WIDENED_ITEMS)


def row_major_pays(access: Access, form: Accumulation, out: View) -> bool:
    """Whether a row lies in `out` by single items or short runs, and enough are updated."""
    plan, last = access.plan, len(out.shape) - 1
    row = [plan.sources[axis][0] for axis in access.row_axes]
    nbytes, updated = out.size * form.dtype.itemsize, math.prod(plan.shape)
    if not (
        out.permutation is not None
        and plan.sources[-1][0] == last
        and len(plan.shape) - 1 not in access.keyed
        and out.dtype not in COMPLEX
        and nbytes >= tuning.REARRANGED_BYTES
    ):
        return False
    if out.order[-1] in row:
        is_short = any(abs(step) <= tuning.REARRANGED_RUN for step in plan.window(out).steps)
        return is_short and out.size <= tuning.ITEMS_PER_UPDATED_ITEM * updated
    # Encoded items have their own ways for few updates, and in place there is no copy to spare.
    if nbytes >= tuning.RANKED_BYTES and not (form.encoded or is_in_place(access, out)):
        return out.size <= tuning.ITEMS_PER_RANKED_ITEM * updated
    return nbytes <= tuning.BYTES_PER_REARRANGED_UPDATE * updated


def reduce_row_major(
    trace: Trace, work: IndexWork, access: Access, form: Accumulation, reduce: Reduce, out: View
) -> None:
    is_small = out.size * form.dtype.itemsize < tuning.RANKED_BYTES
    if is_small or out.size <= most_widened(access, out):
        _by_item(trace, work, access, form, reduce, out, order=None)
    else:
        _by_rank(trace, work, access, form, reduce, out)


def _by_item(
    trace: Trace,
    work: IndexWork,
    access: Access,
    form: Accumulation,
    reduce: Reduce,
    out: View,
    order: Shape | None,
) -> None:
    """`order` is that of the accumulator's axes."""
    # An accumulator as wide as the items lives in the result.
    x, itemsize = access.plan.x, form.dtype.itemsize
    in_result = (
        itemsize == out.dtype.itemsize and order == out.permutation and not is_in_place(access, out)
    )
    address = out.address if in_result else trace.scratch(out.size * itemsize)
    totals = View.dense(address, out.shape, form.dtype, out.device, order)
    work.check.check_ahead(out.size)
    set_all(trace, totals, form.identity)
    reduce(work, access, totals)
    combine_totals(trace, x, totals, form, out)


def combine_totals(trace: Trace, x: View, totals: View, form: Accumulation, out: View) -> None:
    options = TileOptions(ragged=True, flat=True)
    tiling = Tiling(x.shape, [totals, x, out], options=options, order=out.order)
    tiling.launch(
        trace,
        kernels.combine_all,
        x=tiling.operand(x),
        totals=tiling.operand(totals, form.type),
        identity=Number(form.identity, word_type(form.dtype.itemsize)),
        out=tiling.operand(out),
        codec=form.codec,
    )


def _by_rank(
    trace: Trace, work: IndexWork, access: Access, form: Accumulation, reduce: Reduce, out: View
) -> None:
    table, ranks = work.once(places.rank_targets, trace, work.check, access)
    count = minimum(access.updates, access.targets)
    rows, step = _reduce_by_place(trace, access, form, reduce, ranks, count)
    if not access.plan.covers_x:
        start_from_x(trace, access, out)
    merge = Merge(replace(access, values=rows), out, totals=Totals(form, count, step))
    absent: dict[str, Any] = {"winners": None, "updates": None, "IN_RESULT": False}
    merge.tiling.launch(trace, merging.merge, sides=merge.sides, table=table, **absent)


def _by_update(
    trace: Trace, work: IndexWork, access: Access, form: Accumulation, reduce: Reduce, out: View
) -> None:
    hashed = places.copy_and_hash(trace, work, access, out)
    winners = work.once(places.list_winners, trace, work.check, access, hashed)
    rows, step = _reduce_by_place(trace, access, form, reduce, winners, access.updates)
    by_number = dense_strides(rows.shape, access.keyed, step * form.dtype.itemsize)
    rows = rows.with_axes(rows.shape, tuple(map(operator.add, rows.strides, by_number)))
    totals = replace(hashed.without_losers(access), values=rows)
    apply(work.check, totals, form, out, are_totals=True)


def _reduce_by_place(
    trace: Trace, access: Access, form: Accumulation, reduce: Reduce, listed: View, count: int
) -> tuple[View, int]:
    """`listed` has each update's place. Returns the first row of totals, and their step."""
    compact = access.by_places(listed, count)
    # In the order of the indexed axes, so that neither the updates nor x are transposed.
    shape, before = compact.plan.x.shape, min(access.keyed, default=0)
    order = (*range(1, before + 1), 0, *range(before + 1, len(shape)))
    address = trace.scratch(math.prod(shape) * form.dtype.itemsize)
    totals = View.dense(address, shape, form.dtype, trace.device, order)
    set_all(trace, totals, form.identity)
    reduce(IndexWork(trace, Transfer(compact, totals)), compact, totals)
    rows, (step,) = compact.plan.window(totals)
    return rows, step
