"""Choose how to carry out an update. No other file decides between these methods and tables.

| Method | What it does |
| --- | --- |
| direct | Copies x, and writes into the copy. No target repeats, or all that do get one value. |
| one launch | Each program reads all updates, and applies those that fall in its part of x. |
| winners | Finds each target's last update, and sets only those. |
| private | Each program reduces all leaves into small tables in its shared memory. |
| atomics | Merges each tile's conflicts, and reduces with atomics. Leaves may share a pass. |
| fixed point | Adds float32 as integers, whose sum does not depend on the order. |
| sorted | Sorts the updates by target, and reduces each target's segment in order. |

A *table* gives targets a *slot* each, for a winner, an accumulator's row or a segment.

| Table | Has a slot for |
| --- | --- |
| None | No target: the method works on a copy of x |
| dense | Each target |
| ranked | Each target that has an update, in the order of a rank table that marks them |
| hashed | Each update. A hash table finds its target's last one, whose slot the others use. |
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from maskops._core.dtypes import FLOAT32, INT32, is_whole
from maskops._plan import tuning, winners
from maskops._plan.atomics import replica_step
from maskops._plan.sorted_updates import Rows
from maskops._plan.task import Task, can_share_pass
from maskops._symbolic.integers import ceil_div, maximum, minimum

Method = Literal["direct", "one launch", "winners", "private", "atomics", "fixed point", "sorted"]
Table = Literal["dense", "ranked", "hashed"]


class Strategy(NamedTuple):
    """How one leaf is updated."""

    method: Method
    table: Table | None = None
    row_major: bool = False  # a dense accumulator is, where the result is not
    replicas: int = 1  # of an accumulator, among which atomics are spread; a power of two


Options = Iterator[tuple[Strategy, bool]]
Choice = tuple[Strategy, Task]


def choose(task: Task) -> Strategy:
    """Take the first option that pays."""
    return next(strategy for strategy, pays in options(task) if pays)


def options(task: Task) -> Options:
    """List each strategy that gives the right result, with whether it pays. One always does."""
    access = task.access
    if not (access.targets and access.items):  # there may still be indices to check
        yield Strategy("direct"), True
    elif task.kind in ("argmin", "argmax"):
        yield Strategy("atomics", replicas=_replicas(task)), True
    elif task.kind == "set":
        yield from _for_set(task)
    elif task.unique or not access.may_repeat:
        yield Strategy("direct"), True
    else:
        yield from _for_reduction(task)


def can_go_together(choice: Choice, others: Sequence[Choice]) -> bool:
    """Tell whether a leaf should share a pass of atomics with others that have its updates.

    Their tables must fit the L2 together. Wider rows gain little, and merge conflicts by row.
    """
    (strategy, task), (first, lead) = choice, others[0]
    tasks = [other for _, other in others]
    return (
        _is_plain_atomics(strategy, task)
        and _is_plain_atomics(first, lead)
        and can_share_pass(task, tasks)
        and first.replicas * sum(own.table_bytes for own in (*tasks, task))
        <= tuning.cached_bytes(task.trace.device)
    )


def _for_set(task: Task) -> Options:
    access, plan = task.access, task.access.plan
    order_matters = access.may_repeat and not task.unique and access.values_vary
    may_merge = not task.in_place and (order_matters or (bool(plan.indices) and plan.covers_x))
    if may_merge and task.is_alone and _set_fits_one_launch(task):
        yield Strategy("one launch"), True
    if order_matters and _can_hash(task):
        pays = task.in_place or _values_lie_across(task)
        yield Strategy("winners", "hashed"), pays or (_merge_is_slow(task) and _is_sparse(task))
    if order_matters or may_merge:
        pays = order_matters or _one_pass_pays(task)
        yield Strategy("winners", "ranked"), pays and not _dense_winners_pay(task)
        yield Strategy("winners", "dense"), pays
    if not order_matters:
        yield Strategy("direct"), True


def _for_reduction(task: Task) -> Options:
    form, rows = task.form, Rows(task)
    operator, is_exact = form.codec.OPERATOR, is_whole(task.out.dtype)
    # Atomics come in any order, on which the bits of a float sum or product depend.
    needs_order = not is_exact and (
        operator == "multiply" or (operator == "add" and task.deterministic)
    )

    yield Strategy("sorted", "dense"), _wide_rows_pay(task, rows)
    if needs_order and operator == "add" and form.dtype == FLOAT32 and task.access.updates < 2**32:
        yield Strategy("fixed point", "dense", replicas=_replicas(task)), _fixed_point_pays(task)
    pays = needs_order or (operator == "multiply" and _products_would_meet(task))
    yield Strategy("sorted", "dense"), pays and _dense_segments_pay(task, rows)
    yield Strategy("sorted"), pays
    if not needs_order:
        yield from _by_atomics(task)


def _by_atomics(task: Task) -> Options:
    form, x, out = task.form, task.access.plan.x, task.out
    is_product = form.codec.OPERATOR == "multiply"
    is_private = not is_product and task.table_bytes <= tuning.PRIVATE_BYTES
    if not (form.encoded or task.in_place or is_product) and _sum_fits_one_launch(task):
        yield Strategy("one launch"), len(task.work.leaves) <= 2 or not is_private
    if is_private:
        yield Strategy("private"), _private_pays(task)
    replicas, is_dense = 1 if is_product else _replicas(task), _dense_accumulator_pays(task)
    if x.permutation is not None:
        pays = _rows_lie_apart(task) and (is_dense or (not form.encoded and _row_major_pays(task)))
        yield (
            Strategy("atomics", "dense", True, replicas),
            pays and out.nbytes >= tuning.ROW_MAJOR_BYTES,
        )
    if not form.encoded:
        yield Strategy("atomics", replicas=replicas), True
    yield Strategy("atomics", "dense", replicas=replicas), is_dense
    if _can_hash(task):
        yield Strategy("atomics", "hashed"), task.in_place or _is_sparse(task)
    yield Strategy("atomics", "ranked"), True


# One launch


def _set_fits_one_launch(task: Task) -> bool:
    """Tell whether each program can afford to read all indices, and to keep its tile's winners."""
    updates, tile = task.access.updates, tuning.ONE_LAUNCH.items
    visits = ceil_div(task.out.size, tile) * ceil_div(updates, tile)
    return (
        updates <= (tile if task.has_fused_key else tuning.ONE_LAUNCH_UPDATES)
        and visits <= tuning.ONE_LAUNCH_VISITS
        and winners.slots_in_one_launch(task) <= tuning.ONE_LAUNCH_WORDS
    )


def _sum_fits_one_launch(task: Task) -> bool:
    """Tell whether each program can afford to read all updates, and x is one word or dense."""
    return (
        task.access.items <= tuning.ONE_LAUNCH_ATOMICS
        and task.out.size <= tuning.ONE_LAUNCH_WORDS
        and task.x_lies_as_result
    )


# Tables


def _can_hash(task: Task) -> bool:
    """Tell whether a target and an update's number fit one word together."""
    return task.access.targets * task.access.updates < 2**61


def _is_sparse(task: Task) -> bool:
    """Tell whether a table with anything for each target would cost more than hashing."""
    access, x = task.access, task.access.plan.x
    most = tuning.SPARSE_TARGETS_PER_UPDATE * access.updates
    # A merge of narrow items is slow for each of them, and not just for each target.
    visits = x.size if x.dtype.itemsize <= tuning.NARROW_ITEM_BYTES else access.targets
    return access.targets > most and (
        access.updates <= tuning.FEW_HASHES or visits > tuning.MANY_HASHES_COST * most
    )


def _dense_winners_pay(task: Task) -> bool:
    access = task.access
    return access.targets <= maximum(
        tuning.cached_bytes(task.trace.device) // INT32.itemsize,
        tuning.SLOTS_PER_UPDATE * access.updates,
        access.plan.x.nbytes // tuning.WIDE_ROW_BYTES,
    )


def _dense_accumulator_pays(task: Task) -> bool:
    most = tuning.SLOTS_PER_UPDATE * task.access.items
    return task.out.size <= (most if task.in_place else maximum(most, tuning.SMALL_TABLE_ITEMS))


# Sets


def _merge_is_slow(task: Task) -> bool:
    """Tell whether a copy and a few writes beat a merge: unless they scatter wide items."""
    is_scattered = task.targets_are_columns and task.out.dtype.itemsize > 1
    return not (_dense_winners_pay(task) and is_scattered)


def _values_lie_across(task: Task) -> bool:
    """Tell whether a merge would fetch a sector for each value of a wide row."""
    access, values = task.access, task.access.values
    return (
        values.order[-1] in access.keyed
        and tuning.SPREAD_BYTES // values.dtype.itemsize <= access.updates <= 2 * access.targets
        and not task.targets_are_columns
        and task.out.nbytes >= tuning.WIDE_ROW_BYTES * access.targets
    )


def _one_pass_pays(task: Task) -> bool:
    """Tell whether writing each item once beats copying x and writing over part of the copy."""
    access, x = task.access, task.access.plan.x
    if x.nbytes < maximum(tuning.ONE_PASS_BYTES, tuning.WIDE_ROW_BYTES * access.targets):
        return False
    ratio = tuning.SLOW_ONE_PASS_RATIO if _merge_is_slow(task) else tuning.ONE_PASS_RATIO
    return x.size <= ratio * access.items


# Atomics


def _private_pays(task: Task) -> bool:
    """Tell whether the rows are narrow, and there are conflicts or launches to save."""
    access = task.access
    are_few = task.is_alone and access.items <= tuning.ONE_LAUNCH_ATOMICS
    return not are_few and access.items <= tuning.PRIVATE_ROW * access.updates


def _is_plain_atomics(strategy: Strategy, task: Task) -> bool:
    """Tell whether single items go into a dense accumulator, or as well might."""
    return (
        strategy[:3] in (("atomics", None, False), ("atomics", "dense", False))
        and task.kind in ("add", "subtract", "min", "max")
        and task.access.items == task.access.updates
        and _dense_accumulator_pays(task)
    )


def _replicas(task: Task) -> int:
    """Count the copies of a small accumulator that spread its load over the L2."""
    items = task.access.items
    if items < tuning.REPLICATED_ITEMS:
        return 1
    room = minimum(tuning.REPLICA_WORDS, items // tuning.UPDATES_PER_REPLICA_WORD)
    each = replica_step(task.out)
    if tuning.FEWEST_REPLICAS * each > room:
        return 1
    return 1 << (minimum(room // each, tuning.MOST_REPLICAS).bit_length() - 1)


def _rows_lie_apart(task: Task) -> bool:
    """Tell whether a row lies in x by items or short runs, so its atomics share no sector."""
    access, plan, out = task.access, task.access.plan, task.out
    if plan.sources[-1][0] != len(out.shape) - 1 or len(plan.shape) - 1 in access.keyed:
        return False  # they would lie apart in a row-major array too
    return not _has_runs(task) or any(
        abs(step) <= tuning.ROW_MAJOR_RUN for step in plan.window(out).steps
    )


def _row_major_pays(task: Task) -> bool:
    most = tuning.ITEMS_PER_ROW_MAJOR_UPDATE * task.access.items
    return not _has_runs(task) and task.out.size <= most


def _has_runs(task: Task) -> bool:
    """Tell whether x's fastest axis is one of a row's."""
    access = task.access
    return task.out.order[-1] in [access.plan.sources[axis][0] for axis in access.row_axes]


def _fixed_point_pays(task: Task) -> bool:
    """Tell whether its tables stay in the L2, and are not much larger than the updates."""
    most = maximum(tuning.SLOTS_PER_UPDATE * task.access.items, tuning.SMALL_FIXED_POINT_ITEMS)
    most = minimum(most, tuning.hardware(task.trace.device).l2_bytes // 12)
    return task.out.size <= most and not task.access.pick  # it would gather the rows twice


def _products_would_meet(task: Task) -> bool:
    """Tell whether atomic products would often wait for each other."""
    access = task.access
    return access.targets < tuning.PRODUCT_TARGETS and not (
        task.targets_are_columns
        and task.out.size > access.targets
        and access.updates <= tuning.PRODUCTS_PER_COLUMN * access.targets
    )


# Sorting


def _wide_rows_pay(task: Task, rows: Rows) -> bool:
    """Tell whether reading and writing each item once is worth a sort, where atomics would do."""
    access, form = task.access, task.form
    if access.pick:  # the sort then gathers the rows too
        row_bytes = math.prod(access.plan.shape[axis] for axis in access.row_axes)
        row_bytes *= access.values.dtype.itemsize
        is_narrow = row_bytes <= tuning.PICKED_ROW_BYTES
        return not is_narrow and access.updates * row_bytes > tuning.PICKED_BYTES
    # Sums in float32 come in vectors. Narrower items must be widened, which is cheap in the L2.
    are_quick = form.codec.OPERATOR == "add" and form.dtype == FLOAT32
    if are_quick and form.encoded:
        are_quick = task.out.size * FLOAT32.itemsize <= tuning.cached_bytes(task.trace.device)
    if access.items < tuning.SORTED_ITEMS[are_quick] or rows.width < tuning.SORTED_ROW:
        return False
    if rows.lie_across:
        return access.updates >= tuning.UPDATES_PER_TRANSPOSED_TARGET * access.targets
    return _dense_segments_pay(task, rows)


def _dense_segments_pay(task: Task, rows: Rows) -> bool:
    """Tell whether to visit every target. That is as quick as a copy only in vectors."""
    updates, targets = task.access.updates, task.access.targets
    if rows.lie_across:
        return targets <= tuning.ITEMS_PER_ROW_MAJOR_UPDATE * updates
    return targets <= updates or (
        targets <= tuning.VECTOR_TARGETS_PER_UPDATE * updates and rows.are_vectors
    )
