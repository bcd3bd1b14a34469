"""The Triton lowering of each primitive, by the names that `_primitives` uses."""

from maskops._plan.bounds import check_indices, flag_bad_indices
from maskops._plan.checks import check_fit, count_outside
from maskops._plan.compact import scatter
from maskops._plan.direct import combine
from maskops._plan.elementwise import Total, running_sums, store, total
from maskops._plan.fill import copy, fill, place
from maskops._plan.finish import finish
from maskops._plan.gather import gather
from maskops._plan.groups import group
from maskops._plan.hits import nonzero
from maskops._plan.pack import pack
from maskops._plan.ranks import count, count_hits, list_ranks
from maskops._plan.repeat import repeat, sum_counts
from maskops._plan.segments import reduce
from maskops._plan.select import select
from maskops._plan.unique import count_distinct, unique
from maskops._plan.update import update, would_sort

__all__ = [
    "Total",
    "check_fit",
    "check_indices",
    "combine",
    "copy",
    "count",
    "count_distinct",
    "count_hits",
    "count_outside",
    "fill",
    "finish",
    "flag_bad_indices",
    "gather",
    "group",
    "list_ranks",
    "nonzero",
    "pack",
    "place",
    "reduce",
    "repeat",
    "running_sums",
    "scatter",
    "select",
    "store",
    "sum_counts",
    "total",
    "unique",
    "update",
    "would_sort",
]
