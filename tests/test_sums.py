"""Float sums by repeated indices: their accuracy, subnormals, and torch's determinism switch."""

import math

import numpy as np
import pytest

import maskops as mo
from maskops._core.dtypes import by_name
from tests import checks
from tests.checks import assert_same_bits, run
from tests.paths import ALL_PATHS, INTERPRETED, TORCH_PATHS, on

NATIVE_PATHS = [path for path in ALL_PATHS if path not in INTERPRETED]


@on(NATIVE_PATHS)
@pytest.mark.parametrize("dtype", ["float32", "complex64", "bfloat16"])
def test_a_total_grows_past_the_mantissa(path, dtype):
    ones = np.broadcast_to(np.ones((), by_name(dtype)), 2**25)
    ids, one = np.broadcast_to(np.int32(0), 2**25), ones[:1].copy()
    assert_same_bits(run(path, mo.segment_reduce, ones, "mean", ids=ids, num_segments=1), one)
    total = run(path, checks.at("subtract"), np.zeros_like(one), ids, ones)
    assert total.tolist() == [-(2**25)]


@on(NATIVE_PATHS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("targets", [1, 2**23])
def test_error_is_far_below_that_of_one_term_after_another(path, dtype, targets):
    terms = np.full(2**19, 0.1, dtype)
    exact = math.fsum(terms.tolist())
    got = run(path, checks.at("add"), np.zeros(targets, dtype), np.zeros(len(terms), int), terms)
    assert abs(float(got[0]) - exact) < abs(float(terms.cumsum()[-1]) - exact) / 100


@pytest.mark.parametrize("replicas", [None, 1, 8])
@pytest.mark.parametrize("row", [(), (3,), (128,)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "complex64", "bfloat16"])
def test_subnormals_are_kept(path, force, dtype, row, replicas):
    """Whole multiples of a subnormal, whose sums are exact, with zeros of both signs."""
    if replicas:
        force(replicas=replicas)
    draw, unit = np.random.default_rng(0), 2.0**-130
    updates = 30_000 if path.on_gpu and replicas else 60 if row else 1500
    x = draw.choice([-0.0, 0.0, unit, -20 * unit], (24, *row)).astype(by_name(dtype))
    values = draw.choice([-0.0, 0.0, 0.0, unit, -unit, 17 * unit], (updates, *row)).astype(x.dtype)
    index = draw.integers(0, 24, updates)
    values[index < 4], values[index < 2] = 0.0, -0.0
    expected = x.astype(complex if x.dtype.kind == "c" else float)
    np.add.at(expected, index, values.astype(expected.dtype))
    assert_same_bits(run(path, checks.at("add"), x, index, values), expected.astype(x.dtype))
    columns = run(path, checks.at("add"), x.T.copy(), (..., index), values.T.copy())
    assert_same_bits(columns, expected.T.astype(x.dtype))


def test_tiny_terms_among_large_ones(path):
    x, values = np.array([0, 1e-40, 0, 1], "f"), np.array([1e-40, 1e-40, 0, 3, 1e-40, 2], "f")
    got = run(path, checks.at("add"), x, np.array([0, 0, 1, 2, 2, 3]), values)
    assert_same_bits(got, np.array([2 * x[1], x[1], 3, 3], "f"))


@pytest.fixture
def switch():
    torch = pytest.importorskip("torch")
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


SUMS = {
    "ids": lambda v, i, **how: mo.segment_reduce(v, "sum", ids=i, num_segments=7, **how),
    "mean of integers": lambda v, i, **how: mo.segment_reduce(
        (v * 1e6).long(), "mean", ids=i, num_segments=7, dtype="float32", **how
    ),
    "add": lambda v, i, **how: mo.at(v[:7])[i].add(v, **how),
    "subtract": lambda v, i, **how: mo.at(v[:7])[i].subtract(v, **how),
    "index_put": lambda v, i, **how: mo.index_put(v[:7], i, v, True, **how),
}


@on(TORCH_PATHS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", SUMS)
def test_torchs_switch_implies_deterministic(path, switch, monkeypatch, caplog, name, compiled):
    import torch

    if not path.on_gpu:  # NumPy's sums repeat anyway
        pytest.importorskip("triton")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    draw, length = np.random.default_rng(0), 2**20 if path.on_gpu else 200
    operands = [*map(path.array, (draw.standard_normal(length, "f"), draw.integers(0, 7, length)))]
    function = SUMS[name]
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager")

    def outcome(**how):
        with caplog.at_level("DEBUG", "maskops"):
            return path.numpy(function(*operands, **how)).tobytes(), caplog.messages[-1]

    expected, (_, plain_kernels) = outcome(deterministic=True), outcome()
    assert plain_kernels != expected[1]
    switch(True)
    assert {outcome() for _ in range(20 if path.on_gpu else 1)} == {expected}
    switch(False)
    assert outcome()[1] == plain_kernels
