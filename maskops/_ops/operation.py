"""An operation, and its array arguments as it sees them."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from maskops._core.dtypes import INT64, DType
from maskops._core.rank_table import PackedMask
from maskops._core.shapes import Shape, Strides
from maskops._core.view import Device, View

Body = Callable[..., list[View]]
FindSubject = Callable[[Sequence[Any]], tuple[str, Any]]  # its name, and the argument


class ArrayType(NamedTuple):
    """All that a program may assume of an array, besides its rank."""

    dtype: DType
    device: Device
    requires_grad: bool = False
    index_dtype: DType = INT64  # of the positions and counts that its framework returns
    uint8_may_be_a_mask: bool = False
    is_weak: bool = False  # JAX's mark on what was a Python scalar
    may_be_an_option: bool = False  # though traced: its compiler has sizes that the data decide
    is_mapped: bool = False  # by vmap, which has put its axes in front
    origin: type | None = None  # the class of a NumPy scalar, or of what `numpy.asarray` has read


class Source(Protocol):
    """The framework that an array came from."""

    # As results, without a copy. Or else it allocates them, as it does on a GPU.
    adopts_numpy_arrays: bool
    determinism_switch: Callable[[], bool] | None  # whether its user wants all sums to repeat

    def fetch(
        self, address: int, shape: Shape, strides: Strides, dtype: DType, device: Device
    ) -> NDArray[Any]:
        """A row-major copy of an array's items. If it is on a GPU, the host waits."""

    def hold_for_graph(self, owner: Any, stream: int) -> None:
        """See that memory which the caller cannot hold outlives a graph that is being captured."""


@dataclass(slots=True, eq=False)
class Input:
    view: View
    type: ArrayType
    framework: Source

    @property
    def shape(self) -> Shape:
        return self.view.shape


def first_argument(name: str) -> FindSubject:
    def find(arguments: Sequence[Any]) -> tuple[str, Any]:
        given = arguments[0]
        return name, given._table if isinstance(given, PackedMask) else given

    return find


@dataclass(frozen=True, eq=False)
class Operation:
    name: str  # in messages, and in saved `torch.export` programs
    body: Body
    subject: FindSubject  # which decides the framework, the device and the stream
    mirrors: tuple[tuple[int, str], ...] = ()  # the arguments that may mirror x: place and name


def operation(name: str, subject: FindSubject, *mirrors: str) -> Callable[[Body], Operation]:
    def define(body: Body) -> Operation:
        parameters = [*inspect.signature(body).parameters][1:]  # after the back end
        return Operation(name, body, subject, tuple((parameters.index(m), m) for m in mirrors))

    return define
