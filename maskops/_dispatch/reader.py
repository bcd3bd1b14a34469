"""How the intake looks at a call's arguments: at once, or while it records what it does.

The intake's rules are ordinary code, in `signature.flatten` and in each framework's `read`. They
get at the arguments only through a `Reader`, so a `Recorder` can turn one pass of them into a
straight function for all calls of the same kind.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

from maskops._program.source import Source


class Reader:
    """Works on the values themselves."""

    def known(self, value: Any) -> Any:
        """Look at a hashable value, on which the rules may then branch."""
        return value

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function, which gives the same for the same arguments throughout a call."""
        return function(*arguments)

    def kind(self, value: Any) -> Any:
        """Look at a value's type."""
        return type(value)

    def truth(self, value: Any) -> bool:
        """Look at whether a value is true."""
        return bool(value)

    def items(self, sequence: Any, length: int | None = None) -> Sequence[Any]:
        """Look at a sequence's length, unless the rules know it, and give its items."""
        return tuple(sequence)

    def give_up(self) -> None:
        """Note that this pass holds for this call alone."""


PLAIN = Reader()


class Probe:
    """Stands for a value. It has the text that gives it, and the call in hand as its example."""

    __slots__ = ("example", "recorder", "text")

    def __init__(self, recorder: "Recorder", text: str, example: Any) -> None:
        self.recorder, self.text, self.example = recorder, text, example

    def __getattr__(self, name: str) -> "Probe":
        return Probe(self.recorder, f"{self.text}.{name}", getattr(self.example, name))

    def __getitem__(self, key: Any) -> "Probe":
        return self.recorder.let(f"{self.text}[{self.recorder.text(key)}]", self.example[key])

    def __call__(self) -> "Probe":
        return self.recorder.let(f"{self.text}()", self.example())

    def _refuse(self, *_: Any) -> NoReturn:
        raise AssertionError("the intake looked at an argument behind its reader's back")

    __bool__ = __eq__ = __hash__ = __iter__ = __len__ = _refuse


class Recorder(Reader):
    """Writes each step as source. Each look becomes a *guard*, which tests for the same outcome."""

    def __init__(self) -> None:
        self.source, self.is_general = Source(), True
        # For each guard: what it expects, and the functions to try for other outcomes.
        self.guards: list[tuple[Hashable, dict[Hashable, Any]]] = []
        self._guarded: set[str] = set()
        self._calls: dict[tuple[Any, ...], tuple[str, Any]] = {}  # probes would make a cycle

    def text(self, value: Any) -> str:
        return value.text if type(value) is Probe else self.source.constant(value)

    def let(self, expression: str, example: Any) -> Probe:
        return Probe(self, self.source.let(expression), example)

    def known(self, value: Any) -> Any:
        if type(value) is not Probe:
            return value
        if value.text not in self._guarded:
            self._guarded.add(value.text)
            expected, others = value.example, dict[Hashable, Any]()
            differs = "is not" if expected is None or isinstance(expected, bool | type) else "!="
            test = f"{value.text} {differs} {self.text(expected)}"
            self.source.lines.append(f"if {test}: return {self.text(others.get)}({value.text})")
            self.guards.append((expected, others))
        return value.example

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        key = function, *(a.text if type(a) is Probe else (a,) for a in arguments)
        if key not in self._calls:
            expression = f"{self.text(function)}({', '.join(map(self.text, arguments))})"
            example = function(*map(example_of, arguments))
            self._calls[key] = self.source.let(expression), example
        return Probe(self, *self._calls[key])

    def kind(self, value: Any) -> Any:
        return self._look_by(type, value)

    def truth(self, value: Any) -> bool:
        return not self.known(Probe(self, f"(not {self.text(value)})", not example_of(value)))

    def items(self, sequence: Any, length: int | None = None) -> Sequence[Any]:
        if type(sequence) is not Probe:
            return tuple(sequence)
        if length is None:
            self._look_by(len, sequence)
        line = len(self.source.lines)
        items = [Probe(self, f"t{line}_{i}", item) for i, item in enumerate(sequence.example)]
        self.source.lines.append(f"[{', '.join(item.text for item in items)}] = {sequence.text}")
        return items

    def give_up(self) -> None:
        self.is_general = False

    def _look_by(self, builtin: Callable[[Any], Any], value: Any) -> Any:
        """Guard what a built-in gives. By its own name, Python calls it more quickly."""
        if type(value) is not Probe:
            return builtin(value)
        return self.known(Probe(self, f"{builtin.__name__}({value.text})", builtin(value.example)))


def example_of(value: Any) -> Any:
    return value.example if type(value) is Probe else value
