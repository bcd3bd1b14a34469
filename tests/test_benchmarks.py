"""The benchmark's command line, and the pages that are generated from its saved results."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import report
from benchmarks.__main__ import SUITES
from benchmarks.records import Result, Run
from benchmarks.tables import run_tables
from tests.paths import has_gpu, installed

needs_frameworks = pytest.mark.skipif(
    not all(map(installed, ("torch", "jax", "triton"))), reason="needs torch, JAX and Triton"
)


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def test_pages_show_the_saved_results():
    for page, text in report.pages().items():
        assert page.read_text() == text, "run `python -m benchmarks.report`"


def test_tables_compare_the_slower_time_with_the_fastest_peer():
    result = Result("a", {"torch": 20, "cupy": 40}, {"jax": 90, "cub": 30}, {"torch": "Error"}, 10)
    text = run_tables(Run("arrays", None, "a card", None, {}, {"seed": 0}, [result]))
    assert text.startswith("a card; seed: 0.")
    assert "| all | 1 | 0.75 | 0.75 | 0.8 | 1 |" in text
    assert "| a | 20 / 40 | 30 cub | 0.75 | 4.00 |" in text
    assert text.endswith("The peer torch failed on a: `Error`")


@needs_frameworks
@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_lists_the_cases_of_its_saved_run(suite):
    run = report.saved(suite)
    seed = [f"--seed={run.conditions['seed']}"] if suite == "random" else []
    done = benchmark(suite, "--list", *seed)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == sorted(result.case for result in run.results)


@needs_frameworks
@pytest.mark.parametrize(
    ("arguments", "case"),
    [(["cpu"], "fill, rows"), (["new-shapes", "--stand-in"], "fill, 10,000")],
)
def test_a_run_without_a_gpu_prints_what_it_saves(arguments, case, tmp_path):
    output = tmp_path / "run.json"
    done = benchmark(arguments[0], f"^{case}$", *arguments[1:], "--commit=abc", "--output", output)
    assert done.returncode == 0, done.stderr
    run = Run.load(output)
    (result,) = run.results
    assert (run.suite, run.commit, result.case) == (arguments[0], "abc", case)
    assert result.slowest_us > 0
    assert done.stdout == run_tables(run) + "\n"


@needs_frameworks
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["arrays", "--peers", "numba"], "no peer is named 'numba'"),
        (["new-shapes", "no such case", "--stand-in"], "no case matches"),
        (["random"], "needs a GPU"),
    ],
)
def test_a_run_that_cannot_start_says_why(arguments, message):
    if "GPU" in message and has_gpu():
        pytest.skip("there is a GPU")
    done = benchmark(*arguments)
    assert done.returncode == 2
    assert message in done.stderr
