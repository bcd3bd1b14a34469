"""Any DLPack producer. Calls run on the default stream, with memory from maskops' own pool."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from maskops._core.dtypes import DType
from maskops._core.errors import BadTypeError, type_name
from maskops._core.shapes import Shape, Strides
from maskops._core.view import CPU, Device, View
from maskops._cuda.memory import NO_ORDERING, Block
from maskops._dispatch.framework import Framework, Reading
from maskops._dispatch.reader import PLAIN
from maskops._dispatch.registry import framework_of, is_any_capturing
from maskops._ops.inputs import ArrayType
from maskops.adapters import _array_like, _dlpack
from maskops.adapters._array import Array


class Producer(Framework):
    has_own_stream = False

    def __init__(self, from_dlpack: Callable[[Any], Any] | None = None) -> None:
        self._from_dlpack = from_dlpack

    def describe(self, array: Any) -> Reading:
        if not hasattr(array, "__dlpack_device__"):
            raise BadTypeError(
                f"is a {type_name(array)}, which has __dlpack__ but no __dlpack_device__"
            )
        device = CPU
        try:
            device = _dlpack.device_of(*array.__dlpack_device__())
            return _dlpack.read(array, None if device == CPU else self._export_stream(device))
        except (BufferError, TypeError, ValueError) as error:
            if device != CPU or not hasattr(array, "__array__"):
                raise BadTypeError(f"cannot be exported through DLPack: {error}") from None
        key, items, *rest = _array_like.FRAMEWORK.describe(array)  # such as Arrow's bools
        return key, (array, items), *rest  # type: ignore[return-value]

    def _export_stream(self, device: Device) -> int:
        # A producer that orders its stream before another would end that stream's capture.
        return NO_ORDERING if is_any_capturing(device) else _dlpack.LEGACY_STREAM

    def array_type(self, key: Any) -> ArrayType:
        return _array_like.FRAMEWORK.array_type(key) if len(key) == 2 else _dlpack.array_type(*key)

    def export(self, result: Any, subject: Any, stream: int) -> Any:
        (given, _), from_dlpack = subject, self._from_dlpack
        if from_dlpack is None and hasattr(given, "__array_namespace__"):
            from_dlpack = getattr(given.__array_namespace__(), "from_dlpack", None)
        array = Array(View.of_numpy(result) if type(result) is np.ndarray else result)
        return array if from_dlpack is None else from_dlpack(array)

    def empty(
        self, shape: Shape, strides: Strides, dtype: DType, order: Shape | None, device: Device
    ) -> tuple[Any, int]:
        if device.kind == "cpu":
            return super().empty(shape, strides, dtype, order, device)
        view = View.dense(0, shape, dtype, device, order)
        view.owner = Block(view.nbytes, device.ordinal)
        view.address = view.owner.address
        return view, view.address

    def scratch(self, nbytes: int, stream: int, device: Device) -> tuple[Any, int]:
        if device.kind == "cpu":
            return super().scratch(nbytes, stream, device)
        block = Block(nbytes, device.ordinal)
        return block, block.address


FRAMEWORK = Producer()


def shape_of(array: Any) -> tuple[int, ...]:
    """Read the shape of an accepted array. A bare DLPack producer has no `shape`."""
    if hasattr(array, "shape"):
        return tuple(array.shape)
    return tuple(cast(Framework, framework_of(array)).read(array, PLAIN)[3])
