"""Calls on CPU arrays, beside plain NumPy.

NumPy's side copies x where ours must, and gives its result the same layout. It is spared our other
promises: it rounds a narrow float at each step, and may take either zero. Our side is on NumPy's
arrays too, unless the case names another framework.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import ml_dtypes
import numpy as np
import torch
from numpy import s_

import maskops
from benchmarks.records import Result, Suite
from benchmarks.timing import best_times_us
from maskops import at, segment_reduce

M = 2**20
Call = Callable[[], Any]
Row = tuple[str, Call, Call]  # the fields of a `Case`

_UFUNCS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}
_draw = np.random.default_rng(0)


class Case(NamedTuple):
    name: str
    ours: Call
    numpy: Call


def _normal(*shape: int, dtype: Any = np.float32) -> Any:
    return _draw.standard_normal(shape, np.float32).astype(dtype)


def _assigned(x: Any, key: Any, values: Any) -> Any:
    result = x.copy("K")
    result[key] = values
    return result


def _set(name: str, x: Any, key: Any, values: Any) -> Row:
    return name, lambda: at(x)[key].set(values), partial(_assigned, x, key, values)


def _get(name: str, x: Any, key: Any) -> Row:
    return name, lambda: at(x)[key].get(), lambda: np.ascontiguousarray(x[key])


def _repeated(name: str, kind: str, x: Any, key: Any, values: Any) -> Row:
    def ours() -> Any:
        return getattr(at(x)[key], kind)(values)

    return name, ours, lambda: _UFUNCS[kind].at(x.copy("K"), key, values)


def _distinct(name: str, kind: str, x: Any, key: Any, values: Any) -> Row:
    """As `y[key] += values`."""

    def plain() -> None:
        result = x.copy("K")
        items = result[key]
        result[key] = _UFUNCS[kind](items, values, out=items)

    return name, lambda: getattr(at(x)[key], kind)(values, unique_indices=True), plain


def _masks() -> Iterator[Row]:
    x, mask, rare = _normal(M), _draw.random(M) < 0.5, _draw.random(M) < 0.01
    rows, square, flags = x.reshape(-1, 64), x.reshape(1024, -1), mask.reshape(1024, -1)
    layouts = {
        "": (x, mask, None),
        ", 1% true": (x, rare, None),
        ", uint8": (x.view(np.uint8)[:M], mask, None),
        ", rows": (rows, mask[: len(rows)], 0),
        ", columns": (square, mask[:1024], 1),
        ", transposed": (square.T, flags, None),
    }
    for name, (items, hits, axis) in layouts.items():
        key = s_[:, hits] if axis else hits
        source = np.ascontiguousarray(items[key])
        yield (
            f"select{name}",
            partial(maskops.masked_select, items, hits, axis=axis),
            partial(items.compress, hits, axis) if axis else partial(items.__getitem__, hits),
        )
        yield (
            f"scatter{name}",
            partial(maskops.masked_scatter, items, hits, source, axis=axis),
            partial(_assigned, items, key, source),
        )
        yield (
            f"fill{name}",
            partial(maskops.masked_fill, items, hits, 0, axis=axis),
            partial(np.where, hits, 0, items)
            if hits is mask
            else partial(_assigned, items, key, 0),
        )
    fills = {
        "runs": (x.astype("e"), mask[: M // 64].repeat(64)),
        "a column of 8": (x.reshape(-1, 8), np.arange(8) == 3),
        "a middle axis": (x.reshape(-1, 64, 4), mask[:64]),
    }
    for name, (items, hits) in fills.items():
        key = s_[:, hits] if items.ndim > 1 else hits
        ours = partial(maskops.masked_fill, items, hits, 0, axis=min(items.ndim - 1, 1))
        yield f"fill, {name}", ours, partial(_assigned, items, key, 0)
    yield "nonzero", lambda: maskops.nonzero(mask), lambda: np.argwhere(mask)
    yield "nonzero, 2-D", lambda: maskops.nonzero(flags), lambda: np.argwhere(flags)
    yield "nonzero, floats", lambda: maskops.nonzero(x), lambda: np.argwhere(x)


def _moves() -> Iterator[Row]:
    x, index = _normal(M), _draw.integers(0, M, M)
    rows, square, grid = x.reshape(-1, 64), x.reshape(1024, -1), index.reshape(1024, -1) % 1024
    keys = {
        "": (x, index),
        ", int32 indices": (x, index.astype(np.int32)),
        ", bfloat16": (x.astype(ml_dtypes.bfloat16), index),
        ", rows": (rows, index[: len(rows)] % len(rows)),
        ", columns": (square, s_[:, grid[0]]),
        ", transposed": (square.T, grid[0]),
        ", two indices": (square, (grid.ravel(), grid.T.ravel())),
        ", crossed indices": (square, np.ix_(grid[0], grid[1])),
        ", slice": (_normal(2 * M), s_[::2]),
    }
    for name, (items, key) in keys.items():
        yield _get(f"get{name}", items, key)
        yield _set(f"put{name}", items, key, np.ascontiguousarray(items[key]))
    yield _get("get, a column of 2", x.reshape(-1, 2), s_[:, np.array([1])])
    yield _set("put, one value", x, index, 1.0)

    stray, mask = index + M // 10, x > 0

    def put_in_range() -> Any:
        kept = (stray >= -M) & (stray < M)
        return _assigned(x, stray[kept], x[kept])

    yield "put, drop", lambda: at(x)[stray].set(x, mode="drop"), put_in_range
    yield (
        "get, drop",
        lambda: at(x)[stray].get(mode="drop"),
        lambda: np.where((stray >= -M) & (stray < M), x.take(stray, mode="clip"), 0),
    )
    for mode in ("clip", "wrap"):
        yield (
            f"get, {mode}",
            partial(at(x)[stray].get, mode=mode),
            partial(x.take, stray, mode=mode),
        )
    yield "get, where", lambda: at(x)[index].get(where=mask), lambda: np.where(mask, x[index], 0)
    for axis in (0, 1):
        yield (
            f"take along axis {axis}",
            partial(maskops.take_along_axis, square, grid, axis),
            partial(np.take_along_axis, square, grid, axis),
        )
        yield (
            f"put along axis {axis}",
            partial(maskops.put_along_axis, square, grid, square, axis),
            lambda axis=axis: np.put_along_axis(square.copy(), grid, square, axis),
        )


def _reductions() -> Iterator[Row]:
    x, values, index, large = _normal(M), _normal(M), _draw.integers(0, M, M), _normal(4 * M)
    rows, square, mask = x.reshape(-1, 64), x.reshape(1024, -1), values > 0
    picks, grid = index[: len(rows)] % len(rows), index.reshape(1024, -1) % 1024
    yield _repeated("accumulate", "add", x, index, values)
    yield _repeated("add, one value", "add", x, index, np.float32(1))
    yield _repeated("add, columns", "add", square, s_[:, grid[0]], square)
    yield _repeated("add, transposed", "add", square.T, grid[0], square)
    yield _repeated("add, bool", "add", mask, index, mask)
    yield _repeated("max, many zeros", "max", x, index, values.clip(0))
    yield _repeated("max, zeros of both signs", "max", x, index, values.round())
    yield _repeated("min, float64", "min", x.astype("d"), index, values.astype("d"))
    yield _repeated("max", "max", x, index, values)
    yield (
        "add along an axis",
        lambda: at(square).along(grid).add(square),
        lambda: np.add.at(square.copy(), (np.arange(1024)[:, None], grid), square),
    )
    for kind in ("add", "max"):
        yield _repeated(f"{kind}, rows", kind, rows, picks, rows)
        yield _distinct(f"{kind}, slice", kind, x, s_[::2], 1)
        yield _distinct(f"{kind}, slice of values", kind, x, s_[1:], values[1:])
        yield _distinct(f"{kind}, integer key", kind, square, 3, 1)
        yield _distinct(f"{kind}, bool key", kind, x, mask, 1)
        yield _distinct(f"{kind}, bool key with values", kind, x, mask, values[mask])
        yield _distinct(f"{kind}, 2-D bool key", kind, square, mask.reshape(1024, -1), 1)
        yield _distinct(f"{kind}, bool key of rows", kind, rows, mask[: len(rows)], 1)
        yield _distinct(f"{kind}, unique", kind, x, _draw.permutation(M), values)
        yield _distinct(f"{kind}, unique rows", kind, rows, _draw.permutation(len(rows)), rows)
        for dtype in map(np.dtype, (np.float16, ml_dtypes.bfloat16)):
            narrow, others = x.astype(dtype), values.astype(dtype)
            yield _repeated(f"{kind}, {dtype}", kind, narrow, index, others)
            quarter = index[: M // 4], others[: M // 4]
            yield _repeated(f"{kind}, a quarter of {dtype}", kind, narrow, *quarter)
            yield _distinct(f"{kind}, {dtype} slice", kind, narrow, s_[::2], others[::2])
        for dtype in map(np.dtype, (np.float16, np.float32, np.int8)):
            for count in (1000, 100_000):
                few = _draw.integers(0, 4 * M, count), _normal(count, dtype=dtype)
                yield _repeated(f"{kind}, {count} of 4M {dtype}", kind, large.astype(dtype), *few)


def _groups() -> Iterator[Row]:
    x = _normal(M)
    rows = x.reshape(-1, 64)

    def group(ids: Any, groups: int) -> Any:
        order = np.argsort(ids.astype(np.min_scalar_type(groups)), kind="stable")
        ranks, counts = np.empty_like(order), np.bincount(ids, minlength=groups)
        ranks[order] = np.arange(len(ids))
        return order, ranks, counts.cumsum(), counts

    def by_ids(op: str, items: Any, ids: Any, groups: int) -> Any:
        if op == "count":
            return np.bincount(ids, minlength=groups)
        is_sum = op in ("sum", "mean")
        totals = np.full((groups, *items.shape[1:]), 0 if is_sum else -np.inf, items.dtype)
        (np.add if is_sum else np.maximum).at(totals, ids, items)
        if op == "argmax":
            wins, firsts = np.flatnonzero(items == totals[ids]), np.full(groups, len(ids))
            np.minimum.at(firsts, ids[wins], wins)
            return firsts
        return totals / np.bincount(ids, minlength=groups).clip(1) if op == "mean" else totals

    def by_offsets(op: str, items: Any, offsets: Any, axis: int = 0) -> Any:
        totals = (np.maximum if op == "max" else np.add).reduceat(items, offsets[:-1], axis)
        return totals / np.diff(offsets) if op == "mean" else totals

    def cuts(entries: int, segments: int) -> Any:
        return np.r_[
            0, np.sort(_draw.choice(entries - 1, segments - 1, replace=False)) + 1, entries
        ]

    for groups in (1000, 100_000):
        ids, offsets = _draw.integers(0, groups, M), cuts(M, groups)
        yield (
            f"group_by, {groups} groups",
            partial(maskops.group_by, ids, groups),
            partial(group, ids, groups),
        )
        for op in ("sum", "mean", "max", "argmax", "count"):
            yield (
                f"segment {op}, {groups} ids",
                partial(segment_reduce, x, op, ids=ids, num_segments=groups),
                partial(by_ids, op, x, ids, groups),
            )
        for op in ("sum", "mean", "max"):
            yield (
                f"segment {op}, {groups} offsets",
                partial(segment_reduce, x, op, offsets=offsets),
                partial(by_offsets, op, x, offsets),
            )
    ids, offsets = _draw.integers(0, 1000, len(rows)), cuts(len(rows), 1000)
    yield (
        "segment sum, rows by ids",
        lambda: segment_reduce(rows, "sum", ids=ids, num_segments=1000),
        lambda: by_ids("sum", rows, ids, 1000),
    )
    others = {
        "rows": (rows, 0),
        "columns": (x.reshape(64, -1), 1),
        "float16": (rows.astype("e"), 0),
    }
    for name, (items, axis) in others.items():
        for op in ("sum", "max"):
            yield (
                f"segment {op}, {name} by offsets",
                partial(segment_reduce, items, op, offsets=offsets, axis=axis),
                partial(by_offsets, op, items, offsets, axis),
            )
    picks = _draw.integers(0, len(rows), len(rows))
    yield (
        "segment sum, indices",
        lambda: segment_reduce(rows, "sum", offsets=offsets, indices=picks),
        lambda: by_offsets("sum", rows[picks], offsets),
    )

    counts = _draw.integers(0, 4, M)
    repeats = {
        "": (x, counts, 0),
        ", one count": (x, 2, 0),
        ", rows": (rows, counts[: len(rows)], 0),
        ", columns": (rows, counts[:64], 1),
    }
    for name, operands in repeats.items():
        yield f"repeat{name}", partial(maskops.repeat, *operands), partial(np.repeat, *operands)
    yield (
        "repeat, size",
        lambda: maskops.repeat(x, counts, size=2 * M),
        lambda: np.pad(items := np.repeat(x, counts), (0, 2 * M - len(items))),
    )


def _frameworks() -> Iterator[Row]:
    x, mask = _normal(4 * M), _draw.random(4 * M) < 0.5
    rows = x.reshape(-1, 256)
    index = _draw.integers(0, len(rows), len(rows), np.int32)
    calls: dict[str, tuple[Any, Any, tuple[Any, ...]]] = {
        "add": (
            lambda x, index: at(x)[index].add(1),
            lambda x, index: np.add.at(x.copy(), index, np.float32(1)),
            (x, index),
        ),
        "get, rows": (lambda x, index: at(x)[index].get(), partial(np.take, axis=0), (rows, index)),
        "get, parts of rows": (
            lambda x, index: at(x)[index, 1:].get(),
            lambda x, index: x[index, 1:],
            (rows, index),
        ),
        "select": (maskops.masked_select, np.ndarray.__getitem__, (x, mask)),
        "fill": (
            lambda x, mask: maskops.masked_fill(x, mask, 0),
            lambda x, mask: np.where(mask, 0, x),
            (x, mask),
        ),
        "repeat, rows": (lambda x: maskops.repeat(x, 2, 0), lambda x: x.repeat(2, 0), (rows,)),
    }
    for name, (ours, plain, operands) in calls.items():
        tensors = map(torch.from_numpy, operands)
        yield f"torch: {name}", partial(ours, *tensors), partial(plain, *operands)
        on_jax = partial(ours, *jax.device_put(operands, jax.devices("cpu")[0]))
        yield f"JAX: {name}", lambda f=on_jax: f().block_until_ready(), partial(plain, *operands)


def measure(case: Case) -> Result:
    ours, plain = best_times_us(case.ours, case.numpy)
    return Result(case.name, {"maskops": ours}, {"numpy": plain})


def suite() -> Suite:
    """Make the cases as they are reached, so that few inputs are in memory at a time."""
    kinds = _masks, _moves, _reductions, _groups, _frameworks
    return Suite((Case(*row) for rows in kinds for row in rows()), measure, needs_gpu=False)
