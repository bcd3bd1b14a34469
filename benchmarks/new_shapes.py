"""Time calls that never repeat a shape: `python -m benchmarks.new_shapes`.

With `--stand-in` it needs no GPU, and gives the host's time alone.
"""

import argparse
import gc
import json
import random
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.case import Function
from benchmarks.new_shape_cases import CASES, NewShapeCase
from benchmarks.report import new_shapes_table

WARM_UP, ROUNDS, CALLS = 300, 11, 100
Contender = tuple[Function, Sequence[tuple[Any, ...]]]


def _times_us(contenders: dict[str, Contender], wait: Callable[[], None]) -> dict[str, float]:
    """As `measure.times_us`, but no contender sees any inputs twice."""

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
        seconds(name, 0, WARM_UP)
    gc.collect()
    order = random.Random(0)
    for start in range(WARM_UP, WARM_UP + ROUNDS * CALLS, CALLS):
        for name in order.sample(list(contenders), len(contenders)):
            rounds[name].append(seconds(name, start, CALLS))
    return {name: round(1e6 * statistics.median(times), 1) for name, times in rounds.items()}


def _all_inputs(case: NewShapeCase) -> list[tuple[Any, ...]]:
    torch.manual_seed(0)
    return [*map(case.build(), range(WARM_UP + ROUNDS * CALLS))]


def on_gpu(case: NewShapeCase) -> dict[str, Any]:
    import cupy

    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()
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

    times = _times_us(contenders, torch.cuda.synchronize)
    ours = {name: times.pop(f"maskops, {name}") for name in arrays}
    speedup = round(min(times.values()) / max(ours.values()), 3)
    return {
        "case": case.name,
        "maskops_us": ours,
        "peers_us": times,
        "speedup": speedup,
        "target": case.target,
        "met": case.target and speedup >= case.target,
    }


def on_stand_in(case: NewShapeCase) -> float:
    from benchmarks.stand_in import stand_in

    inputs = _all_inputs(case)
    with stand_in() as driver:
        counts_hits = re.match("select|nonzero", case.name)
        driver.answer = tree_leaves(inputs[0])[-1].numel() // 2 if counts_hits else 0
        return _times_us({"host": (case.ours, inputs)}, lambda: None)["host"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.new_shapes", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for case names")
    parser.add_argument("--stand-in", action="store_true", help="use a stand-in for the driver")
    parser.add_argument("--output", type=Path, help="a file for the GPU's results, as JSON")
    options = parser.parse_args()
    cases = [case for case in CASES if re.search(options.filter, case.name)]
    if not cases:
        parser.error(f"no case matches {options.filter!r}")
    if options.stand_in:
        for case in cases:
            if f"{4_000_000:,}" not in case.name:  # the CPU's allocator would take the time
                print(f"{on_stand_in(case):6.1f} us  {case.name}")
        return
    if not torch.cuda.is_available():
        parser.error("there is no GPU; --stand-in measures the host's time without one")
    results = [*map(on_gpu, cases)]
    print(new_shapes_table(results))
    if options.output:
        options.output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
