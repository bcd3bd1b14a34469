"""Read and write DLPack capsules.

A capsule that is read stays unconsumed, so dropping it runs the producer's own deleter.
"""

import ctypes
import struct
import sys
from functools import cache, lru_cache
from typing import Any

from maskops._core.dtypes import FLOAT8_NAMES, NAMES, DType, by_name, unsupported
from maskops._core.errors import BadTypeError, BadValueError, type_name
from maskops._core.shapes import dense_strides
from maskops._core.view import CPU, Device, View
from maskops._dispatch.framework import Reading
from maskops._ops.inputs import ArrayType

VERSION = (1, 1)
LEGACY_STREAM = 1  # DLPack's name for stream 0, which CUDA accepts too
CPU_TYPE, CUDA_TYPE, _PINNED_TYPE, _MANAGED_TYPE = 1, 2, 3, 13

# DLTensor: data, device type and number, ndim, dtype code, bits and lanes, shape, strides, offset.
_TENSOR = struct.Struct("QiiiBBHQQQ")
_DATA_AND_OFFSET = struct.Struct("Q32xQ")
_VERSIONED_HEADER = struct.Struct("II24x")
_IS_COPIED = 2
# Indexed by address. Making a ctypes object for each read would take longer than the read.
_MEMORY: Any = (ctypes.c_char * sys.maxsize).from_address(0)

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMES = {  # by code and bits
    **{
        (code, bits): f"{kind}{bits}"
        for code, kind in _KINDS.items()
        for bits in (8, 16, 32, 64, 128)
    },
    (6, 8): "bool",
    **{(code, 8): name for code, name in enumerate(FLOAT8_NAMES, 7)},
}

# Prototypes of our own: `ctypes.pythonapi`'s function objects are shared with other libraries.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@lru_cache(maxsize=64)
def device_of(device_type: int, ordinal: int) -> Device:
    if device_type in (CPU_TYPE, _PINNED_TYPE):
        return CPU
    if device_type in (CUDA_TYPE, _MANAGED_TYPE):
        return Device("cuda", ordinal)
    raise BadValueError(
        f"is on DLPack device type {int(device_type)}; expected the CPU or an NVIDIA GPU"
    )


def read(array: Any, stream: int | None) -> Reading:
    """Read any producer's array, with its data made ready for `stream`."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=VERSION)
    except TypeError as error:  # a producer from before versioned capsules
        if type(error) is not TypeError:  # or one's own refusal, such as Arrow's
            raise
        capsule = array.__dlpack__() if stream is None else array.__dlpack__(stream=stream)
    data, kind, ordinal, ndim, code, bits, lanes, shape_at, strides_at, offset = (
        _TENSOR.unpack_from(_MEMORY, _tensor_in(capsule))
    )
    itemsize, extents = bits // 8, f"{ndim}q"
    shape = struct.unpack_from(extents, _MEMORY, shape_at)
    if strides_at:
        # Wrapped to 64 bits, since CuPy divides a negative byte stride as if it were unsigned.
        steps = struct.unpack_from(extents, _MEMORY, strides_at)
        strides: Any = [(step * itemsize + 2**63) % 2**64 - 2**63 for step in steps]
    else:
        strides = dense_strides(shape, step=itemsize)
    return (kind, ordinal, code, bits, lanes), (array, capsule), data + offset, shape, strides


def array_type(device_type: int, ordinal: int, code: int, bits: int, lanes: int) -> ArrayType:
    name = _NAMES.get((code, bits), "")
    if name not in NAMES or lanes != 1:
        raise unsupported(f"(DLPack code {code}, {bits} bits, {lanes} lanes)")
    return ArrayType(by_name(name), device_of(device_type, ordinal))


def address_of(buffer: Any) -> int:
    """Read just the address of a buffer whose layout is known and that is ready."""
    capsule = buffer.__dlpack__()
    address: int = sum(
        _DATA_AND_OFFSET.unpack_from(_MEMORY, _capsule_pointer(capsule, b"dltensor"))
    )
    return address


def write(view: View, versioned: bool, is_copy: bool = False) -> Any:
    """Make a capsule that keeps the view's owner alive.

    NumPy makes it, for an array that is never read, and it is then relabelled. That gives it a
    deleter in C, which is safe on any thread and while an exception is in flight.
    """
    alias = view.alias(writeable=True)
    capsule = alias.__dlpack__(max_version=VERSION if versioned else None)
    tensor = _tensor_in(capsule)
    data, _, _, ndim, _, *rest = _TENSOR.unpack_from(_MEMORY, tensor)
    _TENSOR.pack_into(
        _MEMORY, tensor, data, *device_pair(view.device), ndim, _code_of(view.dtype), *rest
    )
    if versioned and is_copy:
        ctypes.c_uint64.from_address(tensor - 8).value |= _IS_COPIED  # the header's last word
    return capsule


def device_pair(device: Device) -> tuple[int, int]:
    return (CUDA_TYPE if device.kind == "cuda" else CPU_TYPE, device.ordinal)


@cache
def _code_of(dtype: DType) -> int:
    return next(code for (code, _), name in _NAMES.items() if name == dtype.name)


def _tensor_in(capsule: Any) -> int:
    """Find the address of the capsule's DLTensor."""
    name = _capsule_name(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if name not in (b"dltensor", b"dltensor_versioned"):
        raise BadTypeError(
            f"gave {name or type_name(capsule)!r} from __dlpack__; expected an unused capsule"
        )
    address: int = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        major, minor = _VERSIONED_HEADER.unpack_from(_MEMORY, address)
        if major != VERSION[0]:
            raise BadTypeError(
                f"uses DLPack {major}.{minor}; expected {VERSION[0]}.x or the unversioned form"
            )
        address += _VERSIONED_HEADER.size
    return address
