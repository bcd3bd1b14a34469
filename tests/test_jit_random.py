"""Random functions under `jit`, against the same functions without it."""

import os
import random
import warnings
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import maskops
from tests import functions
from tests.checks import assert_same_bits, run
from tests.index_reference import with_plain_nan
from tests.paths import JIT_PATHS, NumPyPath, TorchPath, on

pytestmark = on(JIT_PATHS)

REFUSALS = (TypeError, ValueError, IndexError, RuntimeError, OverflowError)


def plainly(function, *arguments):
    """Call a function as NumPy or torch would on a CPU."""
    with mock.patch.dict(os.environ, TRITON_INTERPRET="0"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*arguments)
        except REFUSALS as error:
            return error


def assert_close(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    limits = ml_dtypes.finfo(got.dtype)
    # Both sides may be 4 ulp off. NumPy adds narrow floats along an axis in their own dtype.
    slack = {"rtol": 8 * float(limits.eps), "atol": 8 * float(limits.smallest_subnormal)}
    np.testing.assert_allclose(got.astype("d"), expected.astype("d"), **slack)


def check(path, seed, lengths):
    is_torch = isinstance(path, TorchPath)
    xp, host = (pytest.importorskip("torch"), TorchPath("cpu")) if is_torch else (np, NumPyPath())
    inputs, steps, results, inexact = plainly(functions.random_function, seed, xp, host.array)
    jitted = maskops.jit(functions.function_of(steps, results, xp))
    for length in lengths:
        given = inputs.of_length(length)
        on_host = [host.array(x) if hasattr(x, "shape") else x for x in given]
        expected = plainly(functions.function_of(steps, results, xp), *on_host)
        function = jitted
        if isinstance(expected, Exception):  # perhaps from a step that no result needs
            live = functions.without_dead_steps(steps, results, len(given))
            expected = plainly(functions.function_of(live, results, xp), *on_host)
            function = maskops.jit(functions.function_of(live, results, xp))
        if length == 0 and isinstance(expected, IndexError):
            continue  # every gather fails, and `jit` drops one of which only the shape is read
        try:
            if isinstance(expected, Exception):
                with pytest.raises(REFUSALS) as raised:
                    run(path, function, *given)
                assert (
                    is_torch
                    or raised.type is type(expected)
                    or raised.type in type(expected).__mro__
                )
                continue
            for number, got, want in zip(
                results, run(path, function, *given), expected, strict=True
            ):
                if number in inexact:
                    assert_close(got, host.numpy(want))
                else:
                    assert_same_bits(with_plain_nan(got), with_plain_nan(host.numpy(want)))
        except BaseException as error:
            if "a bool index has shape (0," in str(error) and not is_torch:
                continue  # NumPy lets an empty mask index any length, and `at` does not
            listed = (f"{n} = {s.text} {s.operands}" for n, s in enumerate(steps, len(given)))
            kinds = [(str(x.dtype), x.shape) if hasattr(x, "shape") else x for x in given]
            error.add_note("\n".join([f"seed {seed}, {kinds}", *listed, f"gives {results}"]))
            raise


@pytest.mark.parametrize("first", range(30))
def test_random_functions(path, first, request):
    """A GPU compiles for seconds for each function, so it takes fewer, and longer inputs too."""
    count = (1 if path.on_gpu else 4) * (10 if request.config.getoption("long") else 1)
    for seed in range(first, 30 * count, 30):
        draw = random.Random(seed)
        check(
            path, seed, [23, draw.choice([0, 1, 2, 64]), *[draw.randint(2000, 9000)] * path.on_gpu]
        )
