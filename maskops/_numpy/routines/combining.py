"""A reduction's arithmetic.

NumPy's own ufunc runs on the items themselves. Two things are added: a narrow float with repeated
targets accumulates in float32, and where -0.0 may have met 0.0 the sign is put right afterwards.
"""

import math

import numpy as np

from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import BOOL, FLOAT32, has_signed_zeros
from maskops._core.shapes import dense_strides
from maskops._numpy.routines.items import Array, Key, lean, least, sort_stably
from maskops._numpy.routines.updates import Updates, offsets_of

UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}

_TARGETS_PER_UPDATE = 8  # past this, work on each update costs less than a pass over the targets


@np.errstate(all="ignore")
def combine(kind: str, items: Array, values: Array, out: Array) -> Array:
    """Each item with its one value. `out` may be `items`, and is returned."""
    ufunc = UFUNCS[kind]
    if _zeros_may_tie(kind, items, values):
        signs = ufunc(signed_bits(items), signed_bits(values))
        sign_zeros(ufunc(items, values, out=out), signs)
    else:
        # With values of their own dtype, narrow floats work in float32 and round once anyway.
        wide = None if values.dtype == items.dtype else FLOAT32
        ufunc(items, values, out=out, dtype=wide, casting="unsafe")
    return out


@np.errstate(all="ignore")
def combine_at(kind: str, table: Array, updates: Updates, unique: bool) -> None:
    """The rows of `table` with those of the updates, in order."""
    is_narrow = is_narrow_float(table.dtype)
    # For single items, `ufunc.at` beats a read and a write.
    if unique and (table.ndim > len(updates.key) or is_narrow):
        for key, rows in updates.blocks():
            table[key] = combine(kind, items := table[key], rows, items)
    elif table.dtype == BOOL:  # `ufunc.at` has no quick loop for bools
        _apply_at("max" if kind in ("add", "max") else "min", table.view(np.uint8), updates)
    elif orders_zeros(kind, table):
        _extremes_at(kind, table, updates)
    elif kind in ("min", "max") or not is_narrow:
        _apply_at(kind, table, updates)
    elif _are_few(updates.rows, table):
        distinct, places = _distinct(updates, table.shape[: len(updates.key)])
        sums = table[distinct].astype(FLOAT32)
        _apply_at(kind, sums, Updates((places,), updates.rows, wraps=True))
        table[distinct] = sums
    else:
        sums = table.astype(FLOAT32)
        is_number = sums == sums  # a NaN stays one, and would lose its payload on the way back
        _apply_at(kind, sums, updates)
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
    if not (orders_zeros(kind, items) and items.size):
        return False
    are_few, values, negative = _are_few(values, items), lean(values), _negative_zero(items)
    if least(signed_bits(values)) == negative:
        return True
    has_zero = least(values.view(f"u{values.itemsize}")) == 0
    return has_zero and (are_few or least(signed_bits(items)) == negative)


def _extremes_at(kind: str, table: Array, updates: Updates) -> None:
    """The ufunc keeps either of two zeros, so the loser is then replaced where it met the winner.

    The smaller side is scanned for zeros first: a few values, or else the table.
    """
    are_few = _are_few(updates.rows, table)
    if are_few and not _zeros_may_tie(kind, table, updates.rows):
        _apply_at(kind, table, updates)
        return
    touched = updates.key if are_few else (...,)
    bits, negative = signed_bits(table), _negative_zero(table)
    winner, loser = (negative, 0) if kind == "min" else (0, negative)
    held_winner = bits[touched] == winner
    _apply_at(kind, table, updates)
    holds_loser = bits[touched] == loser
    if not holds_loser.any():
        return
    if (replaced := held_winner & holds_loser).any():
        bits[touched] = np.where(replaced, winner, bits[touched])
    if are_few or _zeros_may_tie(kind, table, updates.rows):
        for items, places, values in updates.flat_blocks(bits):
            met = places.compress(signed_bits(values.astype(table.dtype, copy=False)) == winner)
            items[met.compress(items[met] == loser)] = winner


def _apply_at(kind: str, table: Array, updates: Updates) -> None:
    at = UFUNCS[kind].at
    for items, places, values in updates.flat_blocks(table):
        at(items, places, lean(values).astype(table.dtype, copy=False))


def _distinct(updates: Updates, shape: tuple[int, ...]) -> tuple[Key, Array]:
    """A key that names each target once, and each update's place in it."""
    key = updates.checked(updates.key)
    numbers = offsets_of(key, shape, dense_strides(shape)).reshape(-1)
    order = sort_stably(numbers, math.prod(shape))
    numbers = numbers[order]
    is_first = np.ones(len(numbers), bool)
    np.not_equal(numbers[1:], numbers[:-1], out=is_first[1:])
    places = np.empty_like(order)
    places[order] = is_first.cumsum() - 1
    firsts = numbers[is_first]
    distinct = np.unravel_index(firsts, shape) if len(shape) > 1 else (firsts,)
    return distinct, places.reshape(key[0].shape)
