"""The back end's methods. NumPy makes each result itself, and the waiting view adopts it."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from maskops._core.access import Access
from maskops._core.conversion import convert_items
from maskops._core.dtypes import BOOL, DType
from maskops._core.group_plan import Grouping, Reduction, Repetition, Segments, total_of
from maskops._core.mask_plan import FillPlan, MaskPlan
from maskops._core.shapes import Shape
from maskops._core.view import CPU, View
from maskops._numpy import groups, indexing, masks, rank_tables, reductions
from maskops._numpy.items import Array
from maskops._ops.backend import Backend, ScannedMask, Selection, Totals, Transfer, Update
from maskops._ops.operation import Input


class NumPyBackend(Backend):
    def __init__(self, subject: Input) -> None:
        self.subject = subject

    def place(self, view: View, name: str) -> View:
        return view

    def convert(self, view: View, dtype: DType) -> View:
        items = convert_items(view.without_repeats().numpy(), dtype)
        return View.of_numpy(items).broadcast(view.shape)

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        return View.dense(0, shape, dtype, CPU, order)

    def temporary(self, shape: Shape, dtype: DType) -> View:
        return View.of_numpy(np.empty(shape, dtype))

    def scan(self, mask: View, counted: bool, upcoming: View | None = None) -> ScannedMask:
        flags = rank_tables.flags_of(mask)
        scanned = View(0, mask.shape, flags.strides, BOOL, CPU, owner=flags)
        return ScannedMask(scanned, lambda: int(np.count_nonzero(flags)))

    def count(self, hits: ScannedMask, scale: int, out: View) -> None:
        _adopt(out, masks.count(hits.mask.owner, scale, out))

    def count_misfits(
        self, hits: ScannedMask, batches: int, least: int, most: int
    ) -> Callable[[], int]:
        flags = hits.mask.owner
        counts = flags.reshape(batches, flags.size // (batches or 1)).sum(axis=1)
        return lambda: int(np.count_nonzero((counts < least) | (counts > most)))

    def select(self, hits: ScannedMask, leaves: Sequence[Selection]) -> None:
        for plan, padding, out in leaves:
            _adopt(out, masks.select(plan, hits.mask.owner, padding, out))

    def select_batches(self, leaves: Sequence[Selection], counts: View | None) -> None:
        hits = self.scan(leaves[0].plan.mask, counted=False)
        self.select(hits, leaves)
        if counts:
            self.count(hits, leaves[0].plan.items_per_hit, counts)

    def scatter(self, hits: ScannedMask, plan: MaskPlan, source: View, out: View) -> None:
        _adopt(out, masks.scatter(plan, hits.mask.owner, source, out))

    def fill(self, plan: FillPlan, out: View) -> None:
        _adopt(out, masks.fill(plan, out))

    def nonzero(
        self, hits: ScannedMask, paddings: Sequence[View], outs: Sequence[View], batch_dims: int = 0
    ) -> None:
        found = masks.nonzero(hits.mask.owner, paddings, outs, batch_dims)
        for out, positions in zip(outs, found, strict=True):
            _adopt(out, positions)

    def pack(self, mask: View, invert: bool, out: View) -> None:
        flags = rank_tables.flags_of(mask)
        _adopt(out, rank_tables.pack(~flags if invert else flags, out.shape[:-1]))

    def combine(self, left: View, right: View, operator: str, out: View) -> None:
        _adopt(out, rank_tables.combine(left, right, operator, out.shape[:-1]))

    def bits(self, words: View, length: int, offset: int) -> View:
        return View.of_numpy(rank_tables.bits_in(words)[..., offset : offset + length].view(bool))

    def list_ranks(
        self, hits: ScannedMask, fill_value: View, out: View, batch_dims: int = 0
    ) -> None:
        flags = hits.mask.owner
        rows = flags.reshape(*out.shape[:batch_dims], math.prod(out.shape[batch_dims:]))
        ranks = rows.cumsum(axis=-1, dtype=out.dtype).reshape(out.shape) - 1
        _adopt(out, np.where(flags, ranks, fill_value.numpy()))

    def list_offsets(self, hits: ScannedMask, out: View) -> None:
        offsets = np.zeros(out.shape, out.dtype)
        offsets[..., 1:] = hits.mask.owner.sum(axis=-1).reshape(offsets[..., 1:].shape).cumsum(-1)
        _adopt(out, offsets)

    def gather(self, leaves: Sequence[Transfer]) -> None:
        for (_, out), items in zip(leaves, indexing.gather(leaves), strict=True):
            _adopt(out, items)

    def update(self, leaves: Sequence[Transfer], how: Update) -> None:
        results = indexing.update(leaves, how.kind, how.unique)
        for (_, out), items in zip(leaves, results, strict=True):
            _adopt(out, items)

    def check(self, access: Access) -> Callable[[], None]:
        return partial(indexing.check, access)

    def group(self, grouping: Grouping) -> None:
        for out, items in zip(grouping.outs, groups.group(grouping), strict=True):
            _adopt(out, items)

    def reduce_by_ids(
        self, leaves: Sequence[tuple[Access, Reduction]], deterministic: bool
    ) -> None:
        for number, (access, leaf) in enumerate(leaves):
            _adopt(leaf.out, reductions.by_ids(access, leaf, are_checked=number > 0))

    def reduce_by_offsets(self, segments: Segments, leaves: Sequence[Reduction]) -> None:
        for leaf in leaves:
            _adopt(leaf.out, reductions.by_offsets(segments, leaf))

    def count_bad_offsets(self, offsets: View, entries: int) -> Callable[[], int]:
        return partial(reductions.count_bad_offsets, offsets.numpy(), entries)

    def total(self, counts: View, counted: bool) -> Totals:
        """The counts themselves are the form that NumPy takes."""
        return Totals(counts, partial(total_of, counts.numpy()))

    def repeat(self, runs: View | int, leaves: Sequence[Repetition], count: View | None) -> None:
        for leaf in leaves:
            _adopt(leaf.out, groups.repeat(runs, leaf))
        if count:
            _adopt(count, groups.count_repeats(runs, leaves[0], count))

    def adopt(self, out: View, flat: View) -> None:
        if flat is not out:
            _adopt(out, flat.owner.reshape(out.shape))


def _adopt(out: View, items: Array) -> None:
    if out.address:  # a temporary, of which there may be other views
        out.owner[...] = items.view(out.dtype)
    else:
        out.owner = items.view(out.dtype)
