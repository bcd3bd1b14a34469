"""Dask arrays, on Dask's schedulers within one process."""

import dataclasses
import re
from collections import deque

import numpy as np
import pandas as pd
import pytest

import maskops
from maskops import Mask, at, masked_fill, masked_scatter, masked_select, nonzero, segment_reduce
from tests.checks import assert_same_bits
from tests.data import BFLOAT16, DTYPES, random_bits, random_mask
from tests.paths import needs_gpu
from tests.test_package import ROOT, python

da = pytest.importorskip("dask.array")

import dask  # noqa: E402
from dask.callbacks import Callback  # noqa: E402
from dask.sizeof import sizeof  # noqa: E402

from tests.dask_arrays import (  # noqa: E402
    FUNCTIONS,
    GPU_DTYPES,
    OPS,
    PIPELINES,
    check_random_call,
    computed,
    lazy,
    unknown,
)

X, MASK, IDS = np.arange(10.0), np.arange(10) % 3 > 0, np.arange(10) % 3


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def never_computed(array, chunks=4):
    return lazy(array, chunks).map_blocks(lambda _: pytest.fail("computed"), meta=array)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_random_calls(name):
    for seed in range(100):
        check_random_call(name, seed)


@needs_gpu
@pytest.mark.parametrize("name", FUNCTIONS)
def test_cupy_random_calls(name):
    cupy = pytest.importorskip("cupy")
    for seed in range(30):
        check_random_call(name, seed, cupy, dtypes=GPU_DTYPES)


@needs_gpu
@pytest.mark.parametrize("name", PIPELINES)
def test_cupy_pipelines_on_threads(name):
    cupy = pytest.importorskip("cupy")
    x = np.random.default_rng(0).integers(0, 1000, 1_000_003)
    got = computed(PIPELINES[name](lazy(x, 50_000, cupy)), cupy, scheduler="threads")
    assert_same_bits(got, PIPELINES[name](x))


@needs_gpu
def test_cupy_chunks_beside_host_operands():
    cupy = pytest.importorskip("cupy")
    x = lazy(X, 4, cupy)
    for mask in MASK, MASK.tolist(), lazy(MASK, 3), Mask(cupy.asarray(MASK)):
        got = computed(masked_select(x, mask, size=8, return_count=True), cupy)
        assert_same_bits(got, masked_select(X, MASK, size=8, return_count=True))
        got = computed(masked_scatter(x, mask, -X), cupy)
        assert_same_bits(got, masked_scatter(X, MASK, -X))


@needs_gpu
@pytest.mark.parametrize("op", OPS)
def test_cupy_float16_reductions(op):
    cupy = pytest.importorskip("cupy")
    x, options = X.astype(np.float16), {"ids": IDS, "num_segments": 4, "fill_value": 7}
    got = computed(segment_reduce(lazy(x, 2, cupy), op, **options), cupy)
    assert_same_bits(got, segment_reduce(x, op, **options))


@pytest.mark.parametrize("hidden", [(), (0,)], ids=["known", "unknown"])
@pytest.mark.parametrize("name", PIPELINES)
def test_pipelines(name, hidden):
    x = np.random.default_rng(0).integers(0, 1000, 700)
    chunked = lazy(x, ((0, 300, *[10] * 39, 0, 10),))
    got = computed(PIPELINES[name](unknown(chunked) if hidden else chunked))
    assert_same_bits(got, PIPELINES[name](x))


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype("M8[s]")], ids=str)
def test_moves_are_exact(dtype):
    x = random_bits(10, dtype)
    kept = masked_select(lazy(x, 4), MASK, size=8, fill_value=x[:1].reshape(()))
    got = computed(masked_scatter(x, lazy(~MASK, 3), kept))
    assert_same_bits(got, masked_scatter(x, ~MASK, x[MASK]))


def test_round_trip_of_rows_in_a_tree():
    x, mask = {"a": random_bits((9, 4)), "b": np.arange(9)}, random_mask(9)
    chunked, flags = {"a": lazy(x["a"], (2, 3)), "b": lazy(x["b"], 4)}, lazy(mask, 2)
    got = computed(masked_scatter(0, flags, masked_select(chunked, flags, axis=0), axis=0))
    assert_same_bits(got, {key: masked_fill(x[key], ~mask, 0, axis=0) for key in x})


def test_round_trip_with_a_broadcast_mask():
    x, mask = np.arange(24).reshape(6, 4), np.array([True, False, False, True])
    chunked = lazy(x, (2, 3))
    got = computed(masked_scatter(chunked, mask, -masked_select(chunked, mask)))
    assert_same_bits(got, np.where(mask, -x, x))


def test_chunks_unknown_along_a_later_axis():
    x = np.arange(40).reshape(4, 10) % 7
    columns = masked_select(lazy(x, (2, 3)), MASK, axis=1)
    assert_same_bits(computed(nonzero(columns, size=30)), nonzero(x[:, MASK], size=30))
    assert_same_bits(computed(masked_select(columns, columns > 2)), x[:, MASK][x[:, MASK] > 2])


def test_unknown_chunks_of_different_numbers_are_matched():
    got = masked_fill(unknown(lazy(X, 3)), unknown(lazy(MASK, 2)), unknown(lazy(-X, 10)))
    assert_same_bits(computed(got), np.where(MASK, -X, X))


def test_lazy_scalars():
    x, mask = lazy(X, 4), lazy(MASK, 3)
    assert_same_bits(computed(masked_fill(x, mask, x.max())), np.where(MASK, 9, X))
    assert computed(masked_select(x, mask, size=7, fill_value=x.sum()))[-1] == 45
    assert computed(nonzero(mask, size=7, fill_value=mask.sum()))[-1] == 6
    assert computed(segment_reduce(x, "min", ids=IDS, num_segments=4, fill_value=x.max()))[-1] == 9


def test_masks_without_axes():
    x = np.arange(6).reshape(2, 3)
    for axis in 0, 1, 2:
        kept = masked_select(lazy(x, 1), True, axis=axis)
        assert_same_bits(computed(kept), masked_select(x, True, axis=axis))
        assert_same_bits(computed(masked_scatter(0, True, kept, axis=axis)), x)


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, pd.Series, Mask])
def test_operands_in_memory(form):
    source = -X if form is Mask else form(-X)
    got = computed(masked_scatter(lazy(X, 4), form(MASK), source))
    assert_same_bits(got, masked_scatter(X, MASK, -X))


def test_later_changes_to_an_operand_do_not_reach_the_graph():
    x, mask = X.copy(), MASK.copy()
    result = masked_scatter(x, mask, lazy(-X, 4))
    x[...], mask[...] = 0, False
    assert_same_bits(computed(result), masked_scatter(X, MASK, -X))


def test_derived_fields_of_a_dataclass_are_masked():
    @dataclasses.dataclass
    class Table:
        x: object
        centred: object = dataclasses.field(init=False)

        def __post_init__(self):
            self.centred = self.x - self.x.max()

    got = masked_select(Table(lazy(X, 4)), MASK)
    assert_same_bits(computed(got.centred), (X - 9)[MASK])


def test_calls_that_differ_share_no_task():
    x, mask = lazy(X, 4), lazy(MASK, 3)
    options = [
        {"size": 8, "fill_value": fill, "return_count": counted}
        for fill in (0.0, -0.0)
        for counted in (False, True)
    ]
    got = computed([masked_select(x, mask, **each) for each in options])
    assert_same_bits(got, [masked_select(X, MASK, **each) for each in options])
    assert masked_select(x, mask).name == masked_select(x, mask).name


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
@pytest.mark.parametrize("op", ["sum", "mean"])
def test_narrow_floats_round_once(op, dtype):
    x, options = np.r_[2048, [1] * 62, 0].astype(dtype), {"ids": [0] * 64, "num_segments": 1}
    got = computed(segment_reduce(lazy(x, 3), op, **options))
    assert_same_bits(got, segment_reduce(x, op, **options))


def test_reductions_of_a_tree():
    x = {"a": np.array([np.inf, 0, np.inf, -0.0, np.nan, 1, np.nan]), "b": np.arange(7, dtype="i1")}
    options = {"ids": [1, 0, 1, 0, 2, 2, 2], "num_segments": 4}
    for ops, dtypes in [(("argmin", "count"), ("int32", "int32")), (("min", "sum"), ("f4", "i1"))]:
        named = {"op": dict(zip(x, ops, strict=True)), "dtype": dict(zip(x, dtypes, strict=True))}
        got = segment_reduce({"a": lazy(x["a"], ((0, *[1] * 7),)), "b": x["b"]}, **named, **options)
        assert_same_bits(computed(got), segment_reduce(x, **named, **options))


@pytest.mark.parametrize("name", PIPELINES)
def test_nothing_is_computed_until_asked(name):
    PIPELINES[name](never_computed(np.arange(40)))


@pytest.mark.parametrize(
    "call",
    [
        lambda a: at(a)[0].get(),
        lambda a: at(X)[a].get(),
        lambda a: at(X)[[0, a[0]]].get(),
        lambda a: at(X)[: a[0]].get(),
        lambda a: at(X)[IDS].get(where=a),
        lambda a: at(X)[deque([a])].get(),
        lambda a: at(X)[:].set(a),
        lambda a: at(X)[:2].add([1, a[0]]),
        lambda a: at({"a": X, "b": [a]})[0].get(),
        lambda a: maskops.index_put(X, (a,), 0),
        lambda a: maskops.index_fill(X, 0, a, 0),
        lambda a: maskops.take_along_axis(X, a),
        lambda a: maskops.put_along_axis(X, IDS, a),
        lambda a: maskops.group_by(a, 3),
        lambda a: maskops.repeat(X, a),
        lambda a: segment_reduce(a, "sum", offsets=[0, 10]),
        lambda a: segment_reduce(X, "sum", ids=IDS, num_segments=3, indices=a),
        lambda a: Mask(a),
        lambda a: Mask([a, a]),
        lambda a: Mask(MASK) & a,
        lambda a: Mask.from_bits(a, 3),
        lambda a: masked_fill(X, deque([a]), 0),
    ],
)
def test_other_functions_name_map_blocks(call):
    with pytest.raises(TypeError, match=r"^maskops\..*map_blocks"):
        call(never_computed(IDS))


def test_a_lazy_series_is_not_computed():
    series = pytest.importorskip("dask.dataframe").from_pandas(pd.Series(MASK), 2)
    with pytest.raises(TypeError, match="mask has a lazy"):
        masked_select(X, series)


def test_a_jax_trace_takes_no_dask_array():
    jax = pytest.importorskip("jax")
    with pytest.raises(TypeError, match=r"dask\.array"):
        jax.jit(lambda x: masked_fill(x, never_computed(MASK), 0))(X)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: masked_select(a, MASK[:9]),
        lambda a: masked_select(a, X),
        lambda a: masked_select(a, MASK, axis=1),
        lambda a: masked_select([a, X[:1]], True),
        lambda a: masked_select(a, MASK, batch_dims=1),
        lambda a: masked_scatter(a, MASK, X, mode="clip"),
        lambda a: masked_scatter(IDS, MASK, a),
        lambda a: masked_fill(IDS.astype("u1"), a > 0, 300),
        lambda a: masked_fill(a.astype(object), MASK, 0),
        lambda a: nonzero(a, dtype="int8"),
        lambda a: segment_reduce(a, "median", ids=IDS, num_segments=3),
        lambda a: segment_reduce(a, "sum", ids=IDS),
    ],
)
def test_bad_arguments_are_refused_at_once_as_in_memory(call):
    with pytest.raises((TypeError, ValueError)) as expected:
        call(X)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        call(never_computed(X))


def test_refusals_name_the_fix():
    x, wide = never_computed(X), unknown(never_computed(np.ones((100, 8)), (100, 4)), 1)
    with pytest.raises(TypeError, match=r"size .* a Dask array; compute it first"):
        masked_select(x, MASK, size=(x > 0).sum())
    with pytest.raises(TypeError, match="mask holds Dask arrays, so stack them"):
        masked_select(x, [x > 0])
    with pytest.raises(TypeError, match="convert it to NumPy or CuPy"):
        masked_select(da.ma.masked_array(x), MASK)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        nonzero(wide)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        nonzero(wide, size=3, batch_dims=1)


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "too short.* 5 given", lambda x: masked_scatter(x, MASK, X[:5])),
        (ValueError, "too short", lambda x: masked_scatter(x, MASK, masked_select(x, ~MASK))),
        (ValueError, "too short", lambda x: masked_scatter(x[None], [MASK], [[1]], batch_dims=1)),
        (IndexError, "id 2 is out", lambda x: segment_reduce(x, "sum", ids=IDS, num_segments=2)),
        (ValueError, "lengths 11 and 10", lambda x: masked_fill(unknown(x), [True] * 11, 0)),
        (ValueError, "compute_chunk_sizes", lambda x: masked_fill(x[x > 2], (x > 0)[x < 7], 0)),
        (ValueError, "compute_chunk_sizes", lambda x: masked_fill(x[x % 4 == 0], x[x >= 0] > 0, 0)),
        (
            ValueError,
            "compute_chunk_sizes",
            lambda x: masked_scatter(x, MASK, masked_select(x, MASK).map_blocks(np.repeat, 2)),
        ),
    ],
)
def test_errors_in_the_data_surface_when_computed(error, words, call):
    result = call(lazy(X, 4))
    with pytest.raises(error, match=rf"^maskops\..*{words}"):
        result.compute()


@pytest.mark.parametrize("name", PIPELINES)
def test_task_count_grows_with_the_chunks(name):
    """Moving items between chunks takes one or two more rounds for four times as many."""

    def per_chunk(chunks):
        x = da.zeros(chunks * 100, chunks=100, dtype=int)
        return len(PIPELINES[name](x).dask) / chunks

    rounds = {"select with size": 1, "scatter from known": 1, "scatter from unknown": 2}
    assert per_chunk(1024) <= per_chunk(64) + 2 * rounds.get(name, 0) + 0.1


@pytest.mark.parametrize(
    "dense", [lambda i: i < 16, lambda i: i >= 48, lambda i: i % 4 == 0, lambda i: i % 16 == 0]
)
def test_no_task_holds_more_than_a_few_chunks_however_skewed(dense):
    chunk, sizes = 4000, []
    x = np.arange(64 * chunk)
    mask = dense(x // chunk)
    source = masked_select(lazy(x, chunk), lazy(mask[::-1], chunk))
    result = masked_scatter(lazy(x, chunk), lazy(mask, chunk), source)
    with Callback(posttask=lambda key, value, *_: sizes.append(sizeof(value))):
        result = result.persist()
    assert_same_bits(computed(result), masked_scatter(x, mask, x[mask[::-1]]))
    assert max(sizes) < 2 * chunk * x.itemsize


def test_import_and_plain_calls_load_no_dask():
    script = "import sys, maskops; maskops.Mask([True]).ranks(); print('dask' in sys.modules)"
    assert python("-c", script) == "False\n"


def test_documented_example():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/dask.md").read_text(), re.S)
    python("-c", example)


@pytest.mark.parametrize("form", ["bools", "list", "Mask", "bits in place"])
def test_bools_in_memory_as_ids(form):
    flags = np.array([1, 0, 1, 1, 0, 0], bool)
    ids = {
        "bools": flags,
        "list": flags.tolist(),
        "Mask": maskops.Mask(flags),
        "bits in place": maskops.Mask.from_bits(np.uint8([13]), 6, copy=False),
    }[form]
    sums = maskops.segment_reduce(da.from_array(np.arange(6.0), 2), "sum", ids=ids, num_segments=2)
    assert sums.compute().tolist() == [10, 5]


def test_query_planning_is_refused_by_name():
    script = """
import dask, maskops
dask.config.set({"array.query-planning": True})
import dask.array
try:
    maskops.nonzero(dask.array.ones(4))
except RuntimeError as error:
    print(error)
"""
    assert "array.query-planning is on" in python("-c", script)
