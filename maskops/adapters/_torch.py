"""torch tensors, on the CPU and on CUDA devices."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from maskops._core.dtypes import NAMES, DType, bits_dtype, by_name, unsupported
from maskops._core.errors import BadSettingError, BadTypeError, BadValueError, type_name
from maskops._core.shapes import Shape, dense_strides
from maskops._core.view import CPU, Device
from maskops._dispatch.framework import Framework, Reading
from maskops._ops.operation import ArrayType

_NAMES = {getattr(torch, name): name for name in NAMES if hasattr(torch, name)}
_BYTE = torch.uint8

_jit_is_tracing = torch._C._is_tracing
# What compiled torch code calls. The public functions go through the dispatcher, or build a Stream
# object, which is most of their time. A build for the CPU lacks the last two.
_empty_on_current_device = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
_current_raw_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", int)
_current_ordinal: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", int)


class Torch(Framework):
    strides_count_items = True

    def read(self, array: Any) -> Reading:
        if type(array) is not torch.Tensor:
            _check_subclass(array)
        has_gradient = (array.requires_grad and torch.is_grad_enabled()) or (
            forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None
        )
        if _jit_is_tracing():
            raise BadSettingError(
                "is under torch.jit.trace, which cannot see maskops; use torch.export"
            )
        dtype = array.dtype
        # Such a tensor's memory holds other values than it shows.
        if array.is_neg() or (dtype.is_complex and array.is_conj()):
            array = array.resolve_conj().resolve_neg()
        try:
            address, shape, strides = array.data_ptr(), array.shape, array.stride()
        except RuntimeError as error:
            raise BadTypeError(f"must be a dense tensor with memory of its own: {error}") from None
        if not address and array.numel() and not array.is_meta:
            raise BadTypeError("must be a dense tensor with memory of its own")
        return (dtype, array.device, has_gradient), array, address, shape, strides

    def array_type(self, key: tuple[torch.dtype, torch.device, bool]) -> ArrayType:
        dtype, device, has_gradient = key
        if dtype not in _NAMES:
            raise unsupported(dtype)
        if device.type == "cuda" and torch.version.hip is None:
            place = Device("cuda", device.index)
        elif device.type == "cpu":
            place = CPU
        else:
            name = "an AMD GPU" if device.type == "cuda" else f"device {device}"
            raise BadValueError(f"is on {name}; expected the CPU or an NVIDIA GPU")
        return ArrayType(by_name(_NAMES[dtype]), place, has_gradient, uint8_may_be_a_mask=True)

    def export(self, result: Any, subject: Any = None) -> Any:
        if type(result) is not np.ndarray:
            return result
        return torch.from_numpy(result.view(bits_dtype(result.dtype))).view(to_torch(result.dtype))

    def current_stream(self, device: Device) -> int:
        return _current_raw_stream(device.ordinal)

    def empty(
        self, shape: Shape, dtype: DType, order: Shape | None, device: Device
    ) -> tuple[Any, int]:
        if device.kind == "cpu":
            return super().empty(shape, dtype, order, device)
        strides = (1,) if len(shape) == 1 else dense_strides(shape, order)
        if _current_ordinal() == device.ordinal:
            tensor = _empty_on_current_device(shape, strides, to_torch(dtype))
        else:
            tensor = torch.empty_strided(shape, strides, dtype=to_torch(dtype), device=str(device))
        return tensor, tensor.data_ptr()

    def scratch(self, nbytes: int, device: Device) -> tuple[Any, int]:
        if device.kind == "cpu" or _current_ordinal() != device.ordinal:
            return super().scratch(nbytes, device)
        tensor = _empty_on_current_device((nbytes,), (1,), _BYTE)
        return tensor, tensor.data_ptr()


@cache
def to_torch(dtype: DType) -> torch.dtype:
    theirs: torch.dtype = getattr(torch, dtype.name)
    return theirs


def _check_subclass(tensor: torch.Tensor) -> None:
    if type(tensor).__name__ == "DTensor":
        raise BadValueError(
            "is a DTensor; call maskops on each shard, through local_map or to_local()"
        )
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise BadTypeError(
            f"is a {type_name(tensor)}, which keeps its data elsewhere; pass a plain tensor"
        )


FRAMEWORK = Torch()
