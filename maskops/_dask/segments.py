"""`segment_reduce`: each chunk is reduced alone, and a tree of tasks merges them in order."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from maskops import functional
from maskops._core.conversion import is_narrow_float
from maskops._core.dtypes import FLOAT32, INT64, DType, part_of
from maskops._core.errors import BadTypeError
from maskops._dask import hits, intake
from maskops._dask.graph import FAN_IN, Graph, library
from maskops._dask.grid import Grid, Labelled, Labels, broadcast
from maskops._ops.leaves import leaves_of
from maskops._ops.segments import finish
from maskops.functional._run import run

# What each op is made of, if not of itself.
_PARTS = {"mean": ("sum", "count"), "argmin": ("min", "argmin"), "argmax": ("max", "argmax")}


class _Partial(NamedTuple):
    entries: int  # which is also the arg of an empty segment
    parts: dict[str, Any]  # by op


def require_ids(offsets: Any, indices: Any) -> None:
    if offsets is not None:
        raise BadTypeError(
            "with Dask arrays, give ids in place of offsets, or reduce each chunk with map_blocks"
        )
    if indices is not None:
        raise BadTypeError(
            "with Dask arrays, pass dask.array.take(x, indices, axis) as x in place of indices, "
            "or reduce each chunk with map_blocks"
        )


def segment_reduce(
    dtypes: list[DType],
    x: Any,
    op: Any,
    ids: Any,
    num_segments: Any,
    offsets: None,
    indices: None,
    where: Any,
    axis: Any,
    fill_value: Any,
    dtype: Any,
    mode: str,
    deterministic: Any,
    weights: Any,
) -> list[Any]:
    ids, where = intake.ids(ids), None if where is None else intake.mask(where, "where")
    segments, axis, results = int(num_segments), int(axis), []
    options = {"num_segments": segments, "mode": mode, "deterministic": bool(deterministic)}
    named = intake.for_leaves(x, op, "op"), intake.for_leaves(x, fill_value, "fill_value")
    for (name, given), (_, op), (fill_name, fill), factors, dtype in zip(
        leaves_of(x, "x"),
        *named,
        intake.arrays_for_leaves(x, weights, "weights"),
        dtypes,
        strict=True,
    ):
        array, fill = intake.subject(given, name), intake.values(fill, fill_name, dtype)
        parts = _part_dtypes(op, array.dtype, dtype, is_filled=fill is not None)
        terms = part_of(next(iter(parts.values())))
        own_weights = None if op == "count" else intake.values(factors.given, factors.name, terms)
        described = array, op, ids, where, own_weights, axis, fill, dtype.name, options
        graph = Graph("segment_reduce", *described)
        reduced: Labels = tuple(range(ids.ndim))
        first = hits.first_axis(axis, array.ndim)
        labels = hits.labels_around(0, reduced, first, array.ndim)
        operands = [Labelled(array, labels), Labelled(ids, reduced), broadcast(where, reduced)]
        covered = labels[first:][: getattr(own_weights, "ndim", 0)]
        operands.append(broadcast(own_weights, covered))
        grid = Grid(graph, operands, reduced if op.startswith("arg") else ())
        own, blocks = hits.own_labels(labels), []
        for row_id in grid.block_ids(own):
            partials = [
                grid.call(_reduce, block_id | row_id, *grid.operands, parts, axis=first, **options)
                for block_id in grid.block_ids(reduced)
            ]
            while len(partials) > 1:
                starts = range(0, len(partials), FAN_IN)
                partials = [graph.add(_merge, *partials[i : i + FAN_IN]) for i in starts]
            blocks.append(graph.add(_finish, partials[0], op, dtype, graph.block(fill)))
        chunks = [*grid.chunks(own[:first]), (segments,), *grid.chunks(own[first:])]
        results.append(graph.array(blocks, chunks, array, dtype))
    return results


def _part_dtypes(op: str, given: DType, result: DType, is_filled: bool) -> dict[str, DType]:
    wide = FLOAT32 if is_narrow_float(result) else result  # so that only the last step rounds
    extreme = given if op.startswith("arg") else result
    dtypes = {"sum": wide, "prod": wide, "min": extreme, "max": extreme}
    parts = (*_PARTS.get(op, (op,)), *["count"] * is_filled)
    return {part: dtypes.get(part, INT64) for part in parts}


# The rest runs in tasks.


def _reduce(
    x: Any, ids: Any, where: Any, weights: Any, dtypes: dict[str, DType], **options: Any
) -> _Partial:
    options |= {"ids": ids, "where": where, "weights": weights, "dtype": dtypes}
    parts = functional.segment_reduce(x, {op: op for op in dtypes}, **options)
    return _Partial(int(ids.size), parts)


def _merge(*partials: _Partial) -> _Partial:
    *starts, entries = accumulate((partial.entries for partial in partials), initial=0)
    ops, merged = partials[0].parts, {}
    stack = library(next(iter(ops.values()))).stack
    for op in ops:
        parts = [partial.parts[op] for partial in partials]
        if not op.startswith("arg"):
            merged[op] = _across(stack(parts), "sum" if op == "count" else op, parts[0].dtype)[0]
            continue
        positions = stack(
            [
                functional.masked_fill(part + start, part == partial.entries, entries)
                for part, start, partial in zip(parts, starts, partials, strict=True)
            ]
        )
        winners = _across(stack([partial.parts[op[3:]] for partial in partials]), op, INT64)
        won = functional.take_along_axis(positions, winners, 0, mode="clip")[0]
        # An empty segment wins only if all entries equal the identity. Then the first one counts.
        merged[op] = functional.masked_fill(
            won, won == entries, _across(positions, "min", INT64)[0]
        )
    return _Partial(entries, merged)


def _across(stack: Any, op: str, dtype: DType) -> Any:
    return functional.segment_reduce(stack, op, offsets=[0, len(stack)], dtype=dtype, mode="drop")


def _finish(partial: _Partial, op: str, dtype: DType, fill_value: Any) -> Any:
    totals, counts = partial.parts["sum" if op == "mean" else op], partial.parts.get("count")
    if totals.dtype == INT64 != dtype and partial.entries > np.iinfo(dtype).max:
        raise ValueError(
            f"maskops.segment_reduce: positions up to {partial.entries} do not fit dtype "
            f"{dtype}; use int64"
        )
    is_mean = op == "mean"
    return run(
        finish, x=totals, counts=counts, fill_value=fill_value, is_mean=is_mean, dtype=dtype.name
    )[0]
