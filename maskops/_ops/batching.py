"""`vmap`: the back end that turns each step for one example into one step for all.

An operation runs on the views of one example, so its checks and messages hold as they are. A view
carries its strides over the examples, and each rule here puts those axes back in front.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from maskops._core.access import Access
from maskops._core.dtypes import DType
from maskops._core.errors import BadSettingError
from maskops._core.group_plan import Grouping, Reduction, Repetition, Segments
from maskops._core.limits import check_shape
from maskops._core.mask_plan import FillPlan, MaskPlan
from maskops._core.shapes import Shape, broadcast_shapes
from maskops._core.trees import map_arrays
from maskops._core.view import View
from maskops._ops.backend import (
    Backend,
    ScannedMask,
    Selection,
    Totals,
    Transfer,
    Update,
    flattened,
)
from maskops._ops.operands import is_torch_symbol
from maskops._ops.operation import Input, Operation

LeafT = TypeVar("LeafT", Reduction, Repetition)


@lru_cache(maxsize=256)
def batched(operation: Operation, depth: int) -> Operation:
    """Each array that `is_mapped` has `depth` leading axes, of the batch's lengths or else of 1."""
    if depth == 0:
        return operation

    def subject(arguments: Sequence[Any]) -> tuple[str, Any]:
        return operation.subject(_examples(arguments, depth, []))

    return Operation(operation.name, partial(_run, operation, depth), subject)


def _run(operation: Operation, depth: int, backend: Backend, *arguments: Any) -> list[View]:
    shapes: list[Shape] = []
    examples = _examples(arguments, depth, shapes)
    batch = broadcast_shapes(**{f"batch {i}": shape for i, shape in enumerate(shapes)})
    batching = BatchingBackend(backend, batch)
    return [batching.lift_out(view) for view in operation.body(batching, *examples)]


def _examples(arguments: Sequence[Any], depth: int, shapes: list[Shape]) -> Any:
    def example(leaf: Any) -> Any:
        if type(leaf) is not Input or not leaf.type.is_mapped:
            return leaf
        shapes.append(leaf.shape[:depth])
        return replace(leaf, view=_lower(leaf.view, depth))

    return map_arrays(example, tuple(arguments))


def _lower(view: View, depth: int) -> View:
    pairs = zip(view.shape[:depth], view.strides, strict=False)
    steps = tuple(0 if extent == 1 else stride for extent, stride in pairs)
    shape, strides = view.shape[depth:], view.strides[depth:]
    varies = any(is_torch_symbol(step) or step for step in steps)
    return replace(view, shape=shape, strides=strides, batch=steps if varies else ())


class BatchingBackend(Backend):
    is_batched = True

    def __init__(self, inner: Backend, batch: Shape) -> None:
        self.subject, self.abstract = inner.subject, inner.abstract
        self._inner, self._batch, self._depth = inner, batch, len(batch)
        self._outs: list[tuple[View, View]] = []  # of one example, and of all
        self._scans: list[tuple[View, Shape, ScannedMask]] = []

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._inner.compute(function, *arguments)

    def specialize(self, value: Any) -> Any:
        return self._inner.specialize(value)

    def setting(self, read: Callable[[], Any]) -> Any:
        return self._inner.setting(read)

    def will_wait(self, advice: str) -> None:
        self._inner.will_wait(advice)

    def will_shape_by_count(self, advice: str) -> None:
        self._inner.will_shape_by_count(advice)

    def place(self, view: View, name: str) -> View:
        return self._through(view, lambda lifted: self._inner.place(lifted, name))

    def convert(self, view: View, dtype: DType) -> View:
        return self._through(view, lambda lifted: self._inner.convert(lifted, dtype))

    def check_fit(self, view: View, dtype: DType, name: str) -> None:
        self._inner.check_fit(self._lift(view) if view.batch else view, dtype, name)

    def bits(self, words: View, length: int, offset: int) -> View:
        return self._through(words, lambda lifted: self._inner.bits(lifted, length, offset))

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        check_shape(whole := (*self._batch, *shape), "the batch of results")
        order = order and (*range(self._depth), *(self._depth + axis for axis in order))
        return self._new_out(self._inner.empty(whole, dtype, order))

    def temporary(self, shape: Shape, dtype: DType) -> View:
        return self._new_out(self._inner.temporary((*self._batch, *shape), dtype))

    def scan(self, mask: View, counted: bool, upcoming: View | None = None) -> ScannedMask:
        """Put off, since each step needs the mask stretched over other axes."""

        def wait() -> int:
            if mask.batch:
                raise BadSettingError(
                    "the count differs from one example of vmap to the next; "
                    "use masked_select or nonzero with size="
                )
            return self._inner.scan(mask, counted=True).wait()

        return ScannedMask(mask, wait)

    def count(self, hits: ScannedMask, scale: int, out: View) -> None:
        self._inner.count(self._scan(hits.mask), scale, self.lift_out(out))

    def count_misfits(
        self, hits: ScannedMask, batches: int, least: int, most: int
    ) -> Callable[[], int]:
        batches *= math.prod(self._batch)
        return self._inner.count_misfits(self._scan(hits.mask), batches, least, most)

    def select(self, hits: ScannedMask, leaves: Sequence[Selection]) -> None:
        self.select_batches(leaves, None)

    def select_batches(self, leaves: Sequence[Selection], counts: View | None) -> None:
        groups: list[list[Selection]] = []  # whose masks are stretched alike
        for plan, padding, out in leaves:
            whole, unused = self.lift_out(out), View.of_bits(0, out.dtype)
            padding = self._scalar(padding or self.place(unused, "fill_value"), out.shape)
            leaf = Selection(self._lift_plan(plan), padding, whole)
            if not groups or groups[-1][0].plan.mask.shape != leaf.plan.mask.shape:
                groups.append([])
            groups[-1].append(leaf)
        first = leaves[0].plan
        if counts and any(plan.first and not plan.flat for plan, _, _ in leaves):
            self._inner.count(self._scan(first.mask), 1, self.lift_out(counts))
            counts = None  # the axes before the mask have become batches, and have none
        for group in groups:
            self._inner.select_batches(group, counts and self.lift_out(counts))

    def scatter(self, hits: ScannedMask, plan: MaskPlan, source: View, out: View) -> None:
        lifted = self._lift_plan(plan)
        if plan.flat:
            source = flattened(self, source)
        hits = self._scan(plan.mask, lifted.mask)
        self._inner.scatter(hits, lifted, self._lift(source), self.lift_out(out))

    def fill(self, plan: FillPlan, out: View) -> None:
        self._inner.fill(FillPlan(*map(self._lift, plan)), self.lift_out(out))

    def nonzero(
        self, hits: ScannedMask, paddings: Sequence[View], outs: Sequence[View], batch_dims: int = 0
    ) -> None:
        listed, ndim = outs[0].shape[: batch_dims + 1], len(hits.mask.shape) - batch_dims
        unused = [View.of_bits(0, outs[0].dtype)] * ndim
        paddings = [self._scalar(value, listed) for value in paddings or unused]
        wholes = [*map(self.lift_out, outs)]
        self._inner.nonzero(self._scan(hits.mask), paddings, wholes, self._depth + batch_dims)

    def pack(self, mask: View, invert: bool, out: View) -> None:
        self._inner.pack(self._lift(mask), invert, self.lift_out(out))

    def combine(self, left: View, right: View, operator: str, out: View) -> None:
        self._inner.combine(self._lift(left), self._lift(right), operator, self.lift_out(out))

    def list_ranks(
        self, hits: ScannedMask, fill_value: View, out: View, batch_dims: int = 0
    ) -> None:
        fill_value = self._scalar(fill_value, out.shape)
        self._inner.list_ranks(self._scan(hits.mask), fill_value, self.lift_out(out), self._depth)

    def list_offsets(self, hits: ScannedMask, out: View) -> None:
        self._inner.list_offsets(self._scan(hits.mask), self.lift_out(out))

    def gather(self, leaves: Sequence[Transfer]) -> None:
        self._inner.gather([*map(self._lift_transfer, leaves)])

    def update(self, leaves: Sequence[Transfer], how: Update) -> None:
        self._inner.update([*map(self._lift_transfer, leaves)], how)

    def check(self, access: Access) -> Callable[[], None]:
        return self._inner.check(self._lift_access(access))

    def group(self, grouping: Grouping) -> None:
        access = self._lift_access(grouping.access)
        access = replace(access, keyed=tuple(range(len(access.plan.shape))))  # even for shared ids
        outs = tuple(map(self.lift_out, grouping.outs))
        self._inner.group(grouping._replace(access=access, outs=outs))

    def reduce_by_ids(
        self, leaves: Sequence[tuple[Access, Reduction]], deterministic: bool
    ) -> None:
        lifted = [(self._lift_access(access), self._lift_leaf(leaf)) for access, leaf in leaves]
        self._inner.reduce_by_ids(lifted, deterministic)

    def reduce_by_offsets(self, segments: Segments, leaves: Sequence[Reduction]) -> None:
        lifted = Segments._make(view and self._lift(view) for view in segments)
        self._inner.reduce_by_offsets(lifted, [*map(self._lift_leaf, leaves)])

    def count_bad_offsets(self, offsets: View, entries: int) -> Callable[[], int]:
        return self._inner.count_bad_offsets(self._lift(offsets), entries)

    def total(self, counts: View, counted: bool) -> Totals:
        if not counts.batch:
            return self._inner.total(counts, counted)
        if counted:
            raise BadSettingError(
                "the total differs from one example of vmap to the next; pass size="
            )
        starts, wait = self._inner.total(self._lift(counts), counted)
        return Totals(_lower(starts, self._depth), wait)

    def repeat(self, runs: View | int, leaves: Sequence[Repetition], count: View | None) -> None:
        lifted = self._lift(runs) if isinstance(runs, View) else runs
        self._inner.repeat(lifted, [*map(self._lift_leaf, leaves)], count and self.lift_out(count))

    def adopt(self, out: View, flat: View) -> None:
        self._inner.adopt(self.lift_out(out), self.lift_out(flat))

    def lift_out(self, out: View) -> View:
        """Always the same object, in which NumPy's back end can leave its array."""
        whole = next((whole for example, whole in self._outs if example is out), None)
        if whole is None:
            self._outs.append((out, whole := self._lift(out)))
        return whole

    def _new_out(self, whole: View) -> View:
        self._outs.append((_lower(whole, self._depth), whole))
        return self._outs[-1][0]

    def _lift(self, view: View) -> View:
        strides = (*(view.batch or (0,) * self._depth), *view.strides)
        return replace(view, shape=(*self._batch, *view.shape), strides=strides, batch=())

    def _through(self, view: View, step: Callable[[View], View]) -> View:
        return _lower(step(self._lift(view)), self._depth) if view.batch else step(view)

    def _scalar(self, value: View, shape: Shape) -> View:
        """One for each example, which broadcasts to the batch of an array of `shape`."""
        return self._lift(value.broadcast((1,) * len(shape))) if value.batch else value

    def _scan(self, mask: View, stretched: View | None = None) -> ScannedMask:
        stretched = stretched or self._lift(mask)
        for known, shape, hits in self._scans:
            if known is mask and shape == stretched.shape:
                return hits
        self._scans.append((mask, stretched.shape, self._inner.scan(stretched, counted=False)))
        return self._scans[-1][2]

    def _lift_plan(self, plan: MaskPlan) -> MaskPlan:
        """The axes before the mask become batches too. A flat plan's mask covers all of x."""
        covered = plan.x.shape if plan.flat else plan.x.shape[: plan.last]
        mask = self._lift(plan.mask.broadcast(covered, plan.first))
        batch_dims = self._depth + plan.compact_axis
        return MaskPlan(self._lift(plan.x), mask, 0, len(mask.shape), False, batch_dims)

    def _lift_leaf(self, leaf: LeafT) -> LeafT:
        fields = leaf._asdict()
        fields |= {name: self._lift(view) for name, view in fields.items() if type(view) is View}
        fields |= {"axis": self._depth + leaf.axis, "out": self.lift_out(leaf.out)}
        return type(leaf)(**fields)

    def _lift_transfer(self, leaf: Transfer) -> Transfer:
        return Transfer(self._lift_access(leaf.access), self.lift_out(leaf.out))

    def _lift_access(self, access: Access) -> Access:
        plan, depth = access.plan, self._depth

        def shifted(axis: int | None) -> int | None:
            return None if axis is None else depth + axis

        indices = tuple(
            index._replace(positions=self._lift(index.positions), axis=shifted(index.axis))
            for index in plan.indices
        )
        where = tuple(map(self._lift, access.where))
        deciding = [*where, *(index.positions for index in indices)]
        empty = [axis for axis in range(depth) if not self._batch[axis]]
        keyed = [a for a in range(depth) if a in empty or any(v.strides[a] for v in deciding)]
        lifted = replace(
            plan,
            x=self._lift(plan.x),
            shape=(*self._batch, *plan.shape),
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
        return Access(lifted, self._lift(access.values), where, tuple(keyed))
