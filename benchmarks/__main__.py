"""Time one suite of cases beside their peers, print the tables, and save the results as JSON."""

import argparse
import importlib
import re
from pathlib import Path

from tqdm import tqdm

from benchmarks import machine
from benchmarks.records import Run, Suite
from benchmarks.tables import run_tables

# Each module has a function `suite`, which takes that suite's own options.
SUITES = {
    "arrays": ("arrays", "single calls that repeat one shape, mostly on large arrays"),
    "pipelines": ("pipelines", "pipelines on CuPy arrays, beside hand-written kernels"),
    "torch": ("torch_pipelines", "pipelines and networks on torch tensors, beside torch.compile"),
    "reductions": ("reductions", "few groups, weights and distinct keys, on large arrays"),
    "new-shapes": ("new_shapes", "small calls that never repeat a shape"),
    "random": ("random_sweep", "randomly drawn calls, beside plain torch"),
    "transformations": ("transformations", "calls under jax.jit and torch.compile"),
    "costs": ("costs", "host time by framework, import, first calls, and growth with size"),
    "cpu": ("cpu", "calls on CPU arrays, beside plain NumPy"),
}


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("filter", nargs="?", default="", help="a regular expression for case names")
    common.add_argument("--list", action="store_true", help="print the case names and stop")
    common.add_argument("--output", type=Path, help="a JSON file, rewritten after each case")
    common.add_argument("--commit", help="the commit to record, for a copy that has no .git")

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="suite", required=True)
    suites = {
        name: commands.add_parser(name, parents=[common], help=summary, description=summary)
        for name, (_, summary) in SUITES.items()
    }
    suites["arrays"].add_argument("--groups", nargs="+", help="such as large; default: all")
    suites["arrays"].add_argument(
        "--peers", nargs="*", dest="wanted_peers", help="default: all that are installed"
    )
    suites["new-shapes"].add_argument(
        "--stand-in", action="store_true", help="time the host alone, with no GPU"
    )
    suites["random"].add_argument("--seed", type=int, default=0)
    suites["random"].add_argument("--calls", type=int, default=300)
    return parser


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options = vars(parser.parse_args(arguments))
    name, pattern, lists, output, commit = map(
        options.pop, ("suite", "filter", "list", "output", "commit")
    )
    module = importlib.import_module(f"benchmarks.{SUITES[name][0]}")
    try:
        suite: Suite = module.suite(**options)
        matches = re.compile(pattern).search
    except (ValueError, re.error) as error:
        parser.error(str(error))

    if lists:
        print(*(case.name for case in suite.cases if matches(case.name)), sep="\n")
        return
    if lacking := machine.lacking(suite.needs_gpu, suite.needs_modules):
        parser.error(f"the {name} suite needs {' and '.join(lacking)}")

    device = machine.gpu() if suite.needs_gpu else machine.processor()
    run = Run(name, machine.date(), device, commit or machine.commit(), {}, suite.conditions(), [])
    for case in (progress := tqdm(suite.cases, unit="case")):
        if matches(case.name):
            progress.set_description(case.name)
            run.results.append(suite.measure(case))
            run.versions = machine.versions()  # a case may be the first to import a framework
            if output:
                run.save(output)
    if not run.results:
        parser.error(f"no case matches {pattern!r}; see --list")
    print(run_tables(run))


if __name__ == "__main__":
    main()
