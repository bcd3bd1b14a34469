"""Put indices and weights in a sort's order, so that the segmented reduction streams them.

It would otherwise gather them by the order, anew for each band of columns.
"""

from collections.abc import Sequence

from maskops._core.access import Access, plan_by_index
from maskops._core.group_plan import Reduction, Segments
from maskops._core.index_plan import Bounds
from maskops._core.view import View
from maskops._plan import tuning
from maskops._plan.gather import gather
from maskops._program.trace import Trace


def pay(segments: Segments, leaves: Sequence[Reduction]) -> bool:
    """Tell whether the rows are wide beside their weights, and no leaf needs entries' numbers."""
    offsets, indices, where, order = segments
    weights = [leaf.weights for leaf in leaves if leaf.weights]
    if not (weights and order and indices) or where or len(offsets.shape) > 1:
        return False
    ratio = tuning.ITEMS_PER_SORTED_WEIGHT
    are_few = all(0 < ratio * own.without_repeats().size <= own.size for own in weights)
    return are_few and not any(leaf.is_arg for leaf in leaves)


def gather_first(
    trace: Trace, segments: Segments, leaves: Sequence[Reduction]
) -> tuple[Segments, list[Reduction]]:
    """Give the same reduction without an order."""
    offsets, indices, _, order = segments
    assert indices is not None
    assert order is not None
    reads, outs = list[Access](), list[View]()

    def in_order(view: View, axis: int) -> View:
        if not view.strides[axis]:
            return view
        stored = (view.stored() if view.conversion else view).without_repeats()
        reads.append(read := plan_by_index(stored, axis, order, Bounds("drop", wrap=False)))
        outs.append(out := trace.temporary(read.plan.shape, stored.dtype))
        return (out.converted(view.dtype) if view.conversion else out).broadcast(view.shape)

    segments = Segments(offsets, in_order(indices, 0))
    leaves = [
        own._replace(weights=own.weights and in_order(own.weights, own.axis)) for own in leaves
    ]
    gather(trace, reads, outs)
    return segments, leaves
