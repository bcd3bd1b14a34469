"""Pure functional masking, indexing and grouping for GPU arrays, on Triton kernels."""

from maskops import adapters, functional
from maskops.adapters._array import Array
from maskops.functional import (
    Groups,
    Mask,
    at,
    group_by,
    index_fill,
    index_put,
    masked_fill,
    masked_scatter,
    masked_select,
    nonzero,
    put_along_axis,
    repeat,
    segment_reduce,
    take_along_axis,
)

__all__ = [
    "Array",
    "Groups",
    "Mask",
    "adapters",
    "at",
    "functional",
    "group_by",
    "index_fill",
    "index_put",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "nonzero",
    "put_along_axis",
    "repeat",
    "segment_reduce",
    "take_along_axis",
]
