"""Calls under `jax.jit` and `torch.compile`, beside the compiler's own operations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

import maskops
from benchmarks.case import Function
from benchmarks.peers import jax, jnp
from benchmarks.records import Result, Suite
from benchmarks.timing import Runner, times_us

STEPS, BINS = 20, 1024


class Case(NamedTuple):
    name: str
    build: Callable[[], dict[str, Runner]]  # it checks that the runners agree
    steps: int = 1  # in one call


def _compact_ours(a: Any, b: Any, keep: Any) -> Any:
    return maskops.masked_select((a, b), keep, size=len(a))


def _compact_by_extract(a: Any, b: Any, keep: Any) -> Any:
    (positions,) = jnp.nonzero(keep, size=len(a), fill_value=len(a))
    return [x.at[positions].get(mode="fill", fill_value=0) for x in (a, b)]


def _compact_by_cumsum(a: Any, b: Any, keep: Any) -> Any:
    places = jnp.where(keep, jnp.cumsum(keep) - 1, len(a))
    return [jnp.zeros_like(x).at[places].set(x, mode="drop", unique_indices=True) for x in (a, b)]


def _scan(compact: Function, at: Function) -> Function:
    """Each step compacts two arrays by a fresh mask, and adds one into bins."""

    def step(state: Any, shift: Any) -> Any:
        a, b, bins, ids, draws = state
        kept_a, kept_b = compact(a, b, (draws + shift) % 1 < 0.5)
        return (kept_b + 1, kept_a - 1, at(bins)[ids].add(kept_a, mode="drop"), ids, draws), None

    return lambda *state: jax.lax.scan(step, state, jnp.arange(STEPS) / 7)[0][:3]


def _scans(*shape: int) -> tuple[dict[str, Function], tuple[Any, ...]]:
    draw = np.random.default_rng(0)
    a, b = draw.integers(-9, 9, (2, *shape)).astype("f")  # whole numbers, so that sums are exact
    bins, ids = np.zeros((*shape[:-1], BINS), "f"), draw.integers(0, BINS, shape, "i4")
    functions = {
        "maskops": _scan(_compact_ours, maskops.at),
        "jax, nonzero": _scan(_compact_by_extract, lambda x: x.at),
        "jax, cumsum": _scan(_compact_by_cumsum, lambda x: x.at),
    }
    if len(shape) > 1:
        functions = {name: jax.vmap(function) for name, function in functions.items()}
    return functions, (a, b, bins, ids, draw.random(shape, "f"))


def _rows() -> tuple[dict[str, Function], tuple[Any, ...]]:
    def steps(at: Function) -> Function:
        def step(x: Any, update: Any) -> Any:
            return at(x)[update[0]].set(update[1], mode="drop"), None

        return lambda x, *updates: jax.lax.scan(step, x, updates)[0]

    draw = np.random.default_rng(0)
    rows = draw.permutation(16384)[: 3 * STEPS].reshape(STEPS, 3).astype("i4")
    inputs = draw.random((16384, 1024), "f"), rows, draw.random((STEPS, 3, 1024), "f")
    return {"maskops": steps(maskops.at), "jax": steps(lambda x: x.at)}, inputs


def _fill() -> tuple[dict[str, Function], tuple[Any, ...]]:
    x = np.random.default_rng(0).standard_normal(4096, "f")
    functions = {
        "maskops": lambda x, mask: maskops.masked_fill(x, mask, -7),
        "jax": lambda x, mask: jnp.where(mask, -7, x),
    }
    return functions, (x, x > 0)


def _jitted(functions: dict[str, Function], inputs: tuple[Any, ...]) -> dict[str, Runner]:
    arrays, runners = jax.device_put(inputs), {}
    for name, function in functions.items():
        jitted = jax.jit(function)
        runners[name] = Runner(lambda jitted=jitted: jitted(*arrays), jax.block_until_ready)
        np.testing.assert_equal(*(jax.device_get(runners[n].call()) for n in (name, "maskops")))
    return runners


def _token_into_cache() -> dict[str, Runner]:
    def ours(cache: Any, position: Any, token: Any) -> None:
        cache.copy_(maskops.at(cache)[:, position].set(token, mode="drop"))

    def in_place(cache: Any, position: Any, token: Any) -> None:
        cache[:, position] = token

    cache = torch.zeros(16, 4096, 1024, device="cuda", dtype=torch.bfloat16)
    inputs = torch.tensor([77], device="cuda"), torch.randn_like(cache[:, :1])
    caches, runners = [cache, cache.clone()], {}
    for name, function, own in zip(
        ("maskops", "torch.compile"), (ours, in_place), caches, strict=True
    ):
        compiled = torch.compile(function, fullgraph=True)
        runners[name] = Runner(lambda compiled=compiled, own=own: compiled(own, *inputs))
        runners[name].call()
    torch.testing.assert_close(*caches, rtol=0, atol=0)
    return runners


CASES = [
    Case("a step of `lax.scan`, n = 4096", lambda: _jitted(*_scans(4096)), STEPS),
    Case("the same, n = 4,000,000", lambda: _jitted(*_scans(4_000_000)), STEPS),
    Case("the same, n = 4096, under `vmap` of 256", lambda: _jitted(*_scans(256, 4096)), STEPS),
    Case("a step that sets 3 rows of a 64 MiB carry", lambda: _jitted(*_rows()), STEPS),
    Case("one jitted fill of 4096", lambda: _jitted(*_fill())),
    Case("`torch.compile`: one token into a 128 MiB cache", _token_into_cache),
]


def measure(case: Case) -> Result:
    """Time one step of each contender."""
    times = {name: round(time / case.steps, 1) for name, time in times_us(case.build()).items()}
    return Result(case.name, {"maskops": times.pop("maskops")}, times)


def suite() -> Suite:
    return Suite(CASES, measure, needs_modules=("jax",))
