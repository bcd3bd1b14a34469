"""The framework-neutral description of an array."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskops._core.dtypes import DType, bits_dtype
from maskops._core.shapes import Shape, Strides, dense_strides, merge_axes

ALIGNMENT = 16  # bytes in the widest load


class Device(NamedTuple):
    kind: str  # "cpu", "cuda" or "meta"
    ordinal: int = 0

    def __str__(self) -> str:
        return f"cuda:{self.ordinal}" if self.kind == "cuda" else self.kind


CPU = Device("cpu")
META = Device("meta")  # of torch's tensors that have a shape and no memory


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

    @staticmethod
    def dense(
        address: int, shape: Shape, dtype: DType, device: Device, order: Shape | None = None
    ) -> View:
        """`order` lists the axes from slowest to fastest; row-major if None."""
        return View(address, shape, dense_strides(shape, order, dtype.itemsize), dtype, device)

    @staticmethod
    def of_bits(bits: int, dtype: DType) -> View:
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
    def item_strides(self) -> Strides:
        return tuple(stride // self.dtype.itemsize for stride in self.strides)

    @property
    def order(self) -> Shape:
        """The axes from slowest to fastest in memory. Unit and broadcast axes keep their place."""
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
        """Another view of the same memory, starting `offset` bytes further on."""
        form = self.immediate, self.packed, self.first_bit, self.conversion, self.batch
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
        """With another axis in place of `axis`. By default, its first item repeats."""
        shape = (*self.shape[:axis], extent, *self.shape[axis + 1 :])
        return self.with_axes(shape, (*self.strides[:axis], stride, *self.strides[axis + 1 :]))

    def permuted(self, axes: Shape) -> View:
        """With these of its axes, in this order."""
        shape, strides = (tuple(own[axis] for axis in axes) for own in (self.shape, self.strides))
        return self.with_axes(shape, strides)

    def merged(self, count: int) -> View | None:
        """With one axis for its first `count`, if one stride walks them."""
        shape = self.shape[:count]
        if len(axes := merge_axes(shape, [self.strides])[1]) > 1:
            return None
        stride = sum(self.strides[axis] for axis in axes)
        return self.with_axes(
            (math.prod(shape), *self.shape[count:]), (stride, *self.strides[count:])
        )

    def converted(self, dtype: DType) -> View:
        strides = tuple(stride * dtype.itemsize for stride in self.item_strides)
        conversion = self.dtype, dtype
        return View(self.address, self.shape, strides, dtype, self.device, conversion=conversion)

    def without_repeats(self) -> View:
        """With the broadcast axes cut to length 1."""
        pairs = zip(self.shape, self.strides, strict=True)
        shape = tuple(extent if stride or not extent else 1 for extent, stride in pairs)
        return self.with_axes(shape, self.strides)

    def numpy(self) -> NDArray[Any]:
        """The host memory as a read-only NumPy array."""
        if self.immediate:
            item = (self.address % 256**self.dtype.itemsize).to_bytes(self.dtype.itemsize, "little")
            return np.ndarray(self.shape, self.dtype, item, strides=self.strides)
        if not self.address:  # an empty array may have none
            return np.zeros(self.shape, self.dtype)
        return self.alias(writeable=False).view(self.dtype)

    def alias(self, *, writeable: bool) -> NDArray[Any]:
        """A NumPy array of raw items at this address, on any device. It holds the owner."""
        interface = {
            "version": 3,
            "data": (self.address, not writeable),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": bits_dtype(self.dtype).str,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))


def address_of(array: NDArray[Any]) -> int:
    """The field that C's `PyArray_DATA` reads. `array.ctypes.data` takes four times as long."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def empty_numpy(shape: Shape, dtype: DType, order: Shape | None = None) -> NDArray[Any]:
    if order is None:
        return np.empty(shape, dtype)
    return np.empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order))
