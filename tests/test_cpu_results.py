"""On the CPU, a result is written straight into the framework's memory, which may be x's own."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy import s_

import maskops
from maskops import at
from tests import guards
from tests.checks import assert_same_bits
from tests.data import random_bits, random_indices, random_mask
from tests.test_cpu_path import KEYS, REDUCTIONS, draw, second_call

ROWS = 512
X = random_bits((ROWS, 1024))
OPERANDS = X, random_mask(ROWS), random_indices(ROWS, ROWS).astype(np.int32) - 9
CALLS = {
    "select": lambda x, m, i: maskops.masked_select(x, m, axis=0),
    "scatter": lambda x, m, i: maskops.masked_scatter(x, m, x, axis=0),
    "fill": lambda x, m, i: maskops.masked_fill(x, m, x, axis=0),
    "get": lambda x, m, i: at(x)[i].get(),
    "get, clip": lambda x, m, i: at(x)[i].get(mode="clip"),
    "get, slice": lambda x, m, i: at(x)[::2].get(),
    "set": lambda x, m, i: at(x)[i].set(3),
    "set, slice": lambda x, m, i: at(x)[1:].set(3),
    "put flat": lambda x, m, i: maskops.put_along_axis(x, i, 3, None),
    "repeat": lambda x, m, i: maskops.repeat(x, 2, 0),
}


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


@pytest.mark.parametrize("name", CALLS)
def test_a_tensor_is_no_copy_of_numpys_result(name):
    torch = pytest.importorskip("torch")
    result, held = second_call(CALLS[name], *map(torch.tensor, OPERANDS))
    assert_same_bits(result.numpy(), CALLS[name](*OPERANDS))
    assert held < result.nbytes // 2


@pytest.mark.parametrize("name", CALLS)
def test_jax_adopts_the_memory_that_was_written(jax, monkeypatch, name):
    operands, addresses = jax.device_put(OPERANDS), []
    CALLS[name](*operands)
    guards.watch_allocations(monkeypatch, lambda _, __, address, *___: addresses.append(address))
    result, held = second_call(CALLS[name], *operands)
    assert_same_bits(np.asarray(result), CALLS[name](*OPERANDS))
    assert result.unsafe_buffer_pointer() in addresses
    assert held < 1.5 * result.nbytes


@pytest.mark.parametrize("name", [name for name in CALLS if name != "select"])
def test_xlas_buffer_is_written_directly(jax, name):
    jitted = jax.jit(CALLS[name])
    result, held = second_call(lambda: jitted(*OPERANDS).block_until_ready())
    assert_same_bits(np.asarray(result), CALLS[name](*OPERANDS))
    assert held < result.nbytes // 2


@pytest.mark.parametrize("name", ["whole", "box", *KEYS])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.usefixtures("always_reuse")
def test_an_update_of_xs_own_memory(jax, name, dtype):
    key = (KEYS | {"whole": s_[:], "box": s_[1:, :-1]})[name]
    x = draw([0.0, -0.0, 2], (12, 10, 3), dtype)
    for values in (draw([0.0, -0.0, -1], x[key].shape, dtype, seed=1), -0.0, 0.0, 5):

        def update(copies, values=values):
            pairs = zip(copies, ("set", *REDUCTIONS), strict=True)
            return [getattr(at(x)[key], kind)(values) for x, kind in pairs]

        copies = [-jax.device_put(-x) for _ in range(6)]  # JAX donates only memory of its own
        addresses = {copy.unsafe_buffer_pointer() for copy in copies}
        results = jax.jit(update, donate_argnums=0)(copies)
        for result, expected in zip(results, update([x] * 6), strict=True):
            assert_same_bits(np.asarray(result), expected)
        assert {result.unsafe_buffer_pointer() for result in results} == addresses


@pytest.mark.skipif(
    sys.platform != "linux" or not Path("/sys/kernel/mm/transparent_hugepage").exists(),
    reason="needs Linux's huge pages",
)
def test_a_large_tensor_asks_for_huge_pages():
    torch = pytest.importorskip("torch")
    result = maskops.repeat(torch.ones(1), 2**24)
    middle, flags = result.data_ptr() + result.nbytes // 2, []
    for start, *rest in map(str.split, Path("/proc/self/smaps").read_text().splitlines()):
        if not start.endswith(":"):
            low, high = (int(bound, 16) for bound in start.split("-"))
        elif start == "VmFlags:" and low <= middle < high:
            flags = rest
    assert "hg" in flags


@pytest.mark.parametrize("layout", [np.s_[:], np.s_[::-2]], ids=["dense", "strided"])
def test_a_planners_slip_is_an_error_and_no_stray_access(monkeypatch, tune, layout):
    from maskops._core.index_plan import IndexPlan

    def one_item_on(plan, array, window=IndexPlan.window):
        view, steps = window(plan, array)
        return type(window(plan, array))(view.with_axes(view.shape, view.strides, 8), steps)

    monkeypatch.setattr(IndexPlan, "window", one_item_on)
    tune()
    with pytest.raises(ValueError, match="size of buffer"):
        maskops.at(np.arange(20.0)[layout])[:].get()
