"""Select or gather the rows of several arrays in one launch.

The programs go through one leaf after another. Any that are left over do nothing.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.ranks import Table, rank_of, total_hits


class Leaf(NamedTuple):
    """Dense rows of `width` words."""

    x: tl.tensor
    out: tl.tensor
    width: tl.tensor
    limit: tl.tensor  # for a selection, the words in `out`
    fill_value: tl.tensor


@triton.jit
def select_leaves(
    table: Table, rows: tl.tensor, leaves: tl.tuple, PADS: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    block = tl.program_id(0)
    for i in tl.static_range(len(leaves)):
        blocks = tl.cdiv(tl.maximum(rows * leaves[i].width, leaves[i].limit), BLOCK)
        if (block >= 0) & (block < blocks):
            word = block * BLOCK + tl.arange(0, BLOCK)
            _select_words(table, rows, leaves[i], word)
            if PADS:
                is_padding = (word >= total_hits(table) * leaves[i].width) & (
                    word < leaves[i].limit
                )
                tl.store(leaves[i].out + word, leaves[i].fill_value, mask=is_padding)
        block -= blocks


@triton.jit
def _select_words(table: Table, rows: tl.tensor, leaf: Leaf, word: tl.tensor) -> None:
    row = (word.to(tl.uint32) // leaf.width.to(tl.uint32)).to(tl.int32)
    values = tl.load(leaf.x + word, mask=row < rows)
    hit, rank = rank_of(table, row, row < rows)
    place = word - (row - rank) * leaf.width
    tl.store(leaf.out + place, values, mask=hit & (place < leaf.limit))


@triton.jit
def gather_leaves(
    targets: tl.tensor, rows: tl.tensor, leaves: tl.tuple, BLOCK: tl.constexpr
) -> None:
    """`targets` is from `list_targets`."""
    block = tl.program_id(0)
    for i in tl.static_range(len(leaves)):
        blocks = tl.cdiv(rows * leaves[i].width, BLOCK)
        if (block >= 0) & (block < blocks):
            _gather_words(targets, rows, leaves[i], block * BLOCK + tl.arange(0, BLOCK))
        block -= blocks


@triton.jit
def _gather_words(targets: tl.tensor, rows: tl.tensor, leaf: Leaf, word: tl.tensor) -> None:
    row = (word.to(tl.uint32) // leaf.width.to(tl.uint32)).to(tl.int32)
    target = tl.load(targets + row, mask=row < rows, other=-1)
    values = tl.load(leaf.x + (word + (target - row) * leaf.width), mask=target >= 0)
    tl.store(leaf.out + word, tl.where(target >= 0, values, leaf.fill_value), mask=row < rows)
