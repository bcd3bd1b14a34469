"""Pipelines under `jit` on CuPy arrays, with another length at each step."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import maskops
from benchmarks.costs import in_fresh_processes
from benchmarks.jit_cases import PIPELINES, Pipeline
from benchmarks.peers import cupy, free_spare_memory
from benchmarks.records import Result, Suite
from benchmarks.timing import times_on_new_inputs_us

ROUNDS, LARGE_BYTES = 7, 2**25

_FIRST_CALL = """
import time, cupy, maskops
from benchmarks.jit_cases import PIPELINES
pipeline = PIPELINES[{}]
inputs = pipeline.inputs(cupy, pipeline.sizes[-1])
cupy.cuda.runtime.deviceSynchronize(); start = time.perf_counter()
maskops.jit(pipeline.ours)(*inputs)
cupy.cuda.runtime.deviceSynchronize(); print(time.perf_counter() - start)
"""


class Case(NamedTuple):
    name: str
    measure: Callable[[str], Result]


def _step(pipeline: Pipeline, size: int, name: str) -> Result:
    """Check every contender against the plain code, and then time them."""
    free_spare_memory()
    whole = pipeline.inputs(cupy, size)
    calls = 3 if whole[0].nbytes >= LARGE_BYTES else 40

    def shortened(step: int) -> tuple[Any, ...]:
        end = len(whole[0]) - step % (len(whole[0]) // 16)
        return tuple(given[:end] if hasattr(given, "shape") else given for given in whole)

    steps = [*map(shortened, range((ROUNDS + 3) * calls))]
    functions = {"CuPy": maskops.jit(pipeline.ours), "plain": partial(pipeline.plain, cupy)}
    if pipeline.expert:
        functions["expert"] = partial(pipeline.expert, cupy)
    expected = functions["plain"](*whole)
    for function in functions.values():
        for got, right in zip(function(*whole), expected, strict=True):
            cupy.testing.assert_allclose(got, right, rtol=1e-2, atol=1e-2)
    contenders = {own: (function, steps) for own, function in functions.items()}
    wait = cupy.cuda.runtime.deviceSynchronize
    times = times_on_new_inputs_us(contenders, wait, 3 * calls, ROUNDS, calls)
    ours = {"CuPy": times.pop("CuPy")}
    over_plain = {"Over plain CuPy": round(times["plain"] / ours["CuPy"], 1)}
    return Result(name, ours, times, figures=over_plain, group="steps")


def _first_call(number: int, name: str) -> Result:
    seconds = in_fresh_processes(_FIRST_CALL.format(number))[0]
    return Result(name, figures={"Seconds, with an empty cache": seconds}, group="first call")


def suite() -> Suite:
    cases = [Case(f"{p.name}, {n:,}", partial(_step, p, n)) for p in PIPELINES for n in p.sizes]
    for number, pipeline in enumerate(PIPELINES):
        cases.append(Case(f"{pipeline.name}, first call", partial(_first_call, number)))
    return Suite(cases, lambda case: case.measure(case.name), needs_modules=("cupy",))
