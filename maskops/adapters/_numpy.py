"""NumPy arrays."""

import sys
from typing import Any

import numpy as np

from maskops._core.dtypes import DType, supported
from maskops._core.errors import BadTypeError
from maskops._core.view import CPU
from maskops._dispatch.framework import Framework, Reading
from maskops._ops.operation import ArrayType


class NumPy(Framework):
    def read(self, array: Any) -> Reading:
        if type(array) is not np.ndarray:
            masked = sys.modules.get("numpy.ma")
            if masked and isinstance(array, masked.MaskedArray):
                raise BadTypeError(
                    "is a MaskedArray, whose mask would be lost; pass .filled() or .data"
                )
            array = np.asarray(array)
        return array.dtype, array, array.ctypes.data, array.shape, array.strides

    def array_type(self, key: DType) -> ArrayType:
        return ArrayType(supported(key), CPU)


FRAMEWORK = NumPy()
