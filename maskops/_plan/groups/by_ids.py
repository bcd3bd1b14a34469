"""Reduce by unsorted ids: an indexed update of the identity, and then what the op needs."""

import math
from collections.abc import Sequence

from maskops._core.access import Access
from maskops._core.group_plan import Reduction
from maskops._core.view import View
from maskops._kernels.finish import find_first_winners
from maskops._ops.backend import Transfer, Update
from maskops._plan.elementwise import set_all
from maskops._plan.groups.finish import finish
from maskops._plan.indices.codecs import accumulation
from maskops._plan.indices.keys import KeyedTiling
from maskops._plan.indices.sharing import IndexWork, share_index_work
from maskops._plan.indices.update import update_leaf
from maskops._plan.launch import integers
from maskops._plan.tiling import TileOptions
from maskops._program.trace import Trace


def reduce(trace: Trace, leaves: Sequence[tuple[Access, Reduction]], deterministic: bool) -> None:
    reductions = dict(leaves)

    def plan(work: IndexWork) -> None:
        for access, _ in work.leaves:
            _reduce(trace, work, access, reductions[access], deterministic)

    updates = [Transfer(access, leaf.out) for access, leaf in leaves if leaf.op != "count"]
    share_index_work(trace, updates, plan)
    for _, leaf in leaves:
        if leaf.op == "count" and leaf.counts:
            finish(trace, leaf, leaf.counts)


def _reduce(
    trace: Trace, work: IndexWork, access: Access, leaf: Reduction, deterministic: bool
) -> None:
    totals, dtype = leaf.out, access.plan.x.dtype
    if leaf.is_arg or dtype != totals.dtype:
        totals = trace.temporary(totals.shape, dtype)
    update_leaf(trace, work, access, Update(leaf.kind, False, deterministic), totals)
    if leaf.is_arg:
        _find_first_winners(trace, access, leaf, totals)
        totals = leaf.out
    if leaf.counts:
        finish(trace, leaf, totals)


def _find_first_winners(trace: Trace, access: Access, leaf: Reduction, best: View) -> None:
    plan, position = access.plan, access.order_strides
    set_all(trace, leaf.out, math.prod(plan.shape[plan.first : plan.last]))
    window, steps = plan.window(best)
    options = TileOptions(vectors=False, flat=True)
    tiling = KeyedTiling(access, plan.shape, steps, window, [access.values], [position], options)
    tiling.launch(
        trace,
        find_first_winners,
        key=tiling.key(),
        values=tiling.operand(access.values),
        best=tiling.operand(window),
        codec=accumulation(best.dtype, leaf.kind).codec,
        position=tiling.strides(position),
        out=integers(leaf.out),
    )
