"""Views as words, and the arguments with which a kernel turns a position into an offset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from maskops._core.rank_table import ENTRY_SHIFT
from maskops._core.shapes import Shape, Strides, is_contiguous, merge_axes
from maskops._core.view import View
from maskops._kernels import tiles
from maskops._plan.launch import Constant, Number


def as_words(view: View, halves: bool = False) -> View:
    """Split items into a last axis of two words: if asked, or if Triton has no such type."""
    if view.dtype.itemsize <= 8 and not halves:
        return view
    word = np.dtype(f"i{view.dtype.itemsize // 2}")
    return replace(view, shape=(*view.shape, 2), strides=(*view.strides, word.itemsize), dtype=word)


def bit_unit(mask: View) -> tuple[str, Constant]:
    """The type that a packed mask is read in, and the log of the bits that one holds."""
    return ("i32", Constant(ENTRY_SHIFT)) if mask.first_bit is None else ("u8", Constant(3))


def is_row_major(view: View) -> bool:
    return is_contiguous(view.shape, view.item_strides)


def extent(size: int, wide: bool) -> tiles.Extent:
    size = size or 1
    shift = (size - 1).bit_length()
    multiplier = (((1 << shift) - size) << (64 if wide else 32)) // size + 1
    return tiles.Extent(size, Number(multiplier, "uindex"), Number(shift, "uindex"))


def extents(shape: Sequence[int], wide: bool) -> tuple[tiles.Extent, ...]:
    """The argument with which `tiles.unravel` gives coordinates in `shape`."""
    return tuple(extent(size, wide) for size in shape[1:])


def row_major_walk(shape: Shape, strides: Strides, wide: bool) -> tuple[Any, Any]:
    """The (extents, strides) with which a kernel turns a row-major position into an offset."""
    merged, axes = merge_axes(shape, [strides])
    steps = [strides[axis] for axis in axes] or [1]
    return extents(merged, wide), tuple(Constant(1) if step == 1 else step for step in steps)
