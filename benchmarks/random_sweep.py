"""Randomly drawn calls, beside plain torch.

x has 16M to 64M items. Indexed calls run with `mode="drop"`. Tune on one seed and report another.
"""

import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import maskops
from benchmarks.case import M, draws, normal, uniform, zipf
from benchmarks.records import Result, Suite
from benchmarks.timing import Runner, times_us

_DTYPES = ("int8", "float16", "bfloat16", "int32", "float32", "float32", "int64", "float64")
_SIDES = (2, 3, 8, 17, 33, 64, 100, 128, 768, 1001, 4096, 32001)
_MASKED = ("select", "select items", "scatter", "fill", "nonzero")
_INDEXED = ("get", "set", "index_fill", "add", "add", "max", "multiply")


class Call(NamedTuple):
    op: str
    dtype: str
    shape: tuple[int, ...]
    layout: str
    axis: int  # of the mask or the index
    share: float  # the mask's density, or the indices for each position of the axis
    pattern: str

    def __str__(self) -> str:
        shape = " x ".join(map(str, self.shape))
        axis = f", axis {self.axis}" if len(self.shape) > 1 and self.op != "select items" else ""
        return f"{self.op}: {self.dtype} {shape}, {self.layout}{axis}, {self.share} {self.pattern}"

    @property
    def name(self) -> str:
        return str(self)


def random_call(draw: random.Random) -> Call:
    op, dtype = draw.choice(_MASKED + _INDEXED), draw.choice(_DTYPES)
    sides, items = [], round(16 * M * 4 ** draw.random())
    for _ in range(draw.choice([0, 0, 1, 1, 1, 2, 3])):
        sides.append(draw.choice([n for n in _SIDES if n * math.prod(sides) <= 2**18] or [2]))
    shape = (math.ceil(items / math.prod(sides)), *sides)
    layout = draw.choice(["dense"] * 4 + ["offset"] + ["transposed", "cropped"] * bool(sides))
    axis = draw.choice([0, draw.randrange(len(shape))])
    if op in _MASKED:
        share, patterns = draw.choice([0.001, 0.02, 0.1, 0.5, 0.9]), ["random", "random", "runs"]
    else:
        share, patterns = draw.choice([0.001, 0.02, 0.25, 1]), ["uniform", "uniform", "sorted"]
        # torch retries these until they succeed, which on a hot target takes minutes.
        patterns += ["Zipf"] * 2 * (op != "multiply" and (op, dtype) != ("add", "int8"))
    return Call(op, dtype, shape, layout, axis, share, draw.choice(patterns))


def contenders(call: Call) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Make a call's inputs, and return maskops' function and torch's."""
    x = _laid_out(call)
    return _masked(call, x) if call.op in _MASKED else _indexed(call, x)


def _laid_out(call: Call) -> torch.Tensor:
    shape, dtype = call.shape, getattr(torch, call.dtype)
    if call.layout == "transposed":
        return normal(shape[-1], *shape[:-1], dtype=dtype).movedim(0, -1)
    if call.layout == "cropped":
        return normal(*shape[:-1], shape[-1] + 3, dtype=dtype)[..., 1:-2]
    start = int(call.layout == "offset")
    return normal(start + math.prod(shape), dtype=dtype)[start:].view(shape)


def _masked(call: Call, x: torch.Tensor) -> Any:
    axis, is_whole = call.axis, call.op in ("select items", "nonzero")
    length, run = x.numel() if is_whole else x.shape[axis], 100 if call.pattern == "runs" else 1
    mask = draws(length // run + 1, density=call.share).repeat_interleave(run)[:length]
    if call.op == "nonzero":
        mask = mask.view(x.shape)
        return lambda: maskops.nonzero(mask), mask.nonzero
    if call.op == "select":
        key = (*[slice(None)] * axis, mask)
        return lambda: maskops.masked_select(x, mask, axis=axis), lambda: x[key]
    mask = mask.view(x.shape if is_whole else (-1, *[1] * (x.ndim - 1 - axis)))
    if call.op == "fill":
        return lambda: maskops.masked_fill(x, mask, 7), lambda: x.masked_fill(mask, 7)
    if call.op == "scatter":
        source = normal(int(mask.expand(x.shape).count_nonzero()), dtype=x.dtype)
        return (
            lambda: maskops.masked_scatter(x, mask, source, mode="drop"),
            lambda: x.masked_scatter(mask, source),
        )
    return lambda: maskops.masked_select(x, mask), lambda: x.masked_select(mask)


def _indexed(call: Call, x: torch.Tensor) -> Any:
    axis, size = call.axis, x.shape[call.axis]
    index = (zipf if call.pattern == "Zipf" else uniform)(math.ceil(call.share * size), size)
    index = index.sort().values if call.pattern == "sorted" else index
    selection = maskops.at(x)[(*[slice(None)] * axis, index)]
    if call.op == "get":
        return lambda: selection.get(mode="drop"), lambda: x.index_select(axis, index)
    if call.op == "index_fill":
        return lambda: selection.set(7, mode="drop"), lambda: x.index_fill(axis, index, 7)
    # Equal indices bring equal values, since torch lets any of them win.
    values = normal(*x.shape, dtype=x.dtype).index_select(axis, index)
    spread = index.view(-1, *[1] * (x.ndim - 1 - axis)).expand(values.shape)
    with_torch = {
        "set": lambda: x.index_copy(axis, index, values),
        "add": lambda: x.index_add(axis, index, values),
        "max": lambda: x.scatter_reduce(axis, spread, values, "amax"),
        "multiply": lambda: x.scatter_reduce(axis, spread, values, "prod"),
    }
    return lambda: getattr(selection, call.op)(values, mode="drop"), with_torch[call.op]


def measure(call: Call) -> Result:
    """Check the result against torch's, unless they round differently, and then time both."""
    pair = contenders(call)
    ours, theirs = (function() for function in pair)
    rounds_differently = call.op in ("add", "multiply") and ours.is_floating_point()
    if not (rounds_differently or torch.equal(ours, theirs)):
        raise RuntimeError(f"{call}: the result differs from torch's")
    del ours, theirs
    runners = {"maskops": Runner(pair[0]), "torch": Runner(pair[1])}
    times = times_us(runners, rounds=3, seconds=0.002)
    return Result(call.name, {"maskops": times.pop("maskops")}, times)


def suite(seed: int, calls: int) -> Suite:
    draw = random.Random(seed)
    torch.manual_seed(seed)
    return Suite([random_call(draw) for _ in range(calls)], measure, lambda: {"seed": seed})
