"""What a trace holds in place of a run-time value that is no integer."""

from typing import Any, NoReturn

from maskops._symbolic.integers import Symbol


class Value:
    """A run-time value that can be passed on but not looked at: no condition would record that."""

    __slots__ = ("example", "variable")

    def __init__(self, variable: int, example: Any) -> None:
        self.variable, self.example = variable, example

    def __repr__(self) -> str:
        return repr(self.example)

    def _refuse(self, *_: Any) -> NoReturn:
        raise AssertionError("a trace looked at a run-time value")

    __bool__ = __eq__ = __hash__ = _refuse


def example_of(value: Any) -> Any:
    """Give this call's value, for a message or for its type, which a program's calls all share."""
    return value.example if type(value) in (Symbol, Value) else value
