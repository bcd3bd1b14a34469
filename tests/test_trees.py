"""One mask for many arrays, per-row compaction, and padding from a scalar."""

import dataclasses
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from functools import partial
from types import MappingProxyType

import numpy as np
import pytest

import maskops
from tests import reference
from tests.checks import assert_same_bits, fetch, map_arrays, run
from tests.data import CHUNK, LAYOUTS, WIDTHS, random_bits, random_mask
from tests.paths import KERNEL_PATHS, on

MASK = random_mask(30)
TREE = {
    "a": random_bits((30, 3)),
    "b": [random_bits(30, "int64"), (random_bits((30, 2, 8), "float16"),)],
}


def test_each_leaf_as_if_alone(path):
    selected = map_arrays(lambda leaf: leaf[MASK], TREE)
    filled = map_arrays(lambda leaf: reference.masked_fill(leaf, MASK, 2, axis=0), TREE)
    padded = map_arrays(lambda leaf: reference.masked_fill(leaf, ~MASK, 2, axis=0), TREE)
    assert_same_bits(run(path, maskops.masked_select, TREE, MASK, axis=0), selected)
    assert_same_bits(run(path, maskops.masked_fill, TREE, MASK, 2, axis=0), filled)
    assert_same_bits(run(path, maskops.masked_scatter, filled, MASK, selected, axis=0), TREE)
    assert_same_bits(run(path, maskops.masked_scatter, 2, MASK, selected, axis=0), padded)


def test_values_may_mirror_the_tree(path):
    x, mask = {"p": np.arange(2), "q": np.ones(2, "f")}, np.array([False, True])
    got, count = run(
        path,
        maskops.masked_select,
        x,
        mask,
        size=2,
        fill_value={"q": 0.5, "p": -1},
        return_count=True,
    )
    assert (got["p"].tolist(), got["q"].tolist(), count) == ([1, -1], [1, 0.5], 1)
    got = run(path, maskops.masked_fill, x, mask, {"p": [7, 8], "q": 3})
    assert (got["p"].tolist(), got["q"].tolist()) == ([0, 8], [1, 3])


def test_named_tuple_keeps_its_type():
    point = namedtuple("Point", "x y")(np.arange(2), np.arange(2.0))
    assert maskops.masked_fill(point, True, 4).y.tolist() == [4, 4]


@dataclasses.dataclass(frozen=True)
class Columns:
    a: object
    b: object
    rows: int = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "rows", len(self.a))

    def __getitem__(self, name):
        return getattr(self, name)


CONTAINERS = [dict, OrderedDict, UserDict, MappingProxyType, partial(defaultdict, list)]


@pytest.mark.parametrize("make", [*CONTAINERS, lambda items: Columns(**items)])
def test_containers_and_none_come_back(path, make):
    a, mask = path.array(np.arange(3)), [False, True, True]
    tree = make({"a": a, "b": [None, a]})
    selected = maskops.masked_select(tree, mask)
    for got, expected in [
        (selected, [1, 2]),
        (maskops.masked_fill(tree, mask, {"a": 7, "b": [None, 7]}), [0, 7, 7]),
        (maskops.masked_scatter(tree, [1, 1, 0], selected), [1, 2, 2]),
        (maskops.masked_scatter(9, mask, selected, axis=0), [9, 1, 2]),
    ]:
        assert (type(got), got["b"][0]) == (type(tree), None)
        assert got["a"].tolist() == got["b"][1].tolist() == expected
        assert getattr(got, "rows", len(expected)) == len(expected)
    assert tree["a"] is a


@pytest.mark.parametrize("base", [dict, UserDict])
def test_mapping_with_a_constructor_of_its_own_gives_a_dict(base):
    class Batch(base):
        def __init__(self, ids):
            super().__init__(ids=ids)

    got = maskops.masked_fill(Batch(np.arange(2)), True, 4)
    assert (type(got), got["ids"].tolist()) == (dict, [4, 4])


def test_dataclass_holds_just_the_results():
    @dataclasses.dataclass
    class Scaled:
        a: object
        extra: object = dataclasses.field(init=False, default=None)

        def __post_init__(self):
            self.a = self.a * 2

    tree = Scaled(np.arange(3))
    tree.extra = np.arange(3)
    got = maskops.masked_select(tree, [False, True, True])
    assert (got.a.tolist(), got.extra.tolist()) == ([2, 4], [1, 2])


@on(KERNEL_PATHS)
def test_one_scan_and_one_wait(path, monkeypatch, caplog, tune):
    from maskops._cuda.readback import Cell

    tune()
    waits, wait = [], Cell.wait_for_report
    monkeypatch.setattr(Cell, "wait_for_report", lambda *a: waits.append(None) or wait(*a))
    with caplog.at_level("DEBUG", "maskops"):
        selected = run(path, maskops.masked_select, TREE, MASK, axis=0)
        run(path, maskops.masked_scatter, TREE, MASK, selected, axis=0)
    kernels = [message.rpartition(": ")[2] for message in caplog.messages]
    assert kernels == ["pack, select_leaves", "pack, scatter, scatter, scatter"]
    assert len(waits) == 2


@on(KERNEL_PATHS)
@pytest.mark.parametrize("size", [None, 0, 700, 3000])
@pytest.mark.parametrize("axis", [None, 0])
def test_leaves_that_share_a_launch_or_cannot(path, axis, size):
    mask, widths = random_mask(2001), [1, 2, 3, 5, 1, 1, 2, 3, 1, 0] if axis == 0 else [3] * 3
    tree = [random_bits((2001, n), WIDTHS[i % 5], i) for i, n in enumerate(widths)]
    tree.append(LAYOUTS["cropped"](tree[2]))
    mask = mask if axis == 0 else mask[:, None]
    expected = [reference.masked_select(leaf, mask, axis=axis, size=size) for leaf in tree]
    assert_same_bits(run(path, maskops.masked_select, tree, mask, axis=axis, size=size), expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
@pytest.mark.parametrize(("shape", "axis"), [((12,), 0), ((3, 4), 1), ((4,), -2), ((5,), -1)])
def test_scalar_x(path, shape, axis, dtype):
    full_shape = {0: (12, 8), 1: (2, 3, 4, 5), -2: (3, 4, 8), -1: (7, 5)}[axis]
    x, mask = random_bits(full_shape, dtype), random_mask(shape)
    source, expected = (
        reference.masked_select(x, mask, axis=axis),
        reference.masked_fill(x, ~mask, 3, axis=axis),
    )
    for scalar in (3, np.array(3, dtype)):
        assert_same_bits(
            run(path, maskops.masked_scatter, scalar, mask, source, axis=axis), expected
        )


@pytest.mark.parametrize("layout", ["row-major", "column-major"])
@pytest.mark.parametrize(
    ("shape", "mask_ndim", "batch_dims", "size"),
    [
        ((50, 37), 2, 1, 16),
        ((3, CHUNK // 2 + 1), 2, 1, 4100),
        ((4, 3, 10, 8), 3, 2, 5),
        ((4, 3, 10, 3), 3, 1, 40),
        ((6, 4), 1, 1, 2),
        ((70, 512), 2, 1, 256),
        ((900, 37), 2, 1, 18),
        ((20, 1024), 2, 1, 1024),
        ((20, 1025), 2, 1, 600),
        ((2, 3, 4, 5), 4, 2, 10),
        ((0, 5), 2, 1, 2),
        ((3, 0), 2, 1, 2),
        ((3, 5), 2, 1, 0),
    ],
)
def test_batch_dims(path, shape, mask_ndim, batch_dims, size, layout):
    x, mask = LAYOUTS[layout](random_bits(shape)), random_mask(shape[:mask_ndim])
    batches = shape[:batch_dims]
    expected, counts = (
        np.empty((*batches, size, *shape[mask_ndim:]), x.dtype),
        np.empty(batches, int),
    )
    for batch in np.ndindex(batches):
        expected[batch], counts[batch] = reference.masked_select(
            x[batch], mask[batch], axis=0, size=size, fill_value=-1, return_count=True
        )
    got = run(
        path,
        maskops.masked_select,
        x,
        mask,
        size=size,
        fill_value=-1,
        batch_dims=batch_dims,
        return_count=True,
    )
    assert_same_bits(got, (expected, counts))
    if size >= counts.max(initial=0):
        back = run(path, maskops.masked_scatter, 0, mask, expected, batch_dims=batch_dims)
        assert_same_bits(back, reference.masked_fill(x, ~mask, 0, axis=0))
    listed = run(path, maskops.nonzero, mask, size=size, batch_dims=batch_dims, as_tuple=True)
    for batch in np.ndindex(batches):
        alone = reference.nonzero(mask[(*batch, ...)], size=size, as_tuple=True)
        assert_same_bits(tuple(column[batch] for column in listed), alone)


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
@pytest.mark.parametrize("length", [5, 32, 48, 100, 256, 500, 512, 1008])
def test_short_batches(path, length, dtype):
    x, size = random_bits((40, length), dtype), length // 3
    mask = np.stack([random_mask(length, density) for density in np.linspace(0, 1, len(x))])
    rows = [
        reference.masked_select(*row, size=size, fill_value=1) for row in zip(x, mask, strict=True)
    ]
    padding = np.ones((), dtype)
    got = run(path, maskops.masked_select, x, mask, size=size, fill_value=padding, batch_dims=1)
    assert_same_bits(got, np.stack(rows))


A = np.zeros(30)
DEEP = [A]
for _ in range(40):
    DEEP = [DEEP]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            lambda: maskops.masked_select([A, A[:, None]], MASK),
            ValueError,
            r"x\[1\] has shape \(30, 1\).* need axis",
        ),
        (
            lambda: maskops.masked_select({"k": A, "v": A[1:]}, MASK, axis=0),
            ValueError,
            r"for x\['v'\], mask has shape",
        ),
        (
            lambda: maskops.masked_select([A, 1], MASK),
            TypeError,
            r"x\[1\] must be an array, got int",
        ),
        (lambda: maskops.masked_select([], MASK), ValueError, "x holds no array"),
        (lambda: maskops.masked_select(DEEP, MASK), ValueError, "nested more than 32 deep"),
        (
            lambda: maskops.masked_scatter([A, A], MASK, [A]),
            ValueError,
            "source is a list of 1; expected a list of 2",
        ),
        (
            lambda: maskops.masked_scatter([A, A], MASK, [A, A[:1]]),
            ValueError,
            r"source\[1\] is too short",
        ),
        (lambda: maskops.masked_scatter(0, MASK, A), TypeError, "x is a scalar, which needs axis"),
        (
            lambda: maskops.masked_fill({"k": A}, MASK, {"v": 1}),
            ValueError,
            r"keys \['v'\]; expected .*\['k'\]",
        ),
        (
            lambda: maskops.masked_fill([A, A.astype("u1")], MASK, [0, -1]),
            ValueError,
            r"value\[1\] -1 does not fit",
        ),
        (lambda: maskops.nonzero(MASK, batch_dims=1), ValueError, "batch_dims needs size"),
        (lambda: maskops.nonzero(MASK, size=1, batch_dims=2), ValueError, "batch_dims is 2"),
        (
            lambda: maskops.masked_scatter(A, MASK, A, batch_dims=1),
            ValueError,
            r"source has shape \(30,\); expected \(30, count\)",
        ),
        (
            lambda: maskops.masked_scatter(A, MASK, A, axis=0, batch_dims=1),
            ValueError,
            "batch_dims excludes axis",
        ),
        (lambda: maskops.masked_select(A, MASK, batch_dims=1), ValueError, "batch_dims needs size"),
        (
            lambda: maskops.masked_select(A, MASK, size=1, batch_dims=2),
            ValueError,
            "batch_dims is 2",
        ),
    ],
)
def test_refused(function, error, message):
    with pytest.raises(error, match=message):
        function()


Forward, Backward = namedtuple("Forward", "a b"), namedtuple("Backward", "b a")


@dataclasses.dataclass
class Fields:
    b: object
    a: object


MIRRORED = {
    "fill": lambda x, v: maskops.masked_fill(x, [True], v(1, 2)),
    "select": lambda x, v: maskops.masked_select(x, [False], size=1, fill_value=v(1, 2)),
    "scatter": lambda x, v: maskops.masked_scatter(x, [True], v(x.a + 1, x.b + 2)),
    "get": lambda x, v: maskops.at(x)[[0]].get(where=v(False, True), fill_value=v(1, 9)),
    "add": lambda x, v: maskops.at(x)[[0]].add(v(1, 2)),
    "put": lambda x, v: maskops.put_along_axis(x, [0], v(1, 2)),
    "repeat": lambda x, v: maskops.repeat(x, [0], size=1, fill_value=v(1, 2)),
    "reduce": lambda x, v: maskops.segment_reduce(
        x, v("sum", "min"), offsets=[0, 0], fill_value=v(None, 2), dtype=v("f8", "f4")
    ),
}


@pytest.mark.parametrize("kind", [Backward, Fields, dict])
@pytest.mark.parametrize("name", MIRRORED)
def test_fields_are_matched_by_name(path, name, kind):
    x = Forward(*(path.array(np.zeros(1, "f")) for _ in range(2)))
    got = MIRRORED[name](x, lambda a, b: kind(b=b, a=a))
    by_position = MIRRORED[name](x, lambda a, b: (a, b))
    assert_same_bits(fetch(path.numpy, got), fetch(path.numpy, by_position))
    assert got.a.tolist() != got.b.tolist()


def test_nested_fields_are_matched_and_other_ones_are_refused():
    x = [Forward(np.zeros(1), np.zeros(1))]
    (got,) = maskops.masked_fill(x, True, [Backward(b=2, a=1)])
    assert (got.a.tolist(), got.b.tolist()) == ([1], [2])
    with pytest.raises(
        ValueError, match=r"value has the keys \['a', 'c'\]; expected the keys \['a', 'b'\]"
    ):
        maskops.masked_fill(x, True, [namedtuple("Other", "a c")(1, 2)])


SHARED = {
    "mask": [
        maskops.masked_select,
        lambda x, m: maskops.masked_fill(x, m, 0),
        lambda x, m: maskops.masked_scatter(x, m, x),
    ],
    "ids": [lambda x, m: maskops.segment_reduce(x, "sum", ids=m, num_segments=2)],
    "where": [lambda x, m: maskops.segment_reduce(x, "sum", offsets=[0, 2], where=m)],
    "indices": [maskops.take_along_axis],
    "counts": [maskops.repeat],
}


@pytest.mark.parametrize("name", SHARED)
def test_one_for_each_leaf_is_never_stacked(path, name):
    x, flags = (path.array(np.ones((2, 2))),) * 2, path.array(np.array([1, 0]))
    for function in SHARED[name]:
        for mirror in (flags, flags), [flags, flags], ([1, 0], [0, 1]):
            with pytest.raises(ValueError, match=f"all leaves of x share one {name}; call once"):
                function(x, mirror)


def test_what_is_neither_an_array_nor_a_tree_is_named():
    class Graph:
        def __len__(self):
            return 1

        def keys(self):
            return ["x"]

    with pytest.raises(TypeError, match=r"x is a .*Graph, which has keys.*arrays that it holds"):
        maskops.masked_select(Graph(), True)
    with pytest.raises(TypeError, match="x must be an array, got a Mask, which serves only"):
        maskops.at(maskops.Mask([True]))[0].get()
