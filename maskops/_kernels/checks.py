"""Look for values that are out of range."""

import triton
import triton.language as tl

from maskops._kernels.formats import Format, to_number
from maskops._kernels.report import Report, report_sum
from maskops._kernels.tiles import Operand, Space, in_bounds, read, whole_tile


@triton.jit
def count_outside(
    space: Space,
    tiles: tl.tensor,
    starts: Operand,
    ends: Operand,
    form: Format,
    low: tl.tensor,
    high: tl.tensor,
    report: Report,
    INFINITIES_FIT: tl.constexpr,
) -> None:
    """Report how many positions break `low <= starts <= ends <= high`. The limits come as bits.

    Few programs take all the tiles, since their reports queue at one address.
    """
    number, found = tl.program_id(0), tl.zeros([space.COLUMNS, space.ROWS], tl.int32)
    while number < tiles:
        tile = whole_tile(space, number)
        start, end = to_number(read(tile, starts), form), to_number(read(tile, ends), form)
        is_outside = (start < to_number(low, form)) | (end < start) | (end > to_number(high, form))
        if INFINITIES_FIT:
            is_outside &= tl.abs(start) != float("inf")
        found += (is_outside & in_bounds(tile)).to(tl.int32)
        number += tl.num_programs(0)
    report_sum(report, tl.sum(found), "relaxed")
