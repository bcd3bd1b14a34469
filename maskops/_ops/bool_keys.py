"""Reads and updates by a key whose only array is a bool one. One scan serves all leaves."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from maskops._core.access import Write, plan_access
from maskops._core.errors import BadValueError
from maskops._core.index_plan import Bounds, IndexPlan, KeyPart, plan_index
from maskops._core.mask_plan import Selection, plan_fill, plan_mask
from maskops._core.view import View
from maskops._ops.context import Context
from maskops._ops.keys import masks_to_positions
from maskops._ops.masks import misfits
from maskops._primitives.base import Question
from maskops._primitives.indexing import Update
from maskops._primitives.masks import Fill, HowManyHits, Scatter, Select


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
    if may_fail and not context.is_abstract:
        question = _count_question(context, mask, counts)
        look = partial(_check_count, context.is_batched, counts)
        if context.in_place:  # a call that raises must leave x as it is
            look(context.ask(question)())
        else:
            context.check(question, look)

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


def _count_question(context: Context, mask: View, stated: Sequence[tuple[str, int]]) -> Question:
    """Ask for the mask's count or, under vmap, how many examples have a wrong one."""
    if not context.is_batched:
        return HowManyHits(mask)
    counts = [count for _, count in stated]
    return misfits(context, mask, 0, max(counts), min(counts))


def _check_count(is_batched: bool, stated: Sequence[tuple[str, int]], answer: int) -> None:
    for name, given in stated:
        if is_batched and answer:
            fault = f"{given} given, and {answer} of the examples need another number"
        elif not is_batched and answer != given:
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
