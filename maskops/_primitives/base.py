"""What every primitive has."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from maskops._core.dtypes import DType
from maskops._core.errors import BadSettingError
from maskops._core.locks import IMPORTS
from maskops._core.shapes import Shape
from maskops._core.view import View
from maskops._primitives.batch import Batch
from maskops._program.trace import Trace, Wait

__all__ = ["ArraySpec", "Primitive", "Question", "cpu", "gpu"]


class _OnFirstUse:
    """A module that is imported when first used. Triton is slow to import, and only on Linux."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        try:
            with IMPORTS:
                module = importlib.import_module(self._name)
        except ModuleNotFoundError as error:
            raise BadSettingError(
                f"the kernels need Triton 3.6 or later, on Linux: {error}"
            ) from None
        return getattr(module, attribute)


if TYPE_CHECKING:
    from maskops._numpy import lowerings as cpu
    from maskops._plan import lowerings as gpu
else:
    cpu, gpu = _OnFirstUse("maskops._numpy.lowerings"), _OnFirstUse("maskops._plan.lowerings")


class ArraySpec(NamedTuple):
    """A dense array that is yet to be made."""

    shape: Shape
    dtype: DType
    order: Shape | None = None  # its axes from slowest to fastest; None for row-major

    @staticmethod
    def like(x: View) -> "ArraySpec":
        return ArraySpec(x.shape, x.dtype, x.permutation)


class Primitive(ABC):
    """One step from arrays to new arrays. `outs` holds an array for each of its results."""

    @abstractmethod
    def results(self) -> list[ArraySpec]:
        """Describe the results. This is the shape rule."""

    @abstractmethod
    def batched(self, batch: Batch) -> Sequence["Primitive"]:
        """List steps that give all examples' results, in the same order: the batching rule."""

    @abstractmethod
    def on_gpu(self, trace: Trace, outs: Sequence[View]) -> None:
        """Record the Triton lowering."""

    @abstractmethod
    def on_cpu(self, trace: Trace, outs: Sequence[View]) -> None:
        """Record the NumPy routine."""


class Question(ABC):
    """A number that the host needs from the data. The host may work on before it waits for it."""

    @abstractmethod
    def of_constants(self) -> int | None:
        """Give the answer under a compiler, which has it only for constants on the host."""

    @abstractmethod
    def batched(self, batch: Batch) -> "Question":
        """Ask the same of all examples. This is the batching rule."""

    @abstractmethod
    def on_gpu(self, trace: Trace) -> Wait:
        """Record the Triton lowering."""

    @abstractmethod
    def on_cpu(self, trace: Trace) -> Wait:
        """Record the NumPy routine."""
