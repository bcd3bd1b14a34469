"""Check and time one case."""

import gc
import random
import statistics
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from benchmarks import peers
from benchmarks.case import Case, Function, Workload


def _seconds_per_call(runner: peers.Runner, calls: int) -> float:
    with runner.context():
        if calls > 1:  # the runner before has left the host's caches cold
            runner.wait(runner.call())
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            result = runner.call()
        runner.wait(result)
        return (time.perf_counter() - start) / calls


def _calls_per_round(runner: peers.Runner, seconds: float) -> int:
    once = min(_seconds_per_call(runner, 1) for _ in range(2))  # the first may compile
    if once < seconds:
        once = min(_seconds_per_call(runner, 3) for _ in range(2))
    return max(1, round(seconds / once))


def times_us(
    runners: Sequence[peers.Runner], rounds: int = 9, seconds: float = 0.01
) -> list[float]:
    """For each runner, the median over rounds of whole Python calls, issued back to back.

    The runners take turns in changing order, so that neither a slow moment of the host nor the
    work that another framework leaves running falls on one alone.
    """
    times: list[list[float]] = [[] for _ in runners]
    turns = [(r, _calls_per_round(r, seconds), own) for r, own in zip(runners, times, strict=True)]
    order = random.Random(0)
    for _ in range(rounds):
        order.shuffle(turns)
        for runner, calls, own in turns:
            own.append(_seconds_per_call(runner, calls))
    return [round(1e6 * statistics.median(own), 1) for own in times]


def times_on_new_inputs_us(
    contenders: dict[str, tuple[Function, Sequence[tuple[Any, ...]]]],
    wait: Callable[[], None],
    warm_up: int,
    calls: int,
) -> dict[str, float]:
    """As `times_us`, with `calls` to a round. No contender sees any of its inputs twice."""

    def seconds(name: str, start: int, count: int) -> float:
        function, inputs = contenders[name]
        batch = inputs[start : start + count]
        wait()
        began = time.perf_counter()
        for arguments in batch:
            function(*arguments)
        wait()
        return (time.perf_counter() - began) / count

    rounds: dict[str, list[float]] = {name: [] for name in contenders}
    for name in contenders:
        seconds(name, 0, warm_up)
    gc.collect()
    order = random.Random(0)
    for start in range(warm_up, min(len(inputs) for _, inputs in contenders.values()), calls):
        for name in order.sample(list(contenders), len(contenders)):
            rounds[name].append(seconds(name, start, calls))
    return {name: round(1e6 * statistics.median(times), 1) for name, times in rounds.items()}


def compared(
    case: str, ours: dict[str, float], theirs: dict[str, float], target: float | None
) -> dict[str, Any]:
    speedup = round(min(theirs.values()) / max(ours.values()), 3)
    return {
        "case": case,
        "maskops_us": ours,
        "peers_us": theirs,
        "speedup": speedup,
        "target": target,
        "met": target and speedup >= target,
    }


def copy_bandwidth() -> float:
    """Bytes read and written per second by a 1 GiB device copy."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    (copy_us,) = times_us([peers.Runner(lambda: target.copy_(source))])
    return 2 * source.nbytes / (1e-6 * copy_us)


def scratch_bytes(workload: Workload) -> int:
    """The most that one call holds beyond its result, as requested from torch's allocator."""
    torch.cuda.reset_peak_memory_stats()
    result = workload.ours(*workload.inputs)
    stats = torch.cuda.memory_stats()
    del result
    return int(stats["requested_bytes.all.peak"] - stats["requested_bytes.all.current"])


def _checked(runner: peers.Runner, expected: Any, tolerance: float) -> peers.Runner:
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


def measure(case: Case, bandwidth: float, wanted_peers: Collection[str]) -> dict[str, Any]:
    torch.cuda.empty_cache()  # the frameworks cannot use each other's spare memory
    if peers.cupy:
        peers.cupy.get_default_memory_pool().free_all_blocks()
    torch.manual_seed(0)
    workload = case.build()
    expected = workload.torch(*workload.inputs)

    def ready(name: str, function: Function) -> peers.Runner:
        return _checked(peers.SETUPS[name](function, workload.inputs), expected, workload.tolerance)

    settings = [name for name in workload.ours_on if name not in peers.missing()]
    our_runners = [ready(name, workload.ours) for name in settings]
    peer_runners, failures = {}, {}
    for name, function in {"torch": workload.torch, **workload.peers}.items():
        if name in wanted_peers:
            try:
                peer_runners[name] = ready(name, function)
            except Exception as error:  # a peer's failure is a result, not the end of the run
                failures[name] = f"{type(error).__name__}: {error}"[:200]
    measured = times_us([*our_runners, *peer_runners.values()])
    ours = dict(zip(settings, measured, strict=False))
    times = dict(zip(peer_runners, measured[len(ours) :], strict=True))

    slower, floor = max(ours.values()), 1e6 * workload.floor_bytes / bandwidth
    speedup = min(times.values()) / slower if times else None
    met = None
    if case.target is not None:
        # Without the peer that the target was set against, its limit must hold as well.
        within_limit = case.fastest_peer in times or slower <= (case.limit_us or float("inf"))
        met = within_limit and (speedup is None or speedup >= case.target)
    elif case.most_floors is not None:
        met = slower <= case.most_floors * floor
    return {
        "case": case.name,
        "maskops_us": ours,
        "peers_us": times,
        "failed_peers": failures,
        "speedup": speedup and round(speedup, 3),
        "floor_us": round(floor, 1),
        "over_floor": round(slower / floor, 2),
        "scratch_bytes": scratch_bytes(workload),
        "target": case.target or (case.most_floors and f"{case.most_floors} floors"),
        "limit_us": case.limit_us,
        "met": met,
        "point": case.point,
    }
