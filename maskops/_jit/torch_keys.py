"""Restate a key of torch's in NumPy's grammar, which `at` follows.

Where slices separate index arrays, the arrays' axes come first. To NumPy an integer is such an
array too, and an ellipsis separates even if it covers no axis. To torch, neither holds.
"""

from typing import Any

import numpy as np

from maskops._core.dtypes import BOOL
from maskops._core.errors import BadTypeError
from maskops._core.rank_table import PackedMask
from maskops._jit.arrays import Traced
from maskops._jit.tracers import is_number

_ALL = slice(None)


def in_torchs_order(key: Any, ndim: int) -> list[Any]:
    """Give keys that, applied one after the other, do what this one does to a tensor."""
    if type(key) is list and not all(map(is_number, key)):
        raise BadTypeError(
            "torch may read a nested list as one index for each axis; write a tuple for that, "
            "or pass one index array"
        )
    if not isinstance(key, tuple) or all(_is_basic(part) or _is_integer(part) for part in key):
        return [key]
    spare = ndim - sum(map(_axes_of, key))
    if spare < 0 or sum(part is ... for part in key) > 1:
        return [key]  # which raises
    parts = [own for part in key for own in ([_ALL] * spare if part is ... else [part])]
    places = [place for place, part in enumerate(parts) if not _is_basic(part)]
    if not any(map(_is_integer, parts)) or places[-1] - places[0] < len(places):
        return [tuple(parts)]
    integers = [own for p in parts for own in ([p] if _is_integer(p) else [_ALL] * _axes_of(p))]
    return [tuple(integers), tuple(part for part in parts if not _is_integer(part))]


def _is_basic(part: Any) -> bool:
    return part is None or part is ... or type(part) is slice


def _is_integer(part: Any) -> bool:
    if type(part) is Traced:
        return not part.ndim and part.rows.dtype != BOOL
    return isinstance(part, int | np.integer) and type(part) is not bool


def _axes_of(part: Any) -> int:
    """Count the axes of x that a part takes."""
    if part is None or part is ... or type(part) is bool:
        return 0
    if type(part) is Traced:
        return part.ndim if part.rows.dtype == BOOL else 1
    if isinstance(part, PackedMask):
        return len(part._shape)
    if isinstance(part, list | tuple) and part and _is_bool_list(part):
        return 1 + _axes_of(part[0])
    return 1


def _is_bool_list(part: Any) -> bool:
    return all(map(_is_bool_list, part)) if isinstance(part, list | tuple) else type(part) is bool
