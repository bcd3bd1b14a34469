"""Run a function on a path, and hold it to the rules that every function keeps."""

from functools import partial

import numpy as np
import pytest

import maskops
from tests import index_reference, reference


def map_arrays(function, value, is_array=lambda value: isinstance(value, np.ndarray)):
    if is_array(value):
        return function(value)
    if isinstance(value, dict):
        return {key: map_arrays(function, item, is_array) for key, item in value.items()}
    if isinstance(value, tuple | list):
        make = getattr(type(value), "_make", type(value))
        return make(map_arrays(function, item, is_array) for item in value)
    return value


def assert_same_bits(got, expected):
    if expected is None:
        assert got is None
        return
    if isinstance(expected, tuple | list | dict):
        assert type(got) is type(expected)
        assert len(got) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same_bits(got[key], expected[key])
        return
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if got.tobytes() != expected.tobytes():
        bits = (np.frombuffer(a.tobytes(), np.uint8).reshape(a.size, -1) for a in (got, expected))
        wrong = np.flatnonzero(np.not_equal(*bits).any(axis=1))
        shown = wrong[:6]
        pytest.fail(
            f"{len(wrong)} of {got.size} items differ, first at {shown}: "
            f"{got.ravel()[shown]} for {expected.ravel()[shown]}"
        )


def fetch(to_numpy, results):
    return map_arrays(to_numpy, results, lambda value: hasattr(value, "shape"))


def call_under_jit(function, arrays, /, *arguments, **options):
    """Call a jitted function whose arguments are the `arrays` among these. The rest is constant."""

    def of_arrays(traced):
        by_id = dict(zip(map(id, arrays), traced, strict=True))
        given, named = map_arrays(
            lambda x: by_id[id(x)], (arguments, options), lambda x: id(x) in by_id
        )
        return function(*given, **named)

    return maskops.jit(of_arrays)(arrays)


def run(path, function, *arguments, **options):
    """Call with each NumPy argument moved to `path`, and return the results as NumPy arrays.

    Checks the results' framework, that they are fresh memory, and that no input changed.
    """
    inputs = []

    def move(host):
        if not path.has_dtype(host.dtype):
            pytest.skip(f"{path.name} has no {host.dtype}")
        inputs.append((path.array(host), host))
        return inputs[-1][0]

    def fetch_fresh(result):
        host = path.numpy(result)
        assert host.size == 0 or all(path.address(result) != path.address(a) for a, _ in inputs)
        return host

    arguments, options = map_arrays(move, (arguments, options))
    if getattr(path, "is_jitted", False):
        function = partial(call_under_jit, function, [array for array, _ in inputs])
    try:
        result = function(*arguments, **options)
    finally:
        for array, host in inputs:
            assert_same_bits(path.numpy(array), host)
    return fetch(fetch_fresh, result)


def check(path, name, *arguments, **options):
    """Compare the function `name` with the reference, bit for bit."""
    got = run(path, getattr(maskops, name), *arguments, **options)
    assert_same_bits(got, getattr(reference, name)(*arguments, **options))


def check_mask_functions(path, x, mask, axis=None):
    """Select, scatter and fill with one array and mask."""
    selected = reference.masked_select(x, mask, axis=axis)
    check(path, "masked_select", x, mask, axis=axis)
    check(path, "masked_scatter", x, mask, np.flip(selected).copy(), axis=axis)
    check(path, "masked_fill", x, mask, 1, axis=axis)


def at(method):
    """`at(x)[key].method` as a plain function."""
    return lambda x, key, *values, **options: getattr(maskops.at(x)[key], method)(
        *values, **options
    )


def check_get(path, x, key, **options):
    assert_same_bits(
        run(path, at("get"), x, key, **options), index_reference.get(x, key, **options)
    )


def check_update(path, operation, x, key, values, **options):
    got = run(path, at(operation), x, key, values, **options)
    expected = index_reference.update(operation, x, key, values, **options)
    if operation != "set":
        got, expected = map(index_reference.with_plain_nan, (got, expected))
    assert_same_bits(got, expected)
