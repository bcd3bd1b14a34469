"""Lower `Gather`."""

import math
from collections.abc import Sequence

from maskops._core.access import Access
from maskops._core.shapes import is_contiguous
from maskops._core.view import View
from maskops._kernels import gather as kernels
from maskops._plan import tuning
from maskops._plan.blocking import column_bands
from maskops._plan.bounds import BoundsCheck
from maskops._plan.keys import KeyedTiling, memory_order
from maskops._plan.launch import (
    Constant,
    Number,
    as_words,
    launch,
    needs_wide_offsets,
    pointer,
    word_type,
)
from maskops._plan.sort import list_targets
from maskops._plan.task import share_index_work
from maskops._plan.tile_shape import TileOptions
from maskops._program.trace import Trace


def gather(trace: Trace, reads: Sequence[Access], outs: Sequence[View]) -> None:
    for work in share_index_work(trace, reads):
        numbers = [number for number in work.leaves if outs[number].size]
        together = [n for n in numbers if _has_dense_rows(reads[n])] if len(numbers) > 1 else []
        if len(together) > 1:
            _gather_together(trace, work.check, [(reads[n], outs[n]) for n in together])
            numbers = [number for number in numbers if number not in together]
        for number in numbers:
            _gather(trace, work.check, reads[number], outs[number])
        work.check.check_alone()
        work.check.raise_later()


def _gather(trace: Trace, check: BoundsCheck, access: Access, out: View) -> None:
    x, steps = access.plan.window(as_words(access.plan.x))
    out, fill_value = as_words(out), as_words(access.values)
    check.check_ahead()
    ends_in_key = len(out.shape) - 1 in access.keyed
    # Transposing pays only if the result's rows fill a tile.
    transposes = ends_in_key and out.shape[-1] >= tuning.TRANSPOSED_READS
    order = memory_order(access.plan.x, x, steps) if transposes else None
    options = _tile_options(trace, access, x, steps, ends_in_key)
    tiling = KeyedTiling(access, out.shape, steps, x, [out, fill_value], (), options, order=order)
    check.launch(
        tiling,
        kernels.gather,
        unwaited=tuning.UNWAITED_ITEMS,
        x=tiling.operand(x),
        fill_value=tiling.operand(fill_value),
        out=tiling.operand(out),
    )


def _tile_options(
    trace: Trace, access: Access, x: View, steps: Sequence[int], ends_in_key: bool
) -> TileOptions:
    """Choose tiles in which the reads that share a sector meet in a cache."""
    if in_bands := column_bands(trace, access, x, tuning.BAND_TILE):
        return in_bands
    is_large = x.size >= tuning.UNWAITED_ITEMS
    if access.keyed_window_axes and access.updates == x.size:
        return TileOptions(scalar=tuning.ALONG_TILE if is_large else None, flat=True)
    if not (access.row_axes and 1 in steps):
        return TileOptions()
    if not ends_in_key:  # the rows of neighbouring targets are interleaved
        return TileOptions(banded=x.item_strides[-1] > 1)
    if is_large and tuning.FEWEST_COLUMNS <= access.targets <= 8 * access.updates:
        return TileOptions(scalar=tuning.COLUMN_TILE, flat=True)
    return TileOptions()


def _has_dense_rows(access: Access) -> bool:
    """Tell whether a target's row lies at its number times the width, and needs no vectors."""
    first, itemsize = len(access.keyed), access.plan.x.dtype.itemsize
    window, steps = access.plan.window(access.plan.x)
    width = math.prod(window.shape[first:])
    return (
        access.keyed == access.plan.listing == tuple(range(first))
        and access.values.immediate
        and is_contiguous(window.shape[first:], window.item_strides[first:])
        and steps == tuple(step * width for step in access.target_steps)
        and not needs_wide_offsets(access.items, access.targets * width)
        and (access.items <= tuning.SMALL_LEAF_WORDS or width * itemsize < tuning.WIDE_ROW_BYTES)
    )


def _gather_together(trace: Trace, check: BoundsCheck, leaves: list[tuple[Access, View]]) -> None:
    first = leaves[0][0]
    list_targets(check, first, targets := trace.scratch(4 * first.updates), 4)
    leaves = sorted(leaves, key=lambda leaf: leaf[1].dtype.itemsize)  # for fewer variants
    for start in range(0, len(leaves), tuning.LEAVES_PER_LAUNCH):
        arguments, words = [], 0
        for access, out in leaves[start : start + tuning.LEAVES_PER_LAUNCH]:
            word, x = word_type(out.dtype.itemsize), access.plan.window(access.plan.x).view
            arrays = pointer(x.address, word), pointer(out.address, word)
            width = math.prod(out.shape[len(access.keyed) :])
            arguments.append(
                kernels.GatheredLeaf(*arrays, width, Number(access.values.address, word))
            )
            words += out.size
        launch(
            trace,
            kernels.gather_leaves,
            grid=words // tuning.SCALAR_TILE.items + len(arguments),
            warps=tuning.SCALAR_TILE.warps,
            wide=False,
            targets=pointer(targets, "i32"),
            rows=first.updates,
            leaves=tuple(arguments),
            BLOCK=Constant(tuning.SCALAR_TILE.items),
        )
