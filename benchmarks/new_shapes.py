"""Calls that never repeat a shape, on a GPU or on a stand-in for its driver."""

import re
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.new_shape_cases import CASES, NewShapeCase
from benchmarks.peers import cupy, free_spare_memory
from benchmarks.records import Result, Suite
from benchmarks.timing import times_on_new_inputs_us

WARM_UP, ROUNDS, CALLS = 300, 11, 100


def _all_inputs(case: NewShapeCase) -> list[tuple[Any, ...]]:
    torch.manual_seed(0)
    return [*map(case.build(), range(WARM_UP + ROUNDS * CALLS))]


def on_gpu(case: NewShapeCase) -> Result:
    """Check every contender against torch, and then time them."""
    free_spare_memory()
    with torch.device("cuda"):
        tensors = _all_inputs(case)
    arrays = {"torch": tensors, "cupy": tree_map_only(torch.Tensor, cupy.from_dlpack, tensors)}
    contenders = {f"maskops, {name}": (case.ours, inputs) for name, inputs in arrays.items()}
    contenders |= {name: (peer, arrays[name.split(",")[0]]) for name, peer in case.peers.items()}
    for name, (function, inputs) in contenders.items():
        for number in range(3):
            got = [*map(torch.from_dlpack, tree_leaves(function(*inputs[number])))]
            expected = tree_leaves(case.peers["torch"](*tensors[number]))
            torch.testing.assert_close(got, expected, msg=f"{case.name}: {name} is wrong")

    times = times_on_new_inputs_us(contenders, torch.cuda.synchronize, WARM_UP, ROUNDS, CALLS)
    ours = {name: times.pop(f"maskops, {name}") for name in arrays}
    return Result(case.name, ours, times)


def on_stand_in(case: NewShapeCase) -> Result:
    """Time the host's side of maskops' call alone."""
    from benchmarks.stand_in import stand_in

    inputs = _all_inputs(case)
    with stand_in() as driver:
        counts_hits = re.match("select|nonzero", case.name)
        driver.answer = tree_leaves(inputs[0])[-1].numel() // 2 if counts_hits else 0
        contenders = {"host": (case.ours, inputs)}
        times = times_on_new_inputs_us(contenders, lambda: None, WARM_UP, ROUNDS, CALLS)
    return Result(case.name, times)


def suite(stand_in: bool) -> Suite:
    if not stand_in:
        return Suite(CASES, on_gpu, needs_modules=("cupy",))
    # At the largest length, the CPU's allocator would take the time.
    cases = [case for case in CASES if f"{4_000_000:,}" not in case.name]
    return Suite(cases, on_stand_in, lambda: {"driver": "stand-in"}, needs_gpu=False)
