"""Find the programs for a call that no entry takes, and keep their number bounded."""

import os
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from maskops._core.locks import REGISTRIES
from maskops._core.view import CPU
from maskops._dispatch import entries
from maskops._dispatch.framework import Allocator
from maskops._dispatch.program_tree import ProgramTree
from maskops._dispatch.reader import Probe, Recorder, example_of
from maskops._dispatch.signature import Signature, arguments_of, match_mirrors, split_call
from maskops._ops.inputs import Input
from maskops._ops.operands import require_array
from maskops._ops.operation import Arguments, Operation

MAX_PROGRAMS = 2048

# By signature and by whether the interpreter was on; oldest first.
_trees: dict[tuple[Signature, bool], ProgramTree] = {}


def call(operation: Operation, arguments: Arguments) -> list[Any]:
    """Make a call, by its entry if it has one."""
    outcome: Any = entries.FIRST.get(operation)
    while outcome and type(outcome) is not list:
        outcome = outcome(arguments)
    return first_call(operation, arguments) if outcome is None else outcome


def first_call(operation: Operation, arguments: Arguments) -> list[Any]:
    """Make a call, and record its intake as the entry for later ones of its kind."""
    recorder = Recorder()
    given = Probe(recorder, "arguments", arguments)
    recorder.known(recorder.call(len, given))
    probes = match_mirrors(operation, {name: given[name] for name in arguments}, recorder)
    signature, values = split_call(operation, probes, recorder)
    return enter(operation, recorder, signature, values)


def enter(
    key: Hashable,
    recorder: Recorder,
    signature: Signature,
    values: Sequence[Any],
    new_tree: Callable[..., ProgramTree] | None = None,
) -> list[Any]:
    """Make a call whose intake has been recorded, and keep that among the entries of `key`."""
    examples = [*map(example_of, values)]
    tree = _tree_for(signature, examples, new_tree)
    if tree.device == CPU:
        recorder.known(recorder.call(interpreting))
    with REGISTRIES:
        if entries.count() >= MAX_PROGRAMS:
            entries.clear()
        if recorder.is_general:
            entries.add(key, recorder, tree, values)
    return tree.run(examples)


def dispatch(
    signature: Signature, values: Sequence[Any], allocator: Allocator | None = None
) -> list[Any]:
    """Make a call that has been split already. A compiler brings its own `allocator`."""
    return _tree_for(signature, values).run(values, allocator)


def forget() -> None:
    """Drop all programs and entries."""
    with REGISTRIES:
        _trees.clear()
        entries.clear()


def subject_of(operation: Operation, arguments: Arguments) -> Input:
    """Find the array that decides a call's framework and device."""
    name, given = operation.subject(arguments)
    return require_array(given, name)


def interpreting() -> bool:
    """Tell whether CPU arrays take the kernels, under Triton's interpreter."""
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def _tree_for(
    signature: Signature, values: Sequence[Any], new_tree: Callable[..., ProgramTree] | None = None
) -> ProgramTree:
    key = signature, interpreting()
    if (tree := _trees.get(key)) is None:
        if new_tree is None:
            subject = subject_of(signature[0], arguments_of(signature, values))
            new_tree = partial(ProgramTree, subject=subject)
        tree = _trees[key] = new_tree(signature, values, key[1], _evict)
        _evict()
    return tree


def _evict() -> None:
    """Drop the oldest trees while there are too many programs. Entries may lead to them."""
    with REGISTRIES:
        excess = sum(tree.programs for tree in [*_trees.values()]) - MAX_PROGRAMS
        while excess > 0:
            excess -= _trees.pop(next(iter(_trees))).programs
            entries.clear()
