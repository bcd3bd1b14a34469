"""Send the host one number that all of a launch's programs add to."""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._core.limits import REPORT_BITS

SUM_BITS = tl.constexpr(REPORT_BITS)  # the programs that are done are counted above these


class Report(NamedTuple):
    cell: tl.tensor  # in host memory
    counter: tl.tensor  # on the device; zero before and after


@triton.jit
def report_sum(report: Report, term: tl.tensor, SEMANTICS: tl.constexpr) -> tl.tensor:
    """Add a program's one term to the report, and tell whether it was the last to do so."""
    is_last = tl.num_programs(0) == 1
    if is_last:
        tl.store(report.cell, term)
    else:
        before = tl.atomic_add(report.counter, term.to(tl.int64) + 2**SUM_BITS, sem=SEMANTICS)
        is_last = before >> SUM_BITS == tl.num_programs(0) - 1
        if is_last:
            # Sending what the exchange returns orders the reset before the host's next use.
            tl.store(report.cell, tl.atomic_xchg(report.counter, 0, sem="relaxed") % 2**SUM_BITS)
    return is_last
