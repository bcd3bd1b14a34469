"""Reads and updates by a key whose only array is a bool one. One scan serves all leaves."""

from collections.abc import Sequence
from typing import NamedTuple

from maskops._core.access import Write, plan_access
from maskops._core.errors import BadValueError
from maskops._core.index_plan import Bounds, IndexPlan, KeyPart, plan_index
from maskops._core.mask_plan import Selection, plan_fill, plan_mask
from maskops._core.view import View
from maskops._ops.context import Context
from maskops._ops.keys import masks_to_positions
from maskops._ops.masks import count_misfits
from maskops._primitives.indexing import Update
from maskops._primitives.masks import Fill, HowManyHits, Scatter, Select
from maskops._program.trace import Wait


class Change(NamedTuple):
    """One leaf of an update, before its operands are fitted to its plan."""

    plan: IndexPlan
    values: View
    where: View | None


def select(context: Context, plans: Sequence[IndexPlan], mask: View) -> list[View]:
    """Rewrite a read by a bool key as a `Select`."""
    leaves = [Selection(plan_mask(plan.window(plan.x).view, mask, plan.first)) for plan in plans]
    return context.bind(Select(leaves, context.ask(HowManyHits(mask))()))


def update(
    context: Context,
    key: Sequence[KeyPart],
    changes: Sequence[Change],
    kind: str,
    mask: View,
    outs: Sequence[View],
) -> None:
    """Rewrite each leaf as a fill, a scatter, or an update in which no target repeats."""
    stated = [*map(_stated_hits, changes)]
    mode, counts = changes[0].plan.bounds.mode, [*filter(None, stated)]
    if counts and mode in ("clip", "wrap"):
        raise BadValueError(
            f'mode must be "raise" or "drop" when {counts[0][0]} has one item for each hit of a '
            f'bool key; got "{mode}", which is for integer indices'
        )
    if may_fail := bool(counts) and mode == "raise":
        context.will_wait('pass mode="drop"')
    wait = _ask_for_count(context, mask, counts) if may_fail and not context.is_abstract else None
    if wait and context.in_place:  # a call that raises must leave x as it is
        _check_count(context, wait(), counts)

    writes, written, listed_key, listed = [], [], key, -1
    for (plan, values, where), statement, out in zip(changes, stated, outs, strict=True):
        if kind == "set" and where is None and plan.is_whole_x:
            if statement:
                source = plan.fit_hits(values, "values", statement[1])
                context.run(Scatter(plan_mask(plan.x, mask, plan.first), source), [out])
            else:
                fitted = plan.fit(values, "values")
                context.run(Fill(*plan_fill(plan.x, mask, fitted, plan.first)), [out])
            continue
        if statement:
            if listed != statement[1]:
                listed, listed_key = statement[1], masks_to_positions(context, key, statement[1])
            by_position = plan_index(plan.x, listed_key, Bounds("drop", True))
            assert by_position is not None
            plan = by_position
        writes.append(Write(plan_access(plan, values, where), kind))
        written.append(out)
    if writes:
        context.run(Update(writes, unique=True, in_place=context.in_place), written)

    if wait and not context.in_place:
        _check_count(context, wait(), counts)


def _ask_for_count(context: Context, mask: View, stated: Sequence[tuple[str, int]]) -> Wait:
    """Ask for the mask's count or, under vmap, how many examples have a wrong one."""
    if not context.is_batched:
        return context.ask(HowManyHits(mask))
    counts = [count for _, count in stated]
    return count_misfits(context, mask, 0, max(counts), min(counts))


def _check_count(context: Context, answer: int, stated: Sequence[tuple[str, int]]) -> None:
    for name, given in stated:
        if context.is_batched and answer:
            fault = f"{given} given, and {answer} of the examples need another number"
        elif not context.is_batched and answer != given:
            fault = f"{answer} needed, {given} given"
        else:
            continue
        raise BadValueError(f"{name} must have one item for each hit of the key: {fault}")


def _stated_hits(change: Change) -> tuple[str, int] | None:
    """Find the operand that has one item for each hit, if any, and how many that makes."""
    for name, operand in (("values", change.values), ("where", change.where)):
        if operand and (given := change.plan.length_along_hits(operand)) != 1:
            return name, given
    return None
