"""Fill and copy."""

import numpy as np

from maskops._core.mask_plan import FillPlan
from maskops._core.view import View
from maskops._kernels import fill as kernels
from maskops._plan import tuning
from maskops._plan.launch import Constant
from maskops._plan.offsets import as_words
from maskops._plan.tiling import TileOptions, Tiling
from maskops._program.trace import Trace


def fill(trace: Trace, plan: FillPlan, out: View) -> None:
    x, value, out = as_words(plan.x), as_words(plan.value), as_words(out)
    mask = plan.mask.broadcast(out.shape, 0)
    # Rows in one tile share the loads of a broadcast mask. Otherwise they only add ragged sectors.
    long_rows = all(plan.mask.strides[axis] for axis, n in enumerate(plan.mask.shape) if n > 1)
    options = TileOptions(ragged=True, long_rows=long_rows)
    tiling = Tiling(out.shape, [out, x, mask, value], options=options, order=out.order)
    _launch(trace, tiling, x, tiling.flags(mask), tiling.operand(value), out)


def copy(trace: Trace, source: View, target: View) -> None:
    """The two have one shape."""
    source, target = as_words(source), as_words(target)
    options = TileOptions(ragged=True)
    tiling = Tiling(target.shape, [target, source], options=options, order=target.order)
    _launch(trace, tiling, source, (), (), target)


def set_words(trace: Trace, address: int, count: int, itemsize: int, bits: int) -> None:
    word = np.dtype(f"i{itemsize}")
    target = View.dense(address, (count,), word, trace.device)
    copy(trace, View.of_bits(bits, word).broadcast(target.shape), target)


def _launch(trace: Trace, tiling: Tiling, x: View, mask: object, value: object, out: View) -> None:
    tiling.launch(
        trace,
        kernels.fill,
        x=tiling.operand(x),
        mask=mask,
        value=value,
        out=tiling.operand(out),
        TAIL=Constant(tuning.SCALAR_TILE.items if tiling.ragged else 0),
        VECTOR=Constant(tiling.vector),
    )
