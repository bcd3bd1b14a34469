"""A program written against a release keeps working: its names stay, and take the same arguments.

saved/names.txt lists them, as this file prints them when it is run. Only add to it, unless the
changelog gives the step to upgrade.
"""

import inspect
from pathlib import Path

import numpy as np

import maskops

NAMES = Path(__file__).with_name("saved") / "names.txt"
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


def listing():
    return [f"{name} {signature}".strip() for name, signature in public_names().items()]


def test_names_and_signatures_are_those_listed():
    assert listing() == NAMES.read_text().splitlines()


if __name__ == "__main__":
    print(*listing(), sep="\n")
