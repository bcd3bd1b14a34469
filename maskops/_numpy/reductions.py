"""`segment_reduce` in NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from maskops._core.access import Access, plan_access
from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import BOOL, FLOAT32, is_float
from maskops._core.group_plan import Reduction, Segments, identity
from maskops._core.index_plan import Bounds
from maskops._core.view import CPU, View
from maskops._numpy import indexing
from maskops._numpy.combining import UFUNCS, orders_zeros, sign_zeros, signed_bits
from maskops._numpy.items import Array, truth_of
from maskops._numpy.rank_tables import flags_of
from maskops._ops.backend import Transfer

_BLOCK_ITEMS = 2**18


def by_ids(access: Access, leaf: Reduction, are_checked: bool) -> Array:
    """`are_checked` says that an earlier leaf has read the same ids."""
    counts = leaf.counts.numpy() if leaf.counts else None
    if leaf.op == "count":
        return _finish(leaf, np.array(counts), counts)
    totals = _update(_unchecked(access) if are_checked else access, leaf.kind)
    if leaf.is_arg:
        totals = _first_winners(_unchecked(access), leaf, totals)
    return _finish(leaf, totals, counts)


def by_offsets(segments: Segments, leaf: Reduction) -> Array:
    counts = leaf.counts.numpy() if leaf.counts else None
    if leaf.op == "count":
        return _finish(leaf, np.array(counts), counts)
    x, all_offsets = leaf.x.numpy(), segments.offsets.numpy()
    start = _widened(identity(leaf.kind, x.dtype).numpy())
    entries = (segments.indices or leaf.x).shape[-1 if segments.indices else leaf.axis]
    totals = np.empty(leaf.out.shape, leaf.out.dtype if leaf.is_arg else start.dtype)
    lengths = np.empty((*all_offsets.shape[:-1], all_offsets.shape[-1] - 1), np.intp)
    for batch in np.ndindex(all_offsets.shape[:-1]):
        axis = leaf.axis - len(batch)
        positions, rows, offsets = _entries(segments, batch, entries, x.shape[leaf.axis])
        source, own = x[batch].swapaxes(axis, 0), totals[batch].swapaxes(axis, 0)
        np.subtract(offsets[1:], offsets[:-1], out=lengths[batch])
        filled: Array | slice = slice(None)
        if not lengths[batch].all():
            filled, own[...] = np.flatnonzero(lengths[batch]), entries if leaf.is_arg else start
        if offsets[-1] and own.size:
            runs = _Runs(source, rows, offsets[:-1][filled], int(offsets[-1]))
            found = runs.reduce(leaf.kind)
            own[filled] = runs.find_first(found, positions, entries) if leaf.is_arg else found
    if counts is None:
        lead, trail = leaf.axis - lengths.ndim + 1, totals.ndim - leaf.axis - 1
        counts = lengths.reshape(*lengths.shape[:-1], *[1] * lead, lengths.shape[-1], *[1] * trail)
    return _finish(leaf, totals, counts)


@dataclass
class _Runs:
    """The segments that are not empty. Their entries are gathered and widened a block at a time."""

    source: Array
    rows: Array | slice
    starts: Array
    length: int

    def read(self, block: slice) -> Array:
        if isinstance(self.rows, slice):
            return _widened(self.source[self.rows][block])
        return _widened(self.source[self.rows[block]])

    def reduce(self, kind: str) -> Array:
        is_dense = isinstance(self.rows, slice) and self.source.strides[0] == self.source.itemsize
        if is_dense and self.source.itemsize >= 4:  # blocks would spare no scratch and no misses
            return _reduce_runs(kind, self.read(slice(None)), self.starts)
        return self._reduce_blocks(kind, self.read)

    def _reduce_blocks(self, kind: str, read: Callable[[slice], Array]) -> Array:
        step, starts = max(_BLOCK_ITEMS // self.source[0].size, 1), self.starts
        parts: list[Array] = []
        for low in range(0, self.length, step):
            first, last = starts.searchsorted([low + 1, low + step])
            own = np.maximum(starts[first - 1 : last] - low, 0)
            found = _reduce_runs(kind, read(slice(low, min(low + step, self.length))), own)
            if starts[first - 1] < low:  # that run began in an earlier block
                found[:1] = _reduce_runs(kind, np.stack([parts[-1][-1], found[0]]), own[:1])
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


def count_bad_offsets(offsets: Array, entries: int) -> int:
    if offsets.ndim == 1 and _are_sound(offsets, entries):
        return 0
    starts, ends = (offsets[..., :-1], offsets[..., 1:]) if offsets.shape[-1] > 1 else [offsets] * 2
    return int(np.count_nonzero((starts < 0) | (ends < starts) | (ends > entries)))


def _are_sound(offsets: Array, entries: int) -> bool:
    return (
        offsets[0] >= 0 and int(offsets[-1]) <= entries and not (offsets[1:] < offsets[:-1]).any()
    )


def _widened(items: Array) -> Array:
    """Narrow floats as float32, and bools as 0 or 1."""
    if items.dtype == BOOL:
        return truth_of(items)
    return items.astype(FLOAT32) if is_narrow_float(items.dtype) else items


def _reduce_runs(kind: str, items: Array, starts: Array) -> Array:
    reduceat = UFUNCS[kind].reduceat
    with np.errstate(all="ignore"):
        found: Array = reduceat(items, starts, 0, items.dtype)
        if kind == "add":
            found += found.dtype.type(0)  # so that a sum is never -0.0
        elif orders_zeros(kind, items) and (found == 0).any():
            sign_zeros(found, reduceat(signed_bits(items), starts, 0))
    return found


def _equals(items: Array, extremes: Array) -> Array:
    """Whether each item is its segment's extreme. A NaN always is, and -0.0 is not 0.0."""
    if not is_float(items.dtype):
        return np.asarray(items == extremes)
    with np.errstate(invalid="ignore"):
        return np.asarray((signed_bits(items) == signed_bits(extremes)) | np.isnan(items))


def _unchecked(access: Access) -> Access:
    """Once no id is negative, the check that NumPy makes anyway is enough."""
    if access.plan.bounds.mode != "raise":
        return access
    return replace(access, plan=replace(access.plan, bounds=Bounds("raise", wrap=True)))


def _first_winners(access: Access, leaf: Reduction, extremes: Array) -> Array:
    plan = access.plan
    reading = replace(access, plan=replace(plan, x=View.of_numpy(extremes)))
    (best,) = indexing.gather([Transfer(reading, leaf.x)])
    wins = _equals(leaf.x.numpy(), best.view(extremes.dtype))
    for where in access.where:
        wins &= flags_of(where)
    shape = plan.shape[plan.first : plan.last]
    entries = math.prod(shape)
    narrowest = np.min_scalar_type(entries)
    positions = View.of_numpy(np.arange(entries, dtype=narrowest).reshape(shape))
    none = View.of_bits(entries, narrowest).broadcast(leaf.out.shape)
    values = positions.broadcast(plan.shape, plan.first)
    return _update(plan_access(replace(plan, x=none), values, View.of_numpy(wins)), "min")


def _entries(
    segments: Segments, batch: tuple[int, ...], entries: int, size: int
) -> tuple[Array | slice, Array | slice, Array]:
    """The positions of those that take part, their rows of x, and the offsets among them."""
    offsets = segments.offsets.numpy()[batch]
    if not _are_sound(offsets, entries):
        offsets = np.maximum.accumulate(offsets.astype(np.float64).clip(0, entries))
    offsets = offsets.astype(np.intp, copy=False)
    covered = slice(offsets[0], offsets[-1])
    if offsets[0]:
        offsets = offsets - offsets[0]
    if not (segments.indices or segments.where):
        return covered, covered, offsets
    rows = positions = (segments.order.numpy()[batch] if segments.order else np.arange(entries))[
        covered
    ]
    is_kept = np.ones(len(positions), bool)
    if segments.where:
        is_kept &= flags_of(segments.where)[batch][positions]
    if segments.indices:
        rows = segments.indices.numpy()[batch][positions]
        is_kept &= (rows >= -size) & (rows < size)
    if is_kept.all():
        return positions, rows, offsets
    return positions[is_kept], rows[is_kept].astype(np.intp), np.r_[0, is_kept.cumsum()][offsets]


def _update(access: Access, kind: str) -> Array:
    table = View.dense(0, access.plan.x.shape, access.plan.x.dtype, CPU)
    return indexing.update([Transfer(access, table)], kind)[0].view(table.dtype)


def _finish(leaf: Reduction, totals: Array, counts: Array | None) -> Array:
    with np.errstate(all="ignore"):
        if leaf.op == "mean":
            assert counts is not None
            parts = totals.view(totals.real.dtype).reshape(
                *totals.shape, 1 + np.iscomplexobj(totals)
            )
            parts /= counts[..., None].astype(parts.dtype)
        result = totals.astype(leaf.out.dtype, copy=False)
    if leaf.fill_value:
        np.copyto(result, leaf.fill_value.numpy(), where=counts == 0)
    return result
