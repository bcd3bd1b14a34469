"""Reductions into few groups, whose accumulators lie in shared memory."""

import numpy as np
import pytest

import maskops
from maskops._plan.tuning import TileConfig
from tests import group_reference
from tests.checks import assert_same_bits, check_update, run
from tests.data import BFLOAT16, LAYOUTS, exact_operands, random_indices, random_mask
from tests.group_reference import DISTRIBUTIONS, random_ids
from tests.index_reference import with_plain_nan
from tests.paths import KERNEL_PATHS, on, small_gpu
from tests.test_segments import check, operands

pytestmark = on(KERNEL_PATHS)


@pytest.fixture(autouse=True)
def length(path, force, tune):
    """A number of entries for which each program takes several tiles."""
    taken = force("private")
    tune(**small_gpu(2**25), **{} if path.on_gpu else {"LEAF_TILES": [(64, TileConfig(1, 2))]})
    yield 100_003 if path.on_gpu else 1301
    assert "private" in taken


def kernels_of(caplog, *call, **options):
    with caplog.at_level("DEBUG", "maskops"):
        result = run(*call, **options)
    return result, caplog.messages[-1].partition("kernels: ")[2].split(", ")


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("groups", [1, 4, 100, 1000, 5632])
def test_each_number_of_copies(path, length, groups, distribution):
    ids, where = random_ids(length, groups, distribution), random_mask(length, 0.9)
    check(path, operands(length, "f8", "sum"), "sum", ids=ids, num_segments=groups, where=where)


@pytest.mark.parametrize("spread", [(1, 1), (1, 3), (-1, 1), (-1, 3)])
@pytest.mark.parametrize("density", [0, 0.05, 1])
def test_values_are_read_under_the_mask(path, length, density, spread):
    x, index = np.zeros((9, 3), "i4"), random_ids(length, 9, "sorted")
    values = exact_operands([length if n < 0 else n for n in spread], "i4", "add")
    check_update(path, "add", x, index, values, where=random_mask((length, 1), density))


@pytest.mark.parametrize("op", ["sum", "min", "max"])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u4", "u8", "f2", BFLOAT16, "f4", "f8"])
def test_dtypes(path, length, dtype, op):
    ids = random_ids(length, 900, "sorted" if op == "min" else "power law").astype("i2")
    check(path, operands(length, dtype, op), op, ids=ids, num_segments=900)


@pytest.mark.parametrize(("groups", "passes"), [(6, 1), (1000, 1), (2000, 2)])
def test_all_leaves_and_statistics_share_a_pass(path, caplog, length, groups, passes):
    ops = ("mean", "min", "sum", "count", "max", "sum")
    leaves = [
        operands(length, d, op)
        for d, op in zip(["f4", "i1", "f8", "?", "f8", "i4"], ops, strict=True)
    ]
    given = {"ids": random_ids(length, groups, "power law"), "num_segments": groups}
    got, kernels = kernels_of(caplog, path, maskops.segment_reduce, leaves, [*ops], **given)
    assert kernels == ["accumulate_privately", "merge_partials"] * passes + ["finish"] * 2
    for own, x, op in zip(got, leaves, ops, strict=True):
        expected = group_reference.segment_reduce(x, op, **given)
        assert_same_bits(with_plain_nan(own), with_plain_nan(expected))


def test_leaves_of_other_shapes_and_strides_pick_their_own_rows(path, length):
    x, indices = operands((50, 3), "f", "sum"), random_indices(length, 50)
    leaves = [x[:, 0].copy(), x[:, 1], x, x.copy("F"), operands(50, "c8", "sum")]
    given = {"ids": random_ids(length, 7, "uniform"), "num_segments": 7, "indices": indices}
    expected = [group_reference.segment_reduce(leaf, "mean", **given) for leaf in leaves]
    assert_same_bits(run(path, maskops.segment_reduce, leaves, "mean", **given), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("operation", ["subtract", "max"])
def test_windows_of_any_layout(path, layout, operation):
    x, index = LAYOUTS[layout](exact_operands((9, 20), "f", operation)), random_indices(700, 20)
    values = exact_operands((4, 700), "f", operation)
    check_update(path, operation, x, (slice(7, 0, -2), index), values)


def test_subnormals_and_signed_zeros_stay(path):
    x, values = np.array([-0.0, -0.0, 1e-44, 0], "f"), np.array([-0.0, 1e-45, 1e-45] * 50, "f")
    check_update(path, "add", x, np.array([0, 2, 3] * 50), values)


@pytest.mark.parametrize("position", [0, 700, -1])
def test_a_bad_id_is_found_in_any_tile(path, length, position):
    ids, x = np.zeros(length, "i"), np.ones(length, "f")
    ids[position] = 4
    with pytest.raises(IndexError, match="id 4 is out of range"):
        run(path, maskops.segment_reduce, x, "sum", ids=ids, num_segments=4)
    check(path, x, "sum", ids=ids, num_segments=4, where=ids < 4)
