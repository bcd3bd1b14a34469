"""An atomic float32 sum that keeps subnormals.

PTX's takes a subnormal operand or result for zero. That changes nothing if the term is at least
SAFE_TERM: such an operand would be rounded away, and no result is so small. For a smaller term,
zero included, a thread reads back what it added to, and puts in again whatever was lost.
"""

import triton
import triton.language as tl

from maskops._kernels.positions import any_in_vector

SAFE_TERM = tl.constexpr(2.0**-100)


@triton.jit
def add_float32(
    items: tl.tensor, terms: tl.tensor, active: tl.tensor, VECTOR: tl.constexpr
) -> None:
    """Add atomically. Have no fewer items than threads: Triton would give one to several."""
    terms = tl.broadcast_to(terms, items.shape)
    is_small = any_in_vector(tl.abs(terms) < SAFE_TERM, VECTOR)
    tl.atomic_add(items, terms, mask=active & ~is_small, sem="relaxed")
    before = tl.atomic_add(items, terms, mask=active & is_small, sem="relaxed")
    restore(items, before, terms, active & is_small, VECTOR)


@triton.jit
def restore(
    items: tl.tensor, before: tl.tensor, terms: tl.tensor, wanted: tl.tensor, VECTOR: tl.constexpr
) -> None:
    """Add what an atomic sum of `before` and `terms` has lost. Each thread loops alone."""
    operands = [items.to(tl.int64), before, terms, wanted.to(tl.int32)]
    tl.inline_asm_elementwise(
        _assembly(VECTOR), _constraints(VECTOR), operands, tl.int32, is_pure=False, pack=VECTOR
    )


@triton.constexpr_function
def _assembly(count: int) -> str:
    """Write PTX that takes the total out, adds the loss, and puts that back, for `count` items.

    Whoever then finds another total in its stead goes on with that one, as in `atomics._multiply`.
    """
    code = "{ .reg .pred go; .reg .f32 lost, other; .reg .b32 word; mov.b32 word, 0;"
    code += "".join(f"mov.b32 ${i}, 0; or.b32 word, word, ${4 * count + i};" for i in range(count))
    code += "setp.eq.b32 go, word, 0; @go bra done;"
    for i in range(count):
        item, before, term, wanted = (f"${k * count + i}" for k in range(1, 5))
        code += (
            f"add.rn.f32 lost, {before}, {term}; add.rn.ftz.f32 other, {before}, {term};"
            "sub.rn.f32 lost, lost, other; setp.ne.f32 go, lost, 0f00000000;"  # false for a NaN
            f"setp.ne.and.b32 go, {wanted}, 0, go; @!go bra next{i};"
            f"again{i}: atom.relaxed.gpu.global.exch.b32 word, [{item}], 0x80000000;"
            "mov.b32 other, word; add.rn.f32 lost, lost, other; mov.b32 word, lost;"
            f"atom.relaxed.gpu.global.exch.b32 word, [{item}], word; mov.b32 lost, word;"
            f"setp.neu.f32 go, lost, 0f00000000; @go bra again{i}; next{i}:"
        )
    return code + "done: }"


@triton.constexpr_function
def _constraints(count: int) -> str:
    return ",".join(kind for kind in ("=r", "l", "f", "f", "r") for _ in range(count))
