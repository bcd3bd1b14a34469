"""Updates that need no atomics."""

import triton
import triton.language as tl

from maskops._kernels.codecs import (
    Codec,
    combine_pairs,
    combine_stored,
    combine_total,
    decode,
    encode,
    encode_update,
)
from maskops._kernels.keys import Key, locate
from maskops._kernels.tiles import (
    Operand,
    Space,
    Tile,
    in_bounds,
    load,
    offsets,
    own_tile,
    read,
    visit_own_tile,
    write,
)


@triton.jit
def apply(
    space: Space, key: Key, values: Operand, out: Operand, codec: Codec, GIVEN: tl.constexpr
) -> None:
    """Write updates into `out`: set "items", or reduce "terms", "totals" or complex "pairs"."""
    tile = own_tile(space)
    offset, active = locate(tile, key)
    offset, active = tl.broadcast(offset + offsets(tile, out.strides), active)
    bits = read(tile, values)
    if GIVEN != "items":
        stored = tl.load(out.base + offset, mask=active)
    if GIVEN == "pairs":
        second = load(values, offsets(tile, values.strides) + 1 + tl.zeros_like(offset), active)
        real, imag = combine_pairs(
            encode(stored, codec),
            encode(tl.load(out.base + offset + 1, mask=active), codec),
            encode(bits, codec),
            encode(second, codec),
        )
        tl.store(out.base + offset + 1, decode(imag, codec, stored.dtype), mask=active)
        bits = decode(real, codec, stored.dtype)
    elif GIVEN != "items":
        work = bits if GIVEN == "totals" else encode_update(bits, codec)
        bits = combine_stored(stored, work, codec)
    tl.store(out.base + offset, bits, mask=active)


@triton.jit
def combine_all(
    space: Space, x: Operand, totals: Operand, identity: tl.tensor, out: Operand, codec: Codec
) -> None:
    """Combine each item of x with its total, which has x's form or the accumulator's."""
    visit_own_tile(space, _combine, (x, totals, identity, out, codec))


@triton.jit
def _combine(
    tile: Tile,
    _VECTOR: tl.constexpr,
    x: Operand,
    totals: Operand,
    identity: tl.tensor,
    out: Operand,
    codec: Codec,
) -> None:
    bits, work = read(tile, x), read(tile, totals)
    if work.dtype != codec.WORK:
        work = encode(work, codec)
    bits = combine_total(bits, work, identity, codec)
    write(tile, out, bits, in_bounds(tile))
