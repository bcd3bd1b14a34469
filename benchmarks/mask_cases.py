"""Select, nonzero, scatter and fill."""

from functools import partial
from typing import Any

import torch

import maskops
from benchmarks.case import Case, M, Workload, draws, normal, sector_bytes
from benchmarks.peers import cupy, jnp

F16, F32, I64 = torch.float16, torch.float32, torch.int64


def select(
    shape: tuple[int, ...],
    dtype: torch.dtype,
    density: float,
    mask_shape: tuple[int, ...] | None = None,
    transposed: bool = False,
) -> Workload:
    x, mask = normal(*shape, dtype=dtype), draws(*(mask_shape or shape), density=density)
    return select_from(x.T if transposed else x, mask)


def select_from(x: torch.Tensor, mask: torch.Tensor) -> Workload:
    needed = mask.expand(x.shape)
    count = int(needed.count_nonzero())
    peers = {
        "cupy": lambda x, mask: x[cupy.broadcast_to(mask, x.shape)],
        "jax": lambda x, mask: jnp.extract(jnp.broadcast_to(mask, x.shape), x, size=count),
        "flaggems": torch.masked_select,
    }
    if x.ndim == 1 and x.is_contiguous() and x.itemsize <= 8:
        peers["cub"] = torch.masked_select
    read = sector_bytes(needed.T if x.ndim == 2 and x.stride(0) == 1 else needed, x.itemsize)
    floor = mask.nbytes + read + count * x.itemsize
    return Workload((x, mask), maskops.masked_select, torch.masked_select, floor, peers)


def select_rows(shape: tuple[int, int], dtype: torch.dtype, density: float) -> Workload:
    x, mask = normal(*shape, dtype=dtype), draws(shape[0], density=density)
    count = int(mask.count_nonzero())
    peers = {
        "torch, rewritten": lambda x, mask: x.index_select(0, mask.nonzero()[:, 0]),
        "cupy": lambda x, mask: x[mask],
        "jax": lambda x, mask: jnp.compress(mask, x, axis=0, size=count),
    }
    floor = (
        mask.nbytes + sector_bytes(mask[:, None].expand(shape), x.itemsize) + count * x[0].nbytes
    )
    ours = partial(maskops.masked_select, axis=0)
    return Workload((x, mask), ours, lambda x, mask: x[mask], floor, peers)


def nonzero(shape: tuple[int, ...], density: float) -> Workload:
    mask = draws(*shape, density=density)
    count = int(mask.count_nonzero())
    peers = {
        "cupy": lambda mask: cupy.argwhere(mask),
        "jax": lambda mask: jnp.argwhere(mask, size=count),
        "flaggems": torch.nonzero,
    }
    floor = mask.nbytes + 8 * count * len(shape)
    return Workload((mask,), maskops.nonzero, torch.nonzero, floor, peers)


def cupy_scatter(x: Any, mask: Any, source: Any) -> Any:
    out = x.copy()
    out[cupy.broadcast_to(mask, x.shape)] = source
    return out


def jax_scatter(x: Any, mask: Any, source: Any) -> Any:
    if mask.ndim < x.ndim:  # it does not cover whole rows
        mask = jnp.broadcast_to(mask, x.shape)
    ranks = jnp.cumsum(mask.ravel()) - 1
    return jnp.where(mask, source.reshape(-1, x.size // mask.size)[ranks].reshape(x.shape), x)


def scatter(x: torch.Tensor, mask: torch.Tensor) -> Workload:
    needed = mask.expand(x.shape)
    source = normal(int(needed.count_nonzero()), dtype=x.dtype)
    peers = {
        "torch.compile": torch.masked_scatter,
        "cupy": cupy_scatter,
        "jax": jax_scatter,
        "flaggems": torch.masked_scatter,
    }
    floor = mask.nbytes + sector_bytes(~needed, x.itemsize) + source.nbytes + x.nbytes
    return Workload((x, mask, source), maskops.masked_scatter, torch.masked_scatter, floor, peers)


def fill(x: torch.Tensor, mask: torch.Tensor) -> Workload:
    def with_torch(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return x.masked_fill(mask, -7)

    peers = {
        "torch, rewritten": lambda x, mask: torch.where(mask, -7, x),
        "torch.compile": with_torch,
        "cupy": lambda x, mask: cupy.where(mask, x.dtype.type(-7), x),
        "jax": lambda x, mask: jnp.where(mask, -7, x),
        "flaggems": with_torch,
    }
    floor = mask.nbytes + sector_bytes(~mask.expand(x.shape), x.itemsize) + x.nbytes
    return Workload(
        (x, mask), lambda x, mask: maskops.masked_fill(x, mask, -7), with_torch, floor, peers
    )


def _row_runs() -> torch.Tensor:
    return draws(128, density=0.3).repeat_interleave(256)[:, None]


def _causal() -> torch.Tensor:
    return torch.ones(2048, 2048, dtype=torch.bool, device="cuda").triu(1)


# fmt: off
LARGE = [
    Case("select: f32 64M, 0.5", lambda: select((64 * M,), F32, 0.5)),
    Case("select: f32 64M, 0.01", lambda: select((64 * M,), F32, 0.01)),
    Case("select: f32 64M, 0.99", lambda: select((64 * M,), F32, 0.99)),
    Case("select: f16 128M, 0.5", lambda: select((128 * M,), F16, 0.5)),
    Case("select: i64 32M, 0.5", lambda: select((32 * M,), I64, 0.5)),
    Case("select: f16 8192 x 16384, mask (16384,), 0.5",
         lambda: select((8192, 16384), F16, 0.5, (16384,))),
    Case("select: f32 8192 x 8192 transposed, 0.5",
         lambda: select((8192, 8192), F32, 0.5, transposed=True)),
    Case("select axis=0: f16 32768 x 4096, 0.7", lambda: select_rows((32768, 4096), F16, 0.7)),
    Case("select axis=0: f32 32M x 3, 0.5", lambda: select_rows((32 * M, 3), F32, 0.5)),
    Case("nonzero: bool 128M, 0.1", lambda: nonzero((128 * M,), 0.1)),
    Case("nonzero: bool 8192 x 16384, 0.1", lambda: nonzero((8192, 16384), 0.1)),
    Case("scatter: f32 64M, 0.5", lambda: scatter(normal(64 * M), draws(64 * M, density=0.5))),
    Case("scatter: f16 32768 x 4096, mask (32768, 1), 0.3 in runs",
         lambda: scatter(normal(32768, 4096, dtype=F16), _row_runs())),
    Case("fill: f32 64M, 0.5", lambda: fill(normal(64 * M), draws(64 * M, density=0.5))),
    Case("fill: f16 64 x 2048 x 2048, causal mask",
         lambda: fill(normal(64, 2048, 2048, dtype=F16), _causal())),
]
SMALL = [
    Case("small select: f32 4096, 0.5", lambda: select((4096,), F32, 0.5)),
    Case("small select: f32 1M, 0.5", lambda: select((M,), F32, 0.5)),
    Case("small scatter: f32 4096, 0.5", lambda: scatter(normal(4096), draws(4096, density=0.5))),
    Case("small fill: f32 4096, 0.5", lambda: fill(normal(4096), draws(4096, density=0.5))),
]
# fmt: on
