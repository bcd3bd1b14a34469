"""`masked_select` and `nonzero`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.array.core import normalize_chunks
from dask.array.utils import meta_from_array
from dask.task_spec import TaskRef

from maskops import functional
from maskops._core.dtypes import INT64, DType
from maskops._core.errors import RefusalError
from maskops._core.scalars import convert
from maskops._dask import hits, intake, routing
from maskops._dask.graph import Chunks, Graph, Length, is_known, library
from maskops._dask.grid import BlockId, Grid, Labelled, Labels
from maskops._ops.leaves import leaves_of


def select(
    dtypes: list[DType],
    x: Any,
    mask: Any,
    axis: Any,
    size: Any,
    fill_value: Any,
    batch_dims: Any,
    return_count: Any,
) -> list[Any]:
    axis, size = (None if given is None else int(given) for given in (axis, size))
    arrays = [intake.subject(given, name) for name, given in leaves_of(x, "x")]
    mask, batch_dims = intake.mask(mask), int(batch_dims)
    named = intake.for_leaves(x, None if size is None else fill_value, "fill_value")
    fills = [intake.values(v, name, a.dtype) for (name, v), a in zip(named, arrays, strict=True)]
    graph = Graph("masked_select", arrays, mask, axis, size, fills, batch_dims, bool(return_count))
    masked, flags, leaves = hits.lay(arrays, mask, axis, batch_dims)
    grid = Grid(graph, [flags, *leaves], masked, batch_dims)
    (flags, *leaves), results = grid.operands, []

    if batch_dims:
        for leaf, fill in zip(leaves, fills, strict=True):
            batches, own = masked[:batch_dims], hits.own_labels(leaf.labels)
            options = {"size": size, "fill_value": graph.block(fill), "batch_dims": batch_dims}
            blocks = [
                grid.call(functional.masked_select, block_id, leaf, flags, **options)
                for block_id in grid.block_ids(batches + own)
            ]
            chunks = [*grid.chunks(batches), (size,), *grid.chunks(own)]
            results.append(graph.array(blocks, chunks, leaf.array))
        return results + _batch_counts(grid, flags, batch_dims, arrays[0], return_count)

    listing = _HitAxis(grid, mask, flags, masked, size, return_count)
    for leaf, fill in zip(leaves, fills, strict=True):

        def block(block_id: BlockId, leaf: Labelled = leaf) -> TaskRef:
            return grid.call(functional.masked_select, block_id, leaf, flags, axis=axis)

        own, first = hits.own_labels(leaf.labels), hits.first_axis(axis, leaf.array.ndim)
        blocks = listing.blocks(block, own, first, graph.block(fill))
        chunks = [*grid.chunks(own[:first]), listing.chunks, *grid.chunks(own[first:])]
        results.append(graph.array(blocks, chunks, leaf.array, mark=listing.mark))
    return results + listing.count(arrays[0])


def nonzero(
    dtypes: list[DType],
    x: Any,
    size: Any,
    fill_value: Any,
    as_tuple: Any,
    return_count: Any,
    batch_dims: Any,
    dtype: Any,
) -> list[Any]:
    x = intake.mask(x) if isinstance(x, functional.Mask) else intake.subject(x, "x")
    size, batch_dims, dtype = None if size is None else int(size), int(batch_dims), dtypes[0]
    x = x[..., None] if as_tuple and x.ndim == batch_dims else x
    rank, fills = x.ndim - batch_dims, []
    if size is not None and fill_value is not None:
        each = fill_value if isinstance(fill_value, tuple | list) else [fill_value] * rank
        fills = [intake.values(value, "fill_value", dtype) for value in each]
    graph = Graph("nonzero", x, size, fills, batch_dims, dtype.name, bool(return_count))
    masked: Labels = tuple(range(x.ndim))
    grid = Grid(graph, [Labelled(x, masked)], masked, batch_dims)
    (flags,) = grid.operands
    edges = {label: graph.edges(grid.lengths(label)) for label in masked[batch_dims:]}
    totals = [own[-1] for own in edges.values()]
    padding = graph.add(_coordinates, dtype, *(map(graph.block, fills) if fills else totals))

    if batch_dims:
        batches = masked[:batch_dims]
        blocks = [
            grid.call(_in_batches, block_id, flags, padding, size, batch_dims)
            for block_id in grid.block_ids(batches)
        ]
        found = graph.array(blocks, [*grid.chunks(batches), (size,), (rank,)], x, dtype)
        counts = _batch_counts(grid, flags, batch_dims, x, return_count)
    else:

        def block(block_id: BlockId) -> TaskRef:
            starts = [edges[label][block_id[label]] for label in masked]
            return grid.call(_locate, block_id, flags, dtype, *starts)

        listing = _HitAxis(grid, x, flags, masked, size, return_count)
        blocks = listing.blocks(block, (), 0, padding)
        found = graph.array(blocks, [listing.chunks, (rank,)], x, dtype, listing.mark)
        counts = listing.count(x)
    return ([found[..., axis] for axis in range(rank)] if as_tuple else [found]) + counts


class _HitAxis:
    """The axis that lists the hits: a chunk for each block of the mask, or even ones for `size`."""

    def __init__(
        self, grid: Grid, mask: Any, flags: Labelled, masked: Labels, size: int | None, counted: Any
    ) -> None:
        self._grid, self._size, self._counted = grid, size, bool(counted)
        self._block_ids = list(grid.block_ids(masked))
        self._edges = hits.hit_edges(grid, flags, masked) if counted or size is not None else []
        self.chunks: Chunks = (math.nan,) * len(self._block_ids)
        self.mark = hits.mark_of(grid, mask, masked) if size is None else ""
        if size is not None:
            items = math.prod(max(own) if is_known(own) else 1 for own in grid.chunks(masked))
            self._width = max(1, items, -(-size // len(self._block_ids)))
            (self.chunks,) = normalize_chunks(self._width, (size,))

    def blocks(
        self, select: Callable[[BlockId], TaskRef], own: Labels, axis: int, padding: Any
    ) -> list[TaskRef]:
        """Add a result's tasks, in row-major order. This axis stands at `axis` among `own`."""
        graph, found = self._grid.graph, {}
        for row_id in self._grid.block_ids(own):
            row, index = (
                [select(block_id | row_id) for block_id in self._block_ids],
                [*row_id.values()],
            )
            if self._size is not None:
                selected = routing.Row(row, self._edges, axis)
                cells = routing.to_cells(graph, selected, self._width, len(self.chunks))
                row = [
                    graph.add(_pad, cell, axis, i * self._width, self.chunks[i], padding)
                    for i, cell in enumerate(cells)
                ]
            found.update({(*index[:axis], i, *index[axis:]): task for i, task in enumerate(row)})
        return [found[index] for index in sorted(found)]

    def count(self, like: Any) -> list[Any]:
        if not self._counted:
            return []
        graph = self._grid.graph
        total: Length = self._edges[-1]
        return [graph.array([graph.add(_as_array, total, meta_from_array(like))], [], like, INT64)]


def _batch_counts(
    grid: Grid, mask: Labelled, batch_dims: int, like: Any, counted: Any
) -> list[Any]:
    if not counted:
        return []
    batches, meta = mask.labels[:batch_dims], meta_from_array(like)
    blocks = [grid.call(_count_rows, p, mask, batch_dims, meta) for p in grid.block_ids(batches)]
    return [grid.graph.array(blocks, grid.chunks(batches), like, INT64)]


# The rest runs in tasks.


def _locate(x: Any, dtype: DType, *starts: int) -> Any:
    _coordinates(dtype, *(start + n for start, n in zip(starts, x.shape, strict=True)))
    found = functional.nonzero(x if x.ndim else library(x).asarray(x), dtype=dtype)
    if any(starts):
        found += library(found).asarray(starts, dtype)
    return found


def _in_batches(x: Any, padding: Any, size: int, batch_dims: int) -> Any:
    fills = padding.tolist()
    return functional.nonzero(
        x, size=size, fill_value=fills, batch_dims=batch_dims, dtype=padding.dtype
    )


def _coordinates(dtype: DType, *numbers: Any) -> Any:
    try:
        return convert([n.item() if hasattr(n, "item") else n for n in numbers], dtype)
    except RefusalError as refusal:
        raise refusal.of_argument("the coordinate").for_function("nonzero") from None


def _pad(pieces: routing.Pieces, axis: int, start: int, length: int, padding: Any) -> Any:
    items = routing.join(routing.clip(axis, start, start + length, pieces), axis)
    if missing := length - items.shape[axis]:
        rest = library(items).empty(routing.with_length(items.shape, axis, missing), items.dtype)
        return routing.join([(0, items), (1, functional.masked_fill(rest, True, padding))], axis)
    return items


def _count_rows(mask: Any, batch_dims: int, like: Any) -> Any:
    counts = functional.nonzero(mask, size=0, batch_dims=batch_dims, return_count=True)[1]
    return _as_array(counts, like)


def _as_array(counts: Any, like: Any) -> Any:
    return library(like).asarray(counts, np.int64)
