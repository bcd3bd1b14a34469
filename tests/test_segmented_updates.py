"""Reductions that are sorted into segments: one for each target, or one for each update."""

import numpy as np
import pytest
from numpy import s_

import maskops
from tests import index_reference
from tests.checks import assert_same_bits, at, check_update, run
from tests.data import BFLOAT16, LAYOUTS, exact_operands, random_bits, random_indices
from tests.paths import KERNEL_PATHS, on

pytestmark = on(KERNEL_PATHS)

# Rows with none, a few, and enough updates for each level of partial totals.
SKEWED = np.random.default_rng(0).permutation(40 // (np.arange(150) % 53 + 2))


@pytest.fixture(autouse=True, params=["sorted, dense", "sorted"])
def is_folded(request, tune, force, caplog):
    """A function that says whether the last call took this path."""
    tune(SEGMENT_BLOCK_BITS=(2, 2))
    force(request.param)
    caplog.set_level("DEBUG", "maskops")
    return lambda: "reduce_level" in caplog.messages[-1]


@pytest.mark.parametrize("width", [1, 16, 19])
@pytest.mark.parametrize(
    ("operation", "dtype"),
    [
        ("add", "float32"),
        ("add", BFLOAT16),
        ("add", "bool"),
        ("add", "complex64"),
        ("subtract", "int8"),
        ("subtract", "float64"),
        ("subtract", "complex128"),
        ("multiply", "uint32"),
        ("multiply", "float32"),
        ("multiply", "bool"),
        ("multiply", "complex64"),
        ("multiply", "complex128"),
        ("min", "uint64"),
        ("min", "float16"),
        ("max", "float32"),
        ("max", "int16"),
    ],
    ids=str,
)
def test_each_reduction(path, is_folded, operation, dtype, width):
    x, values = (exact_operands((n, width), dtype, operation, seed=n) for n in (24, 150))
    check_update(path, operation, x, SKEWED, values)
    assert is_folded()


KEYS = {
    "rows": s_[SKEWED % 6],
    "a middle axis": s_[:, SKEWED % 5],
    "part of each row": s_[SKEWED[:40] % 6, 1:4, ::-1],
    "one of each row": s_[SKEWED[:40] % 6, 2],
    "a matrix of indices": s_[random_indices((4, 7), 6)],
    "two arrays": s_[SKEWED[:40] % 6, random_indices(40, 5)],
    "a new axis": s_[None, SKEWED[:40] % 6],
}


@pytest.mark.parametrize("layout", ["row-major", "column-major", "cropped", "reversed", "offset"])
@pytest.mark.parametrize("key", KEYS)
def test_keys_and_layouts(path, is_folded, key, layout):
    x, picked = LAYOUTS[layout](random_bits((6, 5, 8), "int32")), KEYS[key]
    check_update(path, "add", x, picked, random_bits(x[picked].shape, "int32", seed=1))
    assert is_folded() or (key == "two arrays" and layout in ("column-major", "cropped"))


@pytest.mark.parametrize("layout", ["row-major", "column-major"])
def test_columns_whose_values_are_rows_in_memory(path, is_folded, layout):
    x, values = LAYOUTS[layout](random_bits((12, 24), "int32")), random_bits((150, 12), "int32")
    check_update(path, "max", x, s_[:, SKEWED], values.T)
    assert is_folded()


@pytest.mark.parametrize(
    "values",
    [3, np.arange(16, dtype="f"), np.arange(150, dtype="f")[:, None], np.ones((150, 16), "f2")],
    ids=["a scalar", "one row", "one column", "another dtype"],
)
def test_other_values(path, values):
    check_update(path, "subtract", exact_operands((24, 16), "f", "add"), SKEWED, values)


@pytest.mark.parametrize("targets", [256, 300])
def test_updates_that_take_no_part(path, is_folded, targets):
    x, values = (random_bits((n, 8), "int32", seed=n) for n in (targets, 150))
    index, where = SKEWED * 31 - 310, np.arange(150)[:, None] % 3 > 0
    for mode in ("drop", "clip", "wrap"):
        check_update(path, "add", x, index, values, mode=mode, where=where)
        assert is_folded()
    check_update(path, "add", x, index, values, mode="drop", where=values > 0)
    with pytest.raises(IndexError, match=f"index {index[abs(index) > targets][0]} is out of range"):
        run(path, at("add"), x, index, values)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("operation", ["add", "subtract", "multiply", "min", "max"])
def test_zeros_subnormals_and_infinities(path, is_folded, operation, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    special = np.array([0.0, -0.0, tiny, np.inf, -np.inf, np.nan], dtype)
    x, *terms = (grid.reshape(1, -1) for grid in np.meshgrid(special, special, special))
    for count in (2, 6):  # within a block, and through slots
        values = np.concatenate(terms * (count // 2))
        if operation == "multiply":  # whose order is open, so that nothing may underflow
            x, values = (np.where(array == tiny, 2, array) for array in (x, values))
        check_update(path, operation, x, np.zeros(count, int), values)
        assert is_folded()


@pytest.mark.parametrize("operation", ["add", "multiply", "max"])
def test_rows_without_updates_keep_their_bits(path, is_folded, operation):
    x = np.tile(np.array([0x7F800123, 0xFFC00001, 0x80000000, 1], "u4").view("f"), (3, 2))
    got = run(path, at(operation), x, np.array([1, 1]), np.ones((2, 8), "f"))
    assert is_folded()
    assert_same_bits(got[::2], x[::2])


def test_leaves_share_the_sort(path, caplog):
    tree = [
        random_bits((24, *row), dtype) | 1
        for row, dtype in [((8,), "i4"), ((), "i4"), ((9,), "i1")]
    ]
    values = [random_bits((150, *x.shape[1:]), x.dtype, seed=1) | 1 for x in tree]
    expected = [
        index_reference.update("multiply", x, SKEWED, v) for x, v in zip(tree, values, strict=True)
    ]
    assert_same_bits(run(path, at("multiply"), tree, SKEWED, values), expected)
    assert caplog.messages[-1].count("distribute") == 1


@pytest.mark.parametrize("op", ["sum", "mean", "max", "argmin"])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_segments_by_ids(path, op, dtype):
    x = exact_operands((150, 8), dtype, "add")

    def reduce(x, ids):
        return maskops.segment_reduce(x, op, ids=ids, num_segments=24, fill_value=7)

    assert_same_bits(run(path, reduce, x, SKEWED), reduce(x, SKEWED))


def test_64_bit_offsets(path, tune, is_folded):
    tune(NARROW_LIMIT=0)
    x, values = (random_bits((n, 8), "int32", seed=n) for n in (300, 150))
    check_update(path, "add", x, SKEWED * 9, values)
    assert is_folded()


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("width", [3, 16])
@pytest.mark.parametrize("operation", ["add", "multiply"])
def test_values_that_no_one_stride_walks(path, is_folded, operation, width, dtype):
    x, bags = exact_operands((9, width), dtype, operation), random_indices((5, 4), 9)
    values = exact_operands((4, 5, width), dtype, operation, seed=1).transpose(1, 0, 2)
    for given in (values, values[:, :1], values[::-1, :, :1]):
        check_update(path, operation, x, bags, given)
        assert is_folded()
