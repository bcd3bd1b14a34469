"""Choose how to carry out an indexed update."""

import math
from collections.abc import Sequence
from dataclasses import replace

from maskops._core.access import Access
from maskops._core.dtypes import BOOL, COMPLEX, INTEGERS
from maskops._core.view import View
from maskops._ops.backend import Transfer, Update
from maskops._plan import tuning
from maskops._plan.codecs import Accumulation, accumulation
from maskops._plan.indices import atomics, by_segments, fixed_point, last_wins, places, words
from maskops._plan.indices.accumulators import reduce_encoded, reduce_row_major, row_major_pays
from maskops._plan.indices.direct import apply, is_in_place, start_from_x, write_directly
from maskops._plan.indices.merging import are_columns
from maskops._plan.indices.runs import reduce_sorted
from maskops._plan.indices.sharing import IndexWork, share_index_work
from maskops._plan.staging import in_memory
from maskops._program.trace import Trace
from maskops._symbolic.integers import maximum


def update(trace: Trace, leaves: Sequence[Transfer], how: Update) -> None:
    def plan(work: IndexWork) -> None:
        for access, out in work.leaves:
            update_leaf(trace, work, access, how, out)

    share_index_work(trace, leaves, plan)


def update_leaf(trace: Trace, work: IndexWork, access: Access, how: Update, out: View) -> None:
    repeats = access.may_repeat and not how.unique
    if not (access.targets and math.prod(access.plan.shape)):  # perhaps still something to check
        write_directly(trace, work.check, access, None, out)
    elif how.kind == "set":
        _set(trace, work, access, repeats, out)
    else:
        form = accumulation(out.dtype, how.kind)
        if out.dtype in COMPLEX:  # the halves need addresses
            access = replace(access, values=in_memory(trace, access.values))
        if not repeats:
            write_directly(trace, work.check, access, form, out)
        elif rows := by_segments.rows_that_pay(access, form, out):
            by_segments.reduce(trace, work, access, how.kind, rows, out)
        else:
            _reduce(trace, work, access, form, how.deterministic, out)


def _set(trace: Trace, work: IndexWork, access: Access, repeats: bool, out: View) -> None:
    plan, check = access.plan, work.check
    order_matters = repeats and access.values_vary
    in_place = is_in_place(access, out)
    may_merge = not in_place and (order_matters or (plan.indices and plan.covers_x))
    if (
        may_merge
        and len(work.leaves) == 1
        and last_wins.try_in_one_launch(trace, check, access, out)
    ):
        return
    few = tuning.FEW_HASHES_OF_BYTES if out.dtype.itemsize == 1 else tuning.FEW_HASHES
    if order_matters and places.hashing_pays(
        access, in_place or _values_lie_across(access, out), _merge_is_slow(access, out), few
    ):
        hashed = places.copy_and_hash(trace, work, access, out)
        apply(check, hashed.without_losers(access), None, out)
    elif order_matters or (may_merge and _one_pass_pays(access, out)):
        last_wins.set_by_winners(trace, work, access, out)
    else:
        write_directly(trace, check, access, None, out)


def _merge_is_slow(access: Access, out: View) -> bool:
    """Whether a copy and a few writes beat it. They do, unless they scatter multi-byte items."""
    return last_wins.is_by_rank(access) or not are_columns(access, out) or out.dtype.itemsize == 1


def _values_lie_across(access: Access, out: View) -> bool:
    """Whether a merge would fetch a sector for each value of a wide row. `apply` can transpose."""
    values = access.values
    return (
        values.order[-1] in access.keyed
        and tuning.SPREAD_BYTES // values.dtype.itemsize <= access.updates <= 2 * access.targets
        and not are_columns(access, out)
        and out.nbytes >= tuning.WIDE_ROW_BYTES * access.targets
    )


def _one_pass_pays(access: Access, out: View) -> bool:
    """Whether writing each item once beats copying x and then writing over part of the copy."""
    plan = access.plan
    large = plan.x.nbytes >= maximum(tuning.ONE_PASS_BYTES, tuning.WIDE_ROW_BYTES * access.targets)
    ratio = tuning.SLOW_ONE_PASS_RATIO if _merge_is_slow(access, out) else tuning.ONE_PASS_RATIO
    return large and plan.x.size <= ratio * math.prod(plan.shape)


def _products_are_sorted(access: Access, out: View) -> bool:
    """Their atomics are slow where they meet. But so are runs that read columns, item by item."""
    return access.targets < tuning.PRODUCT_TARGETS and not (
        are_columns(access, out)
        and out.size > access.targets
        and access.updates <= tuning.PRODUCTS_PER_COLUMN * access.targets
    )


def _reduce(
    trace: Trace, work: IndexWork, access: Access, form: Accumulation, in_order: bool, out: View
) -> None:
    """`in_order`: a float sum must not depend on the order in which the GPU runs its terms."""
    operation, is_exact = form.codec.OPERATION, out.dtype == BOOL or out.dtype in INTEGERS
    if operation == "multiply":
        in_order = not is_exact or _products_are_sorted(access, out)
    elif is_exact or operation != "add":
        in_order = False

    def reduce(work: IndexWork, access: Access, sums: View) -> None:
        if in_order:
            access = replace(access, values=in_memory(trace, access.values))
            reduce_sorted(trace, work, access, form, sums)
        else:
            atomics.accumulate(trace, work.check, access, form, sums)

    may_fuse = not (in_order or form.encoded or is_in_place(access, out) or operation == "multiply")
    if may_fuse and atomics.try_in_one_launch(trace, work.check, access, form, out):
        return
    if in_order and operation == "add" and fixed_point.pays(access, form):
        fixed_point.add(trace, work.check, access, form, out)
    elif row_major_pays(access, form, out):
        reduce_row_major(trace, work, access, form, reduce, out)
    elif not in_order and words.pays(access, form, out):
        words.reduce(trace, work.check, access, form, out)
    elif form.encoded:
        reduce_encoded(trace, work, access, form, reduce, out)
    else:
        if not in_order:
            work.check.check_ahead(out.size)
        start_from_x(trace, access, out)
        reduce(work, access, out)
