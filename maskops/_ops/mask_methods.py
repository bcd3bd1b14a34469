"""The methods of `Mask`."""

import math
from typing import Any

import numpy as np

from maskops._core.dtypes import INT32, INTEGERS
from maskops._core.errors import BadTypeError, BadValueError
from maskops._core.limits import check_shape
from maskops._core.mask_plan import plan_mask
from maskops._core.rank_table import table_words
from maskops._core.view import View
from maskops._ops import masks, operands
from maskops._ops.backend import Backend
from maskops._ops.operation import first_argument, operation
from maskops._ops.options import index_dtype, length

_MASK = first_argument("mask")
_INTEGERS_BY_NAME = {dtype.name: dtype for dtype in INTEGERS}


@operation("Mask", _MASK)
def pack(backend: Backend, mask: Any, invert: bool) -> list[View]:
    view = operands.mask(backend, mask)
    table = backend.empty((table_words(view.size),), INT32)
    backend.pack(view, invert, table)
    return [table]


@operation("Mask.from_bits", first_argument("words"))
def from_bits(backend: Backend, words: Any, bits: Any, offset: Any) -> list[View]:
    view = operands.subject(backend, words, "words")
    shape, dtype = view.shape, view.dtype
    bits, offset = length(backend, bits, "length"), length(backend, offset, "offset")
    if dtype not in INTEGERS:
        raise BadTypeError(f"words has dtype {dtype}; expected an integer")
    if not shape:
        raise BadValueError("words is 0-d; expected a last axis of words")
    if offset + bits > (available := 8 * dtype.itemsize * shape[-1]):
        raise BadValueError(
            f"words has {shape[-1]} {dtype} along its last axis, which is {available} bits; "
            f"offset {offset} and length {bits} need {offset + bits}"
        )
    check_shape((*shape[:-1], bits), "the mask")
    table = backend.empty((table_words(math.prod(shape[:-1]) * bits),), INT32)
    backend.pack_words(view, bits, offset, table)
    return [table]


@operation("Mask.count", _MASK)
def count(backend: Backend, mask: Any) -> list[View]:
    view = operands.mask(backend, mask)
    return [masks.count(backend, plan_mask(view, view, 0), backend.scan(view, counted=False))]


@operation("Mask.ranks", _MASK)
def ranks(backend: Backend, mask: Any, fill_value: Any) -> list[View]:
    view = operands.mask(backend, mask)
    fill = operands.scalar(backend, fill_value, "fill_value", index_dtype(backend, view.size))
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
    if dtype.itemsize > backend.subject.type.index_dtype.itemsize:
        raise BadValueError(f"dtype {dtype} needs jax_enable_x64")
    if dtype.itemsize < 8 and view.size > np.iinfo(dtype).max:
        raise BadValueError(f"offsets up to {view.size} do not fit dtype {dtype}")
    out = backend.empty((math.prod(view.shape[:-1]) + 1,), dtype)
    backend.list_offsets(backend.scan(view, counted=False), out)
    return [out]
