"""The public functions. None writes to an input, and none returns memory that an input shares."""

from maskops.functional._groups import Groups, group_by, repeat, segment_reduce, unique_inverse
from maskops.functional._indexing import at, index_fill, index_put, put_along_axis, take_along_axis
from maskops.functional._jit import jit
from maskops.functional._mask_class import Mask
from maskops.functional._masks import masked_fill, masked_scatter, masked_select, nonzero

__all__ = [
    "Groups",
    "Mask",
    "at",
    "group_by",
    "index_fill",
    "index_put",
    "jit",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "nonzero",
    "put_along_axis",
    "repeat",
    "segment_reduce",
    "take_along_axis",
    "unique_inverse",
]
