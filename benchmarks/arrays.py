"""Single calls that repeat one shape, beside every peer that can make them."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from benchmarks import (
    cliff_cases,
    example_cases,
    group_cases,
    index_cases,
    machine,
    mask_cases,
    peers,
    sweep_cases,
)
from benchmarks.case import Case, Function, scratch_bytes
from benchmarks.records import Result, Suite, failure_of
from benchmarks.timing import Runner, times_us

_GROUPS = {
    "large": mask_cases.LARGE + index_cases.LARGE,
    "small": mask_cases.SMALL + index_cases.SMALL,
    "other": index_cases.OTHER,
    "along": index_cases.ALONG,
    "tree": index_cases.TREES,
    "groups": group_cases.CASES,
    "cliffs": cliff_cases.CASES,
    "pipeline": example_cases.CASES,
    "sweep": sweep_cases.CASES,
}
CASES = [replace(case, group=group) for group, cases in _GROUPS.items() for case in cases]


@cache
def _copy_bandwidth() -> float:
    """Bytes read and written per second by a 1 GiB device copy."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    copy_us = times_us({"copy": Runner(lambda: target.copy_(source))})["copy"]
    return 2 * source.nbytes / (1e-6 * copy_us)


def _conditions() -> dict[str, Any]:
    return {
        "copy bandwidth, GB/s": round(_copy_bandwidth() / 1e9),
        "CUDA toolkit for CUB": machine.cuda_toolkit(),
        "missing peers": ", ".join(peers.missing()),
    }


def _checked(runner: Runner, expected: Any, tolerance: float) -> Runner:
    with runner.context():
        result = runner.call()
        runner.wait(result)
        pairs = zip(tree_leaves(runner.to_torch(result)), tree_leaves(expected), strict=True)
        for got, right in pairs:
            if tolerance:
                got, right = got.nan_to_num(), right.nan_to_num()  # an empty segment's mean
                same = (got.float() - right.float()).abs().max() <= tolerance * right.abs().max()
            else:
                same = torch.equal(got.to(right.dtype), right)
            if got.shape != right.shape or not same:
                raise RuntimeError("the result differs from torch's")
    return runner


def measure(case: Case, wanted_peers: Collection[str]) -> Result:
    """Check every contender's result against torch's, and then time them."""
    peers.free_spare_memory()
    torch.manual_seed(0)
    workload = case.build()
    expected = workload.torch(*workload.inputs)

    def ready(name: str, function: Function) -> Runner:
        return _checked(peers.SETUPS[name](function, workload.inputs), expected, workload.tolerance)

    missing, failures = peers.missing(), {}
    settings = [name for name in workload.ours_on if name not in missing]
    runners = {f"maskops, {name}": ready(name, workload.ours) for name in settings}
    for name, function in {"torch": workload.torch, **workload.peers}.items():
        if name in wanted_peers and name not in missing:
            try:
                runners[name] = ready(name, function)
            except Exception as error:
                failures[name] = failure_of(error)
    times = times_us(runners)
    ours = {name: times.pop(f"maskops, {name}") for name in settings}
    return Result(
        case.name,
        ours,
        times,
        failures,
        floor_us=round(1e6 * workload.floor_bytes / _copy_bandwidth(), 1),
        scratch_bytes=scratch_bytes(workload) if "torch" in settings else None,
        group=case.group,
        point=case.point,
    )


def _chosen(kind: str, names: list[str] | None, known: Collection[str]) -> Collection[str]:
    """The names given on the command line, or else all that are known."""
    for name in names or ():
        if name not in known:
            raise ValueError(f"no {kind} is named {name!r}; choose from {list(known)}")
    return known if names is None else names


def suite(groups: list[str] | None, wanted_peers: list[str] | None) -> Suite:
    chosen = _chosen("group", groups, _GROUPS)
    return Suite(
        [case for case in CASES if case.group in chosen],
        partial(measure, wanted_peers=_chosen("peer", wanted_peers, peers.SETUPS)),
        _conditions,
    )
