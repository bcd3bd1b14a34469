"""`segment_reduce` against a plain loop."""

import ml_dtypes
import numpy as np
import pytest

import maskops
from maskops._core.group_plan import OPERATORS
from maskops._plan.tuning import TileConfig
from tests import group_reference
from tests.checks import assert_same_bits, run
from tests.data import BFLOAT16, LAYOUTS, exact_operands, random_mask
from tests.group_reference import DISTRIBUTIONS, random_counts, random_ids
from tests.index_reference import with_plain_nan
from tests.paths import GPU_PATHS, KERNEL_PATHS, on, small_gpu

DTYPES = [*map(np.dtype, ["?", "i1", "u2", "i4", "u8", "f2", BFLOAT16, "f4", "f8", "c8", "c16"])]
FORMS = ("ids", "offsets")


def check(path, x, op, **options):
    got = run(path, maskops.segment_reduce, x, op, **options)
    expected = group_reference.segment_reduce(x, op, **options)
    if op == "prod" and expected.dtype.kind == "c":  # the order decides a zero's sign
        got, expected = got + 0, expected + 0
    assert_same_bits(with_plain_nan(got), with_plain_nan(expected))


def operands(shape, dtype, op, seed=0):
    """Sums and products are exact in any order, and extremes have ties."""
    if op == "prod" and np.dtype(dtype).kind not in "biu":
        units = [1, -1, 1j] if np.dtype(dtype).kind == "c" else [1, -1]
        draw = np.random.default_rng(seed)
        twos = 1 + (draw.random(shape) < 6 / max(np.prod(shape), 12))
        return (draw.choice(units, shape) * twos).astype(dtype)
    if np.dtype(dtype).kind in "iu" and op == "mean":
        return exact_operands(shape, "i1", "add", seed).clip(0).astype(dtype)
    if OPERATORS[op] in ("min", "max") and seed % 2:
        return exact_operands(shape, "f", "add", seed).astype("i1").astype(dtype)
    return exact_operands(shape, dtype, OPERATORS[op], seed)


def segments(form, entries, count, distribution, seed=0):
    if form == "ids":
        return {"ids": random_ids(entries, count, distribution, seed), "num_segments": count}
    return {"offsets": np.r_[0, random_counts(count, entries, distribution, seed).cumsum()]}


@pytest.mark.sampled
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (op, d)
        for op in OPERATORS
        for d in DTYPES
        if d.kind != "c" or OPERATORS[op] not in ("min", "max")
    ],
    ids=str,
)
def test_ops_and_dtypes(path, op, dtype, form):
    width = [(), (16,)][(DTYPES.index(dtype) + [*OPERATORS].index(op)) % 2]
    check(path, operands((700, *width), dtype, op), op, **segments(form, 700, 12, "ends"))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("op", "width"), [("sum", ()), ("argmax", (3,)), ("mean", (20,))])
def test_distributions(path, op, width, form, distribution):
    entries, count = (100_003, 2000) if path.on_gpu else (900, 40)
    x = operands((entries, *width), "f", op, 1)
    check(path, x, op, **segments(form, entries, count, distribution))


@pytest.mark.parametrize("seed", range(80))
def test_random_calls(path, tune, seed):
    tune(SEGMENT_BLOCK_BITS=(2, 1), NARROW_LIMIT=0 if seed % 7 == 0 else 2**30)
    draw = np.random.default_rng(seed)
    op, form = [*OPERATORS][seed % 8], FORMS[seed // 8 % 2]
    shape = [int(draw.choice([0, 1, 2, 3, 3, 8, 12])) for _ in range(draw.integers(1, 4))]
    axis = int(draw.integers(-len(shape), len(shape)))
    shape[axis] = entries = int(draw.choice([0, 1, 9, 40, 70]))
    dtype = draw.choice(["i2", "f2", "f4", "f8" if OPERATORS[op] in ("min", "max") else "c8"])
    x = LAYOUTS[draw.choice([*LAYOUTS])](operands(tuple(shape), dtype, op, seed))
    options = {"axis": axis, "mode": "drop" if draw.random() < 0.5 else "raise"}
    if draw.random() < 0.4:
        reach = entries + 2 * (options["mode"] == "drop")
        entries = int(draw.integers(50)) if reach else 0
        options["indices"] = draw.integers(-reach, max(reach, 1), entries).astype("i2")
    options |= segments(form, entries, int(draw.integers(1, 9)), draw.choice(DISTRIBUTIONS), seed)
    if form == "ids" and options["mode"] == "drop":
        options["ids"] = options["ids"] * 2 - 1
    if form == "offsets" and seed % 3 == 0:
        options["offsets"] = options["offsets"][1:].astype("u1")
    if draw.random() < 0.4:
        options["where"] = random_mask(entries, 0.7, seed)
    if draw.random() < 0.4:
        options["fill_value"] = 77
    check(path, x, op, **options)


@pytest.mark.parametrize("row", [(), (3,), (16,)])
@pytest.mark.parametrize("seed", range(8))
def test_leaves_share_a_pass_by_offsets(path, tune, caplog, seed, row):
    tune(SEGMENT_BLOCK_BITS=(4, 4))
    draw, ops = np.random.default_rng(seed), [*OPERATORS][:7]
    ops = [ops[(seed + step) % 7] for step in (0, 2, 3, 5)]
    dtypes = ["f4"] * 4 if row == (16,) else draw.choice(["i2", "f2", "f4", "f8"], 4)
    leaves = [operands((40, *row), d, op, seed) for d, op in zip(dtypes, ops, strict=True)]
    given = segments("offsets", 200, 9, "power law", seed) | {
        "indices": draw.integers(-40, 40, 200)
    }
    given |= {"where": random_mask(200, 0.8)} if seed % 2 else {}
    with caplog.at_level("DEBUG", "maskops"):
        got = run(path, maskops.segment_reduce, leaves, ops, **given)
    for total, x, op in zip(got, leaves, ops, strict=True):
        expected = group_reference.segment_reduce(x, op, **given)
        assert_same_bits(with_plain_nan(total), with_plain_nan(expected))
    passes = (1 + ("mean" in ops and "where" in given)) * (path.interpreted or path.on_gpu)
    assert caplog.messages[-1].count("reduce_level") == 2 * passes  # of two levels each


@pytest.mark.parametrize("sorts", [False, True])
@pytest.mark.parametrize(
    ("op", "dtype", "width", "layout"),
    [
        ("sum", "f4", (), "stepped"),
        ("mean", "f4", (32,), "row-major"),
        ("mean", "f2", (33,), "reversed"),
        ("sum", "i1", (3,), "row-major"),
        ("max", "f4", (16,), "column-major"),
        ("argmin", "f4", (2,), "cropped"),
        ("argmax", "f8", (12,), "row-major"),
        ("count", "f4", (), "row-major"),
    ],
)
def test_ids_beside_indices(path, force, caplog, op, dtype, width, layout, sorts):
    """Segment 0 has none but dropped entries."""
    force(*["sorted, dense"] * sorts)
    x, ids = LAYOUTS[layout](operands((40, *width), dtype, op, 1)), random_ids(600, 9, "power law")
    indices = np.where(ids == 0, 2**32 + 1, np.random.default_rng(0).integers(-45, 45, 600))
    options = {"ids": ids, "num_segments": 9, "indices": indices, "mode": "drop"}
    with caplog.at_level("DEBUG", "maskops"):
        check(path, x, op, where=random_mask(600, 0.9), fill_value=77, **options)
    assert ("distribute" in caplog.text) == (sorts and (path.interpreted or path.on_gpu))


@pytest.mark.parametrize(("count", "dtype"), [(9, "i1"), (9, "u8"), (300, "u4"), (70_000, "i8")])
def test_indices_go_through_each_pass_of_the_sort(path, tune, force, count, dtype):
    force("sorted, dense")
    tune(SORT=TileConfig(2, 4), SEGMENTS=TileConfig(4, 64))
    x, draw = operands((40,), "f", "sum"), np.random.default_rng(0)
    indices = LAYOUTS["stepped"](draw.integers(-40 * (dtype[0] == "i"), 40, 600).astype(dtype))
    options = {"ids": random_ids(600, count, "uniform"), "num_segments": count, "indices": indices}
    indices[500] = bad = np.iinfo(dtype).max
    check(path, x, "sum", where=np.arange(600) != 500, **options)
    check(path, x, "mean", mode="drop", fill_value=0, **options)
    with pytest.raises(IndexError, match=str(bad)):
        check(path, x, "sum", **options)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("fill", [{}, {"fill_value": 7}], ids=["identity", "filled"])
@pytest.mark.parametrize(
    ("op", "dtype", "shape", "axis", "layout"),
    [
        ("mean", "f4", (20, 64), 0, "row-major"),
        ("argmax", "f2", (20, 3, 64), 0, "row-major"),
        ("sum", "f8", (2, 20, 48), 1, "cropped"),
        ("max", "i1", (20, 128), 0, "reversed"),
        ("sum", "c8", (20, 32), 0, "row-major"),
        ("mean", "c16", (20, 8), 0, "row-major"),
        ("sum", "f4", (20, 40), 0, "row-major"),
    ],
)
def test_rows_gathered_in_bands(path, tune, op, dtype, shape, axis, layout, fill):
    tune(**small_gpu(1000) | {"LINE_BYTES": 128}, SEGMENT_BLOCK_BITS=(4, 4))
    x, indices = LAYOUTS[layout](operands(shape, dtype, op)), np.arange(100) * 7 % 20
    check(path, x, op, offsets=np.array([0, 3, 3, 70, 100]), indices=indices, axis=axis, **fill)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("table", ["ranked", "hashed"])
def test_few_picked_entries_of_many_segments(path, force, table):
    force(f"atomics, {table}")
    ids, indices = np.array([700, 3, 700, 5, 3]), np.array([1, 9, -1, 4, 0])
    x = operands((4, 3), "f2", "sum")
    check(path, x, "sum", ids=ids, num_segments=900, indices=indices, mode="drop")


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("entries", [0, 1, 2])
@pytest.mark.parametrize("count", [0, 1, 4])
def test_next_to_nothing_beside_indices(path, force, rows, entries, count):
    force("atomics, ranked")
    options = {"ids": np.full(entries, count - 1), "indices": np.ones(entries, int)}
    check(path, operands((rows, 8), "f", "max"), "max", num_segments=count, mode="drop", **options)


@on(KERNEL_PATHS)
def test_deterministic_sum_beside_indices_takes_no_atomics(path, caplog):
    options = {"ids": [0, 0], "num_segments": 1, "indices": [0, 0], "deterministic": True}
    with caplog.at_level("DEBUG", "maskops"):
        got = run(path, maskops.segment_reduce, np.float32([1e-45]), "sum", **options)
    assert_same_bits(got, np.float32([1e-45]) * 2)
    assert "accumulate" not in caplog.text


@pytest.mark.parametrize("op", OPERATORS)
def test_label_image(path, op):
    labels, x = random_ids((9, 11), 6, "power law").T, operands((2, 11, 9, 3), "f", op, 1)
    check(path, x, op, ids=labels, num_segments=7, axis=1, where=random_mask((11, 9)))


@pytest.mark.parametrize("op", ["min", "max", "argmin", "argmax"])
@pytest.mark.parametrize("form", FORMS)
def test_nan_zeros_and_infinities(path, op, form):
    x = np.array([1, np.nan, -np.nan, 0, -0.0, 0, -np.inf, -np.inf, np.inf, np.inf], "f")
    offsets = np.array([0, 3, 6, 8, 10, 10])
    by_ids = {"ids": np.repeat(np.arange(5), np.diff(offsets)), "num_segments": 5}
    check(path, x, op, **by_ids if form == "ids" else {"offsets": offsets})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("op", "given", "dtype"),
    [
        ("sum", "f2", "f4"),
        ("sum", "f4", "f2"),
        ("sum", "i1", "i1"),
        ("sum", "?", "?"),
        ("prod", "f4", "c8"),
        ("mean", "i1", "f2"),
        ("mean", "f4", "c16"),
        ("max", "u1", "f8"),
        ("argmin", "f8", "i4"),
        ("count", "c16", "i4"),
    ],
)
def test_chosen_dtype(path, op, given, dtype, form):
    x = operands((300, 2), given, op)
    check(path, x, op, dtype=dtype, fill_value=1, **segments(form, 300, 3, "ends"))


@pytest.mark.parametrize("op", ["sum", "mean"])
@pytest.mark.parametrize("form", FORMS)
def test_narrow_floats_accumulate_in_float32(path, op, form):
    check(
        path, np.full(600, 255 if op == "mean" else 1, "f2"), op, **segments(form, 600, 1, "ends")
    )


def test_empty_float8_segment_has_the_largest_value(path):
    x = np.ones(2, ml_dtypes.float8_e4m3fn)
    got = run(path, maskops.segment_reduce, x, "min", offsets=[0, 2, 2])
    assert got.astype("f").tolist() == [1, 448]


@pytest.mark.parametrize("form", FORMS)
def test_tree(path, form):
    tree = {"area": np.arange(50), "at": [operands((50, 2), "f", "sum"), None]}
    ops, fills = {"area": "count", "at": ["mean", None]}, {"area": None, "at": [-1, None]}
    options = segments(form, 50, 30, "power law")
    got = run(path, maskops.segment_reduce, tree, ops, fill_value=fills, **options)
    area = group_reference.segment_reduce(tree["area"], "count", **options)
    mean = group_reference.segment_reduce(tree["at"][0], "mean", fill_value=-1, **options)
    assert_same_bits(got, {"area": area, "at": [mean, None]})


def test_bool_ids_and_a_snapshot_as_where(path):
    def halves(x, flags):
        options = {"ids": flags, "num_segments": 2, "where": ~maskops.Mask(x)}
        by_offsets = maskops.segment_reduce(x, "count", offsets=[0, 2, 5], where=options["where"])
        return maskops.segment_reduce(x, "count", **options), by_offsets

    got = run(path, halves, np.array([0, 0, 5, 0, 0]), np.array([True, False, True, True, True]))
    assert_same_bits(got, (np.array([1, 3]), np.array([2, 2])))


@on(KERNEL_PATHS)
@pytest.mark.parametrize("seed", range(4))
def test_bad_offsets_are_safe_with_drop(path, tune, seed):
    """The interpreter, or a sanitizer, fails on any access out of bounds."""
    tune(SEGMENT_BLOCK_BITS=(2, 2))
    offsets = np.r_[np.random.default_rng(seed).integers(-50, 150, 30), 2**62, -(2**63), 3, 5]
    x = np.ones((100, 9)[: 1 + seed % 2], "f")
    got = run(path, maskops.segment_reduce, x, "sum", offsets=offsets, mode="drop")
    assert (got[-1] == 2).all()


@on(KERNEL_PATHS)
@pytest.mark.parametrize("width", [(), (8,)])
def test_a_long_segment_that_owns_no_slot_is_written(path, tune, width):
    """Such offsets mislead the search. Unwritten, the result would show the allocation's poison."""
    tune(SEGMENT_BLOCK_BITS=(2, 2))
    x, offsets = np.zeros((100, *width), "i"), np.array([0, 100, 0, 100, 0, 100])
    assert not run(path, maskops.segment_reduce, x, "sum", offsets=offsets, mode="drop").any()


@on(KERNEL_PATHS)
@pytest.mark.parametrize("width", [(), (8,)])
@pytest.mark.parametrize("op", ["mean", "argmax"])
def test_segments_that_end_on_each_level(path, tune, op, width):
    tune(SEGMENT_BLOCK_BITS=(2, 2))
    offsets = np.cumsum([1, 4, 5, 0, 16, 17, 20, 64, 65, 80, 3])
    x, where = operands((offsets[-1], *width), "f", op), random_mask(offsets[-1], 0.9)
    check(path, x, op, offsets=offsets, fill_value=7)
    check(path, x, op, offsets=offsets, fill_value=7, where=where)


X, IDS = np.ones((3, 2), "f"), {"ids": np.array([0, 1, 0]), "num_segments": 2}
OFFSETS = {"offsets": np.array([0, 3])}


@pytest.mark.parametrize(
    ("x", "op", "options", "error", "message"),
    [
        (X, "sum", {}, ValueError, "either ids and num_segments, or offsets"),
        (X, "sum", IDS | OFFSETS, ValueError, "either ids"),
        (X, "sum", {"ids": IDS["ids"]}, ValueError, "num_segments"),
        (X, "amax", IDS, ValueError, "op must be one of"),
        (X, "sum", IDS | {"axis": 1}, ValueError, r"ids has shape \(3,\), but x"),
        (X, "count", IDS | {"num_segments": 1}, IndexError, "id 1 is out of range for 1 groups"),
        (X, "max", IDS | {"ids": np.array([0, -1, 0])}, IndexError, "id -1"),
        (X, "sum", IDS | {"num_segments": 1, "indices": [0, 0, 0]}, IndexError, "id 1"),
        (X, "sum", IDS | {"indices": np.array([0, 3, 0])}, IndexError, "index 3 is out of range"),
        (X, "sum", IDS | {"indices": [0]}, ValueError, "one id for each of 1 indices"),
        (X, "sum", IDS | {"num_segments": 2**40}, ValueError, r"at most 2\*\*40 items"),
        (X, "sum", IDS | {"where": [True] * 2}, ValueError, "expected a flag for each"),
        (X, "sum", IDS | {"dtype": "int64"}, TypeError, "does not convert safely"),
        (X, "sum", IDS | {"dim": 0}, TypeError, "called axis here"),
        (X, "sum", {"offsets": np.array([0, 2, 1])}, ValueError, "must never decrease"),
        (X, "sum", {"offsets": np.array([0, 4])}, ValueError, "from 0 to the 3 entries"),
        (X, "sum", {"offsets": np.array([-1, 2])}, ValueError, "1 of the segments"),
        (X, "sum", {"offsets": np.array([4])}, ValueError, "must never decrease"),
        (X, "sum", {"offsets": []}, ValueError, "each segment's start"),
        (X, "sum", {"offsets": [0.0]}, TypeError, "expected an integer"),
        (X, "sum", OFFSETS | {"num_segments": 2}, ValueError, "num_segments is 2"),
        (X.astype("c8"), "argmax", OFFSETS, TypeError, "has no order"),
        (X.astype("i1"), "mean", OFFSETS | {"dtype": "int32"}, TypeError, "needs a float"),
        ([X, X[:2]], "sum", OFFSETS, ValueError, r"for x\[1\], the first leaf has"),
    ],
)
def test_refusals(path, x, op, options, error, message):
    with pytest.raises(error, match=message):
        run(path, maskops.segment_reduce, x, op, **options)


@on(GPU_PATHS)
@pytest.mark.parametrize("shape", [(2**22,), (2**16, 40)])
def test_one_result_in_100_runs(path, shape):
    x = np.random.default_rng(0).normal(size=shape).astype("f")
    options = segments("offsets", len(x), 3000, "power law")
    arrays = path.array(x), path.array(options["offsets"])
    sums = [maskops.segment_reduce(arrays[0], "sum", offsets=arrays[1]) for _ in range(100)]
    expected = group_reference.segment_reduce(x, "sum", dtype="f8", **options)
    np.testing.assert_allclose(path.numpy(sums[0]), expected, atol=2e-3)
    for other in sums:
        assert_same_bits(path.numpy(other), path.numpy(sums[0]))


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("bad", [2, -100])
def test_an_id_that_is_switched_off_is_not_checked(path, op, bad):
    ids, where = np.array([0, bad, 0]), np.array([True, False, True])
    check(path, np.array([1.0, 5.0, 3.0]), op, ids=ids, num_segments=2, where=where)
