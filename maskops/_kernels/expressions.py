"""Evaluate elementwise arithmetic in the kernel that reads it.

An *expression* stands for a row-major array that is never stored. It is a constant list of steps,
which `evaluate` unrolls, so no source is generated. Each step fills the next *register* with items
as they would be stored. Wherever a kernel reads through `fetch`, an expression can replace the
pointer.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels import intrinsics, operators
from maskops._kernels.formats import Format, to_bits, to_number
from maskops._kernels.positions import any_in_vector, dot, row_among, unravel

KEPT = tl.constexpr("")  # the L2's default policy
OPERATORS = ("number", "position", "load", "guard", "outside", "flag", "where", *operators.NAMES)


class Walk(NamedTuple):
    """An array in memory, with a row-major walk from a position to an item."""

    base: tl.tensor
    extents: tl.tuple
    strides: tl.tuple  # empty if all positions share one item
    indexed: tl.tuple  # for a gather, the size and the step of each axis that an index picks from
    # A vector of positions names items that are adjacent and aligned, or one item; else both are 1.
    ADJACENT: tl.constexpr
    ALIKE: tl.constexpr


class Step(NamedTuple):
    """An operator of `_kernels.operators` on earlier registers, or else one of these.

    | Operator | Registers | Gives |
    | --- | --- | --- |
    | "number" | | `given` |
    | "position" | | The position |
    | "load" | A guard, and any indices | Items of the walk `given` |
    | "guard" | A guard and a mask | A guard for the vectors in which the mask has a hit |
    | "outside" | A guard, an index and any masks | Where it is not within the size `given` |
    | "flag" | Any number of those | Nothing. If one holds, the host's word `given` gets a 1. |
    | "where" | A mask and two others | One of the two, bit for bit |
    """

    OPERATOR: tl.constexpr  # its number; Triton's `len` fails on a tuple with a string or None
    registers: tl.tuple  # register 0 is the guard of the whole expression
    given: tl.tensor | Walk | tl.tuple
    source: Format | tl.tuple  # the operands'
    target: Format | tl.tuple
    WIDTH: tl.constexpr  # the result's, in bits


class Expression(NamedTuple):
    steps: tl.tuple
    results: tl.tuple  # their registers
    start: tl.tensor  # the position at offset 0
    VECTOR: tl.constexpr  # the caller's positions come in aligned runs of this many, along axis 0
    UNSIGNED: tl.constexpr  # how `fetch` types the result


@triton.jit
def fetch(
    base: tl.tensor,
    offset: tl.tensor,
    wanted: tl.tensor,
    other: tl.tensor | None = None,
    EVICTION: tl.constexpr = KEPT,
) -> tl.tensor:
    """Read the items at some offsets, from memory. `base` may be an `Expression` instead."""
    if isinstance(base, tl.tensor):
        items = tl.load(base + offset, wanted, other, eviction_policy=EVICTION)
    else:
        items = evaluate(base, offset, wanted)[0]
        if base.UNSIGNED:
            items = items.to(tl.core.get_int_dtype(items.dtype.primitive_bitwidth, False))
        if other is not None:
            items = tl.where(wanted, items, other)
    return items


@triton.jit
def evaluate(expression: Expression, offset: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """Give each result's items. They are undefined where they are not wanted."""
    position, wanted = tl.broadcast(offset + expression.start, wanted)
    registers = (wanted,)  # type: tuple[tl.tensor, ...]
    for number in tl.static_range(len(expression.steps)):
        operands = ()  # type: tuple[tl.tensor, ...]
        for i in tl.static_range(len(expression.steps[number].registers)):
            operands += (registers[expression.steps[number].registers[i]],)
        registers += (_take(expression.steps[number], operands, position, expression.VECTOR),)
    results = ()  # type: tuple[tl.tensor, ...]
    for i in tl.static_range(len(expression.results)):
        results += (registers[expression.results[i]],)
    return results


@triton.jit
def offsets_in(walk: Walk, position: tl.tensor) -> tl.tensor:
    """Find the items at some positions, less what any indices add."""
    if len(walk.strides) == 0:
        offset = tl.zeros_like(position)
    else:
        offset = dot(unravel(position, walk.extents), walk.strides)
        if len(walk.extents) > 0:
            offset = promise(offset, walk.ADJACENT, walk.ALIKE)
    return offset


@triton.jit
def promise(offset: tl.tensor, ADJACENT: tl.constexpr, ALIKE: tl.constexpr) -> tl.tensor:
    """Tell Triton what it cannot see through a division. The two numbers are as in a `Walk`."""
    if ADJACENT > 1 or ALIKE > 1:
        # A hint sticks to the operation that made the value, and inlining would remove a call.
        offset = tl.maximum(offset, 1 - 2 ** (offset.dtype.primitive_bitwidth - 1))
        if ADJACENT > 1:
            offset = tl.max_contiguous(tl.multiple_of(offset, [ADJACENT, 1]), [ADJACENT, 1])
        else:
            offset = tl.max_constancy(offset, [ALIKE, 1])
    return offset


@triton.constexpr_function
def _name_of(number: int) -> str:
    return OPERATORS[number]


@triton.jit
def _take(step: Step, operands: tl.tuple, position: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    BITS: tl.constexpr = tl.core.get_int_dtype(step.WIDTH, True)
    OPERATOR: tl.constexpr = _name_of(step.OPERATOR)
    if OPERATOR == "number":
        items = tl.broadcast_to(step.given, position.shape)
    elif OPERATOR == "position":
        items = position.to(BITS)
    elif OPERATOR == "load":
        items = _load(step.given, operands, position)
    elif OPERATOR == "guard":
        items = operands[0] & any_in_vector(operands[1] != 0, VECTOR)
    elif OPERATOR == "outside":
        items = operands[0] & ~row_among(operands[1], step.given)[1]
        for i in tl.static_range(2, len(operands)):
            items &= operands[i] != 0
    elif OPERATOR == "flag":
        items = operands[0]
        for i in tl.static_range(1, len(operands)):
            items |= operands[i]
        intrinsics.set_flag(step.given, items.to(tl.int32))
    elif OPERATOR == "where":
        items = tl.where(operands[0] != 0, operands[1], operands[2])
    else:
        first, last = operands[0], operands[len(operands) - 1]
        numbers = to_number(first, step.source), to_number(last, step.source)
        items = to_bits(operators.apply(OPERATOR, *numbers), step.target, BITS)
    return items


@triton.jit
def _load(walk: Walk, operands: tl.tuple, position: tl.tensor) -> tl.tensor:
    if len(walk.strides) == 0 and len(walk.indexed) == 0:
        items = tl.broadcast_to(tl.load(walk.base), position.shape)
    else:
        offset, wanted = offsets_in(walk, position), operands[0]
        for i in tl.static_range(len(walk.indexed)):
            row, has_row = row_among(operands[i + 1], walk.indexed[i][0])
            offset += row * walk.indexed[i][1]
            wanted &= has_row
        items = tl.load(walk.base + offset, mask=wanted)
    return items
