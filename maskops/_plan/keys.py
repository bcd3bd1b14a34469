"""State an access's indices as a kernel argument."""

from collections.abc import Sequence

from maskops._core.access import Access
from maskops._core.shapes import Shape, Strides, span
from maskops._core.view import View
from maskops._kernels import keys as kernels
from maskops._kernels.report import Report
from maskops._plan import tuning
from maskops._plan.launch import Number, integer_type
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiles import Tiling
from maskops._symbolic.integers import maximum


class KeyedTiling(Tiling):
    """Tiles for a kernel that takes a `key`.

    `shape` is the indexed shape, perhaps cut down to the keyed axes or with an axis of words added.
    The key yields the sum of each index times its step. That is an offset in `indexed`, if given.
    """

    def __init__(
        self,
        access: Access,
        shape: Shape,
        steps: Sequence[int],
        indexed: View | None = None,
        arrays: Sequence[View] = (),
        counters: Sequence[Strides] = (),
        options: TileOptions = TileOptions(),  # noqa: B008
        *,
        order: Shape | None = None,
        reach: int = 0,
    ) -> None:
        self._plan, self._steps = access.plan, steps
        indices = access.plan.indices
        self._positions = [_over(index.positions, shape) for index in indices]
        self._where = [_over(mask, shape) for mask in access.where]
        reach += sum(abs(step) * index.size for step, index in zip(steps, indices, strict=True))
        reach += span(shape, indexed.item_strides) if indexed else 0
        self._pick, picking = access.pick, []
        if pick := access.pick:
            picking, steps = [_over(pick.positions, shape)], [*steps, pick.step]
            first_row = span(access.values.shape, access.values.item_strides)
            reach = maximum(reach, pick.rows * maximum(abs(pick.step), 1) + first_row)
        self._deciding = [*self._positions, *self._where, *picking]
        options = options._replace(
            scalar=options.scalar or tuning.INDEX_TILE,
            vectors=options.vectors and indexed is not None and 1 in indexed.item_strides,
        )
        super().__init__(
            shape,
            [*([indexed] if indexed else []), *arrays, *self._deciding],
            counters,
            options,
            order=order,
            steps=steps,
            reaches=[*(index.size for index in indices), reach],
        )

    def varies_along_columns(self) -> bool:
        """Tell whether an index, a mask or a pick differs between the columns of a tile."""
        return any(self.column_stride(view.strides) for view in self._deciding)

    def key(self, *, report: Report | None = None, error_flag: Number | None = None) -> kernels.Key:
        """State the key. With either argument, the kernel tells the host of a bad index."""
        parts = zip(self._positions, self._plan.indices, self._steps, strict=True)
        return kernels.Key(
            indices=tuple(self._index(view, index.size, step) for view, index, step in parts),
            where=tuple(self.flags(mask, is_read_whole=True) for mask in self._where),
            pick=self._index(self._deciding[-1], *self._pick[1:]) if self._pick else (),
            report=report or (),
            error_flag=error_flag,
            WRAP=self._plan.bounds.wrap,
            MODE="drop" if self._plan.bounds.mode == "raise" else self._plan.bounds.mode,
        )

    def _index(self, positions: View, size: int, step: int) -> kernels.IndexArray:
        operand = self.operand(positions, integer_type(positions.dtype), is_read_whole=True)
        return kernels.IndexArray(operand, size, Number(step, multiple=self.vector))


def target_tiling(
    access: Access,
    counters: Sequence[Strides] = (),
    arrays: Sequence[View] = (),
    options: TileOptions = TileOptions(),  # noqa: B008
) -> KeyedTiling:
    """Choose tiles over the updates, whose key yields targets less `access.target_base`."""
    shape, counters = access.keyed_shape, [access.target_base, *counters]
    steps, options = access.target_steps, options._replace(flat=True)
    return KeyedTiling(access, shape, steps, None, arrays, counters, options, reach=access.targets)


def memory_order(array: View, window: View, steps: Sequence[int]) -> Shape | None:
    """List the axes of a permuted array's window, from slowest to fastest in memory.

    Lanes then run along its sectors. An axis of the indices counts as their shortest step.
    """
    if array.permutation is None:
        return None
    shortest = min(map(abs, steps), default=0)
    strides = tuple(stride or shortest for stride in window.item_strides)
    return window.with_axes(window.shape, strides).order


def _over(view: View, shape: Shape) -> View:
    return view.with_axes(shape, (*view.strides, 0)[: len(shape)])
