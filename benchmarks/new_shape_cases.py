"""Calls whose shapes or values never repeat. A case makes the inputs of one call from a number."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import maskops
from benchmarks.case import Function

LENGTHS = (10_000, 300_000, 4_000_000)
Inputs = Callable[[int], tuple[Any, ...]]


@dataclass(frozen=True)
class NewShapeCase:
    name: str
    build: Callable[[], Inputs]
    ours: Function
    peers: dict[str, Function]  # a name starts with its framework; "torch" is the reference


def _mask(*shape: int) -> torch.Tensor:
    return torch.rand(shape) < 0.5


def _length(n: int, number: int) -> int:
    """From n to 2n, and different for each of the first n numbers."""
    return n + number * (n * 5 // 81 // 30 * 30 + 7) % n


def _masked(n: int, with_source: bool = False) -> Inputs:
    x, mask = torch.randn(2 * n), _mask(2 * n)
    counts = mask.cumsum(0).cpu()

    def inputs(number: int) -> tuple[Any, ...]:
        k = _length(n, number)
        return x[:k], mask[:k], *[x[: int(counts[k - 1])]] * with_source

    return inputs


def _indexed(n: int, with_values: bool = True) -> Inputs:
    x, draws = torch.randn(2 * n), torch.rand(n // 4, dtype=torch.float64)

    def inputs(number: int) -> tuple[Any, ...]:
        k = _length(n, number)
        index = (draws[: k // 8] * k).long()
        # Repeated indices get equal values, since no peer says which one wins.
        return x[:k], index, *[-2 * x[index]] * with_values

    return inputs


def _tokens(with_source: bool = False) -> Inputs:
    x, mask = torch.randn(4000, 1024, dtype=torch.bfloat16), _mask(4000)
    counts = mask.cumsum(0).cpu()
    shapes = [(b, s) for b in range(4, 65) for s in range(-(-2000 // b), 4000 // b + 1)]

    def inputs(number: int) -> tuple[Any, ...]:
        b, s = shapes[number * 7919 % len(shapes)]
        rows, flags = x[: b * s].view(b, s, -1), mask[: b * s].view(b, s)
        return (
            (rows, flags[..., None], x[: int(counts[b * s - 1])]) if with_source else (rows, flags)
        )

    return inputs


def _table(n: int) -> Inputs:
    columns, mask = [torch.randn(2 * n, 1 + i % 4) for i in range(8)], _mask(2 * n)
    return lambda number: ([c[: _length(n, number)] for c in columns], mask[: _length(n, number)])


def _with_value(value: Callable[[int], Any]) -> Inputs:
    x, mask, rows = torch.randn(10_000), _mask(10_000), torch.randn(2048, 16)
    return lambda number: (x, mask, rows, rows[0].clone(), value(number))


def _in_copy(x: Any, key: Any, values: Any) -> Any:
    out = x.clone() if isinstance(x, torch.Tensor) else x.copy()
    out[key] = values
    return out


def _cupy() -> Any:
    import cupy

    return cupy


def _cupy_add(x: Any, index: Any, values: Any) -> Any:
    out = x.copy()
    _cupy().add.at(out, index, values)
    return out


def _take_each(columns: list[Any], positions: Any) -> list[Any]:
    if isinstance(positions, torch.Tensor):
        return [column.index_select(0, positions) for column in columns]
    return [column.take(positions, axis=0) for column in columns]


def _padded_select(x: Any, mask: Any, size: int) -> Any:
    positions = torch.nonzero_static(mask, size=size)[:, 0]
    return torch.where(positions < 0, 0, x[positions])


def _at(method: str, **options: Any) -> Function:
    calls = {
        "get": lambda x, i: maskops.at(x)[i].get(**options),
        "set": lambda x, i, v: maskops.at(x)[i].set(v, **options),
        "add": lambda x, i, v: maskops.at(x)[i].add(v, **options),
    }
    return calls[method]


_SELECT = {
    "torch": torch.masked_select,
    "torch, x[m]": lambda x, m: x[m],
    "cupy": lambda x, m: x[m],
}
_SCATTER = {"torch": torch.masked_scatter, "cupy": _in_copy}
_FILL = {
    "torch": lambda x, m: x.masked_fill(m, -7),
    "torch, where": lambda x, m: torch.where(m, -7, x),
    "cupy": lambda x, m: _cupy().where(m, x.dtype.type(-7), x),
}
_NONZERO = {"torch": lambda _, m: m.nonzero(), "cupy": lambda _, m: _cupy().argwhere(m)}
_INDEXED = {
    "get": {
        "torch": lambda x, i: x[i],
        "torch, gather": lambda x, i: x.gather(0, i),
        "torch, index_select": lambda x, i: x.index_select(0, i),
        "cupy": lambda x, i: x.take(i),
    },
    "set": {
        "torch": _in_copy,
        "torch, scatter": lambda x, i, v: x.scatter(0, i, v),
        "cupy": _in_copy,
    },
    "add": {
        "torch": lambda x, i, v: x.index_add(0, i, v),
        "torch, scatter_add": lambda x, i, v: x.scatter_add(0, i, v),
        "cupy": _cupy_add,
    },
}
_ROWS = {
    "torch": lambda x, m: x[m],
    "torch, index_select": lambda x, m: x.flatten(0, 1).index_select(0, m.view(-1).nonzero()[:, 0]),
    "cupy": lambda x, m: x[m],
}
_TABLE = {
    "torch": lambda columns, m: _take_each(columns, m.nonzero()[:, 0]),
    "cupy": lambda columns, m: _take_each(columns, m.nonzero()[0]),
}
_select_rows = partial(maskops.masked_select, axis=0)
Case = NewShapeCase

# fmt: off
CASES = [
    *(case for n in LENGTHS for case in (
        Case(f"select, {n:,}", partial(_masked, n), maskops.masked_select, _SELECT),
        Case(f"scatter, {n:,}", partial(_masked, n, True), maskops.masked_scatter, _SCATTER),
        Case(f"fill, {n:,}", partial(_masked, n),
             lambda x, m: maskops.masked_fill(x, m, -7), _FILL),
        Case(f"nonzero, {n:,}", partial(_masked, n), lambda _, m: maskops.nonzero(m), _NONZERO),
        *(Case(f"{name}, {n:,}", partial(_indexed, n, name != "get"), _at(name), peers)
          for name, peers in _INDEXED.items()),
    )),
    Case("select rows of bf16 [b, s, 1024]", _tokens, _select_rows, _ROWS),
    Case("scatter into the same", partial(_tokens, True), maskops.masked_scatter,
         {"torch": torch.masked_scatter}),
    *(Case(f"select 8 arrays, {n:,}", partial(_table, n), _select_rows, _TABLE)
      for n in LENGTHS[:2]),
    *(Case(f"{method}, 10,000, drop", partial(_indexed, 10_000, method != "get"),
           _at(method, mode="drop"), peers) for method, peers in _INDEXED.items()),
    Case("a new fill scalar", partial(_with_value, lambda k: k / 8),
         lambda x, m, _, __, v: maskops.masked_fill(x, m, v),
         {"torch": lambda x, m, _, __, v: x.masked_fill(m, v)}),
    Case("a new k in `at(x)[k].set(row)`", partial(_with_value, int),
         lambda _, __, x, row, k: maskops.at(x)[k].set(row),
         {"torch": lambda _, __, x, row, k: _in_copy(x, k, row)}),
    Case("a new k in `at(x)[k:k + 4].get()`", partial(_with_value, int),
         lambda _, __, x, row, k: maskops.at(x)[k : k + 4].get(),
         {"torch": lambda _, __, x, row, k: x[k : k + 4].clone()}),
    Case("a new `size=k`", partial(_with_value, lambda k: 4000 + k),
         lambda x, m, _, __, k: maskops.masked_select(x, m, size=k),
         {"torch": lambda x, m, _, __, k: _padded_select(x, m, k)}),
    Case("a new list of 100 indices", partial(_with_value, lambda k: [*range(k, k + 700, 7)]),
         lambda x, *rest: maskops.at(x)[rest[-1]].get(), {"torch": lambda x, *rest: x[rest[-1]]}),
]
# fmt: on
