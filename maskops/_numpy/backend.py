"""The back end's methods.

Some of NumPy's functions can only make their own result. Where the framework can adopt that, a
result has no memory until its routine has run.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from maskops._core.access import Access
from maskops._core.conversion import convert_items
from maskops._core.dtypes import BOOL, DType
from maskops._core.group_plan import Grouping, Reduction, Repetition, Segments, total_of
from maskops._core.mask_plan import FillPlan, MaskPlan
from maskops._core.rank_table import CHUNK_ENTRIES, chunk_count
from maskops._core.scalars import fitted
from maskops._core.shapes import Shape
from maskops._core.view import CPU, View
from maskops._numpy import groups, indexing
from maskops._numpy.arrays import (
    array,
    blank,
    deliver,
    flags,
    halves,
    has_memory,
    memory_of,
    raw,
    run,
    view_of,
)
from maskops._numpy.routines import filling, masks, rank_tables
from maskops._numpy.routines.items import copy_of
from maskops._ops.backend import Backend, ScannedMask, Selection, Totals, Transfer, Update
from maskops._ops.operation import Input
from maskops._program.trace import Trace
from maskops._symbolic.values import Value, example_of

_OPERATORS = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


class NumPyBackend(Backend):
    def __init__(self, subject: Input, trace: Trace) -> None:
        self.subject, self._trace = subject, trace
        self._bad_offsets: int | None = None  # once they are counted

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._trace.compute(function, *arguments)

    def specialize(self, value: Any) -> Any:
        return self._trace.specialize(value)

    def setting(self, read: Callable[[], Any]) -> Any:
        return self._trace.setting(read)

    def place(self, view: View, name: str) -> View:
        return view

    def convert(self, view: View, dtype: DType) -> View:
        trace, given = self._trace, view.without_repeats()
        items = run(trace, convert_items, array(trace, given), dtype)
        return view_of(trace, items, given.shape, dtype, given.permutation).broadcast(view.shape)

    def check_fit(self, view: View, dtype: DType, name: str) -> None:
        self._trace.call(fitted, array(self._trace, view.without_repeats()), name, dtype)

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        if self.subject.framework.adopts_numpy_arrays:
            return View.dense(0, shape, dtype, CPU, order)
        return self._trace.empty(shape, dtype, order)

    def temporary(self, shape: Shape, dtype: DType) -> View:
        return self._trace.temporary(shape, dtype)

    def scan(self, mask: View, counted: bool, upcoming: View | None = None) -> ScannedMask:
        """The flags stand as the owner. Any scan can be counted, and is so only once."""
        found, guess = flags(self._trace, mask), example_of(mask.size) // 2
        wait = cache(partial(self._trace.wait, masks.count_all, found, guess=guess))
        return ScannedMask(replace(mask, owner=found), wait)

    def count(self, hits: ScannedMask, scale: int, out: View) -> None:
        self._make(out, masks.count, hits.mask.owner, scale, out.shape, out.dtype)

    def count_misfits(
        self, hits: ScannedMask, batches: int, least: int, most: int
    ) -> Callable[[], int]:
        found = hits.mask.owner
        return partial(self._trace.check, masks.count_misfits, found, batches, least, most)

    def select(self, hits: ScannedMask, leaves: Sequence[Selection]) -> None:
        for leaf in leaves:
            with self._trace.releasing([leaf.out]):
                self._select(hits.mask.owner, *leaf)

    def select_batches(self, leaves: Sequence[Selection], counts: View | None) -> None:
        hits = self.scan(leaves[0].plan.mask, counted=False)
        self.select(hits, leaves)
        if counts:
            self.count(hits, leaves[0].plan.items_per_hit, counts)

    def scatter(self, hits: ScannedMask, plan: MaskPlan, source: View, out: View) -> None:
        trace = self._trace
        given = raw(trace, plan.x), blank(trace, out), hits.mask.owner, raw(trace, source)
        if plan.batch_dims:
            self._make(out, masks.scatter_batches, *given, plan.batch_dims)
        else:
            listed = plan.shape_with_count(hits.wait())
            self._make(out, masks.scatter, *given, plan.first, listed, plan.flat)

    def fill(self, plan: FillPlan, out: View) -> None:
        trace, order = self._trace, out.permutation
        with trace.releasing([out]):
            found = flags(trace, plan.mask)
            if order and all(plan.mask.strides) and plan.mask.order != order:
                found = run(trace, copy_of, found, order)  # cheaper than rearranging the result
            given = raw(trace, plan.x), blank(trace, out), order, found, raw(trace, plan.value)
            self._make(out, filling.fill, *given)

    def nonzero(
        self, hits: ScannedMask, paddings: Sequence[View], outs: Sequence[View], batch_dims: int = 0
    ) -> None:
        trace, shape, dtype = self._trace, outs[0].shape, outs[0].dtype
        given = hits.mask.owner, [array(trace, value) for value in paddings], shape, dtype
        found = trace.call(masks.nonzero, *given, batch_dims, like=(None,) * len(outs))
        for out, positions in zip(outs, found, strict=True):
            deliver(trace, out, positions)

    def pack(self, mask: View, invert: bool, out: View) -> None:
        found = flags(self._trace, mask)
        found = run(self._trace, np.logical_not, found) if invert else found
        self._make(out, rank_tables.pack, found, out.shape[:-1])

    def combine(self, left: View, right: View, operator: str, out: View) -> None:
        trace, batch, ufunc = self._trace, out.shape[:-1], _OPERATORS[operator]
        if batch or not (left.packed and right.packed):
            joined = run(trace, ufunc, flags(trace, left), flags(trace, right))
            self._make(out, rank_tables.pack, joined, batch)
        else:
            count = chunk_count(left.size) * CHUNK_ENTRIES
            joined = run(trace, ufunc, halves(trace, left, count), halves(trace, right, count))
            self._make(out, rank_tables.table_of, joined)

    def bits(self, words: View, length: int, offset: int) -> View:
        trace, (*rows, count) = self._trace, words.shape
        unpacked = run(trace, rank_tables.bits_in, array(trace, words))
        whole = view_of(trace, unpacked, (*rows, 8 * words.dtype.itemsize * count), BOOL)
        return whole.with_axes((*rows, length), whole.strides, offset)

    def list_ranks(
        self, hits: ScannedMask, fill_value: View, out: View, batch_dims: int = 0
    ) -> None:
        fill = array(self._trace, fill_value)
        self._make(out, masks.list_ranks, hits.mask.owner, fill, batch_dims, out.dtype)

    def list_offsets(self, hits: ScannedMask, out: View) -> None:
        self._make(out, masks.list_offsets, hits.mask.owner, out.shape, out.dtype)

    def gather(self, leaves: Sequence[Transfer]) -> None:
        indexing.gather(self._trace, leaves)

    def update(self, leaves: Sequence[Transfer], how: Update) -> None:
        indexing.update(self._trace, leaves, how.kind, how.unique)

    def check(self, access: Access) -> Callable[[], None]:
        return partial(indexing.check, self._trace, access)

    def group(self, grouping: Grouping) -> None:
        groups.group(self._trace, grouping)

    def reduce_by_ids(
        self, leaves: Sequence[tuple[Access, Reduction]], deterministic: bool
    ) -> None:
        for number, (access, leaf) in enumerate(leaves):
            with self._trace.releasing([leaf.out]):
                groups.by_ids(self._trace, access, leaf, are_checked=number > 0)

    def reduce_by_offsets(self, segments: Segments, leaves: Sequence[Reduction]) -> None:
        first = leaves[0]
        entries = segments.indices.shape[-1] if segments.indices else first.x.shape[first.axis]
        are_sound = not self.count_bad_offsets(segments.offsets, entries)()
        groups.by_offsets(self._trace, segments, leaves, entries, are_sound)

    def count_bad_offsets(self, offsets: View, entries: int) -> Callable[[], int]:
        """A call has one array of offsets, so the check and the reduction share the count."""
        if (count := self._bad_offsets) is None:
            count = self._bad_offsets = groups.count_bad_offsets(self._trace, offsets, entries)
        return lambda: count

    def total(self, counts: View, counted: bool) -> Totals:
        """The counts themselves are the form that NumPy takes."""
        trace, guess = self._trace, example_of(counts.size)
        return Totals(counts, lambda: trace.wait(total_of, array(trace, counts), guess=guess))

    def repeat(self, runs: View | int, leaves: Sequence[Repetition], count: View | None) -> None:
        groups.repeat(self._trace, runs, leaves, count)

    def adopt(self, out: View, flat: View) -> None:
        if flat is not out and not has_memory(out):
            self._make(out, np.ndarray.reshape, flat.owner, out.shape)

    def _select(self, found: Value, plan: MaskPlan, padding: View | None, out: View) -> None:
        trace, axis = self._trace, plan.compact_axis
        given, filler = (raw(trace, plan.x), found), padding and raw(trace, padding)
        if not padding:
            self._make(out, masks.select, *given, plan.first, plan.flat, memory_of(trace, out))
        elif plan.batch_dims:
            self._make(out, masks.select_batches, *given, plan.batch_dims, out.shape, filler)
        else:
            selected = run(trace, masks.select, *given, plan.first, plan.flat, None)
            self._make(out, masks.resized, selected, axis, out.shape[axis], filler)

    def _make(self, out: View, routine: Callable[..., Any], *arguments: Any) -> None:
        deliver(self._trace, out, run(self._trace, routine, *arguments))
