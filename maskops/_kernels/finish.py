"""The last steps of a segment's reduction: a mean's division, the fill value and the result."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.codecs import Codec, combine_stored, decode, encode
from maskops._kernels.tiles import (
    STREAMED,
    Operand,
    Space,
    Tile,
    in_bounds,
    load,
    offsets,
    offsets_in_bounds,
    own_tile,
    read,
    write,
)


class Finish(NamedTuple):
    counts: Operand | tl.tuple  # empty if a segment's length is its count
    fill_value: Operand | tl.tuple  # empty if the identity serves
    start: Operand | tl.tuple  # for an update, which needs neither of those: x
    out: Operand
    codec: Codec  # the result's
    MEAN: tl.constexpr


@triton.jit
def write_finished(
    tile: Tile, ending: Finish, work: tl.tensor, count: tl.tensor, PART: tl.constexpr = 0
) -> None:
    """PART is 1 for the imaginary half, where one lane has both."""
    if len(ending.counts) > 0:
        count = read(tile, ending.counts)
    if ending.MEAN:
        work, count = tl.broadcast(work, count.to(work.dtype))
        work = tl.div_rn(work, count) if work.dtype == tl.float32 else work / count
    bits = decode(work, ending.codec, ending.out.base.dtype.element_ty)
    if len(ending.fill_value) > 0:
        if PART == 0:
            padding = read(tile, ending.fill_value)
        else:
            offset = offsets(tile, ending.fill_value.strides) + PART
            padding = load(
                ending.fill_value, offset, offsets_in_bounds(tile, ending.fill_value.strides)
            )
        bits = tl.where(count == 0, padding, bits)
    offset, wanted = tl.broadcast(offsets(tile, ending.out.strides) + PART, in_bounds(tile))
    tl.store(ending.out.base + offset, bits, mask=wanted, eviction_policy=STREAMED)


@triton.jit
def write_updated(
    tile: Tile, ending: Finish, kept: tl.tensor, work: tl.tensor, count: tl.tensor
) -> None:
    """`kept` is the tile of `start`. Without updates it keeps its bits, even as a NaN."""
    bits = tl.where(count == 0, kept, combine_stored(kept, work, ending.codec))
    write(tile, ending.out, bits, in_bounds(tile))


@triton.jit
def finish(space: Space, totals: Operand, ending: Finish) -> None:
    tile = own_tile(space)
    write_finished(tile, ending, encode(read(tile, totals), ending.codec), 0)
