"""Repeated indices: reductions on every dtype by every strategy."""

import numpy as np
import pytest
from numpy import s_

from maskops._core.dtypes import is_float
from tests.checks import assert_same_bits, at, check_get, check_update, run
from tests.data import (
    BFLOAT16,
    DTYPES,
    LAYOUTS,
    WIDTHS,
    exact_operands,
    random_bits,
    random_indices,
    random_mask,
)
from tests.paths import GPU_PATHS, KERNEL_PATHS, on

OPERATIONS = ["add", "multiply", "min", "max"]
ARITHMETIC = [dtype for dtype in DTYPES if dtype.name != "float8_e8m0fnu"]
NARROW_FLOATS = [dtype for dtype in ARITHMETIC if is_float(dtype) and dtype.itemsize < 4]


@pytest.mark.parametrize(
    ("dtype", "operation"),
    [(d, o) for d in ARITHMETIC for o in OPERATIONS if d.kind != "c" or o in ("add", "multiply")],
    ids=str,
)
def test_every_dtype(path, dtype, operation):
    x, values = (exact_operands(n, dtype, operation, seed=n) for n in (50, 90))
    index = random_indices(90, 40)
    check_update(path, operation, x, index, values)
    check_update(path, operation, x, s_[5:45], values[:40])
    if operation == "add":
        check_update(path, operation, x, index, values, deterministic=True)
        check_update(path, operation, x, index, 1)


@pytest.mark.parametrize("operation", ["add", "multiply", "max"])
@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_narrow_floats_round_as_numpy_does(path, dtype, operation):
    """Random bit patterns reach ties, subnormals, overflow, infinities and NaN."""
    x, values = random_bits(6000, dtype), random_bits(6000, dtype, seed=1)
    check_update(path, operation, x, s_[:], values)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
@pytest.mark.parametrize("deterministic", [False, True])
def test_narrow_sums_round_once(path, dtype, deterministic):
    x, index = np.zeros(2, dtype), np.zeros(4096, int)
    got = run(path, at("add"), x, index, np.ones(4096, dtype), deterministic=deterministic)
    assert got.tolist() == [4096, 0]


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float32, np.float64])
def test_nan_and_signed_zero(path, dtype):
    x = np.array([1, 1, np.nan, -np.nan, 0.0, -0.0]).astype(dtype)
    values = np.array([np.nan, -np.nan, 1, 1, -0.0, 0.0]).astype(dtype)
    for operation, negative in [("min", True), ("max", False)]:
        got = run(path, at(operation), x, np.arange(6), values).astype(float)
        assert np.isnan(got[:4]).all()
        assert np.signbit(got[4:]).tolist() == [negative] * 2


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32])
def test_untouched_items_keep_their_bits(path, dtype, operation):
    x = random_bits(64, dtype)
    x[1:4] = [-0.0, np.nan, np.nan]
    x.view(f"u{x.itemsize}")[2:4] ^= np.array([3 << (8 * x.itemsize - 10)], f"u{x.itemsize}")
    assert_same_bits(run(path, at(operation), x, np.zeros(5000, int), 1)[1:], x[1:])


@pytest.mark.parametrize("operation", ["set", *OPERATIONS])
@pytest.mark.parametrize(
    ("shape", "axis", "entries"),
    [
        ((7,), 0, 9000),
        ((3000,), 0, 9000),
        ((40, 3), 0, 2000),
        ((9, 128), 0, 150),
        ((5, 60), 1, 1100),
    ],
)
def test_most_indices_equal(path, shape, axis, entries, operation):
    index = np.where(random_mask(entries, 0.8), 2, random_indices(entries, shape[axis]))
    key = (*[slice(None)] * axis, index)
    x = exact_operands(shape, "int32", operation)
    check_update(path, operation, x, key, exact_operands(x[key].shape, "int32", operation, seed=1))


@on(KERNEL_PATHS)
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_paths_for_large_arrays(path, tune, force, axis, dtype):
    tune(UNWAITED_ITEMS=1)
    force("winners, dense")
    x, key = random_bits((96, 128), dtype), (*[slice(None)] * axis, np.array([5, 90, 17, 0]))
    check_get(path, x, key)
    check_update(path, "set", x, key, 3)
    check_update(path, "set", x, key, random_bits(x[key].shape, dtype, seed=1), unique_indices=True)
    for method, values in [("get", ()), ("set", (1,)), ("add", (1,))]:
        with pytest.raises(IndexError, match="index 128"):
            run(path, at(method), x, (*key[:-1], np.array([5, 128])), *values)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
@pytest.mark.parametrize("method", ["add", "max"])
def test_common_rows_in_several_tiles(path, force, dtype, method):
    force()
    x, index = exact_operands((40, 72), dtype, method), 40 // (np.arange(601) % 53 + 2)
    check_update(path, method, x, index, exact_operands((601, 72), dtype, method))


@on(KERNEL_PATHS)
@pytest.mark.parametrize("stray_at", [0, 3000, 4999])
def test_check_that_is_split_between_launches(path, tune, force, stray_at):
    tune(UNWAITED_ITEMS=1500)
    force()
    x, index = exact_operands(6000, "int32", "add"), random_indices(5000, 6000)
    check_get(path, x, index)
    check_update(path, "add", x, index, x[:5000])
    check_update(path, "set", x, index, 1)
    index[stray_at] = 6000
    for method, values in [("get", ()), ("set", (1,)), ("add", (1,))]:
        with pytest.raises(IndexError, match="index 6000"):
            run(path, at(method), x, index, *values)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("replicas", [4, 16, 64, 1024])
@pytest.mark.parametrize(
    ("operation", "dtype"), [("add", "float16"), ("add", "complex128"), ("min", "uint64")]
)
def test_replicas(path, force, replicas, operation, dtype):
    force(replicas=replicas)
    x, values = exact_operands(13, dtype, operation), exact_operands(33_000, dtype, operation)
    check_update(path, operation, x[::-1], random_indices(33_000, 12), values)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("strategies", [("winners, ranked",), ("one launch", "sorted")], ids=str)
@pytest.mark.parametrize("operation", ["set", "add", "multiply"])
def test_64_bit_offsets(path, tune, force, operation, strategies):
    tune(NARROW_LIMIT=0)
    force(*strategies)
    x = LAYOUTS["reversed"](exact_operands((20, 3, 30), "int32", operation))
    key = s_[random_indices((40, 1), 20), :, random_indices(9, 30).astype("i2")]
    check_get(path, x, key)
    check_update(path, operation, x, key, exact_operands((40, 9, 3), "int32", operation, seed=1))


@on(GPU_PATHS)
@pytest.mark.parametrize("shape", [(1000,), (2**23,), (500, 96), (500, 128)])
@pytest.mark.parametrize("method", ["set", "add"])
def test_one_result_in_100_runs(path, force, method, shape):
    force(*["sorted, dense"] * (shape[-1] == 128))
    entries = 2**20 // int(np.prod(shape[1:]))
    index = random_indices(entries, 300) * (shape[0] // 300)
    values = np.random.default_rng(0).normal(size=(entries, *shape[1:])).astype("f")
    x, expected = np.zeros(shape, "f"), np.zeros(shape)
    if method == "set":
        expected[index] = values
    else:
        np.add.at(expected, index, values)
    arguments = [path.array(array) for array in (x, index, values)]
    options = {"deterministic": True} if method == "add" else {}
    first = path.numpy(at(method)(*arguments, **options))
    np.testing.assert_allclose(first, expected, atol=1e-3 * (method == "add"), rtol=0)
    for _ in range(99):
        assert_same_bits(path.numpy(at(method)(*arguments, **options)), first)


@pytest.mark.parametrize("unique", [False, True])
def test_max_keeps_the_payload_of_a_nan_that_it_does_not_change(path, unique):
    x = np.array([0x7FC00123, 0], "i4").view("f")
    got = run(path, at("max"), x, np.array([1]), 2, unique_indices=unique)
    assert got.view("i4").tolist() == [0x7FC00123, 0x40000000]
