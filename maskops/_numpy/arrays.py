"""Turn a trace's views into the NumPy arrays that its program will hold.

Each operand becomes a real array, its `Buffer`, when it is placed. A view's address then counts
from the start of that, and NumPy refuses any view that leaves it.

Some of NumPy's functions can only make their own result. Where the framework can adopt that, a
result's buffer has no array until its routine has run.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from maskops._core.dtypes import BOOL, UINT8, DType, bits_dtype
from maskops._core.rank_table import ENTRY_BITS
from maskops._core.scalars import fitted
from maskops._core.shapes import Shape, span
from maskops._core.view import Buffer, View, empty_numpy
from maskops._numpy.routines import items, rank_tables
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div
from maskops._symbolic.values import Value


def run(trace: Trace, routine: Callable[..., Any], *arguments: Any) -> Value:
    """Record a call of a routine, which returns one value."""
    result: Value = trace.call(routine, *arguments, like=None)
    return result


def place(trace: Trace, view: View) -> View:
    """Give host memory a buffer, which spans its items and no more."""
    if view.immediate:
        return view
    axes = [*zip(view.shape, view.strides, strict=True)]
    before = sum(-stride * (extent - 1) for extent, stride in axes if stride < 0)
    nbytes = 0 if 0 in view.shape else span(view.shape, view.strides) + view.dtype.itemsize
    memory = run(trace, items.memory_of, view.owner, view.address - before, nbytes)
    return replace(view, address=before, buffer=Buffer(memory))


def array(trace: Trace, view: View) -> Value:
    """Give a view's items. No result may be a view of them."""
    return _array_as(trace, view, view.dtype)


def raw(trace: Trace, view: View) -> Value:
    """Give a view's items as integers, which NumPy moves quickly and bit for bit."""
    return _array_as(trace, view, bits_dtype(view.dtype))


def flags(trace: Trace, mask: View) -> Value:
    """Find where a mask is true. Broadcast axes stay broadcast.

    A true flag is any byte but 0, as NumPy reads it. So flags must not be copied into a result.
    """
    if mask.first_bit is not None:
        return _flags_in_bytes(trace, mask, mask.first_bit)
    if mask.packed:
        count = span(mask.shape, mask.strides) // ENTRY_BITS + 1 if mask.size else 0
        return run(trace, rank_tables.unpack, halves(trace, mask, count), mask.shape, mask.strides)
    given = array(trace, mask)
    return given if mask.dtype == BOOL else run(trace, items.flags_of, given)


def constant_flags(mask: View) -> items.Array:
    """Find where a mask is true, while tracing. Its owner is a NumPy array."""
    if mask.packed:
        return rank_tables.unpack(mask.owner.astype(np.uint16), mask.shape, mask.strides)
    return items.flags_of(mask.numpy())


def halves(trace: Trace, table: View, count: int) -> Value:
    """Give the low halves of a rank table's first entries."""
    return array(trace, replace(table, shape=(count,), strides=(4,), dtype=np.dtype("u2")))


def check_fit(trace: Trace, values: View, dtype: DType, name: str) -> None:
    trace.call(fitted, array(trace, values.without_repeats()), name, dtype)


def view_of(made: Value, shape: Shape, dtype: DType) -> View:
    """View a row-major array that a routine has made."""
    view = View.pending(shape, dtype)
    view.buffer.array = made
    return view


def has_memory(out: View) -> bool:
    """Tell whether a result has its array, or else waits to adopt a routine's."""
    return out.buffer.array is not None


def with_memory(trace: Trace, out: View) -> View:
    """Give a result its array now, for a routine that writes into it."""
    if not has_memory(out):
        out.buffer.array = run(trace, empty_numpy, out.buffer.shape, out.dtype, out.buffer.order)
    return out


def memory_of(trace: Trace, out: View) -> Value | None:
    """Give raw items that a routine may fill, and that `deliver` then need not copy."""
    return raw(trace, out) if has_memory(out) else None


def deliver(trace: Trace, out: View, made: Value) -> None:
    """Make a routine's array the result, or copy it there. It lies as the result should."""
    made = run(trace, np.ndarray.view, made, out.dtype)
    if has_memory(out):  # NumPy skips a copy of an array onto itself
        trace.call(operator.setitem, array(trace, out), ..., made)
    else:
        out.buffer.array = made


def make(trace: Trace, out: View, routine: Callable[..., Any], *arguments: Any) -> None:
    """Run a routine, and deliver its result."""
    deliver(trace, out, run(trace, routine, *arguments))


def _array_as(trace: Trace, view: View, dtype: DType) -> Value:
    if view.immediate:
        return run(trace, items.repeated, view.address, dtype, view.shape)
    if view.conversion:
        converted = run(trace, items.converted_to, array(trace, view.stored()), view.dtype)
        return run(trace, np.ndarray.view, converted, dtype)
    return run(
        trace, items.view_in, view.buffer.array, view.shape, dtype, view.address, view.strides
    )


def _flags_in_bytes(trace: Trace, mask: View, first_bit: int) -> Value:
    """Unpack each row of bytes once. A mask's bits run along the axis whose stride is 1, if any."""
    axis = next((axis for axis, stride in enumerate(mask.strides) if stride == 1), None)
    rows, length = (mask, 1) if axis is None else (mask.along(axis, 1), mask.shape[axis])
    shape = (*rows.without_repeats().shape, ceil_div(first_bit + length, 8))
    strides = (*(stride // 8 for stride in rows.strides), 1)
    octets = array(trace, replace(mask, shape=shape, strides=strides, dtype=UINT8))
    return run(trace, rank_tables.unpack_rows, octets, first_bit, length, axis, mask.shape)
