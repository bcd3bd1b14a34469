"""A program written against a release keeps working: its names stay, and take the same arguments.

saved/names-*.txt list them, as this file prints them when it is run. 0.1.0 is commit 4f7c9c9.
"""

import inspect
from pathlib import Path

import numpy as np
import pytest

import maskops

RELEASES = sorted(Path(__file__).with_name("saved").glob("names-*.txt"))
CHANGED_DEFAULTS = {"Mask.ranks": ("fill_value=-1", "fill_value=None")}  # each is in the changelog
SPECIAL = ("getitem", "invert", "and", "or", "xor", "dlpack", "dlpack_device")


def public_names():
    """Each one's signature without annotations, or "" if it is not called."""
    found = {"adapters.register": maskops.adapters.register}
    for prefix, module in [("", maskops), ("functional.", maskops.functional)]:
        found |= {prefix + name: getattr(module, name) for name in module.__all__}
    owners = {
        name: item for name, item in found.items() if inspect.isclass(item) and "." not in name
    }
    owners |= {"at(x)": type(maskops.at(np.ones(1))), "at(x)[key]": type(maskops.at(np.ones(1))[0])}
    for owner, kind in owners.items():
        names = [name for name in vars(kind) if name[0] != "_" or name.strip("_") in SPECIAL]
        found |= {f"{owner}.{name}": getattr(kind, name) for name in names}
    found["Array"] = None  # only maskops makes one
    return {name: bare_signature(item) if callable(item) else "" for name, item in found.items()}


def bare_signature(function):
    parameters = inspect.signature(function).parameters.values()
    kept = [p.replace(annotation=p.empty) for p in parameters if p.name != "unexpected"]
    return str(inspect.Signature(kept))


def listing(path):
    lines = (line.partition(" ") for line in path.read_text().splitlines())
    return {name: signature for name, _, signature in lines}


def takes_every_call_of(old, new):
    if not (old and new):
        return old == new
    old, new = (inspect.signature(eval(f"lambda {s[1:-1]}: 0")).parameters for s in (old, new))
    positional = [name for name, p in old.items() if p.kind is not p.KEYWORD_ONLY]
    return (
        list(new)[: len(positional)] == positional
        and all(new.get(name) == parameter for name, parameter in old.items())
        and all(p.default is not p.empty for name, p in new.items() if name not in old)
    )


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_names_and_signatures_stay(release):
    now = public_names()
    for name, signature in listing(release).items():
        assert name in now
        signature = signature.replace(*CHANGED_DEFAULTS.get(name, ("", "")))
        assert takes_every_call_of(signature, now[name]), f"{name}{signature} is now {now[name]}"


def test_the_last_release_lists_every_name():
    assert listing(RELEASES[-1]) == public_names()


@pytest.mark.parametrize(
    "changed",
    ["(x, *, a=1)", "(y, x, *, a=1)", "(x, y, *, a=2)", "(x, y, *, a=1, b)", "(x, y)", ""],
)
def test_a_break_is_noticed(changed):
    assert takes_every_call_of("(x, y, *, a=1)", "(x, y, z=0, *, b=0, a=1)")
    assert not takes_every_call_of("(x, y, *, a=1)", changed)


if __name__ == "__main__":
    print(*(f"{name} {signature}".strip() for name, signature in public_names().items()), sep="\n")
