"""Whole programs from the examples, whose shapes change at every step."""

import random
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map

from benchmarks.peers import free_spare_memory
from benchmarks.records import Result, Suite
from benchmarks.timing import times_on_new_inputs_us
from examples import graph_layer, label_statistics, mixture_of_experts, particles, sum_by_key

WARM_UP, ROUNDS, STEPS = 40, 7, 10
Inputs = tuple[Any, ...]


class Program(NamedTuple):
    name: str
    example: ModuleType
    size: int  # a step's is within a tenth of this
    build: Callable[[int], Callable[[int], Inputs]]  # from the largest size, and then a step's


def _particles(most: int) -> Callable[[int], Inputs]:
    whole = particles.inputs(most)
    return lambda count: tree_map(lambda array: array[:count], whole)


def _image(width: int, most: int) -> Callable[[int], Inputs]:
    image, labels, _ = label_statistics.inputs(most, width)
    return lambda height: (image[:height], labels[:height], int(labels[:height].max()) + 1)


def _table(keys: int, most: int) -> Callable[[int], Inputs]:
    table, _ = sum_by_key.inputs(most, keys)
    return lambda rows: ({name: column[:rows] for name, column in table.items()}, keys + rows % 64)


def _tokens(most: int) -> Callable[[int], Inputs]:
    *by_token, matrices = mixture_of_experts.inputs("cuda", most)
    return lambda count: (*(array[:count] for array in by_token), matrices)


def _graph(_: int) -> Callable[[int], Inputs]:
    return partial(graph_layer.inputs, "cuda")


# fmt: off
CASES = [
    Program("CuPy: cull, split and deposit 100K particles", particles, 100_000, _particles),
    Program("the same, 4M", particles, 4_000_000, _particles),
    Program("CuPy: statistics of the labels in 1024 x 1024 pixels",
            label_statistics, 1024, partial(_image, 1024)),
    Program("the same, 4096 x 4096", label_statistics, 4096, partial(_image, 4096)),
    Program("CuPy: filter 200K rows, and sum by 1,000 keys",
            sum_by_key, 200_000, partial(_table, 1000)),
    Program("the same, 20M by 100K", sum_by_key, 20_000_000, partial(_table, 100_000)),
    Program("torch: route 4,096 tokens to 2 of 8 experts", mixture_of_experts, 4096, _tokens),
    Program("torch: mean of neighbours, 100K edges of width 64", graph_layer, 100_000, _graph),
    Program("the same, 5M", graph_layer, 5_000_000, _graph),
]
# fmt: on


def _peers(example: ModuleType) -> dict[str, Callable[..., Any]]:
    framework = "torch" if hasattr(example, "torch") else "cupy"
    peers = {framework: example.plain, f"{framework}, rewritten": example.workaround}
    if framework == "torch":
        torch.compiler.reset()
        fusible = example.plain if example is graph_layer else example.workaround
        peers["torch.compile"] = torch.compile(fusible, dynamic=True)
    return peers


def _check(example: ModuleType, got: Any, expected: Any) -> None:
    for pair in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        pair = [torch.from_dlpack(array).double() for array in pair]
        if example is particles:  # whose order is free
            pair = [array.sort(0).values for array in pair]
        tolerance = 0.03 if example is mixture_of_experts else 1e-4
        torch.testing.assert_close(*pair, rtol=tolerance, atol=tolerance)


def measure(program: Program) -> Result:
    """Check the program against every peer, and then time one step of each."""
    free_spare_memory()
    torch.manual_seed(0)
    least, most, example = program.size * 9 // 10, program.size * 11 // 10, program.example
    sizes = random.Random(0).sample(range(least, most), WARM_UP + ROUNDS * STEPS)
    steps, peers = [*map(program.build(most), sizes)], _peers(example)
    for peer in peers.values():
        _check(example, example.with_maskops(*steps[0]), peer(*steps[0]))
    contenders = {n: (f, steps) for n, f in {"maskops": example.with_maskops, **peers}.items()}
    times = times_on_new_inputs_us(contenders, torch.cuda.synchronize, WARM_UP, ROUNDS, STEPS)
    return Result(program.name, {"maskops": times.pop("maskops")}, times)


def suite() -> Suite:
    return Suite(CASES, measure, needs_modules=("cupy",))
