"""`divide` and `power`, which apply the product of each target's updates."""

import ml_dtypes
import numpy as np
import pytest

import maskops
from tests import checks, index_reference
from tests.checks import assert_same_bits, run
from tests.data import BFLOAT16, LAYOUTS, exact_operands, random_bits, random_indices, random_mask

KEYS = {
    "indices": (random_indices(40, 30), (40, 6)),
    "a window": ((slice(None, None, -2), 1), (15,)),
    "columns": ((..., np.array([1, 1, -1])), (3,)),
    "a mask": (random_mask((30, 6)), ()),
    "a value for each hit": (np.arange(30) % 3 == 0, (10, 6)),
    "a mask beside indices": ((np.arange(30) < 2, np.array([3, 3])), (2,)),
}


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize("dtype", ["f2", BFLOAT16, "f4", "f8"], ids=str)
@pytest.mark.parametrize("op", ["divide", "power"])
def test_against_the_product(path, op, dtype, name):
    (key, shape), layout = KEYS[name], [*LAYOUTS.values()][len(name) % 8]
    x = layout(np.random.default_rng(0).uniform(0.5, 2, (30, 6)).astype(dtype))
    values = exact_operands(shape, dtype, "multiply", 3)
    product = index_reference.update("multiply", np.ones_like(x), key, values)
    got, expected = run(path, checks.at(op), x, key, values), getattr(np, op)(x, product)
    assert got.dtype == x.dtype
    slack = 0 if op == "divide" else 4 * float(ml_dtypes.finfo(x.dtype).eps)
    np.testing.assert_allclose(got.astype("d"), expected.astype("d"), rtol=slack)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("op", ["divide", "power"])
def test_other_items_keep_their_bits(path, op, dtype):
    x = random_bits(3000, dtype)
    got = run(path, checks.at(op), [x, x], np.array([0, 0, 9999]), 2, mode="drop")
    assert_same_bits([leaf[1:] for leaf in got], [x[1:], x[1:]])


def test_along_the_flattened_array(path):
    def function(x, index):
        return maskops.at(x).along(index, None).divide(2)

    got = run(path, function, np.full((2, 2), 8.0).T, np.array([1, 1, 2]))
    assert got.tolist() == [[8, 2], [4, 8]]


@pytest.mark.parametrize("op", ["divide", "power"])
def test_refusals(path, op):
    for dtype in ("i4", "c8"):
        with pytest.raises(TypeError, match=f"{op} needs real floats; cast it"):
            run(path, checks.at(op), np.ones(2, dtype), 0, 2)
    with pytest.raises(IndexError, match="index 2 is out of range"):
        run(path, checks.at(op), np.ones(2), np.array([2]), 2)
