"""Write a Python function as text, and compile it.

The text holds numbers, numbered names and words of this package. All else, and so any user's
string, is a constant that it refers to by name.
"""

from collections.abc import Callable, Sequence
from typing import Any


class Source:
    """The body of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._constants: dict[str, Any] = {}

    def constant(self, value: Any) -> str:
        """Give the text for a value."""
        if (
            value is None
            or type(value) is bool
            or (type(value) is int and value.bit_length() <= 64)
        ):
            return repr(value)
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def let(self, expression: str) -> str:
        """Evaluate an expression here, and give the name of its value."""
        self.lines.append(f"t{len(self.lines)} = {expression}")
        return f"t{len(self.lines) - 1}"

    def text(self, parameters: Sequence[str]) -> str:
        return "\n    ".join([f"def run({', '.join(parameters)}):", *self.lines])

    def compile(self, parameters: Sequence[str]) -> Callable[..., Any]:
        exec(compile(self.text(parameters), "<maskops program>", "exec"), self._constants)
        run: Callable[..., Any] = self._constants.pop("run")  # among its globals, it is a cycle
        return run
