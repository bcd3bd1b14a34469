"""State the last step of a last-wins update, which writes the winners' values, as an argument."""

from typing import NamedTuple

from maskops._core.access import Access
from maskops._core.shapes import span
from maskops._core.view import View
from maskops._kernels import last_wins as kernels
from maskops._plan import tuning
from maskops._plan.codecs import Accumulation
from maskops._plan.launch import Number
from maskops._plan.offsets import as_words, row_major_walk
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiling import Tiling


class Totals(NamedTuple):
    """An accumulator, whose first row is given as an access's values."""

    form: Accumulation
    rows: int
    step: int


class Merge:
    """The space is all that the key can reach: the indexed axes of x, then the window's."""

    def __init__(
        self,
        access: Access,
        result: View,
        options: TileOptions | None = None,
        totals: Totals | None = None,
    ) -> None:
        plan, options = access.plan, options or _tile_options(access, result, totals is not None)
        x, out = (as_words(plan.reachable(*plan.window(array))) for array in (plan.x, result))
        values = as_words(plan.reachable(access.values, [0] * len(plan.indices)))
        base = [access.target_base[axis] for axis in plan.unlisted]
        self.targets = (*access.target_steps, *base, 0)[: len(out.shape)]

        update_shape = plan.listed_shape
        update_strides = tuple(as_words(access.values).item_strides[a] for a in plan.listing)
        if totals:
            update_shape, update_strides = (totals.rows,), (totals.step,)
        values_contiguous = 1 in values.item_strides
        self.tiling = tiling = Tiling(
            out.shape,
            [out, x, values],
            [self.targets],
            options._replace(gathers=any(self.targets[axis] != 0 for axis in out.order[-1:])),
            order=out.order,
            steps=update_strides if values_contiguous else (),
            reaches=[
                access.updates,
                span(update_shape, update_strides) + span(values.shape, values.item_strides),
            ],
        )
        # Then the result can hold the winners, which spares an allocation and room in the L2.
        self.out_is_by_target = plan.covers_x and all(
            map(tiling.runs_in_order, (self.targets, out.item_strides))
        )
        extents, strides = row_major_walk(update_shape, update_strides, tiling.wide)
        if values_contiguous and tiling.step_multiple > 1:
            strides = tuple(Number(stride, multiple=tiling.step_multiple) for stride in strides)
        self.sides = kernels.Sides(
            x=tiling.operand(x) if plan.covers_x else (),
            targets=tiling.strides(self.targets),
            TWO_PER_VECTOR=tiling.has_two_per_vector(self.targets),
            updates=tiling.operand(values, totals.form.type if totals else None),
            update_extents=extents if any(update_strides) else (),
            update_strides=strides if any(update_strides) else (),
            out=tiling.operand(out),
            codec=totals.form.codec if totals else (),
            REDUCES=totals is not None,
        )


def are_columns(access: Access, out: View) -> bool:
    """Whether an indexed axis is the fastest in memory."""
    return any(index.axis in out.order[-1:] for index in access.plan.indices)


def _tile_options(access: Access, out: View, flat: bool) -> TileOptions:
    """Rows of values that lie across `out` should be read by one tile, or else by neighbours."""
    values = access.values
    has_runs = any(values.item_strides[a] == 1 and values.shape[a] > 1 for a in access.row_axes)
    if not (has_runs and are_columns(access, out)):
        return TileOptions(ragged=True, flat=flat)
    return TileOptions(
        ragged=access.targets > tuning.TARGETS_PER_CROSSING_UPDATE * access.updates,
        banded=access.updates * values.dtype.itemsize >= tuning.BANDED_CROSSING_BYTES,
    )
