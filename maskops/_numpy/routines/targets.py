"""Which rows of x an access names, as a key that NumPy reads as the access's mode says."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np

from maskops._core.index_plan import Bounds
from maskops._core.locks import cached_property
from maskops._numpy.routines.items import Array, Key, TakeMode, greatest, least, without_repeats

# Who deals with a position that is out of range: a pass of ours; NumPy's own check, after which
# ours only runs to word the error; or the mode of `take`, if the positions suit it.
Checker = Literal["we", "NumPy", "take"]
IndexedAxis = tuple[int, int | None, int | None]  # an `Index`'s size, axis and constant

_TURNS = 4  # `take` wraps an index by one subtraction for each turn


class Subset:
    """Some of the updates. It serves any array that has their axes first."""

    def __init__(self, flags: Array) -> None:
        self.flags = flags

    def locate(self, rows: Array) -> tuple[Array, Array]:
        """A view of `rows`, and the subset's index into it."""
        try:
            shape = (self.flags.size, *rows.shape[self.flags.ndim :])
            return rows.reshape(shape, copy=False), self._hits
        except ValueError:  # the axes do not merge
            return rows, self.flags

    def of(self, rows: Array) -> Array:
        ndim = self.flags.ndim
        if rows.size and not any(rows.strides[:ndim]):  # one row for all stays one
            shape = (int(np.count_nonzero(self.flags)), *rows.shape[ndim:])
            return np.broadcast_to(rows[(0,) * ndim], shape)
        view, index = self.locate(rows)
        return view[index]

    @cached_property
    def _hits(self) -> Array:
        """Quicker than a bool index, whose runs NumPy copies one by one."""
        return np.flatnonzero(self.flags)


class Targets:
    """Each array has the keyed axes. `window_axes` are those among them that x has too."""

    active: Subset | None = None  # None if every update takes part
    has_strays = False  # some that take no part are out of range
    take_mode: TakeMode = "wrap"  # which reads a negative position as indexing does
    wraps = True  # or else a negative position is left for its reader to refuse

    def __init__(
        self,
        given: Sequence[Array],
        wheres: Sequence[Array],
        axes: Sequence[IndexedAxis],
        window_axes: Sequence[int],
        bounds: Bounds,
        checker: Checker,
    ) -> None:
        self._given, self._axes, self._bounds = given, axes, bounds
        self._wanted = active = _all_of(wheres) if wheres else None
        self.key: Key = tuple(given)
        if checker == "NumPy":
            self.take_mode, self.wraps = "raise", bounds.wrap
        elif checker == "take" and self._suits_take():
            self.take_mode = "wrap" if bounds.mode == "wrap" else "clip"
            active = given[0] < axes[0][0] if bounds.mode == "drop" else None
        elif given:
            self.key, in_range = self.resolve()
            active, self.has_strays = _all_of([active, in_range]), in_range is not None
        for axis in window_axes:
            shape = given[0].shape
            along = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))
            self.key += (np.broadcast_to(along, shape),)
        if active is not None:
            self.active = Subset(active)

    def resolve(self) -> tuple[Key, Array | None]:
        """The positions, and which are all in range. Raises if the mode says so."""
        given = [*zip(self._given, self._axes, strict=True)]
        resolved = [_resolve(items, size, self._bounds) for items, (size, _, _) in given]
        in_range = _all_of([valid for _, valid in resolved])
        if in_range is not None and self._bounds.mode == "raise":
            bad = ~in_range if self._wanted is None else self._wanted & ~in_range
            if bad.any():
                first = int(np.argmax(bad))
                for (items, axis), (_, valid) in zip(given, resolved, strict=True):
                    if valid is not None and not valid.flat[first]:
                        size, number, constant = axis
                        raise self._bounds.refusal(constant or int(items.flat[first]), number, size)
        return tuple(positions for positions, _ in resolved), in_range

    def _suits_take(self) -> bool:
        """Its "clip" differs from ours for a negative position."""
        limit = _TURNS * self._axes[0][0] if self._bounds.mode == "wrap" else 2**63
        return _lie_within(without_repeats(self._given[0]), 0, limit)


def _all_of(masks: Sequence[Array | None]) -> Array | None:
    """None stands for a mask that is true throughout."""
    given = [mask for mask in masks if mask is not None]
    return reduce(np.logical_and, given) if given else None


def _resolve(given: Array, size: int, bounds: Bounds) -> tuple[Array, Array | None]:
    """Positions that NumPy reads as `bounds` says, and which are valid (None if all are)."""
    lowest, distinct = -size if bounds.wrap else 0, without_repeats(given)
    if _lie_within(distinct, lowest, size):
        return given, None
    valid = None
    if bounds.mode == "wrap" and size:
        wide = distinct if given.dtype == np.uint64 else distinct.astype(np.int64, copy=False)
        whole = wide // size  # vectorised, unlike %
        whole *= size
        positions = np.subtract(wide, whole, out=whole).view(np.int64)
    else:
        if given.dtype == np.uint64:
            distinct = np.minimum(distinct, np.iinfo(np.int64).max).view(np.int64)
        if bounds.mode == "clip" and size:
            positions = distinct.astype(np.int64, copy=False).clip(lowest, size - 1)
        else:
            positions = distinct
            valid = np.broadcast_to((distinct >= lowest) & (distinct < size), given.shape)
    return np.broadcast_to(positions, given.shape), valid


def _lie_within(positions: Array, lowest: int, size: int) -> bool:
    if not positions.size:
        return True
    # Read as unsigned, a negative one is large, so one pass usually settles both ends.
    largest = greatest(positions.view(f"u{positions.itemsize}"))
    if positions.dtype.kind == "u" or largest < 1 << (8 * positions.itemsize - 1):
        return largest < size
    return lowest < 0 and least(positions) >= lowest and greatest(positions) < size
