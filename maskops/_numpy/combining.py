"""A reduction's arithmetic, done in place.

NumPy's own ufunc runs on the items themselves. Two things are added: a narrow float with repeated
targets accumulates in float32, and where -0.0 may have met 0.0 the sign is put right afterwards.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import BOOL, FLOAT32, has_signed_zeros
from maskops._core.shapes import dense_strides
from maskops._core.view import View
from maskops._numpy.items import Array, Key, lean, sort_stably, without_repeats, writeable

UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}

_BLOCK_ITEMS = 2**15  # so that a block's scratch stays in the cache
_TARGETS_PER_UPDATE = 8  # past this, work on each update costs less than a pass over the targets


@np.errstate(all="ignore")
def combine(kind: str, items: Array, values: Array) -> Array:
    """Each item with its one value. Returns `items`."""
    ufunc = UFUNCS[kind]
    if _zeros_may_tie(kind, items, values):
        signs = ufunc(signed_bits(items), signed_bits(values))
        sign_zeros(ufunc(items, values, out=items), signs)
    else:
        # With values of their own dtype, narrow floats work in float32 and round once anyway.
        wide = None if values.dtype == items.dtype else FLOAT32
        ufunc(items, values, out=items, dtype=wide, casting="unsafe")
    return items


@np.errstate(all="ignore")
def combine_at(kind: str, table: Array, key: Key, rows: Array, unique: bool) -> None:
    """`rows` with those of `table` that `key` names, in order. `rows` has the key's axes first."""
    if not rows.size:
        return
    rounds_late = is_narrow_float(table.dtype) and kind not in ("min", "max")
    # For single items, `ufunc.at` beats a read and a write.
    if unique and (table.ndim > len(key) or is_narrow_float(table.dtype)):
        for own_key, own_rows in _blocks(key, rows):
            table[own_key] = combine(kind, table[own_key], own_rows)
    elif table.dtype == BOOL:  # `ufunc.at` has no quick loop for bools
        _apply_at("max" if kind in ("add", "max") else "min", table.view(np.uint8), key, rows)
    elif orders_zeros(kind, table):
        _extremes_at(kind, table, key, rows)
    elif not rounds_late:
        _apply_at(kind, table, key, rows)
    elif _are_few(rows, table):
        distinct, places = _distinct(key, table.shape[: len(key)])
        sums = table[distinct].astype(FLOAT32)
        _apply_at(kind, sums, (places,), rows)
        table[distinct] = sums
    else:
        sums = table.astype(FLOAT32)
        is_number = sums == sums  # a NaN stays one, and would lose its payload on the way back
        _apply_at(kind, sums, key, rows)
        np.copyto(table, sums, "unsafe", True if is_number.all() else is_number)


def signed_bits(items: Array) -> Array:
    return items.view(f"i{items.itemsize}")


def orders_zeros(kind: str, items: Array) -> bool:
    return kind in ("min", "max") and has_signed_zeros(items.dtype)


def sign_zeros(extremes: Array, signs: Array) -> None:
    """Put -0.0 below 0.0, given the same extremes of the operands' `signed_bits`."""
    np.copyto(signed_bits(extremes), signs & _negative_zero(extremes), where=extremes == 0)


def _negative_zero(items: Array) -> int:
    """As `signed_bits`."""
    return -1 << (8 * items.itemsize - 1)


def _are_few(values: Array, items: Array) -> bool:
    return values.size * _TARGETS_PER_UPDATE < items.size


def _zeros_may_tie(kind: str, items: Array, values: Array) -> bool:
    def has_negative_zero(floats: Array) -> bool:
        return bool(signed_bits(floats).min(initial=0) == _negative_zero(floats))

    if not orders_zeros(kind, items):
        return False
    are_few, values = _are_few(values, items), without_repeats(values)
    has_zero = values.view(f"u{values.itemsize}").min(initial=1) == 0
    return has_negative_zero(values) or (has_zero and (are_few or has_negative_zero(items)))


def _extremes_at(kind: str, table: Array, key: Key, rows: Array) -> None:
    """The ufunc keeps either of two zeros, so the loser is then replaced where it met the winner.

    The smaller side is scanned for zeros first: a few values, or else the table.
    """
    are_few = _are_few(rows, table)
    if are_few and not _zeros_may_tie(kind, table, rows):
        _apply_at(kind, table, key, rows)
        return
    touched = key if are_few else (...,)
    bits, negative = signed_bits(table), _negative_zero(table)
    winner, loser = (negative, 0) if kind == "min" else (0, negative)
    held_winner = bits[touched] == winner
    _apply_at(kind, table, key, rows)
    holds_loser = bits[touched] == loser
    if not holds_loser.any():
        return
    if (replaced := held_winner & holds_loser).any():
        bits[touched] = np.where(replaced, winner, bits[touched])
    if are_few or _zeros_may_tie(kind, table, rows):
        for items, places, values in _flat_blocks(bits, key, rows):
            met = places.compress(signed_bits(values.astype(table.dtype, copy=False)) == winner)
            items[met.compress(items[met] == loser)] = winner


def _apply_at(kind: str, table: Array, key: Key, rows: Array) -> None:
    at = UFUNCS[kind].at
    if table.ndim == rows.ndim == 1 and key[0].dtype == np.intp and rows.dtype == table.dtype:
        at(table, key[0], lean(rows))  # blocks would spare no scratch
        return
    for items, places, values in _flat_blocks(table, key, rows):
        at(items, places, lean(values).astype(table.dtype, copy=False))


def _flat_blocks(table: Array, key: Key, rows: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Items, places and values on one axis each, where `ufunc.at` is several times as quick."""
    if table.ndim == 1:
        yield from ((table, places, values) for (places,), values in _blocks(key, rows))
        return
    steps = [stride // table.itemsize for stride in table.strides]
    reaches = [(extent - 1) * step for extent, step in zip(table.shape, steps, strict=True)]
    lowest, span = sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + 1
    items = View.of_numpy(table).with_axes((span,), (table.itemsize,), lowest * table.itemsize)
    memory, row = writeable(items), np.array([-lowest])
    for extent, step in zip(table.shape[len(key) :], steps[len(key) :], strict=True):
        row = np.add.outer(row, np.arange(extent) * step).ravel()
    for own_key, own_rows in _blocks(key, rows):
        starts = _offsets(own_key, table.shape, steps)
        yield memory, np.add.outer(starts, row).ravel(), own_rows.reshape(-1)


def _blocks(key: Key, rows: Array) -> Iterator[tuple[Key, Array]]:
    """The updates in order, a few at a time and on one axis."""
    ndim, step = key[0].ndim, _BLOCK_ITEMS * len(rows) // rows.size
    if ndim > 1 and not step:
        for *own_key, own_rows in zip(*key, rows, strict=True):
            yield from _blocks(tuple(own_key), own_rows)
        return
    for start in range(0, len(rows), step or 1):
        block = slice(start, start + (step or 1))
        own = tuple(positions[block].reshape(-1) for positions in key)
        yield own, rows[block].reshape(-1, *rows.shape[ndim:])


def _offsets(key: Key, shape: Sequence[int], steps: Sequence[int]) -> Array:
    """Reads negative and stray positions as NumPy's indexing does."""
    offsets = np.zeros(key[0].shape, np.intp)
    for given, size, step in zip(key, shape, steps, strict=False):
        positions = given.astype(np.intp, copy=False)
        if positions.view(np.uintp).max() >= size:
            positions = positions + size * (positions < 0)
            if positions.view(np.uintp).max() >= size:
                raise IndexError
        offsets += positions * step
    return offsets


def _distinct(key: Key, shape: tuple[int, ...]) -> tuple[Key, Array]:
    """A key that names each target once, and each update's place in it."""
    numbers = _offsets(key, shape, dense_strides(shape)).reshape(-1)
    order = sort_stably(numbers, math.prod(shape))
    numbers = numbers[order]
    is_first = np.ones(len(numbers), bool)
    np.not_equal(numbers[1:], numbers[:-1], out=is_first[1:])
    places = np.empty_like(order)
    places[order] = is_first.cumsum() - 1
    firsts = numbers[is_first]
    distinct = np.unravel_index(firsts, shape) if len(shape) > 1 else (firsts,)
    return distinct, places.reshape(key[0].shape)
