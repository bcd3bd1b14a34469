"""Choose how to carry out an indexed update."""

import math
from dataclasses import replace
from typing import Any

from maskops._core.access import Access
from maskops._core.dtypes import BOOL, COMPLEX, INTEGERS
from maskops._core.view import View
from maskops._kernels import updates as kernels
from maskops._ops.backend import Update
from maskops._plan import tuning
from maskops._plan.elementwise import copy
from maskops._plan.indices import atomics, last_wins
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.codecs import accumulation
from maskops._plan.indices.keys import KeyedTiling
from maskops._plan.indices.runs import reduce_sorted
from maskops._plan.offsets import as_words, window_in_words
from maskops._plan.staging import in_memory
from maskops._plan.tiling import Tiling
from maskops._program.trace import Trace
from maskops._symbolic.integers import maximum


def update(trace: Trace, access: Access, how: Update, out: View) -> None:
    kind, dtype = how.kind, out.dtype
    repeats = access.may_repeat and not how.unique
    # There is no atomic product, and atomic float sums depend on their order.
    exact = dtype == BOOL or (kind == "add" and dtype in INTEGERS) or kind in ("min", "max")
    by_sorting = not exact and (kind == "multiply" or (how.deterministic and kind == "add"))
    if kind != "set" and (dtype in COMPLEX or (by_sorting and repeats)):  # these need an address
        access = replace(access, values=in_memory(trace, access.values))

    check = BoundsCheck(trace, access)
    if not (access.targets and math.prod(access.plan.shape)):  # perhaps still something to check
        _write_directly(trace, check, access, "set", out)
    elif kind == "set":
        _set(trace, check, access, repeats, out)
    elif repeats or (kind == "multiply" and dtype in COMPLEX):
        _reduce(trace, check, access, kind, by_sorting, out)
    else:
        _write_directly(trace, check, access, kind, out)
    check.finish()


def _set(trace: Trace, check: BoundsCheck, access: Access, repeats: bool, out: View) -> None:
    plan = access.plan
    order_matters = repeats and any(access.values.strides[plan.first : plan.last])
    may_merge = order_matters or (plan.indices and plan.covers_x)
    if may_merge and last_wins.try_in_one_launch(trace, check, access, out):
        return
    if order_matters or (may_merge and _one_pass_pays(access)):
        last_wins.set_by_winners(trace, check, access, out)
    else:
        _write_directly(trace, check, access, "set", out)


def _one_pass_pays(access: Access) -> bool:
    """Whether writing each item once beats copying x and then writing over part of the copy."""
    plan = access.plan
    large = plan.x.nbytes >= maximum(tuning.ONE_PASS_BYTES, tuning.WIDE_ROW_BYTES * access.targets)
    return large and plan.x.size <= tuning.ONE_PASS_RATIO * math.prod(plan.shape)


def _write_directly(trace: Trace, check: BoundsCheck, access: Access, kind: str, out: View) -> None:
    """Copy x, then write into the copy. No target repeats, or all that do are set to one value."""
    halves = kind != "set" and out.dtype in COMPLEX
    window, steps = window_in_words(access.plan.window(out), halves)
    values = as_words(access.values, halves)
    check.check_ahead(out.size)
    copy(trace, access.plan.x, out)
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
    trace: Trace, check: BoundsCheck, access: Access, kind: str, by_sorting: bool, out: View
) -> None:
    """Bring x into the accumulating form, reduce, and bring it back."""
    x, form = access.plan.x, accumulation(out.dtype, kind)
    reduce = reduce_sorted if by_sorting else atomics.accumulate
    if not by_sorting:
        if not form.encoded and atomics.try_in_one_launch(trace, check, access, form, out):
            return
        check.check_ahead(out.size)
    if not form.encoded:
        copy(trace, x, out)
        reduce(trace, check, access, form, out)
        return

    # An accumulator as wide as the items lives in the result.
    in_result = form.dtype.itemsize == out.dtype.itemsize
    address = out.address if in_result else trace.scratch(out.size * form.dtype.itemsize)
    sums = View.dense(address, out.shape, form.dtype, out.device, out.order)
    tiling = Tiling(x.shape, [sums, x, out], order=out.order)
    both: dict[str, Any] = {"x": tiling.operand(x), "sums": tiling.operand(sums, form.type)}
    tiling.launch(trace, kernels.encode_all, codec=form.codec, **both)
    reduce(trace, check, access, form, sums)
    tiling.launch(trace, kernels.decode_all, out=tiling.operand(out), codec=form.codec, **both)
