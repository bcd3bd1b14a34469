"""Keys, modes and options of the index functions."""

import numpy as np
import pytest
from numpy import s_

import maskops
from tests import index_reference
from tests.checks import assert_same_bits, at, check_get, check_update, run
from tests.data import LAYOUTS, WIDTHS, exact_operands, random_bits, random_indices, random_mask

A = np.array
SHAPE = (4, 5, 6)
I, J = A([3, 0, 3]), A([[1], [-1]])  # noqa: E741
M0, M12 = A([True, False, True, True]), random_mask((5, 6))

# fmt: off
KEYS = [
    (), s_[...], s_[1], s_[1, 2, -3], s_[::-1, 1:4, ::2], s_[None, 1, ..., None, 5:0:-2], s_[2:2],
    s_[I], s_[:, I], s_[..., I], s_[I, J], s_[I, :, I], s_[:, J, I], s_[1, :, I], s_[:, 1, I],
    s_[::-2, I, 1:], s_[:, I, None, I], s_[:, I, ..., I], s_[A(2)], s_[I[:0]], s_[[0, 1], :, [3, 0]],
    s_[M0], s_[:, M12], s_[random_mask(SHAPE)], s_[M0, ::-2], s_[M0, :, 2], s_[1:, M12[:, 0], None],
    s_[2, :, M12[0]], s_[M0, I], s_[M0, :, J], s_[True], s_[:, False], s_[I, True], s_[M0 & False],
]
# fmt: on


@pytest.mark.parametrize("key", KEYS, ids=lambda key: " ".join(repr(key).split())[:40])
def test_keys(path, key):
    x = exact_operands(SHAPE, "float32", "add")
    check_get(path, x, key)
    values = exact_operands(index_reference.indexed_shape(SHAPE, key), "float32", "add", seed=1)
    where = random_mask(values.shape)
    check_get(path, x, key, where=where, fill_value=9)
    for operation in ("set", "add"):
        check_update(path, operation, x, key, values)
        check_update(path, operation, x, key, 7)
    check_update(path, "set", x, key, values, where=where)
    check_update(path, "add", x, key, values, where=where, deterministic=True)


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
@pytest.mark.parametrize(
    "layout", ["row-major", "column-major", "cropped", "reversed", "straddling"]
)
def test_layouts(path, layout, dtype):
    arrange, rows = LAYOUTS[layout], random_indices((3, 7), 30)
    x, values = (
        arrange(random_bits((30, 16), dtype)),
        arrange(random_bits((3, 7, 16), dtype, seed=1)),
    )
    check_get(path, x, arrange(rows))
    check_update(path, "set", x, arrange(rows), values)
    check_update(path, "set", x, s_[:, A([1, 9, 1])], 3)


@pytest.mark.parametrize("dtype", [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)])
@pytest.mark.parametrize("mode", ["drop", "clip"])
def test_index_dtypes_and_wild_indices(path, dtype, mode):
    if dtype == "u1" and "torch" in path.name:
        pytest.skip("torch's uint8 is refused")
    limits = np.iinfo(dtype)
    wild = [0, 5, 127, 199, 200, -1, -128, -200, -201, 2**32 + 1, -(2**32), limits.min, limits.max]
    index = A([i for i in wild if limits.min <= i <= limits.max], dtype)
    x, values = random_bits(200), random_bits(len(index), seed=1)
    for wrap in (True, False):
        check_get(path, x, index, mode=mode, wrap_negative_indices=wrap, fill_value=-1)
        check_update(path, "set", x, index, values, mode=mode, wrap_negative_indices=wrap)


@pytest.mark.parametrize("mode", ["drop", "clip"])
@pytest.mark.parametrize("stray", [4, -5, 2**62])
def test_stray_integer(path, stray, mode):
    x = random_bits(SHAPE)
    for key in (s_[stray], s_[stray, I], s_[stray, M12]):
        check_get(path, x, key, mode=mode)
        lone_mask = mode == "clip" and type(key) is tuple and key[-1] is M12
        values = random_bits(() if lone_mask else index_reference.indexed_shape(SHAPE, key), seed=1)
        check_update(path, "set", x, key, values, mode=mode)
        check_update(path, "max", x, key, values, mode=mode)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (s_[A([0, 4, 9])], "index 4 is out of range for axis 0 of size 4"),
        (s_[A([2**32 + 1])], "index 4294967297 is out of range for axis 0 of size 4"),
        (s_[I, A([0, -6, 0])], "index -6 is out of range for axis 1 of size 5"),
        (s_[..., A([[0], [6]], "i2")], "index 6 is out of range for axis 2 of size 6"),
        (s_[:, 2**70], f"index {2**70} is out of range for axis 1 of size 5"),
        (s_[A([7, 7]), :0], "index 7 is out of range for axis 0 of size 4"),
    ],
)
@pytest.mark.parametrize("method", ["get", "set", "add", "multiply"])
def test_out_of_range_raises_and_the_next_call_works(path, method, key, message):
    x, values = random_bits(SHAPE), () if method == "get" else (1,)
    with pytest.raises(IndexError, match=rf"^maskops\.at\[...\]\.{method}: {message}$"):
        run(path, at(method), x, key, *values)
    check_get(path, x, I)


def test_switched_off_index_is_not_checked(path):
    x, index = random_bits((4, 2)), A([1, 99, 3])
    check_get(path, x, index, where=(index < 4)[:, None])
    check_update(path, "set", x, index, 1, where=(index < 4)[:, None])
    check_update(path, "set", x, 99, 1, where=A(False))
    with pytest.raises(IndexError, match="index 99"):
        run(path, at("set"), x, index, 1, where=A([False, True]))
    with pytest.raises(IndexError, match="index 99"):
        run(path, at("get"), x, 99, where=A(True))


def test_negative_index_without_wrapping(path):
    with pytest.raises(IndexError, match="index -1 is out of range"):
        run(path, maskops.index_fill, random_bits(4), 0, A([-1]), 0, wrap_negative_indices=False)


@pytest.mark.parametrize("key", [s_[M0], s_[M0, 1:]], ids=["whole", "sliced"])
@pytest.mark.parametrize("given", [0, 2, 5])
def test_bool_key_with_the_wrong_count(path, key, given):
    x = random_bits((4, 3))
    values = random_bits((given, *x[key].shape[1:]), seed=1)
    with pytest.raises(ValueError, match=f"3 needed, {given} given"):
        run(path, at("set"), x, key, values)
    expected = np.concatenate([values, x[key][given:]])[:3]
    assert_same_bits(run(path, at("set"), x, key, values, mode="drop")[key], expected)


def test_index_put_and_index_fill(path):
    x, values = exact_operands(SHAPE, "int32", "add"), exact_operands((4, 3, 6), "int32", "add")
    for accumulate, operation in enumerate(["set", "add"]):
        got = run(path, maskops.index_put, x, [None, I], values, accumulate)
        assert_same_bits(got, index_reference.update(operation, x, s_[:, I], values))
    assert_same_bits(
        run(path, maskops.index_put, x, M0, 1), index_reference.update("set", x, M0, 1)
    )
    for index in (I, A(-2), 1, [], [1, 1]):
        got = run(path, maskops.index_fill, x, -2, index, 5)
        assert_same_bits(got, index_reference.update("set", x, s_[:, A(index, int)], 5))


def test_zero_dimensional_and_empty(path):
    check_get(path, A(2.0), ())
    check_update(path, "add", A(2.0), s_[None], A([3.0]))
    empty = np.zeros((0, 3))
    check_get(path, empty, I, mode="drop", fill_value=1)
    check_update(path, "add", empty, I, 1, mode="drop")
    check_update(path, "set", empty, s_[:, A([1, 1])], np.zeros((0, 2)))
    with pytest.raises(IndexError, match="axis 0 has size 0"):
        run(path, at("get"), empty, I, mode="clip")
    with pytest.raises(IndexError, match="index 3 is out of range for axis 0 of size 0"):
        run(path, at("set"), empty, I, 1)


X = random_bits(SHAPE)
# fmt: off
REFUSED = [
    (at("get"), (X, s_[0, 0, 0, 0]), IndexError, "the key indexes 4 axes, but x has 3"),
    (at("get"), (X, s_[..., 0, ...]), IndexError, "2 ellipses"),
    (at("get"), (X, s_[:, M0]), IndexError, r"bool index has shape \(4,\), but .* \(5,\) from axis 1"),
    (at("get"), (X, s_[I, I[:2]]), IndexError, r"index 0 of shape \(3,\) and index 1 of shape \(2,\)"),
    (at("get"), (X, A([1.0])), TypeError, "index has dtype float64"),
    (at("get"), (X, 1.0), TypeError, "got float"),
    (at("get"), (X, s_[::0]), ValueError, "step must not be zero"),
    (at("get"), (X, s_[0.5:]), TypeError, "slice's bound must be an integer"),
    (at("set"), (X, I, X), ValueError, r"values of shape \(4, 5, 6\) .* shape \(3, 5, 6\)"),
    (at("set"), (X, M0, X[0, :2]), ValueError, r"shape \(count, 5, 6\)"),
    (at("set"), (X, I, np.zeros(6, "F")), TypeError, "values has dtype complex64"),
    (at("min"), (np.zeros(4, "c8"), I, 0), TypeError, "has no order"),
    (maskops.index_put, (X, [0, 1], 0), TypeError, "index_put: indices is a list of bare numbers"),
    (maskops.index_put, (X, (s_[:],), 0), TypeError, "got slice"),
    (maskops.index_fill, (X, 0, J, 0), ValueError, r"index_fill: index must be 0-d or 1-D, got shape \(2, 1\)"),
    (maskops.index_fill, (X, 0, M0, 0), TypeError, "got dtype bool"),
    (maskops.index_fill, (X, 3, I, 0), ValueError, "axis 3 is out of range"),
    (maskops.index_fill, (X, 0, I, X[0]), ValueError, "value must be a scalar"),
]
# fmt: on


@pytest.mark.parametrize(("function", "arguments", "error", "message"), REFUSED)
def test_refused(path, function, arguments, error, message):
    with pytest.raises(error, match=message):
        run(path, function, *arguments)


def test_any_object_with_index_is_an_integer(path):
    class Two:
        def __index__(self):
            return 2

    assert run(path, at("get"), np.arange(4), Two()) == 2


def test_index_fill_of_a_0d_array(path):
    assert run(path, maskops.index_fill, np.array(3), 0, np.array([0]), 7) == 7
    with pytest.raises(IndexError, match="index 1 is out of range"):
        run(path, maskops.index_fill, np.array(3), 0, 1, 7)


def test_clip_does_not_stretch_values_over_a_bool_key(path):
    with pytest.raises(ValueError, match='got "clip", which is for integer indices'):
        run(path, at("set"), np.arange(3), np.ones(3, bool), np.arange(2), mode="clip")
