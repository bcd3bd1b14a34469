"""Pure functional masking and indexing for GPU arrays, on Triton kernels."""

from maskops import adapters, functional
from maskops.adapters._array import Array
from maskops.functional import (
    Mask,
    at,
    index_fill,
    index_put,
    masked_fill,
    masked_scatter,
    masked_select,
    nonzero,
    put_along_axis,
    take_along_axis,
)

__all__ = [
    "Array",
    "Mask",
    "adapters",
    "at",
    "functional",
    "index_fill",
    "index_put",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "nonzero",
    "put_along_axis",
    "take_along_axis",
]
