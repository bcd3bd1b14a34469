"""Read by a key."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.expressions import fetch
from maskops._kernels.keys import Key, locate
from maskops._kernels.tiles import Operand, Space, in_bounds, offsets, own_tile, read, write


class GatheredLeaf(NamedTuple):
    """A leaf of `gather_leaves`, with dense rows of `width` words."""

    x: tl.tensor
    out: tl.tensor
    width: tl.tensor
    fill_value: tl.tensor


@triton.jit
def gather(space: Space, key: Key, x: Operand, fill_value: Operand, out: Operand) -> None:
    """Copy the items that a key names, with `fill_value` where a read takes no part."""
    tile = own_tile(space)
    offset, active = locate(tile, key)
    offset, active = tl.broadcast(offset + offsets(tile, x.strides), active)
    values = fetch(x.base, offset, active)
    write(tile, out, tl.where(active, values, read(tile, fill_value)), in_bounds(tile))


@triton.jit
def gather_leaves(
    targets: tl.tensor, rows: tl.tensor, leaves: tl.tuple, BLOCK: tl.constexpr
) -> None:
    """Gather the rows that `list_targets` has listed. The programs take one leaf after another."""
    block = tl.program_id(0)
    for i in tl.static_range(len(leaves)):
        blocks = tl.cdiv(rows * leaves[i].width, BLOCK)
        if (block >= 0) & (block < blocks):
            _gather_words(targets, rows, leaves[i], block * BLOCK + tl.arange(0, BLOCK))
        block -= blocks


@triton.jit
def _gather_words(targets: tl.tensor, rows: tl.tensor, leaf: GatheredLeaf, word: tl.tensor) -> None:
    row = (word.to(tl.uint32) // leaf.width.to(tl.uint32)).to(tl.int32)
    target = tl.load(targets + row, mask=row < rows, other=-1)
    values = tl.load(leaf.x + (word + (target - row) * leaf.width), mask=target >= 0)
    tl.store(leaf.out + word, tl.where(target >= 0, values, leaf.fill_value), mask=row < rows)
