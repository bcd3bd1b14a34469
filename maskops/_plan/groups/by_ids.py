"""Reduce by unsorted ids: an indexed update of the identity, and then what the op needs."""

import math
from collections.abc import Sequence

from maskops._core.access import Access
from maskops._core.dtypes import INT64
from maskops._core.group_plan import Reduction
from maskops._kernels.terms import LAST_POSITION, list_positions
from maskops._ops.backend import Transfer, Update
from maskops._plan import tuning
from maskops._plan.codecs import accumulation
from maskops._plan.elementwise import set_all
from maskops._plan.indices.atomics import Terms, accumulate
from maskops._plan.indices.sharing import IndexWork, share_index_work
from maskops._plan.indices.update import update_leaf
from maskops._plan.launch import integers, launch_blocks, needs_wide_offsets
from maskops._plan.segments.finish import finish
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
    if leaf.is_arg:
        _find_first_winners(trace, work, access, leaf)
    else:
        if dtype != totals.dtype:
            totals = trace.temporary(totals.shape, dtype)
        update_leaf(trace, work, access, Update(leaf.kind, False, deterministic), totals)
    if leaf.counts:
        finish(trace, leaf, totals)


def _find_first_winners(trace: Trace, work: IndexWork, access: Access, leaf: Reduction) -> None:
    """In one pass, if a value and its position fit one word."""
    plan, out = access.plan, leaf.out
    entries = math.prod(plan.shape[plan.first : plan.last])
    values = accumulation(plan.x.dtype, leaf.kind)
    if values.dtype.itemsize == 8 or entries > LAST_POSITION.value or not (out.size and entries):
        best = trace.temporary(out.shape, plan.x.dtype)
        update_leaf(trace, work, access, Update(leaf.kind, False, False), best)
        set_all(trace, out, entries)
        if out.size and entries:
            terms = Terms(values, "position of the best", best)
            accumulate(trace, work.check, access, accumulation(out.dtype, "min"), out, terms)
        return
    form, words = accumulation(INT64, leaf.kind), trace.temporary(out.shape, INT64)
    set_all(trace, words, form.identity)
    accumulate(trace, work.check, access, form, words, Terms(values, "value and position"))
    launch_blocks(
        trace,
        list_positions,
        out.size,
        tuning.PLACES,
        wide=needs_wide_offsets(out.size, entries),
        words=integers(words),
        length=out.size,
        entries=entries,
        out=integers(out),
        OPERATION=leaf.kind,
    )
