"""Run a call by the program for its class, which is traced if need be."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from maskops._core.errors import BadSettingError
from maskops._core.locks import IMPORTS, REGISTRIES
from maskops._core.view import CPU
from maskops._dispatch.framework import Allocator
from maskops._dispatch.program_tree import ProgramTree
from maskops._dispatch.signature import unflatten
from maskops._ops.operands import require_array
from maskops._ops.operation import Input, Operation
from maskops._program.program import Program

Signature = tuple[Any, ...]  # the operation, then `flatten`'s

MAX_PROGRAMS = 2048
_INTERPRETED = object()  # before a signature, so that its NumPy programs stay too

logger = logging.getLogger("maskops")
_is_logging = partial(logger.isEnabledFor, logging.DEBUG)
_trees: dict[Signature, ProgramTree] = {}  # oldest first


def dispatch(
    signature: Signature, values: list[Any], allocator: Allocator | None = None
) -> list[Any]:
    """A compiler brings its own `allocator`."""
    key, tree = signature, _trees.get(signature)
    if tree is None or (tree.on_cpu and interpreting()):
        key, tree = _tree_for(signature, values)
    programs = tree.programs
    try:
        results, program = tree.run(values, allocator)
    finally:
        if tree.programs != programs:
            _remember(key, tree)
    if _is_logging():
        _log(signature[0], tree, program)
    return results


def subject_of(operation: Operation, arguments: Sequence[Any]) -> Input:
    name, given = operation.subject(arguments)
    return require_array(given, name)


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def _tree_for(signature: Signature, values: list[Any]) -> tuple[Signature, ProgramTree]:
    """The tree's key, and the tree, which is new unless it is the interpreter's."""
    subject = subject_of(signature[0], unflatten(signature[1:], values))
    on_cpu = subject.view.device == CPU
    if on_cpu and not interpreting():
        with IMPORTS:  # late, so that a GPU's user never pays
            from maskops._numpy.backend import NumPyBackend

        return signature, ProgramTree(signature, subject, NumPyBackend)
    try:  # Triton is slow to import, and absent outside Linux
        with IMPORTS:
            from maskops._plan.backend import TritonBackend
    except ModuleNotFoundError as error:
        raise BadSettingError(f"the kernels need Triton 3.6 or later, on Linux: {error}") from None
    key = (_INTERPRETED, *signature) if on_cpu else signature
    return key, _trees.get(key) or ProgramTree(signature, subject, TritonBackend)


def _remember(key: Signature, tree: ProgramTree) -> None:
    with REGISTRIES:
        _trees[key] = tree
        excess = sum(kept.programs for kept in _trees.values()) - MAX_PROGRAMS
        while excess > 0:
            excess -= _trees.pop(next(iter(_trees))).programs


def _log(operation: Operation, tree: ProgramTree, program: Program) -> None:
    path = f"{'interpreted' if tree.on_cpu else 'Triton'} kernels: {program.kernels}"
    path = "NumPy" if tree.on_cpu and not interpreting() else path
    framework = type(tree.framework).__name__
    logger.debug("%s, %s on %s: %s", operation.name, framework, program.device, path)
