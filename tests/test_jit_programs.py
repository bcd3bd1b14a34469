"""What `jit` launches, how often it waits and traces, and how its costs grow."""

import gc
import itertools
import random
import time
import weakref
from functools import partial

import numpy as np
import pytest

import maskops
from benchmarks.pipeline_cases import PIPELINES
from maskops import at, jit
from maskops._dispatch import dispatch
from maskops._program import program as ir
from maskops._symbolic.scope import Require
from tests import guards
from tests.caches import clear_programs, count_programs
from tests.checks import assert_same_bits, fetch, run
from tests.paths import GPU_PATHS, INTERPRETED, KERNEL_PATHS, on
from tests.test_jit_random import plainly

BY_NAME = {pipeline.name: pipeline for pipeline in PIPELINES}
X, INDEX = np.linspace(-1, 1, 3000, dtype="f"), np.arange(3000, dtype="i4") * 7 % 3000


def last_program():
    node = [*dispatch._trees.values()][-1]._root
    while node.exits:
        node = [*node.exits.values()][-1]
    return node.program


def launches_and_waits(path, function, *arguments):
    """Waits with no launch between them count as one, since the host blocks only in the first."""
    clear_programs()
    run(path, jit(function), *arguments)
    kinds = {ir.Launch: "launch", ir.WaitForReport: "wait", ir.WaitForFlag: "wait"}
    steps = filter(None, (kinds.get(type(step)) for step in last_program().instructions))
    waits = [kind for kind, _ in itertools.groupby(steps)].count("wait")
    return last_program().kernels.split(", "), waits


@on(KERNEL_PATHS)
@pytest.mark.parametrize(
    ("name", "size", "launches", "waits"),
    [
        ("x[x > t]", 20_000, 2, 1),
        ("Revenue", 20_000, 2, 0),
        ("Summary", 20_000, 3, 1),
        ("Particles", 20_000, 4, 2),
        ("Clipping", 48, 15, 1),
        ("Voxels", 5000, 16, 3),
        ("Join", 20_000, 2, 1),
        ("Sums by key", 20_000, 2, 1),
        ("Splitting", 20_000, 7, 1),
        ("Transport", 20_000, 7, 2),
        ("Labels", 96, 3, 1),
        ("Search", 20_000, 9, 2),
        ("Assembly", 20_000, 15, 2),
        ("Run lengths", 20_000, 6, 1),
        ("Events", 3000, 8, 2),
    ],
)
def test_each_pipeline(path, name, size, launches, waits):
    pipeline = BY_NAME[name]
    inputs = pipeline.inputs(np, size)
    if pipeline.loop:  # one level of the search
        inputs = *inputs[:3], np.arange(0, len(inputs[2]), 3), 1
    function = partial(pipeline.ours, np)
    kernels, waited = launches_and_waits(path, function, *inputs)
    assert (len(kernels), waited) == (launches, waits), kernels
    results = run(path, jit(function), *inputs)
    for got, right in zip(results, plainly(pipeline.plain, np, *inputs), strict=True):
        np.testing.assert_allclose(got, right, rtol=1e-3, atol=1e-2 * (name == "Clipping"))


def by_ids(x, ids, **options):
    return maskops.segment_reduce(x, "sum", ids=ids, num_segments=3000, mode="drop", **options)


NINE = {"num_segments": 9, "mode": "drop"}
FUSED = {
    "results of one shape": (lambda x, i: (x * 2 + 1, np.exp(x) > i, -i), "store", 0),
    "slices and broadcasts": (lambda x, i: x[1:, None] - x[:-1, None] * x[:4], "store", 0),
    "dead work": (lambda x, i: [x[i][x > 0].sum(), by_ids(x, i), x + 1][2], "store", 0),
    "repeated work": (
        lambda x, i: by_ids(x * 2, i) + by_ids(x * 2, i),
        "copy_and_accumulate store",
        0,
    ),
    "a gather": (lambda x, i: x[i // 2] * x[i // 2] + x, "store", 1),
    "two gathers": (lambda x, i: (x[i // 2], x[i[i]]), "store", 1),
    "a gather of rows": (lambda x, i: x.reshape(-1, 4)[i // 4] + 1, "store check store", 1),
    "a count and a mean": (
        lambda x, i: np.add(*maskops.segment_reduce(x, ("count", "mean"), ids=i % 9, **NINE)),
        "copy_and_accumulate copy_and_accumulate store",
        0,
    ),
    "one that drops": (lambda x, i: at(x)[i * 2].get(mode="drop") + 1, "store", 0),
    "a fill": (lambda x, i: maskops.masked_fill(x * x, i > 7, 0.0) + 1, "store", 0),
    "ids, values and where": (
        lambda x, i: by_ids(x * x, i // 2, where=x > 0),
        "copy_and_accumulate",
        0,
    ),
    "a selection by ids": (lambda x, i: by_ids(x[x > 0] + 1, i[x > 0]), "copy_and_accumulate", 0),
    "a selection's totals": (
        lambda x, i: (x[i > 9].sum(), (i[i > 9] > 20).any()),
        "total_parts",
        0,
    ),
    "an unread length": (
        lambda x, i: x[x > 0].sum() * x[x > 0].shape[1:].count(1),
        "total_parts store",
        0,
    ),
    "selections by one mask": (lambda x, i: (x[i > 9] * 2, i[i > 9]), "pack select_leaves", 1),
    "one of another": (lambda x, i: x[i > 9][x[i > 9] > 0], "pack select", 1),
    "two masks": (lambda x, i: (x[i > 99], x[x > -0.5]), "pack pack select select", 1),
    "every kind of check": (
        lambda x, i: (x[i], maskops.masked_scatter(x, x > 0, x[:2000]), at(x)[i].add(1)),
        "store pack scatter copy_and_accumulate",
        1,
    ),
}


@on(KERNEL_PATHS)
@pytest.mark.parametrize("name", FUSED)
def test_what_is_fused(path, name):
    function, kernels, waits = FUSED[name]
    assert launches_and_waits(path, function, X, INDEX) == (kernels.split(), waits)


@on(KERNEL_PATHS)
def test_the_log_shows_the_kernels(path, caplog):
    def above(x, threshold):
        return x[x > threshold]

    caplog.set_level("DEBUG", "maskops")
    run(path, jit(above), X, 0.0)
    assert caplog.messages[-1].startswith("jit of above")
    assert caplog.messages[-1].endswith("kernels: pack, select")


@pytest.fixture
def unlaunched(monkeypatch):
    """Trace for NumPy arrays, and launch nothing. Gives the variants, and what the waits answer."""
    launcher = pytest.importorskip("maskops._cuda.launcher")
    variants, answers = set(), []
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(launcher, "_interpret", lambda variant, *_: variants.add(variant))
    for name in ("wait_for_report", "wait_for_flag"):
        monkeypatch.setattr(
            f"maskops._cuda.readback.Cell.{name}", lambda *_: (answers or [0]).pop()
        )
    clear_programs()
    yield variants, answers
    clear_programs()


def blank_inputs(pipeline, size):
    """Memory that is never touched."""
    small = pipeline.inputs(np, 8)
    return [
        np.empty([size if n == 8 else n for n in x.shape], x.dtype) if hasattr(x, "shape") else x
        for x in small
    ]


@pytest.mark.parametrize(
    "name", ["x[x > t]", "Revenue", "Summary", "Particles", "Clipping", "Voxels"]
)
def test_1000_lengths_need_few_traces_and_kernels(unlaunched, name):
    (variants, answers), pipeline, draw = unlaunched, BY_NAME[name], random.Random(0)
    function, largest = pipeline.jitted(np), 2048 if name == "Clipping" else 2**22
    whole = blank_inputs(pipeline, largest)
    for _ in range(1000):
        length = round(largest ** draw.uniform(0.3, 1))
        count = int(length * draw.uniform(0.3, 1))
        reports = {"x[x > t]": [count], "Particles": [count], "Voxels": [count // 2 + 1, count]}
        answers[:] = reports.get(name, [])
        function(*(x[:length] if hasattr(x, "shape") else x for x in whole))
    assert 0 < count_programs() <= 16
    assert 0 < len(variants) <= (30 if name == "Voxels" else 24)


def relaxation(rounds):
    def function(x, ids):
        for _ in range(rounds):
            x = (x - by_ids(x, ids)[ids] / 3).cumsum(dtype="i4").astype("f") * x[::-1]
        return x

    return function


def peak_bytes(monkeypatch, function, *arguments):
    live, peaks = [], []

    def note(_framework, _device, address, nbytes, owner):
        live.append((weakref.ref(owner), address, nbytes))
        peaks.append(sum({at: n for owner, at, n in live if owner() is not None}.values()))

    with monkeypatch.context() as patch:
        guards.watch_allocations(patch, note)
        function(*arguments)
    return max(peaks)


def test_memory_grows_with_the_size_and_not_with_the_steps(unlaunched, monkeypatch, request):
    gc.disable()  # so that no cycle among the trace's objects goes unnoticed
    request.addfinalizer(gc.enable)

    def peak(rounds, length):
        x, ids = np.empty(length, "f"), np.empty(length, "i4")
        return peak_bytes(monkeypatch, jit(relaxation(rounds)), x, ids)

    assert peak(40, 10**6) <= 1.1 * peak(4, 10**6) <= 5 * 4 * 10**6
    assert peak(4, 10**7) <= 11 * peak(4, 10**6)


@pytest.mark.parametrize("counts_early", [False, True])
def test_steps_toward_a_stored_array_are_not_stored(unlaunched, monkeypatch, counts_early):
    def function(a, b, c, d):
        y = a * b + c * d
        for _ in range(8):
            y = y * y - 1
        chosen = y[y > 0]
        return (chosen.shape[0] + 1 if counts_early else 0), chosen, y.sum(), y.cumsum(dtype="i1")

    unlaunched[1].append(10**5)
    peak = peak_bytes(monkeypatch, jit(function), *np.empty((4, 10**6)))
    assert 8 * 10**6 < peak < 2 * 8 * 10**6


@on(KERNEL_PATHS)
def test_what_several_results_need_is_stored_before_their_mask_is_packed(path):
    def function(a, b, c, d):
        y = a * b + c * d
        return y[y > 0], y.sum()

    kernels, _ = launches_and_waits(path, function, X, X + 1, X + 2, X + 3)
    assert kernels == ["store", "pack", "total_parts", "select"]


def chain(steps):
    def function(x, ids):
        for step in range(steps):
            x = x * 0.5 + (ids > step)
        return x

    return function


@pytest.mark.parametrize(("make", "count"), [(chain, 300), (relaxation, 20)])
def test_tracing_time_grows_in_line(unlaunched, make, count):
    def cost(steps):
        start = time.process_time()
        jit(make(steps))(X, INDEX)
        conditions = sum(type(step) is Require for step in last_program().instructions)
        return time.process_time() - start, conditions

    (few, few_conditions), (many, conditions) = min(cost(count) for _ in range(3)), cost(10 * count)
    assert many < 25 * few
    assert conditions == few_conditions


@on(INTERPRETED + GPU_PATHS[:1])
def test_a_long_chain_is_cut_into_kernels(path):
    kernels, _ = launches_and_waits(path, chain(200), X, INDEX)
    assert 4 <= len(kernels) <= 10
    assert_same_bits(run(path, jit(chain(200)), X, INDEX), chain(200)(X, INDEX))


@on(GPU_PATHS)
def test_a_cuda_graph_can_capture_what_never_waits(path):
    import torch

    from tests.test_streams import capture

    function = jit(
        lambda x, i: (
            by_ids(x * 2, i, where=x > 0) + x[x > 0].sum(),
            (x * x).cumsum(0, dtype=i.dtype),
        )
    )
    whole = np.round(X * 50)
    x, index = path.array(whole), path.array(INDEX)
    function(x, index)
    with capture(path) as replay:
        results = function(x, index)
    for sign in (-1, 1):
        x[...] = path.array(whole * sign)
        torch.cuda.synchronize()
        replay()
        assert_same_bits(fetch(path.numpy, results), fetch(path.numpy, function(x, index)))
    with pytest.raises(RuntimeError, match=r"cannot wait.*size="), capture(path):
        jit(lambda x: x[x > 0])(x + 1)
