"""`jax.ds` in the keys of `at`."""

import numpy as np
import pytest

from maskops import at

jax = pytest.importorskip("jax")
X = np.arange(4 * 5 * 6 * 7, dtype="f").reshape(4, 5, 6, 7)


@pytest.mark.parametrize("seed", range(60))
def test_it_is_a_slice_wherever_it_stands(seed):
    draw = np.random.default_rng(seed)
    others = [1, -1, slice(None), slice(3, 0, -2), np.array([2, 0]), np.array([[1], [3], [0]])]
    key = [others[n] if n < 6 else "ds" for n in draw.integers(8, size=draw.integers(1, 5))]
    key[draw.integers(len(key))] = "ds"
    for extra in [None, ...][: seed % 3 if len(key) < 4 else seed % 2]:
        key.insert(draw.integers(len(key) + 1), extra)

    def with_(window):
        return tuple(window if type(part) is str else part for part in key)

    def both(x, start):
        selection = at(x)[with_(jax.ds(start, 2, 2))]
        return selection.get(mode="drop"), selection.add(selection.get(mode="drop"), mode="drop")

    plain, doubled = with_(slice(1, 4, 2)), X.copy()
    np.add.at(doubled, plain, X[plain])
    for got in (jax.jit(both)(X, 1), both(X, 1), both(jax.numpy.array(X), jax.numpy.uint8(1))):
        np.testing.assert_array_equal(got[0], X[plain], strict=True)
        np.testing.assert_array_equal(got[1], doubled)


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(
    ("start", "mode", "expected"),
    [
        (-3, "raise", [7, 8, 9]),
        (8, "raise", None),
        (-1, "raise", None),
        (-11, "raise", None),
        (8, "clip", [7, 8, 9]),
        (-12, "clip", [0, 1, 2]),
        (8, "drop", [-1, -1, -1]),
        (-11, "drop", [-1, -1, -1]),
        (8, "wrap", [8, 9, 0]),
        (-11, "wrap", [9, 0, 1]),
    ],
)
def test_a_window_that_does_not_fit(start, mode, expected, is_traced):
    def read(start):
        return at(jax.numpy.arange(10))[jax.ds(start, 3)].get(mode=mode, fill_value=-1)

    read = jax.jit(read) if is_traced else read
    if expected:
        assert read(start).tolist() == expected
    else:
        with pytest.raises((IndexError, jax.errors.JaxRuntimeError), match="out of range"):
            read(start).block_until_ready()


@pytest.mark.parametrize(
    "key",
    [
        lambda ds: (slice(None), np.array([0, 1]), ..., np.array([1, 1]), ds),
        lambda ds: (np.array([0, 1]), ..., ds, np.array([1, 1])),
        lambda ds: ((0, 1), ds),
        lambda ds: ([], ds),
        lambda ds: (None, 1, None, ds),
    ],
)
def test_awkward_keys(key):
    def read(start):
        return at(X)[key(jax.ds(start, 2))].get(mode="drop")

    for got in (read(1), jax.jit(read)(1)):
        np.testing.assert_array_equal(got, X[key(slice(1, 3))], strict=True)


def test_leaves_need_match_only_on_its_axis():
    read = jax.jit(lambda tree, start: at(tree)[..., jax.ds(start, 2)].get(mode="wrap"))
    whole, part = read([X, X[0, :2]], 2**31 - 2)
    assert (whole == X[..., :2]).all()
    assert (part == X[0, :2, :, :2]).all()


def test_each_example_of_a_tree_has_its_own_start():
    def write(tree, start):
        return at(tree)[jax.ds(start, 2)].set(9, mode="clip")

    got = jax.vmap(write)(
        {"a": np.zeros((2, 4), "i"), "b": np.zeros((2, 4, 1), "f")}, np.array([0, 5])
    )
    assert got["a"].tolist() == got["b"][..., 0].tolist() == [[9, 9, 0, 0], [0, 0, 9, 9]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, i: at(x)[jax.ds(0, i)].get(), TypeError, "make it static"),
        (lambda x, i: at(x)[jax.ds(i / 2, 1)].get(), TypeError, "one integer"),
        (lambda x, i: at(x)[x[:, 0, 0, 0] > 0, jax.ds(i, 1)].get(), TypeError, "nonzero"),
        (lambda x, i: at([x, x[1:]])[jax.ds(i, 1)].get(), ValueError, "must match"),
        (lambda x, i: at(x)[0, 0, 0, 0, jax.ds(i, 1)].get(), IndexError, "too many"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        jax.jit(call)(X, 1)
