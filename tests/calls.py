"""One call of each public function, for tests that vary the setting rather than the inputs."""

import numpy as np
import pytest

import maskops as mo
from maskops import Mask, at
from tests.data import exact_operands, random_indices, random_mask


def inputs(seed=0):
    """x, a mask over it, and row indices."""
    x = exact_operands((40, 6), "float32", "add", seed)
    return x, random_mask(x.shape, seed=seed), random_indices(40, 40, seed).astype(np.int32)


def _column(index):
    return at(index)[:, None].get()  # a bare DLPack array has no indexing of its own


def _rows(mask):
    return mo.nonzero(mask, size=240, as_tuple=True)[0]


# fmt: off
NEVER_WAIT = {
    "select": lambda x, m, i: mo.masked_select(x, m, size=150, fill_value=-1, return_count=True),
    "batches": lambda x, m, i: mo.masked_select(x, m, size=3, batch_dims=1, return_count=True),
    "tree": lambda x, m, i: mo.masked_select({"a": x, "b": [x]}, m, size=9, fill_value=1),
    "scatter": lambda x, m, i: mo.masked_scatter(x, m, x, mode="drop"),
    "pad": lambda x, m, i: mo.masked_scatter(-2, m, x, axis=0, mode="drop"),
    "fill": lambda x, m, i: mo.masked_fill(x, m, -0.0),
    "nonzero": lambda x, m, i: mo.nonzero(m, size=150, as_tuple=True, return_count=True),
    "put": lambda x, m, i: mo.index_put(x, (i,), x, mode="drop"),
    "index_fill": lambda x, m, i: mo.index_fill(x, 1, i, 5, mode="drop"),
    "get": lambda x, m, i: at(x)[i, ::-1].get(where=m, mode="clip", fill_value=7),
    "add": lambda x, m, i: at(x)[i].add(x, mode="drop", deterministic=True),
    "multiply": lambda x, m, i: at(x)[i, None, ...].multiply(2, mode="drop"),
    "divide": lambda x, m, i: at(x)[i].divide(-2, mode="drop"),
    "max": lambda x, m, i: at(x)[i].max(x, mode="drop"),
    "bool set": lambda x, m, i: at(x)[m].set(9),
    "bool add": lambda x, m, i: at(x)[m].add(9),
    "Mask": lambda x, m, i: (Mask(m).count, (~Mask(m)).ranks(), Mask(m).offsets()),
    "take": lambda x, m, i: mo.take_along_axis(x, _column(i), mode="wrap"),
    "put along": lambda x, m, i: mo.put_along_axis(x, _column(i), x, 0, mode="drop"),
    "put unique": lambda x, m, i: mo.put_along_axis(
        x, _column(i), 4, mode="wrap", unique_indices=True
    ),
    "put flat": lambda x, m, i: mo.put_along_axis(x, i, 3, None, mode="clip"),
    "subtract": lambda x, m, i: at(x).along(_column(i), 1).subtract(2, mode="wrap"),
    "tree get": lambda x, m, i: at({"a": x, "b": [i]})[i].get(mode="drop"),
    "tree set": lambda x, m, i: at((x, i))[i].set((x, i), mode="drop"),
    "unbatch": lambda x, m, i: mo.masked_scatter(0, m, x, batch_dims=1, mode="drop"),
    "batch nonzero": lambda x, m, i: mo.nonzero(m, size=4, batch_dims=1, dtype="int32"),
    "algebra": lambda x, m, i: (Mask(m) & Mask(m) ^ Mask(m) | Mask(m)).ranks(dtype="int32"),
    "bits in place": lambda x, m, i: mo.masked_fill(
        x, Mask.from_bits(i, 40, offset=3, copy=False), 0, axis=0
    ),
    "group_by": lambda x, m, i: tuple(mo.group_by(i, 30, mode="drop")),
    "aligned groups": lambda x, m, i: tuple(mo.group_by(i, 300, align=4, mode="drop")),
    "bool groups": lambda x, m, i: tuple(mo.group_by(m, 2, size=99, dtype="int32", mode="drop")),
    "by ids": lambda x, m, i: mo.segment_reduce(
        (x, x, i), ("mean", "argmax", "count"), ids=i, num_segments=33, fill_value=5, mode="drop"
    ),
    "by offsets": lambda x, m, i: mo.segment_reduce(
        [x, x], ["sum", "argmin"], offsets=Mask(m).offsets(), indices=_rows(m), mode="drop"
    ),
    "messages": lambda x, m, i: mo.segment_reduce(
        x, "mean", ids=i, num_segments=9, indices=i, where=at(m)[:, 0].get(), mode="drop",
        fill_value=0,
    ),
    "weights": lambda x, m, i: mo.segment_reduce(
        x, ("sum", "max"), ids=i, num_segments=33, indices=i, weights=at(x)[:, 1].get(), mode="drop"
    ),
    "unique": lambda x, m, i: tuple(mo.unique_inverse(i, num_keys=35, size=30, mode="drop")),
    "unique by sorting": lambda x, m, i: tuple(mo.unique_inverse(i, size=20, fill_value=-1)),
    "repeat": lambda x, m, i: mo.repeat((x, i), i, 0, size=800, fill_value=3, return_count=True),
    "repeat all": lambda x, m, i: mo.repeat(x, 3),
    "bits": lambda x, m, i: mo.masked_fill(x, Mask.from_bits(i, 40, offset=3), 0, axis=0),
}
CHECKED = {
    "checked get": lambda x, m, i: at(x)[i].get(),
    "checked put": lambda x, m, i: mo.index_put(x, i, x, True),
    "checked groups": lambda x, m, i: tuple(mo.group_by(i, 40)),
    "checked keys": lambda x, m, i: tuple(mo.unique_inverse(i, num_keys=40, size=40)),
    "checked ids": lambda x, m, i: mo.segment_reduce(x, "min", ids=i, num_segments=40),
    "checked offsets": lambda x, m, i: mo.segment_reduce(
        x, "max", offsets=mo.group_by(i, 7, mode="drop").offsets, indices=i
    ),
}
SHAPED_BY_DATA = {
    "select all": lambda x, m, i: mo.masked_select(x, m),
    "nonzero all": lambda x, m, i: mo.nonzero(m),
    "bool get": lambda x, m, i: at(x)[m].get(),
    "unique all": lambda x, m, i: tuple(mo.unique_inverse(i)),
    "repeat each": lambda x, m, i: mo.repeat(x, i, 0),
}
# fmt: on
ALL = NEVER_WAIT | CHECKED | SHAPED_BY_DATA


def expected(name, seed=0):
    """From the NumPy path, which the other tests hold to the references."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TRITON_INTERPRET", raising=False)
        return ALL[name](*inputs(seed))
