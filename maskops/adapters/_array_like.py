"""Operands that only `numpy.asarray` can read, such as a pandas Series."""

import sys
from collections import UserList, deque
from typing import Any

import numpy as np

from maskops._core.dtypes import is_supported
from maskops._core.errors import BadTypeError, type_name
from maskops._dispatch.framework import Reading
from maskops.adapters._numpy import NumPy, check_subclass


class ArrayLike(NumPy):
    def describe(self, array: Any) -> Reading:
        _refuse_lazy(array)
        for item in array if isinstance(array, deque | UserList) else ():
            _refuse_lazy(item)
            if isinstance(item, np.ndarray):
                check_subclass(item)
        if hasattr(array, "keys") and not hasattr(array, "__array__"):  # such as a graph's Data
            raise BadTypeError(
                f"is a {type_name(array)}, which has keys but is no Mapping, so it is neither an "
                "array nor a tree; pass the arrays that it holds, alone or in a dict"
            )
        try:
            items = np.asanyarray(array)  # a subclass that carries meaning is refused below
        except (TypeError, ValueError, RuntimeError) as error:
            raise BadTypeError(
                f"is a {type_name(array)}, which neither DLPack nor NumPy can read: {error}"
            ) from None
        if not is_supported(items.dtype):
            raise BadTypeError(
                f"is a {type_name(array)}, which NumPy reads as dtype {items.dtype}; "
                "pass an array of numbers, with no missing ones"
            )
        _, *rest = super().describe(items)
        return (items.dtype, type(array)), *rest  # type: ignore[return-value]


def _refuse_lazy(value: Any) -> None:
    """Such as a Dask Series, or xarray's wrapper of a Dask array."""
    if (dask := sys.modules.get("dask")) and dask.is_dask_collection(value):
        raise BadTypeError(
            f"has a lazy {type_name(value)}, which NumPy would compute whole; pass one Dask array "
            "to a function that takes them or to map_blocks, or compute it first"
        )


FRAMEWORK = ArrayLike()
