"""Entries: emitted functions from a call's arguments to its results.

An entry makes the intake's tests and reads for one kind of call, and goes straight on to that
signature's programs. Where one of its guards sees something else, it returns the entry for that,
or None if there is none yet. So an operation's entries form a decision tree too.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from maskops._core.locks import REGISTRIES
from maskops._dispatch.program_tree import ProgramTree
from maskops._dispatch.reader import Recorder

Entry = Callable[[Any], Any]  # gives a list of results, another entry, or None

FIRST: dict[Hashable, Entry] = {}  # the one to try first, for an operation or a jitted function
_guards: dict[Entry, Sequence[tuple[Hashable, dict[Hashable, Any]]]] = {}  # of every entry


def add(key: Hashable, recorder: Recorder, tree: ProgramTree, values: Sequence[Any]) -> None:
    """Finish a recorded intake, whose parameter is `arguments`, and hang it in its tree."""
    source = recorder.source
    given = [source.let(text) if "." in text else text for text in map(recorder.text, values)]
    # The first call of its kind meets the same exception, and knows what to do with it.
    source.lines[:] = [
        "try:",
        *(f"    {line}" for line in source.lines),
        "except Exception: return",
    ]
    tree.write_call(source, given)
    _guards[entry := source.compile(["arguments"])] = recorder.guards
    other = FIRST.setdefault(key, entry)
    while other is not entry:
        pairs = zip(_guards[other], recorder.guards, strict=False)
        fork = next(((others, own) for (theirs, others), (own, _) in pairs if own != theirs), None)
        if fork is None:  # another thread has added the same
            del _guards[entry]
            return
        other = fork[0].setdefault(fork[1], entry)


def count() -> int:
    return len(_guards)


def clear() -> None:
    with REGISTRIES:
        FIRST.clear()
        _guards.clear()
