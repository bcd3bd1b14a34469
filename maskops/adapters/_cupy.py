"""CuPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from maskops._core.dtypes import DType, bits_dtype, supported
from maskops._core.errors import BadValueError
from maskops._core.shapes import Shape, Strides
from maskops._core.view import Device
from maskops._cuda import graphs
from maskops._dispatch.dialect import Dialect, Sample
from maskops._dispatch.framework import Framework, Reading
from maskops._dispatch.reader import Reader
from maskops._ops.inputs import ArrayType


class _CuPyDialect(Dialect):
    def sample(self, like: ArrayType, shape: Shape) -> Any:
        with cupy.cuda.Device(like.device.ordinal):
            return cupy.empty(shape or (0,), like.dtype)

    def result_type(self, function: Callable[..., Any], samples: Sequence[Sample]) -> ArrayType:
        with cupy.cuda.Device(samples[0][0].device.ordinal):
            return super().result_type(function, samples)


class CuPy(Framework):
    dialect = _CuPyDialect()

    def read(self, array: Any, reader: Reader) -> Reading:
        key, shape = (
            (reader.known(array.dtype), reader.known(array.data.device_id)),
            reader.items(array.shape),
        )
        return key, array, array.data.ptr, shape, reader.items(array.strides, len(shape))

    def array_type(self, key: tuple[DType, int]) -> ArrayType:
        if cupy.cuda.runtime.is_hip:
            raise BadValueError("is on an AMD GPU; expected the CPU or an NVIDIA GPU")
        return ArrayType(supported(key[0]), Device("cuda", key[1]))

    def current_stream(self, device: Device) -> int:
        stream: int = cupy.cuda.get_current_stream(device.ordinal).ptr
        return stream

    def empty(
        self, shape: Shape, strides: Strides, dtype: DType, order: Shape | None, device: Device
    ) -> tuple[Any, int]:
        stored = shape if order is None else [shape[axis] for axis in order]
        try:
            array = cupy.ndarray(stored, dtype)
        except ValueError:  # CuPy holds times, but only in memory that it is given
            array = cupy.ndarray(stored, dtype, cupy.ndarray(stored, bits_dtype(dtype)).data)
        if order is not None:
            array = array.transpose(np.argsort(order).tolist())
        return array, array.data.ptr

    def scratch(self, nbytes: int, stream: int, device: Device) -> tuple[Any, int]:
        memory = cupy.cuda.alloc(nbytes)
        if stream:
            _hold_for_graph(memory, stream)
        return memory, memory.ptr

    def hold_for_graph(self, owner: Any, stream: int) -> None:
        if stream:
            _hold_for_graph(owner.data, stream)


def _hold_for_graph(memory: Any, stream: int) -> None:
    """CuPy's pool knows nothing of graphs, and would lend out memory that a replay writes to.

    A stream-ordered allocation is part of the graph, which must also free it to be replayed.
    """
    if not isinstance(memory.mem, cupy.cuda.MemoryAsync):
        graphs.hold_for_graph(memory, stream)


FRAMEWORK = CuPy()
