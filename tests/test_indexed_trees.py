"""One key for many arrays."""

import numpy as np
import pytest
from numpy import s_

from tests import index_reference
from tests.checks import assert_same_bits, at, map_arrays, run
from tests.data import LAYOUTS, WIDTHS, exact_operands, random_bits, random_indices, random_mask
from tests.paths import KERNEL_PATHS, on

INDEX, MASK = random_indices(50, 30), random_mask(30)
TREE = {
    "a": exact_operands((30, 3), "float32", "multiply"),
    "b": [exact_operands(30, "int64", "add"), None, exact_operands((30, 2, 8), "f2", "multiply")],
}
KEYS = {
    "array": INDEX,
    "bool": MASK,
    "slice": s_[::-2],
    "integer": 7,
    "last axes, which differ": s_[..., np.array([2, 2, -1])],
    "bool beside an array": (None, MASK, np.array(True)),
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("method", ["get", "set", "add", "multiply", "max"])
def test_each_leaf_as_if_alone(path, method, key):
    selected = map_arrays(lambda leaf: np.asarray(leaf[key]), TREE)
    if method == "get":
        assert_same_bits(run(path, at("get"), TREE, key), selected)
        return

    def values_for(leaf):
        return exact_operands(leaf[key].shape, leaf.dtype, "multiply", 1)

    for values, of_leaf in [(map_arrays(values_for, TREE), values_for), (2, lambda _: 2)]:
        expected = map_arrays(
            lambda leaf, of_leaf=of_leaf: index_reference.update(method, leaf, key, of_leaf(leaf)),
            TREE,
        )
        assert_same_bits(run(path, at(method), TREE, key, values), expected)


@pytest.mark.parametrize(
    "key", [random_indices(1500, 700) - 20, np.s_[INDEX[:, None], 0]], ids=["rows", "items"]
)
def test_leaves_that_share_a_launch_or_cannot(path, key):
    widths = [1, 2, 3, 5, 1, 1, 2, 3, 1, 40, 1]
    tree = [random_bits((600, n), WIDTHS[i % 5], i) for i, n in enumerate(widths)]
    tree += [LAYOUTS["cropped"](tree[2]), tree[1][:500]]
    fills = [*range(len(tree))]
    expected = [index_reference.get(x, key, mode="drop", fill_value=n) for n, x in enumerate(tree)]
    assert_same_bits(run(path, at("get"), tree, key, mode="drop", fill_value=fills), expected)


def test_where_mirrors_the_tree_or_serves_leaves_of_one_rank(path):
    x, where = np.arange(3), np.array([True, False, True])
    got = run(path, at("get"), (x, -x), s_[:], where=where, fill_value=(7, 8))
    assert [leaf.tolist() for leaf in got] == [[0, 7, 2], [0, 8, -2]]
    got = run(path, at("set"), (x, np.eye(3)), s_[:], 5, where=(None, where[:, None]))
    assert [leaf.tolist() for leaf in got] == [[5, 5, 5], [[5, 5, 5], [0, 1, 0], [5, 5, 5]]]
    with pytest.raises(ValueError, match=r"where is one array.* different ranks; pass a tree"):
        run(path, at("set"), (x, np.eye(3)), s_[:], 5, where=where)


@on(KERNEL_PATHS)
@pytest.mark.parametrize(
    ("method", "key", "once"),
    [
        ("get", INDEX, "gather"),
        ("get", MASK, "pack"),
        ("set", INDEX, "find_winners"),
        ("add", MASK, "nonzero"),
        ("multiply", INDEX, "distribute"),
    ],
)
def test_index_work_and_the_wait_come_once(path, monkeypatch, caplog, tune, method, key, once):
    from maskops._cuda.readback import Cell

    tune()
    waits, wait = [], Cell.wait_for_report
    monkeypatch.setattr(Cell, "wait_for_report", lambda *a: waits.append(None) or wait(*a))
    values = [map_arrays(lambda leaf: leaf[key], TREE)] * (method != "get")
    with caplog.at_level("DEBUG", "maskops"):
        run(path, at(method), TREE, key, *values)
    assert (caplog.messages[0].count(once), len(waits)) == (1, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a, b: at("get")([a, b], np.array([3])), IndexError, "index 3 .* size 2"),
        (lambda a, b: at("add")([b, a], np.array([3, 3]), 1), IndexError, "index 3 .* size 2"),
        (lambda a, b: at("get")({"p": a, "q": b}, 3), IndexError, r"for x\['q'\], index 3"),
        (lambda a, b: at("set")([a, b], 0, [1]), ValueError, "values is a list of 1; expected"),
        (lambda a, b: at("set")([a, b], s_[:], a), ValueError, r"for x\[1\], values of shape"),
        (lambda a, _: at("set")([a, a], [True] * 4, [a, a[:3]]), ValueError, "4 needed, 3 given"),
        (lambda a, _: at("get")([a, 1], 0), TypeError, r"x\[1\] must be an array"),
    ],
)
def test_refused(path, call, error, message):
    with pytest.raises(error, match=message):
        run(path, call, np.arange(4), np.arange(2))
