"""The lazy arrays of one trace. Each method adds a job, and gives a view of what it will make."""

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar, cast

from maskops._core.dtypes import DType
from maskops._core.errors import BadValueError
from maskops._core.limits import check_shape
from maskops._core.shapes import Shape, classified
from maskops._core.view import View
from maskops._dispatch.framework import Framework
from maskops._jit import schedule
from maskops._jit.jobs import SelectRows, Steps, Total
from maskops._jit.origins import find_origin
from maskops._jit.trace import LazyTrace
from maskops._ops.inputs import Input
from maskops._primitives.base import ArraySpec, Question, gpu
from maskops._primitives.masks import HowManyHits
from maskops._program.lazy import Formula, Job, Lazy, Memory, formula_in_order, key_of
from maskops._program.trace import Trace, Wait
from maskops._symbolic.integers import Symbol

T = TypeVar("T")

MAX_OPERATIONS = 10_000
BY_COUNT = "use masked_select with size=, or reduce the selection without looking at its length"


class Graph:
    def __init__(self, trace: LazyTrace, subject: Input, on_tie: Callable[..., None]) -> None:
        self.trace, self.subject, self.on_tie = trace, subject, on_tie
        self.dialect = cast(Framework, subject.framework).dialect
        self.is_open, self._operations, self._numbers = True, 0, itertools.count(1)
        self._shared: dict[Hashable, list[tuple[Sequence[Any], Any]]] = {}
        self.is_undecided = False  # see `tracers.Undecided`, which C code may swallow
        self.shown: list[Any] = []  # see `Number.__index__`

    def begin(self, operation: str) -> None:
        """Note that the user's code has called something."""
        self.trace.origin, self._operations = find_origin(operation), self._operations + 1
        if self._operations > MAX_OPERATIONS:
            raise BadValueError(
                f"the function has more than {MAX_OPERATIONS:,} operations; "
                "jit the body of its loop, and call that"
            )

    def share(self, parts: Sequence[Any], make: Callable[[], T]) -> T:
        """Make what some views, numbers and constants describe, unless it is there already."""
        # A key changes when the trace learns that two lengths are equal, and an example does not.
        examples = tuple(_example(part.address if type(part) is View else part) for part in parts)
        for others, made in self._shared.get(examples, ()):
            if [*map(key_of, others)] == [*map(key_of, parts)]:
                return cast(T, made)
        made = make()  # which may compute, and so empty the table
        self._shared.setdefault(examples, []).append((parts, made))
        return made

    def add(self, job: T) -> T:
        assert isinstance(job, Job)
        assert all(map(_has_a_source, job.inputs)), "a job would read what nothing writes"
        job.number, job.origin = next(self._numbers), self.trace.origin
        return job

    def place(self, view: View, name: str) -> View:
        """Make an operand readable by kernels, and give it an owner."""
        with self.trace.held_by(memory := Memory()):
            placed = gpu.place(self.trace, view, name)
        if not (placed.immediate or type(placed.owner) is Lazy):
            placed.owner = Lazy(memory)
        return placed

    # Jobs

    def formula(
        self,
        operator: str,
        inputs: Sequence[View],
        spec: ArraySpec,
        *,
        indexed: Sequence[tuple[int, int]] = (),
        checks: Sequence[Job] = (),
    ) -> View:
        """Apply an elementwise operator to views that have the result's shape."""
        numbers = *inputs, *spec.shape, *(number for pair in indexed for number in pair)
        key = operator, spec.dtype, spec.order, *(check.number for check in checks), *numbers
        return self.share(key, partial(self._formula, operator, inputs, spec, indexed, checks))

    def copy(self, view: View, order: Shape | None = None) -> View:
        """Make a new dense array of a view's items."""
        spec = ArraySpec(view.shape, view.dtype, order)
        if view.dtype.itemsize <= 8:
            return self._formula("copy", [view], spec)
        return self.lowered([view], spec, lambda trace, out: gpu.copy(trace, view, out))

    def lowered(
        self, inputs: Sequence[View], spec: ArraySpec, lowering: Callable[[Trace, View], None]
    ) -> View:
        """Make an array by a lowering of its own."""
        check_shape(spec.shape, "the result")
        out = self.trace.promise(spec)
        return made_by(self.add(Steps(inputs, [lambda trace: lowering(trace, out)])), out)

    def select(self, rows: View, mask: View) -> View:
        """List the rows under a 1-D mask's hits. The host waits for their number."""
        shape = (self.count(mask)(), *rows.shape[1:])

        def make() -> View:
            out = self.trace.promise(ArraySpec(shape, rows.dtype))
            return made_by(self.add(SelectRows([rows, mask], out)), out)

        return self.share((SelectRows, rows, mask), make)

    def total(self, terms: View, operator: str, axes: range, dtype: DType) -> View:
        """Reduce one axis, or all. The terms are in the accumulator's dtype."""
        order = terms.order
        kept = [axis for axis in order if axis not in axes]
        shape = tuple(n for axis, n in enumerate(terms.shape) if axis not in axes)
        spec = ArraySpec(shape, dtype, tuple(map(sorted(kept).index, kept)))
        walked = terms.permuted(order)
        before = order.index(axes[0]) if kept else 0
        parts = (
            range(before),
            range(before, before + len(axes)),
            range(before + len(axes), len(order)),
        )
        outer, length, inner = (walked.permuted(tuple(part)).size for part in parts)

        def make() -> View:
            out = self.trace.promise(spec)
            return made_by(self.add(Total([walked], operator, (outer, length, inner), out)), out)

        return self.share((Total, terms, operator, axes, dtype), make)

    # Computing

    def compute(self, read: Sequence[View], stored: Sequence[View] = ()) -> None:
        """Run all that a kernel needs to read some views, and put the `stored` ones in memory."""
        self._shared.clear()  # it would keep every array alive
        schedule.compute(self.trace, Job([*read, *stored]), stored)

    def ask(self, question: Question, inputs: Sequence[View], advice: str) -> Wait:
        """Start on a question. The checks so far are settled by the same wait."""
        self.trace.refuse_waiting(advice)
        self.compute(inputs)
        if type(question) is HowManyHits:
            wait = self.trace.once(_count_hits, question.mask)
        else:
            wait = question.on_gpu(self.trace)

        def answer() -> int:
            self.trace.launch_checks()
            number: int = wait()
            self.trace.settle()
            return number

        return answer

    def count(self, mask: View) -> Wait:
        """Start on counting a mask's hits."""
        is_counted = any(derive is _count_hits for (derive, _), *_ in mask.owner.memory.derived)
        wait = self.ask(HowManyHits(mask), [] if is_counted else [mask], BY_COUNT)
        return lambda: classified(wait())

    def close(self) -> None:
        self.is_open = False
        self._shared.clear()
        self.shown.clear()
        self.trace.close()
        del self.subject, self.on_tie

    def _formula(
        self,
        operator: str,
        inputs: Sequence[View],
        spec: ArraySpec,
        indexed: Sequence[tuple[int, int]] = (),
        checks: Sequence[Job] = (),
    ) -> View:
        out, order = self.trace.promise(spec), spec.order or tuple(range(len(spec.shape)))
        walked = [view.permuted(order) for view in inputs]
        fusible = [*map(formula_in_order, walked)]
        if operator == "load":
            fusible[0] = None
        formula = Formula(
            walked, operator, out.permuted(order), indexed, fusible=fusible, checks=checks
        )
        out.owner.memory.formula = weakref.ref(formula)
        schedule.limit_weight(formula)
        return made_by(self.add(formula), out)


def made_by(job: Job, out: View) -> View:
    """View a job's output for its readers. The job's own view does not refer back to it."""
    return replace(out, owner=Lazy(out.owner.memory, job))


def _has_a_source(view: View) -> bool:
    owner = view.owner
    return type(owner) is not Lazy or owner.job is not None or owner.memory.is_allocated


def _example(part: Any) -> Hashable:
    return key_of(part.example if type(part) is Symbol else part)


def _count_hits(trace: Trace, mask: View) -> Wait:
    return cache(HowManyHits(mask).on_gpu(trace))
