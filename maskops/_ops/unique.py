"""`unique_inverse`."""

from typing import Any

from maskops._core.dtypes import is_time, is_whole
from maskops._core.errors import BadIndexError, BadTypeError, BadValueError
from maskops._core.group_plan import Keys, identity, key_range
from maskops._core.limits import check_shape
from maskops._core.view import View
from maskops._ops import operands
from maskops._ops.context import Context
from maskops._ops.groups import as_integers
from maskops._ops.operation import first_argument, operation
from maskops._ops.options import (
    check_mode,
    flag,
    index_dtype,
    integer,
    missing_rank,
    position_dtype,
    result_size,
)
from maskops._primitives.checks import HowManyOutside
from maskops._primitives.unique import HowManyDistinct, Unique
from maskops._symbolic.integers import maximum, minimum


@operation("unique_inverse", first_argument)
def unique_inverse(
    context: Context,
    keys: Any,
    *,
    num_keys: Any,
    size: Any,
    fill_value: Any,
    return_count: Any,
    dtype: str | None,
    mode: Any,
) -> list[View]:
    check_mode(mode, ("raise", "drop"))
    items = operands.subject(context, keys, "keys")
    if not is_whole(items.dtype):
        fix = "view it as int64" if is_time(items.dtype) else "round it first"
        raise BadTypeError(f"keys has dtype {items.dtype}; expected an integer or bool, so {fix}")
    limit = None if num_keys is None else _read_limit(context, num_keys, items, mode)
    size, padding = result_size(context, size), None
    chosen = position_dtype(context, dtype, items.size)
    count_dtype = index_dtype(context, items.size) if flag(context, return_count) else None
    if size is None:
        size = context.ask(HowManyDistinct(Keys(items, limit)))()
    else:
        check_shape((size,), "the result")
        padding = identity("min", items.dtype)
        if fill_value is not None:
            padding = operands.scalar(context, fill_value, "fill_value", items.dtype)
    missing = missing_rank(context, items.size)
    return context.bind(Unique(Keys(items, limit), size, padding, chosen, missing, count_dtype))


def _read_limit(context: Context, given: Any, items: View, mode: str) -> int | None:
    """Read `num_keys`, and have the keys checked. Gives None if the dtype has no other keys."""
    limit, (least, most) = integer(context, given, "num_keys"), key_range(items.dtype)
    if limit < 0:
        raise BadValueError(f"num_keys must not be negative, got {limit}")
    if mode == "raise":
        context.will_wait('pass mode="drop"')
    if context.is_abstract or (least == 0 and limit > most):
        return None

    def look(outside: int) -> None:
        if outside:
            raise BadIndexError(
                f"{outside} of the keys are out of range for num_keys={limit}; "
                'mode="drop" leaves such keys out'
            )

    if mode == "raise":
        checked, low = as_integers(context, items), 0 if limit else 1
        context.check(HowManyOutside(checked, checked, low, maximum(limit - 1, 0)), look)
    return minimum(limit, most + 1)
