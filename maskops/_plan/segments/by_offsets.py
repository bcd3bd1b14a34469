"""Reduce the segments that offsets give. See `_kernels.segments`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from maskops._core.dtypes import COMPLEX, DType, is_float, part_of
from maskops._core.group_plan import Reduction, Segments, identity
from maskops._core.scalars import scalar_encoder
from maskops._core.shapes import counting_strides, is_contiguous, span
from maskops._core.view import ALIGNMENT, View
from maskops._cuda.readback import Cell
from maskops._kernels import segments as kernels
from maskops._kernels import tiles
from maskops._plan import tuning
from maskops._plan.codecs import accumulation
from maskops._plan.launch import (
    Constant,
    Number,
    integer_type,
    launch,
    new_report,
    pointer,
    word_type,
)
from maskops._plan.offsets import extent
from maskops._plan.segments.finish import Ending, finish
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling
from maskops._plan.totals import find_owners, lined_up
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum, minimum

_MOST_BLOCK_BITS = 30  # the kernels take a block's length in 32 bits


def reduce(trace: Trace, segments: Segments, leaves: Sequence[Reduction]) -> None:
    folded = [leaf for leaf in leaves if leaf.op != "count" and leaf.out.size]
    if folded:
        x, axis = folded[0].x, folded[0].axis
        entries = segments.indices.shape[-1] if segments.indices else x.shape[axis]
        # One size of block lets the leaves share the search.
        width = maximum(*(leaf.out.along(leaf.axis, 1).size for leaf in folded))
        least = tuning.SEGMENT_BLOCK_BITS[not all(map(_is_narrow, folded))]
        bits = maximum(least, (ceil_div(entries * width, tuning.SLOT_WORDS) - 1).bit_length())
        bits = minimum(bits, _MOST_BLOCK_BITS)
        levels = [entries]
        while levels[-1] > 1 << bits:
            levels.append(ceil_div(levels[-1], 1 << bits))
        owners = find_owners(trace, segments.offsets, levels[1], 1 << bits) if levels[1:] else None
        for leaf in folded:
            _Fold(trace, segments, leaf, levels, bits).launch(owners)
    for leaf in leaves:
        if leaf.op == "count" and leaf.counts:
            finish(trace, leaf, leaf.counts)


def count_bad(trace: Trace, offsets: View, entries: int) -> Callable[[], int]:
    if not offsets.size:
        return int
    axis, stride = len(offsets.shape) - 1, offsets.strides[-1]
    starts = offsets.along(axis, maximum(offsets.shape[axis] - 1, 1), stride)
    ends = starts.with_axes(
        starts.shape, starts.strides, stride * minimum(offsets.shape[axis] - 1, 1)
    )
    options = TileOptions(vectors=False, flat=True)
    tiling = Tiling(starts.shape, [starts, ends], options=options, reaches=[entries])
    (cell, report), item_type = new_report(trace), integer_type(offsets.dtype)
    tiling.launch(
        trace,
        kernels.count_bad_offsets,
        grid=minimum(tiling.count, tuning.CHECKING_PROGRAMS),
        tiles=tiling.count,
        starts=tiling.operand(starts, item_type),
        ends=tiling.operand(ends, item_type),
        entries=entries,
        report=report,
    )
    return lambda: trace.check(Cell.wait_for_report, cell, trace.stream)


def _neutral(leaf: Reduction, part: DType) -> int:
    """The bits of an entry that changes nothing. Adding 0.0 would change a start of -0.0."""
    if leaf.op == "add" and is_float(part):
        return scalar_encoder(part)(-0.0, "identity")
    return identity(leaf.kind, part).address


def _is_narrow(leaf: Reduction) -> bool:
    """Whether neighbouring lanes should read neighbouring entries, rather than one row."""
    x, axis = leaf.x, leaf.axis
    return math.prod(x.shape[axis + 1 :]) < tuning.NARROW_SEGMENT_ROW or x.item_strides[axis] == 1


def _tile_for_rows(x: View, are_long: bool) -> tuning.TileConfig:
    """If they do not come in vectors."""
    if are_long:
        return tuning.LONG_ROW_SEGMENTS
    return tuning.ROW_SEGMENTS if x.dtype.itemsize > tuning.NARROW_ITEM_BYTES else tuning.SEGMENTS


def _band(x: View, axis: int, entries: int) -> int:
    """How many columns of all rows to finish first, so that the L2 holds them; or 0 for all."""
    rows, row = x.shape[axis], slice(axis + 1, None)
    row_bytes = math.prod(x.shape[row]) * x.dtype.itemsize
    pays = (
        rows * row_bytes > tuning.BANDED_FROM_BYTES
        and rows <= tuning.BANDED_ROWS
        and entries >= tuning.BANDED_READS * rows
        and is_contiguous(x.shape[row], x.item_strides[row])
    )
    return tuning.LINE_BYTES // x.dtype.itemsize if pays else 0


class _Fold:
    """One leaf's launches. `levels` holds the number of entries, then each level's slots."""

    def __init__(
        self, trace: Trace, segments: Segments, leaf: Reduction, levels: list[int], bits: int
    ) -> None:
        self._trace, self._segments, self._leaf = trace, segments, leaf
        self._levels, self._bits = levels, bits
        pairs = leaf.op == "prod" and leaf.out.dtype in COMPLEX
        self._second = "imaginary" if pairs else "position" if leaf.is_arg else ""
        self._ending = Ending(trace, leaf, pairs)
        self._x = self._ending.words(leaf.x)
        self._form = accumulation(leaf.x.dtype, leaf.kind)
        self._slots = self._seconds = None
        if levels[1:]:
            shape = self._x.along(leaf.axis, sum(levels[1:])).shape
            self._slots = trace.temporary(shape, self._form.dtype)
            self._seconds = trace.scratch(8 * self._slots.size) if self._second else None
        # The same for all jobs, so that the two of one launch agree on the type of offsets.
        written = [view for view in (self._ending.out, self._slots) if view]
        views = [view for view in (self._x, *segments, *self._ending.arrays) if view]
        self._reaches = [2 * levels[0], self._x.shape[leaf.axis], *(view.size for view in written)]
        self._reaches += [span(view.shape, view.item_strides) for view in views]

    def launch(self, owners: View | None) -> None:
        levels, segments = self._levels, self._ending.out.shape[self._leaf.axis]
        are_long = levels[0] >= tuning.MANY_LANES_FROM * segments
        for level in range(len(levels)):
            long: Any = ()
            own = self._owners_on(level, owners) if level else None
            tiling, short = self._job(level, own, self._ending.arrays, are_long)
            bands, long_tiles = tiling.bands, 0
            if levels[level + 1 :]:
                own = self._owners_on(level + 1, owners)
                long_tiling, long = self._job(level, own, (), are_long=True, warps=tiling.warps)
                long_tiles = ceil_div(long_tiling.count, bands)
            band_tiles = long_tiles + ceil_div(tiling.count, bands)
            launch(
                self._trace,
                kernels.reduce_level,
                grid=bands * band_tiles,
                warps=tiling.warps,
                wide=tiling.wide,
                registers=tuning.VECTOR_SEGMENT_REGISTERS if tiling.vector > 1 else None,
                level=kernels.Level(
                    level * self._bits, sum(levels[1:level]), sum(levels[1 : level + 1])
                ),
                long=long,
                short=short,
                long_tiles=long_tiles if long else None,
                band_tiles=extent(band_tiles, tiling.wide) if long else (),
                ending=self._ending.argument(partial(self._by_segment, tiling)),
            )

    def _owners_on(self, level: int, owners: View | None) -> View:
        """Those of a level's slots, in the shape of the slots."""
        assert owners is not None
        axis, count = self._leaf.axis, self._levels[level]
        lined = lined_up(owners, self._ending.out.along(axis, count).shape)
        return lined.along(axis, count, owners.strides[-1] << (level - 1) * self._bits)

    def _by_segment(self, tiling: Tiling, view: View) -> tiles.Operand:
        """With its axis of segments on the coordinate that the kernel appends."""
        axis = self._leaf.axis
        operand = tiling.operand(view.along(axis, 1))
        if not view.strides[axis]:
            return operand
        rows, column = operand.strides
        last = tiles.RowStride(Constant(-1), self._step(tiling, view))
        return operand._replace(strides=tiles.Strides((*rows, last), column))

    def _step(self, tiling: Tiling, view: View) -> Any:
        stride = view.item_strides[self._leaf.axis]
        if stride == 1:
            return Constant(1)
        return Number(stride, multiple=1 if stride % tiling.vector else tiling.vector)

    def _job(
        self,
        level: int,
        owners: View | None,
        results: Sequence[View],
        are_long: bool,
        warps: int | None = None,
    ) -> tuple[Tiling, kernels.Job]:
        """With a position for each of the `owners`, or else for each segment."""
        axis, segments, out = self._leaf.axis, self._segments, self._ending.out
        shape, lines = (owners or out).shape, [view for view in segments if view]
        x, slots = None if level else self._x, self._slots if owners else None
        walked = [view for view in (x, slots, *results) if view]
        is_narrow, number = _is_narrow(self._leaf), counting_strides(shape, [axis])
        lanes = (tuning.MANY_LANES if are_long else tuning.FEW_LANES) if is_narrow else 1
        has_rows = not is_narrow and (not x or (x.item_strides[-1] == 1 and not x.immediate))
        gathers_rows = x and has_rows and segments.indices
        tiling = Tiling(
            shape,
            [*(view.along(axis, shape[axis]) for view in walked), *([owners] if owners else [])],
            [number, *(lined_up(view, shape).item_strides for view in lines)],
            TileOptions(
                scalar=tuning.SEGMENTS if is_narrow else _tile_for_rows(self._x, are_long),
                vector=tuning.VECTOR_SLOTS if level else tuning.VECTOR_SEGMENTS,
                warps=warps,
                vectors=has_rows,
                flat=True,
                lanes=lanes,
                band=_band(self._x, axis, self._levels[0]) if gathers_rows else 0,
            ),
            steps=[view.item_strides[axis] for view in walked if view.item_strides[-1] == 1],
            reaches=self._reaches,
        )

        def line(view: View | None) -> Any:
            return tiling.line(lined_up(view, shape), view.item_strides[-1]) if view else ()

        entries: Any = ()
        if x:
            where = segments.where
            entries = kernels.Entries(
                tiling.operand(x.along(axis, shape[axis])),
                self._step(tiling, x),
                x.shape[axis],
                line(segments.indices),
                line(segments.order),
                tiling.flags(lined_up(where, shape)) if where else (),
                where.item_strides[-1] if where else 0,
                HAS_WHERE=where is not None,
            )
        part = part_of(self._leaf.x.dtype)
        waits = level > 0 if tiling.vector > 1 else are_long and not is_narrow
        unroll = tuning.WAITING_SEGMENT_UNROLL if waits else tuning.SEGMENT_UNROLL
        return tiling, kernels.Job(
            tiling.space(),
            tiling.strides(number),
            tiling.operand(owners) if owners else (),
            kernels.Segments(
                line(segments.offsets), segments.offsets.shape[-1] - 1, self._levels[0], self._bits
            ),
            entries,
            self._slots_argument(tiling, slots) if slots else (),
            kernels.Fold(
                self._form.codec,
                Number(_neutral(self._leaf, part), word_type(part.itemsize)),
                self._second,
                Constant(lanes),
                Constant(unroll),
            ),
        )

    def _slots_argument(self, tiling: Tiling, slots: View) -> kernels.Slots:
        firsts, seconds = tiling.operand(slots.along(self._leaf.axis, 1), self._form.type), ()
        if self._seconds is not None:
            kind = ("i64" if tiling.wide else "i32") if self._leaf.is_arg else self._form.type
            seconds = firsts._replace(base=pointer(self._seconds, kind, ALIGNMENT))  # type: ignore[assignment]
        return kernels.Slots(firsts, seconds, self._step(tiling, slots))
