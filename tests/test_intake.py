"""Each kind of operand, in each role, gives the clean array's result or an error with its fix."""

import array
import dataclasses
from collections import deque
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import maskops as mo
from maskops import Mask, at
from tests.checks import assert_same_bits, run
from tests.paths import ALL_PATHS, DLPACK_PATHS, Bare, on

V = np.array([10, 20, 30, 40], "f")
MASK, INDEX = np.array([False, True, False, True]), np.array([3, 0, 0, 1])
VALUES = np.array([2.0, 3, 4, 5])

ROLES = {
    "select's mask": (MASK, lambda v, m: mo.masked_select(v, m)),
    "fill's mask": (MASK, lambda v, m: mo.masked_fill(v, m, 0)),
    "Mask": (MASK, lambda v, m: mo.masked_select(v, Mask(m))),
    "bool key": (MASK, lambda v, m: at(v)[m].get()),
    "where": (MASK, lambda v, m: at(v)[:].add(1, where=m)),
    "key": (INDEX, lambda v, i: at(v)[i].get()),
    "indices": (INDEX, lambda v, i: mo.index_put(v, (i,), VALUES)),
    "index": (INDEX, lambda v, i: mo.index_fill(v, 0, i, 7)),
    "set": (VALUES, lambda v, values: at(v)[INDEX].set(values)),
    "multiply": (VALUES, lambda v, values: at(v)[INDEX].multiply(values)),
    "source": (VALUES, lambda v, values: mo.masked_scatter(v, MASK, values)),
    "value": (VALUES, lambda v, values: mo.masked_fill(v, MASK, values)),
    "rows in a list": (VALUES, lambda v, values: at(v)[None].set([values])),
}


class Tagged(np.ndarray):
    """A subclass that adds no meaning."""


class Metres(np.ndarray):
    def __array_ufunc__(self, *_, **__):
        return NotImplemented


class Seconds(np.ndarray):
    def __array_function__(self, *_):
        return NotImplemented


@dataclasses.dataclass
class Holder:
    _items: object

    def __array__(self, dtype=None, copy=None):
        if self._items is None:
            raise TypeError("no implicit copy")
        return self._items


def forwarding(items):
    return SimpleNamespace(__dlpack__=items.__dlpack__, __dlpack_device__=items.__dlpack_device__)


ACCEPTED = {
    "list": np.ndarray.tolist,
    "deque": lambda a: deque(a.tolist()),
    "memoryview": memoryview,
    "list of 0-d arrays": lambda a: [*map(np.asarray, a)],
    "Series": lambda a: pd.Series(a, index=[3, 2, 1, 0]),
    "nullable Series": lambda a: pd.Series(pd.array(a)),
    "Index": pd.Index,
    "Arrow": pa.array,
    "sliced Arrow": lambda a: pa.array(np.concatenate([a[:1], a]))[1:],
    "chunked Arrow": lambda a: pa.chunked_array([a[:1], a[1:]]),
    "__array__": Holder,
    "__array_interface__": lambda a: SimpleNamespace(__array_interface__=a.__array_interface__),
    "plain subclass": lambda a: a.view(Tagged),
    "DLPack": Bare,
    "DLPack on the instance": forwarding,
}
REFUSED = {
    "__array_ufunc__": (lambda a: a.view(Metres), "Metres.* units.* pass numpy.asarray"),
    "__array_function__": (lambda a: a.view(Seconds), "Seconds.* units.* pass numpy.asarray"),
    "units behind __array__": (lambda a: Holder(a.view(Metres)), "Metres.* units"),
    "units in a list": (lambda a: [n[...].view(Metres) for n in a[:, None]], "Metres.* units"),
    "units in a deque": (lambda a: deque(a[:, None].view(Metres)), "Metres.* units"),
    "masked": (np.ma.array, r"MaskedArray.* pass \.filled"),
    "missing in pandas": (lambda _: pd.Series([True, None] * 2, dtype="boolean"), "no missing"),
    "missing in Arrow": (lambda _: pa.array([True, None] * 2), "no missing"),
    "strings": (lambda _: pd.Series(list("abcd")), "Series, .* dtype .* pass an array of numbers"),
    "set": (lambda a: set(a.tolist()), "set, .* pass an array of numbers"),
    "generator": (lambda a: (item for item in a), "must be .* got generator"),
    "no conversion": (lambda _: Holder(None), "neither DLPack nor NumPy .* no implicit copy"),
}


@on(ALL_PATHS + DLPACK_PATHS[:1])
@pytest.mark.parametrize("role", ROLES)
def test_every_kind(path, role):
    clean, call = ROLES[role]
    expected = run(path, lambda v: call(v, clean), V)
    assert expected.tolist() != V.tolist()
    for kind, make in ACCEPTED.items():
        assert (
            run(path, lambda v, make=make: call(v, make(clean)), V).tolist() == expected.tolist()
        ), kind
    for make, message in REFUSED.values():
        with pytest.raises(TypeError, match=rf"^maskops\..*({message}|64-bit numbers)"):
            call(path.array(V), make(clean))


def test_array_like_is_never_one_scalar(path):
    def put(values):
        return run(path, lambda v: at(v)[[0, 1]].set(values), V).tolist()

    assert put(pd.Series([1.0, 2.0])) == put(array.array("h", [1, 2])) == [1, 2, 30, 40]
    with pytest.raises(ValueError, match=r"values of shape \(3,\) does not broadcast"):
        put(pd.Series([1.0, 2.0, 3.0]))
    with pytest.raises(ValueError, match="value must be a scalar"):
        mo.index_fill(path.array(V), 0, [0, 1], pd.Series([1.0, 2.0]))


def test_array_like_of_a_wider_dtype_is_taken_if_it_fits(path):
    x = path.array(np.zeros(2, "i1"))
    assert at(x)[:].set(pd.Series([1, 2])).tolist() == [1, 2]
    with pytest.raises(ValueError, match="300 does not fit int8"):
        at(x)[:].set(pd.Series([1, 300]))


@pytest.mark.parametrize("make", [pd.Series, pa.array, deque])
def test_array_like_is_a_mask_but_no_x(make):
    assert np.from_dlpack(mo.nonzero(make(MASK))).tolist() == [[1], [3]]
    with pytest.raises(TypeError, match=r"x is a .* pass numpy\.asarray"):
        mo.masked_select(make(MASK), MASK)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_memmap_and_matrix_are_arrays(tmp_path):
    mapped = np.memmap(tmp_path / "items", "f", "w+", shape=4)
    mapped[:] = V
    for x in (mapped, np.matrix(V)):
        assert mo.masked_select(x, MASK).tolist() == [20, 40]
    with pytest.raises(TypeError, match=r"x is a .*Metres"):
        mo.masked_fill(V.view(Metres), MASK, 3)


@on(ALL_PATHS + DLPACK_PATHS)
def test_a_0d_array_serves_as_an_integer(path):
    two, zero, three = (np.array(n, "i4") for n in (2, 0, 3))
    sized = run(path, lambda v, m: mo.masked_select(v, m, size=Mask(m).count), V, MASK)
    assert sized.tolist() == [20, 40]
    assert run(path, lambda v, k: at(v)[:k].get(), V, two).tolist() == [10, 20]
    assert run(path, lambda v, *ends: at(v)[[*ends]].get(), V, three, zero).tolist() == [40, 10]
    assert run(path, mo.masked_fill, V, MASK, two).tolist() == [10, 2, 30, 2]
    with pytest.raises(TypeError, match=r"size must be an integer, got an array .* float32"):
        run(path, mo.nonzero, V, size=np.array(2, "f"))


TIME_PATHS = [path for path in ALL_PATHS if "torch" not in path.id]


@on(TIME_PATHS)
@pytest.mark.parametrize("dtype", ["datetime64[s]", "timedelta64[ns]"])
def test_times_are_moved(path, dtype):
    x = np.array([5, "NaT", 7, 8], dtype)
    assert_same_bits(run(path, mo.masked_select, x, MASK, size=3), np.array(["NaT", 8, 0], dtype))
    assert_same_bits(run(path, mo.masked_scatter, x, MASK, x[2:]), x[[0, 2, 2, 3]])
    assert_same_bits(run(path, lambda x, i: at(x)[i].get(), x, INDEX), x[INDEX])
    assert_same_bits(run(path, lambda x, i: at(x)[i].set(x), x, INDEX), x[[2, 3, 2, 0]])
    for value in (x[0], x[1], [*x[::-1]]):
        assert_same_bits(run(path, mo.masked_fill, x, MASK, value), np.where(MASK, value, x))


@on(TIME_PATHS)
def test_times_keep_their_unit(path):
    x = np.zeros(2, "datetime64[s]")
    assert run(path, mo.masked_fill, x, True, np.datetime64(1, "m")).view("i8").tolist() == [60, 60]
    for call, error, message in [
        (lambda x: mo.masked_fill(x, True, np.ones(2, "M8[m]")), TypeError, r"64\[m\].* cast it"),
        (lambda x: mo.masked_fill(x, True, np.datetime64(1, "ms")), ValueError, "does not fit"),
        (lambda x: mo.masked_fill(x, True, 5), TypeError, "must be a numpy.datetime64"),
        (lambda x: mo.masked_fill(x.view("i8"), True, np.timedelta64(1, "s")), TypeError, "number"),
        (lambda x: at(x)[0].add(x[1]), TypeError, "only extremes"),
    ]:
        with pytest.raises(error, match=message):
            run(path, call, x)
