"""Check that values on a GPU fit a narrower dtype."""

from typing import Any

from maskops._core.conversion import fitting_range
from maskops._core.dtypes import DType, has_infinities, is_float, part_of
from maskops._core.scalars import fitted
from maskops._core.view import View
from maskops._cuda import transfer
from maskops._cuda.readback import Cell
from maskops._kernels.misfits import find_misfits
from maskops._plan import tuning
from maskops._plan.formats import format_of
from maskops._plan.launch import Number, new_report, word_type
from maskops._plan.offsets import as_words
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling
from maskops._program.trace import Trace
from maskops._symbolic.integers import minimum


def check_fit(trace: Trace, view: View, dtype: DType, name: str) -> None:
    view, limits = view.without_repeats(), fitting_range(view.dtype, dtype)
    if not (view.size and limits):
        return
    part, parts = part_of(view.dtype), as_words(view, part_of(view.dtype) != view.dtype)
    low, high = (int.from_bytes(limit.tobytes(), "little") for limit in limits)
    tiling = Tiling(parts.shape, [parts], options=TileOptions(vectors=False, flat=True))
    cell, report = new_report(trace)
    tiling.launch(
        trace,
        find_misfits,
        grid=minimum(tiling.count, tuning.CHECKING_PROGRAMS),
        tiles=tiling.count,
        values=tiling.operand(parts),
        form=format_of(part),
        low=Number(low, word_type(part.itemsize)),
        high=Number(high, word_type(part.itemsize)),
        report=report,
        INFINITIES_FIT=is_float(part) and has_infinities(part_of(dtype)),
    )
    if trace.check(Cell.wait_for_report, cell, trace.stream):
        where = view.address, view.shape, view.strides, view.dtype, trace.device, trace.stream
        trace.call(_raise, name, dtype, *where)


def _raise(name: str, dtype: DType, *where: Any) -> None:
    """The host finds the value again, to word the error."""
    fitted(transfer.download(*where), name, dtype)
