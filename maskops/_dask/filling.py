"""`masked_fill` and `masked_scatter`."""

import math
from typing import Any

from dask.task_spec import TaskRef

from maskops import functional
from maskops._core.dtypes import DType
from maskops._core.scalars import PYTHON_SCALARS
from maskops._dask import hits, intake, routing
from maskops._dask.graph import Graph, Length, is_known, library
from maskops._dask.grid import MEASURE, Grid, Labelled, Labels, broadcast
from maskops._ops.leaves import leaves_of
from maskops._ops.masks import pads_each


def fill(dtypes: list[DType], x: Any, mask: Any, value: Any, axis: Any) -> list[Any]:
    mask, axis, results = intake.mask(mask), None if axis is None else int(axis), []
    named = zip(leaves_of(x, "x"), intake.for_leaves(x, value, "value"), strict=True)
    for (name, given), (value_name, own_value) in named:
        array = intake.subject(given, name)
        values = intake.values(own_value, value_name, array.dtype)
        labels: Labels = tuple(range(max(array.ndim, mask.ndim, getattr(values, "ndim", 0))))
        if axis is None:
            operands = [broadcast(array, labels), broadcast(mask, labels)]
        else:
            covered = labels[hits.first_axis(axis, array.ndim) :][: mask.ndim]
            operands = [Labelled(array, labels), Labelled(mask, covered)]
        graph = Graph("masked_fill", array, mask, values, axis)
        grid = Grid(graph, [*operands, broadcast(values, labels)])
        blocks = [
            grid.call(functional.masked_fill, block_id, *grid.operands, axis=axis)
            for block_id in grid.block_ids(labels)
        ]
        results.append(graph.array(blocks, grid.chunks(labels), array))
    return results


def scatter(
    dtypes: list[DType], x: Any, mask: Any, source: Any, axis: Any, mode: str, batch_dims: Any
) -> list[Any]:
    mask, axis = intake.mask(mask), None if axis is None else int(axis)
    batch_dims, tree = int(batch_dims or 0), source if pads_each(x, source) else x
    is_flat = axis is None and not batch_dims
    named = [intake.for_leaves(tree, x, "x"), intake.for_leaves(tree, source, "source")]
    arrays, sources, likes = [], [], []
    for (name, given), (source_name, supply), dtype in zip(*named, dtypes, strict=True):
        is_0d = getattr(given, "shape", None) == () and mask.ndim > 0
        if not is_flat and (type(given) in PYTHON_SCALARS or is_0d):
            arrays.append(intake.values(given, name, dtype))
            sources.append(intake.subject(supply, source_name))
            likes.append(sources[-1])
        else:
            arrays.append(intake.subject(given, name))
            sources.append(intake.source(supply, source_name, dtype))
            likes.append(arrays[-1])

    graph = Graph("masked_scatter", arrays, mask, sources, axis, mode, batch_dims)
    if is_flat:
        masked, flags, leaves = hits.lay(arrays, mask, None, 0)
        outs, supplies = [masked] * len(leaves), [Labelled(None)] * len(leaves)
    else:
        masked, leaves, outs, supplies = tuple(range(mask.ndim)), [], [], []
        flags = Labelled(mask, masked)
        for number, (array, supply, like) in enumerate(zip(arrays, sources, likes, strict=True)):
            ndim = supply.ndim - 1 - batch_dims + mask.ndim
            first = hits.first_axis(axis, ndim)
            outs.append(hits.labels_around(number, masked, first, ndim))
            leaves.append(Labelled(array, outs[-1] if like is array else ()))
            listed = (*masked[:batch_dims], None) if batch_dims else (f"source {number}",)
            supplies.append(
                Labelled(supply, hits.labels_around(number, listed, first, supply.ndim))
            )
    grid = Grid(graph, [*leaves, flags, *supplies], masked, batch_dims)
    leaves, (flags, *supplies) = grid.operands[: len(leaves)], grid.operands[len(leaves) :]

    feeder, results = _Feeder(grid, mask, flags, masked), []
    for number, (leaf, supply, out) in enumerate(zip(leaves, supplies, outs, strict=True)):
        if batch_dims:
            options = {"mode": mode, "batch_dims": batch_dims}
            blocks = [
                grid.call(functional.masked_scatter, block_id, leaf, flags, supply, **options)
                for block_id in grid.block_ids(out)
            ]
        else:
            name = named[1][number].name
            blocks = feeder.blocks(leaf, sources[number], supply, out, name, axis, mode)
        results.append(graph.array(blocks, grid.chunks(out), likes[number]))
    return results


class _Feeder:
    """The tasks that bring each block of the mask its share of a source."""

    def __init__(self, grid: Grid, mask: Any, flags: Labelled, masked: Labels) -> None:
        self._grid, self._flags, self._masked = grid, flags, masked
        self._block_ids, self._mark = list(grid.block_ids(masked)), hits.mark_of(grid, mask, masked)
        self._edges: list[Length] = []

    def blocks(
        self,
        x: Labelled,
        given: Any,
        source: Labelled,
        out: Labels,
        name: str,
        axis: int | None,
        mode: str,
    ) -> list[TaskRef]:
        """Add a leaf's tasks. `given` is the source as it came, and `source` is it on the grid."""
        grid, found = self._grid, {}
        if axis is None:
            if given.ndim == 1 and self._is_paired(given, 0):
                return self._paired(x, Labelled(given, ("source",)), 0, out, name, axis)
            along, rows = 0, [self._flat_row(given)]
        else:
            along = hits.first_axis(axis, len(out))
            if self._is_paired(given, along):
                return self._paired(x, source, along, out, name, axis)
            label = source.labels[along]
            edges = grid.graph.edges(grid.lengths(label))
            rows = [
                routing.Row(
                    [grid.block(source, row_id | p) for p in grid.block_ids((label,))], edges, along
                )
                for row_id in grid.block_ids(hits.own_labels(out))
            ]
        self._edges = self._edges or hits.hit_edges(grid, self._flags, self._masked)
        for row_id, row in zip(grid.block_ids(hits.own_labels(out)), rows, strict=True):
            shares = routing.recut(grid.graph, row, self._edges)
            for block_id, share, end in zip(self._block_ids, shares, self._edges[1:], strict=True):
                sizes = (end, row.edges[-1]) if mode == "raise" else (0, 0)
                block_id = block_id | row_id
                found[tuple(block_id[label] for label in out)] = grid.call(
                    _scatter, block_id, x, self._flags, share, name, axis, along, *sizes
                )
        return [found[index] for index in sorted(found)]

    def _is_paired(self, source: Any, axis: int) -> bool:
        """Tell whether its chunks are those of a selection by this mask, so no item need move."""
        chunks = source.chunks[axis]
        is_alike = not is_known(chunks) and len(chunks) == len(self._block_ids) > 1
        return self._grid.graph.decide(is_alike and hits.follows(source, self._mark))

    def _paired(
        self, x: Labelled, source: Labelled, along: int, out: Labels, name: str, axis: int | None
    ) -> list[TaskRef]:
        grid, found = self._grid, {}
        for row_id in grid.block_ids(hits.own_labels(out)):
            for number, block_id in enumerate(self._block_ids):
                block_id = block_id | row_id
                share = grid.block(source, {**row_id, source.labels[along]: number})
                found[tuple(block_id[label] for label in out)] = grid.call(
                    _scatter_pair, block_id, x, self._flags, share, name, axis, along
                )
        return [found[index] for index in sorted(found)]

    def _flat_row(self, source: Any) -> routing.Row:
        graph, labels = self._grid.graph, tuple(range(source.ndim))
        grid = Grid(graph, [Labelled(source, labels)], labels)
        block_ids = list(grid.block_ids(labels))
        sizes = (graph.apply(_product, *(grid.lengths(k)[p[k]] for k in labels)) for p in block_ids)
        blocks = [grid.call(_flatten, block_id, *grid.operands) for block_id in block_ids]
        return routing.Row(blocks, graph.edges(sizes), 0)


# The rest runs in tasks.


def _scatter(
    x: Any,
    mask: Any,
    share: routing.Pieces,
    name: str,
    axis: int | None,
    along: int,
    needed: int,
    given: int,
) -> Any:
    if needed > given:
        raise ValueError(
            f"maskops.masked_scatter: {name} is too short for the mask: "
            f"at least {needed} needed, {given} given"
        )
    return functional.masked_scatter(x, mask, routing.join(share, along), axis=axis, mode="drop")


def _scatter_pair(x: Any, mask: Any, source: Any, name: str, axis: int | None, along: int) -> Any:
    result = functional.masked_scatter(x, mask, source, axis=axis, mode="drop")
    count = hits.count(mask)
    if axis is None and count:
        count *= result.size // mask.size
    if count != source.shape[along]:
        raise ValueError(
            f"maskops.masked_scatter: {name} comes from a selection by this mask, but has a chunk "
            f"of {source.shape[along]} for {count} hits; {MEASURE}"
        )
    return result


def _product(*lengths: int) -> int:
    return math.prod(lengths)


def _flatten(chunk: Any) -> Any:
    return library(chunk).asarray(chunk).reshape(-1)
