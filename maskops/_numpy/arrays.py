"""Between a trace's views and the NumPy arrays that its program will hold."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from maskops._core.dtypes import BOOL, DType, bits_dtype
from maskops._core.rank_table import ENTRY_BITS
from maskops._core.shapes import Shape, span
from maskops._core.view import CPU, View, empty_numpy
from maskops._numpy.routines import items, rank_tables
from maskops._program.trace import Trace
from maskops._symbolic.integers import maximum
from maskops._symbolic.values import Value


def run(trace: Trace, routine: Callable[..., Any], *arguments: Any) -> Value:
    result: Value = trace.call(routine, *arguments, like=None)
    return result


def array(trace: Trace, view: View) -> Value:
    """It does not hold the memory, so no result may be a view of it."""
    return _array_as(trace, view, view.dtype)


def raw(trace: Trace, view: View) -> Value:
    """As raw items, which NumPy moves quickly and bit for bit."""
    return _array_as(trace, view, bits_dtype(view.dtype))


def flags(trace: Trace, mask: View) -> Value:
    """Where `mask` is true. Broadcast axes stay broadcast.

    A true flag is any byte but 0, as NumPy reads it. So flags must not be copied into a result.
    """
    if mask.packed:
        count = span(mask.shape, mask.strides) // ENTRY_BITS + 1 if mask.size else 0
        return run(trace, rank_tables.unpack, halves(trace, mask, count), mask.shape, mask.strides)
    given = array(trace, mask)
    return given if mask.dtype == BOOL else run(trace, items.flags_of, given)


def halves(trace: Trace, table: View, count: int) -> Value:
    """The low halves of a rank table's first entries."""
    return array(trace, View(table.address, (count,), (4,), np.dtype("u2"), CPU))


def view_of(
    trace: Trace, made: Value, shape: Shape, dtype: DType, order: Shape | None = None
) -> View:
    """Of a routine's result, which is copied unless it is dense in that order."""
    owner, address = trace.call(items.with_address, made, order, like=(None, 1))
    view = View.dense(address, shape, dtype, CPU, order)
    view.owner = owner
    return view


def has_memory(out: View) -> bool:
    """Or else it is a result that waits to adopt a routine's array."""
    return type(out.address) is not int


def memory_of(trace: Trace, out: View) -> Value | None:
    """Raw items that a routine may fill, and that `deliver` then need not copy."""
    return raw(trace, out) if has_memory(out) else None


def blank(trace: Trace, out: View) -> Value:
    """`memory_of`, for a routine that never makes its own."""
    if has_memory(out):
        return raw(trace, out)
    return run(trace, empty_numpy, out.shape, bits_dtype(out.dtype), out.permutation)


def deliver(trace: Trace, out: View, made: Value) -> None:
    made = run(trace, np.ndarray.view, made, out.dtype)
    if has_memory(out):  # NumPy skips a copy of an array onto itself
        trace.call(operator.setitem, array(trace, out), ..., made)
    else:
        out.owner = made


def _array_as(trace: Trace, view: View, dtype: DType) -> Value:
    if view.immediate:
        return run(trace, items.repeated, view.address, dtype, view.shape)
    offset = maximum(view.address - items.LOWEST_ADDRESS, 0)  # an empty array may have no address
    return run(trace, np.ndarray, view.shape, dtype, items.MEMORY, offset, view.strides)
