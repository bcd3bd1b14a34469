"""Write updates straight into a copy of x."""

from maskops._core.access import Access
from maskops._core.dtypes import COMPLEX
from maskops._core.view import View
from maskops._kernels import direct as kernels
from maskops._plan import tuning
from maskops._plan.blocking import column_bands
from maskops._plan.codecs import Accumulation, accumulation
from maskops._plan.keys import KeyedTiling, memory_order
from maskops._plan.launch import Number, as_words, real_parts, word_type
from maskops._plan.task import Task
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiles import Tiling
from maskops._program.trace import Trace


def write(task: Task) -> None:
    """Copy x, and apply updates of which no two conflict."""
    task.check.check_ahead(task.out.size)
    task.start_from_x()
    if task.access.items and task.access.targets:
        apply(task, task.access)
    else:
        task.check.check_alone()


def apply(task: Task, access: Access, are_totals: bool = False) -> None:
    """Apply an access to the task's result. Totals are values in the accumulator's form."""
    out, form = task.out, None if task.kind == "set" else task.form
    are_pairs = form is not None and out.dtype in COMPLEX  # one lane multiplies both parts
    words = real_parts if are_pairs else as_words
    (window, steps), values = access.plan.window(words(out)), words(access.values)
    options = TileOptions(flat=form is not None)
    # One value may come with repeats, whose stores would queue at a band's few hot lines.
    if form or access.values_vary:
        options = column_bands(task.trace, access, window, tuning.BAND_TILE) or options
    order = memory_order(out, window, steps)
    tiling = KeyedTiling(access, window.shape, steps, window, [values], (), options, order=order)
    task.check.launch(
        tiling,
        kernels.apply,
        unwaited=tuning.UNWAITED_ITEMS,
        values=tiling.operand(values, form.type if form and are_totals else None),
        out=tiling.operand(window),
        codec=form.codec if form else (),
        GIVEN="totals" if are_totals else "pairs" if are_pairs else "terms" if form else "items",
    )


def combine(trace: Trace, operator: str, x: View, other: View, out: View) -> None:
    """Lower `Combine`."""
    combine_all(
        trace, x, other, accumulation(x.dtype, {"power": "pow"}.get(operator, operator)), out
    )


def combine_all(trace: Trace, x: View, totals: View, form: Accumulation, out: View) -> None:
    """Combine each item of x with its total."""
    options = TileOptions(ragged=True, flat=True)
    tiling = Tiling(x.shape, [totals, x, out], options=options, order=out.order)
    tiling.launch(
        trace,
        kernels.combine_all,
        x=tiling.operand(x),
        totals=tiling.operand(totals, form.type if totals.dtype == form.dtype else None),
        identity=Number(form.identity, word_type(form.dtype.itemsize)),
        out=tiling.operand(out),
        codec=form.codec,
    )
