"""Symbolic integers against plain ones: a program is right wherever its conditions hold."""

import operator
import random

import pytest

from maskops._core.view import CPU
from maskops._symbolic.integers import ceil_div, maximum, minimum
from maskops._symbolic.scope import Require

pytest.importorskip("triton")

from maskops._program.emit import Exits, emit
from maskops._program.trace import Trace

COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]
ARITHMETIC = [
    *[operator.add, operator.sub, operator.mul] * 2,
    minimum,
    maximum,
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else a,
    lambda a, b: ceil_div(a, b) if b > 0 else -a,
    lambda a, _: abs(a),
    lambda a, _: a % 4,
    lambda a, _: a >> 2,
    lambda a, _: 1 << a.bit_length(),
    lambda a, b: a if a % 2 == 0 else b,
]


def random_function(seed):
    """Arithmetic and branches, the same for any inputs."""

    def function(*inputs):
        draw, numbers = random.Random(seed), [*inputs]
        for _ in range(draw.randint(2, 12)):
            a, b = (draw.choice([*numbers, *numbers, draw.randint(-4, 8)]) for _ in range(2))
            first, second = draw.choices(ARITHMETIC, k=2)
            if draw.random() < 0.5:
                first = first if draw.choice(COMPARISONS)(a, b) else second
            numbers.append(first(a, b))
        return numbers

    return function


def traced(function, *example):
    trace = Trace(CPU, dict(enumerate(example)), len(example))
    return trace.finish(function(*trace.inputs))


@pytest.mark.parametrize("batch", range(4))
def test_random_functions(batch):
    draw, accepted = random.Random(batch), 0
    for seed in range(500 * batch, 500 * (batch + 1)):
        function = random_function(seed)
        example, *others = ([draw.randint(-5, 12) for _ in range(3)] for _ in range(60))
        run = emit(traced(function, *example), 0, Exits({}, print)).run
        assert run(None, 0, *example) == function(*example), seed
        for inputs in others:
            if type(outcome := run(None, 0, *inputs)) is list:
                assert outcome == function(*inputs), (seed, example, inputs)
                accepted += 1
    assert accepted > 3000


@pytest.mark.parametrize(
    ("function", "conditions"),
    [
        (lambda a, b: [minimum(a, b), ceil_div(a, 8), a * b == b * a, 4 * a % 2 == 0], 0),
        (lambda a, b: [a > 1, a > 0, a != 0, a * a > 1], 1),
        (lambda a, b: [a % 4 == 0, a * b % 4 == 0, a % 2 == 0], 1),
        (lambda a, b: [a // 16 < 4, a < 100], 1),
        (lambda a, b: [a > 1, b > 1, a * b < 1000, b < 1000, a * b > b], 3),
        (lambda a, b: [a == b + 4, a - b > 3], 1),
    ],
)
def test_nothing_is_asked_that_is_known(function, conditions):
    program = traced(function, 12, 8)
    assert sum(type(step) is Require for step in program.instructions) == conditions


@pytest.mark.parametrize("look", [bool, hash, lambda value: value == 0])
def test_a_trace_cannot_look_at_other_values(look):
    with pytest.raises(AssertionError, match="run-time value"):
        look(Trace(CPU, {0: 1.5}, 1).inputs[0])
