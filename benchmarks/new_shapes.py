"""Time calls that never repeat a shape: `python -m benchmarks.new_shapes`.

With `--stand-in` it needs no GPU, and gives the host's time alone.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.measure import compared, times_on_new_inputs_us
from benchmarks.new_shape_cases import CASES, NewShapeCase
from benchmarks.report import new_shapes_table

WARM_UP, ROUNDS, CALLS = 300, 11, 100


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

    times = times_on_new_inputs_us(contenders, torch.cuda.synchronize, WARM_UP, CALLS)
    ours = {name: times.pop(f"maskops, {name}") for name in arrays}
    return compared(case.name, ours, times, case.target)


def on_stand_in(case: NewShapeCase) -> float:
    from benchmarks.stand_in import stand_in

    inputs = _all_inputs(case)
    with stand_in() as driver:
        counts_hits = re.match("select|nonzero", case.name)
        driver.answer = tree_leaves(inputs[0])[-1].numel() // 2 if counts_hits else 0
        contenders = {"host": (case.ours, inputs)}
        return times_on_new_inputs_us(contenders, lambda: None, WARM_UP, CALLS)["host"]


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
