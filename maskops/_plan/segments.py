"""Lower `Reduce`: reduce the segments that offsets give, in levels."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from maskops._core.dtypes import COMPLEX, is_float
from maskops._core.group_plan import Reduction, Segments, identity
from maskops._core.scalars import scalar_encoder
from maskops._core.shapes import Shape, counting_strides, is_contiguous, merge_axes, span
from maskops._core.view import ALIGNMENT, View
from maskops._kernels import segments as kernels
from maskops._kernels import tiles
from maskops._plan import sorted_weights, tuning
from maskops._plan.codecs import Accumulation, accumulation
from maskops._plan.fill import in_memory
from maskops._plan.finish import Output, for_real_items
from maskops._plan.launch import (
    Constant,
    Number,
    extent,
    extents,
    in_groups,
    launch,
    pointer,
    real_parts,
    word_type,
)
from maskops._plan.search import find_owners, lined_up
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiles import Tiling
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum, minimum

_MOST_BLOCK_BITS = 30  # the kernels take a block's length in 32 bits


class _Leaf(NamedTuple):
    """One array to reduce, of real items."""

    x: View
    axis: int
    output: Output  # its arrays have one axis of segments at `axis`, or several axes of targets
    second: str = ""  # what goes with each total; see `_kernels.segments`
    targets: View | None = None  # each segment's, if that is not its number
    walk: View | None = None  # the entries, row-major, where one stride of x cannot walk them
    weights: View | None = None

    @property
    def form(self) -> Accumulation:
        return accumulation(self.x.dtype, self.output.operator)


def reduce(
    trace: Trace, segments: Segments, reductions: Sequence[Reduction], outs: Sequence[View]
) -> None:
    if sorted_weights.pay(segments, reductions):
        segments, reductions = sorted_weights.gather_first(trace, segments, reductions)
    leaves = []
    for (operator, is_arg, x, axis, _, epilogue, weights), out in zip(
        reductions, outs, strict=True
    ):
        second, weights = "position" if is_arg else "", weights and in_memory(trace, weights)
        if out.dtype in COMPLEX:
            as_real, second = (
                (real_parts, "imaginary") if operator == "multiply" else (View.parts, "")
            )
            x, out, epilogue = as_real(x), as_real(out), for_real_items(trace, epilogue, as_real)
            weights = weights and weights.broadcast((*weights.shape, 2), 0)
        leaves.append(_Leaf(x, axis, Output(out, operator, epilogue), second, weights=weights))
    _reduce(trace, segments, [leaf for leaf in leaves if leaf.output.out.size])


def reduce_onto(
    trace: Trace,
    segments: Segments,
    kind: str,
    values: View,
    axis: int,
    targets: View | None,
    start: View,
    out: View,
    walk: View | None,
) -> None:
    """Combine each segment's total with its target's row of `start`.

    `start` and `out` have the axes of the targets where the values have `axis`. Without `targets`,
    each segment's is its own number, and all of `out` is written.
    """
    second = "imaginary" if out.dtype in COMPLEX else ""
    if second:
        values, start, out = map(real_parts, (values, start, out))
        walk = walk and real_parts(walk)
    output = Output(out, kind, start=start)
    _reduce(trace, segments, [_Leaf(values, axis, output, second, targets, walk)])


def _reduce(trace: Trace, segments: Segments, leaves: Sequence[_Leaf]) -> None:
    if not leaves:
        return
    listed = segments.order or segments.indices
    entries = listed.shape[-1] if listed else leaves[0].x.shape[leaves[0].axis]
    # One size of block lets the leaves share the search.
    width = maximum(*(leaf.x.along(leaf.axis, 1).size for leaf in leaves))
    least = tuning.SEGMENT_BLOCK_BITS[not all(map(_is_narrow, leaves))]
    bits = maximum(least, (ceil_div(entries * width, tuning.PARTIAL_WORDS) - 1).bit_length())
    bits = minimum(bits, _MOST_BLOCK_BITS)
    levels = [entries]
    while levels[-1] > 1 << bits:
        levels.append(ceil_div(levels[-1], 1 << bits))
    owners = find_owners(trace, segments.offsets, levels[1], 1 << bits) if levels[1:] else None
    for together in in_groups(leaves, _can_join):
        _Levels(trace, segments, together, levels, bits).launch(owners)


def _can_join(leaf: _Leaf, others: Sequence[_Leaf]) -> bool:
    """Tell whether the same tiles suit one more leaf."""
    first = others[0]
    if len(others) >= tuning.LEAVES_PER_FOLD or (leaf.axis, leaf.x.shape) != (
        first.axis,
        first.x.shape,
    ):
        return False
    return (_is_narrow(leaf) and _is_narrow(first)) or (
        leaf.x.strides == first.x.strides and leaf.x.dtype.itemsize == first.x.dtype.itemsize
    )


def _is_narrow(leaf: _Leaf) -> bool:
    """Tell whether neighbouring lanes should read neighbouring entries, rather than one row."""
    x, axis = leaf.x, leaf.axis
    return math.prod(x.shape[axis + 1 :]) < tuning.NARROW_SEGMENT_ROW or x.item_strides[axis] == 1


def _neutral(leaf: _Leaf) -> int:
    """Give the bits of an entry that changes nothing. Adding 0.0 would change a start of -0.0."""
    output, dtype = leaf.output, leaf.x.dtype
    if output.start and output.operator == "add" and is_float(dtype):
        return scalar_encoder(dtype)(-0.0, "identity")
    return identity(output.operator, dtype).address


def _band(trace: Trace, x: View, axis: int, entries: int) -> int:
    """Count the columns of all rows to finish first, so that the L2 holds them; or 0 for all."""
    rows, row, cached = x.shape[axis], slice(axis + 1, None), tuning.cached_bytes(trace.device)
    pays = (
        rows * math.prod(x.shape[row]) * x.dtype.itemsize > cached
        and rows * tuning.LINE_BYTES <= tuning.BANDED_CACHES * cached
        and entries >= tuning.BANDED_READS * rows
        and is_contiguous(x.shape[row], x.item_strides[row])
    )
    return tuning.LINE_BYTES // x.dtype.itemsize if pays else 0


class _Partials(NamedTuple):
    """One leaf's partials of all levels."""

    firsts: View
    seconds: int | None  # their address


class _Levels:
    """The launches of some leaves. `levels` counts the entries, and then each level's partials."""

    def __init__(
        self,
        trace: Trace,
        segments: Segments,
        leaves: Sequence[_Leaf],
        levels: list[int],
        bits: int,
    ) -> None:
        self._trace, self._segments, self._leaves, self._leaf = trace, segments, leaves, leaves[0]
        self._levels, self._bits = levels, bits
        x, axis, out = self._leaf.x, self._leaf.axis, self._leaf.output.out
        self._shape = x.along(axis, segments.offsets.shape[-1] - 1).shape
        self._target_axes = range(axis, axis + 1 + len(out.shape) - len(x.shape))
        self._outputs = [view for leaf in leaves for view in leaf.output.arrays]
        walks = [view.strides for view in self._outputs]
        self._target_shape, self._stepped = merge_axes(out.shape, walks, self._target_axes)
        self._partials = [self._new_partials(leaf) for leaf in leaves if levels[1:]]
        self._inputs = [view for leaf in leaves for view in (leaf.x, leaf.weights) if view]
        # The same for all jobs, so that the two of one launch agree on the type of offsets.
        views = [*self._inputs, *self._outputs, *filter(None, segments)]
        views += [partials.firsts for partials in self._partials]
        self._reaches = [2 * levels[0], x.shape[axis], math.prod(self._shape), out.size]
        self._reaches += [span(view.shape, view.item_strides) + 1 for view in views]
        if walk := self._leaf.walk:
            self._reaches.append(
                span(walk.shape, walk.item_strides) + span(x.shape, x.item_strides)
            )

    def launch(self, owners: View | None) -> None:
        levels, count = self._levels, self._shape[self._leaf.axis]
        lanes = 1
        if _is_narrow(self._leaf):
            lanes = next(n for mean, n in tuning.SEGMENT_LANES if levels[0] >= mean * count)
        for level in range(len(levels)):
            long: Any = ()
            own = self._owners_on(level, owners) if level else None
            tiling, short = self._job(level, own, self._outputs, lanes)
            bands, long_tiles = tiling.bands, 0
            if levels[level + 1 :]:
                own = self._owners_on(level + 1, owners)
                most = tuning.SEGMENT_LANES[0][1] if _is_narrow(self._leaf) else 1
                long_tiling, long = self._job(level, own, (), most, tiling.warps)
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
                endings=tuple(
                    leaf.output.argument(partial(self._by_target, tiling)) for leaf in self._leaves
                ),
            )

    def _new_partials(self, leaf: _Leaf) -> _Partials:
        shape = leaf.x.along(leaf.axis, sum(self._levels[1:])).shape
        firsts = self._trace.temporary(shape, leaf.form.dtype)
        return _Partials(firsts, self._trace.scratch(8 * firsts.size) if leaf.second else None)

    def _owners_on(self, level: int, owners: View | None) -> View:
        """View the owners of a level's partials, in the shape of those."""
        assert owners is not None
        axis, count = self._leaf.axis, self._levels[level]
        lined = lined_up(owners, self._leaf.x.along(axis, count).shape)
        return lined.along(axis, count, owners.strides[-1] << (level - 1) * self._bits)

    def _first_row(self, view: View, shape: Shape) -> View:
        """View the row of an output's first target, over a job's space."""
        before, after = self._target_axes.start, self._target_axes.stop
        return view.with_axes(shape, (*view.strides[:before], 0, *view.strides[after:]))

    def _by_target(self, tiling: Tiling, view: View) -> tiles.Operand:
        """State an output, with its targets on the coordinates that the kernel appends."""
        operand = tiling.operand(self._first_row(view, self._shape))
        steps = [
            tiles.RowStride(Constant(coordinate), _step(tiling, view.item_strides[axis]))
            for coordinate, axis in enumerate(self._stepped, -len(self._stepped))
            if view.strides[axis]
        ]
        if not steps:
            return operand
        rows, column = operand.strides
        return operand._replace(strides=tiles.Strides((*rows, *steps), column))

    def _job(
        self,
        level: int,
        owners: View | None,
        outputs: Sequence[View],
        lanes: int,
        warps: int | None = None,
    ) -> tuple[Tiling, kernels.Job]:
        """State tiles with a position for each of the `owners`, or else for each segment."""
        leaf, segments, axis = self._leaf, self._segments, self._leaf.axis
        shape = owners.shape if owners else self._shape
        x, partials = None if level else leaf.x, self._partials if owners else []
        read = [*(self._inputs if x else []), *(own.firsts for own in partials)]
        walked = [(view.along(axis, shape[axis]), view, [axis]) for view in read]
        walked += [(self._first_row(view, shape), view, self._stepped) for view in outputs]  # type: ignore[misc]
        number = counting_strides(shape, [axis])
        has_rows = not _is_narrow(leaf) and (not x or (x.item_strides[-1] == 1 and not x.immediate))
        gathers_rows = x and has_rows and segments.indices
        tiling = Tiling(
            shape,
            [*(row for row, _, _ in walked), *([owners] if owners else [])],
            [number, *(lined_up(view, shape).item_strides for view in segments if view)],
            TileOptions(
                scalar=tuning.SEGMENTS_OF_LEAVES if self._leaves[1:] else tuning.SEGMENTS,
                vector=tuning.VECTOR_PARTIALS if level else tuning.VECTOR_SEGMENTS,
                warps=warps,
                vectors=has_rows,
                flat=True,
                lanes=lanes,
                band=_band(self._trace, leaf.x, axis, self._levels[0]) if gathers_rows else 0,
            ),
            steps=[
                view.item_strides[stepped]
                for row, view, axes in walked
                if row.item_strides[-1] == 1
                for stepped in axes
            ]
            + [*(leaf.walk.item_strides if x and leaf.walk else ())],
            reaches=self._reaches,
        )

        def line(view: View | None) -> Any:
            return tiling.line(lined_up(view, shape), view.item_strides[-1]) if view else ()

        entries: Any = ()
        if x:
            where = segments.where
            entries = kernels.Entries(
                x.shape[axis],
                line(segments.indices),
                line(segments.order),
                tiling.flags(lined_up(where, shape)) if where else (),
                where.item_strides[-1] if where else 0,
                HAS_WHERE=where is not None,
            )
        stated = (
            kernels.Leaf(
                _terms_argument(tiling, own, shape) if x else (),
                _partials_argument(tiling, own, partials[number]) if partials else (),
                kernels.Fold(
                    own.form.codec,
                    Number(_neutral(own), word_type(own.x.dtype.itemsize)),
                    own.second,
                ),
            )
            for number, own in enumerate(self._leaves)
        )
        return tiling, kernels.Job(
            tiling.space(),
            tiling.strides(number),
            tiling.operand(owners) if owners else (),
            kernels.Offsets(line(segments.offsets), self._shape[axis], self._levels[0], self._bits),
            entries,
            line(leaf.targets if outputs else None),
            extents(self._target_shape, tiling.wide) if outputs else (),
            tuple(stated),
            kernels.Loop(*map(Constant, (len(self._leaves), lanes, self._unroll(level, tiling)))),
        )

    def _unroll(self, level: int, tiling: Tiling) -> int:
        """Choose how many items a lane loads at a time. Several leaves share its registers."""
        alone = tuning.SEGMENT_UNROLL * (2 if level and tiling.vector > 1 else 1)
        return max(alone // len(self._leaves), min(alone, 2))


def _terms_argument(tiling: Tiling, leaf: _Leaf, shape: Shape) -> kernels.Terms:
    x, axis, weights = leaf.x, leaf.axis, leaf.weights
    walk, stated = leaf.walk or x.permuted((axis,)), ()
    if weights:
        one = Number(identity("multiply", weights.dtype).address, word_type(weights.dtype.itemsize))
        first = tiling.operand(weights.along(axis, shape[axis]))
        stated = kernels.Weights(first, _step(tiling, weights.item_strides[axis]), one)  # type: ignore[assignment]
    return kernels.Terms(
        tiling.operand(x.along(axis, shape[axis])),
        extents(walk.shape, tiling.wide),
        tuple(_step(tiling, stride) for stride in walk.item_strides),
        stated,
    )


def _partials_argument(tiling: Tiling, leaf: _Leaf, partials: _Partials) -> kernels.Partials:
    firsts, seconds = tiling.operand(partials.firsts.along(leaf.axis, 1), leaf.form.type), ()
    if partials.seconds is not None:
        positions = "i64" if tiling.wide else "i32"
        kind = positions if leaf.second == "position" else leaf.form.type
        seconds = firsts._replace(base=pointer(partials.seconds, kind, ALIGNMENT))  # type: ignore[assignment]
    return kernels.Partials(firsts, seconds, _step(tiling, partials.firsts.item_strides[leaf.axis]))


def _step(tiling: Tiling, stride: int) -> Any:
    if stride == 1:
        return Constant(1)
    return Number(stride, multiple=1 if stride % tiling.vector else tiling.vector)
