"""The context in which an operation runs under `jit`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from maskops._core.access import Access, Write
from maskops._core.dtypes import BOOL, INT64
from maskops._core.view import View
from maskops._jit.formulas import Formulas, is_real
from maskops._jit.graph import Graph, made_by
from maskops._jit.jobs import Steps
from maskops._ops.context import Context
from maskops._ops.inputs import Input
from maskops._primitives.base import ArraySpec, Primitive, Question, gpu
from maskops._primitives.checks import CheckIndices
from maskops._primitives.groups import Finish
from maskops._primitives.indexing import Gather
from maskops._primitives.masks import Fill
from maskops._program.lazy import Check, Job, Memory
from maskops._program.trace import Trace, Wait


class LazyContext(Context):
    """Collects an operation's primitives as one job.

    Fills, simple gathers and `Finish` become formulas instead. The first two do so only while the
    job has no work, since nothing that reads them would wait for it.
    """

    def __init__(self, subject: Input, graph: Graph, inputs: Sequence[View]) -> None:
        super().__init__(subject, graph.trace)
        self._graph, self._inputs, self._advice = graph, inputs, ""
        self._steps: list[Callable[[Trace], Any]] = []
        self._own: list[Memory] = []
        self._has_work = False
        self._finishes: dict[View, Finish] = {}  # by their results

    def close(self, results: Sequence[View]) -> list[View]:
        """Give the operation's results, which wait for its job."""
        job = self._graph.add(Steps(self._inputs, self._steps))

        def made(view: View) -> View:
            return made_by(job, view) if view.owner.memory in self._own else view

        assert self._finishes.keys() <= set(results), "a `Finish` must be the last step"
        finishes = map(self._finishes.get, results)
        pairs = zip(results, finishes, strict=True)
        return [self._as_formulas(finish, made) if finish else made(out) for out, finish in pairs]

    def bind(self, primitive: Primitive, *, temporary: bool = False) -> list[View]:
        if self._has_work:
            return super().bind(primitive, temporary=temporary)
        if type(primitive) is Gather and not temporary and all(map(_is_simple, primitive.reads)):
            return [*map(self._gather, primitive.reads)]
        if type(primitive) is Fill and _are_plain(primitive.x, primitive.mask, primitive.value):
            inputs = primitive.mask, primitive.value, primitive.x
            return [self._graph.formula("where", inputs, *primitive.results())]
        return super().bind(primitive, temporary=temporary)

    def allocate(self, spec: ArraySpec, *, temporary: bool = False) -> View:
        out = self._graph.trace.promise(spec, temporary=temporary)
        self._own.append(out.owner.memory)
        return out

    def run(self, primitive: Primitive, outs: Sequence[View]) -> None:
        self._has_work = True
        if type(primitive) is Finish and _is_arithmetic(primitive):
            self._finishes[outs[0]] = primitive
        else:
            self._steps.append(partial(primitive.on_gpu, outs=[*outs]))  # the list may yet grow

    def ask(self, question: Question) -> Wait:
        """Start at once, and so on all that the operation has done before."""
        self._graph.compute(self._inputs)
        self._inputs = []  # or the job would count as a second reader, and have them stored
        while self._steps:
            self._steps.pop(0)(self._graph.trace)
        return self._graph.ask(question, [], self._advice)

    def check(self, question: Question, look: Callable[[int], None]) -> None:
        self._has_work = True
        self._steps.append(lambda trace: trace.defer(question.on_gpu(trace), look))

    def place(self, view: View, name: str) -> View:
        return self._graph.place(view, name)

    def will_wait(self, advice: str) -> None:
        self._advice = advice
        self._steps.append(lambda trace: trace.refuse_waiting(advice))

    def would_sort(self, write: Write, deterministic: bool) -> bool:
        return gpu.would_sort(self._graph.trace, write, deterministic)

    def _as_formulas(self, finish: Finish, made: Callable[[View], View]) -> View:
        (is_mean, fill_value, counts), totals = finish.epilogue, made(finish.totals)
        assert counts is not None
        formulas, counts = Formulas(self._graph, totals.shape), made(counts)
        if is_mean:
            totals = formulas.of("divide", totals.dtype, totals, counts)
        if not fill_value:
            return formulas.cast(totals, finish.dtype)
        is_empty = formulas.test("equal", counts.dtype, counts, 0)
        return formulas.where(is_empty, fill_value, totals, finish.dtype)

    def _gather(self, access: Access) -> View:
        plan, formula = access.plan, self._graph.formula
        items, steps = plan.window(plan.x)
        spec, masks = ArraySpec(plan.shape, plan.x.dtype), [*access.where]
        if plan.indices:
            given = [index.positions for index in plan.indices]
            indices = [self._widened(view) if view.dtype.kind == "u" else view for view in given]
            sizes = [index.size for index in plan.indices]
            indexed, checks = [*zip(sizes, steps, strict=True)], self._checks(access)
            inputs = [items, *indices, *(masks if checks else ())]
            items = formula("load", inputs, spec, indexed=indexed, checks=checks)
            if plan.bounds.mode == "drop":
                masks += map(self._are_within, indices, sizes)
        for mask in masks:
            items = formula("under", [mask, items, access.values], spec)
        return items

    def _checks(self, access: Access) -> list[Job]:
        if not access.plan.is_checked:
            return []
        inputs = [*(index.positions for index in access.plan.indices), *access.where]
        sizes = (number for index in access.plan.indices for number in (index.size, index.axis))
        bare, advice = access.without_operands(), self._advice
        steps: list[Callable[[Trace], Any]] = [
            lambda trace: trace.refuse_waiting(advice),
            partial(CheckIndices(bare).on_gpu, outs=[]),
        ]
        # Rows are cheaper to check in a pass of their own. A `Check` has the gather's inputs.
        job = Check([], bare, advice) if access.updates == access.items else Steps(inputs, steps)
        key = CheckIndices, *inputs, *sizes
        return [self._graph.share(key, partial(self._graph.add, job))]

    def _widened(self, indices: View) -> View:
        return self._graph.formula("cast", [indices], ArraySpec(indices.shape, INT64))

    def _are_within(self, indices: View, size: int) -> View:
        spec, indices = ArraySpec(indices.shape, BOOL), self._widened(indices)
        low, high = (View.of_bits(bound, INT64).broadcast(spec.shape) for bound in (-size, size))
        sides = ("less_equal", [low, indices]), ("less", [indices, high])
        tests = [self._graph.formula(operator, inputs, spec) for operator, inputs in sides]
        return self._graph.formula("bitwise_and", tests, spec)


def _is_simple(access: Access) -> bool:
    """Tell whether a read is a window, or takes whole rows by plain indices."""
    plan, given = access.plan, [index.positions for index in access.plan.indices]
    if not (given or access.where):
        return True
    return (
        _are_plain(plan.x, access.values, *access.where)
        and plan.x.size > 0
        and plan.x.permutation is None
        and plan.bounds.mode in ("raise", "drop")
        and plan.bounds.wrap
        and plan.listing == tuple(range(plan.last))
        and not any(view.immediate or view.dtype == np.uint64 for view in given)
    )


def _is_arithmetic(finish: Finish) -> bool:
    fill_value = finish.epilogue.fill_value
    return is_real(finish.dtype) and (not fill_value or _are_plain(fill_value))


def _are_plain(*views: View) -> bool:
    """Tell whether a formula can move their items."""
    return not any(view.packed or view.conversion or view.dtype.itemsize > 8 for view in views)
