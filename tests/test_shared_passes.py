"""Leaves whose tables are too large for shared memory, and that share one pass of atomics."""

import numpy as np
import pytest

import maskops
from maskops._plan.tuning import TileConfig
from tests import group_reference
from tests.checks import assert_same_bits, run
from tests.data import BFLOAT16, LAYOUTS, exact_operands, random_indices, random_mask
from tests.group_reference import DISTRIBUTIONS, random_ids
from tests.index_reference import with_plain_nan
from tests.paths import KERNEL_PATHS, on, small_gpu
from tests.test_private import kernels_of
from tests.test_segments import operands

pytestmark = on(KERNEL_PATHS)
ONE_PASS = ["store", "accumulate", "merge_partials"]


@pytest.fixture(autouse=True)
def length(path, force, tune):
    """A number of entries that fills many tiles."""
    force("atomics", "atomics, dense")
    tune(**{} if path.on_gpu else {"LEAF_TILES": [(64, TileConfig(4, 2))]})
    return 100_003 if path.on_gpu else 1301


def check_leaves(caplog, path, leaves, ops, **given):
    """Compare each leaf with the reference, and give the call's kernels."""
    got, kernels = kernels_of(caplog, path, maskops.segment_reduce, leaves, ops, **given)
    weights = given.pop("weights", [None] * len(leaves))
    for own, x, op, factors in zip(got, leaves, ops, weights, strict=True):
        expected = group_reference.segment_reduce(
            x if factors is None else x * factors, op, **given
        )
        assert_same_bits(with_plain_nan(own), with_plain_nan(expected))
    return kernels


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("replicas", [1, 4, 32])
def test_every_statistic(path, caplog, force, length, replicas, distribution):
    force("atomics", "atomics, dense", replicas=replicas)
    ops = ["mean", "min", "sum", "count", "max", "sum", "max"]
    dtypes = ["f4", "i1", "f8", "?", "f8", "u8", BFLOAT16]
    leaves = [operands(length, dtype, op) for dtype, op in zip(dtypes, ops, strict=True)]
    ids, where = random_ids(length, 701, distribution), random_mask(length, 0.9)
    kernels = check_leaves(caplog, path, leaves, ops, ids=ids, num_segments=701, where=where)
    assert kernels == [*ONE_PASS, "finish", "finish"]


def test_an_image_and_its_transpose(path, caplog):
    image, ids = operands((40, 50), "f", "sum"), random_ids(2000, 90, "sorted").reshape(40, 50)
    leaves = [image, image.copy("F"), np.broadcast_to(image[0], image.shape)]
    assert check_leaves(caplog, path, leaves, ["sum"] * 3, ids=ids, num_segments=90) == ONE_PASS


def test_picked_and_weighted_values(path, caplog, length):
    x, factors = operands((50, 2), "f", "sum"), operands(length, "f", "sum")
    given = {"ids": random_ids(length, 70, "uniform"), "num_segments": 70}
    indices, leaves = random_indices(length, 50), [x[:, 0], x[:, 1].copy(), x[:, 1]]
    kernels = check_leaves(caplog, path, leaves, ["mean"] * 3, indices=indices, **given)
    assert kernels.count("accumulate") == 2  # the second leaf's rows are another step apart
    leaves, weights = [operands(length, "f", "sum")] * 2, [None, factors]
    assert check_leaves(caplog, path, leaves, ["sum"] * 2, weights=weights, **given) == ONE_PASS


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("operation", ["subtract", "max"])
def test_windows_of_any_layout(path, caplog, layout, operation):
    tree = [LAYOUTS[layout](exact_operands((9, 20), dtype, operation)) for dtype in ("f4", "i2")]
    values = [exact_operands(700, x.dtype, operation) for x in tree]
    key = random_indices(700, 9), random_indices(700, 20)[::-1]

    def update(tree, key, values):
        return getattr(maskops.at(tree)[key], operation)(values)

    got, kernels = kernels_of(caplog, path, update, tree, key, values)
    assert kernels.count("accumulate") == 1
    for own, x, terms in zip(got, tree, values, strict=True):
        with np.errstate(invalid="ignore"):
            {"subtract": np.subtract, "max": np.maximum}[operation].at(
                right := x.copy(), key, terms
            )
        np.testing.assert_array_equal(own, right, strict=True)


def test_subnormals_and_signed_zeros_stay(path):
    x, values = np.array([-0.0, -0.0, 1e-44, 0], "f"), np.array([-0.0, 1e-45, 1e-45] * 50, "f")
    index, right = np.array([0, 2, 3] * 50), x.copy()
    np.add.at(right, index, values)
    got = run(path, lambda x, i, v: maskops.at([x, x])[i].add([v, v]), x, index, values)
    assert_same_bits(got, [right, right])


def test_tables_that_outgrow_the_l2_together_take_more_passes(path, caplog, tune, length):
    tune(**small_gpu(10_000))
    leaves, ids = [operands(length, "f", "sum")] * 3, random_ids(length, 1000, "uniform")
    kernels = check_leaves(caplog, path, leaves, ["sum"] * 3, ids=ids, num_segments=1000)
    assert kernels == [*ONE_PASS, "fill", "accumulate"]


@pytest.mark.parametrize("position", [0, 700, -1])
@pytest.mark.parametrize("unwaited", [256, 2**21])
def test_a_bad_id_is_found_in_any_tile(path, caplog, tune, length, position, unwaited):
    tune(UNWAITED_ITEMS=unwaited)
    ids, leaves = np.zeros(length, "i"), [np.ones(length, "f"), np.ones(length, "i")]
    ids[position] = 4
    with pytest.raises(IndexError, match="id 4 is out of range"):
        run(path, maskops.segment_reduce, leaves, "sum", ids=ids, num_segments=4)
    check_leaves(caplog, path, leaves, ["sum"] * 2, ids=ids, num_segments=4, where=ids < 4)
