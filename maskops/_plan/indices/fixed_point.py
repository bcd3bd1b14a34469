"""Add in fixed point, where the order does not matter. See `_kernels.terms`."""

import math
from typing import Any

from maskops._core.access import Access
from maskops._core.dtypes import COMPLEX, FLOAT32, INT32, INT64
from maskops._core.view import View
from maskops._kernels.terms import add_fixed_point
from maskops._plan import tuning
from maskops._plan.codecs import Accumulation, accumulation
from maskops._plan.elementwise import set_words
from maskops._plan.indices.atomics import Terms, accumulate
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.launch import Number
from maskops._plan.offsets import as_words
from maskops._plan.staging import in_memory
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling
from maskops._program.trace import Trace
from maskops._symbolic.integers import maximum


def pays(access: Access, form: Accumulation) -> bool:
    """Whether its tables stay in the L2, and a sum has bits to spare beyond a float32's."""
    affordable = tuning.ITEMS_PER_UPDATED_ITEM * math.prod(access.plan.shape)
    return (
        form.dtype == FLOAT32
        and access.plan.x.size <= tuning.FIXED_POINT_ITEMS
        and access.plan.x.size <= maximum(affordable, tuning.SMALL_FIXED_POINT_ITEMS)
        and access.updates < 2**32
    )


def add(trace: Trace, check: BoundsCheck, access: Access, form: Accumulation, out: View) -> None:
    halves = out.dtype in COMPLEX
    x = as_words(in_memory(trace, access.plan.x) if halves else access.plan.x, halves)
    words = as_words(out, halves)
    address = trace.scratch(12 * words.size)
    order = (*out.order, len(out.shape)) if halves else out.order
    set_words(trace, address, 3 * words.size, 4, 0)
    sums = View.dense(address, words.shape, INT64, out.device, order)
    scales = View.dense(address + sums.nbytes, words.shape, INT32, out.device, order)
    bits = Number(62 - access.updates.bit_length(), "i32")
    accumulate(trace, check, access, accumulation(INT32, "max"), scales, Terms(form, "scale"))
    terms = Terms(form, "fixed point", scales, bits)
    accumulate(trace, check, access, accumulation(INT64, "add"), sums, terms)
    options = TileOptions(vectors=False, flat=True)
    tiling = Tiling(words.shape, [words, x, scales, sums], options=options, order=order)
    arrays = {"x": x, "scales": scales, "sums": sums, "out": words}
    operands: dict[str, Any] = {name: tiling.operand(view) for name, view in arrays.items()}
    tiling.launch(trace, add_fixed_point, fraction_bits=bits, codec=form.codec, **operands)
