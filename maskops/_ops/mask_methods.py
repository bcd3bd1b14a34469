"""The methods of `Mask`."""

import math
from functools import partial
from typing import Any

from maskops._core.dtypes import INT32, INTEGERS
from maskops._core.errors import BadTypeError, BadValueError
from maskops._core.mask_plan import plan_mask
from maskops._core.rank_table import PackedMask, table_words
from maskops._core.view import View
from maskops._ops import masks, operands
from maskops._ops.backend import Backend
from maskops._ops.operation import Operation, first_argument, operation
from maskops._ops.options import (
    check_holds,
    flag,
    index_dtype,
    length,
    missing_rank,
    position_dtype,
)

_MASK = first_argument("mask")
_INTEGERS_BY_NAME = {dtype.name: dtype for dtype in INTEGERS}


@operation("Mask", _MASK)
def pack(backend: Backend, mask: Any, invert: bool) -> list[View]:
    view = operands.mask(backend, mask)
    table = backend.empty((table_words(view.size),), INT32)
    backend.pack(view, invert, table)
    return [table]


@operation("Mask.from_bits", first_argument("words"))
def from_bits(backend: Backend, words: Any, bits: Any, offset: Any, copy: Any = True) -> list[View]:
    view = operands.subject(backend, words, "words")
    bits, offset = length(backend, bits, "length"), length(backend, offset, "offset")
    operands.check_words(view, bits, offset)
    if not flag(backend, copy):
        return []
    table = backend.empty((table_words(math.prod(view.shape[:-1]) * bits),), INT32)
    backend.pack(backend.bits(view, bits, offset), False, table)
    return [table]


def _combine(operator: str, backend: Backend, mask: Any, other: Any) -> list[View]:
    if not isinstance(other, PackedMask):
        raise BadTypeError("the other operand must be a Mask too; wrap it in Mask()")
    left, right = operands.mask(backend, mask), operands.mask(backend, other, "the other operand")
    if left.shape != right.shape:
        raise BadValueError(
            f"the Masks have shapes {left.shape} and {right.shape}; make both from arrays of one"
        )
    table = backend.empty((table_words(left.size),), INT32)
    backend.combine(left, right, operator, table)
    return [table]


both = Operation("Mask.__and__", partial(_combine, "and"), _MASK)
either = Operation("Mask.__or__", partial(_combine, "or"), _MASK)
just_one = Operation("Mask.__xor__", partial(_combine, "xor"), _MASK)


@operation("Mask.count", _MASK)
def count(backend: Backend, mask: Any) -> list[View]:
    view = operands.mask(backend, mask)
    return [masks.count(backend, plan_mask(view, view, 0), backend.scan(view, counted=False))]


@operation("Mask.ranks", _MASK)
def ranks(backend: Backend, mask: Any, fill_value: Any, dtype: str | None = None) -> list[View]:
    view = operands.mask(backend, mask)
    chosen = position_dtype(backend, dtype, view.size)
    missing = missing_rank(backend, view.size) if fill_value is None else fill_value
    fill = operands.scalar(backend, missing, "fill_value", chosen)
    out = backend.empty(view.shape, fill.dtype)
    backend.list_ranks(backend.scan(view, counted=False), fill, out)
    return [out]


@operation("Mask.offsets", _MASK)
def offsets(backend: Backend, mask: Any, dtype_name: str | None) -> list[View]:
    view = operands.mask(backend, mask)
    if not view.shape:
        raise BadValueError("the mask is 0-d, so it has no rows")
    if dtype_name is None:
        dtype = index_dtype(backend, view.size)
    elif dtype_name in _INTEGERS_BY_NAME:
        dtype = _INTEGERS_BY_NAME[dtype_name]
    else:
        raise BadTypeError(f"dtype must be an integer dtype, got {dtype_name}")
    check_holds(backend, dtype, view.size, "offsets")
    out = backend.empty((math.prod(view.shape[:-1]) + 1,), dtype)
    backend.list_offsets(backend.scan(view, counted=False), out)
    return [out]
