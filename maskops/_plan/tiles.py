"""State a launch's tiles, and its strided operands, as a kernel's arguments."""

import math
from typing import Any

from maskops._core.shapes import Strides
from maskops._core.view import View
from maskops._kernels import search, tiles
from maskops._plan.expressions import base_of
from maskops._plan.formats import conversion_of, stored_size
from maskops._plan.launch import (
    Constant,
    Number,
    bit_unit,
    extent,
    extents,
    integers,
    launch,
    pointer,
    word_type,
)
from maskops._plan.tile_shape import TileShape
from maskops._program.lazy import formula_under
from maskops._program.trace import Trace
from maskops._symbolic.integers import are_known_equal


class Tiling(TileShape):
    """A launch's tiles, with methods that state its operands."""

    def strides(self, strides: Strides, *, addresses: bool = False) -> tiles.Strides:
        """State strides. `addresses`: they are an array's, which the vector width divides."""
        column = self.column_stride(strides)
        multiple = self.vector if addresses and column == 1 else 1
        rows = []
        for coordinate, (_, axis, scale) in enumerate(self._row_axes):
            stride = strides[axis]
            if axis in (self._cross_axis, self._column_axis) and stride == 1:
                leads = addresses and self._options.leads and axis == self._cross_axis
                rows.append(tiles.RowStride(Constant(coordinate), Constant(scale), leads))
            elif stride:
                step = Number(stride * scale, multiple=multiple)
                rows.append(tiles.RowStride(Constant(coordinate), step))
        return tiles.Strides(
            tuple(rows), (Constant(1) if column == 1 else column,) if column else ()
        )

    def operand(
        self, view: View, item_type: str | None = None, *, is_read_whole: bool = False
    ) -> tiles.Operand:
        """State an array. `is_read_whole`: the kernel skips none of its items."""
        itemsize = stored_size(view)
        item_type = item_type or word_type(itemsize)
        if view.immediate:
            return tiles.Operand(Number(view.address, item_type), (), ())
        strides = view.item_strides
        vector = self.vector if self.column_stride(strides) == 1 else 1
        base = base_of(view, item_type, self.wide, vector, is_read_whole=is_read_whole)
        return tiles.Operand(base, self.strides(strides, addresses=True), conversion_of(view))

    def flags(self, mask: View, *, is_read_whole: bool = False) -> tiles.Flags:
        formula = formula_under(mask)
        if formula and formula.table and are_known_equal(mask.address, formula.out.address):
            mask = formula.table.with_axes(mask.shape, mask.strides)
        if not mask.packed:
            items = self.operand(mask, is_read_whole=is_read_whole)
            return tiles.Flags(items.base, items.strides, Constant(0), Constant(0))
        unit, shift = bit_unit(mask)
        strides = self.strides(mask.strides, addresses=True)
        return tiles.Flags(
            pointer(mask.address, unit), strides, mask.first_bit or Constant(0), shift
        )

    def line(self, view: View, step: int) -> search.Line:
        """State lines of integers, of which `view` holds the first items, in the space's shape."""
        stride = Constant(1) if step == 1 else step
        return search.Line(integers(view), self.strides(view.item_strides), stride)

    def launch(
        self, trace: Trace, kernel: Any, /, *, first: int = 0, grid: int | None = None, **named: Any
    ) -> None:
        """Launch a kernel that takes this tiling as `space`, from tile `first` on."""
        grid = self.count - first if grid is None else grid
        space = self.space(first)
        launch(trace, kernel, grid=grid, warps=self.warps, wide=self.wide, space=space, **named)

    def space(self, first_tile: int = 0) -> tiles.Space:
        slab_shape, row_shape, row_tiles, column_tiles = self._grid()
        has_column_tiles, band_tiles = (
            bool(row_shape) and not self._is_flat,
            math.prod(slab_shape) * row_tiles,
        )
        # Transposing tiles share sectors with all their neighbours, so the short side goes first.
        banded = self._options.banded or (self.transposed and band_tiles < column_tiles)
        inner_tiles = band_tiles if banded else column_tiles
        columns = Number(self._columns, multiple=1 if self._is_ragged else self.vector)
        return tiles.Space(
            first_tile=first_tile,
            slab_extents=extents(slab_shape, self.wide) if slab_shape else None,
            row_extents=extents(row_shape, self.wide) if row_shape else None,
            row_tiles=extent(row_tiles, self.wide) if slab_shape else None,
            inner_tiles=extent(inner_tiles, self.wide) if has_column_tiles else None,
            rows=math.prod(row_shape) if row_shape else Constant(1),
            columns=Constant(self.vector) if self._is_flat else columns,
            COLUMNS=Constant(self.tile_columns),
            ROWS=Constant(self.tile_rows),
            ROWS_FIRST=banded and has_column_tiles,
            VECTOR=Constant(self.vector),
            RAGGED=self._is_ragged,
        )
