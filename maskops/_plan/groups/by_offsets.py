"""Reduce the segments that offsets give. See `_kernels.segments`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from maskops._core.dtypes import COMPLEX, part_of
from maskops._core.group_plan import Reduction, Segments, identity
from maskops._core.shapes import Shape, counting_strides, is_contiguous, span
from maskops._core.view import ALIGNMENT, View
from maskops._cuda.readback import Cell
from maskops._kernels import segments as kernels
from maskops._plan import tuning
from maskops._plan.groups.finish import Ending, finish
from maskops._plan.groups.totals import find_owners, lined_up
from maskops._plan.indices.codecs import accumulation
from maskops._plan.launch import (
    Constant,
    Number,
    integer_type,
    new_report,
    pointer,
    word_type,
)
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling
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


def _is_narrow(leaf: Reduction) -> bool:
    """Whether neighbouring lanes should read neighbouring entries, rather than one row."""
    x, axis = leaf.x, leaf.axis
    return math.prod(x.shape[axis + 1 :]) < tuning.NARROW_SEGMENT_ROW or x.item_strides[axis] == 1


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

    def launch(self, owners: View | None) -> None:
        axis, levels, out = self._leaf.axis, self._levels, self._ending.out
        gathers = self._segments.indices and not _is_narrow(self._leaf)
        for level, count in enumerate(levels[1:]):
            assert owners is not None
            shape = out.along(axis, count).shape
            own = lined_up(owners, shape).along(
                axis, count, owners.strides[-1] << level * self._bits
            )
            unroll = tuning.GATHERED_SLOT_UNROLL if gathers and not level else tuning.SEGMENT_UNROLL
            tiling, number, arguments = self._tile(shape, [own], tuning.MANY_LANES, unroll)
            tiling.launch(
                self._trace,
                kernels.reduce_to_slots,
                owners=tiling.operand(own),
                slot_number=number,
                level_bits=level * self._bits,
                first_read=sum(levels[1:level]),
                first_written=sum(levels[1 : level + 1]),
                **arguments | ({"entries": ()} if level else {}),
            )
        are_long = levels[0] >= tuning.MANY_LANES_FROM * out.shape[axis]
        lanes = tuning.MANY_LANES if are_long else tuning.FEW_LANES
        unroll = tuning.GATHERED_UNROLL if gathers else tuning.SEGMENT_UNROLL
        tiling, number, arguments = self._tile(out.shape, self._ending.arrays, lanes, unroll)
        ending = self._ending.argument(tiling)
        tiling.launch(
            self._trace, kernels.reduce_segments, segment_number=number, ending=ending, **arguments
        )

    def _tile(
        self, shape: Shape, arrays: list[View], lanes: int, unroll: int
    ) -> tuple[Tiling, Any, Any]:
        """The tiling, its strides for the number along the axis, and the kernels' arguments."""
        axis, segments, x, slots = self._leaf.axis, self._segments, self._x, self._slots
        lanes = lanes if _is_narrow(self._leaf) else 1
        number, lines = counting_strides(shape, [axis]), [view for view in segments if view]
        walked = [view for view in (x, slots) if view]
        has_rows = lanes == 1 and x.item_strides[-1] == 1 and not x.immediate
        band = _band(x, axis, self._levels[0]) if has_rows and segments.indices else 0
        tiling = Tiling(
            shape,
            [*(view.along(axis, shape[axis]) for view in walked), *arrays],
            [number, *(lined_up(view, shape).item_strides for view in lines)],
            TileOptions(
                scalar=tuning.SEGMENTS,
                vector=tuning.VECTOR_SEGMENTS,
                vectors=has_rows,
                flat=True,
                lanes=lanes,
                band=band,
            ),
            steps=[view.item_strides[axis] for view in walked],
            reaches=[
                2 * self._levels[0],
                x.shape[axis],
                *(span(view.shape, view.item_strides) for view in (*walked, *lines)),
            ],
        )

        def line(view: View | None) -> Any:
            return tiling.line(lined_up(view, shape), view.item_strides[-1]) if view else ()

        def step(view: View) -> Any:
            stride = view.item_strides[axis]
            return Constant(1) if stride == 1 else Number(stride, multiple=tiling.vector)

        where, part = segments.where, part_of(self._leaf.x.dtype)
        arguments = {
            "segments": kernels.Segments(
                line(segments.offsets), segments.offsets.shape[-1] - 1, self._levels[0], self._bits
            ),
            "entries": kernels.Entries(
                tiling.operand(x.along(axis, shape[axis])),
                step(x),
                x.shape[axis],
                line(segments.indices),
                line(segments.order),
                tiling.flags(lined_up(where, shape)) if where else (),
                where.item_strides[-1] if where else 0,
                HAS_WHERE=where is not None,
            ),
            "slots": (),
            "fold": kernels.Fold(
                self._form.codec,
                Number(identity(self._leaf.kind, part).address, word_type(part.itemsize)),
                self._second,
                Constant(lanes),
                Constant(unroll),
            ),
        }
        if slots:
            firsts, seconds = tiling.operand(slots.along(axis, shape[axis]), self._form.type), ()
            if self._seconds is not None:
                kind = ("i64" if tiling.wide else "i32") if self._leaf.is_arg else self._form.type
                seconds = firsts._replace(base=pointer(self._seconds, kind, ALIGNMENT))  # type: ignore[assignment]
            arguments["slots"] = kernels.Slots(firsts, seconds, step(slots))
        return tiling, tiling.strides(number), arguments
