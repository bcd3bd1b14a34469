"""View, copy and test the items of host arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskops._core.conversion import convert_items
from maskops._core.dtypes import COMPLEX, UINT8, DType, bits_dtype, truth_bits
from maskops._core.shapes import Shape, Strides
from maskops._core.view import CPU, View, empty_numpy

Array = NDArray[Any]
Key = tuple[Array, ...]  # index arrays of one shape


def memory_of(owner: Any, address: int, nbytes: int) -> Array:
    """Give an operand's memory as a dense array, which holds its owner.

    It is writeable, or `take`, `repeat`, `bincount` and `argmax` would copy their operands.
    """
    if type(owner) is np.ndarray and owner.flags.carray and owner.nbytes == nbytes:
        return owner
    if not address:  # of an empty array, or of an example in an empty batch
        return np.zeros(nbytes, UINT8)
    return View(address, (nbytes,), (1,), UINT8, CPU, owner).alias(writeable=True)


def view_in(dense: Array, shape: Shape, dtype: DType, offset: int, strides: Strides) -> Array:
    """View part of a dense array. NumPy raises if the view would leave it."""
    return np.ndarray(shape, dtype, dense.ravel("K"), 0 if 0 in shape else offset, strides)


def converted_to(items: Array, dtype: DType) -> Array:
    """Convert each distinct item once. Broadcast axes stay broadcast."""
    converted = np.asarray(convert_items(without_repeats(items), dtype))
    return converted if converted.shape == items.shape else np.broadcast_to(converted, items.shape)


def repeated(bits: int, dtype: DType, shape: Shape) -> Array:
    item = (bits % 256**dtype.itemsize).to_bytes(dtype.itemsize, "little")
    return np.ndarray(shape, dtype, item, 0, (0,) * len(shape))


def copy_of(items: Array, order: Shape) -> Array:
    """Copy items into the layout whose axes `order` lists, slowest first."""
    copy = empty_numpy(items.shape, items.dtype, order)
    copy[...] = items
    return copy


def apart_from(out: Array, items: Array) -> Array:
    """Copy the items if writing `out` would change them. A compiler may give both one memory."""
    return items.copy("K") if np.may_share_memory(items, out) else items


def without_repeats(items: Array) -> Array:
    """Cut the broadcast axes to length 1."""
    if all(items.strides):
        return items
    return items[tuple([slice(None if stride else 1) for stride in items.strides])]


def take_into(out: Array | None, table: Array, positions: Array, axis: int) -> Array:
    """Take positions that are in range, into a dense `out` or a new array."""
    if out is not None:
        out = out.reshape(*table.shape[:axis], *positions.shape, *table.shape[axis + 1 :])
    return table.take(positions, axis, out, "wrap")  # "raise" would fill a copy of `out`


def stable_order(keys: Array, limit: int) -> Array:
    """Give the order that sorts keys stably. They lie from 0 to before `limit`."""
    if limit <= 2**16:
        # NumPy sorts narrow keys by radix. Sorted ids in 256 groups: narrowed 5.9 ms, tagged 10.
        return np.argsort(keys.astype(np.min_scalar_type(limit - 1), copy=False), kind="stable")
    shift = len(keys).bit_length()
    if limit << shift > 2**63:
        return np.argsort(keys, kind="stable")
    # With its position in its low bits no key repeats, so the unstable sort will do.
    # Ids in 100,000 groups: tagged 13 ms, by the stable sort 85.
    tagged = keys.astype(np.int64, copy=False) << shift
    tagged |= np.arange(len(keys))
    tagged.sort()
    tagged &= (1 << shift) - 1
    return tagged


def flags_of(mask: Array) -> Array:
    """Flag a mask's non-zero items. Broadcast axes stay broadcast."""
    flags = truth_of(without_repeats(mask))
    return flags if flags.shape == mask.shape else np.broadcast_to(flags, mask.shape)


def truth_of(items: Array) -> Array:
    """Flag the non-zero items. They are compared as bits, so no float mode flushes a subnormal."""
    if items.dtype in COMPLEX:
        return np.asarray(truth_of(items.real) | truth_of(items.imag))
    significant = truth_bits(items.dtype)
    if significant is None:
        return np.ones(items.shape, bool)
    bits = items.view(bits_dtype(items.dtype))
    if significant != np.iinfo(bits.dtype).max:
        bits = bits & bits.dtype.type(significant)
    return np.asarray(bits != 0)
