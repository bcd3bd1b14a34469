"""The way from a public function to its operation: directly, through a compiler, or as a graph."""

import sys
from typing import Any, NoReturn

import numpy as np

from maskops._core.errors import RefusalError
from maskops._dispatch.dispatch import first_call
from maskops._dispatch.entries import FIRST
from maskops._dispatch.framework import DaskFound, JitFound, TorchOpNeeded, TracerFound
from maskops._dispatch.signature import match_mirrors
from maskops._ops.operation import Arguments, Operation
from maskops.adapters._compilers import torch_is_tracing


def run(operation: Operation, /, **arguments: Any) -> list[Any]:
    """Make a call. The results are a flat list, which is all that a compiler's op can return."""
    torch = sys.modules.get("torch")
    try:
        if torch is None or not torch.compiler.is_dynamo_compiling():
            outcome: Any = FIRST.get(operation)
            while outcome is not None:
                if type(outcome := outcome(arguments)) is list:
                    return outcome
        return _route(operation, arguments)
    except RefusalError as refusal:
        raise refusal.for_function(operation.name) from None


def _route(operation: Operation, given: Arguments) -> list[Any]:
    """Make a call that no entry has taken."""
    arguments = match_mirrors(operation, given)
    if not torch_is_tracing(arguments):
        if sys.modules.get("jax") and not given.get("along", True):
            from maskops.adapters import _jax_slices

            if _jax_slices.are_among(given["key"]):
                return run(operation, **_jax_slices.rewrite(given))
        try:
            return first_call(operation, given)
        except TracerFound:
            from maskops.adapters import _jax_keys, _jax_trace

            if _jax_keys.are_among(arguments):
                return _jax_keys.move(run, operation, arguments)
            return _jax_trace.stage(operation, arguments)
        except JitFound as found:
            return found.stage(operation, arguments)
        except DaskFound as found:
            return found.build_graph(operation, arguments)
        except TorchOpNeeded:
            pass
    from maskops.adapters import _torch_compile

    return _torch_compile.stage(operation.name, arguments)


def refuse_keywords(function: str, unexpected: dict[str, Any]) -> NoReturn:
    """Raise as Python would, but with a word for those who come from torch."""
    name = next(iter(unexpected))
    advice = "; it is called axis here" if name == "dim" else ""
    raise TypeError(f"maskops.{function}: got an unexpected keyword argument {name!r}{advice}")


def dtype_name(dtype: Any) -> str | None:
    """Name any framework's dtype."""
    if not isinstance(dtype, type | str):
        return None if dtype is None else str(dtype).removeprefix("torch.")
    try:
        return np.dtype(dtype).name
    except TypeError:
        return str(dtype)
