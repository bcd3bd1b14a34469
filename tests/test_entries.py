"""A later call takes an entry, which must notice all that the intake would."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import maskops
from maskops._dispatch import entries
from maskops.functional import _run
from tests import calls
from tests.caches import clear_programs
from tests.checks import assert_same_bits, run

X, MASK = np.arange(4.0), np.array([True, False, False, True])


@pytest.mark.parametrize("name", calls.ALL)
def test_a_second_call_skips_the_intake(path, name, monkeypatch):
    expected = calls.expected(name, 1)
    clear_programs()
    run(path, calls.ALL[name], *calls.inputs())
    monkeypatch.setattr(_run, "first_call", None)
    assert_same_bits(run(path, calls.ALL[name], *calls.inputs(1)), expected)


KINDS = [
    (X, MASK, 9),
    (X, MASK, 9.5),
    (X, MASK, True),
    (X, MASK, X[::-1]),
    (X, MASK.tolist(), 9),
    (X, tuple(MASK), np.float32(9)),
    (X.astype("i2"), MASK, 9),
    (X.reshape(2, 2), MASK.reshape(2, 2), 9),
    ([X], MASK, 9),
    ([X, X], MASK, [1, 2]),
    ((X, X), MASK, (1, 2)),
    ({"a": X, "b": -X}, MASK, {"a": 1, "b": 2}),
    ({"b": X, "a": -X}, MASK, {"a": 1, "b": 2}),
    ({"a": X, "c": -X}, MASK, 3),
]


def first_results():
    return [clear_programs() or maskops.masked_fill(*arguments) for arguments in KINDS]


@pytest.mark.parametrize("seed", range(4))
def test_kinds_of_calls_in_any_order(seed):
    expected = first_results()
    clear_programs()
    for number in np.random.default_rng(seed).integers(len(KINDS), size=200):
        assert repr(maskops.masked_fill(*KINDS[number])) == repr(expected[number])
    assert entries.count() == len(KINDS)


def test_threads_add_entries_at_once():
    expected, start = first_results(), threading.Barrier(8)
    clear_programs()

    def work(seed):
        start.wait()
        order = np.random.default_rng(seed).permutation(len(KINDS))
        return all(repr(maskops.masked_fill(*KINDS[n])) == repr(expected[n]) for n in order)

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(8)))
    assert entries.count() == len(KINDS)


def test_a_tensors_flags_are_read_at_each_call():
    torch = pytest.importorskip("torch")
    x, mask = torch.tensor([1j, 2j]), torch.tensor([True, False])
    assert maskops.masked_fill(x, mask, 0).tolist() == [0, 2j]
    assert maskops.masked_fill(x.conj(), mask, 0).tolist() == [0, -2j]
    assert maskops.masked_fill(x.imag, mask, 0).tolist() == [0, 2]
    assert maskops.masked_fill(x.conj().imag, mask, 0).tolist() == [0, -2]
    x.requires_grad_()
    with torch.no_grad():
        assert maskops.masked_fill(x, mask, 0).tolist() == [0, 2j]
    with pytest.raises(RuntimeError, match="requires"):
        maskops.masked_fill(x, mask, 0)


def test_a_refusal_after_a_good_call_is_worded_as_a_first_one():
    torch = pytest.importorskip("torch")
    x, mask = torch.ones(2, 2), torch.ones(2, 2, dtype=torch.bool)
    maskops.masked_fill(x, mask, 0)
    with pytest.raises(TypeError, match="masked_fill: x must be a dense tensor"):
        maskops.masked_fill(x.to_sparse(), mask, 0)


def test_entries_are_bounded(monkeypatch):
    monkeypatch.setattr("maskops._dispatch.dispatch.MAX_PROGRAMS", 6)
    for key in range(40):
        assert maskops.masked_fill({key: X}, MASK, key)[key][0] == key
    assert entries.count() <= 6
