"""Add or multiply narrow integers within a copy of x, which spares a wider accumulator."""

import math

from maskops._core.access import Access
from maskops._core.dtypes import INTEGERS
from maskops._core.view import View
from maskops._kernels.words import Tail
from maskops._plan import tuning
from maskops._plan.codecs import Accumulation
from maskops._plan.elementwise import set_all
from maskops._plan.indices.accumulators import combine_totals, most_widened
from maskops._plan.indices.atomics import accumulate
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.direct import start_from_x
from maskops._plan.launch import pointer, word_type
from maskops._program.trace import Trace
from maskops._symbolic.integers import minimum

_WORD_BYTES = 4


def pays(access: Access, form: Accumulation, out: View) -> bool:
    operation = form.codec.OPERATION
    return (
        out.dtype in INTEGERS
        and out.dtype.itemsize < _WORD_BYTES
        and operation in ("add", "multiply")
        # A row's factors would take turns at each word, which doubles the time.
        and (operation == "add" or access.updates == math.prod(access.plan.shape))
        and out.size > minimum(most_widened(access, out), tuning.WIDENED_INTEGERS)
        and out.address % _WORD_BYTES == 0  # x's own memory may start anywhere
    )


def reduce(trace: Trace, check: BoundsCheck, access: Access, form: Accumulation, out: View) -> None:
    check.check_ahead(out.size)
    start_from_x(trace, access, out)
    if not (rest := out.nbytes % _WORD_BYTES):
        accumulate(trace, check, access, form, out)
        return
    itemsize = out.dtype.itemsize
    last = out.with_axes((rest // itemsize,), (itemsize,), out.nbytes - rest)
    totals = trace.temporary(last.shape, form.dtype)
    set_all(trace, totals, form.identity)
    tail = Tail(pointer(last.address, word_type(itemsize)), pointer(totals.address, form.type))
    accumulate(trace, check, access, form, out, tail=tail)
    combine_totals(trace, last, totals, form, last)
