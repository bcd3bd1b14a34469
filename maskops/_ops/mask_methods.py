"""The methods of `Mask`."""

from functools import partial
from typing import Any

from maskops._core.dtypes import INTEGERS
from maskops._core.errors import BadTypeError, BadValueError
from maskops._core.rank_table import PackedMask
from maskops._core.view import View
from maskops._ops import operands
from maskops._ops.context import Context
from maskops._ops.operation import first_argument, operation
from maskops._ops.options import (
    check_holds,
    flag,
    index_dtype,
    missing_rank,
    position_dtype,
    read_length,
)
from maskops._primitives.masks import Count, Pack, Ranks

_INTEGERS_BY_NAME = {dtype.name: dtype for dtype in INTEGERS}


@operation("Mask", first_argument)
def pack(context: Context, mask: Any, *, invert: bool) -> list[View]:
    return context.bind(Pack([operands.mask(context, mask)], "not" if invert else ""))


@operation("Mask.from_bits", first_argument)
def from_bits(context: Context, words: Any, length: Any, *, offset: Any, copy: Any) -> list[View]:
    view = operands.subject(context, words, "words")
    length, offset = read_length(context, length, "length"), read_length(context, offset, "offset")
    operands.check_words(view, length, offset)
    if not flag(context, copy):
        return []
    return context.bind(Pack([operands.bits(context, view, length, offset)]))


def _combine(operator: str, context: Context, mask: Any, other: Any) -> list[View]:
    if not isinstance(other, PackedMask):
        raise BadTypeError("the other operand must be a Mask too; wrap it in Mask()")
    left, right = operands.mask(context, mask), operands.mask(context, other, "the other operand")
    if left.shape != right.shape:
        raise BadValueError(
            f"the Masks have shapes {left.shape} and {right.shape}; make both from arrays of one"
        )
    return context.bind(Pack([left, right], operator))


both = operation("Mask.__and__", first_argument)(partial(_combine, "and"))
either = operation("Mask.__or__", first_argument)(partial(_combine, "or"))
just_one = operation("Mask.__xor__", first_argument)(partial(_combine, "xor"))


@operation("Mask.count", first_argument)
def count(context: Context, mask: Any) -> list[View]:
    view = operands.mask(context, mask)
    return context.bind(Count(view, index_dtype(context, view.size)))


@operation("Mask.ranks", first_argument)
def ranks(context: Context, mask: Any, *, fill_value: Any, dtype: str | None) -> list[View]:
    view = operands.mask(context, mask)
    chosen = position_dtype(context, dtype, view.size)
    missing = missing_rank(context, view.size) if fill_value is None else fill_value
    return context.bind(Ranks(view, operands.scalar(context, missing, "fill_value", chosen)))


@operation("Mask.offsets", first_argument)
def offsets(context: Context, mask: Any, *, dtype: str | None) -> list[View]:
    view = operands.mask(context, mask)
    if not view.shape:
        raise BadValueError("the mask is 0-d, so it has no rows")
    if dtype is not None and dtype not in _INTEGERS_BY_NAME:
        raise BadTypeError(f"dtype must be an integer dtype, got {dtype}")
    chosen = index_dtype(context, view.size) if dtype is None else _INTEGERS_BY_NAME[dtype]
    check_holds(context, chosen, view.size, "offsets")
    return context.bind(Count(view, chosen, by_rows=True))
