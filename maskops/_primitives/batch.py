"""What the batching rules are made of.

Under `vmap`, an operation works on the views of one example, each of which carries its strides from
one example to the next. To *lift* one is to put the batch's axes back in front.
"""

from dataclasses import dataclass, replace

from maskops._core.access import Access
from maskops._core.group_plan import Epilogue
from maskops._core.mask_plan import MaskPlan
from maskops._core.shapes import Shape
from maskops._core.view import View


@dataclass(frozen=True)
class Batch:
    """The examples of one or more nested `vmap`s."""

    shape: Shape

    @property
    def depth(self) -> int:
        return len(self.shape)

    def lift(self, view: View) -> View:
        strides = (*(view.batch or (0,) * self.depth), *view.strides)
        return replace(view, shape=(*self.shape, *view.shape), strides=strides, batch=())

    def lift_scalar(self, value: View, ndim: int) -> View:
        """Lift a scalar so that it broadcasts against a batch of arrays with `ndim` axes."""
        return self.lift(value.broadcast((1,) * ndim)) if value.batch else value

    def lift_epilogue(self, epilogue: Epilogue) -> Epilogue:
        is_mean, *views = epilogue
        return Epilogue(is_mean, *(view and self.lift(view) for view in views))

    def lift_plan(self, plan: MaskPlan) -> MaskPlan:
        """Lift a mask plan, whose axes before the mask become batches too."""
        covered = plan.x.shape if plan.flat else plan.x.shape[: plan.last]
        mask = self.lift(plan.mask.broadcast(covered, plan.first))
        batch_dims = self.depth + plan.compact_axis
        return MaskPlan(self.lift(plan.x), mask, 0, len(mask.shape), False, batch_dims)

    def lift_access(self, access: Access) -> Access:
        """Lift an access. The batch's axes are keyed where an index or a `where` varies on them."""
        plan, depth = access.plan, self.depth

        def shifted(axis: int | None) -> int | None:
            return None if axis is None else depth + axis

        indices = tuple(
            index._replace(positions=self.lift(index.positions), axis=shifted(index.axis))
            for index in plan.indices
        )
        where = tuple(map(self.lift, access.where))
        deciding = [*where, *(index.positions for index in indices)]
        empty = [axis for axis in range(depth) if not self.shape[axis]]
        keyed = [a for a in range(depth) if a in empty or any(v.strides[a] for v in deciding)]
        lifted = replace(
            plan,
            x=self.lift(plan.x),
            shape=(*self.shape, *plan.shape),
            first=depth + plan.first,
            last=depth + plan.last,
            listing=(*empty, *(depth + axis for axis in plan.listing)),
            sources=(
                *((axis, 1) for axis in range(depth)),
                *((shifted(axis), step) for axis, step in plan.sources),
            ),
            starts=(0,) * depth + plan.starts,
            indices=indices,
        )
        keyed += [depth + axis for axis in access.keyed]
        return Access(lifted, self.lift(access.values), where, tuple(keyed))
