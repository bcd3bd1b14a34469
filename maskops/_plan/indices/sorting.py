"""Sort an access's updates by target, keeping the order of equal ones."""

from typing import Any, NamedTuple

import numpy as np

from maskops._core.access import Access
from maskops._core.view import View
from maskops._kernels import sorting as kernels
from maskops._plan import tuning
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.keys import target_tiling
from maskops._plan.launch import Constant, launch, needs_wide_offsets, pointer, word_type
from maskops._plan.masks.packing import running_totals
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div


class Sorted(NamedTuple):
    """The addresses of the targets in order, and of their updates' numbers."""

    targets: int
    updates: int
    itemsize: int


def list_targets(trace: Trace, check: BoundsCheck, access: Access, itemsize: int) -> int:
    """The address of each update's target, or of `access.targets` for one that takes no part."""
    address = trace.scratch(access.updates * itemsize)
    listed = View.dense(address, access.keyed_shape, np.dtype(f"i{itemsize}"), trace.device)
    tiling = target_tiling(access, arrays=[listed])
    check.launch(
        tiling,
        kernels.list_targets,
        target_base=tiling.strides(access.target_base),
        unused=access.targets,
        out=tiling.operand(listed),
    )
    return address


def sort_by_target(trace: Trace, check: BoundsCheck, access: Access) -> Sorted:
    length, block = access.updates, tuning.SORT.items
    wide = needs_wide_offsets(access.targets, length)
    itemsize, tiles = 8 if wide else 4, ceil_div(length, block)
    item, counters = word_type(itemsize), kernels.DIGITS.value * tiles
    targets = list_targets(trace, check, access, itemsize)
    updates, *spare = (trace.scratch(length * itemsize) for _ in range(3))
    starts = trace.scratch(8 * (counters + 1))
    shift = 0
    while access.targets >= 1 << shift:
        both: dict[str, Any] = {
            "grid": tiles,
            "warps": tuning.SORT.warps,
            "wide": wide,
            "targets": pointer(targets, item, 16),
            "length": length,
            "shift": shift,
            "starts": pointer(starts, "i64"),
            "BLOCK": Constant(block),
        }
        launch(trace, kernels.count_digits, **both)
        running_totals(trace, starts, counters)
        launch(
            trace,
            kernels.distribute,
            updates=pointer(updates, item) if shift else None,
            out_targets=pointer(spare[0], item),
            out_updates=pointer(spare[1], item),
            **both,
        )
        (targets, updates), spare = spare, [targets, updates]
        shift += kernels.DIGIT_BITS.value
    return Sorted(targets, updates, itemsize)
