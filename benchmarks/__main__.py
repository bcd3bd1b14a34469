"""Time maskops beside its peers, print a table and save the results as JSON."""

import argparse
import datetime
import json
import platform
import re
import subprocess
from pathlib import Path

import torch
import triton
from tqdm import tqdm

from benchmarks import (
    cliff_cases,
    group_cases,
    index_cases,
    mask_cases,
    peers,
    pipeline_cases,
    sweep_cases,
)
from benchmarks.measure import copy_bandwidth, measure
from benchmarks.report import table

_MODULES = mask_cases, index_cases, group_cases, cliff_cases, pipeline_cases, sweep_cases
CASES = [case for module in _MODULES for case in module.CASES]


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)
    except FileNotFoundError:
        return ""
    return done.stdout.strip()


def _versions() -> dict[str, str]:
    modules = (torch, triton, peers.cupy, peers.jax, peers.flag_gems)
    nvcc = re.search(r"release ([\d.]+)", _output("nvcc", "--version"))
    return {
        "python": platform.python_version(),
        **{module.__name__: module.__version__ for module in modules if module},
        **({"cub (CUDA toolkit)": nvcc[1]} if nvcc else {}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for case names")
    parser.add_argument("--list", action="store_true", help="print the case names and stop")
    parser.add_argument(
        "--peers", nargs="*", choices=list(peers.SETUPS), default=list(peers.SETUPS)
    )
    parser.add_argument("--output", type=Path, help="default: a dated file in benchmarks/results")
    parser.add_argument("--commit", help="the commit to record, for a copy that has no .git")
    options = parser.parse_args()

    cases = [case for case in CASES if re.search(options.filter, case.name)]
    if not cases:
        parser.error(f"no case matches {options.filter!r}; see --list")
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return
    if not torch.cuda.is_available():
        parser.error("the benchmark needs a GPU and a CUDA build of torch")

    now, bandwidth = datetime.datetime.now(datetime.UTC), copy_bandwidth()
    output = options.output or Path(__file__).parent / "results" / f"{now:%Y%m%d-%H%M%S}.json"
    results: list[dict[str, object]] = []
    run = {
        "date": f"{now:%Y-%m-%d}",
        "card": torch.cuda.get_device_name(),
        "commit": options.commit or _output("git", "describe", "--always", "--dirty") or "unknown",
        "versions": _versions(),
        "copy_gb_per_s": round(bandwidth / 1e9),
        "missing_peers": peers.missing(),
        "results": results,
    }
    for case in (progress := tqdm(cases, unit="case")):
        progress.set_description(case.name)
        results.append(measure(case, bandwidth, set(options.peers) - set(peers.missing())))
        output.write_text(json.dumps(run, indent=1) + "\n")

    print(table(results))
    print(f"Times in us on {run['card']}. Missing peers: {', '.join(peers.missing()) or 'none'}.")
    for result in results:
        if result["failed_peers"]:
            print(f"{result['case']}: {result['failed_peers']}")
    print(f"Saved {output}")


if __name__ == "__main__":
    main()
