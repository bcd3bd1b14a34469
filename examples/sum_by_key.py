"""Filter a table of five columns, and sum the rows that remain by their key."""

from typing import Any

import maskops

try:
    import cupy as xp
except ImportError:
    import numpy as xp

Table = dict[str, Any]
SUMMED, FIRST_DAY = ("price", "tax", "quantity"), 180


def inputs(rows: int = 200_000, keys: int = 1000) -> tuple[Table, int]:
    draw = xp.random.default_rng(0)
    limits = {"key": keys, "day": 365, "quantity": 10}
    table = {name: draw.integers(0, limit, rows, "i4") for name, limit in limits.items()}
    return table | {name: draw.random(rows, "f") for name in ("price", "tax")}, keys


def with_maskops(table: Table, keys: int) -> Table:
    """With `where`, the filtered table is never built."""
    columns, keep = {name: table[name] for name in SUMMED}, table["day"] >= FIRST_DAY
    return maskops.segment_reduce(columns, "sum", ids=table["key"], num_segments=keys, where=keep)


def plain(table: Table, keys: int) -> Table:
    rows = xp.flatnonzero(table["day"] >= FIRST_DAY)
    key = table["key"].take(rows)
    return {name: _sum(table[name].take(rows), key, keys) for name in SUMMED}


def workaround(table: Table, keys: int) -> Table:
    """Adding zeros spares the wait for the number of rows."""
    keep = table["day"] >= FIRST_DAY
    return {name: _sum(table[name] * keep, table["key"], keys) for name in SUMMED}


def _sum(column: Any, key: Any, keys: int) -> Any:
    totals = xp.zeros(keys, column.dtype)
    xp.add.at(totals, key, column)
    return totals


if __name__ == "__main__":
    totals = with_maskops(*inputs())
    print(f"key {totals['price'].argmax()} sold the most, for {float(totals['price'].max()):.2f}")
