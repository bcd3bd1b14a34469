"""Atomics that the hardware lacks: a product of integers, and a sum of those under 4 bytes."""

from typing import NamedTuple

import triton
import triton.language as tl


class Tail(NamedTuple):
    """Narrow items behind the last whole word, where an atomic would overrun the array."""

    first: tl.tensor  # a pointer
    totals: tl.tensor  # a word for each, which is updated instead


@triton.jit
def reduce_in_words(
    items: tl.tensor, tail: Tail, work: tl.tensor, active: tl.tensor, OPERATION: tl.constexpr
) -> None:
    """Add or multiply narrow items, by way of the 32-bit words that hold them."""
    WIDTH: tl.constexpr = items.dtype.element_ty.primitive_bitwidth
    address = items.to(tl.int64)
    if len(tail) > 0:
        behind = address - tail.first.to(tl.int64)
        address = tl.where(behind < 0, address, tail.totals.to(tl.int64) + behind * (32 // WIDTH))
    word, active = tl.broadcast((address & -4).to(tl.pointer_type(tl.int32)), active)
    shift = 8 * (address & 3).to(tl.int32)
    if OPERATION == "add":
        _add(word, tl.where(active, (work & (2**WIDTH - 1)) << shift, 0), WIDTH)
    else:
        factors = ((work ^ 1) & (2**WIDTH - 1)) << shift ^ _ones(32, WIDTH)
        multiply(word, factors, active, WIDTH)


@triton.jit
def multiply(word: tl.tensor, factors: tl.tensor, active: tl.tensor, WIDTH: tl.constexpr) -> None:
    """Take the factors that are there, and put the products back. Items have WIDTH bits.

    Whoever finds other factors in their place goes on with those. Unlike a compare-and-swap, no
    round is wasted.
    """
    BITS: tl.constexpr = factors.dtype.primitive_bitwidth
    ONES: tl.constexpr = _ones(BITS, WIDTH)
    while tl.max(active.to(tl.int32)) > 0:
        taken = tl.atomic_xchg(word, ONES, mask=active, sem="relaxed")
        if WIDTH == BITS:
            products = factors * taken
        else:
            products = tl.zeros_like(factors)
            for shift in tl.static_range(0, BITS, WIDTH):
                products |= ((factors >> shift) * (taken >> shift) & (2**WIDTH - 1)) << shift
        factors = tl.atomic_xchg(word, products, mask=active, sem="relaxed")
        active &= factors != ONES


@triton.jit
def _add(word: tl.tensor, term: tl.tensor, WIDTH: tl.constexpr) -> None:
    """Add, and take back what carries into the next item.

    That may in turn borrow from the one after, but each round starts an item further up.
    """
    for turn in tl.static_range(32 // WIDTH):
        signed = -term if turn % 2 == 1 else term
        before = tl.atomic_add(word, signed, mask=term != 0, sem="relaxed")
        carries = (before ^ term ^ (before + signed)) & _ones(32, WIDTH)
        term = tl.where(term != 0, carries, 0)


@triton.constexpr_function
def _ones(bits: int, width: int) -> int:
    """A word in which each item is 1."""
    return sum(1 << shift for shift in range(0, bits, width))
