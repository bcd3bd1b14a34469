"""The back end's methods."""

from collections.abc import Callable, Sequence
from typing import Any

from maskops._core.access import Access
from maskops._core.dtypes import DType
from maskops._core.group_plan import Grouping, Reduction, Repetition, Segments
from maskops._core.mask_plan import FillPlan, MaskPlan
from maskops._core.shapes import Shape
from maskops._core.view import View
from maskops._cuda.transfer import refuse_capture
from maskops._ops.backend import Backend, ScannedMask, Selection, Totals, Transfer, Update
from maskops._ops.operation import Input
from maskops._plan import elementwise, misfits, staging, tuning
from maskops._plan.groups import by_ids, groupings, repeat
from maskops._plan.indices import bounds, gather, update
from maskops._plan.masks import batches, nonzero, packing, ranks, scatter, select
from maskops._plan.segments import by_offsets
from maskops._program.trace import Trace


class TritonBackend(Backend):
    def __init__(self, subject: Input, trace: Trace) -> None:
        self.subject, self._trace = subject, trace

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._trace.compute(function, *arguments)

    def specialize(self, value: Any) -> Any:
        return self._trace.specialize(value)

    def setting(self, read: Callable[[], Any]) -> Any:
        return self._trace.setting(read)

    def will_wait(self, advice: str) -> None:
        reason = f"the host cannot wait for the GPU during graph capture; {advice}"
        self._trace.call(refuse_capture, self._trace.stream, reason)

    def place(self, view: View, name: str) -> View:
        return staging.place(self._trace, view, name)

    def check_fit(self, view: View, dtype: DType, name: str) -> None:
        misfits.check_fit(self._trace, view, dtype, name)

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        return self._trace.empty(shape, dtype, order)

    def temporary(self, shape: Shape, dtype: DType) -> View:
        return self._trace.temporary(shape, dtype)

    def scan(self, mask: View, counted: bool, upcoming: View | None = None) -> ScannedMask:
        return ranks.scan(self._trace, mask, counted, upcoming)

    def count(self, hits: ScannedMask, scale: int, out: View) -> None:
        ranks.count(self._trace, hits.mask, scale, out)

    def count_misfits(
        self, hits: ScannedMask, batches: int, least: int, most: int
    ) -> Callable[[], int]:
        return ranks.count_misfits(self._trace, hits.mask, batches, least, most)

    def select(self, hits: ScannedMask, leaves: Sequence[Selection]) -> None:
        select.select(self._trace, hits.mask, leaves)

    def select_batches(self, leaves: Sequence[Selection], counts: View | None) -> None:
        batches.select_batches(self._trace, leaves, counts)

    def scatter(self, hits: ScannedMask, plan: MaskPlan, source: View, out: View) -> None:
        scatter.scatter(self._trace, hits.mask, plan, source, out)

    def fill(self, plan: FillPlan, out: View) -> None:
        elementwise.fill(self._trace, plan, out)

    def nonzero(
        self, hits: ScannedMask, paddings: Sequence[View], outs: Sequence[View], batch_dims: int = 0
    ) -> None:
        nonzero.nonzero(self._trace, hits.mask, paddings, outs, batch_dims)

    def pack(self, mask: View, invert: bool, out: View) -> None:
        if len(out.shape) > 1:
            packing.build_stack(self._trace, [mask], out, invert=invert)
        else:
            packing.build_table(self._trace, mask, out.address, invert=invert)
        self._hold_for_graph(out)

    def combine(self, left: View, right: View, operator: str, out: View) -> None:
        if len(out.shape) > 1:
            packing.build_stack(self._trace, [left, right], out, operator)
        else:
            packing.combine_tables(self._trace, left, right, operator, out.address)
        self._hold_for_graph(out)

    def bits(self, words: View, length: int, offset: int) -> View:
        return packing.bits_in(self._trace, words, length, offset)

    def list_ranks(
        self, hits: ScannedMask, fill_value: View, out: View, batch_dims: int = 0
    ) -> None:
        ranks.list_ranks(self._trace, hits.mask, fill_value, out, batch_dims)

    def list_offsets(self, hits: ScannedMask, out: View) -> None:
        ranks.list_offsets(self._trace, hits.mask, out)

    def gather(self, leaves: Sequence[Transfer]) -> None:
        gather.gather(self._trace, leaves)

    def update(self, leaves: Sequence[Transfer], how: Update) -> None:
        update.update(self._trace, leaves, how)

    def check(self, access: Access) -> Callable[[], None]:
        return bounds.check_alone(self._trace, access)

    def group(self, grouping: Grouping) -> None:
        groupings.group(self._trace, grouping)

    def reduce_by_ids(
        self, leaves: Sequence[tuple[Access, Reduction]], deterministic: bool
    ) -> None:
        by_ids.reduce(self._trace, leaves, deterministic)

    def prefers_picks(self, entries: int, row_bytes: int) -> bool:
        return row_bytes <= tuning.PICKED_ROW_BYTES or entries * row_bytes <= tuning.PICKED_BYTES

    def reduce_by_offsets(self, segments: Segments, leaves: Sequence[Reduction]) -> None:
        by_offsets.reduce(self._trace, segments, leaves)

    def count_bad_offsets(self, offsets: View, entries: int) -> Callable[[], int]:
        return by_offsets.count_bad(self._trace, offsets, entries)

    def total(self, counts: View, counted: bool) -> Totals:
        return repeat.total(self._trace, counts, counted)

    def repeat(self, runs: View | int, leaves: Sequence[Repetition], count: View | None) -> None:
        repeat.repeat(self._trace, runs, leaves, count)

    def _hold_for_graph(self, table: View) -> None:
        """A `Mask` is often a temporary, and its table is nothing that the caller sees."""
        self._trace.call(self.subject.framework.hold_for_graph, table.owner, self._trace.stream)
