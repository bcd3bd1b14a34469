"""The primitives that sort, reduce and repeat entries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from maskops._core.access import Access
from maskops._core.dtypes import DType
from maskops._core.errors import BadSettingError
from maskops._core.group_plan import Epilogue, Reduction, Repetition, Segments, total_of
from maskops._core.view import View
from maskops._primitives.base import ArraySpec, Primitive, Question, cpu, gpu
from maskops._primitives.batch import Batch
from maskops._program.trace import Trace, Wait


@dataclass(frozen=True)
class Sort(Primitive):
    """Sort each batch's ids, stably. The results are the fields of `Groups`."""

    ids: Access  # its updates are the ids, and its targets the groups
    dtype: DType
    align: int = 1
    size: int | None = None
    missing_rank: int | None = None  # without one, the ranks are left out of the results
    # Without padding or batches: an index for each id. It is checked, and replaces the id's
    # position in `order`, where one that is out of range stays so.
    labels: Access | None = None
    batch_dims: int = 0

    def results(self) -> list[ArraySpec]:
        shape, (*batches, groups) = self.ids.plan.shape, self.ids.plan.x.shape
        length = order_length(math.prod(shape[self.batch_dims :]), groups, self.align, self.size)
        ranks = [] if self.missing_rank is None else [shape]
        shapes = (*batches, length), *ranks, (*batches, groups + 1), (*batches, groups)
        return [ArraySpec(own, self.dtype) for own in shapes]

    def batched(self, batch: Batch) -> list[Primitive]:
        ids = batch.lift_access(self.ids)
        # Every axis is keyed, even if the examples share their ids.
        ids = replace(ids, keyed=tuple(range(len(ids.plan.shape))))
        return [replace(self, ids=ids, batch_dims=batch.depth + self.batch_dims)]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.group(trace, self.ids, self.labels, self.align, self.size, self.missing_rank, outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.group(trace, self.ids, self.labels, self.align, self.size, self.missing_rank, outs)


def order_length(ids: int, groups: int, align: int, size: int | None) -> int:
    """Work out how long a sort's order is, with room for any padding."""
    return (ids + groups * (align - 1)) // align * align if size is None else groups * size


@dataclass(frozen=True)
class Reduce(Primitive):
    """Reduce each segment's entries. Bad offsets are safe, and a bad index is left out."""

    segments: Segments
    leaves: Sequence[Reduction]

    def results(self) -> list[ArraySpec]:
        count = self.segments.offsets.shape[-1] - 1
        return [ArraySpec(leaf.x.along(leaf.axis, count).shape, leaf.dtype) for leaf in self.leaves]

    def batched(self, batch: Batch) -> list[Primitive]:
        leaves = [
            leaf._replace(
                x=batch.lift(leaf.x),
                axis=batch.depth + leaf.axis,
                epilogue=batch.lift_epilogue(leaf.epilogue),
                weights=leaf.weights and batch.lift(leaf.weights),
            )
            for leaf in self.leaves
        ]
        return [Reduce(Segments._make(view and batch.lift(view) for view in self.segments), leaves)]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.reduce(trace, self.segments, self.leaves, outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.reduce(trace, self.segments, self.leaves, outs)


@dataclass(frozen=True)
class Finish(Primitive):
    """Apply an epilogue to totals, and round them. The result may have their memory."""

    totals: View
    epilogue: Epilogue
    dtype: DType

    def results(self) -> list[ArraySpec]:
        return [ArraySpec(self.totals.shape, self.dtype)]

    def batched(self, batch: Batch) -> list[Primitive]:
        return [Finish(batch.lift(self.totals), batch.lift_epilogue(self.epilogue), self.dtype)]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.finish(trace, self.totals, self.epilogue, *outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.finish(trace, self.totals, self.epilogue, *outs)


@dataclass(frozen=True)
class Repeat(Primitive):
    """Repeat each leaf's items by their counts, up to `size` in all. A negative count is 0."""

    leaves: Sequence[Repetition]
    counts: View | int  # along its last axis; or one for all items
    size: int
    total_dtype: DType | None = None  # with one, a last result is the sum of each batch's counts
    batch_dims: int = 0

    def results(self) -> list[ArraySpec]:
        specs = [ArraySpec(x.along(axis, self.size).shape, x.dtype) for x, axis, _ in self.leaves]
        if self.total_dtype is not None:
            specs.append(ArraySpec(self.leaves[0].x.shape[: self.batch_dims], self.total_dtype))
        return specs

    def batched(self, batch: Batch) -> list[Primitive]:
        leaves = [
            Repetition(batch.lift(x), batch.depth + axis, fill_value and batch.lift(fill_value))
            for x, axis, fill_value in self.leaves
        ]
        counts = batch.lift(self.counts) if isinstance(self.counts, View) else self.counts
        return [Repeat(leaves, counts, self.size, self.total_dtype, batch.depth + self.batch_dims)]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        count = len(self.leaves)
        gpu.repeat(trace, self.leaves, self.counts, outs[:count], *outs[count:])

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        count = len(self.leaves)
        cpu.repeat(trace, self.leaves, self.counts, outs[:count], *outs[count:])


@dataclass(frozen=True)
class HowManyRepeats(Question):
    """Ask for the sum of some counts. The answer is -1 if one is negative."""

    counts: View

    def of_constants(self) -> int | None:
        return total_of(self.counts.numpy()) if self.counts.is_constant else None

    def batched(self, batch: Batch) -> Question:
        if self.counts.batch:
            raise BadSettingError(
                "the total differs from one example of vmap to the next; pass size="
            )
        return self

    def on_gpu(self, trace: Trace) -> Wait:
        return gpu.sum_counts(trace, self.counts)

    def on_cpu(self, trace: Trace) -> Wait:
        return cpu.sum_counts(trace, self.counts)
