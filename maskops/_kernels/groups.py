"""Turn what a sort gives into offsets, and into the other fields of `Groups`."""

import triton
import triton.language as tl

from maskops._kernels.positions import own_block
from maskops._kernels.search import count_below


@triton.jit
def list_offsets(
    targets: tl.tensor,
    length: tl.tensor,
    limit: tl.tensor,
    offsets: tl.tensor,
    counts: tl.tensor,
    BY_TARGET: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Find the segments in a sorted list of targets below `limit`, and perhaps their counts.

    There is one for each target; or else one for each item, which is empty unless it begins a run.
    The targets are unsigned, so absent ones sort last. Neighbouring programs share an offset.
    """
    lane, segments = tl.arange(0, BLOCK), limit if BY_TARGET else length
    segment = tl.program_id(0).to(length.dtype) * (BLOCK - 1) + lane
    if BY_TARGET:
        bound = segment
    else:
        has_previous = (segment > 0) & (segment <= length)
        previous = tl.load(targets + segment - 1, mask=has_previous, other=0)
        previous = tl.minimum(previous, (limit - 1).to(previous.dtype)).to(length.dtype)
        bound = tl.where(has_previous, previous + 1, 0)
    most = tl.where(segment <= segments, length, 0)
    start = count_below(targets, 1, bound, most * 0, most, length)
    tl.store(offsets + segment, start, mask=segment <= segments)
    if counts is not None:
        end = tl.gather(start, tl.minimum(lane + 1, BLOCK - 1), 0)
        tl.store(counts + segment, end - start, mask=(segment < segments) & (lane < BLOCK - 1))


@triton.jit
def follow(
    destinations: tl.tensor,
    ranks: tl.tensor,
    missing: tl.tensor,
    length: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Find the ranks of a pass's items, from those of its results.

    Such a gather reads a few hundred streams. Scattering the ranks at once would miss the L2.
    """
    index = own_block(length, BLOCK)
    moved_to = tl.load(destinations + index, mask=index < length, other=-1)
    rank = tl.where(moved_to >= 0, tl.load(ranks + moved_to, mask=moved_to >= 0), missing)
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
    order_length: tl.tensor,
    ranks: tl.tensor,
    missing: tl.tensor,
    order: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Move each group to its `offsets`, and keep `size` ids. A target is id * batches + batch."""
    index = own_block(length, BLOCK)
    target = tl.load(targets + index, mask=index < length, other=-1).to(length.dtype)
    group, batch = target // batches, target % batches
    within = tl.load(sorted_ranks + index, mask=target >= 0)
    within -= tl.load(sorted_starts + target, mask=target >= 0)
    is_kept = (target >= 0) & (within < size)
    rank = tl.load(offsets + (batch * (groups + 1) + group), mask=is_kept) + within
    tl.store(ranks + index, tl.where(is_kept, rank, missing), mask=index < length)
    tl.store(
        order + (batch * order_length + rank), index - batch * (length // batches), mask=is_kept
    )
