"""A reduction's updates, in blocks whose scratch stays in the cache."""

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
    rows_at,
)
from maskops._symbolic.integers import ceil_div

Block = tuple[Array, Key, Array]  # the operands of `ufunc.at`

BLOCK_ITEMS = 2**16
_BLOCK_OVER_FEW = 16  # so few items are done before their places would be worked out
_SHORT_LOOP = 12  # starting one over fewer items costs more than a pass for each of them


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

    def blocks_at(self, table: Array) -> Iterator[Block]:
        if table.ndim > 1 and self.rows.size * _BLOCK_OVER_FEW > BLOCK_ITEMS:
            return self._flat_blocks(table)
        return ((table, key, values) for key, values in self.blocks())

    @contextmanager
    def by_target(self, table: Array) -> Iterator[tuple[Array, "Updates"]]:
        """A small table with a copy of each update's row, and the updates as of that table.

        Where the key repeats a row, the last copy gets the updates, and so wins when written back.
        """
        key = tuple(positions.ravel() for positions in self.key)
        first_items: Any = (..., *[0] * (table.ndim - len(key)))
        touched = rows_at(table, key)
        places = _last_of_each(table[first_items].view(f"u{table.itemsize}"), key)
        yield touched, Updates((places,), self.rows.reshape(touched.shape))
        table[key] = touched

    def _flat_blocks(self, table: Array) -> Iterator[Block]:
        """Items, places and values on one axis each, where `ufunc.at` is several times as quick.

        They follow the table's memory: axes that are slower than the key's are cut into bands, and
        a band takes all its updates while it is in the cache. Each item gets its own in order.
        """
        shape, steps = table.shape, [stride // table.itemsize for stride in table.strides]
        reaches = [(extent - 1) * step for extent, step in zip(shape, steps, strict=True)]
        lowest, span = sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + 1
        ascending = table[tuple(slice(None, None, -1 if step < 0 else 1) for step in steps)]
        raw = ascending.view(bits_dtype(table.dtype))  # which `as_strided` can describe
        items = as_strided(raw, (span,), (table.itemsize,)).view(table.dtype)
        parts, listed = len(self.key), self.key[0].ndim
        outer, inner = _split_row(shape, steps, self.key)
        row, bases = (_grid(axes, shape, steps) for axes in (inner, outer))
        ahead, behind = ([axis - parts + listed for axis in axes] for axes in (outer, inner))
        values = self.rows.transpose(*ahead, *range(listed), *behind)[None]
        for (own,), band in Updates((bases[None] - lowest,), values).blocks():
            by_update = band.transpose(*range(1, listed + 1), 0, *range(listed + 1, band.ndim))
            for key, rows in self._replace(rows=by_update).blocks():
                starts = np.add.outer(own, _offsets(key, shape, steps))
                places = np.add.outer(starts, row) if inner else starts
                yield items, (places.ravel(),), rows.swapaxes(0, 1).reshape(-1)


def item_blocks(*arrays: Array) -> Any:
    """A context that yields the arrays' items a block at a time. The last array may be written."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    access: Any = [["readonly"]] * (len(arrays) - 1) + [["readwrite"]]
    return np.nditer(arrays, flags, access, buffersize=BLOCK_ITEMS)


def _split_row(shape: Shape, steps: Sequence[int], key: Key) -> tuple[list[int], list[int]]:
    """The axes to loop over outside the updates, and inside. A short innermost loop is avoided."""
    axes, slowest = [*range(len(key), len(shape))], max(map(abs, steps[: len(key)]))
    outer = [axis for axis in axes if abs(steps[axis]) > slowest]
    inner = [axis for axis in axes if axis not in outer]
    if not outer or math.prod(shape[axis] for axis in inner) >= _SHORT_LOOP:
        return outer, inner
    return (outer + inner, []) if key[0].size >= _SHORT_LOOP else ([], axes)


def _grid(axes: Sequence[int], shape: Shape, steps: Sequence[int]) -> Array:
    """The offset of each place on these axes."""
    return reduce(np.add.outer, [np.arange(shape[a]) * steps[a] for a in axes] or [np.array(0)])


def _last_of_each(cells: Array, key: Key) -> Array:
    """For each update, the number of its target's last. Overwrites the targets' cells.

    All numbers are written there and read back, in as many digits as the narrow cells need.
    """
    numbers = np.arange(len(key[0]))
    digits = numbers.view(cells.dtype).reshape(len(numbers), -1).T
    for digit in digits[: ceil_div((len(numbers) - 1).bit_length(), 8 * cells.itemsize)]:
        cells[key] = digit
        digit[...] = rows_at(cells, key)
    return numbers


def _offsets(key: Key, shape: Sequence[int], steps: Sequence[int]) -> Array:
    """Give each target's offset in items. A negative index counts from the end."""
    terms = []
    for index, size, step in zip(key, shape, steps, strict=False):
        positions = index.astype(np.intp, copy=False)
        terms.append((positions + size * (positions < 0)) * step)
    return reduce(np.add, terms)
