"""Put, accumulate, index_fill, get and the other reductions."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

import maskops
from benchmarks.case import SPREAD, Case, M, Workload, draws, normal, sector_bytes, uniform
from benchmarks.peers import cupy, jnp
from benchmarks.pipeline_cases.pipeline import spread_sums

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


def _distinct(count: int, size: int) -> torch.Tensor:
    return torch.randperm(size, device="cuda")[:count].clone()


def _hot(count: int, size: int) -> torch.Tensor:
    return torch.where(draws(count, density=0.9), 7, uniform(count, size))


def _read_bytes(x: torch.Tensor, index: torch.Tensor, hit: bool, axis: int = 0) -> int:
    """The sectors of x that hold an item that the index does (`hit`) or does not name."""
    needed = torch.full_like(x, not hit, dtype=torch.bool).index_fill_(axis, index, hit)
    return sector_bytes(needed, x.itemsize)


def _torch_put(
    x: torch.Tensor, index: torch.Tensor, values: torch.Tensor, accumulate: bool = False
) -> torch.Tensor:
    return x.index_put((index,), values, accumulate)


def _cupy_put(x: Any, index: Any, values: Any) -> Any:
    out = x.copy()
    out[index] = values
    return out


def _cupy_reduce(ufunc: str, x: Any, index: Any, values: Any) -> Any:
    out = x.copy()
    getattr(cupy, ufunc).at(out, index, values)
    return out


def dropping(workload: Workload, **options: bool) -> Workload:
    """The same call without the bounds check, which no peer has."""
    return replace(workload, ours=partial(workload.ours, mode="drop", **options))


def put(shape: tuple[int, ...], dtype: torch.dtype, count: int) -> Workload:
    x, index = normal(*shape, dtype=dtype), _distinct(count, shape[0])
    values = normal(count, *shape[1:], dtype=dtype)
    peers = {
        "torch, rewritten": lambda x, index, values: x.index_copy(0, index, values),
        "torch.compile": _torch_put,
        "cupy": _cupy_put,
        "jax": lambda x, index, values: x.at[index].set(values),
        "flaggems": _torch_put,
    }
    floor = index.nbytes + values.nbytes + _read_bytes(x, index, hit=False) + x.nbytes
    return Workload((x, index, values), maskops.index_put, _torch_put, floor, peers)


def put_by_mask(length: int) -> Workload:
    x, mask = normal(length), draws(length, density=0.5)
    values = normal(int(mask.count_nonzero()))
    peers = {"torch, rewritten": torch.masked_scatter, "cupy": _cupy_put, "flaggems": _torch_put}
    floor = mask.nbytes + sector_bytes(~mask, x.itemsize) + values.nbytes + x.nbytes
    return Workload((x, mask, values), maskops.index_put, _torch_put, floor, peers)


def accumulate(
    shape: tuple[int, ...],
    index: torch.Tensor,
    dtype: torch.dtype = F32,
    deterministic: bool = False,
) -> Workload:
    x, values = normal(*shape, dtype=dtype), normal(len(index), *shape[1:], dtype=dtype)
    with_torch = partial(_torch_put, accumulate=True)  # sorts, and so is deterministic
    peers: dict[str, Any] = {}
    if not deterministic:
        peers = {
            "torch, rewritten": lambda x, index, values: x.index_add(0, index, values),
            "torch.compile": lambda x, index, values: x.index_put((index,), values, True),
            "cupy": partial(_cupy_reduce, "add"),
            "jax": lambda x, index, values: x.at[index].add(values),
            "flaggems": with_torch,
        }
        if (copies := SPREAD // x.numel()) > 1 and dtype == F32:
            peers["torch, rewritten"] = peers["torch.compile"] = lambda x, index, values: (
                x + spread_sums(torch, values, index, len(x), copies)
            )
    ours = partial(maskops.index_put, accumulate=True, deterministic=deterministic)
    floor = index.nbytes + values.nbytes + 2 * x.nbytes
    # torch's bfloat16 sums round at each step, so they agree only roughly.
    return Workload(
        (x, index, values), ours, with_torch, floor, peers, 1e-3 if dtype == F32 else 0.1
    )


def _take_peers(axis: int) -> dict[str, Any]:
    return {
        "torch.compile": lambda x, index: x.gather(axis, index),
        "cupy": lambda x, index: cupy.take_along_axis(x, index, axis),
        "jax": lambda x, index: jnp.take_along_axis(x, index, axis, mode="promise_in_bounds"),
    }


def take_along(rows: int, width: int, count: int) -> Workload:
    """Distinct positions in each row."""
    x = normal(rows, width)
    index = (
        normal(rows, width).topk(count).indices if count < width else normal(rows, width).argsort()
    )
    peers = _take_peers(1)
    needed = torch.zeros_like(x, dtype=torch.bool).scatter_(1, index, True)
    floor = index.nbytes + sector_bytes(needed, 4) + 4 * index.numel()
    return Workload((x, index), maskops.take_along_axis, peers["torch.compile"], floor, peers)


def put_along(rows: int, width: int, count: int) -> Workload:
    inputs = x, index, values = *take_along(rows, width, count).inputs, normal(rows, count)
    peers = {
        "torch.compile": lambda x, index, values: x.scatter(1, index, values),
        "jax": lambda *arrays: jnp.put_along_axis(*arrays, 1, inplace=False),
    }
    floor = index.nbytes + values.nbytes + 2 * x.nbytes
    return Workload(inputs, maskops.put_along_axis, peers["torch.compile"], floor, peers)


def sort_columns(rows: int, width: int) -> Workload:
    x, index = normal(rows, width), normal(rows, width).argsort(0).contiguous()
    peers = {
        "torch, rewritten": lambda x, index: x.T.contiguous().gather(1, index.T.contiguous()).T,
        **_take_peers(0),
    }
    ours = partial(maskops.take_along_axis, axis=0)
    return Workload((x, index), ours, peers["torch.compile"], index.nbytes + 2 * x.nbytes, peers)


def get_columns(rows: int, widths: tuple[int, ...]) -> Workload:
    """Reorders a table. A width of 0 stands for a 1-D column."""
    columns = [normal(rows, width) if width else normal(rows) for width in widths]

    def each(columns: list[Any], index: Any) -> list[Any]:
        return [column[index] for column in columns]

    peers = {
        "torch, rewritten": lambda columns, index: [c.index_select(0, index) for c in columns],
        "torch.compile": each,
        "cupy": lambda columns, index: [column.take(index, axis=0) for column in columns],
    }
    floor = 8 * rows + 2 * sum(column.nbytes for column in columns)
    ours = lambda columns, index: maskops.at(columns)[index].get()  # noqa: E731
    return Workload((columns, _distinct(rows, rows)), ours, each, floor, peers)


def maximum(size: int, count: int) -> Workload:
    x, index, values = normal(size), uniform(count, size), normal(count)
    peers = {
        "cupy": partial(_cupy_reduce, "maximum"),
        "jax": lambda x, index, values: x.at[index].max(values),
    }
    return Workload(
        (x, index, values),
        lambda x, index, values: maskops.at(x)[index].max(values),
        lambda x, index, values: x.scatter_reduce(0, index, values, "amax"),
        index.nbytes + values.nbytes + 2 * x.nbytes,
        peers,
    )


def index_fill(side: int, count: int, axis: int) -> Workload:
    x, index = normal(side, side), _distinct(count, side)
    lead = (slice(None),) * axis

    def with_torch(x: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return x.index_fill(axis, index, -7.0)

    peers = {
        "torch.compile": with_torch,
        "cupy": lambda x, index: _cupy_put(x, (*lead, index), -7.0),
        "jax": lambda x, index: x.at[(*lead, index)].set(-7.0),
        "flaggems": with_torch,
    }
    floor = index.nbytes + _read_bytes(x, index, hit=False, axis=axis) + x.nbytes
    return Workload(
        (x, index),
        lambda x, index, mode="raise": maskops.index_fill(x, axis, index, -7.0, mode=mode),
        with_torch,
        floor,
        peers,
    )


def get(shape: tuple[int, ...], dtype: torch.dtype, count: int) -> Workload:
    x, index = normal(*shape, dtype=dtype), uniform(count, shape[0])

    def subscript(x: Any, index: Any) -> Any:
        return x[index]

    peers = {
        "torch, rewritten": lambda x, index: x.index_select(0, index),
        "cupy": subscript,
        "jax": subscript,
    }
    floor = index.nbytes + _read_bytes(x, index, hit=True) + count * x[0].nbytes
    return Workload(
        (x, index), lambda x, index: maskops.at(x)[index].get(), subscript, floor, peers
    )


# fmt: off
LARGE = [
    Case("put: 4M distinct f32 into 64M", lambda: put((64 * M,), F32, 4 * M)),
    Case("put: 32768 distinct rows into f16 131072 x 1024",
         lambda: put((131072, 1024), F16, 32768)),
    Case("put: f32 64M, bool index, 0.5", lambda: put_by_mask(64 * M)),
    Case("accumulate: 16M f32 into 1M", lambda: accumulate((M,), uniform(16 * M, M))),
    Case("accumulate: 16M f32 into 256", lambda: accumulate((256,), uniform(16 * M, 256))),
    Case("accumulate: 1M rows into f32 131072 x 128",
         lambda: accumulate((131072, 128), uniform(M, 131072))),
    Case("index_fill: f32 8192 x 8192, 2048 of axis 0", lambda: index_fill(8192, 2048, 0)),
    Case("index_fill: f32 8192 x 8192, 2048 of axis 1", lambda: index_fill(8192, 2048, 1)),
]
OTHER = [
    Case("accumulate: 16M f32 into 1M, drop",
         lambda: dropping(accumulate((M,), uniform(16 * M, M)))),
    Case("accumulate: 1M f32 into 1M, 0.9 to one slot", lambda: accumulate((M,), _hot(M, M))),
    Case("accumulate: 16M bf16 into 1M", lambda: accumulate((M,), uniform(16 * M, M), BF16)),
    Case("accumulate, deterministic: 16M f32 into 1M",
         lambda: accumulate((M,), uniform(16 * M, M), deterministic=True)),
    Case("max: 16M f32 into 1M", lambda: maximum(M, 16 * M)),
    Case("get: 4M f32 of 64M", lambda: get((64 * M,), F32, 4 * M)),
    Case("get: 65536 rows of f16 131072 x 1024", lambda: get((131072, 1024), F16, 65536)),
]
ALONG = [
    Case("along: take 64 of each row of f32 4096 x 4096, drop",
         lambda: dropping(take_along(4096, 4096, 64))),
    Case("along: take a permutation of each row of f32 8192 x 4096, drop",
         lambda: dropping(take_along(8192, 4096, 4096))),
    Case("along: take a permutation of each column of f32 40001 x 1001, drop",
         lambda: dropping(sort_columns(40001, 1001))),
    Case("along: put 512 into each row of f32 256 x 151936, drop",
         lambda: dropping(put_along(256, 151936, 512))),
]
TREES = [
    *(Case(f"tree: get {rows:,} rows of 8 f32 {kind}", partial(get_columns, rows, widths))
      for kind, widths in [("columns", (0,) * 8), ("arrays of widths 1 to 4", (1, 2, 3, 4) * 2)]
      for rows in (10_000, 4_000_000)),
]
SMALL = [
    Case("small put: 256 into 4096", lambda: put((4096,), F32, 256)),
    Case("small index_fill: 64 x 64, 16 of axis 1", lambda: index_fill(64, 16, 1)),
    Case("small put: 256 into 4096, drop", lambda: dropping(put((4096,), F32, 256))),
    Case("small index_fill: 64 x 64, 16 of axis 1, drop", lambda: dropping(index_fill(64, 16, 1))),
]
# fmt: on
