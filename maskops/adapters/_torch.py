"""torch tensors, on the CPU and on CUDA devices."""

import ctypes
import mmap
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch.autograd import forward_ad

from maskops._core.dtypes import NAMES, DType, by_name, unsupported
from maskops._core.errors import BadTypeError, BadValueError, type_name
from maskops._core.shapes import Shape, Strides
from maskops._core.view import CPU, Device
from maskops._dispatch.dialect import Dialect, Sample
from maskops._dispatch.framework import Framework, Reading, TorchOpNeeded
from maskops._dispatch.reader import Reader
from maskops._ops.inputs import ArrayType
from maskops.adapters._torch_private import (
    count_dispatch_modes,
    current_ordinal,
    current_raw_stream,
    empty_on_cpu,
    empty_on_current_device,
    is_batched,
    is_jit_tracing,
    is_transformed,
    may_have_tangents,
)

_NAMES = {getattr(torch, name): name for name in NAMES if hasattr(torch, name)}
_BYTE, _BOOL = torch.uint8, torch.bool
_HUGE_BYTES = 2**22  # from here on, NumPy too asks for huge pages

_COMPLEX = frozenset(dtype for dtype in _NAMES if dtype.is_complex)
_INEXACT = _COMPLEX | {dtype for dtype in _NAMES if dtype.is_floating_point}


if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise


class _TorchDialect(Dialect):
    is_torch = True

    @staticmethod
    def settings() -> str:
        autocast = torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda")
        return f"{torch.get_default_dtype()} {autocast}"

    def result_type(self, function: Callable[..., Any], samples: Sequence[Sample]) -> ArrayType:
        result, like = function(*(self.sample(*sample) for sample in samples)), samples[0][0]
        if not isinstance(result, torch.Tensor) or result.device != self.own_device(like):
            raise BadTypeError("a call would not give a tensor on the arguments' device")
        return FRAMEWORK.array_type((result.dtype, result.device, False))

    def sample(self, like: ArrayType, shape: Shape) -> Any:
        return torch.empty(shape, dtype=to_torch(like.dtype), device=str(like.device))

    def own_dtype(self, dtype: DType) -> Any:
        return to_torch(dtype)


class Torch(Framework):
    dialect = _TorchDialect()
    strides_count_items = True
    adopts_numpy_arrays = False  # a tensor on NumPy's memory cannot be resized
    determinism_switch = staticmethod(torch.are_deterministic_algorithms_enabled)

    def read(self, array: Any, reader: Reader) -> Reading:
        known, call, truth = reader.known, reader.call, reader.truth
        for setting in (count_dispatch_modes, is_jit_tracing):  # see `_compilers.torch_is_tracing`
            known(call(setting))
        if reader.kind(array) is not torch.Tensor:
            array = call(_plain_tensor, array)
        dtype, has_gradient = known(array.dtype), False
        if dtype in _INEXACT and (known(array.requires_grad) or known(call(may_have_tangents))):
            has_gradient = known(call(carries_gradient, array))
        # Such a tensor's memory holds other values than it shows.
        if dtype is not _BOOL and (
            known(array.is_neg()) or (dtype in _COMPLEX and known(array.is_conj()))
        ):
            array = array.resolve_conj().resolve_neg()
        try:
            address, strides = array.data_ptr(), reader.items(array.stride())
            # A Size is slow to read.
            shape = (
                (array.numel(),) if len(strides) == 1 else reader.items(array.shape, len(strides))
            )
        except RuntimeError as error:
            if known(call(is_transformed, array)):
                raise TorchOpNeeded from None
            raise BadTypeError(f"must be a dense tensor with memory of its own: {error}") from None
        if not truth(address) and truth(array.numel()) and not known(array.is_meta):
            raise BadTypeError("must be a dense tensor with memory of its own")
        return (dtype, known(array.device), has_gradient), array, address, shape, strides

    def array_type(self, key: tuple[torch.dtype, torch.device, bool]) -> ArrayType:
        dtype, device, has_gradient = key
        if dtype not in _NAMES:
            raise unsupported(dtype)
        if device.type == "cuda" and torch.version.hip is None:
            own = Device("cuda", device.index)
        elif device.type == "cpu":
            own = CPU
        elif device.type == "meta":
            raise TorchOpNeeded
        else:
            name = "an AMD GPU" if device.type == "cuda" else f"device {device}"
            raise BadValueError(f"is on {name}; expected the CPU or an NVIDIA GPU")
        return ArrayType(by_name(_NAMES[dtype]), own, has_gradient, uint8_may_be_a_mask=True)

    def current_stream(self, device: Device) -> int:
        return current_raw_stream(device.ordinal)

    def empty(
        self, shape: Shape, strides: Strides, dtype: DType, order: Shape | None, device: Device
    ) -> tuple[Any, int]:
        kind, ordinal = device
        if kind == "cpu":
            tensor = empty_on_cpu(shape, strides, to_torch(dtype))
            if sys.platform == "linux" and tensor.nbytes >= _HUGE_BYTES:
                _ask_for_huge_pages(tensor.data_ptr(), tensor.nbytes)
        elif current_ordinal() == ordinal:
            tensor = empty_on_current_device(shape, strides, to_torch(dtype))
        else:
            tensor = torch.empty_strided(shape, strides, dtype=to_torch(dtype), device=str(device))
        return tensor, tensor.data_ptr()

    def scratch(self, nbytes: int, stream: int, device: Device) -> tuple[Any, int]:
        if device.kind == "cpu" or current_ordinal() != device.ordinal:
            return super().scratch(nbytes, stream, device)
        tensor = empty_on_current_device((nbytes,), (1,), _BYTE)
        return tensor, tensor.data_ptr()


def carries_gradient(tensor: torch.Tensor) -> bool:
    """Tell whether a result would need a gradient. Under vmap, only the tensor inside can say."""
    if is_batched(tensor):
        return False
    return has_tangent(tensor) or (tensor.requires_grad and torch.is_grad_enabled())


def has_tangent(tensor: torch.Tensor) -> bool:
    return may_have_tangents() and forward_ad.unpack_dual(tensor).tangent is not None


@cache
def to_torch(dtype: DType) -> torch.dtype:
    theirs: torch.dtype = getattr(torch, dtype.name)
    return theirs


def _ask_for_huge_pages(address: int, nbytes: int) -> None:
    """Ask for huge pages. Small ones each fault at their first write, for five times the time."""
    skipped = -address % mmap.PAGESIZE
    span = ctypes.c_void_p(address + skipped), ctypes.c_size_t(nbytes - skipped)
    _madvise(*span, mmap.MADV_HUGEPAGE)  # only advice, so a refusal is harmless


def _plain_tensor(tensor: Any) -> Any:
    """Find the tensor that holds the items of a subclass's."""
    if type(tensor).__name__ == "DTensor":
        raise BadValueError(
            "is a DTensor; call maskops on each shard, through local_map or to_local()"
        )
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        return tensor
    # Only positions and flags are taken. A wrapper of floats may scale or quantise them.
    if tensor.dtype not in _INEXACT and hasattr(tensor, "__tensor_flatten__"):
        parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        # Further parts may be caches, as in torch-geometric's EdgeIndex, whose views are plain.
        items = parts[0] if len(parts) == 1 else tensor.view(tensor.shape)
        if (type(items), items.shape, items.dtype) == (torch.Tensor, tensor.shape, tensor.dtype):
            return items
    raise BadTypeError(
        f"is a {type_name(tensor)}, which keeps its data elsewhere; pass its plain tensor"
    )


FRAMEWORK = Torch()
