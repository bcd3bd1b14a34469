"""The kinds of job besides formulas, and how each is lowered."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from maskops._core.mask_plan import Selection, plan_mask
from maskops._core.view import View
from maskops._primitives.base import gpu
from maskops._primitives.masks import Select
from maskops._program.lazy import Formula, Job, Lazy, key_of
from maskops._program.trace import Trace


@dataclass(eq=False)
class Steps(Job):
    """The primitives of one operation, or other lowerings."""

    steps: Sequence[Callable[[Trace], Any]]


@dataclass(eq=False)
class SelectRows(Job):
    """List the rows of its first input that lie under the hits of its second, a 1-D mask."""

    out: View


@dataclass(eq=False)
class Total(Job):
    """Reduce the middle axis of its one input, seen as an array of three axes."""

    operator: str
    shape: tuple[int, int, int]
    out: View


def kin_of(job: Job) -> Hashable:
    """Give a key that is equal for jobs that can share their launches."""
    match job:
        case Formula(out=out):
            return Formula, key_of(out.size)
        case SelectRows([_, mask]):
            return SelectRows, key_of(mask)
        case Total(shape=shape):
            return Total, *map(key_of, shape)
    return job


def lower(trace: Trace, jobs: Sequence[Any]) -> None:
    """Record the launches of some jobs that are kin. They then let go of all their arrays."""
    match jobs[0]:
        case Formula():
            sources = [replace(job.out, owner=Lazy(job.out.owner.memory, job)) for job in jobs]
            for job in jobs:
                job.out.owner.memory.formula = None
            gpu.store(trace, [*zip(sources, (job.out for job in jobs), strict=True)])
        case SelectRows([_, mask], out):
            leaves = [Selection(plan_mask(job.inputs[0], mask, 0)) for job in jobs]
            Select(leaves, out.shape[0]).on_gpu(trace, [job.out for job in jobs])
        case Total(shape=shape):
            gpu.total(trace, [gpu.Total(j.inputs[0], j.operator, j.out) for j in jobs], *shape)
        case Steps(steps=steps):
            for step in steps:
                step(trace)
    for job in jobs:
        vars(job).clear()
        job.is_done = True
