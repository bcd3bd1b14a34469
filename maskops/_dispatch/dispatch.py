"""Run a call by the program for its class, which is traced if need be."""

import logging
import os
from functools import partial
from typing import Any

from maskops._core.locks import REGISTRIES
from maskops._core.view import CPU
from maskops._dispatch.framework import Allocator
from maskops._dispatch.program_tree import ProgramTree
from maskops._dispatch.signature import Signature, arguments_of
from maskops._ops.context import CpuContext, GpuContext
from maskops._ops.inputs import Input
from maskops._ops.operands import require_array
from maskops._ops.operation import Arguments, Operation
from maskops._program.program import Program

MAX_PROGRAMS = 2048
_INTERPRETED = object()  # before a signature, so that its NumPy programs stay too

logger = logging.getLogger("maskops")
_is_logging = partial(logger.isEnabledFor, logging.DEBUG)
_trees: dict[Signature, ProgramTree] = {}  # oldest first


def dispatch(
    signature: Signature, values: list[Any], allocator: Allocator | None = None
) -> list[Any]:
    """Run a call, and return its results. A compiler brings its own `allocator`."""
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


def subject_of(operation: Operation, arguments: Arguments) -> Input:
    """Find the array that decides a call's framework and device."""
    name, given = operation.subject(arguments)
    return require_array(given, name)


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def _tree_for(signature: Signature, values: list[Any]) -> tuple[Signature, ProgramTree]:
    """Give the tree's key, and the tree, which is new unless it is the interpreter's."""
    subject = subject_of(signature[0], arguments_of(signature, values))
    on_cpu = subject.view.device == CPU
    if on_cpu and not interpreting():
        return signature, ProgramTree(signature, subject, CpuContext)
    key = (_INTERPRETED, *signature) if on_cpu else signature
    return key, _trees.get(key) or ProgramTree(signature, subject, GpuContext)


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
