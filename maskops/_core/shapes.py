"""Arithmetic on shapes and strides."""

from collections.abc import Iterable, Sequence
from typing import cast

from maskops._core.errors import BadAxisError, BadValueError
from maskops._symbolic.integers import maximum
from maskops._symbolic.unknown import Unknown, is_unknown

Shape = tuple[int, ...]
Strides = tuple[int, ...]


def broadcast_shapes(**shapes: Shape) -> Shape:
    """Find the shape that all of `shapes` broadcast to. The keywords name them in the error."""
    result = [1] * max(map(len, shapes.values()))
    for shape in shapes.values():
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (result[axis], 1):
                listed = " and ".join(f"{name} of shape {shape}" for name, shape in shapes.items())
                raise BadValueError(f"{listed} do not broadcast")
            elif is_unknown(result[axis]) and extent is not result[axis] and extent != 1:
                result[axis] = cast(int, Unknown()) if is_unknown(extent) else extent  # it may be 1
    return tuple(result)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(
        extent in (wanted, 1) for extent, wanted in zip(shape[::-1], target[::-1], strict=False)
    )


def resolve_axis(axis: int, ndim: int) -> int:
    if not -ndim <= (axis := int(axis)) < ndim:
        raise BadAxisError(f"axis {axis} is out of range for x with {ndim} dimensions")
    return axis % ndim


def classified(extent: int) -> int:
    """Make an extent a plain 0 or 1, or else known to be larger. Lowerings treat these apart."""
    return extent if extent > 1 else int(extent)


def dense_strides(shape: Shape, order: Sequence[int] | None = None, step: int = 1) -> Strides:
    """Make strides without gaps. `order` lists the axes, slowest first; row-major if None."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step = step * shape[axis]
    return tuple(strides)


def counting_strides(shape: Shape, axes: Iterable[int]) -> Strides:
    """Make strides that give a position's row-major number among `axes`, whatever the others."""
    return dense_strides(shape, list(axes))


def merge_axes(
    shape: Shape, operands: Sequence[Strides], order: Iterable[int] | None = None
) -> tuple[Shape, tuple[int, ...]]:
    """Join the neighbours in `order` that every operand walks as one axis, and drop unit axes.

    Returns the joined extents and, for each, the original axis whose stride it has.
    """
    extents: list[int] = []
    axes: list[int] = []
    for axis in range(len(shape)) if order is None else order:
        extent = shape[axis]
        if extent == 1:
            continue
        if axes and all(strides[axes[-1]] == strides[axis] * extent for strides in operands):
            extents[-1] *= extent
            axes[-1] = axis
        else:
            extents.append(extent)
            axes.append(axis)
    return tuple(extents), tuple(axes)


def is_contiguous(shape: Shape, strides: Strides, step: int = 1) -> bool:
    """Tell whether row-major order visits offsets that lie `step` apart."""
    return [strides[axis] for axis in merge_axes(shape, [strides])[1]] in ([], [step])


def span(shape: Shape, strides: Strides) -> int:
    """Bound the magnitude of any offset."""
    return sum(
        abs(stride) * maximum(extent - 1, 0) for extent, stride in zip(shape, strides, strict=True)
    )
