"""Cut updates into blocks, whose scratch stays in the cache."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from maskops._core.dtypes import bits_dtype
from maskops._core.shapes import Shape
from maskops._numpy.routines.items import (
    Array,
    Key,
)
from maskops._symbolic.integers import ceil_div

BLOCK_ITEMS = 2**16
# An innermost loop over fewer items than this costs more than a pass for each of them.
# Two adds to a column of 4M int32 in rows of 2: by passes 9.7 ms, by short loops 18.
_SHORT_LOOP = 12


class Updates(NamedTuple):
    key: Key
    rows: Array  # at least one item, with the key's axes first

    def blocks(self) -> Iterator["Updates"]:
        """Cut the updates into blocks, in order. A block's key is dense, and has one axis.

        NumPy assigns in the order of its operands' memory, and may flip or swap axes for that.
        Under such a key it does neither, so the last update of a target wins.
        """
        key, rows = self
        ndim, step = key[0].ndim, BLOCK_ITEMS * len(rows) // rows.size
        if ndim > 1 and not step:  # even one position on the first axis has too many items
            for *own_key, own_rows in zip(*key, rows, strict=True):
                yield from Updates(tuple(own_key), own_rows).blocks()
            return
        for start in range(0, len(rows), step or 1):
            block = slice(start, start + (step or 1))
            own_rows = rows[block].reshape(-1, *rows.shape[ndim:])
            yield Updates(tuple(positions[block].ravel() for positions in key), own_rows)

    def flat_blocks(self, table: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Give the operands of `ufunc.at`, on one axis each: items, offsets among them, and values.

        The blocks follow the table's memory: axes that are slower than the key's are cut into
        bands, and a band takes all its updates while it is in the cache. Each item gets its own
        updates in order.
        """
        if table.ndim == 1:  # add into 256 int32: by the key 0.93 ms, by offsets 2.0
            yield from ((table, key[0], values) for key, values in self.blocks())
            return
        # Max of rows: on one axis 2.0 ms, on two 15. Add of columns: in bands 2.3, without 15.
        shape, steps = table.shape, [stride // table.itemsize for stride in table.strides]
        items, origin = _spanned(table, steps)
        outer, inner = _split_row(shape, steps, self.key)
        bases, row = (_grid(axes, shape, steps) for axes in (outer, inner))
        listed = self.key[0].ndim
        ahead, behind = ([a - len(self.key) + listed for a in axes] for axes in (outer, inner))
        values = self.rows.transpose(*ahead, *range(listed), *behind)
        for (own_bases,), band in Updates((origin + bases[None],), values[None]).blocks():
            for key, rows in Updates(self.key, np.moveaxis(band, 0, listed)).blocks():
                starts = np.add.outer(own_bases, _offsets(key, shape, steps))
                offsets = np.add.outer(starts, row) if inner else starts
                yield items, offsets.ravel(), rows.swapaxes(0, 1).reshape(-1)

    @contextmanager
    def by_target(self, table: Array) -> Iterator[tuple[Array, "Updates"]]:
        """Lend a small table with a copy of each update's target, and the updates aimed at that.

        Where the key repeats a target, the last copy gets the updates, and wins when written back.
        """
        key = tuple(positions.ravel() for positions in self.key)
        first_items: Any = (..., *[0] * (table.ndim - len(key)))
        touched = table[key]
        winners = _find_winners(table[first_items].view(f"u{table.itemsize}"), key)
        yield touched, Updates((winners,), self.rows.reshape(touched.shape))
        table[key] = touched


def item_blocks(*arrays: Array) -> Any:
    """Open an iterator over the arrays' items, a block at a time. The last may be written."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    access: Any = [["readonly"]] * (len(arrays) - 1) + [["readwrite"]]
    return np.nditer(arrays, flags, access, buffersize=BLOCK_ITEMS)


def _spanned(table: Array, steps: Sequence[int]) -> tuple[Array, int]:
    """View the memory that a table spans on one axis, and give the offset of the table's start."""
    reaches = [(extent - 1) * step for extent, step in zip(table.shape, steps, strict=True)]
    ascending = table[tuple(slice(None, None, -1 if step < 0 else 1) for step in steps)]
    raw = ascending.view(bits_dtype(table.dtype))  # which `as_strided` can describe
    items = as_strided(raw, (sum(map(abs, reaches)) + 1,), (table.itemsize,))
    return items.view(table.dtype), -sum(reach for reach in reaches if reach < 0)


def _split_row(shape: Shape, steps: Sequence[int], key: Key) -> tuple[list[int], list[int]]:
    """Split a row's axes into those to loop over outside the updates, and those inside."""
    axes, slowest = [*range(len(key), len(shape))], max(map(abs, steps[: len(key)]))
    outer = [axis for axis in axes if abs(steps[axis]) > slowest]
    inner = [axis for axis in axes if axis not in outer]
    if not outer or math.prod(shape[axis] for axis in inner) >= _SHORT_LOOP:
        return outer, inner
    return (outer + inner, []) if key[0].size >= _SHORT_LOOP else ([], axes)


def _grid(axes: Sequence[int], shape: Shape, steps: Sequence[int]) -> Array:
    """Give the offset of each position on these axes."""
    return reduce(np.add.outer, [np.arange(shape[a]) * steps[a] for a in axes] or [np.array(0)])


def _find_winners(slots: Array, key: Key) -> Array:
    """Give each update the number of its target's last. Overwrites the targets' slots.

    All numbers are written there and read back, in as many digits as the narrow slots need.
    """
    # Add of 256K into 4M: by the slots 2.8 ms, by `np.unique` 7.1.
    numbers = np.arange(len(key[0]))
    digits = numbers.view(slots.dtype).reshape(len(numbers), -1).T
    for digit in digits[: ceil_div((len(numbers) - 1).bit_length(), 8 * slots.itemsize)]:
        slots[key] = digit
        digit[...] = slots[key]
    return numbers


def _offsets(key: Key, shape: Sequence[int], steps: Sequence[int]) -> Array:
    """Give each target's offset in items. A negative index counts from the end."""
    terms = []
    for index, size, step in zip(key, shape, steps, strict=False):
        positions = index.astype(np.intp, copy=False)
        terms.append((positions + size * (positions < 0)) * step)
    return reduce(np.add, terms)
