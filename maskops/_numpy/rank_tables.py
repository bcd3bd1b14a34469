"""Rank tables in NumPy, and the flags of any kind of mask."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from maskops._core.dtypes import BOOL, UINT8
from maskops._core.rank_table import CHUNK_ENTRIES, ENTRY_BITS, chunk_count
from maskops._core.shapes import Shape, span
from maskops._core.view import CPU, View
from maskops._numpy.items import Array, truth_of


def flags_of(mask: View) -> Array:
    """Where `mask` is true. Broadcast axes stay broadcast.

    A true flag is any byte but 0, as NumPy reads it. So flags must not be copied into a result.
    """
    if not mask.packed:
        items = mask.without_repeats().numpy()
        flags = items if items.dtype == BOOL else truth_of(items)
        return flags if flags.shape == mask.shape else np.broadcast_to(flags, mask.shape)
    entries = span(mask.shape, mask.strides) // ENTRY_BITS + 1 if mask.size else 0
    halves = View.dense(mask.address, (entries, 4), UINT8, CPU).numpy()[:, :2]
    flags = np.unpackbits(halves.ravel(), bitorder="little").view(bool)
    return as_strided(flags, mask.shape, mask.strides)


def bits_in(words: View) -> Array:
    octets = np.ascontiguousarray(words.numpy()).view(np.uint8)
    return np.unpackbits(octets, axis=-1, bitorder="little")


def pack(flags: Array, batch: Shape) -> Array:
    """A table for each position on the leading axes, `batch`."""
    length = math.prod(flags.shape[len(batch) :])
    octets = np.zeros((*batch, 2 * chunk_count(length) * CHUNK_ENTRIES), np.uint8)
    octets[..., : -(-length // 8)] = np.packbits(flags.reshape(*batch, length), -1, "little")
    return _table_of(octets.view(np.uint16))


def combine(left: View, right: View, operator: str, batch: Shape) -> Array:
    ufunc = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}[operator]
    if batch or not (left.packed and right.packed):
        return pack(ufunc(flags_of(left), flags_of(right)), batch)
    shape = (chunk_count(left.size) * CHUNK_ENTRIES,)
    low_halves = (View(m.address, shape, (4,), np.dtype("u2"), CPU).numpy() for m in (left, right))
    return _table_of(ufunc(*low_halves))


def _table_of(halves: Array) -> Array:
    *batch, entries = halves.shape
    bits = halves.reshape(*batch, entries // CHUNK_ENTRIES, CHUNK_ENTRIES)
    hits = np.bitwise_count(bits)
    through = hits.cumsum(axis=-1, dtype=np.int32)
    starts = np.zeros((*batch, entries // CHUNK_ENTRIES + 1), np.int64)
    starts[..., 1:] = through[..., -1].cumsum(axis=-1, dtype=np.int64)
    words = ((through - hits) << ENTRY_BITS | bits).reshape(halves.shape)
    return np.concatenate([words, starts.view(np.int32)], axis=-1)
