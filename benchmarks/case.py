"""What a case of the arrays suite states, and the random inputs that cases are built from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

M = 2**20
SPREAD = 2**18  # cells over which a peer spreads the atomics of a small table
Function = Callable[..., Any]


@dataclass(frozen=True)
class Workload:
    """Inputs on the GPU, and each way to compute the result from them."""

    inputs: tuple[Any, ...]  # torch tensors, or lists of them
    ours: Function  # takes torch or CuPy arrays
    torch: Function  # its result is the right one
    floor_bytes: int
    peers: dict[str, Function] = field(default_factory=dict)  # by the names in `peers.SETUPS`
    tolerance: float = 0  # for sums, whose order differs; relative to the largest item
    ours_on: tuple[str, ...] = ("torch", "cupy")  # also names in `peers.SETUPS`


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[], Workload]
    point: tuple[str, str, float] | None = None  # in a plot: the quantity, the panel and the value
    group: str | None = None


def scratch_bytes(workload: Workload) -> int:
    """The most that one call holds beyond its result, as requested from torch's allocator."""
    torch.cuda.reset_peak_memory_stats()
    result = workload.ours(*workload.inputs)
    stats = torch.cuda.memory_stats()
    del result
    return int(stats["requested_bytes.all.peak"] - stats["requested_bytes.all.current"])


def without_jax(workload: Workload) -> Workload:
    """For huge arrays: JAX never gives memory back, and the other frameworks need it."""
    del workload.peers["jax"]
    return workload


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    if dtype == torch.bool:
        return draws(*shape, density=0.5)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, device="cuda", dtype=dtype)
    return torch.randint(0, torch.iinfo(dtype).max, shape, device="cuda", dtype=dtype)


def draws(*shape: int, density: float) -> torch.Tensor:
    return torch.rand(shape, device="cuda") < density


def uniform(count: int, size: int) -> torch.Tensor:
    return torch.randint(0, size, (count,), device="cuda")


def zipf(count: int, size: int, shuffled: bool = True) -> torch.Tensor:
    """The k-th most common position is drawn in proportion to 1 / k."""
    weights = (1 / torch.arange(1, size + 1, device="cuda", dtype=torch.float64)).cumsum(0)
    draws = torch.rand(count, device="cuda", dtype=torch.float64) * weights[-1]
    ranks = torch.searchsorted(weights, draws)
    return torch.randperm(size, device="cuda")[ranks] if shuffled else ranks


def sector_bytes(needed: torch.Tensor, itemsize: int) -> int:
    """The bytes in the 32-byte sectors that hold a needed item. `needed` is in memory order."""
    per_sector = max(32 // itemsize, 1)
    flat = needed.reshape(-1)
    whole = flat[: len(flat) // per_sector * per_sector].view(-1, per_sector)
    return int(whole.any(1).count_nonzero()) * per_sector * itemsize
