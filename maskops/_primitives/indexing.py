"""The primitives that take a key. An index that is out of range raises when the call ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from maskops._core.access import Access, Write
from maskops._core.view import View
from maskops._primitives.base import ArraySpec, Primitive, cpu, gpu
from maskops._primitives.batch import Batch
from maskops._program.trace import Trace


@dataclass(frozen=True)
class Gather(Primitive):
    """Copy the items that each access names, with its values where it takes no part."""

    reads: Sequence[Access]

    def results(self) -> list[ArraySpec]:
        return [ArraySpec(read.plan.shape, read.plan.x.dtype) for read in self.reads]

    def batched(self, batch: Batch) -> list[Primitive]:
        return [Gather([*map(batch.lift_access, self.reads)])]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.gather(trace, self.reads, outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.gather(trace, self.reads, outs)


@dataclass(frozen=True)
class Update(Primitive):
    """Copy each x, with its values set at its targets or reduced into them."""

    writes: Sequence[Write]
    unique: bool = False  # the caller promises that no target repeats
    deterministic: bool = False  # a float sum must give the same bits every time
    in_place: bool = False  # the one result has x's memory, which a failed check must not touch

    def results(self) -> list[ArraySpec]:
        return [ArraySpec.like(write.access.plan.x) for write in self.writes]

    def batched(self, batch: Batch) -> list[Primitive]:
        writes = [Write(batch.lift_access(access), kind) for access, kind in self.writes]
        return [replace(self, writes=writes)]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.update(trace, self.writes, outs, self.unique, self.deterministic, self.in_place)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.update(trace, self.writes, outs, self.unique)


@dataclass(frozen=True)
class Combine(Primitive):
    """Apply "divide" or "power" to floats of one shape. Where `other` is 1, x keeps its bits."""

    operator: str
    x: View
    other: View

    def results(self) -> list[ArraySpec]:
        return [ArraySpec.like(self.x)]

    def batched(self, batch: Batch) -> list[Primitive]:
        return [Combine(self.operator, batch.lift(self.x), batch.lift(self.other))]

    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        gpu.combine(trace, self.operator, self.x, self.other, *outs)

    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        cpu.combine(trace, self.operator, self.x, self.other, *outs)
