"""Find the distinct keys of each batch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from maskops._core.dtypes import BOOL
from maskops._numpy.routines.items import Array, truth_of


class Distinct(NamedTuple):
    """One batch's distinct keys, and the rank of each key that is kept."""

    values: Array
    kept: Array | slice
    ranks: Array


def find(keys: Array, limit: int | None, batch_dims: int) -> list[Distinct]:
    shape = math.prod(keys.shape[:batch_dims]), math.prod(keys.shape[batch_dims:])
    found = []
    for row in (truth_of(keys) if keys.dtype == BOOL else keys).reshape(shape):
        kept = slice(None) if limit is None else (row >= 0) & (row < limit)
        values, ranks = np.unique(row[kept], return_inverse=True)
        found.append(Distinct(values, kept, ranks))
    return found


def count(found: Sequence[Distinct]) -> int:
    return len(found[0].values)


def write(
    found: Sequence[Distinct],
    padding: Array | None,
    missing_rank: int,
    values: Array,
    inverse: Array,
    counts: Array | None = None,
) -> None:
    """Fill the results, which are row-major."""
    if padding is not None:
        values[...] = padding
    inverse[...] = missing_rank
    for batch, own in zip(np.ndindex(values.shape[:-1]), found, strict=True):
        values[batch][: len(own.values)] = own.values[: values.shape[-1]]
        inverse[(*batch, ...)].reshape(-1)[own.kept] = own.ranks
        if counts is not None:
            counts[batch] = len(own.values)
