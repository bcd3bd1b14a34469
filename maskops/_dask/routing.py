"""Cut a row of chunks anew, at edges that only the data decide.

A graph is fixed before any count is known, so any chunk may turn out to need any other. To make
each depend on all would put the whole array in one task. Instead the items pass through rounds of
tasks with `FAN_IN` inputs each, as in a butterfly network: first into *cells* of one width, and
from there to their chunks. Since neighbouring cells take different paths, no task's result is much
larger than a chunk, however the lengths are skewed.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, cast

from dask.task_spec import TaskRef

from maskops._core.shapes import Shape
from maskops._dask.graph import FAN_IN, Graph, Length, library

# Parts of chunks, each with its start in the row. There is always one, though it may have no items,
# to show the other axes, the dtype and the kind of array.
Pieces = list[tuple[int, Any]]


class Row(NamedTuple):
    blocks: Sequence[TaskRef]
    edges: Sequence[Length]
    axis: int


def recut(graph: Graph, row: Row, edges: Sequence[Length]) -> list[TaskRef]:
    """Collect the pieces between each two of `edges`. Those past the row's end are short."""
    if len(row.blocks) == 1:
        cells = [graph.add(_whole, row.blocks[0], 0)]
    elif isinstance(row.edges[-1], int):
        cells = _known_cells(graph, row)
    else:
        count = len(edges) - 1
        cells = to_cells(graph, row, graph.apply(_width, edges[-1], count), count)
    return _from_cells(graph, cells, edges, row.axis)


def to_cells(graph: Graph, row: Row, width: Length, count: int) -> list[TaskRef]:
    """Collect the pieces of the first `count` cells.

    A task serves `span` neighbouring chunks, and keeps one in `span` of their cells.
    """
    starts = zip(row.blocks, row.edges, strict=False)
    groups = [[graph.add(_split, *start, row.axis, width, count)] for start in starts]
    span = 1
    while len(groups) > 1 or span < count:
        merged = [groups[i : i + FAN_IN] for i in range(0, len(groups), FAN_IN)]
        last, span = span, span * FAN_IN
        groups = [
            [
                graph.add(_pick, row.axis, width, span, turn, *(g[turn % last] for g in sources))
                for turn in range(min(span, count))
            ]
            for sources in merged
        ]
    return groups[0]


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _known_cells(graph: Graph, row: Row) -> list[TaskRef]:
    edges = cast(Sequence[int], row.edges)
    width = max(1, *(end - start for start, end in pairwise(edges)))
    wholes = [graph.add(_whole, *start) for start in zip(row.blocks, edges, strict=False)]
    cells = []
    for start in range(0, edges[-1], width):
        sources = wholes[bisect_right(edges, start) - 1 : bisect_left(edges, start + width)]
        cells.append(graph.add(clip, row.axis, start, start + width, *sources))
    return cells or wholes[:1]


def _from_cells(
    graph: Graph, cells: list[TaskRef], edges: Sequence[Length], axis: int
) -> list[TaskRef]:
    """Collect the cells' pieces between each two of `edges`: the reverse of `to_cells`."""
    count, span = len(edges) - 1, FAN_IN
    while span < len(cells):
        span *= FAN_IN
    groups = [cells] * -(-count // span)
    while span > 1:
        last, span = span, span // FAN_IN
        groups = [
            [
                graph.add(
                    clip,
                    axis,
                    edges[first],
                    edges[min(first + span, count)],
                    *groups[first // last][turn::span],
                )
                for turn in range(min(span, len(cells)))
            ]
            for first in range(0, count, span)
        ]
    return [group[0] for group in groups]


# The rest runs in tasks.


def join(pieces: Pieces, axis: int) -> Any:
    parts = [part for _, part in sorted(pieces, key=lambda piece: piece[0])]
    return parts[0] if len(parts) == 1 else library(parts[0]).concatenate(parts, axis)


def _width(total: int, count: int) -> int:
    return max(1, -(-total // count))


def _whole(chunk: Any, start: int) -> Pieces:
    return [(start, chunk)]


def _split(chunk: Any, start: int, axis: int, width: int, count: int) -> Pieces:
    end = min(start + chunk.shape[axis], width * count)
    cells = range(start // width * width, end, width) if start < end else ()
    pieces = [_cut(start, chunk, axis, low, low + width) for low in cells]
    return pieces or _nothing(chunk, axis)


def _pick(axis: int, width: int, span: int, turn: int, *sources: Pieces) -> Pieces:
    kept = [(s, part) for s, part in chain(*sources) if s // width % span == turn]
    return [piece for piece in kept if piece[1].shape[axis]] or _nothing(sources[0][0][1], axis)


def clip(axis: int, low: int, high: int, *sources: Pieces) -> Pieces:
    """Keep what the pieces hold from `low` to before `high`."""
    kept = [
        _cut(start, part, axis, low, high)
        for start, part in chain(*sources)
        if max(low, start) < min(high, start + part.shape[axis])
    ]
    return kept or _nothing(sources[0][0][1], axis)


def _cut(start: int, part: Any, axis: int, low: int, high: int) -> tuple[int, Any]:
    """Cut a piece, as a copy: a view would keep all of the chunk in memory without Dask knowing."""
    if low <= start and start + part.shape[axis] <= high:
        return start, part
    low = max(low, start)
    return low, part[(*[slice(None)] * axis, slice(low - start, high - start))].copy()


def _nothing(part: Any, axis: int) -> Pieces:
    return [(0, library(part).empty(with_length(part.shape, axis, 0), part.dtype))]
