"""Reduce segments, and finish their totals. Under vmap, each array has the batch's axes first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import BOOL, FLOAT32, DType, is_float, is_time
from maskops._core.shapes import Shape
from maskops._numpy.routines.combining import UFUNCS
from maskops._numpy.routines.halves import converted
from maskops._numpy.routines.items import Array, truth_of
from maskops._numpy.routines.zeros import holds_losing_zero, orders_zeros, sign_zeros, signed_bits

Choice = Sequence[Array | None]  # as in `Segments`: the order, the indices and where

_BLOCK_ITEMS = 2**18


class Reducing(NamedTuple):
    kind: str
    is_arg: bool
    dtype: DType  # of the totals
    identity: Any  # what an empty segment gives, unless it is an arg


def count_outside(starts: Array, ends: Array, low: int, high: int) -> int:
    return int(np.count_nonzero((starts < low) | (ends < starts) | (ends > high)))


def repaired(offsets: Array, entries: int) -> Array:
    """Make offsets rise, and lie within the entries."""
    is_within = offsets.ndim == 1 and offsets.item(0) >= 0 and offsets.item(-1) <= entries
    if is_within and not (offsets[1:] < offsets[:-1]).any():
        return offsets  # sum of segments of one entry: as they are 5.5 ms, repaired 9.5
    return np.maximum.accumulate(offsets.astype(np.float64).clip(0, entries), -1).astype(np.intp)


def by_offsets(
    x: Array,
    weights: Array | None,
    axis: int,
    offsets: Array,
    choice: Choice | None,
    entries: int,
    shape: Shape,
    how: Reducing,
) -> Array:
    """Reduce the segments of one example, whose offsets are `repaired`."""
    kind, is_arg, dtype, empty = how
    empty = entries if is_arg else empty
    source, offsets = x.swapaxes(axis, 0), offsets.astype(np.intp, copy=False)
    first, length = offsets.item(0), offsets.item(-1)
    # Max of 1000 segments: read by a slice 0.10 ms, by positions 1.0.
    positions: Array | slice = slice(first, length)
    rows, offsets = positions, offsets - first
    if choice:
        positions, rows, offsets = _chosen(choice, slice(first, length), offsets, len(source))
    starts, length = offsets[:-1], offsets.item(-1)
    (filled,) = (starts != offsets[1:]).nonzero()
    totals = np.full(shape, empty, dtype)
    if length and totals.size:
        factors = None if weights is None else _Rows(weights.swapaxes(axis, 0), positions)
        segments = _FilledSegments(_Rows(source, rows), factors, starts[filled], length, kind)
        found = segments.reduce()
        found = segments.find_first(found, positions, entries) if is_arg else found
        totals.swapaxes(axis, 0)[filled] = found
    return totals


def by_offsets_in_batches(
    x: Array,
    weights: Array | None,
    axis: int,
    offsets: Array,
    choice: Choice | None,
    entries: int,
    shape: Shape,
    how: Reducing,
) -> Array:
    totals, depth = np.empty(shape, how.dtype), offsets.ndim - 1
    for batch in np.ndindex(offsets.shape[:-1]):
        own = choice and [None if items is None else items[batch] for items in choice]
        given = (
            x[batch],
            None if weights is None else weights[batch],
            axis - depth,
            offsets[batch],
            own,
        )
        totals[batch] = by_offsets(*given, entries, shape[depth:], how)
    return totals


def lengths(offsets: Array, axis: int, ndim: int) -> Array:
    """Give the segments' lengths, laid along `axis` of a result with `ndim` axes."""
    *batch, ends = offsets.shape
    shape = (*batch, *[1] * (axis - len(batch)), ends - 1, *[1] * (ndim - axis - 1))
    return np.asarray(offsets[..., 1:] - offsets[..., :-1]).reshape(shape)


def find_wins(items: Array, best: Array, wheres: Sequence[Array]) -> Array:
    """Flag the entries that take part and equal their segment's extreme, in row-major order."""
    wins = _equals(items, best)
    for where in wheres:
        wins &= where
    return np.asarray(wins, order="C")


@np.errstate(all="ignore")
def finish(
    totals: Array, counts: Array, fill_value: Array | None, is_mean: bool, dtype: DType
) -> Array:
    """Divide, round and fill totals, which may be overwritten."""
    if is_mean:
        divisors = counts.astype(totals.real.dtype)
        for part in (totals.real, totals.imag) if totals.dtype.kind == "c" else (totals,):
            part /= divisors
    result = totals.astype(dtype, copy=False)
    if fill_value is not None:
        np.copyto(result, fill_value, where=counts == 0)
    return result


@np.errstate(all="ignore")
def weigh(kind: str, items: Array, weights: Array) -> Array:
    """Multiply items by real weights. A narrow float's terms stay in float32, but for extremes."""
    if items.dtype.kind == "c":  # part by part, or an infinite one would make the other NaN
        products = np.empty_like(items)
        products.real, products.imag = items.real * weights, items.imag * weights
        return products
    products = _widened(items) * _widened(weights)
    return products.astype(items.dtype, copy=False) if kind in ("min", "max") else products


def _chosen(
    choice: Choice, covered: slice, offsets: Array, size: int
) -> tuple[Array, Array, Array]:
    """Find the entries that take part: their positions, their rows of x, and their offsets."""
    order, indices, where = choice
    rows = positions = np.arange(covered.start, covered.stop) if order is None else order[covered]
    is_kept = np.ones(len(positions), bool)
    if where is not None:
        is_kept &= where[positions]
    if indices is not None:
        rows = indices[positions]
        is_kept &= (rows >= -size) & (rows < size)
    if is_kept.all():  # sum by indices: as they are 2.8 ms, filtered 5.6
        return positions, rows, offsets
    return positions[is_kept], rows[is_kept].astype(np.intp), np.r_[0, is_kept.cumsum()][offsets]


class _Rows(NamedTuple):
    """Some rows of an array, which are gathered a block at a time."""

    source: Array
    rows: Array | slice

    def read(self, block: slice) -> Array:
        if isinstance(self.rows, slice):
            return self.source[self.rows][block]
        return self.source[self.rows[block]]


@dataclass
class _FilledSegments:
    """The segments that are not empty. Their entries are weighed and widened a block at a time."""

    entries: _Rows
    weights: _Rows | None
    starts: Array
    length: int
    kind: str

    def read(self, block: slice) -> Array:
        items = self.entries.read(block)
        return _widened(
            weigh(self.kind, items, self.weights.read(block)) if self.weights else items
        )

    def reduce(self) -> Array:
        source, rows = self.entries
        is_dense = isinstance(rows, slice) and source.strides[0] == source.itemsize
        if is_dense and source.itemsize >= 4 and not self.weights:
            # This needs no scratch, and a sum is pairwise throughout a segment.
            return _reduce_segments(self.kind, self.read(slice(None)), self.starts)
        return self._reduce_blocks(self.kind, self.read)

    def _reduce_blocks(self, kind: str, read: Callable[[slice], Array]) -> Array:
        step, starts = max(_BLOCK_ITEMS // self.entries.source[0].size, 1), self.starts
        parts: list[Array] = []
        for low in range(0, self.length, step):
            first, last = starts.searchsorted([low + 1, low + step])
            own = np.maximum(starts[first - 1 : last] - low, 0)
            found = _reduce_segments(kind, read(slice(low, min(low + step, self.length))), own)
            if starts[first - 1] < low:  # that segment began in an earlier block
                found[:1] = _reduce_segments(kind, np.stack([parts[-1][-1], found[0]]), own[:1])
                parts[-1] = parts[-1][:-1].copy()
            parts.append(found)
        return np.concatenate(parts)

    def find_first(self, extremes: Array, positions: Array | slice, entries: int) -> Array:
        numbers = np.arange(entries)[positions].reshape(-1, *[1] * (extremes.ndim - 1))
        owners = np.arange(len(extremes)).repeat(np.diff(self.starts, append=self.length))

        def winners(block: slice) -> Array:
            wins = _equals(self.read(block), extremes[owners[block]])
            return np.where(wins, numbers[block], entries)

        return self._reduce_blocks("min", winners)


def _widened(items: Array) -> Array:
    """Convert narrow floats to float32, and bools to 0 or 1."""
    if items.dtype == BOOL:
        return truth_of(items)
    return converted(items, FLOAT32) if is_narrow_float(items.dtype) else items


def _reduce_segments(kind: str, items: Array, starts: Array) -> Array:
    reduceat = UFUNCS[kind].reduceat
    if kind in ("add", "multiply"):
        with np.errstate(all="ignore"):
            found: Array = reduceat(items, starts, 0, items.dtype)
            if kind == "add":
                found += found.dtype.type(0)  # so that a sum is never -0.0
        return found
    found = reduceat(items, starts)
    # Max of 100,000 segments: with the scan for a zero 2.1 ms, always signing 3.9.
    if orders_zeros(kind, items) and holds_losing_zero(kind, found):
        sign_zeros(found, reduceat(signed_bits(items), starts))
    return found


@np.errstate(invalid="ignore")
def _equals(items: Array, best: Array) -> Array:
    """Flag the items that equal their extreme. A NaN or NaT always does, and -0.0 is not 0.0."""
    if is_time(items.dtype):
        return np.asarray((items == best) | np.isnat(items))
    if not is_float(items.dtype):
        return np.asarray(items == best)
    return np.asarray((signed_bits(items) == signed_bits(best)) | np.isnan(items))
