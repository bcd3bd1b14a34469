"""Integers that the data decide, while a compiler asks for the shapes of a call's results."""

import operator
from collections.abc import Callable
from typing import Any

_TYPICAL = 2


class ValueNeededError(Exception):
    """The error for a result whose axes, or their number, would depend on an `Unknown`."""


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Make an operator's method, and its reflection."""

    def apply(left: Any, right: Any) -> "Unknown":
        symbols = [n.symbol if type(n) is Unknown else n for n in (left, right)]
        return Unknown(None if any(n is None for n in symbols) else function(*symbols))

    return apply, lambda self, other: apply(other, self)


def _comparison(function: Callable[[int, int], bool]) -> Callable[[Any, Any], bool]:
    return lambda _, other: function(_TYPICAL, other if type(other) is int else _TYPICAL)


class Unknown:
    """An integer that the data decide, and a compiler does not have.

    A comparison gets the answer that lets a check pass, and the real call checks again. So it
    equals any length but 0 and 1, and is otherwise small. No result's shape may rest on such an
    answer: `minimum`, `maximum` and broadcasting give a new `Unknown` instead.
    """

    __slots__ = ("symbol",)
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, symbol: Any = None) -> None:
        self.symbol = symbol  # the compiler's expression for it, if it has one

    def __repr__(self) -> str:
        return "?" if self.symbol is None else repr(self.symbol)

    def __eq__(self, other: object) -> bool:
        return other not in (0, 1) if type(other) is int else hasattr(other, "__index__")

    def __index__(self) -> int:
        raise ValueNeededError

    def __abs__(self) -> "Unknown":
        return Unknown()

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __lt__, __le__, __gt__, __ge__ = map(
        _comparison, (operator.lt, operator.le, operator.gt, operator.ge)
    )


def is_unknown(*numbers: Any) -> bool:
    """Tell whether any of the numbers is an `Unknown`."""
    return Unknown in map(type, numbers)
