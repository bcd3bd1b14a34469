"""Pipelines and networks on torch tensors, beside eager torch and `torch.compile`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from benchmarks.case import Function
from benchmarks.peers import cupy, free_spare_memory
from benchmarks.pipeline_cases import PIPELINES
from benchmarks.pipeline_cases.networks import NETWORKS, Network
from benchmarks.pipeline_cases.pipeline import Arrays, Pipeline
from benchmarks.records import Result, Suite
from benchmarks.steps import Case, race


def as_tensors(inputs: Arrays) -> list[Any]:
    return [torch.from_dlpack(x) if hasattr(x, "shape") else x for x in inputs]


def _compiled(function: Function) -> Function:
    """Compile afresh, so that the kernels suit this size, and as one graph for any length."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=True, fullgraph=True)


def _pipeline(pipeline: Pipeline, size: int, name: str) -> Result:
    free_spare_memory()
    eager, fusible = (
        partial(f, torch) for f in (pipeline.eager, pipeline.compiled or pipeline.eager)
    )
    peers = {"torch": pipeline.whole(eager), "torch.compile": pipeline.whole(_compiled(fusible))}
    inputs = partial(pipeline.vary, as_tensors(pipeline.inputs(cupy, size)))
    per_round = pipeline.steps_per_round(size)
    return replace(race(name, pipeline.jitted(torch), peers, inputs, per_round), group="pipelines")


def _network(build: Callable[..., Network], size: int, name: str) -> Result:
    free_spare_memory()
    torch.manual_seed(0)
    inputs, ours, eager = build("cuda", size)
    peers = {"torch": eager, "torch.compile": _compiled(eager)}
    return replace(race(name, ours, peers, inputs, per_round=10), group="networks")


def suite() -> Suite:
    on_torch = [pipeline for pipeline in PIPELINES if pipeline.eager]
    cases = [Case(f"{p.name}, {n:,}", partial(_pipeline, p, n)) for p in on_torch for n in p.sizes]
    cases += [Case(f"{name}, {n:,}", partial(_network, f, n)) for name, (f, n) in NETWORKS.items()]
    needed = "cupy", "torch_geometric"
    return Suite(cases, lambda case: case.measure(case.name), needs_modules=needed)
