"""Pack and unpack rank tables. *Halves* are the low ones of the entries, which hold the bits."""

import math

import numpy as np

from maskops._core.rank_table import CHUNK_ENTRIES, ENTRY_BITS, chunk_count
from maskops._core.shapes import Shape, Strides
from maskops._numpy.routines.items import Array


def unpack(halves: Array, shape: Shape, strides: Strides) -> Array:
    return np.ndarray(shape, bool, _bits_in(halves), 0, strides)


def unpack_rows(octets: Array, first: int, length: int, axis: int | None, shape: Shape) -> Array:
    """Lay `length` bits of each row of bytes along `axis`, and broadcast them to `shape`."""
    bits = _bits_in(octets)[..., first : first + length]
    return np.broadcast_to(bits.swapaxes(-1 if axis is None else axis, -1)[..., 0], shape)


def _bits_in(words: Array) -> Array:
    octets = np.ascontiguousarray(words).view(np.uint8)
    return np.unpackbits(octets, axis=-1, bitorder="little").view(bool)


def pack(flags: Array, batch: Shape) -> Array:
    """Build a table for each position on the leading axes, `batch`."""
    length = math.prod(flags.shape[len(batch) :])
    octets = np.zeros((*batch, 2 * chunk_count(length) * CHUNK_ENTRIES), np.uint8)
    octets[..., : -(-length // 8)] = np.packbits(flags.reshape(*batch, length), -1, "little")
    return table_of(octets.view(np.uint16))


def table_of(halves: Array) -> Array:
    *batch, entries = halves.shape
    bits = halves.reshape(*batch, entries // CHUNK_ENTRIES, CHUNK_ENTRIES)
    hits = np.bitwise_count(bits)
    through = hits.cumsum(axis=-1, dtype=np.int32)
    starts = np.zeros((*batch, entries // CHUNK_ENTRIES + 1), np.int64)
    starts[..., 1:] = through[..., -1].cumsum(axis=-1, dtype=np.int64)
    words = ((through - hits) << ENTRY_BITS | bits).reshape(halves.shape)
    return np.concatenate([words, starts.view(np.int32)], axis=-1)
