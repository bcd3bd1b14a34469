"""Sizes, densities, widths and shapes around the main cases, to show that none is special.

Indexed calls run with `mode="drop"`, so that no side has a bounds check.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from benchmarks.case import Case, M, Workload, draws, normal, without_jax
from benchmarks.index_cases import accumulate, dropping, put
from benchmarks.mask_cases import fill, nonzero, scatter, select_from, select_rows

_JAX_MOST_ITEMS = 256 * M
_SIZES = {"1K": 2**10, "16K": 2**14, "256K": 2**18, "4M": 4 * M, "64M": 64 * M, "1G": 2**30}
_PUT_SIZES = {"1K": 2**10, "16K": 2**14, "256K": 2**18} | {f"{n}M": n * M for n in (1, 4, 16, 64)}
_DENSITIES = (0.001, 0.01, 0.1, 0.5, 0.9, 1)
_DTYPES = (torch.int8, torch.float16, torch.float64, torch.complex128)
_FUNCTIONS = {"select": select_from, "scatter": scatter, "fill": fill}
Inputs = tuple[torch.Tensor, torch.Tensor]


def _case(
    name: str, build: Callable[[], Workload], point: tuple[str, str, float] | None = None
) -> Case:
    def within_memory() -> Workload:
        workload = build()
        return without_jax(workload) if workload.inputs[0].numel() > _JAX_MOST_ITEMS else workload

    return Case(f"sweep, {name}", within_memory, point)


def _flat(length: int, density: float = 0.5, dtype: torch.dtype = torch.float32) -> Inputs:
    return normal(length, dtype=dtype), draws(length, density=density)


def _runs() -> Inputs:
    return normal(64 * M), draws(64 * M // 1000 + 1, density=0.3).repeat_interleave(1000)[: 64 * M]


def _blobs() -> Inputs:
    heights = torch.nn.functional.interpolate(normal(1, 1, 64, 64), (8192, 8192), mode="bilinear")
    return normal(64 * M), heights.view(-1) > 0.5


def _offset() -> Inputs:
    x, mask = _flat(64 * M)
    return x[1:-2], mask[3:]


def _cropped() -> Inputs:
    return normal(8200, 8200)[3:8194, 5:8196], draws(8191, 8191, density=0.5)


_SHAPES: dict[str, Callable[[], Inputs]] = {
    "runs of 1000": _runs,
    "blobs": _blobs,
    "odd length and starts": _offset,
    "cropped 8191 x 8191": _cropped,
}


def _each_function(
    name: str, inputs: Callable[[], Inputs], axis: tuple[str, float] | None = None
) -> Iterator[Case]:
    for function, workload in _FUNCTIONS.items():
        point = axis and (axis[0], function, axis[1])
        yield _case(f"{function}: {name}", lambda workload=workload: workload(*inputs()), point)


def _put(length: int, **options: bool) -> Workload:
    return dropping(put((length,), torch.float32, length // 16), **options)


def _cases() -> Iterator[Case]:
    for name, length in _SIZES.items():
        yield from _each_function(f"f32 {name}", partial(_flat, length), ("size", length))
        yield _case(
            f"nonzero: {name}", partial(nonzero, (length,), 0.5), ("size", "nonzero", length)
        )
    for density in _DENSITIES:
        name = f"64M, density {density}"
        yield from _each_function(
            f"f32 {name}", partial(_flat, 64 * M, density), ("density", density)
        )
        point = ("density", "nonzero", density)
        yield _case(f"nonzero: {name}", partial(nonzero, (64 * M,), density), point)
    for dtype in _DTYPES:
        inputs = partial(_flat, 256 * M // dtype.itemsize, dtype=dtype)
        yield from _each_function(f"256 MiB of {dtype.itemsize}-byte items", inputs)
    for name, inputs in _SHAPES.items():
        yield from _each_function(f"f32 64M, {name}", inputs)
    yield _case("select axis=0: f32 1M x 59", partial(select_rows, (M, 59), torch.float32, 0.5))
    for name, length in _PUT_SIZES.items():
        yield _case(f"put: 1/16 of f32 {name}", partial(_put, length))
    for name in ("1M", "4M"):
        promised = partial(_put, _PUT_SIZES[name], unique_indices=True)
        yield _case(f"put: 1/16 of f32 {name}, unique_indices", promised)
    yield _case(
        "accumulate: 16M f32 into 64K, sorted",
        lambda: dropping(accumulate((2**16,), torch.arange(16 * M, device="cuda") // 256)),
    )


CASES = list(_cases())
