"""Check and time the contenders for a pipeline, on other inputs at each step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from benchmarks.case import Function
from benchmarks.records import Result, failure_of
from benchmarks.timing import times_on_new_inputs_us

WARM_UP, ROUNDS = 3, 7


class Case(NamedTuple):
    name: str
    measure: Callable[[str], Result]  # takes the name


def check(got: Any, expected: Any) -> None:
    """Compare two results: integers exactly, and floats loosely, since sums differ in order."""
    for pair in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        own, right = (torch.from_dlpack(x[None]) for x in pair)  # NumPy's scalars lack DLPack
        slack = 0.03 if own.dtype == torch.bfloat16 else 0.01 * own.is_floating_point()
        torch.testing.assert_close(own.double(), right.double(), rtol=slack, atol=slack)


def race(
    name: str,
    ours: Function,
    peers: dict[str, Function],
    inputs: Callable[[int], Sequence[Any]],
    per_round: int,
) -> Result:
    """Time all that agree with the first peer. Another peer's failure is part of the result."""
    steps = [tuple(inputs(step)) for step in range((WARM_UP + ROUNDS) * per_round)]
    expected = next(iter(peers.values()))(*steps[0])
    check(ours(*steps[0]), expected)
    contenders, failures = {"maskops": (ours, steps)}, {}
    for peer, function in peers.items():
        try:
            check(function(*steps[0]), expected)
            contenders[peer] = function, steps
        except Exception as error:
            failures[peer] = failure_of(error)
    wait = torch.cuda.synchronize
    times = times_on_new_inputs_us(contenders, wait, WARM_UP * per_round, ROUNDS, per_round)
    return Result(name, {"maskops": times.pop("maskops")}, times, failures)
