"""Reads and updates by a key whose only array is a bool one. One scan serves all leaves."""

from collections.abc import Sequence
from typing import NamedTuple

from maskops._core.access import plan_access
from maskops._core.errors import BadValueError
from maskops._core.index_plan import Bounds, IndexPlan, KeyPart, plan_index
from maskops._core.mask_plan import plan_fill, plan_mask
from maskops._core.view import View
from maskops._ops.backend import Backend, ScannedMask, Selection, Transfer, Update
from maskops._ops.keys import masks_to_positions, with_an_axis


class Write(NamedTuple):
    """One leaf of an update."""

    plan: IndexPlan
    values: View
    where: View | None
    out: View

    def transfer(self) -> Transfer:
        return Transfer(plan_access(self.plan, self.values, self.where), self.out)


def select(backend: Backend, plans: Sequence[IndexPlan], mask: View) -> list[View]:
    mask_plans = [plan_mask(plan.window(plan.x).view, mask, plan.first) for plan in plans]
    hits = backend.scan(mask, counted=True)
    count = hits.wait()
    selections = [
        Selection(plan, None, backend.empty(plan.compact_shape(count), plan.x.dtype))
        for plan in mask_plans
    ]
    backend.select(hits, selections)
    return [selection.out for selection in selections]


def update(
    backend: Backend,
    key: Sequence[KeyPart],
    writes: Sequence[Write],
    how: Update,
    mask: View,
    checks_first: bool,
) -> None:
    stated = [*map(_stated_hits, writes)]
    mode, first = writes[0].plan.bounds.mode, next(filter(None, stated), None)
    if first and mode in ("clip", "wrap"):
        raise BadValueError(
            f'mode must be "raise" or "drop" when {first[0]} has one item for each hit of a bool '
            f'key; got "{mode}", which is for integer indices'
        )
    if may_fail := first is not None and mode == "raise":
        backend.will_wait('pass mode="drop"')
    checked = may_fail and not backend.abstract
    hits = backend.scan(mask, checked) if first else None
    if checked and hits and checks_first:
        _check_count(backend, hits, [*filter(None, stated)])

    transfers, listed_key, listed = [], key, -1
    for write, statement in zip(writes, stated, strict=True):
        plan, values, where, out = write
        is_plain_set = how.kind == "set" and where is None and plan.is_whole_x
        if statement is None or hits is None:
            if is_plain_set:
                backend.fill(plan_fill(plan.x, mask, plan.fit(values, "values"), plan.first), out)
            else:
                transfers.append(write.transfer())
        elif is_plain_set:
            source = plan.fit_hits(values, "values", statement[1])
            backend.scatter(hits, plan_mask(plan.x, mask, plan.first), source, out)
        else:
            if listed != statement[1]:
                scan = hits if mask.shape else backend.scan(with_an_axis(mask), False)
                listed = statement[1]
                listed_key = masks_to_positions(backend, key, (scan, listed))
            by_position = plan_index(plan.x, listed_key, Bounds("drop", True))
            assert by_position is not None
            transfers.append(write._replace(plan=by_position).transfer())
    backend.update(transfers, how._replace(unique=True))
    if checked and hits and not checks_first:
        _check_count(backend, hits, [*filter(None, stated)])


def _check_count(backend: Backend, hits: ScannedMask, stated: Sequence[tuple[str, int]]) -> None:
    if backend.is_batched:
        names, counts = zip(*stated, strict=True)
        if misfits := backend.count_misfits(hits, 1, max(counts), min(counts))():
            raise BadValueError(
                f"{names[0]} must have one item for each hit of the key: {counts[0]} given, "
                f"and {misfits} of the examples need another number"
            )
    else:
        needed = hits.wait()
        for name, given in stated:
            if needed != given:
                raise BadValueError(
                    f"{name} must have one item for each hit of the key: "
                    f"{needed} needed, {given} given"
                )


def _stated_hits(write: Write) -> tuple[str, int] | None:
    """The operand that has one item for each hit, if any, and how many that makes."""
    for name, operand in (("values", write.values), ("where", write.where)):
        if operand and (given := write.plan.length_along_hits(operand)) != 1:
            return name, given
    return None
