"""A reduction's arithmetic.

NumPy's own ufunc runs on the items themselves. Two things are added: floats with repeated targets
accumulate in a wider dtype, and zeros of both signs get an order.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import BOOL, COMPLEX, FLOAT32, is_float
from maskops._numpy.routines.halves import converted
from maskops._numpy.routines.items import (
    Array,
    apart_from,
    greatest,
    lean,
    rows_at,
    without_repeats,
)
from maskops._numpy.routines.updates import Block, Updates
from maskops._numpy.routines.zeros import (
    Ordering,
    holds_zero,
    orders_zeros,
    sign_zeros,
    signed_bits,
)

UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}

_UPDATES_PER_COUNTER = 64  # with fewer, `bincount` loses to `ufunc.at`, whose counters are narrower
_TARGETS_PER_UPDATE = 8  # past this, work on each update costs less than a pass over the targets
_SUM_DTYPES = np.dtype(np.float64), np.dtype(np.longdouble)  # up to float32, and for float64


@np.errstate(all="ignore")
def combine(kind: str, items: Array, values: Array, out: Array | None = None) -> Array:
    """Each item with its one value. Without `out`, the items may be overwritten."""
    ufunc, orders = UFUNCS[kind], orders_zeros(kind, items)
    if out is None:
        out = np.empty_like(items) if orders else items
    elif orders:  # their signs are needed afterwards
        items = apart_from(out, items)
    # With values of their own dtype, narrow floats work in float32 and round once anyway.
    wide = None if values.dtype == items.dtype else FLOAT32
    ufunc(items, values, out=out, dtype=wide, casting="unsafe")
    if orders and out.size and _may_be_wrong(kind, out, items, values):
        sign_zeros(out, ufunc(signed_bits(items), signed_bits(values)))
    return out


@np.errstate(all="ignore")
def combine_at(kind: str, table: Array, updates: Updates, unique: bool) -> None:
    """The rows of `table` with those of the updates, in order."""
    is_narrow = is_narrow_float(table.dtype)
    is_long_sum = kind in ("add", "subtract") and not unique
    # For single items, `ufunc.at` beats a read and a write.
    if unique and (table.ndim > len(updates.key) or is_narrow):
        for key, rows in updates.blocks():
            table[key] = combine(kind, rows_at(table, key), rows)
    elif table.dtype == BOOL:  # `ufunc.at` has no quick loop for bools
        _apply_at("max" if kind in ("add", "max") else "min", table.view(np.uint8), updates)
    elif orders_zeros(kind, table):
        _extremes_at(kind, table, updates)
    elif kind == "add" and _is_histogram(table, updates):
        counts = np.bincount(updates.key[0], minlength=len(table))
        table += counts.astype(table.dtype) * updates.rows[0]
    elif is_long_sum and table.dtype in COMPLEX:
        for part in (np.real, np.imag):
            _widened_at(kind, part(table), updates._replace(rows=part(updates.rows)))
    elif (is_long_sum and is_float(table.dtype)) or (kind == "multiply" and is_narrow):
        _widened_at(kind, table, updates)
    else:
        _apply_at(kind, table, updates)


def _are_few(values: Array, items: Array) -> bool:
    return values.size * _TARGETS_PER_UPDATE < items.size


def _is_histogram(table: Array, updates: Updates) -> bool:
    """One integer, added to a few counters. `bincount` would grow for a stray, so none may be."""
    places, rows = updates.key[0], updates.rows
    return (
        rows.strides == (0,)
        and table.ndim == 1
        and table.dtype.kind in "iu"
        and table.size * _UPDATES_PER_COUNTER < rows.size
        and places.dtype == np.intp
        and greatest(places.view(np.uintp)) < len(table)
    )


def _zeros_may_tie(items: Array, values: Array) -> bool:
    are_few, values = _are_few(values, items), without_repeats(values)
    return holds_zero(values, negative=True) or (
        holds_zero(values, negative=False) and (are_few or holds_zero(items, negative=True))
    )


def _may_be_wrong(kind: str, outcome: Array, items: Array, values: Array) -> bool:
    """Only the zero that should lose can be, and one pass over the outcome mostly rules it out."""
    if not any(values.strides) and values.item(0) != 0:
        return False
    return holds_zero(outcome, negative=kind == "max") and _zeros_may_tie(items, values)


def _extremes_at(kind: str, table: Array, updates: Updates) -> None:
    if _are_few(table, updates.rows):  # the outcome is quicker to scan than the values
        _apply_at(kind, outcome := table.copy(), updates)
        if _may_be_wrong(kind, outcome, table, updates.rows):
            _ordered_at(kind, table, updates.blocks_at(table))
        else:
            table[...] = outcome
    elif not _are_few(updates.rows, table):
        _apply_until_zeros_tie(kind, table, updates.blocks_at(table))
    elif _zeros_may_tie(table, updates.rows):
        with updates.by_target(table) as (touched, own):
            _ordered_at(kind, touched, own.blocks_at(touched))
    else:
        _apply_at(kind, table, updates)


def _apply_until_zeros_tie(kind: str, table: Array, blocks: Iterator[Block]) -> None:
    """A block is scanned as it is applied, so that the values come from memory once."""
    has_met_zero = False
    for items, places, given in blocks:
        values = lean(given)
        meets_zero = not has_met_zero and holds_zero(values, negative=False)
        has_met_zero |= meets_zero
        if holds_zero(values, negative=True) or (meets_zero and holds_zero(table, negative=True)):
            _ordered_at(kind, table, chain([(items, places, values)], blocks))
            return
        UFUNCS[kind].at(items, places, values)


def _ordered_at(kind: str, table: Array, blocks: Iterator[Block]) -> None:
    ordering = Ordering(kind, table.dtype)
    ordering.encode(table)
    for items, places, values in blocks:
        UFUNCS[kind].at(signed_bits(items), places, ordering.of(lean(values)))
    ordering.decode(table)


def _widened_at(kind: str, table: Array, updates: Updates) -> None:
    """The totals have a row for each update if those are few, and else for each target.

    NumPy adds one term after another, so a float32 total would stop growing at 2**24 terms. A GPU
    adds up parts first, and a sum here makes up for that with more bits.
    """
    wide = FLOAT32 if kind == "multiply" else _SUM_DTYPES[table.itemsize > 4]
    if _are_few(updates.rows, table):
        with updates.by_target(table) as (touched, own):
            _apply_at(kind, totals := converted(touched, wide), own)
            touched[...] = totals
    else:
        totals = converted(table, wide)
        is_number = totals == totals  # a NaN stays one, and would lose its payload on the way back
        _apply_at(kind, totals, updates)
        np.copyto(table, totals, "unsafe", is_number.all() or is_number)


def _apply_at(kind: str, table: Array, updates: Updates) -> None:
    at = UFUNCS[kind].at
    for items, places, values in updates.blocks_at(table):
        at(items, places, converted(lean(values), table.dtype))
