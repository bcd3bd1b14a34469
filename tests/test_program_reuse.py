"""A later call runs an earlier one's program, which must hold nothing of that call."""

import numpy as np
import pytest

import maskops
from tests import calls, index_reference
from tests.caches import count_programs
from tests.checks import assert_same_bits, at, check, map_arrays, run
from tests.data import random_bits, random_mask


@pytest.mark.parametrize("name", calls.ALL)
def test_new_data_needs_no_new_program(path, name):
    programs = []
    for seed in range(3):
        expected = calls.expected(name, seed)
        assert_same_bits(run(path, calls.ALL[name], *calls.inputs(seed)), expected)
        programs.append(count_programs())
    assert programs[0] == programs[2] > 0


def repeat(path, function, *arguments, **options):
    for _ in range(2):
        run(path, function, *arguments, **options)


X, MASK = random_bits((8, 8)), random_mask((8, 8))
NEAR_MISSES = {
    "shape": (X[:7], MASK[:7], 0.0),
    "strides": (X.T, MASK, 0.0),
    "dtype": (X.view("i4"), MASK, 0.0),
    "alignment": (random_bits(65)[1:].reshape(8, 8), MASK, 0.0),
    "mask's dtype": (X, MASK.astype("i4") << 8, 0.0),
    "value": (X, MASK, 1.0),
    "value's sign": (X, MASK, -0.0),
    "value's type": (X, MASK, np.array(5, "f")),
}


@pytest.mark.parametrize("change", NEAR_MISSES)
def test_program_is_not_misapplied_to_other_arguments(path, change):
    repeat(path, maskops.masked_fill, X, MASK, 0.0)
    check(path, "masked_fill", *NEAR_MISSES[change])


def test_program_is_not_misapplied_to_another_key(path):
    rows = np.array([6, 1])
    for key in [np.s_[rows, 1:6], np.s_[rows, 0:5], np.s_[1:5, rows], np.s_[rows, 1:5, None], rows]:
        repeat(path, at("get"), X, np.s_[rows, 1:5])
        assert_same_bits(run(path, at("get"), X, key), index_reference.get(X, key))


def test_program_is_not_misapplied_to_another_tree(path):
    for tree in [{"b": X, "a": X.T}, {"a": X}, {"a": X, "b": [X.T]}, (X, X.T)]:
        repeat(path, maskops.masked_select, {"a": X, "b": X.T}, MASK)
        expected = map_arrays(lambda leaf: leaf[MASK], tree)
        assert_same_bits(run(path, maskops.masked_select, tree, MASK), expected)


def test_registering_takes_effect_on_a_repeat(path):
    class Column(np.ndarray):
        pass

    for _ in range(3):
        maskops.masked_fill(X.view(Column), MASK, 0)
    maskops.adapters.register(Column, lambda result: np.from_dlpack(result).view(Column))
    assert type(maskops.masked_fill(X.view(Column), MASK, 0)) is Column


def test_a_repeat_is_logged(path, caplog):
    repeat(path, maskops.masked_fill, X, MASK, 0)
    with caplog.at_level("DEBUG", "maskops"):
        run(path, maskops.masked_fill, X, MASK, 0)
    assert len(caplog.messages) == 1


def test_scalars_that_compare_equal_are_told_apart(path):
    payload = np.array(0x7FC00123, "i4").view("f4")[()]
    for value in (0.0, -0.0, 0, np.float32(-0.0), np.float32("nan"), payload, 1, 1.0):
        check(path, "masked_fill", np.ones(2, "f"), np.array([True, False]), value)
    run(path, maskops.nonzero, np.ones(2), size=1)
    with pytest.raises(TypeError, match="got bool"):
        run(path, maskops.nonzero, np.ones(2), size=True)


def test_flag_that_is_an_array_is_read_at_each_call(path):
    x, index = np.zeros(2, int), np.array([-1])
    for wrap in (False, True, False):
        options = {"mode": "drop", "wrap_negative_indices": np.array([wrap])}
        assert run(path, maskops.index_put, x, index, 1, **options).tolist() == [0, wrap]
    assert run(path, maskops.nonzero, np.eye(2), as_tuple=np.array([False])).shape == (2, 2)


def test_errors_belong_to_their_own_call(path):
    x = np.arange(4)
    for _ in range(2):
        assert run(path, at("get"), x, np.array([3])).tolist() == [3]
        with pytest.raises(IndexError, match="index 7 "):
            run(path, at("get"), x, np.array([7]))
        check(path, "masked_scatter", x, x == 1, x[:1])
        with pytest.raises(ValueError, match="3 needed, 1 given"):
            run(path, maskops.masked_scatter, x, x != 1, x[:1])


def test_one_array_in_two_places(path):
    x, other = path.array(np.array([0, 2])), path.array(np.array([5, 0]))
    assert path.numpy(maskops.masked_fill(x, x, 9)).tolist() == [0, 9]
    assert path.numpy(maskops.masked_fill(x, other, 9)).tolist() == [9, 2]
