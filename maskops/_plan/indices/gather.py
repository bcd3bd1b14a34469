"""An indexed read."""

from maskops._core.access import Access
from maskops._core.view import View
from maskops._kernels import indices as kernels
from maskops._plan import tuning
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.keys import KeyedTiling
from maskops._plan.offsets import as_words, window_in_words
from maskops._program.trace import Trace


def gather(trace: Trace, access: Access, out: View) -> None:
    x, steps = window_in_words(access.plan.window(access.plan.x))
    out, fill_value = as_words(out), as_words(access.values)
    check = BoundsCheck(trace, access)
    check.check_ahead()
    tiling = KeyedTiling(access, out.shape, steps, x, [out, fill_value])
    check.launch(
        tiling,
        kernels.gather,
        unwaited=tuning.UNWAITED_ITEMS,
        x=tiling.operand(x),
        fill_value=tiling.operand(fill_value),
        out=tiling.operand(out),
    )
    check.finish()
