"""NumPy arrays."""

import sys
from typing import Any

import numpy as np

from maskops._core.dtypes import DType, supported
from maskops._core.errors import BadTypeError, type_name
from maskops._core.view import CPU, address_of
from maskops._dispatch.framework import Framework, Reading
from maskops._ops.inputs import ArrayType


class NumPy(Framework):
    def describe(self, array: Any) -> Reading:
        origin: Any = None
        if (kind := type(array)) is not np.ndarray:
            if isinstance(array, np.generic):
                origin = kind
            else:
                check_subclass(array)
            array = np.asarray(array)
        return (array.dtype, origin), array, address_of(array), array.shape, array.strides

    def array_type(self, key: tuple[DType, type | None]) -> ArrayType:
        return ArrayType(supported(key[0]), CPU, origin=key[1])


def check_subclass(array: Any) -> None:
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(array, masked.MaskedArray):
        raise BadTypeError("is a MaskedArray, whose mask would be lost; pass .filled() or .data")
    for hook in ("__array_ufunc__", "__array_function__"):
        if getattr(type(array), hook) is not getattr(np.ndarray, hook):
            raise BadTypeError(
                f"is a {type_name(array)}, whose {hook} gives it a meaning, such as units, that "
                "would be lost; convert it as needed, and pass numpy.asarray of it"
            )


FRAMEWORK = NumPy()
