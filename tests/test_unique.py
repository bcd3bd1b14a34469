"""`unique_inverse` against a plain loop."""

import numpy as np
import pytest

import maskops
from maskops._plan.tuning import TileConfig
from tests import guards
from tests.checks import assert_same_bits, run
from tests.data import LAYOUTS, random_bits
from tests.paths import JIT_PATHS, KERNEL_PATHS, on, small_gpu

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]


def by_loop(keys, num_keys=None, size=None, fill_value=None, dtype="int64", **_):
    listed = keys.ravel().tolist()
    values = sorted({key for key in listed if num_keys is None or 0 <= key < num_keys})
    ranks, count = {key: rank for rank, key in enumerate(values)}, np.array(len(values))
    if size is not None:
        largest = True if keys.dtype == bool else np.iinfo(keys.dtype).max
        values = (values + [largest if fill_value is None else fill_value] * size)[:size]
    inverse = np.array([ranks.get(key, -(2**31)) for key in listed], dtype).reshape(keys.shape)
    return (np.array(values, keys.dtype), inverse), count


def check(path, keys, **options):
    found, count = run(path, maskops.unique_inverse, keys, return_count=True, **options)
    assert found._fields == ("values", "inverse_indices")
    assert_same_bits((tuple(found), count), by_loop(keys, **options))


def random_keys(shape, dtype, draw):
    """Keys with repeats, in a range of any width and place."""
    if dtype == "?":
        return np.asarray(draw.random(shape) < draw.choice([0, 0.5, 1]))
    limits = np.iinfo(dtype)
    width = 2 ** int(draw.integers(limits.bits + 1)) - 1
    low = min(max(int(draw.choice([0, 0, -1, -(2**70), 2**70])), limits.min), limits.max - width)
    pool = draw.integers(low, low + width, draw.choice([3, 300]), dtype, endpoint=True)
    return np.asarray(draw.choice(np.r_[pool, np.array([low, low + width], dtype)], shape))


@pytest.mark.parametrize("seed", range(108))
def test_random_calls(path, tune, seed):
    draw, dtype = np.random.default_rng(seed), DTYPES[seed % 9]
    tune(SMALL_KEY_RANGE=2**17 * (seed % 4 > 0), NARROW_LIMIT=0 if seed % 7 == 0 else 2**30)
    shape = [(), (0,), (1,), (3, 0), (70,), (200,), (5, 9), (4, 3, 6), (99,)][draw.integers(9)]
    keys, options = LAYOUTS[draw.choice([*LAYOUTS])](random_keys(shape, dtype, draw)), {}
    if draw.random() < 0.5:
        middle = max(int(draw.choice(keys.ravel())), 0) if keys.size else 5
        options = {"num_keys": [0, 1, middle, middle + 1, 2**70][draw.integers(5)], "mode": "drop"}
    if draw.random() < 0.5:
        options |= {"size": int(draw.choice([0, 2, 150])), "fill_value": draw.choice([None, 1])}
    check(path, keys, dtype=draw.choice(["int32", "int64"]), **options)


@pytest.mark.parametrize("options", [{}, {"size": 999}, {"num_keys": 2**40, "mode": "drop"}])
@pytest.mark.parametrize("bits", [10, 16, 29, 32, 33, 64])
def test_many_tiles(path, tune, bits, options):
    length = 300_001 if path.on_gpu else 1500
    tune(**{} if path.on_gpu else {"SORT": TileConfig(2, 8), "SMALL_KEY_RANGE": 2**16})
    if "size" not in options:
        tune(**small_gpu(2**10, 100))
    pool = random_bits(length // 2, "i8") >> 64 - bits
    check(path, np.random.default_rng(0).choice(pool, length), **options)


def test_any_byte_but_zero_is_true(path):
    keys = np.array([0, 2, 255, 1], "u1")
    got = run(path, maskops.unique_inverse, keys.view("?"))
    assert_same_bits(tuple(got), by_loop(keys != 0)[0])


@pytest.mark.parametrize(
    ("keys", "limit"), [([3, -1], 9), ([3, 9, 9], 9), ([0], 0), ([True], 1), ([-1, 2**62], 2**70)]
)
@pytest.mark.parametrize("size", [None, 4])
def test_a_key_out_of_range_raises(path, keys, limit, size):
    with pytest.raises(IndexError, match=rf'out of range for num_keys={limit}; mode="drop"'):
        run(path, maskops.unique_inverse, np.array(keys), num_keys=limit, size=size)
    check(path, np.array([8, 0, 8], "u1"), num_keys=9, size=size)


@pytest.mark.parametrize(
    ("keys", "options", "error", "message"),
    [
        (np.ones(3), {}, TypeError, "expected an integer or bool, so round it"),
        (np.ones(3, "i"), {"num_keys": -1}, ValueError, "num_keys must not be negative"),
        (np.ones(3, "i"), {"num_keys": 2.0}, TypeError, "num_keys must be an integer"),
        (np.ones(3, "i1"), {"size": 2, "fill_value": 300}, ValueError, "fill_value"),
        (np.ones(3, "i"), {"dtype": "int8"}, TypeError, "int32 or int64"),
        (np.ones(3, "i"), {"mode": "clip"}, ValueError, "mode must be"),
    ],
)
def test_refusals(path, keys, options, error, message):
    with pytest.raises(error, match=message):
        run(path, maskops.unique_inverse, keys, **options)


@on(KERNEL_PATHS)
@pytest.mark.parametrize(
    ("scale", "options", "sorts"),
    [(1, {}, False), (1, {"size": 9}, True), (2**30, {}, True), (1, {"num_keys": 2**62}, False)],
)
def test_memory_follows_the_keys(path, monkeypatch, caplog, scale, options, sorts):
    keys, sizes = path.array((np.arange(5000) + 10**9) * scale), []
    guards.watch_allocations(monkeypatch, lambda _f, _d, _a, nbytes, _o: sizes.append(nbytes))
    with caplog.at_level("DEBUG", "maskops"):
        maskops.unique_inverse(keys, **options)
    assert ("distribute" in caplog.text) == sorts
    assert max(sizes) < 4 * keys.nbytes  # on a GPU, all scratch is one allocation


@on(JIT_PATHS)
def test_two_limits_for_the_same_keys_under_jit(path):
    def function(x, low, high):
        keys = x * 3 % 50
        both = [maskops.unique_inverse(keys, num_keys=n, mode="drop") for n in (low, high)]
        return [*both[0], *both[1], *maskops.unique_inverse(keys[keys > low] << 40)]

    jitted = maskops.jit(function)
    for limits in ((20, 20), (20, 30), (5, 9)):
        given = np.arange(70), *limits
        assert_same_bits(run(path, jitted, *given), function(*given))
