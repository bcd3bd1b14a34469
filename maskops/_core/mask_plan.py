"""How a mask lies over an array.

Every mask function sees `x` as three groups of axes: [repeats, masked, width]. The mask varies over
the middle group alone and is scanned at that size. The compact side, which selection writes and
scattering reads, is [repeats, count, width]. A *hit* is a true element of the mask.
"""

import math
from typing import NamedTuple

from maskops._core.errors import BadValueError
from maskops._core.limits import check_shape
from maskops._core.shapes import Shape, broadcast_shapes, broadcasts_to, resolve_axis
from maskops._core.view import View


class MaskPlan(NamedTuple):
    """A mask laid over x."""

    x: View  # broadcast against the mask
    mask: View  # over x.shape[first:last]
    first: int
    last: int
    flat: bool  # the compact side has one axis; otherwise it keeps the other axes
    batch_dims: int = 0  # the leading masked axes whose positions are compacted apart

    @property
    def items_per_hit(self) -> int:
        """How much one hit adds to the length of the compact axis."""
        shape = self.x.shape
        return math.prod(shape[: self.first] + shape[self.last :]) if self.flat else 1

    @property
    def compact_axis(self) -> int:
        return 0 if self.flat else self.first + self.batch_dims

    def shape_with_count(self, count: int) -> Shape:
        """Give x's shape with `count` in place of the axes that are compacted."""
        return (*self.x.shape[: self.first + self.batch_dims], count, *self.x.shape[self.last :])

    def compact_shape(self, length: int) -> Shape:
        return (length,) if self.flat else self.shape_with_count(length)


class Selection(NamedTuple):
    """One leaf of a select."""

    plan: MaskPlan
    padding: View | None = None  # None if the hits fill the result exactly


def plan_mask(x: View, mask: View, axis: int | None) -> MaskPlan:
    """Lay a mask over x from `axis` on, or else broadcast the two together."""
    if axis is not None:
        first = _first_masked_axis(x, mask, axis)
        return MaskPlan(x, mask, first, first + len(mask.shape), flat=False)

    shape = _broadcast_with_mask(x, mask)
    check_shape(shape, "the broadcast of x and mask")
    strides = mask.broadcast(shape).strides
    varying = [axis for axis, stride in enumerate(strides) if stride != 0]
    first, last = (varying[0], varying[-1] + 1) if varying else (0, 0)
    if 0 in shape:  # an empty mask has no element that could stand for the other axes
        first, last = 0, len(shape)
    scanned = mask.with_axes(shape[first:last], strides[first:last])
    return MaskPlan(x.broadcast(shape), scanned, first, last, flat=True)


def plan_batches(x: View, mask: View, batch_dims: int) -> MaskPlan:
    """Lay a mask over x's first axes, of which the first `batch_dims` are batches."""
    if batch_dims > len(mask.shape):
        raise BadValueError(f"batch_dims is {batch_dims}, but mask has shape {mask.shape}")
    first = _first_masked_axis(x, mask, 0)
    return MaskPlan(x, mask, first, len(mask.shape), False, batch_dims)


def padded_shape(mask: View, source: View, axis: int | None, batch_dims: int) -> Shape:
    """Give the shape that `source` has once it is scattered, along `axis` or else in batches."""
    if axis is None:
        check_shape(shape := (*mask.shape, *source.shape[batch_dims + 1 :]), "the result")
        return shape
    first = resolve_axis(axis, len(source.shape) - 1 + max(len(mask.shape), 1))
    if first >= len(source.shape):
        raise BadValueError(f"source of shape {source.shape} has no axis {first} to list the hits")
    shape = (*source.shape[:first], *mask.shape, *source.shape[first + 1 :])
    check_shape(shape, "the result")
    return shape


def plan_fill(x: View, mask: View, value: View, axis: int | None) -> tuple[View, View, View]:
    """Broadcast the operands of `where(mask, value, x)` to the result's shape."""
    first = None
    if axis is None:
        arrays = {"value": value.shape} if value.shape else {}
        shape = _broadcast_with_mask(x, mask, **arrays)
    else:
        shape, first = x.shape, _first_masked_axis(x, mask, axis)
        if not broadcasts_to(value.shape, shape):
            raise BadValueError(f"value of shape {value.shape} does not broadcast to x's {shape}")
    check_shape(shape, "the result")
    return x.broadcast(shape), mask.broadcast(shape, first), value.broadcast(shape)


def source_length(plan: MaskPlan, source: View, name: str) -> int:
    """Check the shape of `source`, and give its length along the compact axis."""
    if plan.flat:
        return source.size
    axis = plan.compact_axis
    if len(source.shape) <= axis or source.shape != plan.compact_shape(source.shape[axis]):
        expected = ", ".join(str(n) if n >= 0 else "count" for n in plan.compact_shape(-1))
        raise BadValueError(f"{name} has shape {source.shape}; expected ({expected})")
    return source.shape[axis]


def _broadcast_with_mask(x: View, mask: View, **others: Shape) -> Shape:
    try:
        return broadcast_shapes(x=x.shape, mask=mask.shape, **others)
    except BadValueError as refusal:
        ndim = len(mask.shape)
        axes = [k for k in range(len(x.shape) - ndim) if x.shape[k : k + ndim] == mask.shape]
        if not (axes and ndim):
            raise
        raise BadValueError(
            f"{refusal}; to lay the mask over x from axis {axes[0]} on, pass axis={axes[0]}"
        ) from None


def _first_masked_axis(x: View, mask: View, axis: int) -> int:
    ndim = len(x.shape)
    # A 0-d mask covers no axis, so it may also stand behind the last one.
    first = ndim if not mask.shape and axis == ndim else resolve_axis(axis, ndim)
    covered = x.shape[first : first + len(mask.shape)]
    if covered != mask.shape:
        raise BadValueError(
            f"mask has shape {mask.shape}, but x of shape {x.shape} "
            f"has {covered} from axis {axis} on"
        )
    return first
