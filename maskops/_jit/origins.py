"""The line of the user's code that some work came from, for an error that arises later."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from maskops._core.errors import RefusalError

_LIBRARIES = ("maskops", "numpy", "cupy", "torch")


class Origin(NamedTuple):
    operation: str  # what the user called
    file: str
    line: int
    function: str


def find_origin(operation: str) -> Origin:
    frame = _users_frame()
    return Origin(operation, frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def find_instruction() -> tuple[int, int]:
    """Identify the instruction that the user's code is running."""
    frame = _users_frame()
    return id(frame), frame.f_lasti


def _users_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame


def call_from(origin: Origin, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function. If it raises, the traceback ends at the origin."""
    try:
        return function(*arguments)
    except RefusalError as refusal:
        error = refusal.for_function(origin.operation)
    except (ArithmeticError, ValueError) as fault:  # of Python's, on the user's numbers
        error = fault
    code = compile("\n" * (origin.line - 1) + "raise error", origin.file, "exec")
    exec(code.replace(co_name=origin.function), {"error": error})
    raise AssertionError
