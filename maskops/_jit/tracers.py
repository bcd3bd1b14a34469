"""How a framework's functions reach a trace, through the tracers that a jitted function gets."""

from collections.abc import Sequence
from typing import Any, NoReturn, cast

import numpy as np

from maskops._core.errors import RefusalError, type_name
from maskops._core.scalars import SCALARS
from maskops._core.trees import leaves_in, split_operands
from maskops._dispatch.registry import framework_for
from maskops._jit.graph import Graph
from maskops._jit.origins import find_instruction
from maskops._jit.spellings import COMPARISONS, FUNCTIONS, OPERATORS, canonical, is_offered

ESCAPED = "a traced value was kept beyond its call; return it from the function instead"


class Undecided(BaseException):
    """Python has looked at a number while a count was still a guess. The program must run first."""


def refuse(message: str) -> NoReturn:
    raise TypeError(f"maskops.jit: {message}")


def unlisted(name: str) -> str:
    return f"{name} cannot be traced; call it outside the function, or see docs/jit.md for others"


class Tracer:
    """The hooks through which NumPy's, CuPy's and torch's functions reach a trace."""

    __slots__ = ("graph",)
    __array_priority__ = 1000
    graph: Graph

    def __deepcopy__(self, _: Any = None) -> Any:
        return self

    __copy__ = __deepcopy__

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        if method != "__call__" or not is_offered(ufunc, "numpy"):
            refuse(unlisted(f"{ufunc.__name__}.{method}".removesuffix(".__call__")))
        function = self.graph.dialect.own_function(ufunc)
        given = with_scalar_first(ufunc, arguments)
        if self.graph.dialect.is_torch and is_number(given[0]) and not options:
            # A NumPy scalar's operator has come here, which would have left a tensor to its own.
            function = OPERATORS.get(canonical(ufunc.__name__), function)
        return spelled(ufunc.__name__, function, given, options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if not is_offered(function, "numpy"):
            refuse(unlisted(f"{function.__module__}.{function.__name__}"))
        own = self.graph.dialect.own_function(function)
        _forget_parsed((arguments, options))
        return spelled(function.__name__, own, arguments, options, self.graph)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *given: Any, **options: Any) -> Any:
        if type(kernel).__name__ != "ufunc" or not kernel.name.startswith("cupy_"):
            refuse(unlisted(f"the kernel {kernel.name}"))
        return spelled(kernel.name.removeprefix("cupy_"), kernel, given, options)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, given: Any = (), options: Any = None) -> Any:
        refuse_other_arrays((given, options))
        if not is_offered(function, "torch") or function.__name__ == "equal":  # which reduces
            refuse(unlisted(f"torch's {function.__name__}"))
        _forget_parsed((given, options))
        return spelled(function.__name__, function, given, options or {})


def is_number(value: Any) -> bool:
    return isinstance(value, SCALARS)  # as a `Number` claims to be


def with_scalar_first(ufunc: Any, arguments: Sequence[Any]) -> Sequence[Any]:
    """Undo what a NumPy scalar does before it compares: it makes itself a 0-d array."""
    first, *rest = arguments
    is_comparison = ufunc.__name__ in COMPARISONS.values()
    return (first[()], *rest) if is_comparison and is_host_scalar(first) else arguments


def is_host_scalar(value: Any) -> bool:
    return type(value) is np.ndarray and not value.ndim


def begin(operation: str, operands: Any, graph: Graph | None = None) -> Graph:
    """Find the trace that some operands belong to, and note an operation in it."""
    leaves = leaves_in(operands, split_operands)
    graphs = {leaf.graph for leaf in leaves if issubclass(type(leaf), Tracer)}
    graph, *others = graphs | {graph} if graph else graphs
    if others or not graph.is_open:
        refuse(ESCAPED)
    shown, graph.shown = graph.shown, []
    for number, _, origin in shown:
        number.tie(origin)
    if graph.is_undecided:
        raise Undecided
    graph.begin(operation)
    return graph


def _forget_parsed(operands: Any) -> None:
    """Tie no number that a framework has looked at only to parse the call that it now hands on."""
    for leaf in leaves_in(operands):
        if issubclass(type(leaf), Tracer) and (shown := leaf.graph.shown):
            here = find_instruction()
            shown[:] = [look for look in shown if look[0] is not leaf or look[1] != here]


def refuse_other_arrays(operands: Any) -> None:
    for leaf in leaves_in(operands, split_operands):
        is_array = framework_for(kind := cast(Any, type(leaf))) or hasattr(kind, "__array__")
        if is_array and not issubclass(kind, Tracer | np.generic):
            refuse(
                f"a {type_name(leaf)} that is no argument of the function would go stale; pass it "
                "as one, or make it with zeros_like, full_like, new_zeros or arange(like=)"
            )


def spelled(name: str, function: Any, given: Any, options: Any, graph: Graph | None = None) -> Any:
    """Trace a framework's function, method or operator. `function` is asked for dtypes."""
    if canonical(name) not in FUNCTIONS:
        refuse(unlisted(name))
    refuse_other_arrays((given, options))
    try:
        graph = begin("jit", (given, options), graph)
        return FUNCTIONS[canonical(name)](graph, name, function, given, options)
    except RefusalError as refusal:
        raise refusal.for_function("jit") from None
