"""Read a mask that is an operand of an elementwise kernel."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.tiles import Strides, Tile, offsets, offsets_in_bounds


class Flags(NamedTuple):
    base: tl.tensor
    strides: Strides
    # With these two the strides count bits, as in `pack.Bits`. Both are 0 for whole items.
    first_bit: tl.tensor
    UNIT_SHIFT: tl.constexpr


@triton.jit
def read_flags(tile: Tile, flags: Flags) -> tl.tensor:
    return load_flags(flags, offsets(tile, flags.strides), offsets_in_bounds(tile, flags.strides))


@triton.jit
def load_flags(flags: Flags, offset: tl.tensor, guard: tl.tensor) -> tl.tensor:
    if flags.UNIT_SHIFT == 0:
        items = tl.load(flags.base + offset, mask=guard)
    else:
        offset += flags.first_bit
        unit = tl.load(flags.base + (offset >> flags.UNIT_SHIFT), mask=guard).to(tl.int32)
        items = unit & (1 << (offset & (2**flags.UNIT_SHIFT - 1)).to(tl.int32))
    return items != 0
