"""The way from a public function to its operation: directly, through a compiler, or as a graph."""

from typing import Any, NoReturn

import numpy as np

from maskops._core.errors import RefusalError
from maskops._dispatch.containers import exports_dlpack, matched_by_name
from maskops._dispatch.dispatch import dispatch
from maskops._dispatch.framework import DaskFound, TorchOpNeeded, TracerFound
from maskops._dispatch.signature import flatten
from maskops._ops.operation import Operation
from maskops.adapters._compilers import torch_is_tracing


def run(operation: Operation, *arguments: Any) -> list[Any]:
    """The results as a flat list, which is all that a compiler's custom op can return."""
    signature: list[Any] = [operation]
    values: list[Any] = []
    try:
        if operation.mirrors and not exports_dlpack(type(arguments[0])):
            arguments = _with_matched_mirrors(operation, arguments)
        if not torch_is_tracing(arguments):
            try:
                flatten(arguments, signature, values)
                return dispatch(tuple(signature), values)
            except TracerFound:
                from maskops.adapters import _jax_keys, _jax_trace

                if _jax_keys.are_among(arguments):
                    return _jax_keys.move(run, operation, arguments)
                return _jax_trace.stage(operation, arguments)
            except DaskFound as found:
                return found.build_graph(operation, arguments)
            except TorchOpNeeded:
                pass
        from maskops.adapters import _torch_compile

        return _torch_compile.stage(operation.name, arguments)
    except RefusalError as refusal:
        raise refusal.for_function(operation.name) from None


def _with_matched_mirrors(operation: Operation, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    matched = list(arguments)
    for place, name in operation.mirrors:
        matched[place] = matched_by_name(arguments[0], arguments[place], name)
    return tuple(matched)


def refuse_keywords(function: str, unexpected: dict[str, Any]) -> NoReturn:
    """As Python would, but with a word for those who come from torch."""
    name = next(iter(unexpected))
    advice = "; it is called axis here" if name == "dim" else ""
    raise TypeError(f"maskops.{function}: got an unexpected keyword argument {name!r}{advice}")


def dtype_name(dtype: Any) -> str | None:
    """Of any framework's dtype."""
    if not isinstance(dtype, type | str):
        return None if dtype is None else str(dtype).removeprefix("torch.")
    try:
        return np.dtype(dtype).name
    except TypeError:
        return str(dtype)
