"""The costs besides a case's time: `python -m benchmarks.budgets [FILE]`."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

import maskops
from benchmarks import group_cases, index_cases, mask_cases, peers
from benchmarks.case import M, draws, normal, uniform
from benchmarks.measure import scratch_bytes, times_us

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


class Bare:
    """An array that speaks DLPack and nothing else."""

    def __init__(self, array: Any) -> None:
        self.__dlpack_device__, self._array = array.__dlpack_device__, array

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)


def cost_per_call() -> dict[str, float]:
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
        "bare DLPack": peers.Runner(lambda: fill(*bare)),
        "JAX, eager": peers.Runner(lambda: fill(*eager)),
        "jax.jit": peers.on_jax(fill, inputs),
        "jax.jit of jnp.where, for comparison": peers.on_jax(where, inputs),
    }
    return dict(zip(runners, times_us([*runners.values()]), strict=True))


def growth() -> dict[str, dict[str, float]]:
    """Time and scratch for 160M items over those for 16M."""
    builders = {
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

    def costs(workload: Any) -> tuple[float, int]:
        (time,) = times_us([peers.on_torch(workload.ours, workload.inputs)])
        return time, scratch_bytes(workload)

    pairs = {
        name: (costs(build(16 * M)), costs(build(160 * M))) for name, build in builders.items()
    }
    return {
        name: {
            "time": round(large[0] / small[0], 1),
            "scratch": round(large[1] / max(small[1], 1), 1),
        }
        for name, (small, large) in pairs.items()
    }


def _in_fresh_process(script: str) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TRITON_CACHE_DIR": cache}
        printed = subprocess.check_output([sys.executable, "-c", script], env=environment)
    return [round(float(number), 2) for number in printed.split()]


def import_seconds() -> float:
    """NumPy's import included, and with the bytecode that an installer would have written."""
    compileall.compile_dir(Path(maskops.__file__).parent, quiet=1)
    return min(_in_fresh_process(_IMPORT)[0] for _ in range(3))


def first_calls() -> dict[str, dict[str, float]]:
    """Seconds with Triton's cache empty, and the kernels that 1,100 more lengths then compile."""
    with ThreadPoolExecutor(max(os.cpu_count() or 1, 2) // 2) as threads:
        printed = threads.map(_in_fresh_process, map(_FRESH_PROCESS.format, _CALLS))
    return {
        call: {"seconds": seconds, "further kernels": int(kernels)}
        for call, (seconds, kernels) in zip(_CALLS, printed, strict=True)
    }


if __name__ == "__main__":
    measured = {
        "card": torch.cuda.get_device_name(),
        "call_us": cost_per_call(),
        "growth": growth(),
        "import_s": import_seconds(),
        "first_calls": first_calls(),
    }
    print(text := json.dumps(measured, indent=1))
    if len(sys.argv) > 1:
        Path(sys.argv[1]).write_text(text + "\n")
