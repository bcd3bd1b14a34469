"""What maskops needs from a framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from numpy.typing import NDArray

from maskops._core.dtypes import UINT8, DType
from maskops._core.shapes import Shape, Strides
from maskops._core.view import CPU, Device, address_of, empty_numpy
from maskops._cuda import transfer
from maskops._dispatch.dialect import Dialect
from maskops._dispatch.reader import Reader
from maskops._ops.inputs import ArrayType
from maskops._ops.operation import Arguments, Operation

# A key for `Framework.array_type`, an owner of the memory, the address, the shape and the strides.
Reading = tuple[Hashable, Any, int, Sequence[int], Sequence[int]]


NO_GRAPH = (
    "got a Dask array, which only the masked_* functions, nonzero and segment_reduce "
    "with ids take; call maskops on each chunk with map_blocks, or compute the array first"
)


class TracerFound(Exception):
    """An argument is a JAX tracer or random key, so the call must start over in JAX's terms."""


class TorchOpNeeded(Exception):
    """Likewise for a tensor that only a torch op can read: a meta one, or one of `torch.func`."""


class DaskFound(TypeError):
    """Likewise for a Dask array. Where no graph can be built, this is what the caller sees."""

    def __init__(self, build_graph: Callable[[Operation, Arguments], list[Any]]) -> None:
        super().__init__(build_graph)
        self.build_graph = build_graph  # from `maskops._dask`, which calls the public functions

    def __str__(self) -> str:
        return NO_GRAPH


class JitFound(Exception):
    """Likewise for an array or a number of a function that `jit` is tracing."""

    def __init__(self, stage: Callable[[Operation, Arguments], list[Any]]) -> None:
        super().__init__(stage)
        self.stage = stage


class Allocator:
    """A stream, and memory that is ready for it. The GPU methods run with `device` current."""

    def current_stream(self, device: Device) -> int:
        return 0

    def empty(
        self, shape: Shape, strides: Strides, dtype: DType, order: Shape | None, device: Device
    ) -> tuple[Any, int]:
        """Allocate a result, and give its address too, which is a multiple of 16."""
        array = empty_numpy(shape, dtype, order)
        return array, address_of(array)

    def scratch(self, nbytes: int, stream: int, device: Device) -> tuple[Any, int]:
        """Allocate memory whose owner may be dropped as soon as its last use is on the stream."""
        return self.empty((nbytes,), (1,), UINT8, None, device)

    def hold_for_graph(self, owner: Any, stream: int) -> None:
        """Make a result that the caller cannot hold outlive a graph that is being captured."""
        return  # torch gives each graph a pool of its own, and other frameworks cannot capture


class Framework(Allocator, ABC):
    """Reads a framework's arrays and makes new ones."""

    strides_count_items = False  # rather than bytes
    # Its arrays are ready for, and may be freed on, `current_stream`. Otherwise `read` makes them
    # ready for that stream, and a call that reads them waits for its kernels.
    has_own_stream = True
    adopts_numpy_arrays = True
    determinism_switch: Callable[[], bool] | None = None
    dialect = Dialect()

    def read(self, array: Any, reader: Reader) -> Reading:
        """Describe `array` without copying it. Every call pays for this, so it decodes nothing.

        A framework that takes these steps through the `reader` itself has them inlined in entries.
        """
        key, owner, address, shape, strides = reader.items(reader.call(self.describe, array), 5)
        extents = reader.items(shape)
        return reader.known(key), owner, address, extents, reader.items(strides, len(extents))

    def describe(self, array: Any) -> Reading:
        """Do the work of the default `read`."""
        raise NotImplementedError

    @abstractmethod
    def array_type(self, key: Any) -> ArrayType: ...

    def export(self, result: Any, subject: Any, stream: int) -> Any:
        """Make the framework's array for a result from `empty` or NumPy, given the subject's owner.

        A program skips this for the GPU results of a framework that has its own stream.
        """
        return result

    def fetch(
        self, address: int, shape: Shape, strides: Strides, dtype: DType, device: Device
    ) -> NDArray[Any]:
        stream = 0 if device == CPU else self.current_stream(device)
        return transfer.download(address, shape, strides, dtype, device, stream)
