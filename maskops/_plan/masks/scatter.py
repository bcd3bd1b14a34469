"""Scatter."""

from maskops._core.mask_plan import MaskPlan
from maskops._core.shapes import span
from maskops._core.view import View
from maskops._kernels import compact
from maskops._plan.masks.compact import CompactSide
from maskops._plan.offsets import as_words, is_row_major, row_major_walk
from maskops._plan.staging import in_memory
from maskops._program.trace import Trace
from maskops._symbolic.integers import minimum


def scatter(trace: Trace, table: View, plan: MaskPlan, source: View, out: View) -> None:
    x, out, source = as_words(plan.x), as_words(out), as_words(in_memory(trace, source))
    side = CompactSide.row_major(plan, out, source)
    whole_rows, strides = side.step > 1, source.item_strides
    if plan.flat:
        limit = minimum(source.size, out.size)
    else:
        # The source has x's other axes, so it is addressed by their coordinates and the rank.
        axis, zeros = plan.compact_axis, (0,) * len(out.shape)
        limit = minimum(source.shape[axis], table.size)
        within = source.strides[:axis] + zeros[axis : plan.last] + source.strides[axis + 1 :]
        side = side._replace(
            repeat=zeros, within=source.with_axes(out.shape, within), step=strides[axis]
        )

    reach = span(source.shape, strides)
    tiling, argument = side.tile(table, plan, [out, x], limit, reach, scatters=True)
    strided = plan.flat and not is_row_major(source)
    walk = row_major_walk(source.shape, strides, tiling.wide) if strided else (None, None)
    tiling.launch(
        trace,
        compact.scatter,
        x=tiling.operand(x),
        compact=argument,
        source_extents=walk[0],
        source_strides=walk[1],
        out=tiling.operand(out),
        SKIP_HITS=not tiling.transposed and whole_rows,
    )
