"""Each table in which a reduction can accumulate, and the merging of a tile's conflicts."""

import math
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from numpy import s_

import maskops
from maskops._plan.tuning import SORT, TileConfig
from tests import guards, index_reference
from tests.checks import assert_same_bits, at, check_update, run
from tests.data import BFLOAT16, LAYOUTS, exact_operands, random_bits, random_indices
from tests.paths import KERNEL_PATHS, on, small_gpu

pytest.importorskip("triton")
pytestmark = on(KERNEL_PATHS)

from maskops._plan import atomics  # noqa: E402

TABLES = {"dense": "combine_all", "ranked": "list_target_ranks", "hashed": "list_winners"}
KEYS = {
    "items": s_[random_indices(700, 30), random_indices(700, 20)],
    "rows": s_[random_indices(50, 30)],
    "columns": s_[:, random_indices(50, 20)],
    "sliced": s_[3::2, random_indices((5, 4), 20)],
}


def launched(caplog):
    return caplog.messages[-1].rpartition(": ")[2].split(", ")


@pytest.fixture(params=TABLES)
def last_kernel(request, force):
    force(f"atomics, {request.param}")
    return TABLES[request.param]


@pytest.mark.parametrize(
    ("operation", "dtype", "key", "layout"),
    [
        ("max", "int8", "items", "row-major"),
        ("add", BFLOAT16, "rows", "row-major"),
        ("subtract", "float16", "columns", "column-major"),
        ("add", "bool", "sliced", "cropped"),
        ("max", "float32", "rows", "reversed"),
        ("min", "float64", "items", "column-major"),
        ("multiply", "int16", "columns", "row-major"),
        ("multiply", "uint8", "sliced", "row-major"),
        ("add", "complex64", "rows", "cropped"),
    ],
    ids=str,
)
def test_each_table(path, last_kernel, caplog, operation, dtype, key, layout):
    x, key = LAYOUTS[layout](exact_operands((60, 48), dtype, operation)), KEYS[key]
    values = exact_operands(x[key].shape, dtype, operation, seed=1)
    with caplog.at_level("DEBUG", "maskops"):
        check_update(path, operation, x, key, values)
    assert last_kernel in launched(caplog)


@pytest.mark.usefixtures("last_kernel")
def test_updates_that_take_no_part(path):
    x, index = exact_operands(900, "float16", "add"), random_indices(400, 300) * 4 - 100
    values = exact_operands(400, "float16", "add", seed=1)
    check_update(path, "add", x, index, values, mode="drop", where=index % 3 > 0)
    check_update(path, "add", x, index, values, mode="drop", deterministic=True)
    with pytest.raises(IndexError, match="out of"):
        run(path, at("add"), x, index, values)


@pytest.mark.usefixtures("last_kernel")
def test_leaves_share_their_slots(path):
    tree, index = [random_bits(900, "int8"), random_bits((900, 3))], random_indices(700, 200)
    values = [leaf[::-1][:700].copy() for leaf in tree]
    expected = [
        index_reference.update("max", x, index, v) for x, v in zip(tree, values, strict=True)
    ]
    got = run(path, at("max"), tree, index, values)
    assert_same_bits(
        *([*map(index_reference.with_plain_nan, leaves)] for leaves in (got, expected))
    )


@pytest.mark.parametrize(
    "strategy", ["atomics, dense, row-major", "atomics, ranked", "sorted, dense"]
)
@pytest.mark.parametrize(
    ("operation", "dtype"),
    [("add", "float32"), ("subtract", "int8"), ("max", "f2"), ("multiply", "i8"), ("add", "c16")],
)
def test_rows_that_lie_apart(path, force, operation, dtype, strategy):
    rows, taken = KEYS["rows"], force(strategy)
    for shape, key in [((90, 17), rows), ((90, 5, 6), rows), ((90, 17), s_[rows, 2:15])]:
        x = LAYOUTS["column-major"](exact_operands(shape, dtype, operation))
        check_update(
            path, operation, x, key, exact_operands(x[key].shape, dtype, operation, seed=1)
        )
    assert set(taken) == {strategy}


@pytest.mark.parametrize("strategy", ["atomics", "atomics, dense, row-major"])
@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize("run", [2, 5])
def test_rows_in_short_runs(path, force, dtype, run, strategy):
    taken, x = force(strategy), np.moveaxis(exact_operands((9, 6, 7, run), dtype, "add"), 0, -1)
    x[::2, 3] = -0.0
    for key in [random_indices(20, 6), (random_indices(50, 6), random_indices(50, 7))]:
        check_update(path, "add", x, key, exact_operands(x[key].shape, dtype, "add", seed=1))
    assert set(taken) == {strategy}


@pytest.mark.parametrize("strategy", ["atomics", "sorted, dense", "sorted"])
@pytest.mark.parametrize("count", [50, 500])
def test_products_of_columns(path, force, count, strategy):
    taken, x, key = (
        force(strategy),
        random_bits((40, 30), "int32") | 1,
        s_[:, random_indices(count, 30)],
    )
    check_update(path, "multiply", x, key, random_bits((40, count), "int32", seed=1) | 1)
    assert set(taken) == {strategy}


@pytest.mark.parametrize("dtype", ["float32", "int64", "int8"])
@pytest.mark.parametrize("width", [2, 3, 17, 70])
def test_few_wide_rows(path, tune, force, dtype, width):
    tune(LONG_ROW=0)
    force("atomics", "atomics, ranked")
    x, values = (exact_operands((n, 40 * width), dtype, "add", seed=n) for n in (9, 5))
    check_update(path, "add", x, np.array([3, 8, 3, 3, 0]), values)


def carrying(shape, dtype, seed):
    """Integers whose sums overflow."""
    return np.random.default_rng(seed).choice([0, -1, -1, 1, 127, -128], shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("length", [2, 61])
@pytest.mark.parametrize("operation", ["add", "multiply"])
@pytest.mark.usefixtures("last_kernel")
def test_narrow_integers_wrap(path, operation, dtype, length):
    x, index = carrying(length, dtype, 0), random_indices(2500, length + 2)
    values = carrying(2500, dtype, 1)
    if operation == "multiply":  # odd factors never reach zero
        x, values = (random_bits(n, dtype, seed=n) | 1 for n in (length, 2500))
    check_update(path, operation, x, index, values, mode="drop")


@pytest.mark.parametrize("layout", ["row-major", "column-major", "cropped", "reversed", "offset"])
@pytest.mark.parametrize("key", KEYS)
def test_narrow_integers_of_any_layout(path, force, key, layout):
    force("atomics, ranked")
    x, key = LAYOUTS[layout](carrying((31, 21), "int8", 0)), KEYS[key]
    check_update(path, "subtract", x, key, carrying(x[key].shape, "int8", 1))
    check_update(path, "multiply", x, key, random_bits(x[key].shape, "int8") | 1)


@pytest.mark.parametrize("operation", ["add", "max", "multiply"])
def test_scratch_follows_the_updates(path, tune, monkeypatch, operation):
    tune(SMALL_TABLE_ITEMS=0)
    x, sizes = path.array(random_bits(2**17, "int8")), []
    guards.watch_allocations(monkeypatch, lambda *given: sizes.append(given[3]))
    at(operation)(x, path.array(np.array([5, 9, 5, 2**16])), 3)
    assert sum(sizes) - 2**17 < 2**14


def power_law(count, size):
    return (size ** np.random.default_rng(0).random(count)).astype(int) * 7919 % size


INDICES = {
    "power law": power_law(9000, 70_000),
    "sorted": np.sort(power_law(9000, 70_000)),
    "one": np.full(9000, 69_999),
    "one cell": random_indices(9000, 8) * 2**13,
}


@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize(
    ("operation", "dtype"),
    [("add", "float32"), ("add", "float64"), ("min", "uint32"), ("max", "i8"), ("multiply", "i4")],
)
def test_repeats_within_a_tile(path, index, operation, dtype):
    x, values = (exact_operands(n, dtype, operation, seed=n) for n in (70_000, 9000))
    check_update(path, operation, x, INDICES[index], values, where=np.arange(9000) % 11 > 0)


SCATTERED = random_indices(3000, 70_000)
BLOCKED_INDICES = {
    "scattered": SCATTERED,
    "sorted, then scattered": np.r_[np.sort(SCATTERED), SCATTERED[:200]],
    "scattered, then sorted": np.r_[SCATTERED, np.sort(SCATTERED)[:200]],
    "power law": power_law(3000, 70_000),
}


@pytest.mark.parametrize("index", BLOCKED_INDICES)
@pytest.mark.parametrize(
    ("operation", "dtype"),
    [("add", "float32"), ("add", "int8"), ("max", "float64"), ("multiply", "int32")],
)
def test_each_update_counts_once_in_cache_blocks(
    path, tune, force, monkeypatch, index, operation, dtype
):
    x, index = exact_operands(70_001, dtype, operation), BLOCKED_INDICES[index].copy()
    values = exact_operands(len(index), dtype, operation, seed=1)
    tune(**small_gpu(max(x.nbytes, 4 * x.size) // 3), LOOPING_TILE=TileConfig(2, 2))
    force("atomics", "atomics, dense")
    monkeypatch.setattr(atomics, "SECTOR_BYTES", Mock(value=2**10))  # so that few updates pay
    monkeypatch.setattr(atomics, "block_arguments", spy := Mock(wraps=atomics.block_arguments))
    check_update(path, operation, x, index, values)
    assert spy.called
    index[5] = 70_001
    with pytest.raises(IndexError, match="index 70001"):
        run(path, at(operation), x, index, values)


@pytest.mark.parametrize("op", ["sum", "argmax"])
def test_picked_entries_in_cache_blocks_with_64_bit_offsets(path, tune, force, op):
    x, ids = exact_operands(500, "float32", "add"), SCATTERED % 9000
    reduce = partial(maskops.segment_reduce, op=op, num_segments=9000)
    expected = reduce(x, ids=ids, indices=SCATTERED % 500)
    tune(**small_gpu(15_000), NARROW_LIMIT=0)
    force()
    got = run(path, lambda x, i, j: reduce(x, ids=i, indices=j), x, ids, SCATTERED % 500)
    assert_same_bits(got, expected)


@pytest.mark.parametrize("width", [2, 7, 32, 33, 128])
@pytest.mark.parametrize(
    ("operation", "dtype"), [("add", "float32"), ("min", "int64"), ("multiply", "int64")]
)
def test_repeated_rows_within_a_tile(path, force, operation, dtype, width):
    force("atomics")
    x, values = (exact_operands((n, width), dtype, operation, seed=n) for n in (500, 300))
    check_update(path, operation, x, power_law(300, 500) - 20, values, mode="drop")


def add_in_fixed_point(path, caplog, x, index, values):
    with caplog.at_level("DEBUG", "maskops"):
        got = run(path, at("add"), x, index, values, deterministic=True)
    assert "add_fixed_point" in launched(caplog)
    return got


def test_fixed_point_keeps_special_values(path, caplog):
    tiny, huge, inf, nan = 1e-45, 3e38, np.inf, np.nan
    cases = [  # x, its terms and the sum
        (-0.0, [-0.0, -0.0], -0.0),
        (-0.0, [-0.0, 0.0], 0.0),
        (-0.0, [1, -1], 0.0),
        (tiny, [tiny, tiny], np.float32(tiny) * 3),
        (1, [inf, huge], inf),
        (1, [-inf, huge, -inf], -inf),
        (1, [inf, -inf], nan),
        (inf, [-inf], nan),
        (-inf, [huge], -inf),
        (1, [inf, nan], nan),
        (nan, [1], nan),
        (0, [huge, huge], inf),
        (-huge, [huge, huge], huge),
    ]
    x, terms, sums = zip(*cases, strict=True)
    index = np.repeat(np.arange(len(cases)), [*map(len, terms)])
    got = add_in_fixed_point(path, caplog, np.float32(x), index, np.concatenate(terms, dtype="f"))
    assert_same_bits(*map(index_reference.with_plain_nan, (got, np.float32(sums))))


def test_fixed_point_is_accurate_in_any_order(path, caplog):
    draw, x = np.random.default_rng(0), np.zeros(40, "f")
    index = power_law(6000, 40)
    values = (draw.normal(size=6000) * 10.0 ** (index - 20 + draw.integers(-2, 3, 6000))).astype(
        "f"
    )
    got, order = add_in_fixed_point(path, caplog, x, index, values), draw.permutation(6000)
    assert_same_bits(add_in_fixed_point(path, caplog, x, index[order], values[order]), got)
    exact = np.float32([math.fsum(values[index == target].tolist()) for target in range(40)])
    np.testing.assert_array_max_ulp(got, exact, 1)


@pytest.mark.parametrize("dtype", ["float32", "complex64", BFLOAT16], ids=str)
@pytest.mark.parametrize("strategy", ["sorted, dense", "sorted"])
def test_deterministic_sums_by_sorting(path, force, caplog, dtype, strategy):
    force(strategy)
    x, values = (exact_operands((n, 3), dtype, "add", seed=n) for n in (300, 900))
    with caplog.at_level("DEBUG", "maskops"):
        check_update(path, "add", x, power_law(900, 300), values, deterministic=True)
    assert "distribute" in launched(caplog)


@pytest.mark.parametrize(("targets", "passes"), [(200, 1), (300, 2), (70_000, 3)])
@pytest.mark.parametrize("past_a_tile", [-99, 0, 1])
def test_a_lone_tile_is_sorted_without_counts(path, caplog, targets, passes, past_a_tile):
    index = random_indices(SORT.items + past_a_tile, targets + targets // 9)
    x, values = (exact_operands(n, "float32", "multiply", seed=n) for n in (targets, len(index)))
    with caplog.at_level("DEBUG", "maskops"):
        check_update(path, "multiply", x, index, values, mode="drop")
    assert launched(caplog).count("distribute") == passes
    assert launched(caplog).count("scan_rows") == passes * (past_a_tile > 0)
    with pytest.raises(IndexError, match=f"index {index[index >= targets][0]} is out of range"):
        run(path, at("multiply"), x, index, values)
