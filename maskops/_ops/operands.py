"""Turn an operand, in whatever form it came, into a view that primitives can read."""

import ctypes
import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskops._core.access import plan_access
from maskops._core.conversion import convert_items, converts, fitting_range
from maskops._core.dtypes import (
    BOOL,
    INT32,
    INTEGERS,
    DType,
    is_supported,
    is_time,
    is_whole,
    supported,
)
from maskops._core.errors import (
    BadSettingError,
    BadTypeError,
    BadValueError,
    RefusalError,
    class_name,
    type_name,
)
from maskops._core.index_plan import Bounds, plan_index
from maskops._core.limits import check_shape
from maskops._core.rank_table import ENTRY_BITS, PackedMask, table_words
from maskops._core.scalars import as_array, fitted, scalar_encoder
from maskops._core.shapes import classified, dense_strides, is_contiguous
from maskops._core.trees import map_tree
from maskops._core.view import CPU, META, View, address_of
from maskops._ops.context import Context
from maskops._ops.inputs import Input, is_torch_symbol
from maskops._primitives.checks import CheckFit
from maskops._primitives.indexing import Gather
from maskops._program.lazy import Lazy
from maskops._symbolic.values import example_of

REQUIRES_GRAD = (
    "requires grad, and maskops has no autograd. `.detach()` cuts the gradient; to keep it, write "
    "a torch.autograd.Function from the adjoints under Gradients in docs/interop.md"
)


def require_array(given: Any, name: str) -> Input:
    _raise_if_unreadable(given, name)
    if isinstance(given, PackedMask):
        raise BadTypeError(
            f"{name} must be an array, got a Mask, which serves only as a mask or a key; "
            "pass the array that it was made from"
        )
    if type(given) is not Input:
        raise BadTypeError(f"{name} must be an array, got {type_name(given)}")
    return given


def subject(context: Context, given: Any, name: str = "x") -> View:
    """Read the array that results take after, or another leaf of its tree."""
    x, first = require_array(given, name), context.subject
    _refuse_gradient(x, name)
    if _is_array_like(x):
        raise BadTypeError(
            f"{name} is a {class_name(x.type.origin)} that DLPack cannot read, so no result can be "
            "of its kind; pass numpy.asarray of it"
        )
    if x.framework is not first.framework:
        raise BadTypeError(f"{name} is from another framework; expected all leaves from one")
    if x.view.device != first.view.device:
        raise BadValueError(
            f"{name} is on {x.view.device}, but the first leaf is on {first.view.device}"
        )
    return array(context, x, name)


def array(context: Context, given: Any, name: str, empty_dtype: DType = BOOL) -> View:
    """Read an operand that keeps its own dtype. A list without items has `empty_dtype`."""
    _raise_if_unreadable(given, name)
    if isinstance(given, PackedMask):
        return _unpacked(context, array(context, given._table, name), given)
    if type(given) is Input:
        return _place(context, given.view, name)
    items = context.host.compute(_own_items, _on_host(context, given, name), name, empty_dtype)
    return _place(context, _view_of(context, items), name)


def mask(context: Context, given: Any, name: str = "mask") -> View:
    view = array(context, given, name)
    if not is_whole(view.dtype):
        raise BadTypeError(
            f"{name} has dtype {view.dtype}; expected bool or an integer, such as {name} != 0"
        )
    return view


def values(
    context: Context, given: Any, name: str, dtype: DType, accumulator: DType | None = None
) -> View:
    """Read items for an x of `dtype`. An array of another may become the `accumulator`'s instead.

    Arrays convert by their dtype, and scalars and lists if their values fit. What the host can look
    at, and its dtype would rule out, still counts as a scalar or a list. A scalar on the host
    becomes an immediate.
    """
    _raise_if_unreadable(given, name)
    if type(given) is Input:
        return _array_of_values(context, given, name, dtype, accumulator)
    if isinstance(example_of(given), list | tuple | range):
        return _list_of_values(context, given, name, dtype)
    if is_torch_symbol(given):
        return View.of_bits(0, dtype)
    item = context.host.compute(scalar_encoder(dtype), _on_host(context, given, name), name)
    return context.place(View.of_bits(item, dtype), name)


def scalar(context: Context, given: Any, name: str, dtype: DType) -> View:
    view = values(context, given, name, dtype)
    if view.shape:
        raise BadValueError(f"{name} must be a scalar, got shape {view.shape}")
    return view


def check_words(words: View, length: int, offset: int) -> None:
    """Check that `words` holds a mask's bits along its last axis."""
    shape, dtype = words.shape, words.dtype
    if dtype not in INTEGERS:
        raise BadTypeError(f"words has dtype {dtype}; expected an integer")
    if not shape:
        raise BadValueError("words is 0-d; expected a last axis of words")
    if offset + length > (available := 8 * dtype.itemsize * shape[-1]):
        raise BadValueError(
            f"words has {shape[-1]} {dtype} along its last axis, which is {available} bits; "
            f"offset {offset} and length {length} need {offset + length}"
        )
    check_shape((*shape[:-1], length), "the mask")


def bits(context: Context, words: View, length: int, offset: int) -> View:
    """View the bits along the last axis of `words` as a mask."""
    if not context.is_abstract:
        length = classified(length)
        if words.shape[-1] > 1 and words.strides[-1] != words.dtype.itemsize:
            words = _row_major_copy(context, words)
    # Words are little-endian, so a row of them is a row of bytes with the same bit numbers.
    return replace(
        words,
        address=words.address + offset // 8,
        shape=(*words.shape[:-1], length),
        strides=(*(8 * stride for stride in words.strides[:-1]), 1),
        dtype=BOOL,
        packed=True,
        first_bit=offset % 8,
        batch=tuple(8 * stride for stride in words.batch),
    )


def flattened(context: Context, x: View, axes: range | None = None) -> View:
    """Make one row-major axis of some axes, or else a dense one of all. That may take a copy."""
    start, stop = (0, len(x.shape)) if axes is None else (axes.start, axes.stop)
    stride = x.dtype.itemsize
    if not context.is_abstract and (axes is not None or x.immediate):
        axes = range(start, stop)
        if not (merged := x.permuted(tuple(axes)).merged(len(axes))):
            return flattened(context, _row_major_copy(context, x), axes)
        (stride,) = merged.strides
    elif not context.is_abstract and not is_contiguous(x.shape, x.strides, stride):
        x = _row_major_copy(context, x)
    shape = (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])
    return x.with_axes(shape, (*x.strides[:start], stride, *x.strides[stop:]))


def is_traced(context: Context, given: Any) -> bool:
    """Tell whether it is an array that the host cannot look at."""
    if type(given) is not Input:
        return False
    return (
        bool(given.view.batch)
        or type(given.view.owner) is Lazy
        or (context.is_abstract and given.framework is context.subject.framework)
    )


def fetch(context: Context, given: Input, name: str) -> Any:
    """Bring an array's items to NumPy, as a run-time value."""
    if is_traced(context, given):
        raise BadTypeError(f"{name} holds traced arrays, so stack them first")
    view = given.view
    arguments = view.address, view.shape, view.strides, view.dtype, view.device
    return context.host.compute(given.framework.fetch, *arguments)


def _row_major_copy(context: Context, x: View) -> View:
    stored = x.stored() if x.conversion else x
    whole = plan_index(stored, (), Bounds("drop", True))
    assert whole is not None
    unused = context.place(View.of_bits(0, stored.dtype), "x")
    (copy,) = context.bind(Gather([plan_access(whole, unused, None)]), temporary=True)
    return copy.converted(x.dtype) if x.conversion else copy


def _array_of_values(
    context: Context, given: Input, name: str, dtype: DType, accumulator: DType | None
) -> View:
    _refuse_gradient(given, name)
    view, is_weak = given.view, given.type.is_weak
    is_numpy_scalar = given.type.origin is not None and not _is_array_like(given)
    converted = converts(view.dtype, dtype, is_weak) and not is_numpy_scalar
    if converted and accumulator and view.dtype != dtype and not is_weak:
        dtype = accumulator
    if view.device == CPU and not (view.shape or view.batch or type(view.owner) is Lazy):
        if is_traced(context, given):
            return View.of_bits(0, dtype)
        converted = converted and not is_weak
        item = context.host.compute(_item_bits, view.address, view.dtype, name, dtype, converted)
        return context.place(View.of_bits(item, dtype), name)
    if converted:
        placed = array(context, given, name)
        if is_weak and fitting_range(view.dtype, dtype):
            context.will_wait(f"give {name} x's dtype")
            context.bind(CheckFit(placed, dtype, name))
        return placed if view.dtype == dtype else placed.converted(dtype)
    if _is_array_like(given) and not is_time(dtype):
        return _list_of_values(context, given, name, dtype)
    raise BadTypeError(
        f"{name} has dtype {view.dtype}, which does not convert safely to x's {dtype}; "
        f"cast it first, with .astype({dtype}) or torch's .to({dtype})"
    )


def _list_of_values(context: Context, given: Any, name: str, dtype: DType) -> View:
    items = context.host.compute(fitted, _on_host(context, given, name), name, dtype)
    return _place(context, _view_of(context, items), name)


def _is_array_like(given: Input) -> bool:
    return given.type.origin is not None and not issubclass(given.type.origin, np.generic)


def _refuse_gradient(given: Input, name: str) -> None:
    if given.type.requires_grad:
        raise BadSettingError(f"{name} {REQUIRES_GRAD}")


def _raise_if_unreadable(given: Any, name: str) -> None:
    """Raise, with its name, the refusal that stands in for an array that could not be read."""
    if isinstance(refusal := example_of(given), RefusalError):
        raise refusal.of_argument(name)


def _place(context: Context, view: View, name: str) -> View:
    check_shape(view.shape, name)
    device = context.subject.view.device
    if view.device not in (device, CPU) and (not context.is_abstract or view.device == META):
        raise BadValueError(f"{name} is on {view.device}, but x is on {device}")
    return context.place(view, name)


def _unpacked(context: Context, table: View, given: PackedMask) -> View:
    shape = tuple(given._shape if context.is_abstract else map(classified, given._shape))
    if given._offset is None:
        expected = (table_words(math.prod(shape)),), (4,), INT32
        is_intact = (table.shape, table.strides, table.dtype) == expected
    else:
        check_words(table, shape[-1], given._offset)
        is_intact = table.shape[:-1] == shape[:-1]
    if not is_intact:
        raise BadValueError(
            f"a Mask of shape {shape} was stacked or changed as a pytree; "
            "use it inside the transformation that made it"
        )
    if given._offset is not None:
        return bits(context, table, shape[-1], given._offset)
    batch = tuple(stride // INT32.itemsize * ENTRY_BITS for stride in table.batch)
    return replace(
        table, shape=shape, strides=dense_strides(shape), dtype=BOOL, packed=True, batch=batch
    )


def _on_host(context: Context, given: Any, name: str) -> Any:
    """Bring each array in `given` to NumPy."""
    return map_tree(partial(_leaf_on_host, context, name), given)


def _leaf_on_host(context: Context, name: str, leaf: Any) -> Any:
    _raise_if_unreadable(leaf, name)
    if isinstance(leaf, PackedMask | slice):
        raise BadTypeError(f"{name} must be a number or an array of numbers, got {type_name(leaf)}")
    if type(leaf) is not Input:
        return leaf
    _refuse_gradient(leaf, name)
    return fetch(context, leaf, name)


def _view_of(context: Context, items: Any) -> View:
    dtype, ndim = context.host.compute(_dtype_and_rank, items)
    dtype, _ = context.host.specialize(dtype), int(ndim)  # which fixes the length of `shape`
    address, *shape = context.host.compute(_address_and_shape, items)
    view = View.dense(address, tuple(shape), supported(dtype), CPU)
    view.owner = items
    return view


# The rest runs at each call.


def _dtype_and_rank(items: NDArray[Any]) -> tuple[DType, int]:
    return items.dtype, items.ndim


def _address_and_shape(items: NDArray[Any]) -> tuple[int, ...]:
    return address_of(items), *items.shape


def _own_items(given: Any, name: str, empty_dtype: DType) -> NDArray[Any]:
    try:
        items = as_array(given)
    except RefusalError as refusal:
        raise refusal.of_argument(name) from None
    if not is_supported(items.dtype):
        got = f"items of dtype {items.dtype}" if items.shape else type_name(given)
        raise BadTypeError(f"{name} must be an array or a list of 64-bit numbers, got {got}")
    return np.asarray(items, None if items.size else empty_dtype, order="C")


def _item_bits(address: int, given: DType, name: str, dtype: DType, converted: bool) -> int:
    item = ctypes.string_at(address, given.itemsize)
    if given != dtype:
        items = np.frombuffer(item, given)
        if not converted:
            return scalar_encoder(dtype)(items[0] if is_time(given) else items.item(), name)
        item = convert_items(items, dtype).tobytes()
    return int.from_bytes(item, "little")
