"""An atomic float32 sum that keeps subnormals.

PTX's takes a subnormal operand or result for zero. That changes nothing if the term is at least
SAFE_TERM: such an operand would be rounded away, and no result is so small. For a smaller term,
zero included, a thread reads back what it added to, and puts in again whatever was lost.
"""

import triton
import triton.language as tl

from maskops._kernels.tiles import any_in_vector

SAFE_TERM = tl.constexpr(2.0**-100)

# Take the total out, add the loss, and put that back. Whoever then finds another total in its
# place goes on with that one, as in `words.multiply`.
_RESTORE = tl.constexpr(
    "{ .reg .pred go; .reg .f32 lost, other; .reg .b32 word;"
    "setp.ne.b32 go, $4, 0; @!go bra done;"
    "add.rn.f32 lost, $2, $3; add.rn.ftz.f32 other, $2, $3; sub.rn.f32 lost, lost, other;"
    "setp.ne.f32 go, lost, 0f00000000; @!go bra done;"  # false for a NaN too
    "again: atom.relaxed.gpu.global.exch.b32 word, [$1], 0x80000000; mov.b32 other, word;"
    "add.rn.f32 lost, lost, other; mov.b32 word, lost;"
    "atom.relaxed.gpu.global.exch.b32 word, [$1], word; mov.b32 lost, word;"
    "setp.neu.f32 go, lost, 0f00000000; @go bra again;"
    "done: mov.b32 $0, 0; }"
)


@triton.jit
def add_float32(
    items: tl.tensor, terms: tl.tensor, active: tl.tensor, VECTOR: tl.constexpr
) -> None:
    """There must be no fewer items than threads: Triton would give one to several."""
    terms = tl.broadcast_to(terms, items.shape)
    is_small = any_in_vector(tl.abs(terms) < SAFE_TERM, VECTOR)
    tl.atomic_add(items, terms, mask=active & ~is_small, sem="relaxed")
    before = tl.atomic_add(items, terms, mask=active & is_small, sem="relaxed")
    restore(items, before, terms, active & is_small)


@triton.jit
def restore(items: tl.tensor, before: tl.tensor, terms: tl.tensor, wanted: tl.tensor) -> None:
    """Add what an atomic sum of `before` and `terms` has lost. Each thread loops alone."""
    operands = [items.to(tl.int64), before, terms, wanted.to(tl.int32)]
    tl.inline_asm_elementwise(_RESTORE, "=r,l,f,f,r", operands, tl.int32, is_pure=False, pack=1)
