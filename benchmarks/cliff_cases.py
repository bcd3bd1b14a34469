"""Input that is easy to be slow on: skewed targets, narrow dtypes, odd widths, sparse masks.

Indexed calls run with `mode="drop"`, so that no side has a bounds check.
"""

from typing import Any

import torch

import maskops
from benchmarks.case import Case, M, Workload, draws, normal, uniform, without_jax, zipf
from benchmarks.index_cases import accumulate, dropping, index_fill, put
from benchmarks.mask_cases import fill, nonzero, scatter, select_from, select_rows

BF16, F16, F32, F64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
I8, I32 = torch.int8, torch.int32


def reduction(op: str, x: torch.Tensor, index: torch.Tensor) -> Workload:
    values = normal(len(index), *x.shape[1:], dtype=x.dtype)
    if op == "multiply" and not x.is_floating_point():
        values |= 1  # or most products would be 0

    def with_torch(x: Any, index: Any, values: Any) -> Any:
        if op == "add":
            return x.index_add(0, index, values)
        spread = index.view(-1, *[1] * (x.ndim - 1)).expand(values.shape)
        return x.scatter_reduce(0, spread, values, {"max": "amax", "multiply": "prod"}[op])

    return Workload(
        (x, index, values),
        lambda x, index, values: getattr(maskops.at(x)[index], op)(values, mode="drop"),
        with_torch,
        index.nbytes + values.nbytes + 2 * x.nbytes,
        tolerance=0
        if op == "max" or not x.is_floating_point()
        else 1e-3
        if x.itemsize > 2
        else 0.1,
    )


def add_by_pairs(side: int, count: int) -> Workload:
    x, cells, values = normal(side, side), zipf(count, side * side), normal(count)
    return Workload(
        (x, cells // side, cells % side, values),
        lambda x, i, j, values: maskops.at(x)[i, j].add(values, mode="drop"),
        lambda x, i, j, values: x.flatten().index_add(0, i * side + j, values).view_as(x),
        2 * cells.nbytes + values.nbytes + 2 * x.nbytes,
        tolerance=1e-3,
    )


def scale_under_mask(length: int) -> Workload:
    x, mask = normal(length, dtype=torch.complex64), draws(length, density=0.5)
    return Workload(
        (x, mask),
        lambda x, mask: maskops.at(x)[mask].multiply(2),
        lambda x, mask: torch.where(mask, x * 2, x),
        mask.nbytes + 2 * x.nbytes,
    )


def set_repeated(size: int, index: torch.Tensor) -> Workload:
    """Equal indices bring equal values, since the peer lets any of them win."""
    x, values = normal(size), normal(size)[index]
    return Workload(
        (x, index, values),
        lambda x, index, values: maskops.at(x)[index].set(values, mode="drop"),
        lambda x, index, values: x.index_put((index,), values),
        index.nbytes + values.nbytes + 2 * x.nbytes,
        {"torch, rewritten": lambda x, index, values: x.scatter(0, index, values)},
    )


def _runs(length: int) -> torch.Tensor:
    return draws(length // 1000 + 1, density=0.3).repeat_interleave(1000)[:length]


def _odd(workload: Any, dtype: torch.dtype, shape: Any, mask_shape: Any) -> Workload:
    return workload(normal(*shape, dtype=dtype), draws(*mask_shape, density=0.3))


def _case(name: str, build: Any) -> Case:
    return Case(f"cliffs: {name}", build)


_LOGITS, _SCORES = (F32, (1024, 32001), (32001,)), (F16, (16, 8, 1001, 1001), (16, 1, 1, 1001))

# fmt: off
CASES = [
    _case("add 16M f32 into 1M, Zipf", lambda: dropping(accumulate((M,), zipf(16 * M, M)))),
    _case("add 16M f32 into 1M, Zipf, hot targets adjacent",
          lambda: reduction("add", normal(M), zipf(16 * M, M, shuffled=False))),
    _case("add 16M f64 into 1M, Zipf",
          lambda: reduction("add", normal(M, dtype=F64), zipf(16 * M, M))),
    _case("add 16M f32 into 1024 x 1024 by two arrays, Zipf", lambda: add_by_pairs(1024, 16 * M)),
    _case("max 16M f32 into 1M, Zipf", lambda: reduction("max", normal(M), zipf(16 * M, M))),
    _case("add 1M rows into f32 131072 x 128, Zipf",
          lambda: dropping(accumulate((131072, 128), zipf(M, 131072)))),
    _case("add 1M rows into int32 131072 x 128",
          lambda: reduction("add", normal(131072, 128, dtype=I32), uniform(M, 131072))),
    _case("max 65,536 rows into bf16 50257 x 768, Zipf",
          lambda: reduction("max", normal(50257, 768, dtype=BF16), zipf(65536, 50257))),
    _case("add 16M f32 into 1M, deterministic",
          lambda: dropping(accumulate((M,), uniform(16 * M, M), deterministic=True))),
    *(_case(f"add 1,024 items into {name} 64M",
            lambda d=dtype: reduction("add", normal(64 * M, dtype=d), uniform(1024, 64 * M)))
      for name, dtype in [("f16", F16), ("int8", I8), ("bool", torch.bool)]),
    _case("add 2,048 rows into bf16 131072 x 1024",
          lambda: reduction("add", normal(131072, 1024, dtype=BF16), uniform(2048, 131072))),
    _case("multiply 4M f32 into 1M", lambda: reduction("multiply", normal(M), uniform(4 * M, M))),
    _case("multiply 4M int32 into 1M",
          lambda: reduction("multiply", normal(M, dtype=I32), uniform(4 * M, M))),
    _case("multiply complex64 8M by a scalar, bool key", lambda: scale_under_mask(8 * M)),
    _case("set 4M f32 into 1M, all one index", lambda: set_repeated(M, uniform(4 * M, 1) + 7)),
    _case("set 16M f32 into 1M, Zipf", lambda: set_repeated(M, zipf(16 * M, M))),
    _case("set 40M f32 into 640M", lambda: without_jax(dropping(put((640 * M,), F32, 40 * M)))),
    _case("add 2,048 rows into a transposed f32 4096 x 4096",
          lambda: reduction("add", normal(4096, 4096).T, uniform(2048, 4096))),
    _case("nonzero, shape (16,) * 6, 0.5", lambda: nonzero((16,) * 6, 0.5)),
    _case("select rows of int8 1M x 33, 0.001", lambda: select_rows((M, 33), I8, 0.001)),
    _case("fill f32 1024 x 32001, mask (32001,)", lambda: _odd(fill, *_LOGITS)),
    _case("fill f16 16 x 8 x 1001 x 1001, mask (16, 1, 1, 1001)", lambda: _odd(fill, *_SCORES)),
    _case("scatter f32 1024 x 32001, mask (32001,)", lambda: _odd(scatter, *_LOGITS)),
    _case("scatter f16 128128 x 1001, mask (128128, 1)",
          lambda: _odd(scatter, F16, (128128, 1001), (128128, 1))),
    *(_case(f"index_fill f32 8191 x 8191, 2048 of axis {axis}",
            lambda axis=axis: dropping(index_fill(8191, 2048, axis)))
      for axis in (0, 1)),
    _case("select int8 128M, 0.5",
          lambda: select_from(normal(128 * M, dtype=I8), draws(128 * M, density=0.5))),
    _case("select int8 128M, 0.3 in runs",
          lambda: select_from(normal(128 * M, dtype=I8), _runs(128 * M))),
]
# fmt: on
