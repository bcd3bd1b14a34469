"""Gather and scatter along an axis, wrapping, and subtraction. test_random.py has many more."""

from functools import partial

import numpy as np
import pytest

import maskops as mo
from tests import index_reference
from tests.checks import assert_same_bits, at, check_get, check_update, run
from tests.data import LAYOUTS, exact_operands, random_bits, random_indices, random_mask
from tests.paths import KERNEL_PATHS, on, small_gpu

X = random_bits((4, 5, 6))


@pytest.mark.parametrize("layout", ["row-major", "column-major", "cropped"])
@pytest.mark.parametrize(
    ("axis", "shape"),
    [(-1, (4, 5, 9)), (0, (2, 5, 6)), (1, (4, 3, 1)), (1, (1, 3, 1)), (2, (4, 5, 0)), (None, (7,))],
)
def test_as_numpy(path, axis, shape, layout):
    x, size = LAYOUTS[layout](X), X.size if axis is None else X.shape[axis]
    index = random_indices(shape, 2 * size) - size
    taken = np.take_along_axis(X, index, axis)
    assert_same_bits(run(path, mo.take_along_axis, x, index, axis), taken)
    values, expected = random_bits(taken.shape, seed=1), X.copy()
    np.put_along_axis(expected, index, values, axis)
    assert_same_bits(run(path, mo.put_along_axis, x, index, values, axis), expected)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_large_rows(path, tune, dtype):
    tune(UNWAITED_ITEMS=2000)
    x, index = random_bits((5, 3001), dtype), random_indices((5, 2000), 3001)
    assert_same_bits(run(path, mo.take_along_axis, x, index), np.take_along_axis(x, index, 1))


@pytest.fixture
def kernels_in_column_bands(monkeypatch):
    kind = pytest.importorskip("maskops._plan.tiles").Tiling
    names, launch = set(), kind.launch

    def spy(tiling, trace, kernel, /, **named):
        if tiling.space().ROWS_FIRST:
            names.add(kernel.fn.__name__)
        launch(tiling, trace, kernel, **named)

    monkeypatch.setattr(kind, "launch", spy)
    return names


@on(KERNEL_PATHS)
@pytest.mark.parametrize(
    ("shape", "axis", "count", "layout"),
    [
        ((70, 101), 0, 150, "cropped"),
        ((2, 70, 7, 15), 1, 67, "offset"),
        ((9, 1100), 0, 5, "offset"),
    ],
)
@pytest.mark.parametrize(
    ("method", "dtype", "kernels"),
    [
        ("get", "int8", {"gather"}),
        ("set", "float16", {"find_winners", "merge"}),
        ("add", "float32", {"accumulate"}),
        ("max", "float16", {"accumulate"}),
        ("multiply", "int32", {"accumulate"}),
    ],
)
def test_column_bands(
    path, tune, force, kernels_in_column_bands, method, dtype, kernels, shape, axis, count, layout
):
    tune(**small_gpu(6000), BAND_COLUMNS=16, UNWAITED_ITEMS=3000)
    force("winners, dense", "atomics", "atomics, dense")
    x = LAYOUTS[layout](exact_operands(shape, dtype, method))
    index = random_indices((*shape[:axis], count, *shape[axis + 1 :]), shape[axis])
    key, where = index_reference.key_along(shape, index, axis), random_mask(index.shape, 0.9)
    values = [exact_operands(index.shape, dtype, method, seed=1)] * (method != "get")
    refer = partial(index_reference.update, method) if values else index_reference.get

    def along(x, index, where, *values):
        return getattr(mo.at(x).along(index, axis), method)(*values, where=where)

    pair = run(path, along, x, index, where, *values), refer(x, key, *values, where=where)
    assert_same_bits(*(map(index_reference.with_plain_nan, pair) if method == "max" else pair))
    assert kernels_in_column_bands >= kernels
    index.flat[-2], where.flat[-2] = 999, True
    with pytest.raises(IndexError, match="index 999"):
        run(path, along, x, index, where, *values)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("has_one_value", [False, True])
def test_column_bands_of_direct_writes(path, tune, force, kernels_in_column_bands, has_one_value):
    tune(**small_gpu(512), BAND_COLUMNS=4)
    force("direct")
    x, index = random_bits((30, 101)), random_bits((30, 101), "int32").argsort(0)
    values, expected = 7 if has_one_value else random_bits(x.shape, seed=1), x.copy()
    np.put_along_axis(expected, index, values, 0)

    def put(x, index, values):
        return mo.at(x).along(index, 0).set(values, unique_indices=True)

    assert_same_bits(run(path, put, x, index, values), expected)
    assert kernels_in_column_bands == (set() if has_one_value else {"apply"})


@on(KERNEL_PATHS[:1])
def test_no_column_bands_where_an_operand_keeps_rows_short(
    path, tune, force, kernels_in_column_bands
):
    tune(**small_gpu(512), BAND_COLUMNS=4)
    force()
    x, index = np.zeros((30, 50, 2), "int32"), random_indices((30, 50, 2), 30)
    got = run(path, lambda x, i, v: mo.at(x).along(i, 0).add(v), x, index, np.int32([1, 2]))
    assert (got.sum(0) == [30, 60]).all()
    assert not kernels_in_column_bands


@on(KERNEL_PATHS[:1])
def test_one_launch_and_no_scratch(path, monkeypatch, caplog):
    monkeypatch.setattr("maskops._dispatch.framework.Allocator.scratch", None)
    with caplog.at_level("DEBUG", "maskops"):
        mo.take_along_axis(X, random_indices((4, 5, 2), 6))
    assert caplog.messages[0].endswith("kernels: gather")


@pytest.mark.parametrize("mode", ["raise", "wrap"])
@pytest.mark.parametrize("width", [0, 5])
def test_empty_batch(path, mode, width):
    x, index = np.zeros((0, width)), np.broadcast_to(np.full(3, 99), (0, 3))
    assert run(path, mo.take_along_axis, x, index, mode=mode).shape == (0, 3)
    assert run(path, mo.put_along_axis, x, index, 1, mode=mode).shape == x.shape


def test_fill_value_and_lists(path):
    got = run(path, mo.take_along_axis, np.eye(2), [[1, 2], [-1, -3]], mode="drop", fill_value=7)
    assert got.tolist() == [[0, 7], [1, 7]]


@pytest.mark.parametrize(
    ("index", "options", "error", "message"),
    [
        ([[[6]]], {}, IndexError, "index 6 is out of range for axis 2 of size 6"),
        ([0], {}, ValueError, r"indices has shape \(1,\).* give indices 3 axes"),
        (np.zeros((3, 5, 1), int), {}, IndexError, "do not broadcast outside axis 2; slice x"),
        ([[[0.5]]], {}, TypeError, "indices has dtype float64; expected an integer"),
        ([[[True]]], {}, TypeError, "indices has dtype bool"),
        ([[[0]]], {"axis": 3}, IndexError, "axis 3 is out of range"),
        ([[[0]]], {"dim": 0}, TypeError, "it is called axis here"),
        ([[[0]]], {"mode": "fill"}, ValueError, "mode must be .*'wrap'"),
    ],
)
def test_refused(path, index, options, error, message):
    with pytest.raises(error, match=rf"^maskops\.take_along_axis: .*{message}"):
        run(path, mo.take_along_axis, X, index, **options)
    with pytest.raises(error, match=rf"^maskops\.put_along_axis: .*{message}"):
        run(path, mo.put_along_axis, X, index, 0, **options)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint32", "uint64"])
def test_wrap_takes_any_index(path, dtype):
    limits, x = np.iinfo(dtype), np.arange(301)
    index = np.array([limits.min, limits.min + 1, 0, 127, limits.max - 1, limits.max], dtype)
    check_get(path, x, index, mode="wrap", wrap_negative_indices=False)
    check_update(path, "add", x, index, 1, mode="wrap")
    for number in (-302, 301, 10**30):
        assert run(path, at("get"), x, number, mode="wrap") == number % 301


def test_wrap_needs_an_item_and_an_integer_key(path):
    with pytest.raises(IndexError, match="axis 0 has size 0, so no index can be wrapped"):
        run(path, at("get"), np.zeros(0), np.array([1]), mode="wrap")
    with pytest.raises(ValueError, match='got "wrap", which is for integer indices'):
        run(path, at("set"), np.zeros(2), np.ones(2, bool), np.ones(2), mode="wrap")


@pytest.mark.parametrize("options", [{}, {"deterministic": True}], ids=str)
@pytest.mark.parametrize("key", [np.array([0, 0, 1, 2]), np.s_[:]], ids=["repeats", "slice"])
def test_subtract(path, key, options):
    zeros = np.array([0.0, -0.0, -0.0, 0.0])
    for dtype in ("float16", "float64", "complex64"):
        for values in (zeros, -zeros, np.arange(4)):
            check_update(
                path, "subtract", zeros.astype(dtype), key, values.astype(dtype), **options
            )
    for dtype in ("uint8", "int64", "uint64"):
        x, values = random_bits(4, dtype), random_bits(4, dtype, 1)
        check_update(path, "subtract", x, key, values, **options)
    with pytest.raises(TypeError, match="x has dtype bool, which has no difference"):
        run(path, at("subtract"), np.ones(4, bool), key, True)
