"""Set each peer up to run on a workload's inputs."""

import ctypes
import hashlib
import importlib
import importlib.util
import os
import shutil
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map

from benchmarks.case import Function
from benchmarks.timing import Runner

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _optional(module: str) -> Any:
    found = importlib.util.find_spec(module.partition(".")[0])
    return importlib.import_module(module) if found else None


cupy, jax, jnp, flag_gems = map(_optional, ("cupy", "jax", "jax.numpy", "flag_gems"))


def free_spare_memory() -> None:
    """Empty the frameworks' pools, since none can use another's spare memory."""
    torch.cuda.empty_cache()
    if cupy:
        cupy.get_default_memory_pool().free_all_blocks()


def on_torch(function: Function, inputs: tuple[Any, ...]) -> Runner:
    return Runner(lambda: function(*inputs))


def on_cupy(function: Function, inputs: tuple[Any, ...]) -> Runner:
    arrays = tree_map(cupy.from_dlpack, inputs)
    return Runner(lambda: function(*arrays))


def _compiled(function: Function, inputs: tuple[Any, ...]) -> Runner:
    torch.compiler.reset()
    return on_torch(torch.compile(function, dynamic=False), inputs)


def on_jax(function: Function, inputs: tuple[Any, ...]) -> Runner:
    """JAX gets 32-bit indices, its default, and aligned copies, since it has no views."""
    wide = getattr(inputs[0], "itemsize", 0) >= 8

    def context() -> Any:
        return jax.enable_x64(wide)

    with context():
        arrays = tree_map(lambda tensor: jnp.from_dlpack(tensor.contiguous().clone()), inputs)
    jitted = jax.jit(function)
    return Runner(lambda: jitted(*arrays), jax.block_until_ready, context=context)


def _in_graph(function: Function, inputs: tuple[Any, ...]) -> Runner:
    function(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # JAX polls its streams
        result = function(*inputs)
    return Runner(graph.replay, to_torch=lambda _: result)


def _flag_gems(function: Function, inputs: tuple[Any, ...]) -> Runner:
    return Runner(lambda: function(*inputs), context=flag_gems.use_gems)


@cache
def _cub_select() -> Any:
    source = Path(__file__).with_name("cub_select.cu")
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability())
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:12]
    library = source.parents[1] / "build" / f"cub_select-{architecture}-{digest}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        flags = ["-O3", f"-arch={architecture}", "-shared", "-Xcompiler=-fPIC"]
        subprocess.run(["nvcc", *flags, source, "-o", library], check=True)
    function = ctypes.CDLL(str(library)).select_flagged
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    function.argtypes = [pointer, ctypes.c_size_t, *[pointer] * 4, integer, integer]
    return function


def _cub(_: Function, inputs: tuple[Any, ...]) -> Runner:
    x, mask = inputs
    scratch = torch.empty(len(x) // 16 + 2**20, dtype=torch.uint8, device="cuda")
    buffers = (x, mask, torch.empty_like(x), torch.empty(1, dtype=torch.int32, device="cuda"))
    arguments = (
        scratch.data_ptr(),
        len(scratch),
        *(b.data_ptr() for b in buffers),
        len(x),
        x.itemsize,
    )
    select = _cub_select()

    def to_torch(count: int) -> torch.Tensor:
        if count < 0:
            raise RuntimeError(f"CUB failed with {len(scratch)} bytes of scratch")
        return buffers[2][:count]

    return Runner(lambda: select(*arguments), to_torch=to_torch)


SETUPS: dict[str, Callable[[Function, tuple[Any, ...]], Runner]] = {
    "torch": on_torch,
    "torch, rewritten": on_torch,
    "torch.compile": _compiled,
    "torch, graph": _in_graph,
    "torch.compile, graph": lambda function, inputs: _in_graph(torch.compile(function), inputs),
    "jax, rewritten": on_jax,
    "cupy": on_cupy,
    "jax": on_jax,
    "cub": _cub,
    "flaggems": _flag_gems,
}


def missing() -> list[str]:
    present = {"cupy": cupy, "jax": jax, "cub": shutil.which("nvcc"), "flaggems": flag_gems}
    return [name for name, found in present.items() if not found]
