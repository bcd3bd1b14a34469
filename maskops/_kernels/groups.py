"""Turn a sort's targets and places into the fields of `Groups`."""

import triton
import triton.language as tl

from maskops._kernels.search import count_below
from maskops._kernels.sorting import Buckets


@triton.jit
def list_buckets(
    targets: tl.tensor, length: tl.tensor, buckets: Buckets, BLOCK: tl.constexpr
) -> None:
    """The targets are unsigned, so absent ones sort last. Neighbouring programs share a bucket."""
    lane = tl.arange(0, BLOCK)
    target = tl.program_id(0).to(length.dtype) * (BLOCK - 1) + lane
    most = tl.where(target <= buckets.length, length, 0)
    start = count_below(targets, 1, target, most * 0, most, length)
    end = tl.gather(start, tl.minimum(lane + 1, BLOCK - 1), 0)
    tl.store(buckets.starts + target, start, mask=target <= buckets.length)
    has_end = (target < buckets.length) & (lane < BLOCK - 1)
    tl.store(buckets.counts + target, end - start, mask=has_end)


@triton.jit
def follow(
    places: tl.tensor,
    ranks: tl.tensor,
    missing: tl.tensor,
    length: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """From the ranks of a pass's results to those of its items.

    Such a gather reads a few hundred streams. Scattering the ranks at once would miss the L2.
    """
    index = _own_block(length, BLOCK)
    place = tl.load(places + index, mask=index < length, other=-1)
    rank = tl.where(place >= 0, tl.load(ranks + place, mask=place >= 0), missing)
    tl.store(out + index, rank, mask=index < length)


@triton.jit
def spread(
    targets: tl.tensor,
    sorted_ranks: tl.tensor,
    sorted_starts: tl.tensor,
    length: tl.tensor,
    batches: tl.tensor,
    groups: tl.tensor,
    size: tl.tensor,
    offsets: tl.tensor,
    places: tl.tensor,
    ranks: tl.tensor,
    missing: tl.tensor,
    order: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Move each group to its `offsets`, and keep `size` ids. A target is id * batches + batch."""
    index = _own_block(length, BLOCK)
    target = tl.load(targets + index, mask=index < length, other=-1).to(length.dtype)
    group, batch = target // batches, target % batches
    within = tl.load(sorted_ranks + index, mask=target >= 0)
    within -= tl.load(sorted_starts + target, mask=target >= 0)
    is_kept = (target >= 0) & (within < size)
    place = tl.load(offsets + (batch * (groups + 1) + group), mask=is_kept) + within
    tl.store(ranks + index, tl.where(is_kept, place, missing), mask=index < length)
    tl.store(order + (batch * places + place), index - batch * (length // batches), mask=is_kept)


@triton.jit
def _own_block(length: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(length.dtype) * BLOCK + tl.arange(0, BLOCK)
