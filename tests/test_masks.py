"""The mask functions against the reference, over dtypes, sizes, layouts and options."""

import numpy as np
import pytest

import maskops
from tests.checks import check, check_mask_functions, run
from tests.data import CHUNK, DTYPES, LAYOUTS, WIDTHS, random_bits, random_mask


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_moves_bit_for_bit(path, dtype):
    x, mask = random_bits(1500, dtype), random_mask(1500)
    check_mask_functions(path, x, mask)
    check(path, "masked_select", x, mask, size=1000, fill_value=2, return_count=True)
    check(path, "masked_fill", x, mask, random_bits(1500, dtype, seed=1))


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("length", [1, 16, 17, 1023, 1024, 1025, CHUNK - 1, CHUNK, 2 * CHUNK + 1])
def test_tile_boundaries_and_densities(path, length, density):
    mask = random_mask(length, density)
    check_mask_functions(path, random_bits(length), mask)
    check(path, "nonzero", mask)


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_sparse_mask_with_dense_runs(path, dtype):
    mask = random_mask(3 * CHUNK, 0.002)
    mask[CHUNK - 700 : CHUNK + 600] = mask[-1] = True
    check(path, "masked_select", random_bits(len(mask), dtype), mask)
    check(path, "nonzero", mask)


@pytest.mark.parametrize("density", [0.02, 0.5])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_of_x_and_mask(path, layout, density):
    arrange, shape = LAYOUTS[layout], (3, 20, 37)
    x, mask = random_bits(shape), random_mask(shape, density)
    check_mask_functions(path, arrange(x), mask)
    check_mask_functions(path, x, arrange(mask.astype(np.int16)))
    check(path, "nonzero", arrange(np.where(mask, x, 0)))


@pytest.mark.parametrize("dtype", ["float16", "complex128"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_of_rows_and_values(path, layout, dtype):
    arrange, mask = LAYOUTS[layout], random_mask(20)
    x, source = random_bits((3, 20, 8), dtype), random_bits((3, 24, 8), dtype, seed=1)
    check(path, "masked_select", arrange(x), mask, axis=1)
    check(path, "masked_scatter", x, mask, arrange(source), axis=1)
    check(path, "masked_scatter", x, mask[:, None], arrange(source))
    check(path, "masked_fill", x, mask, arrange(source[:, :20].copy()), axis=1)


@pytest.mark.parametrize("lead", [1, 7, 15])
def test_long_mask_that_starts_off_a_boundary(path, lead):
    check(path, "nonzero", random_mask(4 * CHUNK + lead)[lead:])


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_any_set_bit_of_a_mask_is_true(path, dtype):
    length = CHUNK + 100
    bit = np.arange(length) % (8 * np.dtype(dtype).itemsize)
    mask = (random_mask(length).astype(np.uint64) << bit.astype(np.uint64)).astype(dtype)
    check_mask_functions(path, random_bits(length), mask)


@pytest.mark.parametrize(
    ("x_shape", "mask_shape"),
    [
        ((5, 48), (48,)),
        ((48, 5), (48, 1)),
        ((40, 32), (40, 1)),
        ((3, 10, 6), (10, 1)),
        ((3, 4, 10), (3, 1, 10)),
        ((7, 1), (1, 9)),
        ((9,), (4, 9)),
        ((), (5, 3)),
        ((5, 3), ()),
        ((2, 3, 2, 3, 2, 3), (3, 1, 3, 1, 3)),
        ((2, CHUNK + 5), (CHUNK + 5,)),
    ],
)
def test_broadcasting(path, x_shape, mask_shape):
    x, mask = random_bits(x_shape), random_mask(mask_shape, 0.7)
    check_mask_functions(path, x, mask)
    check(path, "masked_select", x, mask, size=30, fill_value=-1, return_count=True)


def test_expanded_operands(path):
    x = np.broadcast_to(random_bits((1, 6, 5)), (4, 6, 5))
    mask = np.broadcast_to(random_mask((4, 6, 1)), (4, 6, 5))
    check_mask_functions(path, x, mask)
    check_mask_functions(path, x, mask, axis=0)
    check(path, "nonzero", mask)


@pytest.mark.parametrize(
    ("axis", "mask_ndim"),
    [(0, 1), (1, 1), (2, 1), (-1, 1), (-3, 2), (1, 2), (0, 3), (1, 0), (3, 0)],
)
def test_axis(path, axis, mask_ndim):
    x = random_bits((6, 11, 12))
    mask = random_mask(x.shape[axis:][:mask_ndim], 0.7)
    check_mask_functions(path, x, mask, axis)
    for size in (2, 70):
        check(path, "masked_select", x, mask, axis=axis, size=size, fill_value=3, return_count=True)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("size", [0, 1, 7, 8, 200, 2000])
def test_size_cuts_and_pads(path, size, dtype):
    x, mask = random_bits((100, 8), dtype), random_mask((100, 8))
    check(path, "masked_select", x, mask, size=size, fill_value=-2.5, return_count=True)
    check(path, "masked_select", x, mask[:, :1], size=size, fill_value=np.asarray(4, dtype))


@pytest.mark.parametrize("given", [0, 1, 13, 64])
def test_drop_keeps_x_beyond_the_source(path, given):
    x, mask = random_bits((100, 8)), random_mask((100, 8), 0.9)
    source = random_bits((given, 8), seed=1)
    check(path, "masked_scatter", x, mask, source, mode="drop")
    check(path, "masked_scatter", x, mask[:, :1], source[:, 0].copy(), mode="drop")
    check(path, "masked_scatter", x, mask[:, 0], source, axis=0, mode="drop")


def test_fill_broadcasts_all_three(path):
    x, value = random_bits((5, 1, 1)), random_bits((7,), seed=1)
    check(path, "masked_fill", x, random_mask((6, 1)), value)


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0), (2, 0, 4), (1, 1)])
@pytest.mark.parametrize("density", [0, 1])
def test_zero_dimensional_and_empty(path, shape, density):
    x, mask = random_bits(shape), random_mask(shape, density)
    check_mask_functions(path, x, mask)
    check_mask_functions(path, x, random_mask(shape[-1:], density))
    check_mask_functions(path, x, random_mask(shape[:1], density), axis=0)
    check(path, "masked_select", x, mask, size=2, fill_value=5, return_count=True)
    for size in (None, 2):
        check(path, "nonzero", mask, size=size, return_count=True)
        check(path, "nonzero", mask, size=size, as_tuple=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_nonzero_of_single_bits(path, dtype):
    """One set bit gives subnormals, -0.0 and the NaN of the formats that have no -0.0."""
    length, width = CHUNK + 300, dtype.itemsize
    bits = np.zeros((length, 8 * width), np.uint8)
    bits[np.arange(length), np.arange(length) % (8 * width)] = random_mask(length, 0.2)
    x = np.packbits(bits, axis=1, bitorder="little").view(dtype).ravel()
    check(path, "nonzero", x)


@pytest.mark.parametrize("as_tuple", [False, True])
@pytest.mark.parametrize("shape", [(300,), (20, 15), (5, 6, 7), (3, 1, 4, 5), (2, 3, 2, 3, 2)])
def test_nonzero_options(path, shape, as_tuple):
    x = random_mask(shape)
    check(path, "nonzero", x, as_tuple=as_tuple, return_count=True)
    for size, fill_value in [(3, None), (301, None), (301, -1), (301, tuple(range(len(shape))))]:
        check(path, "nonzero", x, size=size, fill_value=fill_value, as_tuple=as_tuple)


@pytest.mark.parametrize("layout", ["column-major", "channels-last"])
def test_result_keeps_a_dense_layout(path, layout):
    x, mask = LAYOUTS[layout](random_bits((2, 3, 4, 5))), random_mask((2, 3, 4, 5))
    assert run(path, maskops.masked_fill, x, mask, 0).strides == x.strides
    assert run(path, maskops.masked_scatter, x, mask, x.ravel()).strides == x.strides


def test_selection_is_row_major(path):
    x = LAYOUTS["column-major"](random_bits((4, 6, 5)))
    for axis in range(3):
        mask = random_mask(x.shape[axis], 0.9)
        assert run(path, maskops.masked_select, x, mask, axis=axis).flags.c_contiguous


def test_lists_and_host_arrays_as_operands(path):
    x = path.array(np.array([10, 20, 30, 40], np.int16))
    mask = [False, True, False, True]
    assert path.numpy(maskops.masked_select(x, mask)).tolist() == [20, 40]
    assert path.numpy(maskops.masked_select(x, np.array(mask)[::-1])).tolist() == [10, 30]
    assert path.numpy(maskops.masked_scatter(x, mask, [1, 2.0])).tolist() == [10, 1, 30, 2]
    assert path.numpy(maskops.masked_scatter(x, [0, 0, 7, 0], 5)).tolist() == [10, 20, 5, 40]
    assert path.numpy(maskops.masked_fill(x, True, np.arange(4, dtype="i2"))).tolist() == [
        0,
        1,
        2,
        3,
    ]
    assert path.numpy(maskops.masked_select(x[:0], [])).tolist() == []


def test_nonzero_of_complex_items_that_overlap(path):
    halves = np.where(random_mask(2 * CHUNK + 1, 0.2), 1.0, 0.0)
    check(path, "nonzero", np.ndarray(2 * CHUNK, complex, halves, strides=(8,)))
