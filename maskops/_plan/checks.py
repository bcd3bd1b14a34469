"""Lower the checks of values, counts and offsets."""

from typing import Any

import numpy as np

from maskops._core.conversion import fitting_range
from maskops._core.dtypes import COMPLEX, DType, has_infinities, is_float, part_of
from maskops._core.scalars import fitted
from maskops._core.view import View
from maskops._cuda import transfer
from maskops._kernels import checks as kernels
from maskops._plan import tuning
from maskops._plan.formats import format_of
from maskops._plan.launch import Number, new_report, word_type
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiles import Tiling
from maskops._program.trace import Trace, Wait
from maskops._symbolic.integers import minimum


def count_outside(trace: Trace, starts: View, ends: View, low: int, high: int) -> Wait:
    """Lower `HowManyOutside`."""
    if not starts.size:
        return int
    return _count_outside(trace, starts, ends, low, minimum(high, np.iinfo(ends.dtype).max))


def check_fit(trace: Trace, values: View, dtype: DType, name: str) -> None:
    """Lower `CheckFit`."""
    values, limits = values.without_repeats(), fitting_range(values.dtype, dtype)
    if not (values.size and limits):
        return
    parts = values.parts() if values.dtype in COMPLEX else values
    low, high = (int.from_bytes(limit.tobytes(), "little") for limit in limits)
    infinities_fit = is_float(parts.dtype) and has_infinities(part_of(dtype))
    if _count_outside(trace, parts, parts, low, high, infinities_fit)():
        where = values.address, values.shape, values.strides, values.dtype
        trace.fail(_raise_misfit, name, dtype, *where, trace.device, trace.stream)


def _count_outside(
    trace: Trace, starts: View, ends: View, low: int, high: int, infinities_fit: bool = False
) -> Wait:
    """Launch the count. The limits are given as bits."""
    tiling = Tiling(starts.shape, [starts, ends], options=TileOptions(vectors=False, flat=True))
    (cell, report), word = new_report(trace), word_type(starts.dtype.itemsize)
    tiling.launch(
        trace,
        kernels.count_outside,
        grid=minimum(tiling.count, 2 * tuning.resident_programs(trace.device)),
        tiles=tiling.count,
        starts=tiling.operand(starts),
        ends=tiling.operand(ends),
        form=format_of(starts.dtype),
        low=Number(low, word),
        high=Number(high, word),
        report=report,
        INFINITIES_FIT=infinities_fit,
    )
    return lambda: trace.wait_for_failures(cell)


def _raise_misfit(name: str, dtype: DType, *where: Any) -> None:
    """Find the value again on the host, to word the error."""
    fitted(transfer.download(*where), name, dtype)
