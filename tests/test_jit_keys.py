"""Keys under `jit` pick the items, and order the axes, as the arrays' own framework does."""

import itertools

import numpy as np
import pytest

import maskops
from maskops import at, jit
from tests.checks import assert_same_bits, run
from tests.paths import KERNEL_PATHS, TORCH_JIT_PATHS, on
from tests.test_jit import check

MATRIX = np.arange(20, dtype="f").reshape(5, 4)
MASK = np.array([True, False, True, True, False])
COLUMNS = np.array([3, 0, -1], "i4")

MASKS_AND_INDICES = {
    "a mask, then indices": lambda x, m, c: x[m, c],
    "indices, then a mask": lambda x, m, c: x.T[c, m],
    "selected indices": lambda x, m, c: x[m, (x[:, 0] / 5).astype("i4")[m]],
    "dropping": lambda x, m, c: at(x)[m, c + 1].get(mode="drop", fill_value=-1),
    "with where": lambda x, m, c: at(x[:, 0])[m].get(where=c != 0, fill_value=-1),
    "under a total": lambda x, m, c: (x[m, c] * 2).sum(),
}


@on(KERNEL_PATHS)
@pytest.mark.parametrize("name", MASKS_AND_INDICES)
def test_a_gather_waits_for_the_positions_of_its_mask(path, name):
    check(path, MASKS_AND_INDICES[name], MATRIX, MASK, COLUMNS)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("size", [2, 30])
def test_coordinates_with_their_count(path, size):
    def function(x):
        coordinates, count = maskops.nonzero(x % 3 == 0, size=size, return_count=True)
        return *coordinates, count

    check(path, function, MATRIX)


@on(TORCH_JIT_PATHS)
@pytest.mark.parametrize("first", ["0", ":", "i", "m", "k", "...", "None"])
def test_torch_orders_the_axes_in_its_own_way(path, first):
    x = path.array(np.arange(3**4, dtype="i4").reshape(3, 3, 3, 3))
    arrays = [path.array(np.array(items)) for items in ([2, 0], [True, False, True], 1)]
    for rest in itertools.product(["0", ":", "..."], ["i", ":", "k"], ["-1", "i", "m"]):
        parts = first, *rest
        if parts.count("...") < 2:
            function = eval(f"lambda x, i, m, k: x[{', '.join(parts)}]")
            got, expected = jit(function)(x, *arrays), function(x, *arrays)
            assert_same_bits(path.numpy(got), path.numpy(expected))


@on(TORCH_JIT_PATHS)
def test_torchs_empty_ellipsis_separates_nothing(path):
    function = jit(lambda x, i: x[:, i, ..., i])
    x, index = np.arange(60).reshape(5, 3, 4), np.array([2, 0])
    assert_same_bits(run(path, function, x, index), x[:, index, index])
    with pytest.raises(TypeError, match=r"nested list.*tuple"):
        run(path, jit(lambda x: x[[[0, 1], [1, 2]]]), x)
