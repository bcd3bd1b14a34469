"""Numbers and lengths under `jit`: each call gets the answer for its own."""

import copy
import itertools
import math

import numpy as np
import pytest

import maskops
from maskops import jit
from tests.caches import clear_programs, count_programs
from tests.checks import assert_same_bits, run
from tests.data import BFLOAT16
from tests.paths import DLPACK_PATHS, KERNEL_PATHS, TORCH_JIT_PATHS, has_gpu, on
from tests.test_jit import X, check


@on(KERNEL_PATHS)
def test_numbers_are_run_time_values(path):
    @jit
    def function(x, rate, count):
        assert isinstance(rate, float)
        return x[:count] * (rate / 2 - count), x.shape[0] // 2

    clear_programs()
    for rate, count in itertools.product((0.0, -0.0, 1.5, math.nan), (2, 3, 4)):
        got, half = function(path.array(X), rate, count)
        np.testing.assert_equal((path.numpy(got), half), (X[:count] * (rate / 2 - count), 2))
    assert count_programs() == 1


@on(KERNEL_PATHS)
def test_python_may_branch_on_lengths_and_numbers(path):
    def function(x, limit):
        rounds = 0
        while x.shape[0] > 1 and limit > 0:
            x, rounds = x[x > x.mean()], rounds + 1
        assert x.shape[0] != 2
        return x * len(x) + rounds * math.copysign(1, limit)

    jitted = jit(function)
    for length, limit in itertools.product((1, 5, 20, 33), (1.0, 0.0, -0.0)):
        x = np.arange(length, dtype="f")
        assert_same_bits(run(path, jitted, x, limit), function(x, limit))
    with pytest.raises(AssertionError):
        run(path, jitted, X[:2], 0.0)


@on(KERNEL_PATHS)
def test_the_eighth_tie_warns_once(path):
    function = jit(lambda x: x * len(x))
    for length in range(2, 9):
        run(path, function, np.ones(length))
    with pytest.warns(RuntimeWarning, match=r"line \d+ .* x.shape\[0\]") as caught:
        results = [run(path, function, np.ones(length))[0] for length in range(9, 20)]
    assert (len(caught), caught[0].filename, results) == (1, __file__, [*range(9, 20)])


def by_reciprocal(x, n):
    try:
        return x * (1 / n)
    except ZeroDivisionError:
        return x


def by_sum_that_fits(x, n):
    try:
        return x.astype("i1") + n
    except OverflowError:
        return x


NUMBERS = {
    "an error that is caught": (by_reciprocal, (0, 2, 0, 4)),
    "the same, later": (by_reciprocal, (2, 0)),
    "an overflow that is caught": (by_sum_that_fits, (300, 3)),
    "one index for two": (lambda x, n: sum(c[n] * x for c in ([1, 2, 3], x)), (0, 1, 2)),
    "a NumPy integer": (lambda x, n: abs(x).astype("u8") + 2**60 == n, (np.int64(2**60 + 3),)),
    "a NumPy scalar first": (lambda x, n: x if np.float32(2) < n else -x, (1, 3)),
    "divmod": (lambda x, n: divmod(x, n)[1] * divmod(7, n)[0], (2, 3)),
    "divmod of an array": (lambda x, n: divmod(n, x)[0] + divmod(n, x)[1], (2, 3.5)),
    "a floor": (lambda x, n: x * (math.floor(n) % 4 + math.ceil(n) % 3), (2**60 + 1, 2.5, -2.5)),
    "a NumPy scalar compares": (lambda x, n: (np.float32(3.5) < x) & (np.int8(2) < n), (1, 3)),
    "a range": (lambda x, n: np.arange(1, n, 2, np.float32, like=x), (9, 12, 0)),
    "a copy": (lambda x, n: copy.deepcopy(x) * copy.deepcopy(n), (2, 3)),
}


@on(KERNEL_PATHS)
@pytest.mark.parametrize("name", NUMBERS)
def test_each_number_gets_its_own_answer(path, name):
    function, numbers = NUMBERS[name]
    jitted = jit(function)
    for number in numbers:
        assert_same_bits(run(path, jitted, X, number), function(X, number))


@on(KERNEL_PATHS[:1])
@pytest.mark.parametrize("holder", ["a variable", "a dict", "a nested list"])
def test_a_host_scalar_that_changes_in_place_is_read_again(path, holder):
    limit = np.array(0.0)
    flat, nested = {"limit": limit}, (1, [limit])
    function = jit(
        {
            "a variable": lambda x: limit < x,
            "a dict": lambda x: flat["limit"] < x,
            "a nested list": lambda x: nested[1][0] < x,
        }[holder]
    )
    for value in (0.0, 3.0, 3 - 1e-12):
        limit[()] = value
        assert_same_bits(run(path, function, X.astype("f8")), value < X.astype("f8"))


@on(KERNEL_PATHS)
@pytest.mark.parametrize("value", [np.datetime64(5, "s"), np.dtype(BFLOAT16).type(1.5)], ids=repr)
def test_any_numpy_scalar_may_be_a_constant(path, value):
    x = np.zeros(5, value.dtype)
    check(path, lambda x, mask: maskops.masked_fill(x, mask, value), x, X > 0)


@on(TORCH_JIT_PATHS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "i4"])
def test_a_numpy_scalar_before_a_tensor_is_just_a_number(path, dtype):
    def function(x):
        return np.sqrt(4) * x, np.int64(3) - x, np.float64(0.5) < x

    x = path.array(X.astype(dtype))
    for got, expected in zip(jit(function)(x), function(x), strict=True):
        assert_same_bits(path.numpy(got), path.numpy(expected))


@on(TORCH_JIT_PATHS)
def test_torch_refuses_a_fill_that_overflows(path):
    import torch

    function = jit(lambda x, value: torch.full_like(x, value))
    assert run(path, function, X.astype("f2"), -math.inf).tolist() == [-math.inf] * 5
    assert run(path, function, X.astype("i1"), -2.7).tolist() == [-2] * 5
    for dtype, value in (("f2", -1e9), ("i1", 300.0), ("i4", math.nan)):
        with pytest.raises(ValueError, match="fill_value"):
            run(path, function, X.astype(dtype), value)


@on(DLPACK_PATHS[1:])
def test_an_extreme_of_a_weakly_typed_array_is_not_weak(path, monkeypatch):
    import jax.numpy as jnp

    pytest.importorskip("triton")
    if not has_gpu():
        monkeypatch.setenv("TRITON_INTERPRET", "1")

    def function(index, x):
        return (index * 0.5).max() * x

    arrays = jnp.arange(3), jnp.asarray(X, "f2")
    assert_same_bits(path.numpy(jit(function)(*arrays)), path.numpy(function(*arrays)))
