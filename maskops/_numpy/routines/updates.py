"""A reduction's updates, in blocks whose scratch stays in the cache."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from maskops._numpy.routines.items import LOWEST_ADDRESS, MEMORY, Array, Key, greatest, least

_BLOCK_ITEMS = 2**15


class Updates(NamedTuple):
    key: Key
    rows: Array  # at least one item, with the key's axes first
    wraps: bool  # or else a negative position raises IndexError, as one past the end does

    def checked(self, key: Key) -> Key:
        """Of a block, which this pass brings into the cache for the next."""
        if not self.wraps and any(least(positions) < 0 for positions in key):
            raise IndexError
        return key

    def blocks(self) -> Iterator[tuple[Key, Array]]:
        """In order, and on one axis."""
        for key, rows in _blocks(self.key, self.rows):
            yield self.checked(key), rows

    def flat_blocks(self, table: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Items, places and values on one axis each, where `ufunc.at` is several times as quick."""
        if table.ndim == 1:
            for (places,), values in self.blocks():
                yield table, places, values
            return
        steps = [stride // table.itemsize for stride in table.strides]
        reaches = [(extent - 1) * step for extent, step in zip(table.shape, steps, strict=True)]
        lowest, span = sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + 1
        start = table.ctypes.data + lowest * table.itemsize
        items, row = (
            np.ndarray(span, table.dtype, MEMORY, start - LOWEST_ADDRESS),
            np.array([-lowest]),
        )
        for axis in range(len(self.key), table.ndim):
            row = np.add.outer(row, np.arange(table.shape[axis]) * steps[axis]).ravel()
        for key, rows in self.blocks():
            starts = offsets_of(key, table.shape, steps)
            yield items, np.add.outer(starts, row).ravel(), rows.reshape(-1)


def offsets_of(key: Key, shape: Sequence[int], steps: Sequence[int]) -> Array:
    """Reads negative and stray positions as NumPy's indexing does."""
    offsets = np.zeros(key[0].shape, np.intp)
    for given, size, step in zip(key, shape, steps, strict=False):
        positions = given.astype(np.intp, copy=False)
        if greatest(positions.view(np.uintp)) >= size:
            positions = positions + size * (positions < 0)
            if greatest(positions.view(np.uintp)) >= size:
                raise IndexError
        offsets += positions * step
    return offsets


def _blocks(key: Key, rows: Array) -> Iterator[tuple[Key, Array]]:
    ndim, step = key[0].ndim, _BLOCK_ITEMS * len(rows) // rows.size
    if ndim == 1 and step >= len(rows):
        yield key, rows
    elif ndim > 1 and not step:
        for *own_key, own_rows in zip(*key, rows, strict=True):
            yield from _blocks(tuple(own_key), own_rows)
    else:
        for start in range(0, len(rows), step or 1):
            block = slice(start, start + (step or 1))
            own = tuple([positions[block].reshape(-1) for positions in key])
            yield own, rows[block].reshape(-1, *rows.shape[ndim:])
