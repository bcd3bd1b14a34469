"""Reduce into small accumulators in shared memory. See `_kernels.private`."""

from collections.abc import Sequence

from maskops._core.view import View
from maskops._kernels import private as kernels
from maskops._kernels.conflicts import WARP
from maskops._plan import tuning
from maskops._plan.atomics import Terms, term_source
from maskops._plan.keys import KeyedTiling
from maskops._plan.launch import Constant, Number, in_groups, launch, pointer, word_type
from maskops._plan.task import Task
from maskops._plan.tile_shape import TileOptions
from maskops._symbolic.integers import ceil_div, minimum


def table_bytes(task: Task) -> int:
    """Measure one copy of a leaf's accumulator."""
    return task.out.size * task.form.dtype.itemsize


def reduce(tasks: Sequence[Task]) -> None:
    """Reduce leaves that have the same updates, in as few passes as their tables allow."""
    # The widest words come first, so that all cells are aligned.
    for leaves in in_groups(sorted(tasks, key=lambda task: -task.form.dtype.itemsize), _can_join):
        _merge(leaves, _accumulate(leaves))


def _can_join(task: Task, leaves: Sequence[Task]) -> bool:
    first, together = leaves[0], [*leaves, task]
    shapes, others = (
        (own.access.plan.shape, own.access.keyed, own.out.shape) for own in (task, first)
    )
    picking = [own.access.pick for own in together if not own.access.values.immediate]
    return (
        len(together) <= tuning.LEAVES_PER_LAUNCH
        and shapes == others
        and _cells_of(task) == _cells_of(first)
        and all(pick.step == picking[0].step for pick in picking if pick and picking[0])
        and sum(map(table_bytes, together)) <= tuning.PRIVATE_BYTES
    )


def _cells_of(task: Task) -> tuple[int, ...]:
    """Give the first slot of the key's window, and the steps from there."""
    window, steps = task.access.plan.window(task.out)
    start = (window.address - task.out.address) // task.out.dtype.itemsize
    return start, *window.item_strides, *steps


def _accumulate(leaves: Sequence[Task]) -> list[View]:
    """Make the pass over the updates, and give each leaf's partials."""
    lead = next((task for task in leaves if not task.access.values.immediate), leaves[0])
    trace, slots, (window, steps) = lead.trace, lead.out.size, lead.access.plan.window(lead.out)
    arrays = [view for task in leaves for view in task.access.operands]
    config = _tile_config(leaves)
    options = TileOptions(scalar=config, vectors=False, flat=True, transposes=False)
    tiling = KeyedTiling(lead.access, window.shape, steps, window, arrays, (), options)
    most = tuning.PRIVATE_PROGRAMS_PER_SM * tuning.hardware(trace.device).multiprocessors
    programs = minimum(tiling.count, min(most, tuning.MOST_PRIVATE_PROGRAMS))
    partials = [trace.temporary((programs, slots), task.form.dtype) for task in leaves]

    room = tuning.PRIVATE_BYTES // sum(map(table_bytes, leaves))
    copy_bits, used, stated = minimum(room, WARP.value).bit_length() - 1, 0, []
    for task, own in zip(leaves, partials, strict=True):
        terms, first = (
            term_source(tiling, task.access, Terms(task.form)),
            used // own.dtype.itemsize,
        )
        stated.append(kernels.Leaf(terms, Number(first, "i32"), _partials(task, own)))
        used += table_bytes(task) * (1 << copy_bits)
    tiling.launch(
        trace,
        kernels.accumulate_privately,
        grid=programs,
        registers=tuning.PRIVATE_REGISTERS,
        tiles=tiling.count,
        key=tiling.key(report=lead.check.take_report()),
        table=kernels.Table(
            tiling.strides(window.item_strides),
            _cells_of(lead)[0],
            Number(slots, "i32"),
            Number(copy_bits, "i32"),
            Constant(tuning.PRIVATE_BYTES),
            Constant(config.threads),
        ),
        leaves=tuple(stated),
        LEAVES=Constant(len(leaves)),
    )
    return partials


def _tile_config(leaves: Sequence[Task]) -> tuning.TileConfig:
    """Choose how many updates a thread takes at a time, so that their values fit its registers."""
    each = sum(task.form.dtype.itemsize for task in leaves if not task.access.values.immediate)
    return next(config for most, config in tuning.PRIVATE_TILES if each <= most)


def _merge(leaves: Sequence[Task], partials: Sequence[View]) -> None:
    (programs, slots), config, results = partials[0].shape, tuning.PARTIAL_MERGE, []
    for task, own in zip(leaves, partials, strict=True):
        x, out, word = task.access.plan.x, task.out, word_type(task.out.dtype.itemsize)
        if not task.x_lies_as_result:
            task.start_from_x()
            x = out
        start = Number(x.address, word) if x.immediate else pointer(x.address, word)
        results.append(
            kernels.Result(start, _partials(task, own), task.form.codec, pointer(out.address, word))
        )
    block = config.items // tuning.MOST_PRIVATE_PROGRAMS
    launch(
        leaves[0].trace,
        kernels.merge_partials,
        grid=ceil_div(slots, block) * len(leaves),
        warps=config.warps,
        wide=False,
        results=tuple(results),
        programs=programs,
        slots=slots,
        LEAVES=Constant(len(leaves)),
        PROGRAMS=Constant(tuning.MOST_PRIVATE_PROGRAMS),
        BLOCK=Constant(block),
    )


def _partials(task: Task, view: View) -> kernels.Partials:
    identity = Number(task.form.identity, word_type(view.dtype.itemsize))
    return kernels.Partials(pointer(view.address, task.form.type), identity)
