"""Refusals: errors raised below the public functions, which add their own name to them."""

from typing import Any

from numpy.exceptions import AxisError

from maskops._symbolic.values import example_of


class RefusalError(Exception):
    """An error that reaches the caller as the built-in `public` type, with the function's name."""

    public: type[Exception]

    def for_function(self, name: str) -> Exception:
        return self.public(f"maskops.{name}: {self}")

    def of_argument(self, name: str) -> "RefusalError":
        """Put an argument's name before a refusal from code that did not know it."""
        return type(self)(f"{name} {self}")


class BadTypeError(RefusalError):
    public = TypeError


class BadValueError(RefusalError):
    public = ValueError


class BadIndexError(RefusalError):
    public = IndexError


class BadAxisError(RefusalError):
    public = AxisError  # both a ValueError, as in JAX, and an IndexError, as in torch


class BadSettingError(RefusalError):
    """A call with good arguments that cannot work here: capture, grad mode, no driver."""

    public = RuntimeError


def type_name(value: object) -> str:
    return class_name(type(example_of(value)))


def class_name(kind: Any) -> str:
    return f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
