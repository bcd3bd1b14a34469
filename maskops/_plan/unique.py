"""Lower `Unique`: by a rank table of the keys if their range allows, or else by sorting them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from maskops._core.access import plan_by_index
from maskops._core.dtypes import BOOL, UINT8
from maskops._core.group_plan import Keys, key_range
from maskops._core.index_plan import Bounds
from maskops._core.mask_plan import Selection, plan_batches
from maskops._core.shapes import dense_strides, span
from maskops._core.view import View
from maskops._cuda import transfer
from maskops._kernels import unique as kernels
from maskops._kernels.sort import DIGIT_BITS
from maskops._plan import elementwise, hits, ranks, tables, tuning
from maskops._plan.expressions import base_of
from maskops._plan.launch import (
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
        named["items"] = ()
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


class _Marked(NamedTuple):
    """A rank table over each batch's codes, and each key's position in that."""

    codes: _Codes
    table: View
    targets: View


class _Sorted(NamedTuple):
    """Each batch's keys in order, with a rank table of the first of each run."""

    codes: _Codes
    table: View
    keys: View
    words: View  # their codes
    order: View


def count_distinct(trace: Trace, keys: Keys) -> Wait:
    """Lower `HowManyDistinct`."""
    table = _find_once(trace, keys, may_wait=True).table
    return ranks.count_hits(trace, table, None)


def unique(
    trace: Trace, keys: Keys, padding: View | None, missing_rank: int, outs: Sequence[View]
) -> None:
    found, (values, inverse, *counts) = _find_once(trace, keys, may_wait=False), outs
    codes, table, batch_dims = found.codes, found.table, keys.batch_dims
    missing = Number(missing_rank, integer_type(inverse.dtype))
    if isinstance(found, _Sorted):
        selection = Selection(plan_batches(found.keys, table, batch_dims), padding)
        select(trace, [selection], [values], *counts)
        _rank_sorted(trace, found, missing, inverse)
        return
    origin = Number(codes.least % 2**64, "u64")
    hits.nonzero(trace, table, [padding] if padding else [], batch_dims, [values], origin)
    codes.launch(
        trace,
        kernels.rank_by_target,
        None,
        table.size,
        targets=integers(found.targets),
        span=table.shape[-1],
        marks=table_argument(table),
        missing=missing,
        out=integers(inverse),
    )
    if counts:
        ranks.count(trace, table, 1, False, *counts)


def _find_once(trace: Trace, keys: Keys, may_wait: bool) -> _Marked | _Sorted:
    tag = key_of(keys.limit), keys.batch_dims
    found: _Marked | _Sorted = trace.once(_find, keys.items, keys, may_wait, tag=tag)
    return found


def _find(trace: Trace, items: View, keys: Keys, may_wait: bool) -> _Marked | _Sorted:
    codes = _Codes(trace, keys, may_wait)
    return _mark(trace, codes, items) if codes.fit_a_table else _sort(trace, codes, items)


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


def _mark(trace: Trace, codes: _Codes, items: View) -> _Marked:
    shape = (*codes.batches, maximum(codes.count, 1))
    size = math.prod(shape)
    targets = trace.temporary((codes.length,), narrowest_index(size))
    codes.launch(
        trace, kernels.list_key_targets, items, size, span=shape[-1], out=integers(targets)
    )
    table = View.of_bits(0, UINT8).broadcast((size,))
    access = plan_by_index(table, 0, targets, Bounds("drop", wrap=False))
    marks = tables.mark_targets(Task(IndexWork(trace, access), access, "set", table))
    return _Marked(codes, marks.with_axes(shape, dense_strides(shape)), targets)


def _sort(trace: Trace, codes: _Codes, items: View) -> _Sorted:
    """Sort by the codes, and then by the batch."""
    length, largest = codes.length, codes.count - (not codes.drops)
    passes, word = _passes(trace, length), np.dtype("u4" if largest < 2**32 else "u8")
    spaces = [trace.scratch(length * max(word.itemsize, items.dtype.itemsize)) for _ in range(2)]
    words = [View.dense(address, (length,), word, trace.device) for address in spaces]
    orders, order = [passes.new_list(), passes.new_list()], None
    by_batch = [(None, math.prod(codes.batches) - 1)] * bool(codes.batches)
    for listed, most in [(items, largest), *by_batch]:
        lists = {"order": order and integers(order), "out": integers(words[0])}
        codes.launch(trace, kernels.list_codes, listed, **lists)
        digit = Digit(0, DIGIT_BITS.value)
        while most >> digit.shift or not order:
            passes.make(digit, words[0], order, outs_of(words[1], orders[0], None))
            order, words, orders = orders[0], words[::-1], orders[::-1]
            digit = digit._replace(shift=digit.shift + digit.width)
    assert order is not None
    if by_batch:
        codes.launch(
            trace, kernels.list_codes, items, order=integers(order), out=integers(words[0])
        )

    shape = (*codes.batches, codes.batch_length)
    keys = View.dense(words[1].address, shape, items.dtype, trace.device)
    firsts = View.dense(orders[0].address, shape, BOOL, trace.device)
    arrays = {"codes": words[0], "in_order": keys, "firsts": firsts}
    codes.launch(trace, kernels.find_firsts, **{name: integers(v) for name, v in arrays.items()})
    return _Sorted(codes, ranks.rank_table(trace, firsts), keys, words[0], order)


def _rank_sorted(trace: Trace, found: _Sorted, missing: Number, inverse: View) -> None:
    """Write the ranks. If they outgrow the L2, one pass first groups them by where they go."""
    codes, table, _, words, order = found
    named = {"codes": integers(words), "firsts": table_argument(table), "missing": missing}
    rank = partial(codes.launch, trace, kernels.rank_sorted, **named)
    if inverse.nbytes <= tuning.cached_bytes(trace.device):
        rank(order=integers(order), out=integers(inverse))
        return
    passes, width = _passes(trace, codes.length), DIGIT_BITS.value
    listed, positions, moved = (passes.new_list() for _ in range(3))
    rank(order=None, out=integers(listed))
    top = Digit(maximum((codes.length - 1).bit_length() - width, 0), width)
    passes.make(top, order, listed, outs_of(positions, moved, None))
    lists = {"order": integers(positions), "ranks": integers(moved), "out": integers(inverse)}
    codes.launch(trace, kernels.unsort, **lists)


def _passes(trace: Trace, length: int) -> Passes:
    return Passes(trace, length, needs_wide_offsets(length), whole_words=True)
