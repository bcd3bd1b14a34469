"""Bad input gets a clear error that names the function, and the next call works."""

import numpy as np
import pytest

import maskops
from tests.checks import check, run
from tests.data import random_bits, random_mask
from tests.paths import GPU_PATHS, on

X, MASK = random_bits((2, 3)), np.array([[True, False, True]] * 2)
ROW = MASK[0]

# fmt: off
REFUSED = [
    ("masked_select", (X, MASK.T), {}, ValueError, r"x of shape \(2, 3\) and mask of shape \(3, 2\)"),
    ("masked_select", (X, X), {}, TypeError, "mask has dtype float32; expected bool or an integer"),
    ("masked_select", (X, [0.5, 1, 0]), {}, TypeError, "mask has dtype float64"),
    ("masked_select", (X, None), {}, TypeError, "mask must be an array .* NoneType"),
    ("masked_select", (X, [[1], [1, 0]]), {}, ValueError, "mask is not a rectangular list"),
    ("masked_select", (3, MASK), {}, TypeError, "x must be an array, got int"),
    ("masked_select", (X, ROW), {"axis": 0}, ValueError, r"mask has shape \(3,\), but .* \(2,\)"),
    ("masked_select", (X, MASK), {"axis": 1}, ValueError, r"mask has shape \(2, 3\)"),
    ("masked_select", (X, ROW), {"axis": -3}, ValueError, "axis -3 is out of range"),
    ("masked_select", (X, ROW), {"axis": 1.0}, TypeError, "axis must be an integer, got float"),
    ("masked_select", (X, MASK), {"size": -1}, ValueError, "size must not be negative, got -1"),
    ("masked_select", (X, MASK), {"size": True}, TypeError, "size must be an integer, got bool"),
    ("masked_select", (X, MASK), {"size": 2**70}, ValueError, "size must be at most"),
    ("masked_select", (X, MASK), {"size": 2, "fill_value": X}, ValueError, "fill_value must be a scalar"),
    ("masked_select", (X, MASK), {"size": 2, "fill_value": 1e39}, ValueError, "fill_value 1e.39 does not fit"),
    ("masked_scatter", (X, ROW, X[0]), {}, ValueError, "source .* 4 needed, 3 given"),
    ("masked_scatter", (X, ROW, X[0, :0]), {}, ValueError, "4 needed, 0 given"),
    ("masked_scatter", (X, ROW, X[:, :1]), {"axis": 1}, ValueError, "2 needed, 1 given"),
    ("masked_scatter", (X, ROW, X[:1]), {"axis": 1}, ValueError, r"source has shape \(1, 3\); expected \(2, count\)"),
    ("masked_scatter", (X, MASK, np.zeros(6, "F")), {}, TypeError, r"source has dtype complex64, .* x's float32; .*astype\(float32\)"),
    ("masked_scatter", (X, MASK, X), {"mode": "clip"}, ValueError, "mode must be 'raise' or 'drop', got 'clip'"),
    ("masked_fill", (X, MASK, X.T), {}, ValueError, r"value of shape \(3, 2\) do not broadcast"),
    ("masked_fill", (X[0], ROW, X), {"axis": 0}, ValueError, r"value of shape \(2, 3\) does not broadcast"),
    ("masked_fill", (X, MASK, "1"), {}, TypeError, "value must be a number .* got str"),
    ("masked_fill", (X, MASK, None), {}, TypeError, "value must be a number .* got NoneType"),
    ("masked_fill", (X.view("i4"), MASK, np.zeros(3, "i8")), {}, TypeError, "value has dtype int64, .* x's int32"),
    ("masked_fill", (X, MASK[:, 0], 0), {}, ValueError, "do not broadcast; .* pass axis=0"),
    ("masked_select", (X, MASK[:, 0]), {}, ValueError, "do not broadcast; .* pass axis=0"),
    ("masked_scatter", (X, MASK[:, 0], X), {}, ValueError, "do not broadcast; .* pass axis=0"),
    ("masked_select", (X, ROW), {"dim": 1}, TypeError, "'dim'; it is called axis here"),
    ("masked_scatter", (X, ROW, X), {"dim": 1}, TypeError, "'dim'; it is called axis here"),
    ("masked_fill", (X, ROW, 0), {"out": 1}, TypeError, "unexpected keyword argument 'out'$"),
    ("nonzero", (X,), {"size": 2, "fill_value": (1, 2, 3)}, ValueError, "fill_value has 3 items"),
    ("nonzero", (X,), {"size": 2, "fill_value": 0.5}, ValueError, "fill_value 0.5 does not fit int"),
]
# fmt: on


@pytest.mark.parametrize(("name", "arguments", "options", "error", "message"), REFUSED)
def test_refused(path, name, arguments, options, error, message):
    with pytest.raises(error, match=rf"^maskops\.{name}: .*{message}"):
        run(path, getattr(maskops, name), *arguments, **options)
    check(path, "masked_select", random_bits(9), random_mask(9))


@pytest.mark.parametrize("dtype", ["U1", "O", ">f4", "datetime64[s]", np.longdouble])
def test_unsupported_dtype(dtype):
    with pytest.raises(TypeError, match="x has dtype"):
        maskops.nonzero(np.zeros(3, dtype))


def test_masked_array_is_refused():
    with pytest.raises(TypeError, match="x is a MaskedArray"):
        maskops.nonzero(np.ma.array([1, 2], mask=[0, 1]))


@on(GPU_PATHS)
def test_gpu_operand_for_a_host_array(path):
    with pytest.raises(ValueError, match="mask is on cuda:0, but x is on cpu"):
        maskops.masked_fill(X, path.array(MASK), 0)


@on(GPU_PATHS)
def test_gpu_scalar_that_might_not_fit(path):
    with pytest.raises(TypeError, match=r"value has dtype float64, .* x's int32"):
        run(path, maskops.masked_fill, X.view("i4"), MASK, np.array(1.0))
