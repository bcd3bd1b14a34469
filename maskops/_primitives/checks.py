"""The primitives that only look for bad data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from maskops._core.access import Access
from maskops._core.dtypes import DType
from maskops._core.view import View
from maskops._primitives.base import ArraySpec, Primitive, Question, cpu, gpu
from maskops._primitives.batch import Batch
from maskops._program.trace import Trace, Wait


@dataclass(frozen=True)
class CheckIndices(Primitive):
    """Raise, by the end of the call, if an index is out of range."""

    access: Access

    def results(self) -> list[ArraySpec]:
        return []

    def batched(self, batch: Batch) -> list[Primitive]:
        return [CheckIndices(batch.lift_access(self.access))]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.check_indices(trace, self.access)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.check_indices(trace, self.access)


@dataclass(frozen=True)
class CheckFit(Primitive):
    """Raise at once if a value does not fit `dtype`, as a Python scalar would."""

    values: View
    dtype: DType
    name: str  # the argument's

    def results(self) -> list[ArraySpec]:
        return []

    def batched(self, batch: Batch) -> list[Primitive]:
        return [replace(self, values=batch.lift(self.values)) if self.values.batch else self]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.check_fit(trace, self.values, self.dtype, self.name)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.check_fit(trace, self.values, self.dtype, self.name)


@dataclass(frozen=True)
class HowManyOutside(Question):
    """Ask at how many positions some integers break `low <= starts <= ends <= high`."""

    starts: View
    ends: View  # of the same shape and dtype; it may be `starts`
    low: int  # not negative, and nor is `high`
    high: int

    def of_constants(self) -> int:
        return 0  # the real call asks again

    def batched(self, batch: Batch) -> Question:
        return replace(self, starts=batch.lift(self.starts), ends=batch.lift(self.ends))

    def on_gpu(self, trace: Trace) -> Wait:
        return gpu.count_outside(trace, self.starts, self.ends, self.low, self.high)

    def on_cpu(self, trace: Trace) -> Wait:
        return cpu.count_outside(trace, self.starts, self.ends, self.low, self.high)
