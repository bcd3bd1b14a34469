"""How a mask lies over the leaves and their chunks, and where each chunk's hits start."""

import math
from collections.abc import Sequence
from typing import Any

from dask.base import tokenize
from dask.blockwise import Blockwise

from maskops import functional
from maskops._dask.graph import Length
from maskops._dask.grid import Grid, Labelled, Labels, broadcast


def lay(
    leaves: Sequence[Any], mask: Any, axis: int | None, batch_dims: int
) -> tuple[Labels, Labelled, list[Labelled]]:
    """Label the axes. Gives the masked axes' labels, which all share, the mask and the leaves."""
    if axis is None and not batch_dims:
        masked: Labels = tuple(range(max(mask.ndim, leaves[0].ndim)))
        return masked, broadcast(mask, masked), [broadcast(leaf, masked) for leaf in leaves]
    masked = tuple(range(mask.ndim))
    laid = [
        Labelled(leaf, labels_around(number, masked, first_axis(axis, leaf.ndim), leaf.ndim))
        for number, leaf in enumerate(leaves)
    ]
    return masked, Labelled(mask, masked), laid


def first_axis(axis: int | None, ndim: int) -> int:
    return 0 if axis is None else axis + ndim if axis < 0 else axis


def labels_around(leaf: int, shared: Labels, first: int, ndim: int) -> Labels:
    """Put `shared` from axis `first` on, among labels that are the leaf's own."""
    own = [(leaf, axis) for axis in range(ndim - len(shared))]
    return (*own[:first], *shared, *own[first:])


def own_labels(labels: Labels) -> Labels:
    return tuple(label for label in labels if isinstance(label, tuple))


def hit_edges(grid: Grid, mask: Labelled, masked: Labels) -> list[Length]:
    """List the number of hits before each block of the masked axes, then the total."""
    repeated = [label for label in masked if label not in mask.labels]
    return grid.graph.edges(
        grid.call(
            count, block_id, mask, *(grid.lengths(label)[block_id[label]] for label in repeated)
        )
        for block_id in grid.block_ids(masked)
    )


def mark_of(grid: Grid, mask: Any, masked: Labels) -> str:
    """Make a token for the name of an array that has one chunk for the hits of each block."""
    return tokenize(mask.name, repr(grid.chunks(masked)))


def follows(array: Any, mark: str) -> bool:
    """Tell whether an array was made chunk by chunk from one with this mark."""
    graph, names, seen = array.dask, [array.name], set()
    while names:
        if mark in (name := names.pop()):
            return True
        if name not in seen and isinstance(graph.layers.get(name), Blockwise):
            seen.add(name)
            names += graph.dependencies[name]
    return False


def count(mask: Any, *repeats: int) -> int:
    return int(functional.nonzero(mask, size=0, return_count=True)[1]) * math.prod(repeats)
