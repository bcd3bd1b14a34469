"""Time contenders that take turns, so that a slow moment of the machine falls on none alone."""

import contextlib
import gc
import random
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map

from benchmarks.case import Function


@dataclass(frozen=True)
class Runner:
    """A call on the GPU, with its inputs bound."""

    call: Callable[[], Any]
    wait: Callable[[Any], Any] = lambda _: torch.cuda.synchronize()
    to_torch: Callable[[Any], Any] = lambda result: tree_map(torch.from_dlpack, result)
    context: Callable[[], Any] = contextlib.nullcontext


def _medians_us(turns: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Take every turn once a round, in shuffled order. A turn returns its seconds per call."""
    seconds: dict[str, list[float]] = {name: [] for name in turns}
    order, draw = list(turns), random.Random(0)
    for _ in range(rounds):
        draw.shuffle(order)
        for name in order:
            seconds[name].append(turns[name]())
    return {name: round(1e6 * statistics.median(own), 1) for name, own in seconds.items()}


def _seconds_per_call(runner: Runner, calls: int) -> float:
    with runner.context():
        if calls > 1:  # the runner before has left the host's caches cold
            runner.wait(runner.call())
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            result = runner.call()
        runner.wait(result)
        return (time.perf_counter() - start) / calls


def _calls_per_round(runner: Runner, seconds: float) -> int:
    once = min(_seconds_per_call(runner, 1) for _ in range(2))  # the first may compile
    if once < seconds:
        once = min(_seconds_per_call(runner, 3) for _ in range(2))
    return max(1, round(seconds / once))


def times_us(
    runners: dict[str, Runner], rounds: int = 9, seconds: float = 0.01
) -> dict[str, float]:
    """Time whole Python calls, issued back to back for `seconds`: the median of the rounds."""
    turns = {
        name: partial(_seconds_per_call, runner, _calls_per_round(runner, seconds))
        for name, runner in runners.items()
    }
    return _medians_us(turns, rounds)


def times_on_new_inputs_us(
    contenders: dict[str, tuple[Function, Sequence[tuple[Any, ...]]]],
    wait: Callable[[], None],
    warm_up: int,
    rounds: int,
    calls: int,
) -> dict[str, float]:
    """Time rounds of `calls` calls, in which no contender sees any of its inputs twice."""
    used = dict.fromkeys(contenders, 0)

    def seconds(name: str, count: int) -> float:
        function, inputs = contenders[name]
        batch = inputs[used[name] : used[name] + count]
        used[name] += count
        wait()
        start = time.perf_counter()
        for arguments in batch:
            function(*arguments)
        wait()
        return (time.perf_counter() - start) / len(batch)

    for name in contenders:
        seconds(name, warm_up)
    gc.collect()
    return _medians_us({name: partial(seconds, name, calls) for name in contenders}, rounds)


def best_times_us(*calls: Callable[[], Any]) -> list[int]:
    """Time single calls on the CPU: the best of 7 or more rounds, over at least 0.3 seconds."""
    rounds, end = [], time.perf_counter() + 0.3
    while len(rounds) < 7 or time.perf_counter() < end:
        rounds.append([timeit.timeit(call, number=1) for call in calls])
    return [round(1e6 * min(seconds)) for seconds in zip(*rounds, strict=True)]
