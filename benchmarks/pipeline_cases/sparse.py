"""Graphs and sparse matrices, in compressed rows."""

from typing import Any

import numpy as np

import maskops
from benchmarks.pipeline_cases.pipeline import (
    Arrays,
    Pipeline,
    Step,
    cast,
    integers,
    kernel,
    offsets_of,
    positions,
    uniform,
)

# Search


def _graph(xp: Any, edges: int) -> Arrays:
    """Nodes have 16 edges on average. Last come their levels, all -1, and the nodes to start at."""
    nodes = edges // 16
    offsets = offsets_of(xp, integers(xp, nodes, 0, 31) + 1)
    neighbours = integers(xp, int(offsets[-1]), 1, nodes)
    return neighbours, offsets, xp.full(nodes, -1, "i4"), xp.arange(1, dtype="i8")


def _from_another_node(inputs: Arrays, step: int) -> Arrays:
    return *inputs[:3], inputs[3] + step


def _until_none_is_new(
    step: Step, neighbours: Any, offsets: Any, levels: Any, frontier: Any
) -> Arrays:
    levels, depth = levels + 0, 0  # a copy, for the peers to write
    levels[frontier] = 0
    while len(frontier):
        depth += 1
        levels, frontier = step(neighbours, offsets, levels, frontier, depth)
    return (levels,)


def _reached(xp: Any, repeat: Any, neighbours: Any, offsets: Any, frontier: Any) -> Any:
    starts = offsets[frontier]
    degrees = offsets[frontier + 1] - starts
    shifts = repeat(starts + degrees - degrees.cumsum(0), degrees)
    return neighbours[shifts + positions(xp, shifts)]


def search(
    xp: Any, neighbours: Any, offsets: Any, levels: Any, frontier: Any, depth: int
) -> Arrays:
    """Take one level of a breadth-first search. A time is for all the levels."""
    reached = _reached(xp, maskops.repeat, neighbours, offsets, frontier)
    levels = maskops.at(levels)[reached[levels[reached] < 0]].set(depth)
    return levels, maskops.nonzero(levels == depth, as_tuple=True)[0]


def _plain_search(
    xp: Any, neighbours: Any, offsets: Any, levels: Any, frontier: Any, depth: int
) -> Arrays:
    repeat = xp.repeat_interleave if xp.__name__ == "torch" else xp.repeat
    reached = _reached(xp, repeat, neighbours, offsets, frontier)
    before = levels[reached]
    levels[reached] = xp.where(before < 0, depth, before)  # which spares a selection
    return levels, xp.where(levels == depth)[0]


def _expert_search(
    xp: Any, neighbours: Any, offsets: Any, levels: Any, frontier: Any, depth: int
) -> Arrays:
    body = """for (int k = offsets[node]; k < offsets[node + 1]; k++) {
        int next = neighbours[k];
        if (levels[next] < 0) levels[next] = depth;
    }"""
    inputs = "int64 node, raw int32 offsets, raw int32 neighbours, int32 depth"
    visit = kernel(xp, inputs, "raw int32 levels", body)
    visit(frontier, offsets, neighbours, np.int32(depth), levels)
    return levels, xp.flatnonzero(levels == depth)


# Assembly


def _triplets(xp: Any, n: int) -> Arrays:
    """A banded matrix, as from finite elements: 32 terms for each row fall on 9 columns."""
    side = n // 32
    row = integers(xp, n, 0, side)
    column = (row + integers(xp, n, 1, 3) + 97 * integers(xp, n, 2, 3)) % side
    return row, column, uniform(xp, n, 3, "f8"), side


def _keys(xp: Any, row: Any, column: Any, side: int) -> Any:
    return cast(xp, row, "int64") * side + column


def assembly(xp: Any, row: Any, column: Any, terms: Any, side: int) -> Arrays:
    """Sum the terms of each entry, and give the entries, their columns and the rows' offsets."""
    keys, ids = maskops.unique_inverse(_keys(xp, row, column, side), num_keys=side * side)
    entries = maskops.segment_reduce(terms, "sum", ids=ids, num_segments=keys.shape[0])
    rows = keys // side
    counts = maskops.segment_reduce(rows, "count", ids=rows, num_segments=side)
    return entries, cast(xp, keys % side, "int32"), offsets_of(xp, counts)


def _plain_assembly(xp: Any, row: Any, column: Any, terms: Any, side: int) -> Arrays:
    keys, ids = xp.unique(_keys(xp, row, column, side), return_inverse=True)
    xp.add.at(entries := xp.zeros(len(keys)), ids, terms)
    return entries, (keys % side).astype("i4"), xp.searchsorted(keys, xp.arange(side + 1) * side)


def _expert_assembly(xp: Any, row: Any, column: Any, terms: Any, side: int) -> Arrays:
    body = "key = (long long) row * side + column"
    join = kernel(xp, "int32 row, int32 column, int32 side", "int64 key", body)
    body = "key = keys[order[i]]; is_first = i == 0 || key != keys[order[i - 1]]"
    compare = kernel(xp, "raw int64 order, raw int64 keys", "int64 key, int32 is_first", body)
    body = """atomicAdd(&entries[rank - 1], terms[source]);
    if (is_first) {
        columns[rank - 1] = keys[i] % side;
        for (long long r = i ? keys[i - 1] / side + 1 : 0; r <= keys[i] / side; r++)
            offsets[r] = rank - 1;
    }"""
    inputs = """int64 source, int32 is_first, int32 rank, raw int64 keys, raw float64 terms,
        int32 side"""
    place = kernel(xp, inputs, "raw float64 entries, raw int32 columns, raw int64 offsets", body)
    keys = join(row, column, np.int32(side))
    order = keys.argsort()
    keys, is_first = compare(order, keys, size=len(keys))
    ranks = is_first.cumsum(dtype="i4")
    count = int(ranks[-1])
    matrix = xp.zeros(count), xp.empty(count, "i4"), xp.full(side + 1, count, "i8")
    place(order, is_first, ranks, keys, terms, np.int32(side), *matrix)
    return matrix


def _torch_assembly(torch: Any, row: Any, column: Any, terms: Any, side: int) -> Arrays:
    keys, ids = torch.unique(_keys(torch, row, column, side), return_inverse=True)
    entries = terms.new_zeros(keys.shape[0]).index_add_(0, ids, terms)
    firsts = torch.arange(side + 1, device=keys.device) * side
    return entries, (keys % side).int(), torch.searchsorted(keys, firsts)


# fmt: off
PIPELINES = [
    Pipeline("Search", (200_000, 32_000_000), _graph, search, _plain_search, _expert_search,
             _plain_search, vary=_from_another_node, loop=_until_none_is_new),
    Pipeline("Assembly", (200_000, 16_000_000), _triplets, assembly, _plain_assembly,
             _expert_assembly, _torch_assembly),
]
# fmt: on
