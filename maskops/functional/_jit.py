"""The public `jit`."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from maskops._core.errors import RefusalError, type_name
from maskops._dispatch.entries import FIRST
from maskops._jit.jitted import Jitted

P = ParamSpec("P")
R = TypeVar("R")


def jit(function: Callable[P, R]) -> Callable[P, R]:
    """A function that gives the same results, and on GPU arrays runs as one fused program.

    NumPy: `function` itself, which is also what runs on a CPU.
    The host waits for each length from the data that something needs, and once for all checks.

    Lengths and numbers may change at every call. Arrays must be arguments, and cannot be assigned
    into or branched on. Numbers in the function's own globals and closure are read at each call;
    anything that it reaches in another way is a constant.

    >>> import numpy as np
    >>> @jit
    ... def total_above(x, threshold):
    ...     return x[x > threshold].sum()
    >>> float(total_above(np.array([1.0, 5.0, 7.0]), 2.0))
    12.0
    """
    if not callable(function):
        raise TypeError(f"maskops.jit: function must be callable, got {type_name(function)}")
    jitted = Jitted(function)
    key = jitted.key

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            return function(*arguments, **keywords)
        try:
            outcome: Any = FIRST.get(key)
            while outcome is not None:
                if type(outcome := outcome((jitted, arguments, keywords))) is list:
                    return outcome[0]
            return jitted.first_call(arguments, keywords)
        except RefusalError as refusal:
            raise refusal.for_function("jit") from None

    return call
