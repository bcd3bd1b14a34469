"""The NumPy back end's shortcuts, on both sides of each choice, and its scratch."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy import s_

import maskops
from maskops._core.dtypes import FLOAT8_NAMES, by_name, has_signed_zeros
from maskops._core.view import address_of
from maskops._numpy.routines import filling, reductions, updates
from maskops._numpy.routines.halves import converted
from maskops._numpy.routines.items import stable_order
from maskops._numpy.routines.zeros import Ordering
from tests import calls, group_reference, index_reference
from tests.caches import clear_programs, count_programs
from tests.checks import assert_same_bits, at, check, check_get, check_update, map_arrays, run
from tests.data import BFLOAT16, LAYOUTS, exact_operands, random_bits, random_indices, random_mask
from tests.paths import NumPyPath

PATH = NumPyPath()
M = 2**20
REDUCTIONS = ("add", "subtract", "multiply", "min", "max")
NARROW = [np.dtype("float16"), BFLOAT16, *(by_name(n) for n in FLOAT8_NAMES if "e8m0" not in n)]
FLOATS = [*NARROW, np.dtype("float32"), np.dtype("float64")]

_MASK = random_mask((12, 10, 3))
# Into x of shape (12, 10, 3).
KEYS = {
    "slices": s_[::-2, 1:],
    "one item": s_[3, -1, 2],
    "bools": _MASK,
    "bools for rows": _MASK[:, 0, 0],
    "bools behind a slice": s_[::2, _MASK[0]],
    "one row": np.array([-2]),
    "few items": (np.array([5, -7, 5]), np.array([1, 1, -9]), np.array([0, 0, 0])),
    "many items": tuple(random_indices(200, n, n) - n // 2 for n in (12, 10, 3)),
    "few rows": (np.array([2, -10, 4, 2]), np.array([3, 3, 0, 3])),
    "many rows": random_indices(30, 24).astype(np.int8) - 12,
    "columns, backwards": s_[::-1, random_indices((2, 7), 10).astype(np.uint64), ::-1],
    "crossed": (random_indices((5, 1), 12), random_indices(9, 10)),
    "one column": s_[:, np.array([-3])],
    "apart": s_[random_indices(20, 12), ::-3, random_indices(20, 3)],
}


@pytest.fixture(params=[7, 64, None], ids="block of {}".format)
def block(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(updates, "BLOCK_ITEMS", request.param)


def draw(choices, shape, dtype, seed=0):
    return np.asarray(np.random.default_rng(seed).choice(choices, shape)).astype(dtype)


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "complex64"])
def test_updates(block, name, dtype):
    refused = {"bool": ["subtract"], "complex64": ["min", "max"]}.get(dtype, [])
    layouts = [*LAYOUTS.values()]
    for seed, kind in enumerate(k for k in ("set", *REDUCTIONS) if k not in refused):
        x = layouts[seed](exact_operands((12, 10, 3), dtype, kind))
        shape = x[KEYS[name]].shape
        for values in (exact_operands(own, dtype, kind, 1) for own in (shape, ())):
            check_update(PATH, kind, x, KEYS[name], values)
            check_update(PATH, kind, x, KEYS[name], values, where=random_mask(shape, seed=seed))


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", ["min", "max"])
def test_zeros_of_either_sign(monkeypatch, name, dtype, kind):
    monkeypatch.setattr(updates, "BLOCK_ITEMS", 16)
    loser = 1 if kind == "min" else -1
    mixes = [0.0, loser], [-0.0, loser], [0.0, -0.0, 0.0, -0.0, loser, -loser, np.nan, -np.nan]
    shape = np.zeros((12, 10, 3))[KEYS[name]].shape
    for of_x in mixes:
        for of_values in mixes:
            x, values = draw(of_x, (12, 10, 3), dtype), draw(of_values, shape, dtype, 1)
            check_update(PATH, kind, x, KEYS[name], values)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float16", "float64"])
@pytest.mark.parametrize("kind", ["add", "multiply", "min", "max"])
@pytest.mark.parametrize("shape", [(40,), (40, 3), (40, 100)])
def test_unique_indices(block, dtype, kind, shape):
    x, values = (draw([0.0, -0.0, 1, -2], shape, dtype, seed) for seed in range(2))
    key = np.random.default_rng(0).permutation(40) - 9
    check_update(PATH, kind, x, key, values, unique_indices=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("kind", ["set", "add", "multiply"])
def test_along_an_axis_keeps_the_order(block, layout, axis, kind):
    x = np.random.default_rng(0).standard_normal((4, 5, 6), np.float32)
    indices, values = LAYOUTS[layout](random_indices(x.shape, 3)), LAYOUTS[layout](x[::-1] * 100)
    key = index_reference.key_along(x.shape, indices, axis)
    got = getattr(maskops.at(x).along(indices, axis), kind)(values)
    assert_same_bits(got, index_reference.update(kind, x, key, values))


@pytest.mark.parametrize("layout", [*LAYOUTS, "broadcast"])
@pytest.mark.parametrize("shape", [(30,), (5, 6), (3, 1, 4, 3)], ids=str)
@pytest.mark.parametrize("kind", ["set", "add", "multiply"])
def test_updates_keep_their_order_in_any_layout(block, layout, shape, kind):
    """NumPy would follow the memory. Products of such values tell the order by their rounding."""
    arrange = LAYOUTS.get(layout, LAYOUTS["reversed"])
    values = np.random.default_rng(0).standard_normal((*shape, 2), np.float32)
    for dtype in "int32", "int64":
        index = arrange(random_indices(shape, 2).astype(dtype))
        if layout == "broadcast":
            index = np.broadcast_to(index.flat[0], shape)
        for key in (index,), (index, index):
            x = np.ones((2,) * len(key), np.float32)
            check_update(PATH, kind, x, key, arrange(values[..., 0].copy()))
            check_update(PATH, kind, np.stack([x, x], -1), key, arrange(values))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(5, 4, 13), (13, 3, 4, 2)], ids=str)
@pytest.mark.parametrize("listed", [(3,), (14,), (2, 7)], ids=str)
def test_bands_keep_the_order_of_each_items_updates(block, layout, shape, listed):
    normal = np.random.default_rng(0).standard_normal
    x, index = LAYOUTS[layout](normal(shape, np.float32)), random_indices(listed, 6) - 3
    keys = [(*[s_[:]] * axis, index % size) for axis, size in enumerate(shape)]
    for key in *keys, s_[::-1, index, index % 2], s_[index, ::-2, index]:
        values = normal(x[key].shape, np.float32)
        for own in values, values.copy("F"), values[..., :1]:
            check_update(PATH, "add", x, key, own)
            check_update(PATH, "multiply", x, key, own)  # which rounds at each step


@pytest.mark.parametrize("stray", [6, -7])
def test_a_stray_column_is_refused(block, stray):
    """As an offset in memory, it would be an item of the next row."""
    with pytest.raises(IndexError, match=f"index {stray} is out of range for axis 1"):
        maskops.at(np.zeros((300, 6)))[:, np.r_[[0] * 20, stray]].add(1)


def test_column_updates_pass_over_the_table_once():
    table, index = np.zeros((1024, 1024), np.float32).T, random_indices(1024, 1024)
    blocks = updates.Updates((index,), table).flat_blocks(table)
    rows = np.concatenate([offsets // 1024 for _, offsets, _ in blocks])
    assert_same_bits(rows, np.arange(1024).repeat(1024))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shapes",
    [[(7, 1, 1), (6, 1), (5,)], [(5,), (6, 1), (7, 1, 1)], [(7, 1, 5), (6, 5)], [(6, 1), (5,)]],
    ids=str,
)
def test_the_last_of_crossed_indices_wins(layout, shapes):
    arrange, shape = LAYOUTS[layout], (7, 6, 5)
    for seed in range(8):
        key = [arrange(random_indices(own, 2, 3 * seed + n)) for n, own in enumerate(shapes)]
        key[0] = np.broadcast_to(key[0], shape)
        for row in (), (2,):
            x, values = np.zeros((2,) * len(key) + row, np.float32), random_bits(shape + row)
            check_update(PATH, "set", x, tuple(key), arrange(values))
            check_get(PATH, random_bits(x.shape), tuple(key))


@pytest.mark.parametrize("size", [3, 500, 2000, 100_000])
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_sums_round_once_across_blocks(block, size, dtype):
    x, key = np.ones(size, dtype), np.tile([-1, 0, size - 1], 40)
    values = np.full(len(key), 2.0**-12, np.float32)
    values[::5] = 1 / 16
    sums = x.astype(np.float32)
    for position, value in zip(key, values, strict=True):
        sums[position] += value
    assert_same_bits(run(PATH, at("add"), x, key, values), sums.astype(dtype))


@pytest.mark.parametrize("key", [s_[:], np.array([True]), np.array([0])], ids=str)
def test_a_wide_value_rounds_once(key):
    x, value = np.array([1], np.float16), np.float32([2.0**-11 + 2.0**-23])
    assert run(PATH, at("add"), x, key, value) == 1 + 2.0**-10


@pytest.mark.parametrize("updates", [10, 20_000, 100_000])
@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize("kind", REDUCTIONS)
def test_other_items_keep_their_bits(updates, dtype, kind):
    x = np.r_[np.zeros(1, f"u{dtype.itemsize}"), np.arange(2**16).astype(f"u{dtype.itemsize}")]
    x, key = x.view(dtype), np.zeros(updates, int)
    assert_same_bits(run(PATH, at(kind), x, key, -0.0)[1:], x[1:])


@pytest.mark.parametrize("kind", ["add", "multiply", "min", "max"])
def test_any_byte_but_zero_is_true(kind):
    x, values = np.uint8([0, 1, 0, 1]).view(bool), np.uint8([2, 4, 0, 0]).view(bool)
    expected = np.array([1, 1, 0, 1] if kind in ("add", "max") else [0, 1, 0, 0], bool)
    for key in (np.arange(4), s_[:]):
        assert_same_bits(run(PATH, at(kind), x, key, values), expected)


@pytest.mark.parametrize("stray", [50, -51, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("shape", [(50,), (50, 2)])
@pytest.mark.parametrize("updates", [2, 10, 100])
@pytest.mark.parametrize("dtype", ["bool", "float16", "float32"])
def test_a_stray_in_the_last_block_is_refused(block, stray, shape, updates, dtype):
    key = np.r_[np.zeros(updates - 1, int), stray]
    for kind, value in ("add", 1), ("max", 0), ("set", 1):
        with pytest.raises(IndexError, match=f"index {stray} is out of range for axis 0"):
            run(PATH, at(kind), np.zeros(shape, dtype), key, np.array(value, dtype))


@pytest.mark.parametrize("mode", ["drop", "clip", "wrap"])
@pytest.mark.parametrize("wrap", [True, False])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
@pytest.mark.parametrize("layout", ["row-major", "column-major"])
def test_modes(mode, wrap, dtype, layout):
    x, limits = LAYOUTS[layout](random_bits((6, 6, 2))), np.iinfo(dtype)
    options = {"mode": mode, "wrap_negative_indices": wrap}
    for strays in [], [6, 23], [24, limits.max], [-1, -6], [-7, limits.min]:
        positions = np.array([5, 0, *(max(n, limits.min) for n in strays)], dtype)
        for key in positions, s_[:, positions[None]], positions[-1, ...], (positions, positions):
            check_get(PATH, x, key, fill_value=7, **options)
            check_update(PATH, "max", x, key, np.float32(1), **options)
        check_get(PATH, x.ravel()[:6], positions, fill_value=7, **options)


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_reads(name, layout):
    x, key = LAYOUTS[layout](random_bits((12, 10, 3))), KEYS[name]
    shape = x[key].shape
    for where in None, random_mask(shape), random_mask(shape[-1:]):
        check_get(PATH, x, key, where=where, fill_value=7)
        assert run(PATH, at("get"), x, key, where=where).flags.c_contiguous


@pytest.mark.parametrize("density", [0, 0.01, 0.5])
@pytest.mark.parametrize("layout", ["row-major", "column-major", "reversed"])
@pytest.mark.parametrize("shape", [(), (9, 1, 1), (9, 8, 1), (1, 8, 1), (40,), (9, 8, 40)], ids=str)
def test_fill_and_select(density, layout, shape):
    x, mask = LAYOUTS[layout](random_bits((9, 8, 40))), random_mask(shape, density)
    for value in np.float32(3), random_bits(40):
        check(PATH, "masked_fill", x, mask, value)
    check(PATH, "masked_select", x, mask)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(9, 1, 40), (8, 40), (8, 1), (9, 8, 40)], ids=str)
def test_fill_moves_bits(block, dtype, layout, shape):
    x = LAYOUTS[layout](random_bits((9, 8, 40), dtype))
    for density in 0.01, 0.5:
        for own in (), (8, 1), x.shape:
            check(PATH, "masked_fill", x, random_mask(shape, density), random_bits(own, dtype, 1))


@pytest.mark.parametrize(
    ("shape", "masked", "density", "is_written"),
    [
        ((4096,), (4096,), 0.005, True),
        ((4096,), (4096,), 0.5, False),
        ((4096, 2), (2,), 1, True),
        ((64, 4096), (4096,), 0.05, True),
        ((64, 4096), (4096,), 0.5, False),
        ((64, 64, 64), (64, 1), 0.9, True),
        ((4096, 2), (4096, 1), 0.9, False),
    ],
)
def test_fill_writes_hits_where_that_is_less_work(shape, masked, density, is_written):
    flags = np.broadcast_to(random_mask(masked, density), shape)
    assert bool(filling._quicker_key(flags, None)) == is_written
    assert bool(filling._quicker_key(flags.T, (*range(flags.ndim),)[::-1])) == is_written


@pytest.mark.parametrize("shape", [(50,), (7, 1, 9), (3, 0, 2), (2, 3, 4, 5)], ids=str)
def test_nonzero(shape):
    check(PATH, "nonzero", random_mask(shape).T)


@pytest.mark.parametrize("limit", [256, 2**16, 2**16 + 1, 2**54, 2**54 + 1, 2**63])
def test_sort_is_stable(limit):
    keys = np.random.default_rng(0).choice([0, 1, limit // 2, limit - 1], 511)
    order = sorted(range(511), key=keys.__getitem__)
    assert stable_order(keys, limit).tolist() == order


@pytest.mark.parametrize("op", ["sum", "min", "max", "argmin", "argmax"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("offsets", [[0, 3, 5, 9, 40], [2, 2, 4, 7, 7, 30, 30]], ids=str)
def test_segments_of_zeros(op, dtype, offsets):
    x = draw([0.0, -0.0] * 20 + [1, -1, np.nan], (40, 6), dtype)
    ids = np.searchsorted(offsets, np.arange(40), "right") - 1
    for options in {"offsets": np.array(offsets)}, {"ids": ids, "num_segments": len(offsets) - 1}:
        got = run(PATH, maskops.segment_reduce, x, op, mode="drop", **options)
        expected = group_reference.segment_reduce(x, op, **options)
        assert_same_bits(*map(index_reference.with_plain_nan, (got, expected)))


@pytest.mark.parametrize("op", ["sum", "mean", "max", "argmax", "count"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_reduction_is_row_major(op, axis):
    x = np.ones((4, 4, 4), order="F")
    for options in {"offsets": np.array([0, 1, 4])}, {"ids": np.arange(4), "num_segments": 5}:
        assert maskops.segment_reduce(x, op, axis=axis, **options).flags.c_contiguous


@pytest.mark.parametrize("op", ["sum", "mean", "argmax", "count"])
@pytest.mark.parametrize("first", [np.ones(3), np.ones((3, 0))], ids=["items", "empty rows"])
def test_a_negative_id_is_refused_for_a_tree(op, first):
    with pytest.raises(IndexError, match="id -1 is out of range"):
        maskops.segment_reduce([first, np.ones(3)], op, ids=np.array([0, -1, 1]), num_segments=2)


@pytest.mark.parametrize("counts", [[1, 0, 2], [1, 2, 3], [4, 4, 4], [2, -5, 1], [2**62] * 3, [2]])
@pytest.mark.parametrize("axis", [0, 1])
def test_repeat_to_a_size(counts, axis):
    arguments = random_bits((3, 3)), np.array(counts), axis
    got = run(PATH, maskops.repeat, *arguments, size=6, fill_value=7)
    assert_same_bits(got, group_reference.repeat(*arguments, size=6, fill_value=7))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["set", "add", "max"])
def test_a_window_that_is_most_of_x(layout, kind):
    """Only what lies around it is copied."""
    keys = s_[:], s_[1:], s_[:-1, 2:], s_[1:-1, None, 1:-1, 1:], s_[..., 0, :-2], s_[1:, ::-1]
    for seed, key in enumerate(keys * 2):
        x = LAYOUTS[layout](exact_operands((12, 10, 1, 9), "float32", kind, seed))
        check_update(PATH, kind, x, key, exact_operands(x[key].shape, "float32", kind, seed + 1))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
@pytest.mark.parametrize("last", [2, -1, 3, 2**62])
def test_one_integer_added_to_a_few_counters(dtype, last):
    x, key = np.array([5, 0, 100], dtype), np.r_[random_indices(1000, 3), last]
    check_update(PATH, "add", x, key, np.array(3, dtype), mode="drop")
    if last > 2:
        with pytest.raises(IndexError, match=f"index {last} is out of range"):
            run(PATH, at("add"), x, key, 3)
    else:
        check_update(PATH, "add", x, key, np.array(3, dtype))


@pytest.mark.parametrize("kind", ["add", "min", "max"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("row", [(), (3,)], ids=str)
def test_a_few_updates_that_repeat_their_targets(block, kind, layout, row):
    choices = [0.0, -0.0, 0.0, -0.0, 1, -1]
    x = LAYOUTS[layout](draw(choices, (40, 30, *row), "float16"))
    key = random_indices((10, 9), 4) * 13 - 20, random_indices(9, 3, 1)
    check_update(PATH, kind, x, key, draw(choices, (10, 9, *row), "float16", 1))


@pytest.mark.parametrize("targets_per_update", [1, 3, 9])
@pytest.mark.parametrize(
    ("dtype", "count"), [("float8_e5m2", 257), ("float8_e5m2", 70_000), ("float16", 70_000)]
)
def test_more_updates_than_an_item_can_number(dtype, count, targets_per_update):
    x = draw([-2, 1, 3], count * targets_per_update, by_name(dtype))
    key, values = random_indices(count, 2 * len(x)) - len(x), draw([-1, 0.25, 2], count, x.dtype, 1)
    key[0] = key[-1]
    sums = x.astype(np.float32)
    np.add.at(sums, key, values.astype(np.float32))
    assert_same_bits(run(PATH, at("add"), x, key, values), sums.astype(x.dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("repeats", [1, 3])
def test_all_halves_widen_as_numpy_does(layout, repeats):
    bits = np.arange(2**16, dtype=np.uint16).repeat(repeats).reshape(256, -1)
    halves = LAYOUTS[layout](bits.view(np.float16))
    assert_same_bits(converted(halves, np.dtype(np.float32)), halves.astype(np.float32))


@pytest.mark.parametrize("kind", ["min", "max"])
@pytest.mark.parametrize("zeros", [*itertools.product([0.0, -0.0, None], repeat=3)], ids=str)
def test_zeros_that_meet_in_later_blocks(block, kind, zeros):
    loser = np.float32(1 if kind == "min" else -1)
    x, values, key = np.full(50, loser), np.full(200, loser), np.arange(200) % 50
    x[20], values[70], values[170] = (loser if zero is None else zero for zero in zeros)
    values[[3, 199]] = -loser
    check_update(PATH, kind, x, key, values)


@pytest.mark.parametrize("dtype", [d for d in NARROW if has_signed_zeros(d)], ids=str)
@pytest.mark.parametrize("kind", ["min", "max"])
def test_the_order_of_all_bit_patterns(dtype, kind):
    floats = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    ordering, restored = Ordering(kind, dtype), floats.copy()
    with np.errstate(invalid="ignore"):
        ranked = floats[ordering.of(floats).argsort()].astype("d")
    nans = np.count_nonzero(np.isnan(ranked))
    numbers = ranked[nans:] if kind == "min" else ranked[:-nans]
    assert (numbers[1:] >= numbers[:-1]).all()
    assert np.signbit(numbers[numbers == 0]).tolist() == [True, False]
    ordering.encode(restored)
    ordering.decode(restored)
    assert_same_bits(restored, floats)


@pytest.mark.parametrize("position", [0, 50, -1])
@pytest.mark.parametrize("shape", [(5,), (5, 2), (1000,), (5000,)], ids=str)
@pytest.mark.parametrize("dtype", ["int32", "float16", "float32"])
@pytest.mark.parametrize("unique", [False, True])
def test_a_negative_index_that_must_not_wrap_is_refused(block, position, shape, dtype, unique):
    key, options = np.zeros(400, int), {"wrap_negative_indices": False, "unique_indices": unique}
    key[position] = -2
    for kind, value in ("add", 1), ("max", 0):
        with pytest.raises(IndexError, match="index -2 is out of range"):
            run(PATH, at(kind), np.zeros(shape, dtype), key, value, **options)


def test_the_address_of_an_array():
    class Subclass(np.ndarray):
        pass

    x = np.zeros((4, 5))
    for array in (
        x,
        x[::-1, 2:],
        x[1, 1, ...],
        x[:0],
        x.view(Subclass)[1],
        np.frombuffer(b"12345678"),
    ):
        assert address_of(array) == array.ctypes.data


@pytest.mark.parametrize("name", calls.ALL)
def test_a_result_holds_its_own_memory(name):
    """The routines' operands do not."""

    def check_owner(array):
        while array.base is not None:
            array = array.base
        assert array.flags.owndata

    map_arrays(check_owner, calls.ALL[name](*calls.inputs()))


# Each takes x, a mask over its first axis, and row indices.
_ROW_CALLS = {
    "select": lambda x, m, i: maskops.masked_select(x, m, axis=0),
    "scatter": lambda x, m, i: maskops.masked_scatter(x, m, x[m], axis=0),
    "fill": lambda x, m, i: maskops.masked_fill(x, m, len(i), axis=0),
    "nonzero": lambda x, m, i: maskops.nonzero(x),
    "get": lambda x, m, i: maskops.at(x)[i].get(),
    "add": lambda x, m, i: maskops.at(x)[i].add(x[i]),
    "slice": lambda x, m, i: maskops.at(x)[len(i) :].max(1),
    "list": lambda x, m, i: maskops.at(x)[i.tolist()].set(0),
    "bool key": lambda x, m, i: maskops.at(x)[m].add(x[m]),
    "group_by": lambda x, m, i: maskops.group_by(i, len(x)),
    "by ids": lambda x, m, i: maskops.segment_reduce(x[i], "argmax", ids=i, num_segments=len(x)),
    "by offsets": lambda x, m, i: maskops.segment_reduce(x, "mean", offsets=np.sort(i)),
    "repeat": lambda x, m, i: maskops.repeat(x[i], i, 0),
}


@pytest.mark.parametrize("name", _ROW_CALLS)
def test_300_shapes_need_few_traces(name):
    clear_programs()
    for seed, (rows, width, count) in enumerate(random_indices((300, 3), 60).tolist()):
        x, index = np.ones((rows + 2, width + 2), "f"), random_indices(count + 2, rows + 2, seed)
        _ROW_CALLS[name](x, random_mask(len(x), seed=seed), index)
    assert 0 < count_programs() <= 8


def second_call(function, *arguments, **options):
    """Its result, and the most bytes that NumPy held at once."""
    function(*arguments, **options)
    tracemalloc.start()
    try:
        return function(*arguments, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def scratch(function, *arguments, **options):
    """The most bytes held at once, besides the result."""
    result, held = second_call(function, *arguments, **options)
    return held - sum(a.nbytes for a in (result if isinstance(result, list) else [result]))


@pytest.mark.parametrize("kind", ["add", "multiply", "max"])
@pytest.mark.parametrize("dtype", [np.dtype(bool), *NARROW[:3], np.dtype("float32")], ids=str)
def test_scratch_of_few_updates_is_small(kind, dtype):
    x, index = np.zeros(4 * M, dtype), random_indices(1000, M)
    values = draw([0.0, -0.0, 1], (1000, 4), dtype)
    for items, key in (x, index), (x, s_[:4000:4]), (x.reshape(4, M), (index % 4, index)):
        assert scratch(at(kind), items, key, values[:, 0]) < M // 4
    assert scratch(at(kind), x.reshape(M, 4), index, values) < M // 4


@pytest.mark.parametrize("kind", ["set", "add", "max"])
@pytest.mark.parametrize("dtype", ["bool", "float16", "float32"])
def test_scratch_of_many_updates_is_small(monkeypatch, kind, dtype):
    monkeypatch.setattr(updates, "BLOCK_ITEMS", 2**12)
    x, index = np.zeros((32, 32), dtype), random_indices(M, 32).astype(np.int32)
    values = draw([0.0, -0.0, 1], M, dtype)
    cases = [
        (x.ravel(), index, values),
        (x, index[: M // 32], values.reshape(-1, 32)),
        (x, s_[:, index[: M // 32]], values.reshape(32, -1)),
        (x, (index[:1024, None], index[:1024]), values.reshape(1024, -1)),
    ]
    for case in cases:
        assert scratch(at(kind), *case) < M // 2


@pytest.mark.parametrize("op", ["sum", "max", "argmin"])
def test_scratch_of_gathered_entries_does_not_grow_with_their_width(op):
    x, indices = np.ones((100, 1024), "float16"), random_indices(20_000, 100)
    options = {"offsets": np.array([0, 3, 3, 20_000]), "indices": indices}
    assert scratch(maskops.segment_reduce, x, op, **options) < 8 * M


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_scratch_of_dense_entries_does_not_grow_with_their_number(dtype):
    x, offsets = np.ones(4 * M, dtype), np.array([0, 3, 3, 4 * M])
    assert scratch(maskops.segment_reduce, x, "max", offsets=offsets) < 4 * M


_TREE_CALLS = {
    "select": lambda tree, i: maskops.masked_select(tree, i >= 0, size=8),
    "fill": lambda tree, i: maskops.masked_fill(tree, i, 1),
    "get": lambda tree, i: maskops.at(tree)[i].get(where=[i + k for k in range(len(tree))]),
    "add": lambda tree, i: maskops.at(tree)[i].add(1, where=[i + k for k in range(len(tree))]),
    "by ids": lambda tree, i: maskops.segment_reduce(tree, "argmax", ids=i, num_segments=4),
    "by offsets": lambda tree, i: maskops.segment_reduce(
        tree, "max", offsets=np.arange(len(i) + 1)
    ),
}


@pytest.mark.parametrize("name", _TREE_CALLS)
def test_scratch_does_not_grow_with_the_leaves(name):
    index = random_indices(2**16, 4).astype("i1")
    few, many = (scratch(_TREE_CALLS[name], [np.ones(2**16, "e")] * n, index) for n in (2, 18))
    wheres = 16 * index.nbytes * (name in ("get", "add"))
    assert many - few - wheres < 8 * index.size


@pytest.mark.parametrize("items", [1, 20, 64])
@pytest.mark.parametrize("op", ["sum", "prod", "mean", "min", "max", "argmin", "argmax"])
def test_segments_that_cross_blocks(monkeypatch, op, items):
    monkeypatch.setattr(reductions, "_BLOCK_ITEMS", items)
    x, offsets = draw([0.0, -0.0, 1, -1, 1], (90, 3), "float16"), np.array([2, 2, 3, 8, 14, 70, 89])
    x[40, 1] = np.nan
    for more in ({}, {"indices": random_indices(90, 90), "where": random_mask(90, 0.8)}):
        got = run(PATH, maskops.segment_reduce, x, op, offsets=offsets, **more)
        expected = group_reference.segment_reduce(x, op, offsets=offsets, **more)
        assert_same_bits(*map(index_reference.with_plain_nan, (got, expected)))


_MORE_CALLS = {
    "set bools": lambda x, m, i: maskops.at(x > 0)[i].set(True, where=m),
    "where of add": lambda x, m, i: maskops.at(x)[i].add(x, where=m),
    "where of argmax": lambda x, m, i: maskops.segment_reduce(
        x.ravel(), "argmax", ids=i.repeat(6), num_segments=40, where=m.ravel()
    ),
    "transposed": lambda x, m, i: maskops.masked_fill(x.T, m.T.copy(), 3),
    "bytes": lambda x, m, i: maskops.masked_fill(np.full(x.shape, 5, "u1"), m, 3),
    "columns": lambda x, m, i: maskops.masked_select(x.T, m[:, 0], axis=1),
}


@pytest.mark.parametrize("density", [0.02, 0.5])
@pytest.mark.parametrize("name", calls.ALL | _MORE_CALLS)
def test_any_byte_but_zero_is_a_true_flag(name, density):
    """NumPy reads the caller's bools as they are."""
    call, (x, _, index) = (calls.ALL | _MORE_CALLS)[name], calls.inputs()
    mask = random_mask(x.shape, density)
    odd = (mask * np.resize(np.uint8([2, 255, 1, 128, 6]), x.shape)).view(bool)
    assert_same_bits(*(run(PATH, call, x, flags, index) for flags in (odd, mask)))
