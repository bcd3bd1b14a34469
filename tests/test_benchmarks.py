"""The benchmark's command line, and the pages that are generated from its saved results."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks import report
from benchmarks.__main__ import SUITES
from benchmarks.pipeline_cases import PIPELINES
from benchmarks.records import Result, Run
from benchmarks.tables import run_tables
from tests.paths import TORCH_PATHS, has_gpu, installed, on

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


def small_inputs(pipeline, xp):
    return pipeline.vary(pipeline.inputs(xp, 96 if pipeline.sizes[0] <= 1024 else 5000), 3)


@pytest.mark.skipif(not (has_gpu() and installed("cupy")), reason="needs CuPy on a GPU")
@pytest.mark.parametrize("pipeline", PIPELINES, ids=lambda pipeline: pipeline.name)
def test_a_pipeline_agrees_with_its_cupy_peers(pipeline):
    import cupy

    from benchmarks.steps import check

    inputs = small_inputs(pipeline, cupy)
    for peer in filter(None, (pipeline.plain, pipeline.expert)):
        check(pipeline.jitted(np)(*inputs), pipeline.whole(partial(peer, cupy))(*inputs))


@on(TORCH_PATHS)
@pytest.mark.parametrize("pipeline", [p for p in PIPELINES if p.eager], ids=lambda p: p.name)
def test_a_pipeline_agrees_with_its_torch_peers(path, pipeline):
    import torch

    from benchmarks.steps import check

    inputs = [path.array(x) if hasattr(x, "shape") else x for x in small_inputs(pipeline, np)]
    got = pipeline.jitted(torch)(*inputs)
    for peer in filter(None, (pipeline.eager, pipeline.compiled)):
        check(got, pipeline.whole(partial(peer, torch))(*inputs))


@on(TORCH_PATHS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # torch-geometric's, of torch.jit
@pytest.mark.parametrize(
    "name", ["GraphSAGE", "Graph convolution", "Graph attention", "Mixture of experts"]
)
def test_a_network_agrees_with_its_torch_peer(path, name):
    pytest.importorskip("torch_geometric")
    from benchmarks.pipeline_cases.networks import NETWORKS
    from benchmarks.steps import check

    inputs, ours, eager = NETWORKS[name][0](path.device, 17)
    check(ours(*inputs(0)), eager(*inputs(0)))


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
