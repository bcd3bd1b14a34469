"""group_by, segment_reduce and repeat."""

from functools import partial
from typing import Any

import torch

import maskops
from benchmarks.case import Case, M, Workload, normal, uniform, zipf


def _sorted_groups(ids: torch.Tensor, groups: int) -> tuple[torch.Tensor, ...]:
    """torch sorts by radix, so narrow keys save passes."""
    if groups <= 256:
        keys, first = ids.to(torch.uint8), 0
    else:
        first = -(2**15) if groups <= 2**16 else 0
        keys = (ids + first).to(torch.int16) if first else ids.to(torch.int32)
    keys, order = keys.sort(stable=True)
    ranks = torch.empty_like(ids).scatter_(0, order, torch.arange(len(ids), device="cuda"))
    offsets = ids.new_full((groups + 1,), len(ids))
    wanted = torch.arange(first, first + groups, device="cuda", dtype=keys.dtype)
    torch.searchsorted(keys, wanted, out=offsets[:-1])
    return order, ranks, offsets, offsets.diff()


def group_by(ids: torch.Tensor, groups: int) -> Workload:
    ours = lambda ids: tuple(maskops.group_by(ids, groups))  # noqa: E731
    return Workload((ids,), ours, partial(_sorted_groups, groups=groups), 3 * ids.nbytes)


def _offsets(ids: torch.Tensor, segments: int) -> torch.Tensor:
    return torch.nn.functional.pad(ids.bincount(minlength=segments).cumsum(0), (1, 0))


def _scatter_reduce(x: Any, ids: Any, segments: int, op: str) -> Any:
    zeros = x.new_zeros(segments, *x.shape[1:])
    if op == "max":
        return (zeros - torch.inf).scatter_reduce_(0, ids, x, "amax")
    sums = zeros.index_add_(0, ids, x)
    if op == "sum":
        return sums
    counts = x.new_zeros(segments).index_add_(0, ids, x.new_ones(1).expand(len(ids)))
    return sums / counts.view(-1, *[1] * (x.ndim - 1))


def by_offsets(op: str, ids: torch.Tensor, segments: int, *width: int) -> Workload:
    """The peers that want each entry's id are given it."""
    x, offsets = normal(len(ids), *width), _offsets(ids, segments)

    def with_atomics(x: Any, _: Any, ids: Any) -> Any:
        return _scatter_reduce(x, ids, segments, op)

    return Workload(
        (x, offsets, ids.sort().values),
        lambda x, offsets, _: maskops.segment_reduce(x, op, offsets=offsets),
        lambda x, offsets, _: torch.segment_reduce(x, op, offsets=offsets, unsafe=True),
        x.nbytes + offsets.nbytes + segments * x[0].nbytes,
        {"torch, rewritten": with_atomics, "torch.compile": with_atomics},
        tolerance=1e-4 * (op != "max"),
    )


def edges(targets: torch.Tensor, nodes: int, width: int) -> Workload:
    x, sources = normal(nodes, width), uniform(len(targets), nodes)

    def with_atomics(x: Any, sources: Any, _: Any, targets: Any) -> Any:
        return torch.zeros_like(x).index_add_(0, targets, x[sources])

    def as_bags(x: Any, sources: Any, offsets: Any, _: Any) -> Any:
        options = {"mode": "sum", "include_last_offset": True}
        return torch.nn.functional.embedding_bag(sources, x, offsets, **options)

    return Workload(
        (x, sources, _offsets(targets, nodes), targets.sort().values),
        lambda x, i, offsets, _: maskops.segment_reduce(x, "sum", offsets=offsets, indices=i),
        with_atomics,
        sources.nbytes + 2 * x.nbytes,
        {"torch, rewritten": as_bags, "torch.compile": with_atomics},
        tolerance=1e-4,
    )


def argmax(ids: torch.Tensor, segments: int) -> Workload:
    def two_passes(x: Any, ids: Any) -> Any:
        wins = x == _scatter_reduce(x, ids, segments, "max")[ids]
        positions = torch.where(wins, torch.arange(len(x), device="cuda"), len(x))
        return ids.new_full((segments,), len(x)).scatter_reduce_(0, ids, positions, "amin")

    return Workload(
        (x := normal(len(ids)), ids),
        lambda x, ids: maskops.segment_reduce(x, "argmax", ids=ids, num_segments=segments),
        two_passes,
        x.nbytes + ids.nbytes + 8 * segments,
        {"torch.compile": two_passes},
    )


def repeat(x: torch.Tensor, counts: torch.Tensor) -> Workload:
    total = int(counts.sum())

    def told_the_size(x: Any, counts: Any) -> Any:
        return x.repeat_interleave(counts, 0, output_size=total)

    floor = counts.nbytes + (int(counts.count_nonzero()) + total) * x[0].nbytes
    return Workload((x, counts), partial(maskops.repeat, axis=0), told_the_size, floor)


def _one_huge(entries: int, segments: int) -> torch.Tensor:
    return torch.full((entries,), segments // 2, device="cuda")


# fmt: off
CASES = [
    *(Case(f"groups: group_by, {name}", lambda n=n, k=k: group_by(uniform(n, k), k))
      for name, n, k in [
        ("32K into 256", 2**15, 256),
        ("1M into 256", M, 256),
        ("16M into 256", 16 * M, 256),
        ("4M into 65536", 4 * M, 2**16),
        ("32M into 1M", 32 * M, M),
    ]),
    Case("groups: group_by, 16M into 256, Zipf", lambda: group_by(zipf(16 * M, 256), 256)),
    Case("groups: offsets, sum of f32 64M in 8M",
         lambda: by_offsets("sum", uniform(64 * M, 8 * M), 8 * M)),
    Case("groups: offsets, max of f32 64M in 64K, Zipf",
         lambda: by_offsets("max", zipf(64 * M, 2**16), 2**16)),
    Case("groups: offsets, max of f32 64M in one of 1M",
         lambda: by_offsets("max", _one_huge(64 * M, M), M)),
    Case("groups: offsets, mean of f32 4M x 64 in 256K",
         lambda: by_offsets("mean", uniform(4 * M, 2**18), 2**18, 64)),
    Case("groups: offsets and indices, sum of 8M edges over f32 512K x 64",
         lambda: edges(uniform(8 * M, 2**19), 2**19, 64)),
    Case("groups: offsets and indices, the same, Zipf",
         lambda: edges(zipf(8 * M, 2**19), 2**19, 64)),
    Case("groups: ids, argmax of f32 16M into 1M", lambda: argmax(uniform(16 * M, M), M)),
    Case("groups: repeat f32 16M, counts 0 to 7",
         lambda: repeat(normal(16 * M), uniform(16 * M, 8))),
    Case("groups: repeat f32 64K into 64M, Zipf",
         lambda: repeat(normal(2**16), zipf(64 * M, 2**16).bincount(minlength=2**16))),
    Case("groups: repeat rows of f16 1M x 64, counts 0 to 3",
         lambda: repeat(normal(M, 64, dtype=torch.float16), uniform(M, 4))),
]
# fmt: on
