"""Run a call: by the program for its class, which is traced if need be, or on NumPy."""

import logging
import os
import threading
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from maskops._core.errors import BadSettingError
from maskops._core.view import CPU
from maskops._dispatch.framework import Allocator, Framework
from maskops._dispatch.signature import unflatten
from maskops._numpy.backend import NumPyBackend
from maskops._ops.operands import require_array
from maskops._ops.operation import Input, Operation

if TYPE_CHECKING:
    from maskops._dispatch.program_tree import ProgramTree

Signature = tuple[Any, ...]  # the operation, then `flatten`'s

MAX_PROGRAMS = 2048

logger = logging.getLogger("maskops")
_is_logging = partial(logger.isEnabledFor, logging.DEBUG)
_trees: dict[Signature, "ProgramTree"] = {}  # oldest first
_lock = threading.Lock()


def dispatch(
    signature: Signature, values: list[Any], allocator: Allocator | None = None
) -> list[Any]:
    """A compiler brings its own `allocator`."""
    tree = _trees.get(signature)
    if tree is None or (tree.on_cpu and not interpreting()):
        operation, arguments = signature[0], unflatten(signature[1:], values)
        subject = subject_of(operation, arguments)
        if subject.view.device == CPU and not interpreting():
            return _run_on_numpy(operation, arguments, subject)
        tree = _new_tree(signature, subject)
    programs = tree.programs
    try:
        results, program = tree.run(values, allocator)
    finally:
        if tree.programs != programs:
            _remember(signature, tree)
    if _is_logging():
        kind = "interpreted" if tree.on_cpu else "Triton"
        _log(signature[0], tree.framework, program.device, f"{kind} kernels: {program.kernels}")
    return results


def subject_of(operation: Operation, arguments: Sequence[Any]) -> Input:
    name, given = operation.subject(arguments)
    return require_array(given, name)


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def _run_on_numpy(operation: Operation, arguments: Sequence[Any], subject: Input) -> list[Any]:
    framework = cast(Framework, subject.framework)
    results = operation.body(NumPyBackend(subject), *arguments)
    if _is_logging():
        _log(operation, framework, CPU, "NumPy")
    return [framework.export(result.owner, subject.view.owner) for result in results]


def _new_tree(signature: Signature, subject: Input) -> "ProgramTree":
    try:  # Triton is slow to import, and absent outside Linux
        from maskops._dispatch.program_tree import ProgramTree
    except ModuleNotFoundError as error:
        raise BadSettingError(f"the kernels need Triton 3.6 or later, on Linux: {error}") from None
    return ProgramTree(signature, cast(Framework, subject.framework), subject.view.device)


def _remember(signature: Signature, tree: "ProgramTree") -> None:
    with _lock:
        _trees[signature] = tree
        excess = sum(kept.programs for kept in _trees.values()) - MAX_PROGRAMS
        while excess > 0:
            excess -= _trees.pop(next(iter(_trees))).programs


def _log(operation: Operation, framework: Framework, device: Any, path: str) -> None:
    logger.debug("%s, %s on %s: %s", operation.name, type(framework).__name__, device, path)
