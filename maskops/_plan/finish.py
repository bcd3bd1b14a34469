"""Lower `Finish`, whose steps the segmented reduction also takes at its end."""

from collections.abc import Callable
from dataclasses import dataclass

from maskops._core.dtypes import COMPLEX
from maskops._core.group_plan import Epilogue
from maskops._core.view import View
from maskops._kernels import finish as kernels
from maskops._kernels.tiles import Operand
from maskops._plan.codecs import accumulation
from maskops._plan.fill import in_memory
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiles import Tiling
from maskops._program.trace import Trace


@dataclass(frozen=True)
class Output:
    """Where totals go, and what happens to them on the way. All its items are real."""

    out: View
    operator: str
    epilogue: Epilogue = Epilogue()  # noqa: RUF009
    start: View | None = None  # for an update: x, with which each total is combined

    @property
    def arrays(self) -> list[View]:
        _, fill_value, counts = self.epilogue
        return [view for view in (self.out, self.start, fill_value, counts) if view]

    def argument(self, operand: Callable[[View], Operand]) -> kernels.Ending:
        is_mean, fill_value, counts = self.epilogue
        return kernels.Ending(
            operand(counts) if counts else (),
            operand(fill_value) if fill_value else (),
            operand(self.start) if self.start else (),
            operand(self.out),
            accumulation(self.out.dtype, self.operator).codec,
            MEAN=is_mean,
        )


def finish(trace: Trace, totals: View, epilogue: Epilogue, out: View) -> None:
    if out.dtype in COMPLEX:
        epilogue = for_real_items(trace, epilogue, View.parts)
        totals, out = totals.parts(), out.parts()
    output, options = Output(out, "add", epilogue), TileOptions(vectors=False, flat=True)
    tiling = Tiling(totals.shape, [*output.arrays, totals], options=options)
    ending = output.argument(tiling.operand)
    tiling.launch(trace, kernels.finish, totals=tiling.operand(totals), ending=ending)


def for_real_items(trace: Trace, epilogue: Epilogue, as_real: Callable[[View], View]) -> Epilogue:
    """Adapt the epilogue of a complex result, to which `as_real` is applied."""
    is_mean, fill_value, counts = epilogue
    if counts and as_real is View.parts:
        counts = counts.broadcast((*counts.shape, 2), 0)
    return Epilogue(is_mean, fill_value and as_real(in_memory(trace, fill_value)), counts)
