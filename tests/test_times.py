"""The extremes of datetime64 and timedelta64."""

import numpy as np
import pytest

import maskops
from tests import checks
from tests.checks import assert_same_bits, run
from tests.data import random_bits, random_indices, random_mask
from tests.test_segments import FORMS, segments

NAT, LATEST = -(2**63), 2**63 - 1


def times(shape, dtype, seed=0):
    ticks = random_bits(shape, "i8", seed)
    special = np.random.default_rng(seed).choice([NAT, NAT + 1, NAT + 1, LATEST, LATEST], shape)
    return np.where(random_mask(shape, 0.05, seed), special, ticks).view(dtype)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", ["private", "atomics, dense", "sorted, dense"])
@pytest.mark.parametrize(("dtype", "row"), [("M8[s]", ()), ("m8[ns]", (8,))])
def test_by_segment(path, force, dtype, row, method, form):
    force(method)
    x, given = times((600, *row), dtype), segments(form, 600, 12, "uniform")
    ids = given["ids"] if form == "ids" else np.arange(12).repeat(np.diff(given["offsets"]))
    ops = ("min", "max", "argmin", "argmax", "count")
    *extremes, counts = run(path, maskops.segment_reduce, x, ops, **given)
    for op, got in zip(ops, extremes, strict=False):
        members = [np.flatnonzero(ids == segment) for segment in range(12)]
        found = [getattr(np, op)(x[own], 0) for own in members]
        found = [own[i] for own, i in zip(members, found, strict=True)] if "arg" in op else found
        assert_same_bits(got, np.array(found))
    assert counts.reshape(12, -1)[:, 0].tolist() == np.bincount(ids).tolist()


@pytest.mark.parametrize("form", FORMS)
def test_empty_segments(path, form):
    x, given = times(0, "M8[D]"), segments(form, 0, 1, "uniform")
    got = run(path, maskops.segment_reduce, x, ("min", "max"), **given)
    assert [extreme.view("i8").item() for extreme in got] == [LATEST, NAT + 1]
    filled = run(
        path, maskops.segment_reduce, x, "max", fill_value=np.datetime64("NaT", "D"), **given
    )
    assert np.isnat(filled).all()


@pytest.mark.parametrize("method", ["private", "atomics, hashed", "atomics, ranked", "sorted"])
@pytest.mark.parametrize(("op", "ufunc"), [("min", np.minimum), ("max", np.maximum)])
def test_by_a_key(path, force, op, ufunc, method):
    force(method)
    x, values, index = times(300, "M8[ms]"), times(400, "M8[ms]", 1), random_indices(400, 300)
    ufunc.at(expected := x.copy(), index, values)
    assert_same_bits(run(path, checks.at(op), x, index, values), expected)
    assert_same_bits(run(path, checks.at(op), x, ..., values[:300]), ufunc(x, values[:300]))


@pytest.mark.parametrize("op", ["sum", "mean", "prod"])
def test_other_ops_are_refused(path, op):
    with pytest.raises(TypeError, match="only extremes; view it as int64"):
        run(path, maskops.segment_reduce, times(2, "m8[s]"), op, offsets=[0, 2])


@pytest.mark.parametrize("op", ["min", "max", "argmin", "argmax", "count"])
def test_on_dask(op):
    lazy = pytest.importorskip("dask.array").from_array(x := times(200, "M8[s]"), 45)
    given = segments("ids", 200, 40, "power law")
    expected = maskops.segment_reduce(x, op, **given)
    assert_same_bits(maskops.segment_reduce(lazy, op, **given).compute(), expected)
