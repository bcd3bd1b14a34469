"""The framework-neutral description of an array."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskops._core.conversion import convert_items
from maskops._core.dtypes import DType, bits_dtype, part_of
from maskops._core.shapes import Shape, Strides, dense_strides, merge_axes
from maskops._symbolic.integers import are_known_equal
from maskops._symbolic.unknown import is_unknown

ALIGNMENT = 16  # bytes in the widest load


class Device(NamedTuple):
    """Where an array lies."""

    kind: str  # "cpu", "cuda" or "meta"
    ordinal: int = 0

    def __str__(self) -> str:
        return f"cuda:{self.ordinal}" if self.kind == "cuda" else self.kind


CPU = Device("cpu")
META = Device("meta")  # of torch's tensors that have a shape and no memory


@dataclass(slots=True, eq=False)
class Buffer:
    """On the NumPy path, the dense array that holds some views' items. See `_numpy.arrays`."""

    array: Any = None  # until a result has one, the other two describe it
    shape: Shape = ()
    order: Shape | None = None


@dataclass(slots=True, eq=False)
class View:
    """Items at an address. In a trace, the address, the extents and the strides are symbolic."""

    address: int
    shape: Shape
    strides: Strides  # in bytes
    dtype: DType
    device: Device
    owner: Any = None  # keeps the memory alive
    immediate: bool = False  # a scalar whose bits stand in place of the address
    packed: bool = False  # a mask in the rank table at the address; its strides count bits
    first_bit: int | None = None  # if packed in plain bytes instead, where it starts in the first
    # The memory holds items of the first dtype, which kernels convert to the second as they load.
    # All else describes an array of the second.
    conversion: tuple[DType, DType] | None = None
    batch: Strides = ()  # under vmap, the strides from example to example; empty if all share it
    buffer: Any = None  # with a `Buffer`, the address counts from its start

    @staticmethod
    def dense(
        address: int, shape: Shape, dtype: DType, device: Device, order: Shape | None = None
    ) -> View:
        """Describe items without gaps. `order` lists the axes from slowest to fastest."""
        return View(address, shape, dense_strides(shape, order, dtype.itemsize), dtype, device)

    @staticmethod
    def pending(shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        """Describe a dense array that a NumPy routine will make."""
        view = View.dense(0, shape, dtype, CPU, order)
        view.buffer = Buffer(None, shape, order)
        return view

    @staticmethod
    def of_bits(bits: int, dtype: DType) -> View:
        """Describe a scalar that is passed by value: an *immediate*."""
        return View(bits, (), (), dtype, CPU, immediate=True)

    @staticmethod
    def of_numpy(array: NDArray[Any]) -> View:
        return View(address_of(array), array.shape, array.strides, array.dtype, CPU, array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_constant(self) -> bool:
        """Whether a compiler's trace can read the items: they are a NumPy array's."""
        is_plain = isinstance(self.owner, np.ndarray) and self.first_bit is None
        return is_plain and not is_unknown(*self.shape)

    @property
    def item_strides(self) -> Strides:
        return tuple(stride // self.dtype.itemsize for stride in self.strides)

    @property
    def order(self) -> Shape:
        """The axes from slowest to fastest in memory. Unit and broadcast axes do not move."""
        moving = [
            axis for axis, extent in enumerate(self.shape) if extent > 1 and self.strides[axis]
        ]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(ranked) if axis in moving else axis for axis in range(len(self.shape)))

    @property
    def permutation(self) -> Shape | None:
        """`order`, or None if that is row-major."""
        if len(self.shape) < 2 or (order := self.order) == tuple(range(len(self.shape))):
            return None
        return order

    def with_axes(self, shape: Shape, strides: Strides, offset: int = 0) -> View:
        """View the same memory in another way, starting `offset` bytes further on."""
        form = self.immediate, self.packed, self.first_bit, self.conversion, self.batch, self.buffer
        address = self.address + offset
        return View(address, shape, strides, self.dtype, self.device, self.owner, *form)

    def broadcast(self, shape: Shape, first_axis: int | None = None) -> View:
        """Stretch to `shape`, with this view's axes placed from `first_axis` on, or last."""
        strides = [0] * len(shape)
        first_axis = len(shape) - len(self.shape) if first_axis is None else first_axis
        for axis, extent in enumerate(self.shape):
            if extent != 1:
                strides[first_axis + axis] = self.strides[axis]
        return self.with_axes(shape, tuple(strides))

    def along(self, axis: int, extent: int, stride: int = 0) -> View:
        """Put another axis in place of `axis`. By default, its first item repeats."""
        shape = (*self.shape[:axis], extent, *self.shape[axis + 1 :])
        return self.with_axes(shape, (*self.strides[:axis], stride, *self.strides[axis + 1 :]))

    def permuted(self, axes: Shape) -> View:
        """Keep these axes, in this order, and the first item along any other."""
        shape, strides = (tuple(own[axis] for axis in axes) for own in (self.shape, self.strides))
        return self.with_axes(shape, strides)

    def merged(self, count: int) -> View | None:
        """Make one axis of the first `count`, if one stride walks them."""
        shape = self.shape[:count]
        if len(axes := merge_axes(shape, [self.strides])[1]) > 1:
            return None
        stride = sum(self.strides[axis] for axis in axes)
        return self.with_axes(
            (math.prod(shape), *self.shape[count:]), (stride, *self.strides[count:])
        )

    def converted(self, dtype: DType) -> View:
        """View the items as another dtype, to which each is converted when it is read."""
        return replace(self._rescaled(dtype), conversion=(self.dtype, dtype))

    def stored(self) -> View:
        """Undo `converted`."""
        assert self.conversion
        return replace(self._rescaled(self.conversion[0]), conversion=None)

    def parts(self) -> View:
        """View complex items as real ones, with a last axis for the two parts."""
        part = part_of(self.dtype)
        view = self.with_axes((*self.shape, 2), (*self.strides, part.itemsize))
        return replace(view, dtype=part)

    def is_same(self, other: View) -> bool:
        """Tell whether both are known to hold the same items. This records no condition."""
        own, theirs = (
            (view.address, view.first_bit or 0, *view.shape, *view.strides)
            for view in (self, other)
        )
        return self._form() == other._form() and all(map(are_known_equal, own, theirs))

    def _form(self) -> tuple[Any, ...]:
        flags = self.immediate, self.packed, self.first_bit is None
        return len(self.shape), self.dtype, self.conversion, self.buffer, flags

    def _rescaled(self, dtype: DType) -> View:
        strides, batch = (
            tuple(stride // self.dtype.itemsize * dtype.itemsize for stride in own)
            for own in (self.strides, self.batch)
        )
        return replace(self, strides=strides, dtype=dtype, batch=batch)

    def without_repeats(self) -> View:
        """Cut the broadcast axes to length 1."""
        pairs = zip(self.shape, self.strides, strict=True)
        shape = tuple(extent if stride or not extent else 1 for extent, stride in pairs)
        return self.with_axes(shape, self.strides)

    def numpy(self) -> NDArray[Any]:
        """View host memory as a read-only NumPy array."""
        if self.immediate:
            item = (self.address % 256**self.dtype.itemsize).to_bytes(self.dtype.itemsize, "little")
            return np.ndarray(self.shape, self.dtype, item, strides=self.strides)
        if self.conversion:
            items = convert_items(self.stored().without_repeats().numpy(), self.dtype)
            return np.broadcast_to(items, self.shape)
        if not self.address:  # an empty array may have none
            return np.zeros(self.shape, self.dtype)
        return self.alias(writeable=False).view(self.dtype)

    def alias(self, *, writeable: bool) -> NDArray[Any]:
        """Make a NumPy array of raw items at this address, on any device. It holds the owner."""
        interface = {
            "version": 3,
            "data": (self.address, not writeable),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": bits_dtype(self.dtype).str,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))


def address_of(array: NDArray[Any]) -> int:
    """Read an array's address as C does. `array.ctypes.data` takes four times as long."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def empty_numpy(shape: Shape, dtype: DType, order: Shape | None = None) -> NDArray[Any]:
    if order is None:
        return np.empty(shape, dtype)
    return np.empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order))
