"""Combine values into items, for the updates that reduce.

NumPy's own ufunc runs on the items themselves. Two things are added: floats with repeated targets
accumulate in a wider dtype, and zeros of both signs get an order.
"""

from contextlib import nullcontext

import numpy as np

from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import BOOL, COMPLEX, FLOAT32, is_float
from maskops._numpy.routines.halves import converted
from maskops._numpy.routines.items import Array, apart_from, without_repeats
from maskops._numpy.routines.updates import Updates
from maskops._numpy.routines.zeros import (
    Ordering,
    holds_losing_zero,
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

_TARGETS_PER_UPDATE = 8  # past this, work on each update costs less than a pass over the targets
_SUM_DTYPES = np.dtype(np.float64), np.dtype(np.longdouble)  # up to float32, and for float64


@np.errstate(all="ignore")
def combine(kind: str, items: Array, values: Array, out: Array | None = None) -> Array:
    """Combine each item with its one value. Without `out`, the items may be overwritten."""
    ufunc, orders = UFUNCS[kind], orders_zeros(kind, items)
    if out is None:
        out = np.empty_like(items) if orders else items
    elif orders:  # their signs are needed afterwards
        items = apart_from(out, items)
    # With values of their own dtype, narrow floats work in float32 and round once anyway.
    wide = None if values.dtype == items.dtype else FLOAT32
    ufunc(items, values, out=out, dtype=wide, casting="unsafe")
    # `at(x)[:].min(0)`: with the first scan 0.37 ms, without 5.3. `max(0)` of an x that holds -0.0:
    # with the second 0.41, without 4.3.
    if orders and out.size and _zeros_may_tie(items, values) and holds_losing_zero(kind, out):
        sign_zeros(out, ufunc(signed_bits(items), signed_bits(values)))
    return out


@np.errstate(all="ignore")
def apply_factors(kind: str, items: Array, factors: Array) -> None:
    """Divide items by their factors, or raise them to those. Under a 1 they keep their bits."""
    changes = factors != 1
    items[changes] = getattr(np, kind)(items[changes], factors[changes])


@np.errstate(all="ignore")
def combine_at(kind: str, table: Array, updates: Updates, unique: bool) -> None:
    """Combine the updates' rows into those of `table`, in order."""
    is_narrow = is_narrow_float(table.dtype)
    is_long_sum = kind in ("add", "subtract") and not unique
    if unique and (table.ndim > len(updates.key) or is_narrow):
        # Add of unique rows of 64: read and written 0.57 ms, by `ufunc.at` 1.5. That would also
        # round a narrow float twice.
        for key, rows in updates.blocks():
            table[key] = combine(kind, table[key], rows)
    elif table.dtype == BOOL:  # add: as bytes 1.5 ms, as bools 8.5
        _apply_at("max" if kind in ("add", "max") else "min", table.view(np.uint8), updates)
    elif orders_zeros(kind, table) and _zeros_may_tie(table, updates.rows):
        # Max of 450,000 into 4M, with no zeros: by `_apply_at` 1.6 ms, ordered 4.1.
        _ordered_at(kind, table, updates)
    elif is_long_sum and table.dtype in COMPLEX:
        for part in (np.real, np.imag):
            _widened_at(kind, part(table), Updates(updates.key, part(updates.rows)))
    elif (is_long_sum and is_float(table.dtype)) or (kind == "multiply" and is_narrow):
        _widened_at(kind, table, updates)
    else:
        _apply_at(kind, table, updates)


def _are_few(values: Array, items: Array) -> bool:
    """Tell whether to work on the targets alone, so that time and scratch follow the updates."""
    return values.size * _TARGETS_PER_UPDATE < items.size


def _zeros_may_tie(items: Array, values: Array) -> bool:
    """Tell whether zeros of both signs could meet. For a few values, the items are not scanned."""
    are_few, values = _are_few(values, items), without_repeats(values)
    return holds_zero(values, negative=True) or (
        holds_zero(values, negative=False) and (are_few or holds_zero(items, negative=True))
    )


def _ordered_at(kind: str, table: Array, updates: Updates) -> None:
    """Take `min` or `max` on integers that compare as the floats do, with -0.0 below 0.0."""
    ordering = Ordering(kind, table.dtype)
    are_few = _are_few(updates.rows, table)
    with updates.by_target(table) if are_few else nullcontext((table, updates)) as (floats, own):
        ordering.encode(floats)
        for items, offsets, values in own.flat_blocks(floats):
            UFUNCS[kind].at(signed_bits(items), offsets, ordering.of(values))
        ordering.decode(floats)


def _widened_at(kind: str, table: Array, updates: Updates) -> None:
    """Accumulate in a wider dtype, and round once.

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
        np.copyto(table, totals, "unsafe", is_number)


def _apply_at(kind: str, table: Array, updates: Updates) -> None:
    for items, offsets, values in updates.flat_blocks(table):
        # Add of one float16: converted once 0.9 ms, for each update 1.6.
        UFUNCS[kind].at(items, offsets, converted(without_repeats(values), table.dtype))
