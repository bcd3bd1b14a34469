"""How `jit` learns a framework's rules for dtypes: it asks, on arrays without items."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from maskops._core.dtypes import DType, supported
from maskops._core.shapes import Shape
from maskops._ops.inputs import ArrayType

Sample = tuple[ArrayType, Shape]


class Dialect:
    """NumPy's, which bare DLPack arrays take too."""

    is_torch = False  # whose functions differ in their parameters, and a few in their meaning
    settings: Callable[[], str] | None = None  # reads those on which dtypes depend

    def result_type(self, function: Callable[..., Any], samples: Sequence[Sample]) -> ArrayType:
        """Call a function on the framework's arrays, and describe its result."""
        result = function(*(self.sample(*sample) for sample in samples))
        return samples[0][0]._replace(dtype=supported(result.dtype))

    def sample(self, like: ArrayType, shape: Shape) -> Any:
        return np.ones(shape, like.dtype)

    def own_function(self, function: Any) -> Any:
        """Give what stands for one of NumPy's functions in `result_type`."""
        return function

    def own_dtype(self, dtype: DType) -> Any:
        return dtype

    def own_device(self, like: ArrayType) -> Any:
        return self.sample(like, (0,)).device
