"""The index plan: what a key means for an array, in NumPy's grammar and axis order.

A key maps each position of the *indexed shape* to an item of `x`. Slices and integers contribute a
strided window. Index arrays broadcast together to the axes `first:last`, and each adds an offset.
In a key along an axis, the one index array varies over the window's axes too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import NamedTuple, TypeGuard

from maskops._core.dtypes import BOOL, INT64
from maskops._core.errors import BadIndexError, BadValueError
from maskops._core.limits import check_shape
from maskops._core.shapes import Shape, broadcast_shapes, broadcasts_to, classified, resolve_axis
from maskops._core.view import View
from maskops._symbolic.integers import ceil_div, maximum, minimum, named
from maskops._symbolic.unknown import is_unknown


class NewAxisIndex(NamedTuple):
    """Positions along a new axis of length 1: what a 0-d bool amounts to."""

    positions: View


class Along(NamedTuple):
    """One index array along an axis, which is a whole key, as in `take_along_axis`."""

    positions: View
    axis: int


KeyPart = View | NewAxisIndex | Along | slice | int | EllipsisType | None


class Bounds(NamedTuple):
    """What happens to an index that is negative or out of range."""

    mode: str
    wrap: bool  # a negative index counts from the end
    are_ids: bool = False

    def refusal(self, value: int, axis: int | None, size: int) -> BadIndexError:
        if self.are_ids:
            return BadIndexError(
                f'id {value} is out of range for {size} groups; mode="drop" leaves such ids out'
            )
        return BadIndexError(f"index {value} is out of range for axis {axis or 0} of size {size}")


class Index(NamedTuple):
    """One index array of a key."""

    positions: View  # broadcast to the indexed shape
    axis: int | None  # of x; None for a new axis
    size: int
    number: int  # among the key's parts
    constant: int | None = None  # for an integer that is out of range, which has no array


class Window(NamedTuple):
    """A key's positions in one array of x's shape."""

    view: View  # over the indexed shape
    steps: tuple[int, ...]  # in items, for each index


@dataclass(frozen=True, eq=False)
class IndexPlan:
    x: View
    shape: Shape
    first: int
    last: int
    listing: Shape  # the axes over which a target may repeat; `first:last`, unless along an axis
    sources: tuple[tuple[int | None, int], ...]  # for each indexed axis: x's axis, and the step
    starts: tuple[int, ...]  # for each axis of x
    indices: tuple[Index, ...]
    mask: View | None  # a bool array that is the key's only array; `first:last` are its own axes
    bounds: Bounds

    def window(self, array: View) -> Window:
        """View the key's window in an array of x's shape. Any further axes are kept."""
        rank = len(self.starts)
        strides = tuple(
            0 if axis is None else array.strides[axis] * step for axis, step in self.sources
        )
        offset = sum(
            start * stride for start, stride in zip(self.starts, array.strides, strict=False)
        )
        steps = (0 if i.axis is None else array.item_strides[i.axis] for i in self.indices)
        shape, strides = self.shape + array.shape[rank:], strides + array.strides[rank:]
        return Window(array.with_axes(shape, strides, offset), tuple(steps))

    @property
    def unlisted(self) -> Shape:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.listing)

    def reachable(self, view: View, steps: Sequence[int]) -> View:
        """View all that a window can reach: an axis for each index, and then the unlisted axes."""
        rest = view.permuted(self.unlisted)
        shape = (*(index.size for index in self.indices), *rest.shape)
        return view.with_axes(shape, (*(n * view.dtype.itemsize for n in steps), *rest.strides))

    @property
    def listed_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.listing)

    @property
    def covers_x(self) -> bool:
        """Whether some choice of indices reaches each item of x."""
        reached = {axis: n for (axis, _), n in zip(self.sources, self.shape, strict=True)}
        reached.update({index.axis: index.size for index in self.indices})
        return all(reached.get(axis, 1) == size for axis, size in enumerate(self.x.shape))

    @property
    def is_whole_x(self) -> bool:
        """Whether the window is x itself, axis for axis."""
        in_order = tuple((axis, 1) for axis in range(len(self.x.shape)))
        return self.sources == in_order and self.shape == self.x.shape

    @property
    def is_checked(self) -> bool:
        """Whether there are indices that must raise if they are out of range."""
        return self.bounds.mode == "raise" and bool(self.indices) and 0 not in self.listed_shape

    def fit(self, operand: View, name: str) -> View:
        """Broadcast values or `where` to the indexed shape. They must not vary along a mask."""
        if self.mask is None:
            return _stretch(operand, name, self.shape, self.shape)
        strides = self.fit_hits(operand, name, 1).strides
        along_mask = (0,) * len(self.mask.shape)
        return operand.with_axes(
            self.shape, strides[: self.first] + along_mask + strides[self.first + 1 :]
        )

    def fit_hits(self, operand: View, name: str, count: int) -> View:
        """Broadcast to the indexed shape with `count` hits in place of the mask's axes."""
        before, after = self.shape[: self.first], self.shape[self.last :]
        return _stretch(operand, name, (*before, count, *after), (*before, "count", *after))

    def length_along_hits(self, operand: View) -> int:
        """Give the operand's extent on the axis that lists a mask's hits."""
        from_end = len(self.shape) - self.last + 1
        return operand.shape[-from_end] if len(operand.shape) >= from_end else 1


def _stretch(operand: View, name: str, target: Shape, shown: tuple[int | str, ...]) -> View:
    shape, strides = operand.shape, operand.strides
    while len(shape) > len(target) and shape[0] == 1:  # NumPy allows spare leading unit axes
        shape, strides = shape[1:], strides[1:]
    if not broadcasts_to(shape, target):
        expected = str(shown).replace("'", "")
        raise BadValueError(
            f"{name} of shape {operand.shape} does not broadcast to the indexed shape {expected}"
        )
    return operand.with_axes(shape, strides).broadcast(target)


def is_mask(part: KeyPart) -> TypeGuard[View]:
    return isinstance(part, View) and part.dtype == BOOL


def plan_index(x: View, key: Sequence[KeyPart], bounds: Bounds) -> IndexPlan | None:
    """Plan a key. Gives None if a bool array among other arrays must first become positions."""
    if key and isinstance(key[0], Along):
        return _plan_along(x, *key[0], bounds)
    starts = [0] * len(x.shape)
    basic: list[tuple[int, int | None, int]] = []  # extent, x's axis, step
    indices: list[Index] = []
    masks: list[tuple[View, range]] = []
    advanced: list[tuple[int, int]] = []  # the part's number, basic axes before it

    for number, (part, axes) in enumerate(_with_axes(x.shape, key)):
        if part is None:
            basic.append((1, None, 0))
        elif part is ... or part == slice(None):
            basic += [(x.shape[axis], axis, 1) for axis in axes]
        elif isinstance(part, slice):
            starts[axes.start], length, step = _resolve_slice(part, x.shape[axes.start])
            basic.append((length, axes.start, step))
        else:
            assert not isinstance(part, Along)
            advanced.append((number, len(basic)))
            if isinstance(part, NewAxisIndex):
                indices.append(Index(part.positions, None, 1, number))
            elif is_mask(part):
                masks.append((part, axes))
            elif isinstance(part, View):
                indices.append(Index(part, axes.start, x.shape[axes.start], number))
            elif (start := _position(part, x.shape[axes.start], bounds)) is not None:
                starts[axes.start] = start
            else:  # saturating keeps it out of range
                scalar = View.of_bits(minimum(maximum(part, -(2**63)), 2**63 - 1), INT64)
                indices.append(Index(scalar, axes.start, x.shape[axes.start], number, part))

    if masks and len(masks) + len(indices) > 1:
        return None
    if masks:
        block: list[tuple[int, int | None, int]] = [
            (x.shape[axis], axis, 1) for axis in masks[0][1]
        ]
    else:
        block = [(extent, None, 0) for extent in _broadcast_indices(indices)]
    # NumPy puts the arrays' axes where the arrays stood if they are neighbours, or else first.
    neighbours = advanced and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    first = advanced[0][1] if neighbours else 0
    last = first + len(block)
    all_axes = basic[:first] + block + basic[first:]
    shape = tuple(extent for extent, _, _ in all_axes)
    check_shape(shape, "the indexed part of x")
    placed = (
        i._replace(positions=i.positions.broadcast(shape, last - len(i.positions.shape)))
        for i in indices
    )
    sources = tuple((axis, step) for _, axis, step in all_axes)
    mask = masks[0][0] if masks else None
    axes_of_arrays = first, last, tuple(range(first, last))
    return IndexPlan(x, shape, *axes_of_arrays, sources, tuple(starts), tuple(placed), mask, bounds)


def _plan_along(x: View, positions: View, axis: int, bounds: Bounds) -> IndexPlan:
    ndim, axis = len(x.shape), resolve_axis(axis, len(x.shape))
    if len(positions.shape) != ndim:
        raise BadValueError(
            f"indices has shape {positions.shape}, and x has {x.shape}; give indices {ndim} axes, "
            "with length 1 for those over which it is the same"
        )
    try:
        shape = broadcast_shapes(x=(*x.shape[:axis], 1, *x.shape[axis + 1 :]), i=positions.shape)
    except BadValueError:
        raise BadIndexError(
            f"indices of shape {positions.shape} and x of shape {x.shape} do not broadcast outside "
            f"axis {axis}; slice x to the part that indices covers"
        ) from None
    check_shape(shape, "the indexed part of x")
    # An empty axis leaves no index to read, whatever its stride says.
    listing = tuple(a for a in range(ndim) if a == axis or x.shape[a] != shape[a] or not shape[a])
    sources = tuple((None, 0) if a in listing else (a, 1) for a in range(ndim))
    index = Index(positions.broadcast(shape), axis, x.shape[axis], 0)
    return IndexPlan(
        x, shape, axis, axis + 1, listing, sources, (0,) * ndim, (index,), None, bounds
    )


def _with_axes(shape: Shape, key: Sequence[KeyPart]) -> Iterator[tuple[KeyPart, range]]:
    """Pair each part with the axes of x that it takes, and an ellipsis with any that remain."""
    taken = [_axes_taken(part) for part in key]
    spare = len(shape) - sum(taken)
    ellipses = sum(part is ... for part in key)
    if spare < 0:
        raise BadIndexError(f"the key indexes {sum(taken)} axes, but x has {len(shape)}")
    if ellipses > 1:
        raise BadIndexError(f"the key has {ellipses} ellipses; expected at most one")
    axis = 0
    for part, count in zip(key, taken, strict=True):
        axes = range(axis, axis + (spare if part is ... else count))
        if is_mask(part) and part.shape != shape[axes.start : axes.stop]:
            raise BadIndexError(
                f"a bool index has shape {part.shape}, but x of shape {shape} has "
                f"{shape[axes.start : axes.stop]} from axis {axis} on"
            )
        yield part, axes
        axis = axes.stop
    if not ellipses:
        yield ..., range(axis, len(shape))


def _axes_taken(part: KeyPart) -> int:
    if is_mask(part):
        return len(part.shape)
    return int(not (part is None or part is ... or isinstance(part, NewAxisIndex)))


def _resolve_slice(part: slice, size: int) -> tuple[int, int, int]:
    """Find the start, length and step. `slice.indices` would tie a program to their values."""
    step = 1 if part.step is None else part.step
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        return maximum(bound + size, low) if bound < 0 else minimum(bound, high)

    if step > 0:
        start = clamped(part.start, low)
        distance = clamped(part.stop, high) - start
    else:
        start = clamped(part.start, high)
        distance = start - clamped(part.stop, low)
    if distance <= 0 and not is_unknown(step):
        return 0, 0, 1
    length = classified(named(ceil_div(distance, abs(step))))
    return start, length, step if length > 1 else 1


def _position(index: int, size: int, bounds: Bounds) -> int | None:
    if bounds.mode == "wrap" and size:
        return index % size
    if bounds.wrap and index < 0:
        index += size
    if bounds.mode == "clip" and size:
        return minimum(maximum(index, 0), size - 1)
    return index if 0 <= index < size else None


def _broadcast_indices(indices: list[Index]) -> Shape:
    shapes = {f"index {index.number}": index.positions.shape for index in indices}
    try:
        return broadcast_shapes(**shapes) if shapes else ()
    except BadValueError as error:
        raise BadIndexError(str(error)) from None
