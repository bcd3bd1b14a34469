"""The one table from NumPy's, CuPy's and torch's names to the functions that `jit` traces.

A function's own name is the array API's. Each takes a `Call`, and then the user's arguments.
"""

import inspect
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from maskops._core.errors import BadTypeError
from maskops._jit.graph import Graph

# fmt: off
_OTHER_NAMES = {
    "subtract": "sub", "multiply": "mul", "divide": "true_divide div", "remainder": "mod",
    "pow": "power", "negative": "neg", "abs": "absolute fabs", "round": "around rint",
    "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge",
    "equal": "eq", "not_equal": "ne", "bitwise_invert": "invert bitwise_not",
    "left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift", "clip": "clamp",
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2",
    "asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh",
    "astype": "to type type_as bool byte char short int long half bfloat16 float double",
    "min": "amin", "max": "amax", "concat": "concatenate cat", "reshape": "view",
    "ravel": "flatten", "expand_dims": "unsqueeze", "copy": "clone contiguous detach",
    "zeros_like": "ones_like", "zeros": "ones new_zeros new_ones", "full": "new_full",
}
_OTHER_PARAMETERS = {
    "dim": "axis", "keepdim": "keepdims", "a_min": "min", "a_max": "max", "size": "shape",
    "exponent": "other", "end": "stop",
}

# Python's operators, by the names of their hooks.
BINARY = {
    "add": ("add", "+"), "sub": ("subtract", "-"), "mul": ("multiply", "*"),
    "truediv": ("divide", "/"), "floordiv": ("floor_divide", "//"), "mod": ("remainder", "%"),
    "pow": ("pow", "**"), "and": ("bitwise_and", "&"), "or": ("bitwise_or", "|"),
    "xor": ("bitwise_xor", "^"), "lshift": ("left_shift", "<<"), "rshift": ("right_shift", ">>"),
}
UNARY = {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "bitwise_invert"}
COMPARISONS = {
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "eq": "equal", "ne": "not_equal",
}
# fmt: on

OPERATORS = {name: getattr(operator, f"__{hook}__") for hook, (name, _) in BINARY.items()}
OPERATORS |= {name: getattr(operator, hook) for hook, name in COMPARISONS.items()}
_OWN_NAMES = {other: own for own, others in _OTHER_NAMES.items() for other in others.split()}

FUNCTIONS: dict[str, Callable[..., Any]] = {}


class Call(NamedTuple):
    """A call as the user has spelled it."""

    graph: Graph
    name: str
    function: Any
    arguments: Sequence[Any]
    options: Mapping[str, Any]


def canonical(name: str) -> str:
    return _OWN_NAMES.get(name, name)


def is_offered(function: Any, module: str) -> bool:
    """Tell whether a function is the one that a module has under its name, and no namesake."""
    return getattr(sys.modules[module], function.__name__, None) is function


def traces(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Enter the decorated function in the table."""

    def enter(function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function)

        def trace(*spelling: Any) -> Any:
            call = Call(*spelling)
            given = ((name, value) for name, value in call.options.items() if value is not None)
            options = {_OTHER_PARAMETERS.get(name, name): value for name, value in given}
            try:
                signature.bind(call, *call.arguments, **options)
            except TypeError as error:
                raise BadTypeError(
                    f"{call.name} cannot be traced with these arguments ({error}); "
                    "leave that out, or call it outside the function"
                ) from None
            return function(call, *call.arguments, **options)

        FUNCTIONS.update(dict.fromkeys(names, trace))
        return function

    return enter
