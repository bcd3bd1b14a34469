"""Read the user's key into an index plan."""

from collections.abc import Sequence
from typing import Any, cast

from maskops._core.dtypes import INT64, INTEGERS, UINT8, is_whole
from maskops._core.errors import BadIndexError, BadTypeError, BadValueError, RefusalError, type_name
from maskops._core.index_plan import (
    Along,
    Bounds,
    IndexPlan,
    KeyPart,
    NewAxisIndex,
    is_mask,
    plan_index,
)
from maskops._core.rank_table import PackedMask
from maskops._core.shapes import classified
from maskops._core.view import CPU, View
from maskops._ops import operands
from maskops._ops.context import Context
from maskops._ops.inputs import Input
from maskops._ops.leaves import Leaf, for_each, opened
from maskops._ops.options import integer, is_integer
from maskops._primitives.masks import HowManyHits, Nonzero
from maskops._symbolic.unknown import is_unknown
from maskops._symbolic.values import example_of

_ARRAYS = (Input, bool, list, tuple, range, PackedMask, RefusalError)


def read_key(context: Context, key: Any) -> list[KeyPart]:
    """Read what stands between the brackets as a list of parts, with each array as a view."""
    parts = opened(context, key) if isinstance(example_of(key), tuple) else [key]
    return [_read_part(context, item) for item in parts]


def read_along(context: Context, indices: Any, axis: Any) -> list[KeyPart]:
    return [Along(read_positions(context, indices, "indices"), integer(context, axis, "axis"))]


def read_positions(context: Context, given: Any, name: str) -> View:
    positions = _positions(context, given, name)
    if positions.dtype not in INTEGERS:
        raise BadTypeError(f"{name} has dtype {positions.dtype}; expected an integer")
    return positions


def plan_keys(
    context: Context,
    leaves: Sequence[Leaf],
    views: Sequence[View],
    key: Sequence[KeyPart],
    bounds: Bounds,
    wheres: Sequence[View | None],
) -> list[IndexPlan]:
    """Make an index plan for each leaf. Either all have a mask or none has."""

    def plan_all(key: Sequence[KeyPart]) -> Any:
        return for_each(leaves, lambda x: plan_index(x, key, bounds), views)

    plans: list[IndexPlan] = plan_all(key)
    if not all(plans):
        context.will_shape_by_count("give positions from nonzero(size=) in place of the bool index")
        plans = plan_all(masks_to_positions(context, key))
    for_each(leaves, lambda pair: _check_on_host(*pair), zip(plans, wheres, strict=True))
    if any(plan.is_checked for plan in plans):
        context.will_wait('pass mode="drop" or mode="clip"')
    return plans


def _check_on_host(plan: IndexPlan, where: View | None) -> None:
    """Refuse what the host can see is out of range. A `where` may excuse an integer that is."""
    mode = plan.bounds.mode
    for index in plan.indices:
        is_known = index.constant is not None and not is_unknown(index.constant, index.size)
        if mode == "raise" and is_known and where is None:
            raise plan.bounds.refusal(cast(int, index.constant), index.axis, index.size)
        if mode in ("clip", "wrap") and index.size == 0 and 0 not in plan.listed_shape:
            done = "clipped" if mode == "clip" else "wrapped"
            raise BadIndexError(f"axis {index.axis} has size 0, so no index can be {done} to it")


def masks_to_positions(
    context: Context, key: Sequence[KeyPart], size: int | None = None
) -> list[KeyPart]:
    """Replace each bool array by its hits' coordinates.

    With a `size`, the host need not wait for their number. The padding is out of range.
    """
    parts: list[KeyPart] = []
    for part in key:
        if not is_mask(part):
            parts.append(part)
            continue
        mask = part if part.shape else part.with_axes((1,), (0,))
        if size is None:
            count = context.ask(HowManyHits(mask))()
            listing = Nonzero(mask, count if context.is_abstract else classified(count), INT64)
        else:
            listing = Nonzero(mask, size, INT64, [View.of_bits(n, INT64) for n in mask.shape])
        positions = context.bind(listing, temporary=True)
        parts += positions if part.shape else [NewAxisIndex(positions[0])]
    return parts


def _read_part(context: Context, item: Any) -> KeyPart:
    if item is None or item is ...:
        return item
    if type(item) is slice:
        start, stop, step = (
            None if bound is None else integer(context, bound, "a slice's bound")
            for bound in (item.start, item.stop, item.step)
        )
        if step == 0:
            raise BadValueError("a slice's step must not be zero")
        return slice(start, stop, step)
    if is_integer(item):
        return integer(context, item, "an index")
    if not isinstance(example_of(item), _ARRAYS):
        raise BadTypeError(
            "an index must be an integer, a slice, None, ..., or an integer or bool array, "
            f"got {type_name(item)}"
        )
    # A NumPy integer needs no upload and no check on the device.
    if type(item) is Input and item.view.device == CPU and not item.shape:
        dtype, is_known = item.view.dtype, not operands.is_traced(context, item)
        if (
            is_known
            and dtype in INTEGERS
            and not (dtype == UINT8 and item.type.uint8_may_be_a_mask)
        ):
            return integer(context, item, "an index")
    view = _positions(context, item, "an index")
    if not is_whole(view.dtype):
        raise BadTypeError(f"an index has dtype {view.dtype}; expected an integer or bool")
    return view


def _positions(context: Context, given: Any, name: str) -> View:
    if type(given) is Input and given.view.dtype == UINT8 and given.type.uint8_may_be_a_mask:
        raise BadTypeError("a uint8 index is ambiguous, a mask to torch; use .bool() or .long()")
    return operands.array(context, given, name, INT64)
