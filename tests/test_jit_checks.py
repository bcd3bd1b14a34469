"""Under `jit`, a gather's indices are checked by the kernel that reads it, or else on their own."""

import numpy as np
import pytest

import maskops
from maskops import at, jit, segment_reduce
from tests.checks import run
from tests.paths import KERNEL_PATHS, on
from tests.test_jit import check
from tests.test_jit_programs import launches_and_waits

pytestmark = on(KERNEL_PATHS)

LENGTH = 2500
TABLE = np.arange(50, dtype="i4") * 7 % 10
INDEX = np.arange(LENGTH, dtype="i4") * 13 % 100 - 50
INNER = np.arange(LENGTH) % (LENGTH - 1) > 0  # all but the first and the last
IDS = {"num_segments": 10}

# Each takes what is gathered, a mask, and ids.
READ_WHOLE = {
    "stored": lambda g, m, i: g + 1,
    "totalled": lambda g, m, i: g.sum(),
    "totalled along an axis": lambda g, m, i: g.reshape(-1, 50).max(0),
    "totalled under a mask": lambda g, m, i: g[m].sum(),
    "scanned": lambda g, m, i: g.cumsum(),
    "joined": lambda g, m, i: np.concatenate([i[:1], g]),
    "as a mask": lambda g, m, i: i[g > 4],
    "as counts": lambda g, m, i: maskops.repeat(i, g & 1),
    "as ids": lambda g, m, i: segment_reduce(i, "sum", ids=g, where=m, mode="drop", **IDS),
    "as where": lambda g, m, i: segment_reduce(i, "sum", ids=i, where=g > 4, **IDS),
    "as values": lambda g, m, i: segment_reduce(g, "max", ids=i, **IDS),
    "as weights": lambda g, m, i: segment_reduce(i, "sum", ids=i, weights=g, **IDS),
    "as the indices of a set": lambda g, m, i: at(i[:10])[g].set(i, mode="drop"),
}
READ_IN_PART = {
    "selected": lambda g, m, i: g[m],
    "as masked values": lambda g, m, i: segment_reduce(g, "max", ids=i, where=m, **IDS),
    "as masked weights": lambda g, m, i: segment_reduce(
        (i, i, i), "sum", ids=i, weights=g, where=m, **IDS
    ),
    "a prefix": lambda g, m, i: g[:-1] + 1,
    "a prefix, as a mask": lambda g, m, i: i[:-1][g[:-1] > 4],
    "a suffix, as ids": lambda g, m, i: at(i)[g[1:]].add(1, mode="drop"),
    "one item, as values": lambda g, m, i: at(i)[i].add(g[7]),
    "overlapping rows": lambda g, m, i: at(i)[np.broadcast_to(g[:1250], (2, 1250))].add(1),
    "picked": lambda g, m, i: segment_reduce(g, "sum", ids=i, indices=i + 1, **IDS),
    "by offsets": lambda g, m, i: segment_reduce(g, "sum", offsets=np.arange(1, 9, like=g)),
    "beside no items": lambda g, m, i: g[:, None] + i[:0],
}
READERS = READ_WHOLE | READ_IN_PART


def reading(name):
    return lambda table, index, mask: READERS[name](table[index], mask, index % 10)


def spoiled(position, value=50):
    index = INDEX.copy()
    index[position] = value
    return index


@pytest.mark.parametrize("name", READERS)
def test_every_reader_leaves_no_index_unchecked(path, name):
    check(path, reading(name), TABLE, INDEX, INNER)
    function = jit(reading(name))
    for position, value in ((0, -51), (-1, 50)):
        with pytest.raises(IndexError, match=f"index {value} is out of range"):
            run(path, function, TABLE, spoiled(position, value), INNER)


@pytest.mark.parametrize("name", READ_WHOLE)
def test_a_reader_of_every_item_needs_no_launch_for_the_check(path, name):
    assert "check" not in launches_and_waits(path, reading(name), TABLE, INDEX, INNER)[0]


@pytest.mark.parametrize("strategy", ["atomics", "private", "sorted", "winners", "one launch"])
@pytest.mark.parametrize("method", ["add", "set"])
@pytest.mark.parametrize("role", range(3), ids=["index", "values", "where"])
def test_every_strategy_checks(path, force, strategy, method, role):
    def function(table, indices, mask):
        index, values, flags = (table[own] for own in indices)
        return getattr(at(table)[index], method)(values, where=mask & (flags > 1))

    force(strategy, f"{strategy}, dense")
    check(path, function, TABLE, [INDEX] * 3, INNER)
    indices = [spoiled(-1) if own == role else INDEX for own in range(3)]
    with pytest.raises(IndexError, match="index 50 is out of range"):
        run(path, jit(function), TABLE, indices, INNER)


def test_indices_that_are_switched_off_raise_no_flag(path):
    def function(table, index, mask):
        return table[table[index[mask]]].sum()

    arguments = TABLE, spoiled([0, -1], 99), INNER
    assert launches_and_waits(path, function, *arguments) == (["total_parts"] * 2, 1)
    check(path, function, *arguments)
    with pytest.raises(IndexError, match="index 99 is out of range"):
        run(path, jit(function), TABLE, spoiled([0, 1], 99), INNER)


def test_no_index_fits_an_empty_table(path):
    with pytest.raises(IndexError, match="size 0"):
        run(path, jit(reading("totalled")), TABLE[:0], INDEX, INNER)


def test_each_axis_is_checked(path):
    def function(table, rows, columns):
        return table.reshape(5, 10)[rows, columns] + 1

    check(path, function, TABLE, INDEX % 5, INDEX % 10)
    for rows, columns, axis in ((INDEX % 6, INDEX % 10, 0), (INDEX % 5, INDEX % 11, 1)):
        with pytest.raises(IndexError, match=f"axis {axis}"):
            run(path, jit(function), TABLE, rows, columns)


def test_errors_come_in_the_order_of_the_code(path):
    @jit
    def function(table, first, ids, last):
        return table[first], segment_reduce(ids, "sum", ids=ids, **IDS), table[last]

    good = INDEX % 10
    for arguments, words in [
        ((good + 41, good + 1, good + 60), "index 50"),
        ((good, good + 1, good + 60), "id 10"),
        ((good, good, good + 60), "index 60"),
    ]:
        with pytest.raises(IndexError, match=words):
            run(path, function, TABLE, *arguments)


@pytest.mark.parametrize("rows", [False, True])
def test_a_bad_index_is_blamed_for_what_follows_from_it(path, rows):
    def function(table, index):
        gathered = table.reshape(-1, 2)[index].ravel() if rows else table[index]
        return maskops.repeat(gathered, gathered - 1)

    with pytest.raises(IndexError, match="index 99 is out of range"):
        run(path, jit(function), TABLE + 1, np.array([0, 99]))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2", "c8"])
def test_means_counts_and_fill_values(path, dtype):
    def function(x, ids, fill):
        fills = None, 3, fill, fill
        ops = "mean", "count", "mean", "sum"
        return segment_reduce(x, ops, ids=ids, num_segments=12, fill_value=fills)[1:]

    x = np.stack([INDEX % 4, INDEX % 3], 1).astype(dtype)
    check(path, function, x[:640], INDEX[:640] % 10, np.array(-2, "i1"))
