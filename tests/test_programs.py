"""Programs on the stand-in driver: few serve many shapes, and each does what a fresh plan would."""

import ctypes
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import maskops as mo
from maskops import Mask, at
from maskops._dispatch import dispatch, entries
from maskops._plan import tuning
from maskops._symbolic.values import example_of
from tests.caches import clear_programs, count_programs

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from benchmarks.stand_in import stand_in  # noqa: E402
from maskops._dispatch import program_tree  # noqa: E402
from maskops._program import emit, source  # noqa: E402
from maskops.adapters import _torch  # noqa: E402

LARGEST = 2**26


@pytest.fixture
def driver():
    with stand_in() as fake:
        yield fake


@pytest.fixture(scope="module")
def array():
    """Views of memory that is never touched."""
    memory = torch.empty(8 * LARGEST, dtype=torch.uint8)

    def view(dtype, *shape, start=0):
        return memory.view(dtype)[start : start + math.prod(shape)].view(shape)

    return view


def log_uniform(draw, low, high):
    return round(math.exp(draw.uniform(math.log(low), math.log(high))))


# Each takes x, a mask over its first axis, row indices, and values for them.
ROW_CALLS = {
    "select": lambda x, m, i, v: mo.masked_select(x, m, axis=0),
    "select items": lambda x, m, i, v: mo.masked_select(x, m.expand(*x.shape[1:], -1).t()),
    "scatter": lambda x, m, i, v: mo.masked_scatter(x, m, x[: len(x) // 2 + 1], axis=0),
    "fill": lambda x, m, i, v: mo.masked_fill(x, m, len(x) % 100, axis=0),
    "nonzero": lambda x, m, i, v: mo.nonzero(x),
    "get": lambda x, m, i, v: at(x)[i].get(),
    "set": lambda x, m, i, v: at(x)[i].set(v),
    "add": lambda x, m, i, v: at(x)[i].add(v),
    "index_fill": lambda x, m, i, v: mo.index_fill(x, -1, i, 0),
    "group_by": lambda x, m, i, v: mo.group_by(i, x.shape[1] if x.ndim > 1 else 1000),
    "by ids": lambda x, m, i, v: mo.segment_reduce(v, "sum", ids=i, num_segments=len(x) // 50 + 1),
    "by offsets": lambda x, m, i, v: mo.segment_reduce(x, "sum", offsets=i),
    "repeat": lambda x, m, i, v: mo.repeat(v, i, 0),
}


def count(driver, array, name, dtype, shapes):
    for shape in shapes:
        rows, entries = shape[0], shape[0] // 8 + 1
        driver.answer = (
            rows // 2 if name.startswith(("select", "nonzero", "scatter", "repeat")) else 0
        )
        mask, index = array(torch.bool, rows), array(torch.int64, entries)
        ROW_CALLS[name](array(dtype, *shape), mask, index, array(dtype, entries, *shape[1:]))
    return len(driver.variants), count_programs()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ROW_CALLS)
def test_1000_shapes_need_few_kernels_and_traces(driver, array, name, dtype):
    draw = random.Random(0)
    shapes = [(log_uniform(draw, 2, 16384), log_uniform(draw, 2, 4096)) for _ in range(1000)]
    kernels, traces = count(driver, array, name, dtype, shapes)
    assert 0 < kernels <= 16
    assert 0 < traces <= 60


@pytest.mark.parametrize("name", ROW_CALLS)
def test_1000_lengths_need_few_kernels(driver, array, name):
    draw = random.Random(0)
    lengths = [(log_uniform(draw, 2, 2**22),) for _ in range(1000)]
    kernels, traces = count(driver, array, name, torch.float32, lengths)
    assert 0 < kernels <= 10
    assert 0 < traces <= 30


NEW_VALUES = {
    "float": lambda x, m, k: mo.masked_fill(x, m, k / 7),
    "int": lambda x, m, k: mo.masked_fill(x, m, k),
    "NumPy scalar": lambda x, m, k: mo.masked_fill(x, m, np.float64(k)),
    "integer key": lambda x, m, k: at(x)[k].set(x[0]),
    "NumPy key": lambda x, m, k: at(x)[np.int64(k)].get(),
    "slice": lambda x, m, k: at(x)[k : k + 4].get(),
    "step": lambda x, m, k: at(x)[:: k // 8 + 2].get(),
    "size": lambda x, m, k: mo.masked_select(x, m, size=20_000 + k, fill_value=k),
    "list": lambda x, m, k: at(x)[[*range(k + 2)]].get(),
    "list of values": lambda x, m, k: at(x)[: k + 2, 0].set([0.5] * (k + 2), mode="drop"),
    "host array": lambda x, m, k: mo.masked_fill(x[: k + 2], np.ones(k + 2, bool), 0, axis=0),
    "tree": lambda x, m, k: mo.masked_select({"a": x[k:], "b": [x[k:]]}, m[k:, 0], axis=0),
    "Mask": lambda x, m, k: mo.masked_fill(x[: k + 2], Mask(m[: k + 2]), 0),
    "bits": lambda x, m, k: Mask.from_bits(x.view(torch.int32)[0], 2 + k // 8, offset=1 + k % 7),
    "bool key beside an array": lambda x, m, k: at(x[k:])[m[k:, 0], [0]].get(mode="drop"),
}


@pytest.mark.parametrize("name", NEW_VALUES)
def test_new_values_need_few_traces(driver, array, name):
    x, mask = array(torch.float32, 2048, 16), array(torch.bool, 2048, 16)
    for k in range(300):
        driver.answer = 1000 + k if name in ("tree", "bool key beside an array") else 0
        NEW_VALUES[name](x, mask, k)
    assert 0 < count_programs() <= 6


def random_call(draw, array):
    """A function and its arguments. Most of what varies is left to run time."""
    dtype = draw.choice([torch.float16, torch.float32, torch.complex128])
    shape = [draw.choice([0, 1, 2, 3, 8, 33, 128, 1000, 2**17]) for _ in range(2)]
    shape[1] = min(shape[1], 2**23 // max(shape[0], 1))
    larger = array(dtype, shape[0] + 1, shape[1] + 4, start=draw.choice([0, 0, 1]))
    x = draw.choice(
        [array(dtype, *shape)] * 3 + [array(dtype, *shape[::-1]).T, larger[1:, : shape[1]]]
    )
    axis, k = draw.randrange(2), draw.randint(-3, 40)
    mask, whole = array(torch.bool, shape[axis]), array(torch.bool, *shape)
    index = array(torch.int64, draw.choice([0, 1, 5, 200 if axis else 40_000]))
    key = (slice(k, None, draw.choice([1, 2, -1])), index)[1 - axis :]
    return draw.choice(
        [
            lambda: mo.masked_select(x, whole),
            lambda: mo.masked_select([x, x], mask, axis=axis, size=abs(k), fill_value=k),
            lambda: mo.masked_select(x, whole, size=abs(k), batch_dims=1, return_count=True),
            lambda: mo.masked_scatter(x, whole, x[:k]),
            lambda: mo.masked_fill(x, mask, k, axis=axis),
            lambda: mo.nonzero(x, size=abs(k) if axis else None),
            lambda: at(x)[k].get(mode="clip"),
            lambda: at(x)[key].get(mode="drop"),
            lambda: at(x)[index].set(x[:1].expand(len(index), -1) if len(x) else 0, mode="drop"),
            lambda: at(x)[index, index].set(array(dtype, len(index)), mode="drop"),
            lambda: at(x)[key].add(k, mode="drop"),
            lambda: at(x)[key].multiply(2, mode="drop"),
            lambda: mo.group_by(index, 100 * abs(k), align=axis + 1, mode="drop"),
            lambda: mo.segment_reduce(x, "mean", offsets=index, axis=axis, mode="drop"),
            lambda: mo.repeat(x, array(torch.int32, shape[axis]), axis, size=50 * abs(k)),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_shared_programs_launch_what_concrete_plans_do(driver, array, monkeypatch, seed):
    events = []

    def allocate(shape, strides, dtype):
        events.append((shape, strides, dtype))
        return array(torch.uint8, 1, start=64 * len(events))

    def record(config, handle, parameters):
        words = [ctypes.c_uint64.from_address(address).value for address in parameters]
        events.append((repr(handle), config[0], words))

    def outcome(call):
        events.clear()
        try:
            call()
        except (ValueError, IndexError) as error:
            return str(error)
        return events.copy()

    def concrete(signature, values, arguments_of=program_tree.arguments_of):
        return arguments_of(signature, map(example_of, values))

    monkeypatch.setattr("maskops.adapters._torch.empty_on_current_device", allocate)
    driver.on_launch, draw, launches = record, random.Random(seed), 0
    for _ in range(250):
        call, driver.answer = random_call(draw, array), draw.choice([0, 1, 7])
        shared = outcome(call)
        with monkeypatch.context() as patch:
            patch.setattr(dispatch, "_trees", {})
            patch.setattr(entries, "add", lambda *_: None)
            patch.setattr("maskops.functional._run.FIRST", {})
            patch.setattr(program_tree, "arguments_of", concrete)
            patch.setattr(program_tree, "inputs_in", lambda _: [])
            assert outcome(call) == shared
        launches += type(shared) is list and len(shared)
    assert launches > 500


@pytest.mark.parametrize("width", [3, 8, 64, 600])
def test_transposing_tiles_are_mostly_filled(driver, array, width):
    """x is contiguous along a short axis, and the result along another."""
    grids, x = [], array(torch.float16, width, 5000, 2).movedim(0, -1)
    driver.on_launch = lambda config, *_: grids.append(config[0] % 2**32)
    out = at(x)[array(torch.int64, 2000)].get(mode="drop")
    assert 0 < sum(grids) * tuning.TRANSPOSED_TILE.items < 2.5 * out.numel()


def test_no_string_reaches_emitted_source(driver, array, monkeypatch):
    sources = []
    monkeypatch.setattr(
        source, "compile", lambda text, *rest: sources.append(text) or compile(text, *rest), False
    )
    key, x = "'); raise SystemExit #", array(torch.float32, 8)
    mo.masked_fill({key: x}, [True] * 8, {key: 1.5})
    assert sources
    assert not any(set(text) & set("'\"#") for text in sources)


def test_a_program_can_be_printed(driver, array):
    mo.masked_select(array(torch.float32, 8), array(torch.bool, 8))
    (tree,) = dispatch._trees.values()
    lines = emit.listing(tree._root.program).splitlines()
    steps = ["pack[", "wait_for_report(", "allocator.empty(", "select["]
    assert [step for line in lines for step in steps if step in line] == steps


def test_cache_is_bounded_under_threads(driver, array, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_PROGRAMS", 5)

    def work(number):
        x, mask = array(torch.float32, number % 7, 4), array(torch.bool, 4)
        return mo.masked_fill({number % 11: x}, mask, 0)[number % 11].shape == x.shape

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(200)))
    assert 0 < count_programs() <= 5
    clear_programs()


def source_size(call):
    clear_programs()
    call()
    (tree,) = dispatch._trees.values()
    return len(emit.listing(tree._root.program))


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_program_grows_in_line_with_the_leaves(request, on_gpu):
    if on_gpu:
        request.getfixturevalue("driver")
    index = torch.tensor([1, 2])
    few, many = (
        source_size(lambda n=n: at([torch.zeros(6) for _ in range(n)])[index].set(1))
        for n in (80, 800)
    )
    assert many < 12 * few


@pytest.mark.parametrize("method", ["get", "set", "add"])
@pytest.mark.parametrize("part", [slice(1, 3), slice(-2, None), slice(2, 0, -1)], ids=str)
def test_a_program_grows_slowly_with_the_slices(driver, array, monkeypatch, part, method):
    def call(rank):
        x = array(torch.int8, 3).as_strided((3,) * 6 + (2,) * (rank - 6), (0,) * rank)
        key = (part,) * 6 + (slice(-3, 9),) * (rank - 6)
        getattr(at(x)[key], method)(*[1] * (method != "get"))

    monkeypatch.setattr(_torch, "empty_on_current_device", lambda *_: array(torch.int8, 1))
    assert source_size(lambda: call(30)) < 10 * source_size(lambda: call(10))


@pytest.mark.parametrize("name", ["group_by", "by offsets"])
def test_scratch_is_one_allocation(driver, array, monkeypatch, name):
    pieces, scratch = [], _torch.Torch.scratch
    monkeypatch.setattr(_torch.Torch, "scratch", lambda *a: pieces.append(a) or scratch(*a))
    x, index = array(torch.float32, 2**22), array(torch.int64, 2**20)
    ROW_CALLS[name](x, None, index, x[: 2**20])
    assert len(pieces) == 1
