"""Indexed reads."""

import math
from collections.abc import Sequence

from maskops._core.access import Access
from maskops._core.shapes import is_contiguous
from maskops._core.view import View
from maskops._kernels import indices as kernels
from maskops._kernels.leaves import Leaf, gather_leaves
from maskops._ops.backend import Transfer
from maskops._plan import tuning
from maskops._plan.indices.bands import column_bands
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.keys import KeyedTiling, memory_order
from maskops._plan.indices.sharing import IndexWork, share_index_work
from maskops._plan.indices.sorting import list_targets
from maskops._plan.launch import Constant, Number, launch, needs_wide_offsets, pointer, word_type
from maskops._plan.offsets import as_words
from maskops._plan.tile_shape import TileOptions
from maskops._program.trace import Trace


def gather(trace: Trace, leaves: Sequence[Transfer]) -> None:
    def plan(work: IndexWork) -> None:
        together = [*filter(_has_dense_rows, work.leaves)] if len(work.leaves) > 1 else []
        if len(together) > 1:
            _gather_together(trace, work.check, together)
        for leaf in work.leaves:
            if len(together) < 2 or not any(leaf is other for other in together):
                _gather(work.check, *leaf)

    share_index_work(trace, leaves, plan)


def _gather(check: BoundsCheck, access: Access, out: View) -> None:
    x, steps = access.plan.window(as_words(access.plan.x))
    out, fill_value = as_words(out), as_words(access.values)
    check.check_ahead()
    ends_in_key = len(out.shape) - 1 in access.keyed
    # Transposing pays only if the result's rows fill a tile.
    transposes = ends_in_key and out.shape[-1] >= tuning.TRANSPOSED_READS
    order = memory_order(access.plan.x, x, steps) if transposes else None
    options = _tile_options(access, x, steps, ends_in_key)
    tiling = KeyedTiling(access, out.shape, steps, x, [out, fill_value], (), options, order=order)
    check.launch(
        tiling,
        kernels.gather,
        unwaited=tuning.UNWAITED_ITEMS,
        x=tiling.operand(x),
        fill_value=tiling.operand(fill_value),
        out=tiling.operand(out),
    )


def _tile_options(access: Access, x: View, steps: Sequence[int], ends_in_key: bool) -> TileOptions:
    """Where reads share sectors, they should meet in a cache."""
    if by_columns := column_bands(access, x, tuning.COLUMN_BANDS):
        return by_columns
    is_large = x.size >= tuning.UNWAITED_ITEMS
    if access.keyed_window_axes and access.updates == x.size:
        return TileOptions(scalar=tuning.ALONG_TILE if is_large else None, flat=True)
    if not (access.row_axes and 1 in steps):
        return TileOptions()
    if not ends_in_key:  # the rows of neighbouring targets are interleaved
        return TileOptions(banded=x.item_strides[-1] > 1)
    most = tuning.COLUMNS_PER_READ * access.updates
    if is_large and tuning.FEWEST_COLUMNS <= access.targets <= most:
        return TileOptions(scalar=tuning.COLUMN_TILE, flat=True)
    return TileOptions()


def _has_dense_rows(leaf: Transfer) -> bool:
    """Whether a target's row lies at its number times the width, and can do without vectors."""
    (access, out), first = leaf, len(leaf.access.keyed)
    window, steps = access.plan.window(access.plan.x)
    width = math.prod(out.shape[first:])
    return (
        access.keyed == access.plan.listing == tuple(range(first))
        and access.values.immediate
        and out.size > 0
        and is_contiguous(window.shape[first:], window.item_strides[first:])
        and steps == tuple(step * width for step in access.target_steps)
        and not needs_wide_offsets(out.size, access.targets * width)
        and (
            out.size <= tuning.SMALL_LEAF_WORDS
            or width * out.dtype.itemsize < tuning.WIDE_ROW_BYTES
        )
    )


def _gather_together(trace: Trace, check: BoundsCheck, leaves: Sequence[Transfer]) -> None:
    first = leaves[0].access
    list_targets(check, first, targets := trace.scratch(4 * first.updates), 4)
    leaves = sorted(leaves, key=lambda leaf: leaf.out.dtype.itemsize)  # for fewer variants
    for start in range(0, len(leaves), tuning.LEAVES_PER_LAUNCH):
        arguments, words = [], 0
        for access, out in leaves[start : start + tuning.LEAVES_PER_LAUNCH]:
            word, x = word_type(out.dtype.itemsize), access.plan.window(access.plan.x).view
            arrays = pointer(x.address, word), pointer(out.address, word)
            width = math.prod(out.shape[len(access.keyed) :])
            arguments.append(Leaf(*arrays, width, Constant(0), Number(access.values.address, word)))
            words += out.size
        launch(
            trace,
            gather_leaves,
            grid=words // tuning.LEAVES.items + len(arguments),
            warps=tuning.LEAVES.warps,
            wide=False,
            targets=pointer(targets, "i32"),
            rows=first.updates,
            leaves=tuple(arguments),
            BLOCK=Constant(tuning.LEAVES.items),
        )
