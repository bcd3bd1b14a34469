"""`group_by` against a plain loop."""

import numpy as np
import pytest

import maskops
from maskops._plan.tuning import ONE_LAUNCH_SORT, TileConfig
from tests import group_reference
from tests.checks import assert_same_bits, run
from tests.data import LAYOUTS, random_mask
from tests.group_reference import DISTRIBUTIONS, random_ids
from tests.paths import GPU_PATHS, KERNEL_PATHS, on


def check(path, ids, groups, **options):
    expected = group_reference.group_by(ids, groups, **options)
    assert_same_bits(run(path, maskops.group_by, ids, groups, **options), expected)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("groups", [1, 7, 256, 257, 70_000])
def test_distributions(path, groups, distribution):
    check(path, random_ids(300_001 if path.on_gpu else 1100, groups, distribution), groups)


@pytest.mark.parametrize("seed", range(24))
def test_random_calls(path, seed):
    draw = np.random.default_rng(seed)
    shape = draw.choice([1, 2, 5, 33, 90 if path.on_gpu else 17], draw.integers(4))
    groups = int(draw.choice([1, 2, 40, 300]))
    ids = np.asarray(random_ids(shape, groups + 4, draw.choice(DISTRIBUTIONS), seed) - 2)
    ids = LAYOUTS[draw.choice([*LAYOUTS])](ids.astype(draw.choice(["i1", "u2", "i4", "i8", "u8"])))
    padding = [{}, {"align": int(draw.integers(2, 20))}, {"size": int(draw.integers(9))}][seed % 3]
    check(path, ids, groups, mode="drop", dtype=draw.choice(["int32", "int64"]), **padding)


@pytest.mark.parametrize("options", [{}, {"size": 1}, {"dtype": "int32"}], ids=str)
@pytest.mark.parametrize("groups", [2, 300])
def test_a_missing_rank_reads_nothing(path, groups, options):
    def there_and_back(answers, ids):
        ranks = maskops.group_by(ids, groups, mode="drop", **options).ranks
        return maskops.at(answers)[ranks].get(mode="drop", fill_value=9)

    ids = np.array([0, 700, 1])
    assert run(path, there_and_back, np.array([10, 20, 30]), ids).tolist() == [10, 9, 20]
    for fill_value in (-1, 2**31 - 1):
        check(path, ids, groups, mode="drop", fill_value=fill_value, **options)


def test_a_missing_rank_is_checked_and_must_fit(path):
    mask = np.array([True, False])
    with pytest.raises(IndexError, match="index -2147483648"):
        run(path, lambda m: maskops.at(m)[maskops.Mask(m).ranks()].get(), mask)
    with pytest.raises(ValueError, match="fill_value 2147483648 does not fit int32"):
        run(path, maskops.group_by, mask, 2, dtype="int32", fill_value=2**31)


@pytest.mark.parametrize("padding", [{}, {"align": 4}, {"size": 2}], ids=str)
@pytest.mark.parametrize(("shape", "groups"), [((0,), 3), ((2, 0), 0), ((3,), 0), ((), 2)])
def test_nothing_to_sort(path, shape, groups, padding):
    check(path, np.ones(shape, int), groups, mode="drop", **padding)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("groups", [5, 600])
@pytest.mark.parametrize(
    "thresholds",
    [
        {"SORT": TileConfig(2, 4)},
        {"ONE_LAUNCH_SORT": 0, "SORT": TileConfig(1, 2), "DIGIT_SCAN": TileConfig(1, 1)},
        {"ONE_LAUNCH_SORT": 0},
        {"NARROW_LIMIT": 0, "UNWAITED_ITEMS": 0},
    ],
    ids=str,
)
def test_paths_for_large_inputs(path, tune, groups, thresholds):
    tune(**thresholds)
    ids = random_ids(2300, groups, "uniform")
    check(path, ids, groups)
    check(path, ids - 1, groups, mode="drop")
    check(path, ids - 1, groups, align=8, mode="drop")


def test_bools_and_masks(path):
    flags = random_mask((9, 20))
    expected = group_reference.group_by(flags, 2)
    assert_same_bits(run(path, maskops.group_by, flags, 2), expected)
    assert_same_bits(run(path, lambda m: maskops.group_by(maskops.Mask(m), 2), flags), expected)


def test_order_gathers_and_ranks_undo_it(path):
    def there_and_back(x, ids):
        groups = maskops.group_by(ids, 5, align=8)
        return maskops.at(maskops.at(x)[groups.order].get(mode="drop"))[groups.ranks].get()

    x = np.arange(60.0).reshape(30, 2)
    assert_same_bits(run(path, there_and_back, x, random_ids(30, 5, "uniform")), x)


@pytest.mark.parametrize(
    ("ids", "groups", "options", "error", "message"),
    [
        ([0, 3, -1], 3, {}, IndexError, "id 3 is out of range for 3 groups"),
        ([0] * 2500 + [7], 3, {}, IndexError, "id 7 is out of range"),
        ([[0], [-1]], 300, {"align": 2}, IndexError, "id -1 is out of range"),
        ([0.5], 3, {}, TypeError, "expected an integer or bool"),
        ([0], -1, {}, ValueError, "num_groups must not be negative"),
        ([0], 1, {"align": 0}, ValueError, "align must be positive"),
        ([0], 1, {"align": 2, "size": 2}, ValueError, "and 1 with size"),
        ([0], 1, {"mode": "clip"}, ValueError, "mode must be"),
        ([0], 2**30, {"size": 2**30}, ValueError, r"at most 2\*\*40 items"),
        ([0], 2**20, {"size": 2**12, "dtype": "int32"}, ValueError, "do not fit dtype int32"),
    ],
)
def test_refusals(path, ids, groups, options, error, message):
    with pytest.raises(error, match=message):
        run(path, maskops.group_by, np.array(ids), groups, **options)


@on(GPU_PATHS)
@pytest.mark.parametrize(
    ("length", "groups"),
    [(4001, 999), (ONE_LAUNCH_SORT - 1, 8), (30_001, 8), (2**20 + 1, 200), (2**20 + 1, 100_000)],
)
def test_one_result_in_100_runs(path, length, groups):
    ids = random_ids(length, groups, "power law")
    order, array = np.argsort(ids, kind="stable"), path.array(ids)
    for _ in range(100):
        assert_same_bits(path.numpy(maskops.group_by(array, groups).order), order)
