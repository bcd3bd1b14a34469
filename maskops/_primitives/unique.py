"""The primitive that finds distinct keys. It shares its work with the question of their number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from maskops._core.dtypes import DType
from maskops._core.errors import BadSettingError
from maskops._core.group_plan import Keys
from maskops._core.view import View
from maskops._primitives.base import ArraySpec, Primitive, Question, cpu, gpu
from maskops._primitives.batch import Batch
from maskops._program.trace import Trace, Wait


@dataclass(frozen=True)
class Unique(Primitive):
    """List each batch's first `size` distinct keys in order, and each key's rank among all."""

    keys: Keys
    size: int
    padding: View | None  # None if the keys fill the list exactly
    dtype: DType  # of the ranks
    missing_rank: int
    count_dtype: DType | None = None  # with one, a last result counts the distinct keys

    def results(self) -> list[ArraySpec]:
        items, batches = self.keys.items, self.keys.items.shape[: self.keys.batch_dims]
        specs = [ArraySpec((*batches, self.size), items.dtype), ArraySpec(items.shape, self.dtype)]
        return specs if self.count_dtype is None else [*specs, ArraySpec(batches, self.count_dtype)]

    def batched(self, batch: Batch) -> list[Primitive]:
        items, limit, batch_dims = self.keys
        keys = Keys(batch.lift(items), limit, batch.depth + batch_dims)
        padding = self.padding and batch.lift_scalar(self.padding, batch_dims + 1)
        return [replace(self, keys=keys, padding=padding)]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.unique(trace, self.keys, self.padding, self.missing_rank, outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.unique(trace, self.keys, self.padding, self.missing_rank, outs)


@dataclass(frozen=True)
class HowManyDistinct(Question):
    """Ask for the number of distinct keys."""

    keys: Keys

    def of_constants(self) -> None:
        return None

    def batched(self, batch: Batch) -> Question:
        if self.keys.items.batch:
            raise BadSettingError(
                "the number of keys differs from one example of vmap to the next; pass size="
            )
        return self

    def on_gpu(self, trace: Trace) -> Wait:
        return gpu.count_distinct(trace, self.keys)

    def on_cpu(self, trace: Trace) -> Wait:
        return cpu.count_distinct(trace, self.keys)
