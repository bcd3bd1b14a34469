"""Read the user's key into an index plan."""

from collections.abc import Sequence
from typing import Any

from maskops._core.dtypes import BOOL, INT64, INTEGERS, UINT8
from maskops._core.errors import BadIndexError, BadTypeError, BadValueError, RefusalError, type_name
from maskops._core.index_plan import (
    Bounds,
    IndexPlan,
    KeyPart,
    NewAxisIndex,
    is_mask,
    out_of_range,
    plan_index,
)
from maskops._core.rank_table import PackedMask
from maskops._core.shapes import classified
from maskops._core.view import CPU, View
from maskops._ops import operands
from maskops._ops.backend import Backend, ScannedMask
from maskops._ops.leaves import opened
from maskops._ops.operation import Input
from maskops._ops.options import integer, is_integer
from maskops._symbolic.values import example_of

_ARRAYS = (Input, bool, list, tuple, range, PackedMask, RefusalError)


def read_key(backend: Backend, key: Any) -> list[KeyPart]:
    parts = opened(backend, key) if isinstance(example_of(key), tuple) else [key]
    return [_read_part(backend, item) for item in parts]


def plan_key(
    backend: Backend, x: View, key: Sequence[KeyPart], bounds: Bounds, has_where: bool
) -> IndexPlan:
    """A `where` may excuse an integer that is out of range."""
    plan = plan_index(x, key, bounds)
    if plan is None:
        backend.will_shape_by_count("give positions from nonzero(size=) in place of the bool index")
        plan = plan_index(x, masks_to_positions(backend, key), bounds)
    assert plan is not None
    for index in plan.indices:
        if bounds.mode == "raise" and index.constant is not None and not has_where:
            raise out_of_range(index.constant, index.axis, index.size)
        if (
            bounds.mode == "clip"
            and index.size == 0
            and 0 not in plan.shape[plan.first : plan.last]
        ):
            raise BadIndexError(f"axis {index.axis} has size 0, so no index can be clipped to it")
    if not backend.abstract and plan.is_checked:
        backend.will_wait('pass mode="drop" or mode="clip"')
    return plan


def masks_to_positions(
    backend: Backend, key: Sequence[KeyPart], padded: tuple[ScannedMask, int] | None = None
) -> list[KeyPart]:
    """Replace each bool array by its hits' coordinates.

    For a lone one, `padded` may give its scan and a length. The padding is out of range.
    """
    parts: list[KeyPart] = []
    for part in key:
        if not is_mask(part):
            parts.append(part)
            continue
        mask, paddings = with_an_axis(part), []
        if padded:
            hits, size = padded
            paddings = [View.of_bits(extent, INT64) for extent in mask.shape]
        else:
            hits = backend.scan(mask, counted=True)
            size = hits.wait() if backend.abstract else classified(hits.wait())
        positions = [backend.temporary((size,), INT64) for _ in mask.shape]
        backend.nonzero(hits, paddings, positions)
        parts += positions if part.shape else [NewAxisIndex(positions[0])]
    return parts


def with_an_axis(mask: View) -> View:
    return mask if mask.shape else mask.with_axes((1,), (0,))


def _read_part(backend: Backend, item: Any) -> KeyPart:
    if item is None or item is ...:
        return item
    if type(item) is slice:
        start, stop, step = (
            None if bound is None else integer(backend, bound, "a slice's bound")
            for bound in (item.start, item.stop, item.step)
        )
        if step == 0:
            raise BadValueError("a slice's step must not be zero")
        return slice(start, stop, step)
    if is_integer(item):
        return integer(backend, item, "an index")
    if not isinstance(example_of(item), _ARRAYS):
        raise BadTypeError(
            "an index must be an integer, a slice, None, ..., or an integer or bool array, "
            f"got {type_name(item)}"
        )
    if type(item) is Input:
        view = item.view
        if view.dtype == UINT8 and item.type.uint8_may_be_a_mask:
            raise BadTypeError(
                "a uint8 index is ambiguous, a mask to torch; use .bool() or .long()"
            )
        # A NumPy integer needs no upload and no check on the device.
        on_host = view.device == CPU and not operands.is_traced(backend, item)
        if on_host and not view.shape and view.dtype in INTEGERS:
            return integer(backend, item, "an index")
    view = operands.array(backend, item, "an index", INT64)
    if view.dtype not in INTEGERS and view.dtype != BOOL:
        raise BadTypeError(f"an index has dtype {view.dtype}; expected an integer or bool")
    return view
