"""Store, total or scan the results of an expression.

A guard that may end inside a vector would make every access narrow. So each kernel has one branch
for tiles that need no such guard, and another for those at the edge.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.codecs import reduce
from maskops._kernels.expressions import Expression, evaluate, offsets_in, promise
from maskops._kernels.formats import Format, to_bits, to_number
from maskops._kernels.positions import Extent, divide


class Total(NamedTuple):
    """How one of an expression's results is reduced, and where its totals go."""

    out: tl.tensor
    OPERATOR: tl.constexpr
    identity: tl.tensor  # as stored bits
    source: Format
    target: Format


class Axis(NamedTuple):
    """The middle axis of an array [outer, length, inner]. The other two are *kept*."""

    kept: tl.tensor
    length: tl.tensor
    inner: Extent | None  # None if it is 1
    parts: Extent  # of the length, each of which gets a total
    KEPT: tl.constexpr  # a tile's sides; it has lanes along the kept ones if there is an `inner`
    PART: tl.constexpr


@triton.jit
def store(
    expression: Expression,
    outs: tl.tuple,
    length: tl.tensor,
    singles: Expression | tl.tuple,
    single_outs: tl.tuple,
    BLOCK: tl.constexpr,
) -> None:
    """Write each result along its walk. The first program also writes any that are one item."""
    first = tl.program_id(0).to(length.dtype) * BLOCK
    position = first + tl.arange(0, BLOCK)[:, None]
    if first + BLOCK <= length:
        _store(expression, outs, position, tl.full([BLOCK, 1], 1, tl.int1))
    else:
        _store(expression, outs, position, position < length)
    if len(single_outs) > 0:
        if first == 0:
            _store(
                singles, single_outs, tl.zeros([1, 1], length.dtype), tl.full([1, 1], 1, tl.int1)
            )


@triton.jit
def _store(expression: Expression, outs: tl.tuple, position: tl.tensor, wanted: tl.tensor) -> None:
    results = evaluate(expression, position, wanted)
    for i in tl.static_range(len(outs)):
        tl.store(outs[i].base + offsets_in(outs[i], position), results[i], mask=wanted)


@triton.jit
def total_parts(expression: Expression, axis: Axis, totals: tl.tuple) -> None:
    """Reduce each part of an axis, into an array [outer, parts, inner]."""
    block, part = divide(tl.program_id(0).to(axis.length.dtype), axis.parts)
    if axis.inner is None:
        kept = block * axis.KEPT + tl.arange(0, axis.KEPT)[None, :]
        along = part * axis.PART + tl.arange(0, axis.PART)[:, None]
        position, slot = kept * axis.length + along, kept * axis.parts.size + part
    else:
        kept = block * axis.KEPT + tl.arange(0, axis.KEPT)[:, None]
        along = part * axis.PART + tl.arange(0, axis.PART)[None, :]
        outer, column = divide(kept, axis.inner)
        position = (outer * axis.length + along) * axis.inner.size + column
        slot = (outer * axis.parts.size + part) * axis.inner.size + column
    position = promise(position, expression.VECTOR, 1)
    ALONG: tl.constexpr = 0 if axis.inner is None else 1
    exists, is_within = kept < axis.kept, along < axis.length
    # Vectors lie along axis 0, so a guard `across` them does no harm. One kept row always exists.
    if axis.inner is None:
        is_whole, across = (part + 1) * axis.PART <= axis.length, exists | (axis.KEPT == 1)
    else:
        is_whole, across = (block + 1) * axis.KEPT <= axis.kept, is_within
    if is_whole:
        _total(expression, totals, position, across, slot, exists, ALONG)
    else:
        _total(expression, totals, position, exists & is_within, slot, exists, ALONG)


@triton.jit
def _total(
    expression: Expression,
    totals: tl.tuple,
    position: tl.tensor,
    wanted: tl.tensor,
    slot: tl.tensor,
    exists: tl.tensor,
    ALONG: tl.constexpr,
) -> None:
    results = evaluate(expression, position, wanted)
    for i in tl.static_range(len(results)):
        bits = _reduced(tl.where(wanted, results[i], totals[i].identity), totals[i], ALONG)
        # A 2-D store could impose its layout on the tile, and so give each thread all of it.
        tl.store(totals[i].out + tl.ravel(slot), bits, mask=tl.ravel(exists))


@triton.jit
def _reduced(bits: tl.tensor, total: Total, ALONG: tl.constexpr) -> tl.tensor:
    terms = to_number(bits, total.source)
    result = reduce(terms, ALONG, total.OPERATOR, False)
    if terms.dtype.is_floating() and total.OPERATOR != "add":  # which has dropped any NaN
        has_nan = reduce((terms != terms).to(tl.int32), ALONG, "max", False) > 0
        result = tl.where(has_nan, float("nan"), result)
    return to_bits(result, total.target, total.out.dtype.element_ty)


@triton.jit
def scan_parts(
    expression: Expression,
    ends: tl.tensor | None,
    out: tl.tensor,
    length: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Write the running sums of integers. `ends` has those at the end of each BLOCK."""
    first = tl.program_id(0).to(length.dtype) * BLOCK
    position = first + tl.arange(0, BLOCK)[:, None]
    before = tl.zeros([], out.dtype.element_ty)
    if ends is not None:
        before = tl.load(ends + tl.program_id(0) - 1, mask=first > 0, other=0)
    if first + BLOCK <= length:
        _scan(expression, before, out, position, tl.full([BLOCK, 1], 1, tl.int1))
    else:
        _scan(expression, before, out, position, position < length)


@triton.jit
def _scan(
    expression: Expression,
    before: tl.tensor,
    out: tl.tensor,
    position: tl.tensor,
    wanted: tl.tensor,
) -> None:
    terms = evaluate(expression, position, wanted)[0]
    tl.store(out + position, before + tl.cumsum(terms, 0), mask=wanted)
