"""Read a call in any format of saved `torch.export` programs. No other file knows of them.

A program holds an operation's name and a recipe for its arguments.

| Version | The recipe has |
| --- | --- |
| 1 | The arguments by position, without those that version 2 added at the end |
| 2 | The arguments by position |
| 3 | The arguments by the names of the operation's parameters, less those that have a default |

So a parameter that changes its name, its meaning or its default needs a step here.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from maskops._ops import groups, indexing, mask_methods, masks, segments
from maskops._ops.operation import BY_NAME, Arguments, Operation
from maskops.adapters._torch_recipes import Recipe, parse

_UPDATE = "x key values where kind mode wrap_negative_indices unique_indices deterministic along"
_GET = "x key where mode fill_value wrap_negative_indices along"

# The order of the arguments in versions 1 and 2.
_POSITIONS = {
    masks.select: "x mask axis size fill_value batch_dims return_count",
    masks.scatter: "x mask source axis mode batch_dims",
    masks.fill: "x mask value axis",
    masks.nonzero: "x size fill_value as_tuple return_count batch_dims dtype",
    mask_methods.pack: "mask invert",
    mask_methods.from_bits: "words length offset copy",
    mask_methods.both: "mask other",
    mask_methods.either: "mask other",
    mask_methods.just_one: "mask other",
    mask_methods.count: "mask",
    mask_methods.ranks: "mask fill_value dtype",
    mask_methods.offsets: "mask dtype",
    indexing.get: _GET,
    indexing.take_along: _GET,
    indexing.at_set: _UPDATE,
    indexing.at_add: _UPDATE,
    indexing.at_subtract: _UPDATE,
    indexing.at_multiply: _UPDATE,
    indexing.at_min: _UPDATE,
    indexing.at_max: _UPDATE,
    indexing.put_along: _UPDATE,
    indexing.put: "x indices values kind mode wrap_negative_indices unique_indices deterministic",
    indexing.fill: "x axis index value kind mode wrap_negative_indices",
    groups.group_by: "ids num_groups align size dtype mode fill_value",
    groups.repeat: "x counts axis size fill_value return_count",
    segments.segment_reduce: "x op ids num_segments offsets indices where axis fill_value dtype "
    "mode deterministic",
}
# What a recipe by position means if it ends before these.
_LEFT_OUT: dict[Operation, Arguments] = {
    masks.scatter: {"batch_dims": None},
    masks.nonzero: {"batch_dims": 0, "dtype": None},
    mask_methods.from_bits: {"copy": True},
    mask_methods.ranks: {"dtype": None},
    groups.group_by: {"fill_value": -1},
}


@lru_cache(maxsize=2048)
def read(name: str, text: str) -> tuple[Operation, Recipe]:
    """Give today's operation, and a recipe that builds today's arguments for it."""
    operation, recipe = BY_NAME[name], parse(text)

    def build(*supplies: Sequence[Any]) -> Arguments:
        return _named(operation, recipe.build(*supplies))

    return operation, recipe if recipe.has_names else recipe._replace(build=build)


def _named(operation: Operation, given: Sequence[Any]) -> Arguments:
    names = _POSITIONS[operation].split()
    arguments = dict(zip(names, given, strict=False))
    for name, value in _LEFT_OUT.get(operation, {}).items():
        arguments.setdefault(name, value)
    if operation is not indexing.put:  # the others' names tell it
        arguments.pop("kind", None)
    if "along" in names:  # it was None, or a tuple that held the axis
        along = arguments.get("along")
        arguments |= {"along": along is not None, "axis": along[0] if along else None}
    return arguments
