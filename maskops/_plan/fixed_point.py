"""Add in fixed point, where the order does not matter. See `_kernels.terms`."""

from typing import Any

from maskops._core.dtypes import INT32, INT64
from maskops._core.view import View
from maskops._kernels.terms import add_fixed_point
from maskops._plan.atomics import Terms, accumulate
from maskops._plan.codecs import accumulation
from maskops._plan.fill import set_all
from maskops._plan.launch import Number
from maskops._plan.task import Task
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiles import Tiling


def add(task: Task, replicas: int) -> None:
    """Find each item's largest scale, add its terms as integers at that scale, and then add x."""
    trace, form, x, out = task.trace, task.form, task.access.plan.x, task.out
    both = trace.temporary((3 * out.size,), INT32)
    set_all(trace, both, 0)
    sums = View.dense(both.address, out.shape, INT64, out.device, out.order)
    scales = View.dense(both.address + sums.nbytes, out.shape, INT32, out.device, out.order)
    bits = Number(62 - task.access.updates.bit_length(), "i32")
    accumulate(task, accumulation(INT32, "max"), scales, replicas, Terms(form, "scale"))
    terms = Terms(form, "fixed point", scales, bits)
    accumulate(task, accumulation(INT64, "add"), sums, replicas, terms)
    options = TileOptions(vectors=False, flat=True)
    tiling = Tiling(out.shape, [out, x, scales, sums], options=options, order=out.order)
    arrays = {"x": x, "scales": scales, "sums": sums, "out": out}
    operands: dict[str, Any] = {name: tiling.operand(view) for name, view in arrays.items()}
    tiling.launch(trace, add_fixed_point, fraction_bits=bits, codec=form.codec, **operands)
