"""Copy small operands between the host and a device."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskops._core.dtypes import DType
from maskops._core.errors import BadSettingError
from maskops._core.shapes import Shape, Strides
from maskops._core.view import CPU, Device, View
from maskops._cuda import driver


def refuse_capture(stream: int, reason: str) -> None:
    if stream and driver.is_capturing(stream):
        raise BadSettingError(reason)


def upload(target: int, source: int, nbytes: int, stream: int) -> None:
    # Always through a fresh copy: the caller may change a pinned array before the GPU reads it.
    if nbytes:
        driver.upload(target, bytes((ctypes.c_char * nbytes).from_address(source)), stream)


def download(
    address: int, shape: Shape, strides: Strides, dtype: DType, device: Device, stream: int
) -> NDArray[Any]:
    """Copy the items to a row-major NumPy array. For a GPU's, the host waits."""
    if device == CPU or 0 in shape:
        return np.array(View(address, shape, strides, dtype, CPU).numpy(), order="C")
    reaches = [stride * (extent - 1) for extent, stride in zip(shape, strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    spanned = np.empty(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
    refuse_capture(stream, "the host cannot read a GPU array during graph capture; pass a number")
    with driver.on_device(device.ordinal):
        driver.download(spanned, address - before, stream)
    return np.array(np.ndarray(shape, dtype, spanned, before, strides), order="C")
