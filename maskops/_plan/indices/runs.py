"""Reduce into an accumulator by sorting, without atomics. See `_kernels.runs`."""

from typing import NamedTuple

from maskops._core.access import Access
from maskops._core.dtypes import COMPLEX
from maskops._core.shapes import Shape, Strides, span
from maskops._core.view import View
from maskops._kernels import runs as kernels
from maskops._plan import tuning
from maskops._plan.codecs import Accumulation
from maskops._plan.indices.sharing import IndexWork
from maskops._plan.indices.sorting import sorted_updates
from maskops._plan.launch import Constant, integers, pointer
from maskops._plan.offsets import as_words, row_major_walk
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum, minimum


class _Rows(NamedTuple):
    """Numbered rows: where each lies, in items, and the first of them."""

    shape: Shape
    strides: Strides
    row: View

    @property
    def reach(self) -> int:
        return span(self.shape, self.strides) + span(self.row.shape, self.row.item_strides)


def reduce_sorted(
    trace: Trace, work: IndexWork, access: Access, form: Accumulation, accumulator: View
) -> None:
    halves = accumulator.dtype in COMPLEX
    is_complex_product = halves and form.codec.OPERATION == "multiply"
    window, steps = access.plan.window(as_words(accumulator, halves))
    values = as_words(access.values, halves)
    row_axes = (*access.row_axes, *range(len(access.plan.shape), len(window.shape)))
    target_strides = (*steps, *window.permuted(access.keyed_window_axes).item_strides)
    sums = _Rows(access.target_shape, target_strides, window.permuted(row_axes))
    by_update = values.permuted(access.keyed)
    source = _Rows(by_update.shape, by_update.item_strides, values.permuted(row_axes))
    # One lane takes both halves of a complex product, so their axis is left out.
    row_shape = sums.row.shape[: len(row_axes) - is_complex_product]
    # Long runs where rows are many or wide keep the carries within their budget.
    most_runs = maximum(maximum(tuning.CARRY_WORDS, access.updates) // sums.row.size, 1)

    targets, numbers = map(integers, work.once(sorted_updates, trace, work.check, access))
    length, is_first = access.updates, True
    while True:
        least = tuning.SHORT_RUN_LENGTH if length >= tuning.SHORT_RUNS_FROM else tuning.RUN_LENGTH
        run_length = maximum(least, ceil_div(length, most_runs))
        is_last = length <= run_length
        runs = 1 if is_last else ceil_div(length, run_length)
        carry_targets = pointer(0 if is_last else trace.scratch(runs * 8), "i64")
        address = 0 if is_last else trace.scratch(runs * sums.row.nbytes)
        carry = View.dense(address, sums.row.shape, sums.row.dtype, trace.device)

        shape = (runs, *row_shape)
        arrays = [
            row.with_axes(shape, (run_stride, *row.strides[: len(row_shape)]))
            for row, run_stride in ((sums.row, 0), (source.row, 0), (carry, carry.nbytes))
        ]
        run_number = (1, *[0] * len(row_shape))
        options = TileOptions(scalar=tuning.RUNS, vectors=False, flat=True)
        reaches = [access.targets, 2 * access.updates, source.reach, sums.reach]
        tiling = Tiling(shape, arrays, [run_number], options, reaches=reaches)
        tiling.launch(
            trace,
            kernels.reduce_runs,
            run_number=tiling.strides(run_number),
            run_length=minimum(run_length, length),
            length=length,
            targets=targets,
            numbers=numbers if is_first else None,
            values=_argument(tiling, source, arrays[1], None if is_first else form.type),
            sums=_argument(tiling, sums, arrays[0], form.type),
            carry_targets=carry_targets,
            carries=() if is_last else tiling.operand(arrays[2], form.type),
            codec=form.codec,
            COMPLEX=is_complex_product,
            # A transposing tile gives each thread many items already, and more would spill.
            UNROLL=Constant(1 if tiling.transposed else tuning.RUN_UNROLL),
        )
        if is_last:
            return
        source, targets, length = _Rows((runs,), (carry.size,), carry), carry_targets, runs
        is_first = False


def _argument(tiling: Tiling, rows: _Rows, within: View, item_type: str | None) -> kernels.Rows:
    walk = row_major_walk(rows.shape, rows.strides, tiling.wide)
    return kernels.Rows(tiling.operand(within, item_type), *walk)
