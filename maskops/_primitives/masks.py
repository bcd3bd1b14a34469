"""The primitives that take a mask. Those of one call that take the same one scan it once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from maskops._core.dtypes import INT32, DType
from maskops._core.errors import BadSettingError
from maskops._core.mask_plan import MaskPlan, Selection
from maskops._core.rank_table import table_words
from maskops._core.view import View
from maskops._primitives.base import ArraySpec, Primitive, Question, cpu, gpu
from maskops._primitives.batch import Batch
from maskops._program.trace import Trace, Wait


@dataclass(frozen=True)
class Fill(Primitive):
    """Take `value` where the mask is true, and x elsewhere. All three have one shape."""

    x: View
    mask: View
    value: View

    def results(self) -> list[ArraySpec]:
        return [ArraySpec.like(self.x)]

    def batched(self, batch: Batch) -> list[Primitive]:
        return [Fill(batch.lift(self.x), batch.lift(self.mask), batch.lift(self.value))]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.fill(trace, self.x, self.mask, self.value, *outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.fill(trace, self.x, self.mask, self.value, *outs)


@dataclass(frozen=True)
class Select(Primitive):
    """List the first `size` of each leaf's items that lie under the hits of one mask."""

    leaves: Sequence[Selection]
    size: int
    count_dtype: DType | None = None  # with one, a last result counts each batch's items

    def results(self) -> list[ArraySpec]:
        specs = [ArraySpec(plan.compact_shape(self.size), plan.x.dtype) for plan, _ in self.leaves]
        return specs if self.count_dtype is None else specs + self._count().results()

    def batched(self, batch: Batch) -> list[Primitive]:
        def lifted(plan: MaskPlan, padding: View | None) -> Selection:
            ndim = len(plan.compact_shape(0))
            return Selection(batch.lift_plan(plan), padding and batch.lift_scalar(padding, ndim))

        # The axes before the mask become batches, so leaves that differ there get other masks.
        groups = groupby((lifted(*leaf) for leaf in self.leaves), lambda leaf: leaf.plan.mask.shape)
        steps = [Select([*leaves], self.size) for _, leaves in groups]
        if self.count_dtype is None:
            return [*steps]
        if any(plan.first and not plan.flat for plan, _ in self.leaves):  # which have no counts
            return [*steps, *self._count().batched(batch)]
        return [*steps[:-1], replace(steps[-1], count_dtype=self.count_dtype)]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.select(trace, self.leaves, outs[: len(self.leaves)], *outs[len(self.leaves) :])

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.select(trace, self.leaves, outs[: len(self.leaves)], *outs[len(self.leaves) :])

    def _count(self) -> "Count":
        assert self.count_dtype is not None
        plan = self.leaves[0].plan
        return Count(plan.mask, self.count_dtype, plan.batch_dims, plan.items_per_hit)


@dataclass(frozen=True)
class Scatter(Primitive):
    """Put a source's items, in order, under the hits. Hits beyond its end keep x's items."""

    plan: MaskPlan
    source: View  # under vmap, it has one axis if the plan is flat

    def results(self) -> list[ArraySpec]:
        return [ArraySpec.like(self.plan.x)]

    def batched(self, batch: Batch) -> list[Primitive]:
        return [Scatter(batch.lift_plan(self.plan), batch.lift(self.source))]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.scatter(trace, self.plan, self.source, *outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.scatter(trace, self.plan, self.source, *outs)


@dataclass(frozen=True)
class Nonzero(Primitive):
    """List the coordinates of each batch's first `size` hits."""

    mask: View
    size: int
    dtype: DType
    paddings: Sequence[View] = ()  # one for each axis; none if the hits fill the result exactly
    batch_dims: int = 0
    in_rows: bool = False  # one result with a row for each hit, rather than one for each axis

    def results(self) -> list[ArraySpec]:
        listed = (*self.mask.shape[: self.batch_dims], self.size)
        ndim = len(self.mask.shape) - self.batch_dims
        shapes = [(*listed, ndim)] if self.in_rows else [listed] * ndim
        return [ArraySpec(shape, self.dtype) for shape in shapes]

    def batched(self, batch: Batch) -> list[Primitive]:
        paddings = [batch.lift_scalar(value, self.batch_dims + 1) for value in self.paddings]
        mask, batch_dims = batch.lift(self.mask), batch.depth + self.batch_dims
        return [replace(self, mask=mask, paddings=paddings, batch_dims=batch_dims)]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.nonzero(trace, self.mask, self.paddings, self.batch_dims, outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.nonzero(trace, self.mask, self.paddings, self.batch_dims, outs)


@dataclass(frozen=True)
class Pack(Primitive):
    """Build the rank table that a `Mask` holds, for each batch."""

    masks: Sequence[View]
    operator: str = ""  # "not" of one `Mask`; or "and", "or" or "xor" of two
    batch_dims: int = 0

    def results(self) -> list[ArraySpec]:
        shape = self.masks[0].shape
        words = table_words(math.prod(shape[self.batch_dims :]))
        return [ArraySpec((*shape[: self.batch_dims], words), INT32)]

    def batched(self, batch: Batch) -> list[Primitive]:
        return [Pack([*map(batch.lift, self.masks)], self.operator, batch.depth + self.batch_dims)]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.pack(trace, self.masks, self.operator, *outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.pack(trace, self.masks, self.operator, *outs)


@dataclass(frozen=True)
class Count(Primitive):
    """Count each batch's hits, times `scale`."""

    mask: View
    dtype: DType
    batch_dims: int = 0
    scale: int = 1
    by_rows: bool = False  # count those before each row of the last axis, and then all

    def results(self) -> list[ArraySpec]:
        shape = self.mask.shape
        rows = [math.prod(shape[self.batch_dims : -1]) + 1] if self.by_rows else []
        return [ArraySpec((*shape[: self.batch_dims], *rows), self.dtype)]

    def batched(self, batch: Batch) -> list[Primitive]:
        return [replace(self, mask=batch.lift(self.mask), batch_dims=batch.depth + self.batch_dims)]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.count(trace, self.mask, self.scale, self.by_rows, *outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.count(trace, self.mask, self.scale, self.by_rows, *outs)


@dataclass(frozen=True)
class Ranks(Primitive):
    """Number each batch's hits in order, and give `fill_value` to all else."""

    mask: View
    fill_value: View
    batch_dims: int = 0

    def results(self) -> list[ArraySpec]:
        return [ArraySpec(self.mask.shape, self.fill_value.dtype)]

    def batched(self, batch: Batch) -> list[Primitive]:
        fill_value = batch.lift_scalar(self.fill_value, len(self.mask.shape))
        return [Ranks(batch.lift(self.mask), fill_value, batch.depth + self.batch_dims)]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.list_ranks(trace, self.mask, self.fill_value, self.batch_dims, *outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.list_ranks(trace, self.mask, self.fill_value, self.batch_dims, *outs)


@dataclass(frozen=True)
class HowManyHits(Question):
    """Ask for a mask's count."""

    mask: View
    upcoming: View | None = None  # the array that will be read once the count is known

    def of_constants(self) -> int | None:
        if not self.mask.is_constant:
            return None
        return int(np.count_nonzero(cpu.constant_flags(self.mask)))

    def batched(self, batch: Batch) -> Question:
        if self.mask.batch:
            raise BadSettingError(
                "the count differs from one example of vmap to the next; "
                "use masked_select or nonzero with size="
            )
        return HowManyHits(self.mask)

    def on_gpu(self, trace: Trace) -> Wait:
        return gpu.count_hits(trace, self.mask, self.upcoming)

    def on_cpu(self, trace: Trace) -> Wait:
        return cpu.count_hits(trace, self.mask)
