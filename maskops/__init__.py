"""Pure functional masking, indexing and grouping for GPU arrays, on Triton kernels."""

from maskops import adapters, functional
from maskops.adapters._array import Array
from maskops.functional import *  # noqa: F403

__all__ = ["Array", "adapters", "functional"]
__all__ += functional.__all__
