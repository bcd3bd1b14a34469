"""What the chooser takes for calls of real sizes, on a stand-in for the driver."""

import math

import pytest

import maskops as mo
from maskops import at
from maskops._cuda.driver import Hardware
from tests.paths import name_of

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from benchmarks.stand_in import stand_in  # noqa: E402
from maskops._plan import tuning, update  # noqa: E402
from maskops.adapters._torch import Torch  # noqa: E402

K, M = 2**10, 2**20
MEMORY = torch.empty(2**30, dtype=torch.uint8)  # never touched
A100, RTX_3060 = Hardware(40 * M, 108), Hardware(3 * M, 28)


def array(dtype, *shape):
    return MEMORY.view(getattr(torch, dtype))[: math.prod(shape)].view(shape)


def rows(method, dtype, shape, count, transposed=False, **options):
    """Update `count` rows of an x of this shape."""
    x = array(dtype, *shape[::-1]).T if transposed else array(dtype, *shape)
    values = array(dtype, count, *shape[1:])
    return lambda: getattr(at(x)[array("int64", count)], method)(values, mode="drop", **options)


def columns(method, dtype, shape, count):
    x, values = array(dtype, *shape), array(dtype, shape[0], count)
    return lambda: getattr(at(x)[:, array("int64", count)], method)(values, mode="drop")


def messages(width, edges):
    x, index = array("float32", 100 * K, width), array("int64", edges)
    return lambda: mo.segment_reduce(
        x, "sum", ids=index, num_segments=K * K, indices=index, mode="drop"
    )


# fmt: off
CHOICES = {
    "a promise of no repeats": (rows("add", "float32", (64 * M,), M, unique_indices=True), "direct"),
    "a small set": (rows("set", "float32", (4 * K,), 256), "one launch"),
    "a set of a quarter": (rows("set", "float32", (4 * M,), M), "winners, dense"),
    "a set whose winners outgrow the L2": (rows("set", "float32", (64 * M,), 4 * M), "winners, ranked"),
    "a sparse set": (rows("set", "float32", (64 * M,), K), "winners, hashed"),
    "a set of wide rows": (rows("set", "float16", (128 * K, K), 32 * K), "winners, dense"),
    "a small sum": (rows("add", "float32", (4 * K,), 256), "one launch"),
    "a sum into few": (rows("add", "float64", (4,), 16 * M), "private"),
    "wide rows into few": (rows("add", "float32", (4, 64), 64 * K), "atomics"),
    "a sum": (rows("add", "float32", (M,), 16 * M), "atomics"),
    "a narrow sum": (rows("add", "bfloat16", (M,), 16 * M), "atomics, dense"),
    "a narrow sum of a tenth": (rows("add", "int8", (40 * M,), 4 * M), "atomics, ranked"),
    "a sparse narrow sum": (rows("add", "float16", (64 * M,), K), "atomics, hashed"),
    "a sum into transposed rows": (rows("add", "float32", (M, 17), 256 * K, True), "atomics, dense, row-major"),
    "a sum into few transposed rows": (rows("add", "float32", (M, 17), K, True), "atomics"),
    "a sum of many wide rows": (rows("add", "float32", (128 * K, 128), M), "sorted, dense"),
    "narrow rows that stay cached": (rows("add", "bfloat16", (K, 128), 256 * K), "atomics, dense"),
    "narrow rows that do not": (rows("add", "bfloat16", (256 * K, 128), 256 * K), "sorted, dense"),
    "a deterministic sum": (rows("add", "float32", (M,), 16 * M, deterministic=True), "fixed point, dense"),
    "the same in float64": (rows("add", "float64", (M,), 16 * M, deterministic=True), "sorted, dense"),
    "a sparse float product": (rows("multiply", "float32", (64 * M,), M), "sorted"),
    "an integer product": (rows("multiply", "int32", (M,), 4 * M), "atomics"),
    "a crowded one": (rows("multiply", "int32", (K,), 4 * M), "sorted, dense"),
    "a product of columns": (columns("multiply", "int32", (4 * K, 768), 768), "atomics"),
    "narrow messages": (messages(4, 5 * M), "atomics"),
    "wide messages": (messages(64, M), "sorted, dense"),
}
# fmt: on


@pytest.fixture
def chosen(monkeypatch):
    """The strategies that a test's calls take."""
    taken, choose = [], update.choose
    monkeypatch.setattr(update, "choose", lambda task: taken.append(choose(task)) or taken[-1])
    with stand_in():
        yield taken


@pytest.mark.parametrize("name", CHOICES)
def test_choice(chosen, name):
    call, expected = CHOICES[name]
    call()
    assert {name_of(strategy) for strategy in chosen} == {expected}


@pytest.mark.parametrize(("targets", "replicas"), [(12 * K, 32), (64 * K, 8), (M, 1)])
def test_small_accumulators_get_replicas(chosen, targets, replicas):
    rows("add", "float32", (targets,), 16 * M)()
    assert chosen[0].replicas == replicas


@pytest.mark.parametrize(
    ("gpu", "table", "sums"),
    [
        (tuning.H100, "dense", "fixed point"),
        (A100, "ranked", "fixed point"),
        (RTX_3060, "ranked", "sorted"),
    ],
)
def test_tables_fit_the_devices_l2(chosen, tune, gpu, table, sums):
    tune(hardware=lambda _: gpu)
    rows("set", "float32", (7 * M,), M)()
    rows("add", "float32", (M,), 16 * M, deterministic=True)()
    assert (chosen[0].table, chosen[1].method) == (table, sums)


@pytest.mark.parametrize(
    ("gpu", "groups", "passes"), [(tuning.H100, M, 1), (tuning.H100, 3 * M, 2), (RTX_3060, M, 3)]
)
def test_leaves_share_a_pass_if_their_tables_fit_the_l2(caplog, tune, gpu, groups, passes):
    tune(hardware=lambda _: gpu)
    columns, ids = [array("float32", 16 * M)] * 3, array("int32", 16 * M)
    with stand_in(), caplog.at_level("DEBUG", "maskops"):
        mo.segment_reduce(columns, "sum", ids=ids, num_segments=groups, mode="drop")
    assert caplog.messages[-1].count("accumulate") == passes


@pytest.mark.parametrize("gpu", [tuning.H100, A100, RTX_3060])
def test_programs_that_keep_in_step_all_fit_the_device(tune, gpu):
    tune(hardware=lambda _: gpu)
    grids = []
    with stand_in() as driver:
        driver.on_launch = lambda config, *_: grids.append(config[0] % 2**32)
        rows("add", "float32", (gpu.l2_bytes // 2,), gpu.l2_bytes // 2)()
    assert grids[-1] == 4 * gpu.multiprocessors


BROADCAST = {
    "a row for each bag": lambda: at(array("float32", 100 * K, 256))[
        array("int32", 4 * K, 512)
    ].add(array("float32", 4 * K, 1, 256), deterministic=True, mode="drop"),
    "a scalar for columns": lambda: at(array("float64", K, 100 * K))[
        :, array("int32", 20 * K)
    ].multiply(2.0, mode="drop"),
}


@pytest.mark.parametrize("name", BROADCAST)
def test_a_sort_copies_nothing_for_broadcast_values(monkeypatch, name):
    sizes = []
    with stand_in():
        monkeypatch.setattr(Torch, "scratch", lambda _, n, *__: sizes.append(n) or (None, 2**40))
        BROADCAST[name]()
    assert 0 < sum(sizes) < 100 * M
