"""Find the segment that owns a position, by binary search among the offsets."""

from maskops._core.shapes import span
from maskops._core.view import View
from maskops._kernels import search
from maskops._plan import tuning
from maskops._plan.launch import narrowest_index
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiles import Tiling
from maskops._program.trace import Trace


def find_owners(trace: Trace, offsets: View, count: int, spacing: int) -> View:
    """List along the last axis the segments of `count` positions that lie `spacing` apart."""
    shared, axis = offsets.without_repeats(), len(offsets.shape) - 1
    segments, step = offsets.shape[axis] - 1, offsets.item_strides[axis]
    ends = shared.along(axis, count)
    ends.address += offsets.strides[axis]
    owners = trace.temporary(ends.shape, narrowest_index(segments))
    position = (*[0] * axis, spacing)
    reach = span(offsets.shape, offsets.item_strides)
    options = TileOptions(scalar=tuning.SEARCH, vectors=False, lanes=1)
    tiling = Tiling(ends.shape, [owners, ends], [position], options, reaches=[reach, 2 * segments])
    tiling.launch(
        trace,
        search.find_owners,
        ends=tiling.line(ends, step),
        segments=segments,
        position=tiling.strides(position),
        out=tiling.operand(owners),
    )
    return owners.broadcast((*offsets.shape[:axis], count))


def lined_up(lines: View, shape: tuple[int, ...]) -> View:
    """View the first item along the last axis, over a space that starts with the other axes."""
    return lines.with_axes(lines.shape[:-1], lines.strides[:-1]).broadcast(shape, 0)
