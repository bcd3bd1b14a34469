"""Write updates straight into a copy of x. No target repeats, or all that do get one value."""

from maskops._core.access import Access
from maskops._core.dtypes import COMPLEX
from maskops._core.view import View
from maskops._kernels import updates as kernels
from maskops._plan import tuning
from maskops._plan.codecs import Accumulation
from maskops._plan.elementwise import copy
from maskops._plan.indices.bands import column_bands
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.keys import KeyedTiling, memory_order
from maskops._plan.offsets import as_words
from maskops._plan.tile_shape import TileOptions
from maskops._program.trace import Trace


def is_in_place(access: Access, out: View) -> bool:
    """A compiler gives x's own memory for the result, if nothing reads x afterwards."""
    return not access.plan.x.immediate and out.address == access.plan.x.address


def start_from_x(trace: Trace, access: Access, out: View) -> None:
    if not is_in_place(access, out):
        copy(trace, access.plan.x, out)


def write_directly(
    trace: Trace, check: BoundsCheck, access: Access, form: Accumulation | None, out: View
) -> None:
    check.check_ahead(out.size)
    start_from_x(trace, access, out)
    apply(check, access, form, out)


def apply(
    check: BoundsCheck,
    access: Access,
    form: Accumulation | None,
    out: View,
    are_totals: bool = False,
) -> None:
    """Without a `form`, set. Totals are values that are in that form already."""
    halves = form is not None and out.dtype in COMPLEX
    window, steps = access.plan.window(as_words(out, halves))
    values = as_words(access.values, halves)
    # One lane takes both halves of a complex product, so their axis is left out.
    if pairs := halves and form is not None and form.codec.OPERATION == "multiply":
        window, values = (v.with_axes(v.shape[:-1], v.strides[:-1]) for v in (window, values))
    options = TileOptions(flat=form is not None)
    # One value may come with repeats, whose stores would queue at a band's few hot lines.
    if form or access.values_vary:
        options = column_bands(access, window, tuning.COLUMN_BANDS) or options
    order = memory_order(out, window, steps)
    tiling = KeyedTiling(access, window.shape, steps, window, [values], (), options, order=order)
    check.launch(
        tiling,
        kernels.apply,
        unwaited=tuning.UNWAITED_ITEMS,
        values=tiling.operand(values, form.type if form and are_totals else None),
        out=tiling.operand(window),
        codec=form.codec if form else (),
        GIVEN="totals" if are_totals else "pairs" if pairs else "terms" if form else "items",
    )
