"""Merge the totals of private accumulators, or of replicas. See `_kernels.partials`."""

from collections.abc import Sequence
from typing import NamedTuple

from maskops._core.view import View
from maskops._kernels import partials as kernels
from maskops._plan import tuning
from maskops._plan.codecs import Accumulation
from maskops._plan.launch import Constant, Number, launch, pointer, word_type
from maskops._plan.task import Task
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div


class Merge(NamedTuple):
    x: View  # one word, or laid out as `out`
    partials: View  # [rows, slots], perhaps with spare slots
    form: Accumulation
    out: View


def finish(tasks: Sequence[Task], partials: Sequence[View], most_rows: int) -> None:
    """Make each task's result of its x and its partials."""
    merges = []
    for task, own in zip(tasks, partials, strict=True):
        x = task.access.plan.x
        if not task.x_lies_as_result:
            task.start_from_x()
            x = task.out
        merges.append(Merge(x, own, task.form, task.out))
    merge(tasks[0].trace, merges, most_rows)


def merge(trace: Trace, merges: Sequence[Merge], most_rows: int) -> None:
    """Merge leaves of one shape in one launch."""
    (rows, step), slots, config = merges[0].partials.shape, merges[0].out.size, tuning.PARTIAL_MERGE
    height = next(height for height in tuning.PARTIAL_ROWS if most_rows <= height)
    launch(
        trace,
        kernels.merge_partials,
        grid=ceil_div(slots, config.items // height) * len(merges),
        warps=config.warps,
        wide=False,
        results=tuple(map(_result, merges)),
        rows=rows,
        step=step,
        slots=slots,
        LEAVES=Constant(len(merges)),
        ROWS=Constant(height),
        BLOCK=Constant(config.items // height),
    )


def stated(partials: View, form: Accumulation) -> kernels.Partials:
    identity = Number(form.identity, word_type(form.dtype.itemsize))
    return kernels.Partials(pointer(partials.address, form.type), identity)


def _result(merge: Merge) -> kernels.Result:
    x, partials, form, out = merge
    word = word_type(out.dtype.itemsize)
    start = Number(x.address, word) if x.immediate else pointer(x.address, word)
    return kernels.Result(start, stated(partials, form), form.codec, pointer(out.address, word))
