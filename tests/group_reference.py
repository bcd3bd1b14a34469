"""The group functions as plain loops, and the ids and counts that are hard for them."""

import math

import numpy as np

from maskops import Groups

DISTRIBUTIONS = ("uniform", "one group", "power law", "sorted", "ends")


def random_ids(shape, groups, distribution, seed=0):
    draws = np.random.default_rng([seed, groups]).random(shape)
    ids = {
        "uniform": draws * groups,
        "one group": np.full(shape, groups // 2),
        "power law": ((groups + 1) ** draws - 1) // 1 * 7919 % groups,
        "sorted": np.sort(draws, None).reshape(shape) * groups,
        "ends": (draws < 0.5) * (groups - 1),
    }
    return np.asarray(ids[distribution], np.int64)


def random_counts(items, total, distribution, seed=0):
    return np.bincount(random_ids(total, items, distribution, seed), minlength=items)


def members(ids, groups):
    found = [[] for _ in range(groups)]
    for position, group in enumerate(np.ravel(ids).tolist()):
        if 0 <= group < groups:
            found[group].append(position)
    return found


def group_by(ids, groups, align=1, size=None, dtype="int64", mode=None, fill_value=-(2**31)):
    order, ranks, offsets = [], np.full(ids.size, fill_value), [0]
    for positions in (found := members(ids, groups)):
        for position in positions[:size]:
            ranks[position] = len(order)
            order.append(position)
        offsets.append(-(-len(order) // align) * align if size is None else offsets[-1] + size)
        order += [ids.size] * (offsets[-1] - len(order))
    if size is None:
        order += [ids.size] * ((ids.size + groups * (align - 1)) // align * align - len(order))
    fields = order, ranks.reshape(ids.shape), offsets, [*map(len, found)]
    return Groups(*(np.array(field, dtype) for field in fields))


def segment_reduce(
    x,
    op,
    ids=None,
    num_segments=None,
    offsets=None,
    indices=None,
    where=None,
    weights=None,
    axis=0,
    fill_value=None,
    dtype=None,
    **_,
):
    axis, ndim = axis % x.ndim, 1 if ids is None else ids.ndim
    entries = math.prod(x.shape[axis : axis + ndim])
    rows = np.moveaxis(x.reshape(*x.shape[:axis], entries, *x.shape[axis + ndim :]), axis, 0)
    sources = range(entries) if indices is None else indices.tolist()
    flags = np.ones(len(sources), bool) if where is None else np.ravel(where)
    if offsets is None:
        segments = members(ids, num_segments)
    else:
        segments = [*map(range, offsets[:-1], offsets[1:])]
    dtype = np.dtype(dtype or _default_dtype(op, x.dtype))
    out = np.empty((len(segments), *rows.shape[1:]), dtype)
    for number, positions in enumerate(segments):
        kept = [p for p in positions if flags[p] and -entries <= sources[p] < entries]
        if kept:
            items = rows[[sources[p] for p in kept]]
            if weights is not None and op != "count":
                factors = weights.reshape(len(sources), *[1] * axis, *weights.shape[ndim:])[kept]
                items = _weighted(op, items, factors, dtype)
            out[number] = _reduce(op, items, np.array(kept), dtype)
        else:
            out[number] = _empty(op, dtype, len(sources)) if fill_value is None else fill_value
    return np.ascontiguousarray(np.moveaxis(out, 0, axis))


def _default_dtype(op, dtype):
    if op in ("argmin", "argmax", "count"):
        return np.int64
    if op in ("min", "max") or dtype.kind not in "biu":
        return dtype
    return np.float64 if op == "mean" else np.zeros(0, dtype).sum().dtype


@np.errstate(all="ignore")
def _weighted(op, items, factors, dtype):
    work = items.dtype if "arg" in op else dtype
    if op in ("sum", "prod", "mean") and work.kind not in "biu" and work.itemsize < 4:
        work = np.float32
    factors = factors.reshape(*factors.shape, *[1] * (items.ndim - factors.ndim))
    return items.astype(work) * factors.astype(work)


@np.errstate(all="ignore")
def _reduce(op, items, positions, dtype):
    if op == "count":
        return len(items)
    if op in ("sum", "prod", "mean"):
        work = np.float32 if dtype.kind not in "biu" and dtype.itemsize < 4 else dtype
        total = np.array([(np.prod if op == "prod" else np.sum)(items.astype(work), 0, work)], work)
        if op == "mean":
            total.view(total.real.dtype)[...] /= len(items)
        return total[0].astype(dtype)
    if items.dtype.kind in "biu":
        first = (np.argmax if op.endswith("max") else np.argmin)(items, 0)
    else:  # NaN wins, and -0.0 is below 0.0
        signed = items.astype(np.float64) * (-1 if op.endswith("max") else 1)
        is_nan = np.isnan(signed)
        keys = ~np.signbit(signed) & ~is_nan, np.where(is_nan, 0, signed), ~is_nan
        first = np.lexsort(keys, 0)[0]
    return positions[first] if "arg" in op else np.take_along_axis(items, first[None], 0)[0]


def _empty(op, dtype, entries):
    if op not in ("min", "max"):
        nan = complex(np.nan, np.nan) if dtype.kind == "c" else np.nan
        return {"prod": 1, "mean": nan, "argmin": entries, "argmax": entries}.get(op, 0)
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min
    return op == "min" if dtype.kind == "b" else np.inf if op == "min" else -np.inf


def repeat(x, counts, axis=None, size=None, fill_value=0):
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    rows = np.moveaxis(x, axis, 0)
    counts = np.broadcast_to(counts, len(rows)).tolist()
    sources = [i for i, n in enumerate(counts) for _ in range(n if size is None else min(n, size))]
    out = np.full((len(sources) if size is None else size, *rows.shape[1:]), fill_value, x.dtype)
    out[: len(sources)] = rows[sources[:size]]
    return np.ascontiguousarray(np.moveaxis(out, 0, axis))
