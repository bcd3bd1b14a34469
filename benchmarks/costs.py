"""Costs besides a large call's time: host time, growth with size, import and first calls."""

import compileall
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

import maskops
from benchmarks import group_cases, index_cases, mask_cases, peers
from benchmarks.case import M, Workload, draws, normal, scratch_bytes, uniform
from benchmarks.records import Result, Suite
from benchmarks.timing import Runner, times_us

_IMPORT = "import time; t = time.perf_counter(); import maskops; print(time.perf_counter() - t)"
_FRESH_PROCESS = """
import time, cupy, numpy, maskops
from maskops._cuda import driver
modules, load = [], driver.load_function
driver.load_function = lambda *arguments: modules.append(None) or load(*arguments)
count = numpy.arange(2**20)
whole = [cupy.asarray(array) for array in (count.astype("f"), count % 2 == 0, count)]
def call(length):
    x, m, i = (array[:length] for array in whole)
    maskops.{}
start = time.perf_counter(); call(2**20); seconds, first = time.perf_counter() - start, len(modules)
for length in numpy.unique(numpy.geomspace(1, 2**20, 1500).astype(int))[:-1].tolist():
    call(length)
print(seconds, len(modules) - first)
"""
_GATHERED_MEAN = """
import time, cupy, maskops
random = cupy.random.default_rng(0)
x = random.random((169_343, 128), "f")
sources, targets = random.integers(0, len(x), (2, 2_300_000))
cupy.cuda.runtime.deviceSynchronize(); start = time.perf_counter()
maskops.segment_reduce(x, "mean", ids=targets, num_segments=len(x), indices=sources)
cupy.cuda.runtime.deviceSynchronize(); print(time.perf_counter() - start)
"""
_CALLS = (
    "masked_select(x, m)",
    "masked_scatter(x, m, x)",
    "masked_fill(x, m, 0)",
    "nonzero(m)",
    "index_put(x, i, x)",
    "index_put(x, i, x, True)",
    "index_fill(x, 0, i, 0)",
    "at(x)[i].get()",
)
_BY_LENGTH: dict[str, Callable[[int], Workload]] = {
    "select": lambda n: mask_cases.select_from(normal(n), draws(n, density=0.5)),
    "scatter": lambda n: mask_cases.scatter(normal(n), draws(n, density=0.5)),
    "fill": lambda n: mask_cases.fill(normal(n), draws(n, density=0.5)),
    "nonzero": lambda n: mask_cases.nonzero((n,), 0.1),
    "put": lambda n: index_cases.put((n,), torch.float32, n // 16),
    "group_by": lambda n: group_cases.group_by(uniform(n, 256), 256),
    "by offsets": lambda n: group_cases.by_offsets("sum", uniform(n, n // 8), n // 8),
    "by ids": lambda n: group_cases.argmax(uniform(n, M), M),
    "repeat": lambda n: group_cases.repeat(normal(n), uniform(n, 8)),
}


class Case(NamedTuple):
    name: str
    group: str
    figures: Callable[[], dict[str, float]]


class Bare:
    """An array that speaks DLPack and nothing else."""

    def __init__(self, array: Any) -> None:
        self.__dlpack_device__, self._array = array.__dlpack_device__, array

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)


def _host_times() -> dict[str, float]:
    """Microseconds for `masked_fill` of 4096 float32, which is nearly all host time."""
    inputs = normal(4096), draws(4096, density=0.5)

    def fill(x: Any, mask: Any) -> Any:
        return maskops.masked_fill(x, mask, -7.0)

    def where(x: Any, mask: Any) -> Any:
        return peers.jnp.where(mask, -7.0, x)

    bare = [Bare(peers.cupy.from_dlpack(tensor)) for tensor in inputs]
    eager = [peers.jnp.from_dlpack(tensor) for tensor in inputs]
    runners = {
        "torch": peers.on_torch(fill, inputs),
        "CuPy": peers.on_cupy(fill, inputs),
        "bare DLPack": Runner(lambda: fill(*bare)),
        "JAX, eager": Runner(lambda: fill(*eager)),
        "jax.jit": peers.on_jax(fill, inputs),
        "jax.jit of jnp.where, for comparison": peers.on_jax(where, inputs),
    }
    for count in (1, 11):
        runners[f"{count} compiled"] = Runner(partial(_compiled_chain(fill, count), *inputs))
    times = times_us(runners)
    extra = times.pop("11 compiled") - times.pop("1 compiled")
    return times | {"one more in torch.compile": round(extra / 10, 1)}


def _compiled_chain(step: Callable[[Any, Any], Any], count: int) -> Callable[..., Any]:
    def chain(x: Any, mask: Any) -> Any:
        for _ in range(count):
            x = step(x, mask)
        return x

    return torch.compile(chain, fullgraph=True)


def _growth(build: Callable[[int], Workload]) -> dict[str, float]:
    """Time and scratch for 160M items, over those for 16M."""

    def costs(workload: Workload) -> tuple[float, int]:
        times = times_us({"maskops": peers.on_torch(workload.ours, workload.inputs)})
        return times["maskops"], scratch_bytes(workload)

    small, large = costs(build(16 * M)), costs(build(160 * M))
    return {
        "Time, 160M over 16M": round(large[0] / small[0], 1),
        "Scratch, 160M over 16M": round(large[1] / max(small[1], 1), 1),
    }


def in_fresh_processes(script: str, count: int = 1) -> list[float]:
    """Collect the numbers that a script prints. Triton's cache is empty before its first run."""
    with tempfile.TemporaryDirectory() as folder:
        command, environment = [sys.executable, "-c", script], {"TRITON_CACHE_DIR": folder}
        runs = [
            subprocess.check_output(command, env=os.environ | environment) for _ in range(count)
        ]
    return [round(float(number), 2) for printed in runs for number in printed.split()]


def _import() -> dict[str, float]:
    """Time the import, NumPy's included, with the bytecode that an installer would have written."""
    compileall.compile_dir(Path(maskops.__file__).parent, quiet=1)
    return {"Seconds": min(in_fresh_processes(_IMPORT, 3))}


@cache
def _first_calls() -> dict[str, list[float]]:
    """Run each of the calls in a fresh process, on half of the cores at once."""
    with ThreadPoolExecutor(max(os.cpu_count() or 1, 2) // 2) as threads:
        printed = threads.map(in_fresh_processes, map(_FRESH_PROCESS.format, _CALLS))
    return dict(zip(_CALLS, printed, strict=True))


def _first_call(call: str) -> dict[str, float]:
    """Seconds with Triton's cache empty, and the kernels that 1,100 more lengths then compile."""
    seconds, kernels = _first_calls()[call]
    return {"Seconds": seconds, "Further kernels": int(kernels)}


def _first_result() -> dict[str, float]:
    empty, *filled = in_fresh_processes(_GATHERED_MEAN, 3)
    return {"Seconds, with an empty cache": empty, "In a new process after that": min(filled)}


CASES = [
    Case("fill of 4096 float32, µs", "host time", _host_times),
    *(Case(name, "growth", partial(_growth, build)) for name, build in _BY_LENGTH.items()),
    Case("import maskops", "import", _import),
    Case("mean over 2.3M gathered rows of 128", "first result", _first_result),
    *(Case(call, "first call", partial(_first_call, call)) for call in _CALLS),
]


def measure(case: Case) -> Result:
    return Result(case.name, figures=case.figures(), group=case.group)


def suite() -> Suite:
    return Suite(CASES, measure, needs_modules=("cupy", "jax"))
