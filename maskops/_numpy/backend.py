"""The back end's methods. NumPy makes each result itself, and the waiting view adopts it."""

from collections.abc import Sequence

import numpy as np

from maskops._core.access import Access
from maskops._core.conversion import convert_items
from maskops._core.dtypes import BOOL, DType
from maskops._core.mask_plan import FillPlan, MaskPlan
from maskops._core.shapes import Shape
from maskops._core.view import CPU, View
from maskops._numpy import indexing, masks, rank_tables
from maskops._numpy.items import Array
from maskops._ops.backend import Backend, ScannedMask, Selection, Update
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
        return self.empty(shape, dtype)

    def scan(self, mask: View, counted: bool, upcoming: View | None = None) -> ScannedMask:
        flags = rank_tables.flags_of(mask)
        scanned = View(0, mask.shape, flags.strides, BOOL, CPU, owner=flags)
        return ScannedMask(scanned, lambda: int(np.count_nonzero(flags)))

    def count(self, hits: ScannedMask, scale: int, out: View) -> None:
        _adopt(out, masks.count(hits.mask.owner, scale, out))

    def select(self, hits: ScannedMask, leaves: Sequence[Selection]) -> None:
        for plan, padding, out in leaves:
            _adopt(out, masks.select(plan, hits.mask.owner, padding, out))

    def select_batches(self, leaves: Sequence[Selection], counts: View | None) -> None:
        hits = self.scan(leaves[0].plan.mask, counted=False)
        self.select(hits, leaves)
        if counts:
            self.count(hits, 1, counts)

    def scatter(self, hits: ScannedMask, plan: MaskPlan, source: View, out: View) -> None:
        _adopt(out, masks.scatter(plan, hits.mask.owner, source, out))

    def fill(self, plan: FillPlan, out: View) -> None:
        _adopt(out, masks.fill(plan, out))

    def nonzero(self, hits: ScannedMask, paddings: Sequence[View], outs: Sequence[View]) -> None:
        for out, positions in zip(
            outs, masks.nonzero(hits.mask.owner, paddings, outs), strict=True
        ):
            _adopt(out, positions)
            out.address = positions.ctypes.data  # they may go on to be a key

    def pack(self, mask: View, invert: bool, out: View) -> None:
        flags = rank_tables.flags_of(mask)
        _adopt(out, rank_tables.pack(~flags if invert else flags))

    def pack_words(self, words: View, length: int, offset: int, out: View) -> None:
        _adopt(out, rank_tables.pack(rank_tables.bits_in(words)[..., offset : offset + length]))

    def list_ranks(self, hits: ScannedMask, fill_value: View, out: View) -> None:
        flags = hits.mask.owner
        ranks = flags.cumsum(dtype=out.dtype).reshape(out.shape) - 1
        _adopt(out, np.where(flags, ranks, fill_value.numpy()))

    def list_offsets(self, hits: ScannedMask, out: View) -> None:
        ends = hits.mask.owner.sum(axis=-1).cumsum()
        _adopt(out, np.concatenate([[0], ends]).astype(out.dtype))

    def gather(self, access: Access, out: View) -> None:
        _adopt(out, indexing.gather(access))

    def update(self, access: Access, how: Update, out: View) -> None:
        _adopt(out, indexing.update(access, how.kind, out))


def _adopt(out: View, items: Array) -> None:
    out.owner = items.view(out.dtype)
