"""Symbolic integers, and arithmetic that serves them and plain ones alike.

Lowerings are written for `int`. Given a `Symbol`, each comparison takes the branch that its example
takes, and records that as a condition. The functions at the end record none, so prefer them.
"""

import operator
from typing import Any, cast

from maskops._symbolic import polynomials
from maskops._symbolic.polynomials import Terms
from maskops._symbolic.scope import Scope
from maskops._symbolic.unknown import Unknown, is_unknown

_OPERATORS: dict[str, Any] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    "min": min,
    "max": max,
    "bit_length": lambda number, _: number.bit_length(),
    "named": lambda number, _: number,
}


class Symbol:
    """An integer that stands for any value, and carries this call's as its example.

    It is no subclass of int, since C code would then read the example and record nothing. It prints
    as its example, so a message that a trace words is right for the call in hand.
    """

    __slots__ = ("_terms", "example", "scope")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, scope: Scope, terms: Terms, example: int) -> None:
        self.scope, self._terms, self.example = scope, terms, example

    @property
    def terms(self) -> Terms:
        return self.scope.facts.resolve(self._terms)

    def __repr__(self) -> str:
        return repr(self.example)

    def __index__(self) -> int:
        """Give the example, and tie the program to this one value."""
        self.scope.require_zero(self._less(self.example))
        return self.example

    def __add__(self, other: Any) -> Any:
        terms = polynomials.add(self._terms, _terms(other))
        return self._make(terms, self.example + _example(other))

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int | Symbol):
            return NotImplemented
        terms = polynomials.multiply(self._terms, _terms(other))
        return self._make(terms, self.example * _example(other))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return self._make(self._less(other), self.example - _example(other))

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __floordiv__(self, other: Any) -> Any:
        terms, divisor = self.terms, _terms(other)
        if len(divisor) == 1:
            ((monomial, coefficient),) = divisor.items()
            if (exact := polynomials.divide_exactly(terms, monomial, coefficient)) is not None:
                return self._make(exact, self.example // _example(other))
        return self._apply("//", self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._apply("//", other, self) if other else 0

    def __mod__(self, other: Any) -> Any:
        if type(other) is not int or other <= 0:
            return self._apply("%", self, other)
        terms = self.scope.facts.remainder(self.terms, other)
        if not polynomials.is_constant(terms):
            terms = self.scope.define("%", terms, polynomials.constant(other))
        return self._make(terms, self.example % other)

    def __rmod__(self, other: Any) -> Any:
        return self._apply("%", other, self)

    def __lshift__(self, other: Any) -> Any:
        return self * (1 << other)

    def __rlshift__(self, other: Any) -> Any:
        return self._apply("<<", other, self)

    def __rshift__(self, other: Any) -> Any:
        return self // (1 << other)

    def bit_length(self) -> Any:
        return self._apply("bit_length", self, 0)

    def __ge__(self, other: Any) -> bool:
        holds, excess = self.example >= _example(other), self._less(other)
        self.scope.require_at_least_zero(excess if holds else polynomials.add({(): -1}, excess, -1))
        return holds

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __gt__(self, other: Any) -> bool:
        return bool(self >= other + 1)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | Symbol):
            return False
        holds = self.example == _example(other)
        (self.scope.require_zero if holds else self.scope.require_nonzero)(self._less(other))
        return holds

    def __bool__(self) -> bool:
        return self != 0

    def _less(self, other: Any) -> Terms:
        return polynomials.add(self._terms, _terms(other), -1)

    def _make(self, terms: Terms, example: int) -> Any:
        terms = self.scope.facts.resolve(terms)
        return example if polynomials.is_constant(terms) else Symbol(self.scope, terms, example)

    def _apply(self, name: str, left: Any, right: Any) -> Any:
        example = _OPERATORS[name](_example(left), _example(right))
        operands = _terms(left), _terms(right)
        if all(map(polynomials.is_constant, operands)):
            return example
        terms = self.scope.facts.resolve(self.scope.define(name, *operands))
        low, high = self.scope.facts.bounds(terms)
        return example if low == high else self._make(terms, example)


def _terms(number: Any) -> Terms:
    return number.terms if type(number) is Symbol else polynomials.constant(operator.index(number))


def _example(number: Any) -> int:
    return number.example if type(number) is Symbol else operator.index(number)


def _extreme(name: str, first: Any, second: Any) -> Any:
    if is_unknown(first, second):
        return Unknown()
    symbol = first if type(first) is Symbol else second
    if type(symbol) is not Symbol:
        return _OPERATORS[name](first, second)
    low, high = symbol.scope.facts.bounds(_terms(first - second))
    if low >= 0 or high <= 0:
        return first if (low >= 0) == (name == "max") else second
    return symbol._apply(name, first, second)


def minimum(first: int, second: int) -> int:
    return cast(int, _extreme("min", first, second))


def maximum(first: int, *others: int) -> int:
    for other in others:
        first = _extreme("max", first, other)
    return first


def named(number: Any) -> int:
    """Make a sum one variable, since a product of n sums would expand to 2**n terms."""
    is_sum = type(number) is Symbol and len(number.terms) > 1
    return cast(int, number._apply("named", number, 0) if is_sum else number)


def ceil_div(number: int, divisor: int) -> int:
    """Divide by a positive divisor, rounding up."""
    return (number + divisor - 1) // divisor


def are_known_equal(first: int, second: int) -> bool:
    """Tell whether two numbers are equal in every call, from the conditions so far."""
    return type(difference := first - second) is int and difference == 0
