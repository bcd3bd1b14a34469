"""The numbers of a jitted function."""

import math
import operator
from collections.abc import Callable
from functools import partialmethod
from typing import Any

import numpy as np

from maskops._jit.graph import Graph
from maskops._jit.origins import find_instruction, find_origin
from maskops._jit.spellings import BINARY, COMPARISONS, UNARY
from maskops._jit.tracers import (
    ESCAPED,
    Tracer,
    Undecided,
    begin,
    is_number,
    refuse,
    with_scalar_first,
)
from maskops._symbolic.integers import Symbol
from maskops._symbolic.values import Value, example_of


class Number(Tracer):
    """A scalar that is known at run time: an argument, a length, or arithmetic on those."""

    __slots__ = ("_read", "_value")

    def __init__(self, graph: Graph, value: Any, read: Callable[[], int] | None = None) -> None:
        """With `read`, the number is a count that nothing has needed so far."""
        self.graph, self._value, self._read = graph, value, read

    @property
    def value(self) -> Any:
        """The symbol or the value that the program has for it."""
        if self._read:
            self._value, self._read = self._read(), None
        return self._value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Its type at run time, so that `isinstance` gives what it would without `jit`."""
        return type(example_of(self._value))

    @staticmethod
    def of(function: Callable[..., Any], *operands: Any) -> Any:
        """Apply a function of scalars when the program runs."""
        graph = begin(function.__name__, operands)
        values = [*map(value_of, operands)]
        if function in _SYMBOLIC and all(type(value) in (int, Symbol) for value in values):
            return Number(graph, function(*values))
        # The values decide whether it raises, and the type of a power.
        result = graph.trace.compute(_attempt, function, *values)
        if issubclass(graph.trace.specialize(graph.trace.compute(type, result)), Exception):
            function(*map(example_of, values))
        if isinstance(example_of(result), bool | np.bool_):
            _require_known(graph)
            return graph.trace.specialize(result)
        return Number(graph, result)

    def tied(self) -> Any:
        """Give this call's value, and tie the trace to it."""
        return self.tie(begin("a number", [self]).trace.origin)

    def tie(self, origin: Any) -> Any:
        """Do the same for a line that has looked at it."""
        graph, value = self.graph, self.value
        if type(value) in (Symbol, Value):
            _require_known(graph)
            graph.on_tie(origin, repr(value))
            if type(value) is Symbol:
                return int(value)
            graph.trace.specialize(graph.trace.compute(repr, value))  # which tells -0.0 from 0.0
        return example_of(value)

    def _compare(self, other: Any, relation: Any) -> Any:
        if not is_number(other):
            return NotImplemented
        graph, values = begin("a comparison", [self]), (self.value, value_of(other))
        if not all(type(value) in (int, Symbol) for value in values):
            return Number.of(relation, self, other)
        _require_known(graph)
        return relation(*values)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        given = with_scalar_first(ufunc, arguments)
        if method == "__call__" and not options and ufunc.nout == 1 and all(map(is_number, given)):
            return Number.of(ufunc, *given)
        return super().__array_ufunc__(ufunc, method, *arguments, **options)

    def __bool__(self) -> bool:
        return bool(self._compare(0, operator.ne))

    def __index__(self) -> int:
        """Give the value, and tie the trace to it at the next operation.

        torch and NumPy ask for it while they parse a call, which they then hand to the trace. If
        that call comes next, the value has gone nowhere else.
        """
        if not self.graph.is_open:
            refuse(ESCAPED)
        self.graph.shown.append((self, find_instruction(), find_origin("a number")))
        return operator.index(example_of(self.value))

    def __int__(self) -> int:
        return int(self.tied())

    def __float__(self) -> float:
        return float(self.tied())

    def __hash__(self) -> int:
        return hash(self.tied())

    def __format__(self, form: str) -> str:
        return format(self.tied(), form)

    def __repr__(self) -> str:
        return repr(self.tied()) if self.graph.is_open else "a number traced by maskops.jit"

    def __str__(self) -> str:
        return str(self.tied())

    def __round__(self, *digits: Any) -> Any:
        return Number.of(round, self, *digits)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__} has no attribute {name!r}")
        return getattr(self.tied(), name)

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        return np.asarray(self.tied(), *arguments, **options)


_SYMBOLIC = (operator.add, operator.sub, operator.mul, operator.neg)


def _attempt(function: Callable[..., Any], *numbers: Any) -> Any:
    try:
        return function(*numbers)
    except (ArithmeticError, ValueError) as error:
        return error.with_traceback(None)


def value_of(number: Any) -> Any:
    return number.value if type(number) is Number else number


def _require_known(graph: Graph) -> None:
    if graph.trace.has_guessed:
        graph.is_undecided = True
        raise Undecided


def _operator(function: Callable[..., Any], step: int = 1) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        are_numbers = all(map(is_number, operands))
        return Number.of(function, *operands[::step]) if are_numbers else NotImplemented

    return method


for _hook in BINARY:
    setattr(Number, f"__{_hook}__", _operator(getattr(operator, f"__{_hook}__")))
    setattr(Number, f"__r{_hook}__", _operator(getattr(operator, f"__{_hook}__"), -1))
for _hook in UNARY:
    setattr(Number, f"__{_hook}__", _operator(getattr(operator, _hook)))
for _function in (math.floor, math.ceil, math.trunc):
    setattr(Number, f"__{_function.__name__}__", _operator(_function))
for _hook in COMPARISONS:
    setattr(
        Number, f"__{_hook}__", partialmethod(Number._compare, relation=getattr(operator, _hook))
    )
