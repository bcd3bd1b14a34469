"""The last steps of a segment's reduction: a mean's division, the fill value and the result."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.codecs import Codec, combine_pairs, combine_stored, decode, encode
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


class Ending(NamedTuple):
    """Where totals go, and what happens to them on the way."""

    counts: Operand | tl.tuple  # empty if a segment's length is its count
    fill_value: Operand | tl.tuple  # empty if the identity serves
    start: Operand | tl.tuple  # for an update, which needs neither of those: x
    out: Operand
    codec: Codec  # the result's
    MEAN: tl.constexpr


@triton.jit
def write_finished(
    tile: Tile, ending: Ending, work: tl.tensor, count: tl.tensor, PART: tl.constexpr = 0
) -> None:
    """Divide, round, fill and store totals. PART is 1 for the imaginary part of a product."""
    if len(ending.counts) > 0:
        count = read(tile, ending.counts)
    if ending.MEAN:
        work, count = tl.broadcast(work, count.to(work.dtype))
        work = tl.div_rn(work, count) if work.dtype == tl.float32 else work / count
    bits = decode(work, ending.codec, ending.out.base.dtype.element_ty)
    if len(ending.fill_value) > 0:
        bits = tl.where(count == 0, _read_part(tile, ending.fill_value, PART), bits)
    _write_part(tile, ending.out, PART, bits)


@triton.jit
def write_updated(
    tile: Tile, ending: Ending, kept: tl.tensor, total: tl.tensor, has_updates: tl.tensor
) -> None:
    """Combine totals with `kept`, the tile of x. Without updates, even a NaN keeps its bits."""
    bits = tl.where(has_updates, combine_stored(kept, total, ending.codec), kept)
    write(tile, ending.out, bits, in_bounds(tile))


@triton.jit
def write_multiplied(
    tile: Tile,
    ending: Ending,
    kept: tl.tensor,
    real: tl.tensor,
    imag: tl.tensor,
    has_updates: tl.tensor,
) -> None:
    """Do as `write_updated` for a complex product. `kept` holds x's real parts."""
    kept_imag = _read_part(tile, ending.start, 1)
    real, imag = combine_pairs(
        encode(kept, ending.codec), encode(kept_imag, ending.codec), real, imag
    )
    real, imag = decode(real, ending.codec, kept.dtype), decode(imag, ending.codec, kept.dtype)
    _write_part(tile, ending.out, 0, tl.where(has_updates, real, kept))
    _write_part(tile, ending.out, 1, tl.where(has_updates, imag, kept_imag))


@triton.jit
def _read_part(tile: Tile, operand: Operand, PART: tl.constexpr) -> tl.tensor:
    if PART == 0:
        bits = read(tile, operand)
    else:
        offset = offsets(tile, operand.strides) + PART
        bits = load(operand, offset, offsets_in_bounds(tile, operand.strides))
    return bits


@triton.jit
def _write_part(tile: Tile, out: Operand, PART: tl.constexpr, bits: tl.tensor) -> None:
    offset, wanted = tl.broadcast(offsets(tile, out.strides) + PART, in_bounds(tile))
    tl.store(out.base + offset, bits, mask=wanted, eviction_policy=STREAMED)


@triton.jit
def finish(space: Space, totals: Operand, ending: Ending) -> None:
    """Make results of totals that are already reduced."""
    tile = own_tile(space)
    write_finished(tile, ending, encode(read(tile, totals), ending.codec), 0)
