"""Choose the tiles and the vector width for strided operands.

Each tile shape is a kernel to compile and a program to trace, so there are few:

| Space | Tile |
| --- | --- |
| One axis | A stretch of it |
| An operand lies across the columns | Transposing, in one of five proportions |
| Very narrow rows | Two or four columns |
| Rows that the tuned tile fits | That tile |
| Any other rows | Flat: one vector wide, and a row is cut into as many as it takes |
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from maskops._core.shapes import Shape, Strides, merge_axes, span
from maskops._core.view import ALIGNMENT, View
from maskops._plan import tuning
from maskops._plan.formats import stored_size
from maskops._plan.launch import needs_wide_offsets
from maskops._symbolic.integers import ceil_div, minimum


class TileOptions(NamedTuple):
    """What a kernel asks of its tiles."""

    scalar: tuning.TileConfig | None = None  # for accesses without vectors
    vector: tuning.TileConfig | None = None  # for those with vectors
    # Mark `RowStride.LEADS`. Atomics and select are a tenth slower with it: in the former, Triton
    # then passes the values through shared memory once more.
    leads: bool = True
    warps: int | None = None  # overrides the tuned number, for a kernel that has two tilings
    vectors: bool = True
    ragged: bool = False  # the kernel uses `visit_own_tile`, so vectors need not fit the space
    transposes: bool = True  # where an operand lies across the columns, through shared memory
    long_rows: bool = False  # each row has a cost of its own, so a tile should hold one
    flat: bool = False  # fewer kinds of tile, where the others gain little
    columns: int = 0  # this many in each tile that has rows, for a kernel that needs them whole
    banded: bool = False  # visit all rows for one tile's columns before the next ones
    lanes: int = 0  # threads that the kernel gives each position of a tile, which is then flat
    band: int = 0  # flat tiles visit all rows for this many columns at a time, if they divide a row


class _RowAxis(NamedTuple):
    extent: int
    axis: int  # of the space; it has this axis's strides,
    scale: int = 1  # times this


class TileShape:
    """The tiles of one launch. Columns run along the last axis of `order`.

    Accesses are vectorised for all operands at one width or for none. With mixed widths, Triton
    would pass the data through shared memory between the load and the store.
    """

    def __init__(
        self,
        shape: Shape,
        arrays: Sequence[View],
        counters: Sequence[Strides] = (),
        options: TileOptions = TileOptions(),  # noqa: B008
        *,
        order: Sequence[int] | None = None,
        steps: Sequence[int] = (),
        reaches: Sequence[int] = (),
    ) -> None:
        """Choose tiles for `arrays`, the operands, which all have the space's shape.

        `counters` are the strides of whatever else the kernel computes from coordinates.
        `steps` are further terms of the offsets, which the vector width must divide.
        `reaches` are the largest offsets that the kernel forms beyond the operands'.
        """
        stored = [array for array in arrays if not array.immediate]
        walks = [*(array.item_strides for array in stored), *counters]
        self.wide = needs_wide_offsets(math.prod(shape), *reaches, *(span(shape, s) for s in walks))
        self._options = options

        merged, axes = merge_axes(shape, walks, order)
        self._column_axis = axes[-1] if axes else None
        self._columns = merged[-1] if axes else 1
        self._row_axes = [*map(_RowAxis, merged[:-1], axes[:-1])]

        transposes = options.transposes and not options.lanes
        self._cross_axis = self._find_cross_axis(stored) if transposes else None
        self.transposed = self._cross_axis is not None
        self._row_axes.sort(key=lambda row: row.axis == self._cross_axis)
        self._is_ragged = options.ragged and len(axes) == 1
        has_vectors = options.vectors and not self.transposed
        self.vector = self._vector_width(stored, steps) if has_vectors else 1
        self._is_ragged &= self.vector > 1
        self._is_flat, self._slab_axes, self.bands = False, 0, 1
        self._choose_tile()

    def column_stride(self, strides: Strides) -> int:
        return 0 if self._column_axis is None else strides[self._column_axis]

    def runs_in_order(self, strides: Strides) -> bool:
        """Tell whether the offsets count up from zero, through one tile after another."""
        return not self._row_axes and self.column_stride(strides) == 1

    @property
    def count(self) -> int:
        """The number of tiles."""
        slab_shape, _, row_tiles, column_tiles = self._grid()
        return math.prod(slab_shape) * row_tiles * column_tiles

    def span_in_tile(self, strides: Strides) -> int:
        """Bound the distance between the offsets of two positions in one tile."""
        total = abs(self.column_stride(strides)) * (minimum(self._columns, self.tile_columns) - 1)
        rows, axes = self.tile_rows, self._row_axes[self._slab_axes :]
        for length, axis, scale in axes[:0:-1]:  # a tile may wrap around each of these
            total += abs(strides[axis]) * scale * (length - 1)
            rows = ceil_div(rows - 1, length) + 1
        for length, axis, scale in axes[:1]:
            total += abs(strides[axis]) * scale * (minimum(length, rows) - 1)
        return total

    def _grid(self) -> tuple[list[int], list[int], int, int]:
        shape = [row.extent for row in self._row_axes]
        slab_shape, row_shape = shape[: self._slab_axes], shape[self._slab_axes :]
        row_tiles = ceil_div(math.prod(row_shape), self.tile_rows)
        return slab_shape, row_shape, row_tiles, ceil_div(self._columns, self.tile_columns)

    def _find_cross_axis(self, arrays: Sequence[View]) -> int | None:
        """Find the contiguous axis of the first array that is scattered along the columns."""
        for strides in (array.item_strides for array in arrays if self._row_axes):
            if abs(self.column_stride(strides)) > 1:
                for row in self._row_axes:
                    if strides[row.axis] == 1:
                        return row.axis
        return None

    def _vector_width(self, arrays: Sequence[View], steps: Sequence[int]) -> int:
        contiguous = [array for array in arrays if self.column_stride(array.item_strides) == 1]
        widths = (max(array.dtype.itemsize, stored_size(array)) for array in contiguous)
        width = ALIGNMENT // max(widths, default=ALIGNMENT)
        counts = [*([] if self._is_ragged else [self._columns]), *steps]
        counts += [array.item_strides[row.axis] for array in contiguous for row in self._row_axes]
        fits = all(count % width == 0 for count in counts) and all(
            array.address % (width * stored_size(array)) == 0 for array in contiguous
        )
        return width if fits else 1

    def _choose_tile(self) -> None:
        options = self._options
        if self.vector > 1:
            config = options.vector or tuning.VECTOR_TILE
        elif self.transposed:
            config = tuning.TRANSPOSED_TILE
        else:
            has_rows = self._row_axes and not (options.flat or options.warps)
            config = options.scalar or (tuning.ROW_TILE if has_rows else tuning.SCALAR_TILE)
        per_thread, self.warps = config.per_thread, options.warps or config.warps
        if self.vector > 1 and not options.vector:  # as many items as scalars would get, at least
            per_thread = max(per_thread, tuning.SCALAR_TILE.per_thread // self.vector)
        items = tuning.TileConfig(self.warps, per_thread).items * self.vector

        if options.lanes:
            columns, items = self._flatten(), items // options.lanes
        elif not self._row_axes:
            columns = items
        elif self.transposed:
            columns = self._transposing_columns(items)
        elif options.columns:
            columns = max(options.columns, self.vector)
        elif self.vector == 1 and not options.flat and self._columns <= tuning.NARROW_COLUMNS:
            columns = 2 if self._columns == 2 else tuning.NARROW_COLUMNS
        else:
            columns = items if options.long_rows else items // per_thread
            if options.flat or not self._fits(columns, items // columns):
                columns = self._flatten()
                if not options.flat:
                    items = items // per_thread * min(per_thread, tuning.FLAT_PER_THREAD)
        self.tile_columns, self.tile_rows = columns, items // columns

        # One row axis saves dividing each row, if the tiles that overhang its end waste little.
        if len(self._row_axes) > 1 and not self._is_flat:
            length = self._row_axes[-1].extent
            if _wastes_little(length, ceil_div(length, self.tile_rows) * self.tile_rows):
                self._slab_axes = len(self._row_axes) - 1

    def _flatten(self) -> int:
        """Cut each row into rows of one vector. Returns their width."""
        if self._column_axis is not None:
            columns, band = self._columns, self._options.band
            if band and columns % band == 0:
                self.bands, columns = columns // band, band
                self._row_axes.insert(0, _RowAxis(self.bands, self._column_axis, band))
            self._row_axes.append(_RowAxis(columns // self.vector, self._column_axis, self.vector))
        self._columns, self._is_flat = self.vector, True
        return self.vector

    def _fits(self, columns: int, rows: int) -> bool:
        all_rows = math.prod(row.extent for row in self._row_axes)
        covered = ceil_div(self._columns, columns) * columns * ceil_div(all_rows, rows) * rows
        return _wastes_little(self._columns * all_rows, covered)

    def _transposing_columns(self, items: int) -> int:
        for side, up_to in tuning.TRANSPOSED_SHORT_SIDES:
            if self._columns <= up_to:
                return side
        # A tile's rows continue into any other axes, so with those a short one wastes nothing.
        for side, up_to in tuning.TRANSPOSED_SHORT_SIDES:
            is_filled = len(self._row_axes) == 1 or self._columns >= items // side
            if is_filled and self._row_axes[-1].extent <= up_to:
                return items // side
        return items // tuning.TRANSPOSED_ROWS


def _wastes_little(used: int, covered: int) -> bool:
    return 4 * covered <= 5 * used
