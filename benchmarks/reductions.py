"""Sums into few groups, weighted sums over edges, and distinct keys."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import maskops
from benchmarks import arrays, peers
from benchmarks.case import SPREAD, Case, M, Workload, normal, uniform, zipf
from benchmarks.records import Suite

ROWS, NODES, EDGES = 30_000_000, 169_343, 2_300_000


def _in_order(count: int, groups: int) -> torch.Tensor:
    return uniform(count, groups).sort().values


def few_groups(
    op: str, columns: int, dtype: torch.dtype, rows: int, groups: int, draw: Callable[..., Any]
) -> Workload:
    """The peer has many copies of each total, and is given each row's cell among them."""
    xs, ids, copies = (
        [normal(rows, dtype=dtype) for _ in range(columns)],
        draw(rows, groups),
        SPREAD // groups,
    )
    cells = (torch.arange(rows, device="cuda") % copies * groups + ids).int()

    def total(x: Any, cells: Any) -> Any:
        return x.new_zeros(copies * groups).index_add_(0, cells, x).view(copies, groups).sum(0)

    def spread(xs: Any, _: Any, cells: Any) -> Any:
        counts = total(xs[0].new_ones(1).expand(rows), cells) if op == "mean" else None
        return [total(x, cells) if counts is None else total(x, cells) / counts for x in xs]

    return Workload(
        (xs, ids.int(), cells),
        lambda xs, ids, _: maskops.segment_reduce(xs, op, ids=ids, num_segments=groups),
        spread,
        4 * rows + sum(x.nbytes for x in xs),
        tolerance=1e-3,
    )


def weighted_edges(*row: int) -> Workload:
    """Each edge has a weight for each of a row's leading axes."""
    x, weights = normal(NODES, *row), normal(EDGES, *row[:-1])

    def ours(x: Any, sources: Any, targets: Any, weights: Any) -> Any:
        edges = {"ids": targets, "indices": sources, "weights": weights}
        return maskops.segment_reduce(x, "sum", num_segments=NODES, **edges)

    def with_atomics(x: Any, sources: Any, targets: Any, weights: Any) -> Any:
        return torch.zeros_like(x).index_add_(0, targets, x[sources] * weights[..., None])

    return Workload(
        (x, uniform(EDGES, NODES), uniform(EDGES, NODES), weights),
        ours,
        with_atomics,
        2 * x.nbytes + 16 * EDGES + weights.nbytes,
        {"torch.compile": with_atomics},
        tolerance=1e-4,
    )


def distinct(count: int, dtype: torch.dtype, low: int, high: int, is_told: bool) -> Workload:
    keys = torch.randint(low, high, (count,), dtype=dtype, device="cuda")
    return Workload(
        (keys,),
        lambda keys: tuple(maskops.unique_inverse(keys, num_keys=high if is_told else None)),
        lambda keys: torch.unique(keys, return_inverse=True),
        keys.nbytes + 8 * count + keys.unique().nbytes,
    )


_sum = partial(few_groups, "sum", 1, torch.float64, ROWS)

# fmt: off
CASES = [
    *(Case(f"sum of 30M f64 into {n}", partial(_sum, n, uniform)) for n in (1, 4, 32, 256, 1000)),
    Case("the same, sorted ids", partial(_sum, 1000, _in_order)),
    Case("the same, Zipf", partial(_sum, 1000, zipf)),
    Case("five such columns into 6",
         partial(few_groups, "sum", 5, torch.float64, ROWS, 6, uniform)),
    Case("mean of three f32 columns of 16M into 1000",
         partial(few_groups, "mean", 3, torch.float32, 16 * M, 1000, uniform)),
    Case("weighted sum of 2.3M edges over f32 169,343 x 128", partial(weighted_edges, 128)),
    Case("the same, with a weight for each of 4 heads", partial(weighted_edges, 4, 32)),
    Case("unique_inverse of 16M i32 below num_keys of 64M",
         partial(distinct, 16 * M, torch.int32, 0, 64 * M, True)),
    Case("unique_inverse of 16M i64 within a million",
         partial(distinct, 16 * M, torch.int64, -1, M, False)),
    Case("unique_inverse of 16M i64 of 40 bits",
         partial(distinct, 16 * M, torch.int64, 0, 2**40, False)),
    Case("unique_inverse of 16M i64 of any range",
         partial(distinct, 16 * M, torch.int64, -(2**63), 2**63 - 1, False)),
    Case("the same, 100K", partial(distinct, 100_000, torch.int64, -(2**63), 2**63 - 1, False)),
]
# fmt: on


def suite() -> Suite:
    return Suite(CASES, partial(arrays.measure, wanted_peers=peers.SETUPS))
