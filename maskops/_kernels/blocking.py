"""Cache blocking: visit all updates once for each block of targets that fits the L2."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.conflicts import count_repeats
from maskops._kernels.keys import Key, locate_target, resolve
from maskops._kernels.tiles import Space, Strides, Tile, offsets, whole_tile

SKEWED = tl.constexpr(32)  # if more than one update in this many repeats a target of its tile


class CacheBlocks(NamedTuple):
    tiles: tl.tensor
    count: tl.tensor
    targets: tl.tensor  # in each


@triton.jit
def visit_in_blocks(
    space: Space,
    key: Key,
    blocks: CacheBlocks,
    target_base: Strides,
    VISIT: tl.constexpr,
    arguments: tl.tuple,
) -> None:
    """Call `VISIT(tile, target, active, *arguments)`, late tiles first. An update is active once.

    With `blocks`, a few programs run at once and take many tiles each, so they keep in step. Sorted
    and skewed targets stay in the L2 by themselves: if its first tile has them, a program makes
    one pass.
    """
    if len(blocks) == 0:
        tile = whole_tile(space, tl.num_programs(0) - 1 - tl.program_id(0))
        target, active = locate_target(tile, key, target_base)
        target, active = tl.broadcast(target, active)
        VISIT(tile, target, active, *arguments)
    else:
        last = blocks.tiles - 1 - tl.program_id(0)
        is_blocked = _is_scattered(whole_tile(space, last), key, target_base, blocks.targets)
        block = tl.zeros_like(blocks.count)
        while block < tl.where(is_blocked, blocks.count, 1):
            number = last
            while number >= 0:
                tile = whole_tile(space, number)
                target, active = locate_target(tile, key, target_base, ONCE=True)
                target, active = tl.broadcast(target, active)
                if is_blocked:
                    target, active = among(target, active, block * blocks.targets, blocks.targets)
                tl.debug_barrier()  # for shared memory
                VISIT(tile, target, active, *arguments)
                number -= tl.num_programs(0)
            block += 1


@triton.jit
def among(target: tl.tensor, active: tl.tensor, first: tl.tensor, count: tl.tensor) -> tl.tuple:
    """Give the targets, and which of the active ones are among `count` from `first` on."""
    return tl.broadcast(target, active & (target >= first) & (target - first < count))


@triton.jit
def _is_scattered(tile: Tile, key: Key, target_base: Strides, reach: tl.tensor) -> tl.tensor:
    """Tell whether the targets lie further apart than `reach`, and hardly repeat."""
    target, active, _ = resolve(tile, key)
    target, active = tl.broadcast(target + offsets(tile, target_base), active)
    most = tl.max(tl.where(active, target, 0))
    is_spread = most - tl.min(tl.where(active, target, most)) > reach
    return is_spread & (count_repeats(target, active) <= target.numel // SKEWED)
