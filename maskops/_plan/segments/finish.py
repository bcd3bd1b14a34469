"""State a reduction's last steps as an argument. See `_kernels.finish`."""

from collections.abc import Callable

from maskops._core.dtypes import COMPLEX
from maskops._core.group_plan import Reduction
from maskops._core.view import View
from maskops._kernels import finish as kernels
from maskops._kernels.tiles import Operand
from maskops._plan.codecs import accumulation
from maskops._plan.offsets import as_words
from maskops._plan.staging import in_memory
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling
from maskops._program.trace import Trace


class Ending:
    """Its views are in words. With `pairs`, one position stands for both halves of an item."""

    def __init__(self, trace: Trace, leaf: Reduction, pairs: bool = False) -> None:
        self._leaf, self._halves, self._pairs = leaf, leaf.out.dtype in COMPLEX, pairs
        self.out = self.words(leaf.out)
        self._fill_value, self._start = (
            view and self.words(in_memory(trace, view) if self._halves else view)
            for view in (leaf.fill_value, leaf.start)
        )
        self._counts = leaf.counts and leaf.counts.broadcast(self.out.shape, 0)
        self.arrays = [*filter(None, (self.out, self._start, self._fill_value, self._counts))]

    def words(self, view: View) -> View:
        words = as_words(view, self._halves)
        return words.with_axes(view.shape, view.strides) if self._pairs else words

    def argument(self, operand: Callable[[View], Operand]) -> kernels.Finish:
        leaf = self._leaf
        return kernels.Finish(
            operand(self._counts) if self._counts else (),
            operand(self._fill_value) if self._fill_value else (),
            operand(self._start) if self._start else (),
            operand(self.out),
            accumulation(leaf.out.dtype, leaf.kind).codec,
            MEAN=leaf.op == "mean",
        )


def finish(trace: Trace, leaf: Reduction, totals: View) -> None:
    """`totals` may be the result itself."""
    ending = Ending(trace, leaf)
    totals, options = ending.words(totals), TileOptions(vectors=False, flat=True)
    tiling = Tiling(totals.shape, [*ending.arrays, totals], options=options)
    tiling.launch(
        trace, kernels.finish, totals=tiling.operand(totals), ending=ending.argument(tiling.operand)
    )
