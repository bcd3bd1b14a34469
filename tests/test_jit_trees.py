"""Containers go into a jitted function and come out of it whole."""

import collections
import dataclasses

import numpy as np
import pytest

from maskops import jit
from tests.checks import assert_same_bits
from tests.paths import KERNEL_PATHS, on
from tests.test_jit import State, X

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Doubled:
    x: object
    rate: float = dataclasses.field(init=False, default=1.0)

    def __post_init__(self):
        self.x = self.x * 2


class Batch(dict):
    rate = 1


@on(KERNEL_PATHS)
def test_trees_keywords_and_numbers(path):
    @jit
    def function(point, *, state, extra):
        moved = dataclasses.replace(state, position=state.position * state.step + extra["b"][1])
        return (
            {"point": Point(point.y, point.x + extra["a"]), "state": moved},
            len(state.name),
            None,
        )

    x = path.array(X)
    for step, offset in ((0.5, 1), (2.0, np.float32(3)), (-1.0, 7)):
        extra = {"a": offset, "b": [None, 1.5]}
        got, letters, nothing = function(Point(x, x), state=State(x, step, "gas"), extra=extra)
        assert (type(got["point"]), letters, nothing) == (Point, 3, None)
        assert (got["state"].step, got["state"].name) == (step, "gas")
        assert_same_bits(path.numpy(got["point"].y), X + offset)
        assert_same_bits(path.numpy(got["state"].position), X * step + 1.5)


@on(KERNEL_PATHS)
def test_keys_that_are_equal_keep_their_types(path):
    function, x = jit(lambda tree: tree), path.array(X)
    keys = 1, True, 1.0, 0.0, -0.0, (1,), (True,)
    assert [repr(*function({key: x})) for key in keys] == [*map(repr, keys)]


@on(KERNEL_PATHS)
def test_a_number_may_be_a_key_of_a_result(path):
    function, x = jit(lambda x, n: {n: x, (n, x.shape[0]): x}), path.array(X)
    for number in (3, 4):
        assert repr([*function(x, number)]) == repr([number, (number, 5)])


@on(KERNEL_PATHS)
def test_a_dataclass_keeps_every_attribute_and_is_set_up_once(path):
    @jit
    def function(given):
        return given, Doubled(given.x * given.rate + given.shift)

    given = Doubled(path.array(X))
    for given.rate, given.shift in ((3.0, 1), (0.5, 2)):
        same, made = function(given)
        assert (type(same), same.rate, same.shift) == (Doubled, given.rate, given.shift)
        assert_same_bits(path.numpy(same.x), X * 2)
        assert_same_bits(path.numpy(made.x), (X * 2 * given.rate + given.shift) * 2)


@on(KERNEL_PATHS)
def test_a_mapping_whose_attributes_would_be_lost_is_refused(path):
    function, batch = jit(lambda batch: batch["x"] * batch.rate), Batch(x=path.array(X))
    assert_same_bits(path.numpy(function(batch)), X)
    batch.rate = 2
    with pytest.raises(TypeError, match=r"Batch has attributes.*dataclass"):
        function(batch)
