"""Lower `Unique`: by a rank table of the keys if their range allows, or else by sorting them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from maskops._core.access import plan_access
from maskops._core.dtypes import BOOL, UINT8
from maskops._core.group_plan import Keys, key_range
from maskops._core.index_plan import Bounds, plan_index
from maskops._core.mask_plan import Selection, plan_batches
from maskops._core.shapes import dense_strides, span
from maskops._core.view import View
from maskops._cuda import transfer
from maskops._kernels import unique as kernels
from maskops._kernels.sort import DIGIT_BITS
from maskops._plan import elementwise, hits, ranks, tables, tuning
from maskops._plan.expressions import base_of
from maskops._plan.launch import (
    Constant,
    Number,
    extent,
    integer_type,
    integers,
    launch_blocks,
    narrowest_index,
    needs_wide_offsets,
    row_major_walk,
)
from maskops._plan.pack import table_argument
from maskops._plan.select import select
from maskops._plan.sort import Digit, Passes, outs_of
from maskops._plan.task import IndexWork, Task
from maskops._program.lazy import key_of
from maskops._program.trace import Trace, Wait
from maskops._symbolic.integers import maximum, minimum

_PART_BITS = 24  # of a longer code, at a time: whole digits that fit a target
_TARGET_BITS = 30


class _Codes:
    """The range of the keys that are kept. It does not hold the keys, whose memory may go."""

    def __init__(self, trace: Trace, keys: Keys, may_wait: bool) -> None:
        items, limit, batch_dims = keys
        self.drops = limit is not None
        self.batches, self.length = items.shape[:batch_dims], items.size
        self.batch_length = math.prod(items.shape[batch_dims:])
        self.least, most = key_range(items.dtype) if limit is None else (0, limit - 1)
        self.count = maximum(most - self.least + 1, 0) if self.length else 0
        if may_wait and not self.fit_a_table:
            low, high = _measure(trace, items)
            self.least = maximum(self.least, low)
            self.count = maximum(minimum(most, high) - self.least + 1, 0)

    @property
    def fit_a_table(self) -> bool:
        most = maximum(tuning.SMALL_KEY_RANGE, tuning.RANGE_PER_KEY * self.length)
        return math.prod(self.batches) * self.count <= most or not self.length

    def launch(
        self, trace: Trace, kernel: Any, items: View | None = None, reach: int = 0, /, **named: Any
    ) -> None:
        """Launch a kernel that has a lane for each key, and forms offsets up to `reach`."""
        wide = needs_wide_offsets(self.length, reach)
        if items:
            wide = wide or needs_wide_offsets(span(items.shape, items.item_strides))
            base, walk = integer_type(items.dtype), (items.shape, items.item_strides, wide)
            named["items"] = kernels.Items(
                base_of(items, base, wide), *row_major_walk(*walk), items.dtype == BOOL
            )
        keys = kernels.Keys(
            self.length,
            extent(self.batch_length, wide) if self.batches else None,
            Number(self.least % 2**64, "u64"),
            Number(self.count, "u64") if self.drops else None,
        )
        launch_blocks(trace, kernel, self.length, tuning.INDEX_TILE, wide=wide, keys=keys, **named)


class _Found(NamedTuple):
    """A rank table with a hit for each distinct key, and what leads from a key to its hit."""

    codes: _Codes
    table: View  # over each batch's codes; or, after a sort, over its keys `in_order`
    listed: View  # each key's target; or, after a sort, the order
    in_order: View | None = None


def count_distinct(trace: Trace, keys: Keys) -> Wait:
    """Lower `HowManyDistinct`."""
    table = _find_once(trace, keys, may_wait=True).table
    return ranks.count_hits(trace, table, None)


def unique(
    trace: Trace, keys: Keys, padding: View | None, missing_rank: int, outs: Sequence[View]
) -> None:
    codes, table, listed, in_order = _find_once(trace, keys, may_wait=False)
    (values, inverse, *counts), batch_dims = outs, keys.batch_dims
    named = {"missing": Number(missing_rank, integer_type(inverse.dtype)), "out": integers(inverse)}
    if in_order:
        plan = plan_batches(in_order, table, batch_dims)
        select(trace, [Selection(plan, padding)], [values], *counts)
        lists = {"order": integers(listed), "in_order": integers(in_order)}
        codes.launch(trace, kernels.rank_by_order, firsts=table_argument(table), **lists, **named)
        return
    origin = Number(codes.least % 2**64, "u64")
    hits.nonzero(trace, table, [padding] if padding else [], batch_dims, [values], origin)
    marks = {"targets": integers(listed), "span": table.shape[-1], "marks": table_argument(table)}
    codes.launch(trace, kernels.rank_by_target, None, table.size, **marks, **named)
    if counts:
        ranks.count(trace, table, 1, False, *counts)


def _find_once(trace: Trace, keys: Keys, may_wait: bool) -> _Found:
    tag = key_of(keys.limit), keys.batch_dims
    found: _Found = trace.once(_find, keys.items, keys, may_wait, tag=tag)
    return found


def _find(trace: Trace, items: View, keys: Keys, may_wait: bool) -> _Found:
    codes = _Codes(trace, keys, may_wait)
    return (_mark if codes.fit_a_table else _sort)(trace, codes, items)


def _measure(trace: Trace, items: View) -> tuple[int, int]:
    """Find the least and the greatest key. The host waits."""
    ends = {operator: trace.temporary((), items.dtype) for operator in ("min", "max")}
    totals = [elementwise.Total(items, operator, out) for operator, out in ends.items()]
    elementwise.total(trace, totals, 1, items.size, 1)
    where = (), (), items.dtype, trace.device, trace.stream
    low, high = (trace.count(_read_integer, end.address, *where, guess=0) for end in ends.values())
    return low, high


def _read_integer(*where: Any) -> int:
    return int(transfer.download(*where))


def _mark(trace: Trace, codes: _Codes, items: View) -> _Found:
    shape = (*codes.batches, maximum(codes.count, 1))
    size, nothing = math.prod(shape), View.of_bits(0, UINT8)
    targets = trace.temporary((codes.length,), narrowest_index(size))
    codes.launch(
        trace, kernels.list_key_targets, items, size, span=shape[-1], out=integers(targets)
    )
    plan = plan_index(nothing.broadcast((size,)), [targets], Bounds("drop", wrap=False))
    assert plan is not None
    access = plan_access(plan, nothing, None)
    marks = tables.mark_targets(Task(IndexWork(trace, access), access, "set", plan.x))
    return _Found(codes, marks.with_axes(shape, dense_strides(shape)), targets)


def _sort(trace: Trace, codes: _Codes, items: View) -> _Found:
    """Sort by the codes, some bits at a time, and then by the batch."""
    largest = codes.count - (not codes.drops)
    parts: list[tuple[int | None, int]] = [(0, largest)]
    is_long = largest >= 2**_TARGET_BITS
    if is_long:
        shifts = (shift for shift in range(0, 64, _PART_BITS) if largest >> shift)
        parts = [(shift, minimum(largest >> shift, 2**_PART_BITS - 1)) for shift in shifts]
    if codes.batches:
        parts.append((None, math.prod(codes.batches) - 1))

    passes, width = Passes(trace, codes.length, needs_wide_offsets(codes.length)), DIGIT_BITS.value
    both = trace.temporary((2, codes.length), passes.index_type)
    targets = [
        both.with_axes((codes.length,), both.strides[1:], n * both.strides[0]) for n in (0, 1)
    ]
    orders, order = [passes.new_list(), passes.new_list()], None
    for shift, most in parts:
        codes.launch(
            trace,
            kernels.list_digits,
            items,
            order=order and integers(order),
            shift=None if shift is None else Number(shift, "u64"),
            out=integers(targets[0]),
            BITS=Constant(_PART_BITS if is_long else _TARGET_BITS),
        )
        digit = 0
        while most >> digit or not order:
            outs = outs_of(targets[1], orders[0], None)
            passes.make(Digit(digit, width), targets[0], order, outs)
            order, targets, orders, digit = orders[0], targets[::-1], orders[::-1], digit + width

    assert order is not None
    shape = (*codes.batches, codes.batch_length)
    in_order = View.dense(both.address, shape, items.dtype, trace.device)
    firsts = View.dense(orders[0].address, shape, BOOL, trace.device)
    lists = {"order": order, "in_order": in_order, "firsts": firsts}
    codes.launch(
        trace, kernels.find_firsts, items, **{name: integers(view) for name, view in lists.items()}
    )
    return _Found(codes, ranks.rank_table(trace, firsts), order, in_order)
