"""Find values that a narrower dtype cannot hold."""

import triton
import triton.language as tl

from maskops._kernels.formats import Format, to_number
from maskops._kernels.report import Report, report_sum
from maskops._kernels.tiles import Operand, Space, in_bounds, read, whole_tile


@triton.jit
def find_misfits(
    space: Space,
    tiles: tl.tensor,
    values: Operand,
    form: Format,
    low: tl.tensor,
    high: tl.tensor,
    report: Report,
    INFINITIES_FIT: tl.constexpr,
) -> None:
    """Report zero unless a value lies outside `low` to `high`, which are given as bits."""
    found, number = 0, tl.program_id(0)
    while number < tiles:
        tile = whole_tile(space, number)
        value = to_number(read(tile, values), form)
        is_outside = (value < to_number(low, form)) | (value > to_number(high, form))
        if INFINITIES_FIT:
            is_outside &= tl.abs(value) != float("inf")
        found |= tl.max((is_outside & in_bounds(tile)).to(tl.int32))
        number += tl.num_programs(0)
    report_sum(report, found, "relaxed")
