"""Pipelines under `jit` on CuPy arrays, beside plain CuPy and an expert's hand-written kernels."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.costs import in_fresh_processes
from benchmarks.peers import cupy, free_spare_memory
from benchmarks.pipeline_cases import PIPELINES
from benchmarks.pipeline_cases.pipeline import Pipeline
from benchmarks.records import Result, Suite
from benchmarks.steps import Case, race

_FIRST_CALL = """
import time, cupy, numpy
from benchmarks.pipeline_cases import PIPELINES
pipeline = PIPELINES[{}]
inputs = pipeline.inputs(cupy, pipeline.sizes[-1])
cupy.cuda.runtime.deviceSynchronize(); start = time.perf_counter()
pipeline.jitted(numpy)(*inputs)
cupy.cuda.runtime.deviceSynchronize(); print(time.perf_counter() - start)
"""


def _steps(pipeline: Pipeline, size: int, name: str) -> Result:
    free_spare_memory()
    ways = {"plain": pipeline.plain, "expert": pipeline.expert}
    peers = {peer: pipeline.whole(partial(step, cupy)) for peer, step in ways.items() if step}
    inputs = partial(pipeline.vary, pipeline.inputs(cupy, size))
    per_round = pipeline.steps_per_round(size)
    result = race(name, pipeline.jitted(np), peers, inputs, per_round)
    over_plain = round(result.peers_us["plain"] / result.slowest_us, 1)
    return replace(result, figures={"Over plain CuPy": over_plain}, group="steps")


def _first_call(number: int, name: str) -> Result:
    seconds = in_fresh_processes(_FIRST_CALL.format(number))[0]
    return Result(name, figures={"Seconds, with an empty cache": seconds}, group="first call")


def suite() -> Suite:
    cases = [Case(f"{p.name}, {n:,}", partial(_steps, p, n)) for p in PIPELINES for n in p.sizes]
    for number, pipeline in enumerate(PIPELINES):
        cases.append(Case(f"{pipeline.name}, first call", partial(_first_call, number)))
    return Suite(cases, lambda case: case.measure(case.name), needs_modules=("cupy",))
