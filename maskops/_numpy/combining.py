"""A reduction's arithmetic, done in place.

NumPy's own ufunc runs on the items themselves, unless it would round a narrow float at each step
or have to choose between -0.0 and 0.0.
"""

import math
from typing import Any

import numpy as np

from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import BOOL, FLOAT32, is_float
from maskops._numpy.codecs import UFUNCS, decode, encode
from maskops._numpy.items import Array, sort_stably, strided, truth_of, without_repeats

Key = tuple[Array, ...]

_BLOCK_ITEMS = 2**15  # so that a block's offsets stay in the cache
_TARGETS_PER_SORTED_UPDATE = 4  # sorting an update costs about as much as encoding this many


def combine(kind: str, items: Array, values: Array) -> None:
    """Each item with its one value."""
    ufunc = UFUNCS[kind]
    if kind not in ("min", "max"):
        # With values of their own dtype, narrow floats work in float32 and round once anyway.
        wide = None if values.dtype == items.dtype else FLOAT32
        ufunc(items, values, out=items, dtype=wide, casting="unsafe")
    elif _zeros_may_tie(items, values):
        signs = ufunc(signed_bits(items), signed_bits(values))
        sign_zeros(ufunc(items, values, out=items), signs)
    else:
        ufunc(items, values, out=items)


def combine_at(kind: str, table: Array, key: Key, rows: Array, unique: bool) -> None:
    """`rows` with those of `table` that `key` names, in order. `rows` has an axis for updates."""
    if table.dtype == BOOL:  # `ufunc.at` has no quick loop for bools
        kind = "max" if kind in ("add", "max") else "min"
        truths = np.broadcast_to(truth_of(without_repeats(rows)), rows.shape)
        table, rows = table.view(np.uint8), truths.view(np.uint8)
    is_narrow = is_narrow_float(table.dtype)
    # For single items, `ufunc.at` beats a read and a write.
    if unique and (rows.ndim > 1 or is_narrow):
        items = table[key]
        combine(kind, items, rows)
        table[key] = items
    elif not (_zeros_may_tie(table, rows) if kind in ("min", "max") else is_narrow):
        _apply_at(kind, table, key, rows)
    elif len(rows) * _TARGETS_PER_SORTED_UPDATE < math.prod(table.shape[: len(key)]):
        distinct, places = _distinct(key, table.shape[: len(key)])
        items = table[distinct]
        _apply_encoded(kind, items, (places,), rows)
        table[distinct] = items
    else:
        _apply_encoded(kind, table, key, rows)


def signed_bits(items: Array) -> Array:
    return items.view(f"i{items.itemsize}")


def sign_zeros(extremes: Array, signs: Array) -> None:
    """Put -0.0 below 0.0, given the same extremes of the operands' `signed_bits`."""
    np.copyto(signed_bits(extremes), signs & np.iinfo(signs.dtype).min, where=extremes == 0)


def has_negative_zero(items: Array) -> bool:
    bits = signed_bits(items)
    return bool(bits.min(initial=0) == np.iinfo(bits.dtype).min)


def _zeros_may_tie(items: Array, values: Array) -> bool:
    if not is_float(items.dtype):
        return False
    values = without_repeats(values)
    has_zero = values.view(f"u{values.itemsize}").min(initial=1) == 0
    return has_negative_zero(values) or (has_zero and has_negative_zero(items))


def _apply_encoded(kind: str, table: Array, key: Key, rows: Array) -> None:
    work = encode(table, kind)
    # No reduction changes a NaN, but decoding would lose its payload.
    is_nan = np.isnan(work if is_float(work.dtype) else table)
    nans = table[is_nan]
    _apply_at(kind, work, key, np.broadcast_to(encode(without_repeats(rows), kind), rows.shape))
    table[...] = decode(work, table.dtype)
    table[is_nan] = nans


def _apply_at(kind: str, table: Array, key: Key, rows: Array) -> None:
    """`ufunc.at` is several times as quick on one axis, so other tables are walked by offsets."""
    at, values = UFUNCS[kind].at, without_repeats(rows)
    scalar = values.reshape(()) if values.size == 1 else None
    if table.ndim == 1 or not table.size:
        at(table, key, rows if scalar is None else scalar)
        return
    steps = [stride // table.itemsize for stride in table.strides]
    reaches = [(extent - 1) * step for extent, step in zip(table.shape, steps, strict=True)]
    lowest: Any = tuple(slice(None, None, -1 if step < 0 else 1) for step in steps)
    memory = strided(table[lowest], (sum(map(abs, reaches)) + 1,), (table.itemsize,))
    row = np.array([-sum(reach for reach in reaches if reach < 0)])
    for extent, step in zip(table.shape[len(key) :], steps[len(key) :], strict=True):
        row = np.add.outer(row, np.arange(extent) * step).ravel()
    updates = max(_BLOCK_ITEMS // len(row), 1)
    for start in range(0, len(rows), updates):
        block = slice(start, start + updates)
        starts = _offsets(tuple(positions[block] for positions in key), table.shape, steps)
        offsets = np.add.outer(starts, row).ravel()
        at(memory, offsets, rows[block].ravel() if scalar is None else scalar)


def _offsets(key: Key, shape: tuple[int, ...], steps: list[int]) -> Array:
    """Reads negative and stray positions as NumPy's indexing does."""
    offsets = np.zeros(len(key[0]), np.intp)
    for given, size, step in zip(key, shape, steps, strict=False):
        positions = given.astype(np.intp, copy=False)
        if positions.size and positions.view(np.uintp).max() >= size:
            positions = positions + size * (positions < 0)
            if positions.view(np.uintp).max() >= size:
                raise IndexError
        offsets += positions * step
    return offsets


def _distinct(key: Key, shape: tuple[int, ...]) -> tuple[Key, Array]:
    """A key that names each target once, and each update's place in it."""
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    numbers = _offsets(key, shape, steps)
    order = sort_stably(numbers, math.prod(shape))
    is_first = np.diff(numbers[order], prepend=-1) != 0
    places = np.empty_like(order)
    places[order] = is_first.cumsum() - 1
    firsts = order[is_first]
    return tuple(positions[firsts] for positions in key), places
