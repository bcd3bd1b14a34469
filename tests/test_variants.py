"""Every tile shape at every item width, because a tile can be miscompiled on a GPU alone."""

import numpy as np
import pytest

import maskops
from tests.checks import assert_same_bits, check, check_mask_functions, check_update, run
from tests.data import (
    CHUNK,
    LAYOUTS,
    WIDTHS,
    exact_operands,
    random_bits,
    random_indices,
    random_mask,
)
from tests.paths import KERNEL_PATHS, on

pytestmark = on(KERNEL_PATHS)
WORDS = WIDTHS[:4]


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", WORDS, ids=str)
@pytest.mark.parametrize("width", [2, 3, 4, 7, 8, 12, 16, 24, 31, 59, 64, 127, 256, 1000, 4096])
def test_row_widths(path, width, dtype):
    rows = 6000 // width + 9
    x = random_bits((rows, width), dtype)
    check_mask_functions(path, x, random_mask(rows), axis=0)
    check_mask_functions(path, x, random_mask(width, 0.7), axis=1)
    check(path, "masked_fill", LAYOUTS["cropped"](x), random_mask(x.shape), 3)


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", WORDS, ids=str)
@pytest.mark.parametrize(
    "shape",
    [
        (2, 2100),
        (3, 1100),
        (7, 520),
        (16, 270),
        (70, 130),
        (130, 31),
        (270, 13),
        (520, 7),
        (1100, 3),
        (2100, 2),
    ],
)
def test_transposed_tiles(path, shape, dtype):
    x = LAYOUTS["column-major"](random_bits(shape, dtype))
    check_mask_functions(path, x, random_mask(shape))
    check(path, "masked_select", x, random_mask(shape[0]), axis=0)


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", WORDS, ids=str)
@pytest.mark.parametrize("shape", [(13, 5, 70), (7, 37, 17), (11, 3, 23, 8), (90, 19, 2)])
def test_transposed_tiles_whose_rows_span_axes(path, shape, dtype):
    """Triton is told that such rows are contiguous. A vector would read into their gaps."""
    stored = random_bits((shape[-1], *shape[:-2], shape[-2] + 3), dtype)
    x = np.moveaxis(stored[..., :-3], 0, -1)
    check_mask_functions(path, x, random_mask(shape))
    check_mask_functions(path, x, random_mask(shape[0]), axis=0)
    check_mask_functions(path, x, random_mask((shape[0], *[1] * (x.ndim - 1))))


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(1101, 3), (1104, 8), (601, 17)])
@pytest.mark.parametrize("count", [70, 400])
def test_merges_of_values_that_cross_x(path, force, caplog, count, shape, dtype):
    force("winners, dense", "atomics, ranked")
    x, key = LAYOUTS["column-major"](random_bits(shape, dtype)), random_indices(count, shape[0])
    for operation in ("set", "max"):
        with caplog.at_level("DEBUG", "maskops"):
            check_update(path, operation, x, key, random_bits(x[key].shape, dtype, seed=1))
        assert caplog.messages[-1].endswith("merge")


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(2, 1100), (7, 520), (16, 270), (70, 130), (520, 7), (1100, 2)])
def test_transposed_tiles_of_indexed_columns(path, force, shape, dtype):
    force()
    x = LAYOUTS["column-major"](exact_operands(shape, dtype, "add"))
    key = np.s_[:, random_indices(shape[1], shape[1])]
    assert_same_bits(run(path, lambda x, i: maskops.at(x)[:, i].get(), x, key[1]), x[key])
    for operation in ("set", "add", "max"):
        check_update(path, operation, x, key, exact_operands(shape, dtype, "add", seed=1))


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", WORDS, ids=str)
@pytest.mark.parametrize("length", [8192, 8199])
@pytest.mark.parametrize("start", [0, 1, 2, 4, 8])
def test_vector_widths(path, start, length, dtype):
    x = random_bits(start + length, dtype)[start:]
    check_mask_functions(path, x, random_mask(length))


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
@pytest.mark.parametrize(("width", "layout"), [(3, "row-major"), (31, "cropped"), (2, "reversed")])
def test_sparse_rows(path, caplog, width, layout, dtype):
    x = LAYOUTS[layout](random_bits((CHUNK + 900, width), dtype))
    mask = random_mask(len(x), 0.004)
    with caplog.at_level("DEBUG", "maskops"):
        check(path, "masked_select", x, mask, axis=0)
    assert "select_by_hit" in caplog.text
    check(path, "masked_select", x, mask, axis=0, size=40)


@pytest.mark.parametrize("layout", ["row-major", "column-major", "cropped"])
@pytest.mark.parametrize("dtype", ["int8", "complex128"])
@pytest.mark.parametrize("shape", [(2, 3, CHUNK + 900), (3, 3, 1500, 3), (20, 21, 130)])
def test_sparse_mask_behind_other_axes(path, caplog, shape, dtype, layout):
    x, mask = LAYOUTS[layout](random_bits(shape, dtype)), random_mask(shape[2], 0.02)
    for options in ({}, {"size": 9}, {"size": shape[2] // 10}):
        with caplog.at_level("DEBUG", "maskops"):
            check(path, "masked_select", x, mask, axis=2, **options)
        assert "select_by_hit" in caplog.messages[-1]


@pytest.mark.parametrize("shape", [(90, 1001), (50, 7, 333), (17, 5001)])
def test_few_wide_rows_that_start_unaligned(path, caplog, shape):
    x, mask = random_bits(shape, "float16"), np.arange(shape[0]) % 16 == 0
    with caplog.at_level("DEBUG", "maskops"):
        check(path, "masked_select", x, mask, axis=0)
    assert "select_by_hit" in caplog.text


@pytest.mark.parametrize(("spacing", "kernel"), [(20, "select"), (50, "select_by_hit")])
def test_aligned_narrow_rows_go_by_hit_only_if_very_sparse(path, caplog, spacing, kernel):
    x, mask = random_bits((200, 3, 64), "int8"), np.arange(200) % spacing == 7
    with caplog.at_level("DEBUG", "maskops"):
        check(path, "masked_select", x, mask, axis=0)
    assert caplog.messages[-1].endswith(kernel)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 1, 7), (3, 5, 333), (4, 4, 513), (3, 5, 300)])
def test_rows_that_whole_vectors_do_not_fit(path, shape, dtype):
    x = random_bits(shape, dtype)
    for kept in ([0], [1], [2], [0, 2]):
        mask = random_mask([n if axis in kept else 1 for axis, n in enumerate(shape)])
        check_mask_functions(path, x, mask)


@pytest.mark.parametrize("flag", [False, True])
def test_one_flag_for_odd_rows(path, flag):
    x, source = random_bits((5, 1, 9), "float16"), random_bits((5, 3, 9), "float16")
    check(path, "masked_scatter", x, np.array([flag]), source, axis=1)


@pytest.mark.parametrize("rank", range(2, 10))
def test_coordinates_in_rows(path, rank):
    check(path, "nonzero", random_mask((2000 // 2 ** (rank - 1), *[2] * (rank - 2), 3)))


@pytest.mark.parametrize("dtype", ["int8", "float16"])
@pytest.mark.parametrize("overhang", [0, 5, 4099])
def test_narrow_items_move_in_words(path, caplog, dtype, overhang):
    """Dense chunks start at every offset in a word, among sparse and empty ones."""
    counts = [1025, 9001, CHUNK, 3, 1, 1030, 0, 2, 1500, 4097, 2049, CHUNK - 9]
    draw = np.random.default_rng(0)
    mask = np.concatenate([draw.permutation(CHUNK) < count for count in counts])[overhang:]
    x = random_bits(len(mask), dtype)
    for options in ({}, {"size": 20_003}, {"size": 60_000}):
        with caplog.at_level("DEBUG", "maskops"):
            check(path, "masked_select", x, mask, **options)
        assert "select_in_words" in caplog.messages[-1]


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_runs_of_narrow_items_start_at_every_offset(path, dtype):
    mask = np.repeat(np.arange(600) % 3 > 0, np.random.default_rng(0).integers(1, 70, 600))
    check(path, "masked_select", random_bits(len(mask), dtype), mask)


def test_prefetch_stays_within_x(path, tune):
    x = random_bits(2 * CHUNK)  # a single chunk has no scan to prefetch beside
    tune(LONG_MASK=0, prefetched_bytes=lambda _: x.nbytes)
    for view in (x, x[::-1], x[1:]):
        check(path, "masked_select", view, random_mask(len(view)))
    check(path, "masked_select", x, random_mask(len(x), 0.01))
    check(
        path, "masked_select", random_bits((len(x) + 1, 5), "int8"), random_mask(len(x) + 1), axis=0
    )


@pytest.mark.parametrize(("long_mask", "report_bits"), [(2**24, 38), (0, 38), (2**24, 0)])
def test_counts_in_a_row(path, tune, monkeypatch, long_mask, report_bits):
    """Each must leave its counter at zero for the next."""
    monkeypatch.setattr("maskops._plan.ranks.REPORT_BITS", report_bits)
    tune(LONG_MASK=long_mask)
    for length, density in [(3 * CHUNK, 1), (2 * CHUNK + 1, 0), (CHUNK, 0.5), (2 * CHUNK, 0.1)]:
        check(path, "masked_select", random_bits(length), random_mask(length, density))


@pytest.fixture
def wide_offsets(tune):
    tune(NARROW_LIMIT=0)


@pytest.mark.usefixtures("wide_offsets")
@pytest.mark.parametrize("layout", ["row-major", "column-major", "cropped", "reversed"])
def test_64_bit_offsets(path, layout):
    arrange, shape = LAYOUTS[layout], (5, 70, CHUNK // 256)
    x, mask = arrange(random_bits(shape)), arrange(random_mask(shape))
    check_mask_functions(path, x, mask)
    check_mask_functions(path, x, random_mask(70), axis=1)
    check(path, "masked_select", x, random_mask(shape, 0.01), size=300, return_count=True)
    check(path, "nonzero", mask)
    first_hits = run(path, maskops.masked_select, x, mask, size=1, batch_dims=2)
    assert_same_bits(first_hits, np.take_along_axis(x, mask.argmax(2, keepdims=True), 2))


def test_64_bit_offsets_in_odd_and_sparse_rows(path, tune):
    x = random_bits((60, 333), "float16")
    tune(NARROW_LIMIT=0, LONG_MASK=0, prefetched_bytes=lambda _: x.nbytes)
    for mask in (random_mask((60, 1)), random_mask(333), random_mask(x.shape)):
        check_mask_functions(path, x, mask)
    check(path, "masked_select", x, np.arange(60) % 20 == 0, axis=0)
    check(path, "masked_select", x, np.arange(333) % 20 == 0, axis=1)
    check(path, "masked_select", x.view("int8"), random_mask((60, 666)))


@pytest.mark.parametrize("bits", [32, 64])
def test_division_constants_are_exact(path, bits):
    offsets, top = pytest.importorskip("maskops._plan.launch"), 2 ** (bits - 1) - 1
    for size in [1, 2, 3, 7, 1000, 2**16 + 1, top // 3, top]:
        _, multiplier, shift = offsets.extent(size, wide=bits == 64)
        assert multiplier.value < 2**bits
        numbers = np.array([0, 1, size - 1, size, top // size * size - 1, top], object)
        assert all((numbers * multiplier.value >> bits) + numbers >> shift.value == numbers // size)


@pytest.mark.parametrize("in_one_launch", [True, False])
@pytest.mark.parametrize(("batches", "length"), [((), 1025), ((), 4096), ((3,), 2049), ((), 16384)])
def test_padded_columns(path, tune, batches, length, in_one_launch):
    tune(**{} if in_one_launch else {"SHARED_BATCH_ITEMS": 0})
    mask = random_mask((*batches, length), 0.7)
    columns = [random_bits(mask.shape, dtype)[..., ::-1] for dtype in ("int8", "float64")]
    for size in (length // 2, length):
        options = {"size": size, "batch_dims": len(batches), "return_count": True}
        got, counts = run(path, maskops.masked_select, columns, mask, fill_value=3, **options)
        assert_same_bits(counts, np.asarray(mask.sum(-1)))
        for column, selected in zip(columns, got, strict=True):
            for batch in np.ndindex(batches):
                padded = np.r_[column[batch][mask[batch]], np.full(size, 3, column.dtype)]
                assert_same_bits(selected[batch], padded[:size])
