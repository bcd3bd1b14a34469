"""Reduce into small accumulators in shared memory. See `_kernels.private`."""

from collections.abc import Sequence

from maskops._core.view import View
from maskops._kernels import private as kernels
from maskops._kernels.conflicts import WARP
from maskops._plan import partials, tuning
from maskops._plan.atomics import Terms, term_source
from maskops._plan.keys import KeyedTiling
from maskops._plan.launch import Constant, Number, in_groups
from maskops._plan.task import Task, can_share_pass, lead_of, tile_for
from maskops._plan.tile_shape import TileOptions
from maskops._symbolic.integers import minimum


def reduce(tasks: Sequence[Task]) -> None:
    """Reduce leaves that have the same updates, in as few passes as their tables allow."""
    # The widest words come first, so that all cells are aligned.
    for leaves in in_groups(sorted(tasks, key=lambda task: -task.form.dtype.itemsize), _can_join):
        partials.finish(leaves, _accumulate(leaves), tuning.MOST_PRIVATE_PROGRAMS)


def _can_join(task: Task, leaves: Sequence[Task]) -> bool:
    nbytes = sum(own.table_bytes for own in (*leaves, task))
    return can_share_pass(task, leaves) and nbytes <= tuning.PRIVATE_BYTES


def _accumulate(leaves: Sequence[Task]) -> list[View]:
    """Make the pass over the updates, and give each leaf's partials."""
    lead, config = lead_of(leaves), tile_for(leaves)
    trace, slots, (window, steps) = lead.trace, lead.out.size, lead.access.plan.window(lead.out)
    arrays = [view for task in leaves for view in task.access.operands]
    options = TileOptions(scalar=config, vectors=False, flat=True, transposes=False)
    tiling = KeyedTiling(lead.access, window.shape, steps, window, arrays, (), options)
    most = tuning.PRIVATE_PROGRAMS_PER_SM * tuning.hardware(trace.device).multiprocessors
    programs = minimum(tiling.count, min(most, tuning.MOST_PRIVATE_PROGRAMS))
    totals = [trace.temporary((programs, slots), task.form.dtype) for task in leaves]

    room = tuning.PRIVATE_BYTES // sum(task.table_bytes for task in leaves)
    copy_bits, used, stated = minimum(room, WARP.value).bit_length() - 1, 0, []
    for task, own in zip(leaves, totals, strict=True):
        terms = term_source(
            tiling, task.access, Terms(task.form), is_read_whole=not lead.access.where
        )
        first = Number(used // own.dtype.itemsize, "i32")
        stated.append(kernels.Leaf(terms, first, partials.stated(own, task.form)))
        used += task.table_bytes * (1 << copy_bits)
    tiling.launch(
        trace,
        kernels.accumulate_privately,
        grid=programs,
        registers=tuning.PRIVATE_REGISTERS,
        tiles=tiling.count,
        key=tiling.key(report=lead.check.take_report()),
        table=kernels.Table(
            tiling.strides(window.item_strides),
            lead.cells[0],
            Number(slots, "i32"),
            Number(copy_bits, "i32"),
            Constant(tuning.PRIVATE_BYTES),
            Constant(config.threads),
        ),
        leaves=tuple(stated),
        LEAVES=Constant(len(leaves)),
    )
    return totals
