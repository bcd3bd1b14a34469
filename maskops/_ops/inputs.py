"""A call's arrays, as an operation sees them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from maskops._core.dtypes import INT64, DType
from maskops._core.shapes import Shape, Strides
from maskops._core.view import Device, View
from maskops._symbolic.unknown import is_unknown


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
        """Copy an array's items to NumPy, row-major. If it is on a GPU, the host waits."""


@dataclass(slots=True, eq=False)
class Input:
    """An array argument."""

    view: View
    type: ArrayType
    framework: Source

    @property
    def shape(self) -> Shape:
        return self.view.shape


def is_torch_symbol(given: Any) -> bool:
    """Tell whether it is an integer of a compiled graph, which reading would tie to its value."""
    return is_unknown(given) or type(given).__name__ == "SymInt"
