"""List the NumPy routine of each primitive, by the names that `_primitives` uses."""

from maskops._numpy.arrays import check_fit, constant_flags, place
from maskops._numpy.groups import (
    count_distinct,
    count_outside,
    finish,
    group,
    reduce,
    repeat,
    sum_counts,
    unique,
)
from maskops._numpy.indexing import check_indices, combine, gather, update, would_sort
from maskops._numpy.masks import count, count_hits, fill, list_ranks, nonzero, pack, scatter, select

__all__ = [
    "check_fit",
    "check_indices",
    "combine",
    "constant_flags",
    "count",
    "count_distinct",
    "count_hits",
    "count_outside",
    "fill",
    "finish",
    "gather",
    "group",
    "list_ranks",
    "nonzero",
    "pack",
    "place",
    "reduce",
    "repeat",
    "scatter",
    "select",
    "sum_counts",
    "unique",
    "update",
    "would_sort",
]
