"""Reduce updates into an accumulator with atomics."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from maskops._core.access import Access
from maskops._core.view import View
from maskops._kernels import atomics as kernels
from maskops._kernels.pack import SECTOR_BYTES
from maskops._kernels.terms import TermSource
from maskops._plan import partials, tuning
from maskops._plan.blocking import block_arguments, column_bands, count_blocks
from maskops._plan.codecs import Accumulation, accumulation
from maskops._plan.elementwise import store
from maskops._plan.fill import set_all
from maskops._plan.keys import KeyedTiling, memory_order
from maskops._plan.launch import Constant, Number, pointer, word_type
from maskops._plan.task import Task, lead_of, tile_for
from maskops._plan.tile_shape import TileOptions
from maskops._symbolic.integers import ceil_div, minimum

_LINE_WORDS = 32


class Terms(NamedTuple):
    """What an accumulator takes instead of the values. See `_kernels.terms`."""

    values: Accumulation
    form: str = "value"
    found: View | None = None
    fraction_bits: Number | None = None


class _Leaf(NamedTuple):
    task: Task
    form: Accumulation
    terms: Terms
    totals: View  # dense, in x's shape; the first replica, if there are several


def accumulate(
    task: Task, form: Accumulation, totals: View, replicas: int = 1, terms: Terms | None = None
) -> None:
    """Reduce the task's updates into `totals`, which is dense and has x's shape."""
    trace, leaf = task.trace, _Leaf(task, form, terms or Terms(form), totals)
    if replicas == 1:
        _accumulate([leaf], 1)
        return
    copies = trace.temporary((replicas, replica_step(totals)), totals.dtype)
    set_all(trace, copies, form.identity)
    _accumulate([leaf._replace(totals=replace(totals, address=copies.address))], replicas)
    as_totals = accumulation(form.dtype, form.codec.OPERATOR)
    partials.merge(trace, [partials.Merge(totals, copies, as_totals, totals)], replicas)


def reduce_together(tasks: Sequence[Task], replicas: int) -> None:
    """Reduce leaves that can share a pass: one launch each to clear, to accumulate and to merge."""
    trace, out = tasks[0].trace, tasks[0].out
    shape = (replicas, replica_step(out))
    copies = [trace.temporary(shape, task.form.dtype) for task in tasks]
    clearing, leaves = [], []
    for task, own in zip(tasks, copies, strict=True):
        clearing.append((View.of_bits(task.form.identity, own.dtype).broadcast(shape), own))
        first = View.dense(own.address, out.shape, own.dtype, out.device, task.out.permutation)
        leaves.append(_Leaf(task, task.form, Terms(task.form), first))
    store(trace, clearing)
    _accumulate(leaves, replicas)
    partials.finish(tasks, copies, replicas)


def _accumulate(leaves: Sequence[_Leaf], replicas: int) -> None:
    """Make the pass over the updates. Several leaves must all have plain values as terms."""
    tasks, (_, form, terms, totals) = [leaf.task for leaf in leaves], leaves[0]
    task, has_replicas = lead_of(tasks), replicas > 1
    access, (window, steps) = task.access, task.access.plan.window(totals)
    blocks = _count_blocks(task, totals, window)
    if has_blocks := blocks > 1:
        options = TileOptions(scalar=tuning.LOOPING_TILE, vectors=False, flat=True)
    elif len(leaves) > 1:
        options = TileOptions(scalar=tile_for(tasks), vectors=False, flat=True, transposes=False)
    else:
        options = _tile_options(task, window, form)._replace(leads=False)
    tiling = KeyedTiling(
        access,
        window.shape,
        steps,
        window,
        [view for own in tasks for view in own.access.operands],
        [access.order_strides] * ("position" in terms.form),
        options,
        order=memory_order(totals, window, steps),
        reach=tuning.REPLICA_WORDS * has_replicas,
    )
    visits: dict[str, Any] = {"blocks": (), "unwaited": tuning.UNWAITED_ITEMS * (1 + has_replicas)}
    if has_blocks:
        visits = block_arguments(task.trace, tiling, blocks, totals.size)
    task.check.launch(
        tiling,
        kernels.accumulate,
        layout=kernels.Layout(
            window=tiling.strides(window.item_strides, addresses=True),
            replica_mask=replicas - 1,
            replica_step=Number(replica_step(totals) * has_replicas, multiple=_LINE_WORDS),
            BY_ROW=not tiling.varies_along_columns()
            and tiling.column_stride(window.strides) != 0
            and not has_blocks
            and len(leaves) == 1
            and terms.form != "position of the best",
            LEAVES=Constant(len(leaves)),
        ),
        leaves=tuple(_stated(tiling, leaf) for leaf in leaves),
        **visits,
    )


def _stated(tiling: KeyedTiling, leaf: _Leaf) -> kernels.Leaf:
    task, form, terms, totals = leaf
    window = tiling.operand(task.access.plan.window(totals).view, form.type)
    return kernels.Leaf(term_source(tiling, task.access, terms), window.base, form.codec.OPERATOR)


def reduce_in_one_launch(task: Task) -> None:
    """Copy, check and reduce at once. x is one word, or lies as the result does."""
    access, form, out, config = task.access, task.form, task.out, tuning.ONE_LAUNCH
    x, (window, steps) = access.plan.x, access.plan.window(out)
    options = TileOptions(scalar=config, warps=config.warps, vectors=False, flat=True)
    tiling = KeyedTiling(access, window.shape, steps, window, access.operands, (), options)
    report = task.check.take_report()
    share = minimum(ceil_div(out.size, tuning.ONE_LAUNCH_SHARES), config.items)
    word = word_type(x.dtype.itemsize)
    tiling.launch(
        task.trace,
        kernels.copy_and_accumulate,
        grid=ceil_div(out.size, share) + (report is not None),
        tiles=tiling.count,
        key=tiling.key(report=report),
        terms=term_source(tiling, access, Terms(form)),
        window=tiling.strides(window.item_strides),
        window_start=(window.address - out.address) // out.dtype.itemsize,
        x=Number(x.address, word) if x.immediate else pointer(x.address, form.type),
        out=pointer(out.address, form.type),
        length=out.size,
        share=share,
        BLOCK=Constant(config.items),
    )


def term_source(
    tiling: KeyedTiling, access: Access, terms: Terms, *, is_read_whole: bool = True
) -> TermSource:
    """State where a kernel finds what it accumulates."""
    found = terms.found and access.plan.window(terms.found).view
    return TermSource(
        tiling.operand(access.values, is_read_whole=is_read_whole and not access.pick),
        tiling.operand(access.weights, is_read_whole=is_read_whole) if access.weights else (),
        terms.values.codec,
        tiling.strides(access.order_strides) if "position" in terms.form else (),
        found and pointer(found.address, word_type(found.dtype.itemsize)),
        terms.fraction_bits,
        terms.form,
    )


def replica_step(totals: View) -> int:
    """Count the words between replicas, each of which starts on a cache line of its own."""
    return ceil_div(totals.size, _LINE_WORDS) * _LINE_WORDS


def _count_blocks(task: Task, totals: View, window: View) -> int:
    """Count the cache blocks, which pay where single items share sectors that the L2 loses."""
    access, blocks = task.access, count_blocks(task.trace, totals.nbytes)
    pays = (
        1 < blocks <= tuning.MOST_ACCUMULATOR_BLOCKS
        and totals.nbytes <= SECTOR_BYTES.value * access.updates
        and access.keyed == access.plan.listing
        and access.targets == totals.size
        and window.address == totals.address  # so that no offset is negative
    )
    return blocks if pays else 1


def _tile_options(task: Task, window: View, form: Accumulation) -> TileOptions:
    """Choose tiles that hold pieces of many rows, so that they can merge those of one target."""
    access = task.access
    if in_bands := column_bands(task.trace, access, window, tuning.ATOMIC_BAND_TILE):
        return in_bands
    if form.codec.OPERATOR == "multiply":
        return TileOptions(scalar=tuning.PRODUCTS, vectors=False, flat=True)
    options = TileOptions(scalar=tuning.ATOMICS, vector=tuning.VECTOR_ATOMICS, flat=True)
    if not window.shape or len(window.shape) - 1 in access.keyed:
        return options._replace(vectors=False)
    width = math.prod(window.shape[max(access.keyed, default=-1) + 1 :])
    if width >= tuning.LONG_ROW and window.size < tuning.FEW_LONG_ROWS * width:
        return options
    narrow, wide = tuning.ATOMIC_COLUMNS
    if width <= 2 * narrow:
        return options._replace(columns=narrow, vectors=False)
    return options._replace(columns=wide)
