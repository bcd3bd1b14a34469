"""Choose how to carry out an indexed update."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from maskops._core.access import Access
from maskops._core.dtypes import BOOL, COMPLEX, INTEGERS
from maskops._core.shapes import counting_strides
from maskops._core.view import View
from maskops._kernels import updates as kernels
from maskops._ops.backend import Transfer, Update
from maskops._plan import tuning
from maskops._plan.elementwise import copy
from maskops._plan.indices import atomics, last_wins
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.codecs import accumulation
from maskops._plan.indices.keys import KeyedTiling
from maskops._plan.indices.last_wins import is_in_place
from maskops._plan.indices.runs import reduce_sorted
from maskops._plan.indices.sharing import IndexWork, share_index_work
from maskops._plan.offsets import as_words, window_in_words
from maskops._plan.staging import in_memory
from maskops._plan.tiling import TileOptions, Tiling
from maskops._program.trace import Trace
from maskops._symbolic.integers import maximum


def update(trace: Trace, leaves: Sequence[Transfer], how: Update) -> None:
    def plan(work: IndexWork) -> None:
        for access, out in work.leaves:
            update_leaf(trace, work, access, how, out)

    share_index_work(trace, leaves, plan)


def update_leaf(trace: Trace, work: IndexWork, access: Access, how: Update, out: View) -> None:
    kind, dtype = how.kind, out.dtype
    repeats, is_sum = access.may_repeat and not how.unique, kind in ("add", "subtract")
    # There is no atomic product, and atomic float sums depend on their order.
    exact = dtype == BOOL or (is_sum and dtype in INTEGERS) or kind in ("min", "max")
    by_sorting = not exact and (kind == "multiply" or (how.deterministic and is_sum))
    if kind != "set" and (dtype in COMPLEX or (by_sorting and repeats)):  # these need an address
        access = replace(access, values=in_memory(trace, access.values))

    if not (access.targets and math.prod(access.plan.shape)):  # perhaps still something to check
        _write_directly(trace, work.check, access, "set", out)
    elif kind == "set":
        _set(trace, work, access, repeats, out)
    elif repeats or (kind == "multiply" and dtype in COMPLEX):
        _reduce(trace, work, access, kind, by_sorting, out)
    else:
        _write_directly(trace, work.check, access, kind, out)


def _set(trace: Trace, work: IndexWork, access: Access, repeats: bool, out: View) -> None:
    plan, check = access.plan, work.check
    order_matters = repeats and any(access.values.strides[axis] for axis in plan.listing)
    in_place = is_in_place(access, out)
    may_merge = not in_place and (order_matters or (plan.indices and plan.covers_x))
    if (
        may_merge
        and len(work.leaves) == 1
        and last_wins.try_in_one_launch(trace, check, access, out)
    ):
        return
    if order_matters and last_wins.hashing_pays(access, in_place):
        check.check_ahead(out.size)
        copied, address = work.once(last_wins.copy_and_find_survivors, trace, access, out)
        if copied is not out:
            _start_from_x(trace, access, out)
        numbers = counting_strides(plan.shape, access.keyed)
        survivors = View(address, plan.shape, numbers, BOOL, trace.device)
        _apply(check, replace(access, where=(*access.where, survivors)), "set", out)
    elif order_matters or (may_merge and _one_pass_pays(access)):
        last_wins.set_by_winners(trace, work, access, out)
    else:
        _write_directly(trace, check, access, "set", out)


def _start_from_x(trace: Trace, access: Access, out: View) -> None:
    if not is_in_place(access, out):
        copy(trace, access.plan.x, out)


def _one_pass_pays(access: Access) -> bool:
    """Whether writing each item once beats copying x and then writing over part of the copy."""
    plan = access.plan
    large = plan.x.nbytes >= maximum(tuning.ONE_PASS_BYTES, tuning.WIDE_ROW_BYTES * access.targets)
    return large and plan.x.size <= tuning.ONE_PASS_RATIO * math.prod(plan.shape)


def _write_directly(trace: Trace, check: BoundsCheck, access: Access, kind: str, out: View) -> None:
    """Copy x, then write into the copy. No target repeats, or all that do are set to one value."""
    check.check_ahead(out.size)
    _start_from_x(trace, access, out)
    _apply(check, access, kind, out)


def _apply(check: BoundsCheck, access: Access, kind: str, out: View) -> None:
    halves = kind != "set" and out.dtype in COMPLEX
    window, steps = window_in_words(access.plan.window(out), halves)
    values = as_words(access.values, halves)
    tiling = KeyedTiling(access, window.shape, steps, window, [values])
    check.launch(
        tiling,
        kernels.apply,
        unwaited=tuning.UNWAITED_ITEMS,
        values=tiling.operand(values),
        out=tiling.operand(window),
        codec=() if kind == "set" else accumulation(out.dtype, kind).codec,
        REDUCE=kind != "set",
    )


def _reduce(
    trace: Trace, work: IndexWork, access: Access, kind: str, by_sorting: bool, out: View
) -> None:
    """Bring x into the accumulating form, reduce, and bring it back."""
    x, form, check = access.plan.x, accumulation(out.dtype, kind), work.check
    in_place = is_in_place(access, out)
    if by_sorting:
        reduce = partial(reduce_sorted, trace, work, access, form)
    else:
        reduce = partial(atomics.accumulate, trace, check, access, form)
        if not (form.encoded or in_place) and atomics.try_in_one_launch(
            trace, check, access, form, out
        ):
            return
        check.check_ahead(out.size)
    if not form.encoded:
        _start_from_x(trace, access, out)
        reduce(out)
        return

    # An accumulator as wide as the items lives in the result.
    in_result = form.dtype.itemsize == out.dtype.itemsize and not in_place
    address = out.address if in_result else trace.scratch(out.size * form.dtype.itemsize)
    sums = View.dense(address, out.shape, form.dtype, out.device, out.order)
    tiling = Tiling(x.shape, [sums, x, out], options=TileOptions(flat=True), order=out.order)
    both: dict[str, Any] = {"x": tiling.operand(x), "sums": tiling.operand(sums, form.type)}
    tiling.launch(trace, kernels.encode_all, codec=form.codec, **both)
    reduce(sums)
    tiling.launch(trace, kernels.decode_all, out=tiling.operand(out), codec=form.codec, **both)
