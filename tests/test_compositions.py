"""Generated programs under `jax.jit`, `torch.compile` and `torch.export`, against eager NumPy.

A GPU runs all of them, since only it shows XLA's and Inductor's GPU passes. The CPU runs a sample.
"""

from functools import partial

import numpy as np
import pytest

from tests import compositions
from tests.paths import has_gpu, installed

if installed("jax"):
    import jax
    import jax.numpy as jnp
if installed("torch"):
    import torch
    from torch._higher_order_ops import map as torch_map
    from torch._higher_order_ops import scan as torch_scan
    from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning"
)
EVERY_PAIR = range(len(compositions.CALLS) * len(compositions.FRAMES))


def seeds(on_gpu, on_cpu):
    return pytest.mark.parametrize("seed", EVERY_PAIR[:: on_gpu if has_gpu() else on_cpu])


def assert_equal(program, got, expected):
    assert len(got) == len(expected)
    for number, (own, wanted) in enumerate(zip(got, expected, strict=True)):
        np.testing.assert_array_equal(own, wanted, f"array {number} of {program.text}")


class Jax:
    def arange(self, n, like):
        return jnp.arange(n, dtype="i4")

    def integers(self, x):
        return x.astype("i4")

    def as_int32(self, x):
        return x.view("i4")

    def stack(self, arrays):
        return jnp.stack(arrays)

    def concatenate(self, arrays):
        return jnp.concatenate(arrays)

    def scan(self, step, carry, xs):
        return jax.lax.scan(step, carry, xs)

    def map(self, body, xs):
        return jax.lax.map(body, xs)

    def vmap(self, body, xs):
        return jax.vmap(body)(xs)

    def repeat(self, step, x, times):
        return jax.lax.fori_loop(0, times, lambda _, x: step(x), x)  # a while_loop

    def cond(self, flag, if_true, if_false, x):
        return jax.lax.cond(flag, if_true, if_false, x)

    def checkpoint(self, body, x):
        return jax.checkpoint(body)(x)

    def with_row(self, xs, row, y):
        return xs.at[row].set(y)

    def overwrite(self, x, y):
        return y


@pytest.mark.skipif(not installed("jax"), reason="needs JAX")
@seeds(on_gpu=1, on_cpu=3)
def test_under_jax_jit(seed):
    program = compositions.program(seed)
    is_donated, inputs = program.frame == "overwriting", [*map(jnp.array, program.inputs)]
    function = jax.jit(partial(program, Jax()), donate_argnums=[0] * is_donated)
    assert_equal(program, function(*inputs), program(compositions.NumPy(), *program.inputs))
    assert_equal(program, inputs[is_donated:], program.inputs[is_donated:])


class Torch:
    """Its loops and branches must not return an input, nor one array twice."""

    def arange(self, n, like):
        return torch.arange(n, dtype=torch.int32, device=like.device)

    def integers(self, x):
        return x.to(torch.int32)

    def as_int32(self, x):
        return x.view(torch.int32)

    def stack(self, arrays):
        return torch.stack(arrays)

    def concatenate(self, arrays):
        return torch.cat(arrays)

    def scan(self, step, carry, xs):
        def fresh(carry, x):
            carry, row = step(carry, x)
            return carry.clone(), [carry.new_zeros(()), *(item.clone() for item in row)]

        carry, stacked = torch_scan(fresh, carry.clone(), xs)
        return carry, stacked[1:]

    def map(self, body, xs):
        def fresh(x):
            y, others = body(x)
            return [item.clone() for item in (y, *others)]

        ys, *others = torch_map(fresh, xs)
        return ys, others

    def vmap(self, body, xs):
        return torch.vmap(body)(xs)

    def repeat(self, step, x, times):
        state = times.clone(), x.clone()
        return torch.while_loop(lambda n, _: n > 0, lambda n, x: (n - 1, step(x).clone()), state)[1]

    def cond(self, flag, if_true, if_false, x):
        return torch.cond(flag, lambda x: if_true(x).clone(), if_false, (x.clone(),))

    def checkpoint(self, body, x):
        return checkpoint(body, x, use_reentrant=False)

    def with_row(self, xs, row, y):
        return xs.select_scatter(y, 0, row)

    def overwrite(self, x, y):
        return x.copy_(y) + 0


def check_torch(seed, prepare):
    program = compositions.program(seed, mixes_families=False)  # torch cannot nest them
    device = "cuda" if has_gpu() else "cpu"
    expected, dialect = program(compositions.NumPy(), *program.inputs), Torch()
    afterwards = [expected[0] if program.frame == "overwriting" else program.inputs[0]]

    class Module(torch.nn.Module):
        def forward(self, x, xs):
            return program(dialect, x, xs)

    def fresh_inputs():
        return tuple(torch.tensor(array, device=device) for array in program.inputs)

    torch.compiler.reset()
    function, inputs = prepare(Module(), fresh_inputs()), fresh_inputs()
    assert_equal(program, [result.cpu() for result in function(*inputs)], expected)
    assert_equal(program, [given.cpu() for given in inputs], [*afterwards, program.inputs[1]])


@pytest.mark.skipif(not installed("torch"), reason="needs torch")
@seeds(on_gpu=3, on_cpu=13)
def test_under_torch_compile(seed):
    check_torch(seed, lambda module, _: torch.compile(module, fullgraph=True))


@pytest.mark.skipif(not installed("torch"), reason="needs torch")
@seeds(on_gpu=5, on_cpu=5)
def test_under_torch_export(seed):
    check_torch(seed, lambda module, inputs: torch.export.export(module, inputs).module())
