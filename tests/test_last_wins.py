"""The last update wins, however the winners are kept."""

import numpy as np
import pytest
from numpy import s_

import maskops
from maskops._plan.tuning import TileConfig
from tests import index_reference
from tests.checks import assert_same_bits, at, check_update, run
from tests.data import LAYOUTS, WIDTHS, random_bits, random_indices
from tests.paths import KERNEL_PATHS, on, small_gpu

pytestmark = on(KERNEL_PATHS)

STRATEGIES = {
    "one launch": ["find_and_merge"],
    "winners, dense": ["find_winners", "merge"],
    "winners, ranked": ["mark", "find_winners", "merge"],
    "winners, hashed": ["copy_and_drop_losers"],
}
STRATEGY_KERNELS = {name for kernels in STRATEGIES.values() for name in kernels}


@pytest.fixture(params=STRATEGIES)
def strategy(request, tune, force):
    """Forces one strategy, and gives its kernels."""
    tune(ROOMY_BUCKETS=0)  # so that probes are long
    force(request.param)
    return STRATEGIES[request.param]


@pytest.fixture
def check_set(path, strategy, caplog):
    """Compares with the reference, and sees that this strategy ran."""

    def check(x, key):
        with caplog.at_level("DEBUG", "maskops"):
            check_update(path, "set", x, key, random_bits(x[key].shape, x.dtype, seed=1))
        launched = caplog.messages[-1].rpartition(": ")[2].split(", ")
        assert [name for name in launched if name in STRATEGY_KERNELS] == strategy

    return check


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
@pytest.mark.parametrize(
    "key",
    [
        s_[random_indices(100, 300)],
        s_[random_indices(900, 300), random_indices(900, 40)],
        s_[1::2, random_indices(9, 40)],
        s_[np.arange(0, 300, 7)],
        s_[np.arange(299, 0, -1), np.arange(299) % 40],
    ],
    ids=["rows", "items", "sliced", "distinct rows", "distinct items"],
)
def test_many_tiles(check_set, key, dtype):
    check_set(random_bits((300, 40), dtype), key)


@pytest.mark.parametrize("layout", ["column-major", "cropped", "reversed"])
def test_layouts(check_set, layout):
    x = LAYOUTS[layout](random_bits((150, 70), "int64"))
    check_set(x, s_[random_indices(200, 150), random_indices(200, 70)])
    check_set(x, s_[:, random_indices(90, 70)])


@pytest.mark.parametrize("layout", ["row-major", "column-major"])
@pytest.mark.usefixtures("strategy")
def test_values_that_lie_across_x(path, layout):
    x, values = LAYOUTS["column-major"](random_bits((150, 70))), random_bits((150, 90), seed=1)
    check_update(path, "set", x, s_[:, random_indices(90, 70)], LAYOUTS[layout](values))


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_many_tiles_of_updates(check_set, dtype):
    check_set(random_bits(5001, dtype), random_indices(9000, 5001))


@pytest.mark.parametrize("layout", ["stepped", "reversed", "offset"])
def test_winners_that_might_be_kept_in_the_result(check_set, layout):
    x = LAYOUTS[layout](random_bits((50, 60)))
    check_set(x[1], random_indices(90, 60))
    check_set(x, s_[random_indices(900, 50), random_indices(900, 60)])
    check_set(x, s_[7, random_indices(90, 60)])
    check_set(x, s_[::-1, random_indices(90, 60)])


@pytest.mark.parametrize(
    "shapes", [((30, 500), (30, 90)), ((1, 500), (7, 90)), ((500, 3, 8), (90, 3, 1))]
)
def test_along_an_axis(path, strategy, shapes):
    x, axis = random_bits(shapes[0]), shapes[0].index(500)
    index = random_indices(shapes[1], 100) * 5
    key = index_reference.key_along(x.shape, index, axis)
    values = random_bits(x[key].shape, seed=1)
    got = run(path, maskops.put_along_axis, x, index, values, axis)
    assert_same_bits(got, index_reference.update("set", x, key, values))


def test_leaves_share_their_winners(path, strategy, caplog):
    tree, index = [random_bits(900), random_bits((900, 3), "int8")], random_indices(700, 900)
    values = [leaf[::-1][:700].copy() for leaf in tree]
    with caplog.at_level("DEBUG", "maskops"):
        got = run(path, at("set"), tree, index, values)
    assert_same_bits(got, [*map(index_reference.update, ["set"] * 2, tree, [index] * 2, values)])
    assert sum(map(caplog.messages[-1].count, ["find_", "drop_losers"])) == 1


SCATTERED = random_indices(3300, 9000) // 5 * 5
BLOCKED_INDICES = {
    "scattered": SCATTERED,
    "distinct": np.random.default_rng(0).permutation(9000)[:3300],
    "sorted": np.sort(SCATTERED),
    "partly sorted": np.r_[np.sort(SCATTERED), SCATTERED[:400], np.sort(SCATTERED[::2])],
}


@pytest.mark.parametrize("index", BLOCKED_INDICES)
def test_cache_blocks(check_set, tune, index):
    tune(**small_gpu(8000), LOOPING_TILE=TileConfig(2, 2))
    check_set(random_bits(9001), BLOCKED_INDICES[index])


def test_cache_blocks_with_64_bit_offsets(path, tune, force):
    tune(**small_gpu(4000), NARROW_LIMIT=0)
    force("winners, ranked")
    check_update(path, "set", random_bits(9001), SCATTERED, random_bits(len(SCATTERED)))


@pytest.mark.usefixtures("strategy")
@pytest.mark.parametrize("bad_at", [0, 4999])
def test_bad_index_in_any_tile_of_updates(path, tune, bad_at):
    tune(**small_gpu(4000))
    x, index, values = random_bits(3000), random_indices(5000, 3000), random_bits(5000, seed=1)
    index[bad_at] = 3000
    with pytest.raises(IndexError, match="index 3000"):
        run(path, at("set"), x, index, values)
    check_update(path, "set", x, index, values, mode="drop")
