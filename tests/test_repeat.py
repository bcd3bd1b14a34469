"""`repeat` against a plain loop."""

import numpy as np
import pytest

import maskops
from tests import group_reference
from tests.checks import assert_same_bits, run
from tests.data import LAYOUTS, WIDTHS, random_bits
from tests.group_reference import DISTRIBUTIONS, random_counts
from tests.paths import KERNEL_PATHS, on


def check(path, x, counts, axis=None, **options):
    expected = group_reference.repeat(x, counts, axis, **options)
    assert_same_bits(run(path, maskops.repeat, x, counts, axis, **options), expected)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(("items", "total"), [(1, 3000), (5000, 40), (2500, 7001)])
def test_distributions(path, items, total, distribution):
    scale = 50 if path.on_gpu else 1
    counts = random_counts(items * scale, total * scale, distribution)
    check(path, random_bits(len(counts)), counts)


@pytest.mark.parametrize("seed", range(40))
def test_random_calls(path, seed):
    draw = np.random.default_rng(seed)
    shape = tuple(draw.choice([0, 1, 2, 3, 3, 8, 8, 21, 21], draw.integers(1, 4)).tolist())
    x = LAYOUTS[draw.choice([*LAYOUTS])](random_bits(shape, WIDTHS[seed % 5], seed))
    axis = [None, *range(-1, len(shape))][draw.integers(len(shape) + 2)]
    items = x.size if axis is None else shape[axis]
    counts = draw.integers(0, 4, [(), (1,), (items,), (items,)][seed % 4])
    counts = int(counts) if seed % 8 == 0 else counts.astype(draw.choice(["u1", "i4", "u8", "?"]))
    check(path, x, counts, axis)
    check(path, x, counts, axis, size=int(draw.integers(3 * items + 2)), fill_value=7)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("row", [(2,), (3,), (4,), (5, 4), (2100,)])
def test_rows_across_tiles(path, row, distribution):
    items = 9000 // int(np.prod(row)) + 1
    x, counts = random_bits((items, *row)), random_counts(items, items + 3, distribution)
    check(path, x, counts, 0)
    check(path, LAYOUTS["cropped"](x), counts, 0, size=2 * items, fill_value=7)


@pytest.mark.parametrize("gap", [3000, 20_000])
def test_long_gaps(path, gap):
    counts = np.r_[700, np.zeros(gap, int), 5, 0, 900, np.zeros(gap, int), 1]
    check(path, random_bits(len(counts)), counts)


@on(KERNEL_PATHS)
def test_paths_for_large_inputs(path, tune):
    tune(NARROW_LIMIT=0, TOTAL_PARTS=2)
    check(path, random_bits((9000, 2)), random_counts(9000, 3000, "uniform"), 0)


@pytest.mark.parametrize(
    ("counts", "total"),
    [([2, -5, 1], 3), ([2**62] * 3, 2**41), (np.array([2**64 - 1, 0, 1], "u8"), 2**41)],
)
def test_size_forgives_any_count(path, counts, total):
    x, counts = np.array([7, 8, 9]), np.array(counts)
    got = run(path, maskops.repeat, x, counts, size=4, return_count=True)
    assert_same_bits(got, (group_reference.repeat(x, counts, size=4), np.array(total)))


@pytest.mark.parametrize(("count", "total"), [(-1, 0), (0, 0), (2, 6), (2**70, 2**41)])
def test_one_count_with_size(path, count, total):
    x = np.array([7, 8, 9])
    got = run(path, maskops.repeat, x, count, size=4, return_count=True)
    assert_same_bits(got, (group_reference.repeat(x, min(count, 9), size=4), np.array(total)))


def test_rows_without_items(path):
    x = np.ones((3, 0))
    assert run(path, maskops.repeat, x, np.array([2**39, 1, 1]), 0).shape == (2**39 + 2, 0)
    with pytest.raises(ValueError, match="add up to over"):
        run(path, maskops.repeat, x, np.array([2**45, 1, 1]), 0)


def test_tree(path):
    tree, counts = {"a": random_bits((3, 4)), "b": [np.arange(3), None]}, np.array([2, 0, 1])
    got = run(path, maskops.repeat, tree, counts, 0, size=4, fill_value={"a": 0.5, "b": [9, None]})
    first = group_reference.repeat(tree["a"], counts, 0, size=4, fill_value=0.5)
    assert_same_bits(got, {"a": first, "b": [np.array([0, 0, 2, 9]), None]})


@pytest.mark.parametrize("size", [None, 9000])
@pytest.mark.parametrize("row", [(), (2,), (16,)])
def test_leaves_of_one_shape(path, row, size):
    """They share a launch, whatever their dtypes, unless they lie in another way."""
    counts, options = random_counts(2500, 7001, "power law"), {"size": size} if size else {}
    leaves = [random_bits((2500, *row), dtype, n) for n, dtype in enumerate(WIDTHS * 2)]
    leaves += [LAYOUTS["stepped"](leaves[2]), random_bits((2500, *row, 2), "i8")]
    fills = [*range(len(leaves))] if size else [0] * len(leaves)
    given = options | {"fill_value": fills} if size else {}
    expected = [
        group_reference.repeat(x, counts, 0, fill_value=fill, **options)
        for x, fill in zip(leaves, fills, strict=True)
    ]
    assert_same_bits(run(path, maskops.repeat, leaves, counts, 0, **given), expected)


@pytest.mark.parametrize(
    ("x", "counts", "error", "message"),
    [
        (np.ones(2), np.array([3, -1]), ValueError, "counts must not be negative"),
        (np.ones(2), -1, ValueError, "counts must not be negative"),
        (np.ones(2), np.array([1, 2, 3]), ValueError, "one for each of 2"),
        (np.ones(2), np.array([1.0, 2.0]), TypeError, "expected an integer"),
        (np.ones(2), np.array([2**62, 2**62]), ValueError, r"at most 2\*\*40 items"),
        (np.ones(2), 2**40, ValueError, r"at most 2\*\*40 items"),
        ([np.ones(2), np.ones(3)], 2, ValueError, r"x\[1\] has 3 items to repeat"),
    ],
)
def test_refusals(path, x, counts, error, message):
    with pytest.raises(error, match=message):
        run(path, maskops.repeat, x, counts)
