"""A jitted function: find its program, or else just call it."""

import dis
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

from maskops._core.scalars import SCALARS
from maskops._core.trees import CONTAINERS, map_tree
from maskops._core.view import CPU
from maskops._dispatch import dispatch
from maskops._dispatch.framework import DaskFound, JitFound, TorchOpNeeded, TracerFound
from maskops._dispatch.reader import PLAIN, Probe, Recorder
from maskops._dispatch.signature import arguments_of, inputs_in
from maskops._jit.function import JitTree
from maskops._jit.graph import Graph
from maskops._jit.intake import is_static, split_arguments
from maskops._jit.origins import Origin
from maskops._jit.tracers import is_host_scalar
from maskops._ops.inputs import Input
from maskops.adapters._compilers import torch_is_tracing

TIES_BEFORE_WARNING = 8

_MOST_WATCHED, _UNBOUND = 64, object()
_HOLDERS = frozenset([np.ndarray, *CONTAINERS])
_TRACING = ContextVar[Graph | None]("maskops.jit", default=None)


class Jitted:
    """The caches know it only by its `key`, so they keep no user's function alive."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.key = function, object()
        self._name = f"jit of {getattr(function, '__name__', type(function).__name__)}"
        self._variables = [(read, partial(_show, read)) for read in _variables_of(function)]
        self._ties: defaultdict[Origin, set[str]] = defaultdict(set)

    def first_call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Make a call that no entry has taken."""
        call = self, arguments, keywords
        if (graph := _TRACING.get()) is not None:
            return self.trace(graph, arguments, keywords)
        if torch_is_tracing(call[1:]) or (subject := self._subject(call)) is None:
            return self.function(*arguments, **keywords)
        recorder = Recorder()
        probe = Probe(recorder, "arguments", call)
        signature, values = split_arguments(self._name, self.key, probe, recorder)
        return dispatch.enter(
            self.key, recorder, signature, values, partial(JitTree, subject=subject)
        )[0]

    def trace(self, graph: Graph, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Call the function on tracers, and tie the trace to the numbers that it can name."""
        origin, graph.trace.origin = graph.trace.origin, None
        for read, show in self._variables:
            if _is_watched(read()):
                graph.trace.setting(show)
        graph.trace.origin = origin
        token = _TRACING.set(graph)
        try:
            return self.function(*arguments, **keywords)
        finally:
            _TRACING.reset(token)

    def ties(self, origin: Origin, value: str) -> None:
        """Note that a line has tied a trace to a number, and warn once if that keeps happening."""
        if len(values := self._ties[origin]) < TIES_BEFORE_WARNING and value not in values:
            values.add(value)
            if len(values) == TIES_BEFORE_WARNING:
                message = (
                    f"maskops.jit: line {origin.line} has turned a length or a number into a "
                    f"Python value for {len(values)} traces, and needs another for each new one; "
                    "write x.shape[0] for len(x), and leave out int() and float()"
                )
                warnings.warn_explicit(message, RuntimeWarning, origin.file, origin.line)

    def _subject(self, call: Any) -> Input | None:
        """Find the first array, if the function is to be traced."""
        try:
            arrays = inputs_in(arguments_of(*split_arguments(self._name, self.key, call, PLAIN)))
        except (TracerFound, TorchOpNeeded, DaskFound, JitFound):
            return None
        if not arrays or any(array.type.requires_grad for array in arrays):
            return None
        is_on_gpu = any(array.view.device != CPU for array in arrays)
        return arrays[0] if is_on_gpu or dispatch.interpreting() else None


def _variables_of(function: Any) -> Iterator[Callable[[], Any]]:
    """Give a reader for each global and each cell that a function, or one that it wraps, names."""
    if hasattr(function, "__code__"):
        names = dict.fromkeys(_globals_in(function.__code__))
        yield from (partial(function.__globals__.get, name, _UNBOUND) for name in names)
        yield from (partial(_contents, cell) for cell in function.__closure__ or ())
    elif hasattr(type(function).__call__, "__code__"):
        yield from _variables_of(type(function).__call__)
    inner = function.func if type(function) is partial else getattr(function, "__wrapped__", None)
    if inner is not None:
        yield from _variables_of(inner)


def _globals_in(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _globals_in(instruction.argval)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it has not been bound yet
        return _UNBOUND


def _is_watched(value: Any) -> bool:
    """Tell whether it is a number, a string, a dtype or the like, or a short container of those."""
    if type(value) in CONTAINERS:
        items = value.values() if type(value) is dict else value
        return len(value) <= _MOST_WATCHED and all(map(_is_watched, items))
    if type(value) is type:
        return issubclass(value, SCALARS)
    is_scalar = issubclass(type(value), (*SCALARS, np.generic))
    # A comparison cannot tell a 0-d array on its left from a NumPy scalar.
    return is_scalar or is_static(type(value)) or is_host_scalar(value)


def _show(read: Callable[[], Any]) -> str:
    """Describe a variable's value, so that 1, 1.0 and True differ and NaN equals itself."""
    if _may_hold_array(value := read()):  # whose `repr` would round
        value = map_tree(lambda leaf: [leaf[()]] if is_host_scalar(leaf) else leaf, value)
    return f"{type(value)} {value!r}"


def _may_hold_array(value: Any) -> bool:
    """Rule out, without a walk, the scalars and flat containers that most calls have."""
    if type(value) not in CONTAINERS:
        return is_host_scalar(value)
    return not _HOLDERS.isdisjoint(map(type, value.values() if type(value) is dict else value))
