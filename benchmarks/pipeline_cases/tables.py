"""Queries on tables. Revenue, Summary and Join are in the manner of TPC-H's 6, 1 and 5."""

from typing import Any

import numpy as np

import maskops
from benchmarks.pipeline_cases.pipeline import (
    Arrays,
    Pipeline,
    integers,
    kernel,
    spread_sums,
    uniform,
)


def _line_items(xp: Any, n: int) -> Arrays:
    day, quantity = integers(xp, n, 0, 2526), integers(xp, n, 3, 50, "f8") + 1
    discount, tax = integers(xp, n, 4, 11, "f8") / 100, integers(xp, n, 5, 9, "f8") / 100
    flag = xp.where(day < 1263, integers(xp, n, 1, 2, "i1") * 2, 1).astype("i1")
    price = uniform(xp, n, 2, "f8") * 1e5
    return day, quantity, price, discount, tax, flag, (day > 1280).astype("i1")


def above(_: Any, x: Any, threshold: float) -> Arrays:
    return (x[x > threshold],)


# Revenue


def _is_promoted(day: Any, quantity: Any, discount: Any) -> Any:
    in_year = (day >= 730) & (day < 1095)
    return in_year & (discount >= 0.045) & (discount <= 0.075) & (quantity < 24)


def revenue(_: Any, day: Any, quantity: Any, price: Any, discount: Any) -> Arrays:
    """Keep 2% of the rows, and take one sum."""
    keep = _is_promoted(day, quantity, discount)
    return ((price[keep] * discount[keep]).sum(),)


def _expert_revenue(xp: Any, day: Any, quantity: Any, price: Any, discount: Any) -> Arrays:
    body = "v = s >= 730 && s < 1095 && d >= 0.045 && d <= 0.075 && q < 24 ? p[i] * d : 0.0"
    terms = kernel(xp, "int32 s, float64 q, float64 d, raw float64 p", "float64 v", body)
    return (terms(day, quantity, discount, price).sum(),)


def _torch_revenue(torch: Any, day: Any, quantity: Any, price: Any, discount: Any) -> Arrays:
    return (torch.where(_is_promoted(day, quantity, discount), price * discount, 0).sum(),)


# Summary


def _columns(quantity: Any, price: Any, discount: Any, tax: Any) -> Arrays:
    net = price * (1 - discount)
    return quantity, price, net, net * (1 + tax), discount


def summary(_: Any, day: Any, *rest: Any) -> Arrays:
    """Take six totals for each of six groups."""
    *measures, flag, status = rest
    columns, ops = (*_columns(*measures), day), ("sum",) * 5 + ("count",)
    ids = flag * 2 + status
    return maskops.segment_reduce(columns, ops, ids=ids, num_segments=6, where=day <= 2436)


def _plain_summary(xp: Any, day: Any, *rest: Any) -> Arrays:
    *measures, flag, status = rest
    keep = day <= 2436
    ids, *kept = (column[keep] for column in (flag * 2 + status, *measures))
    return [xp.bincount(ids, column, 6) for column in (*_columns(*kept), None)]


def _expert_summary(xp: Any, *columns: Any) -> Arrays:
    body = """if (s <= 2436) {
        double net = p * (1 - d), terms[6] = {q, p, net, net * (1 + t), d, 1.0};
        int first = (f * 2 + l) * 6 * 2048 + (i & 2047);
        for (int k = 0; k < 6; k++) atomicAdd(&o[first + k * 2048], terms[k]);
    }"""
    inputs = "int32 s, float64 q, float64 p, float64 d, float64 t, int8 f, int8 l"
    kernel(xp, inputs, "raw float64 o", body)(*columns, totals := xp.zeros((6, 6, 2048)))
    return [*totals.sum(2).T]


def _compiled_summary(torch: Any, day: Any, *rest: Any) -> Arrays:
    """Masked sums, which Inductor fuses and which need no atomics."""
    *measures, flag, status = rest
    ids = torch.where(day <= 2436, flag * 2 + status, -1)
    columns = (*_columns(*measures), torch.ones_like(day))
    sums = [[torch.where(ids == group, own, 0).sum() for group in range(6)] for own in columns]
    return [torch.stack(own) for own in sums]


# Join

NATIONS = 25


def _sales(xp: Any, n: int) -> Arrays:
    """Line items, which lie in the order of their orders; then orders; then customers."""
    orders, customers = n // 4, n // 40
    shipped, _, price, discount, *_ = _line_items(xp, n)
    items = xp.sort(integers(xp, n, 6, orders)), shipped, price, discount
    placed, customer = integers(xp, orders, 7, 2526), integers(xp, orders, 8, customers)
    market, nation = integers(xp, customers, 9, 5, "i1"), integers(xp, customers, 10, NATIONS)
    return *items, placed, customer, market, nation


def _late_items(*columns: Any) -> Arrays:
    """Give each late item's revenue and nation, and whether its customer is in the market."""
    order, shipped, price, discount, placed, customer, market, nation = columns
    is_late = (shipped > 1200) & (placed[order] < 1200)
    buyer = customer[order[is_late]]
    return price[is_late] * (1 - discount[is_late]), nation[buyer], market[buyer] == 1


def join(_: Any, *columns: Any) -> Arrays:
    """Follow two dense keys from each row, filter by all three tables, and sum into 25 groups."""
    terms, nation, keep = _late_items(*columns)
    return (maskops.segment_reduce(terms, "sum", ids=nation, num_segments=NATIONS, where=keep),)


def _plain_join(xp: Any, *columns: Any) -> Arrays:
    terms, nation, keep = _late_items(*columns)
    return (xp.bincount(nation[keep], terms[keep], NATIONS),)


def _expert_join(xp: Any, *columns: Any) -> Arrays:
    body = """if (shipped > 1200 && placed[order] < 1200) {
        int buyer = customer[order];
        if (market[buyer] == 1)
            atomicAdd(&o[nation[buyer] * 256 + (i & 255)], price[i] * (1 - discount[i]));
    }"""
    inputs = """int32 order, int32 shipped, raw float64 price, raw float64 discount,
        raw int32 placed, raw int32 customer, raw int8 market, raw int32 nation"""
    kernel(xp, inputs, "raw float64 o", body)(*columns, totals := xp.zeros((NATIONS, 256)))
    return (totals.sum(1),)


def _compiled_join(torch: Any, *columns: Any) -> Arrays:
    order, shipped, price, discount, placed, customer, market, nation = columns
    buyer = customer[order]
    keep = (shipped > 1200) & (placed[order] < 1200) & (market[buyer] == 1)
    terms = torch.where(keep, price * (1 - discount), 0)
    return (spread_sums(torch, terms, nation[buyer], NATIONS, 256),)


# Sums by key


def _keyed_rows(xp: Any, n: int) -> Arrays:
    keys = max(n // 200, 1)
    summed = uniform(xp, n, 2), uniform(xp, n, 3), integers(xp, n, 4, 10)
    return integers(xp, n, 0, keys), integers(xp, n, 1, 365), keys, *summed


def sums_by_key(_: Any, key: Any, day: Any, keys: int, *summed: Any) -> Arrays:
    """Keep half of the rows, and sum three columns by a key for each 200 rows."""
    return maskops.segment_reduce(summed, "sum", ids=key, num_segments=keys, where=day >= 180)


def _plain_sums(xp: Any, key: Any, day: Any, keys: int, *summed: Any) -> Arrays:
    """Adding zeros spares the wait for the number of rows."""
    keep, totals = day >= 180, [xp.zeros(keys, column.dtype) for column in summed]
    for total, column in zip(totals, summed, strict=True):
        xp.add.at(total, key, column * keep)
    return totals


def _expert_sums(xp: Any, key: Any, day: Any, keys: int, *summed: Any) -> Arrays:
    body = """if (day >= 180) {
        atomicAdd(&floats[key], price); atomicAdd(&floats[keys + key], tax);
        atomicAdd(&whole[key], quantity);
    }"""
    inputs = "int32 key, int32 day, int32 keys, float32 price, float32 tax, int32 quantity"
    floats, whole = xp.zeros((2, keys), "f4"), xp.zeros(keys, "i4")
    add = kernel(xp, inputs, "raw float32 floats, raw int32 whole", body)
    add(key, day, np.int32(keys), *summed, floats, whole)
    return floats[0], floats[1], whole


def _torch_sums(_: Any, key: Any, day: Any, keys: int, *summed: Any) -> Arrays:
    keep = day >= 180
    return [column.new_zeros(keys).index_add_(0, key, column * keep) for column in summed]


# fmt: off
PIPELINES = [
    Pipeline("x[x > t]", (2**26,), lambda xp, n: (uniform(xp, n, 0), 0.5), above, above, None,
             above),
    Pipeline("Revenue", (200_000, 30_000_000), lambda xp, n: _line_items(xp, n)[:4], revenue,
             revenue, _expert_revenue, _torch_revenue),
    Pipeline("Summary", (200_000, 30_000_000), _line_items, summary, _plain_summary,
             _expert_summary, _plain_summary, _compiled_summary),
    Pipeline("Join", (200_000, 30_000_000), _sales, join, _plain_join, _expert_join, _plain_join,
             _compiled_join),
    Pipeline("Sums by key", (200_000, 20_000_000), _keyed_rows, sums_by_key, _plain_sums,
             _expert_sums, _torch_sums),
]
# fmt: on
