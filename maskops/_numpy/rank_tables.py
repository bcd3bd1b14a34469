"""Rank tables in NumPy, and the flags of any kind of mask."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from maskops._core.dtypes import UINT8
from maskops._core.rank_table import CHUNK_ENTRIES, ENTRY_BITS, chunk_count
from maskops._core.shapes import span
from maskops._core.view import CPU, View
from maskops._numpy.items import Array, truth_of


def flags_of(mask: View) -> Array:
    """Where `mask` is true. Broadcast axes stay broadcast."""
    if not mask.packed:
        flags = truth_of(mask.without_repeats().numpy())
        return flags if flags.shape == mask.shape else np.broadcast_to(flags, mask.shape)
    entries = span(mask.shape, mask.strides) // ENTRY_BITS + 1 if mask.size else 0
    halves = View.dense(mask.address, (entries, 4), UINT8, CPU).numpy()[:, :2]
    flags = np.unpackbits(halves.ravel(), bitorder="little").view(bool)
    return as_strided(flags, mask.shape, mask.strides)


def bits_in(words: View) -> Array:
    octets = np.ascontiguousarray(words.numpy()).view(np.uint8)
    return np.unpackbits(octets, axis=-1, bitorder="little")


def pack(flags: Array) -> Array:
    chunks = chunk_count(flags.size)
    octets = np.packbits(flags.reshape(-1), bitorder="little")
    return _table_of(np.pad(octets, (0, 2 * chunks * CHUNK_ENTRIES - len(octets))).view(np.uint16))


def combine(left: View, right: View, operator: str) -> Array:
    ufunc = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}[operator]
    if not (left.packed and right.packed):
        return pack(ufunc(flags_of(left), flags_of(right)))
    shape = (chunk_count(left.size) * CHUNK_ENTRIES,)
    low_halves = (View(m.address, shape, (4,), np.dtype("u2"), CPU).numpy() for m in (left, right))
    return _table_of(ufunc(*low_halves))


def _table_of(halves: Array) -> Array:
    bits = halves.reshape(-1, CHUNK_ENTRIES)
    hits = np.bitwise_count(bits)
    through = hits.cumsum(axis=1, dtype=np.int32)
    starts = np.concatenate([[0], through[:, -1].cumsum(dtype=np.int64)])
    return np.concatenate([((through - hits) << ENTRY_BITS | bits).ravel(), starts.view(np.int32)])
