"""What an operation runs in. A context decides which of a primitive's rules applies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from maskops._core.access import Write
from maskops._core.errors import BadSettingError
from maskops._core.limits import check_shape
from maskops._core.view import View
from maskops._ops.inputs import Input, is_torch_symbol
from maskops._primitives.base import ArraySpec, Primitive, Question, cpu, gpu
from maskops._primitives.batch import Batch
from maskops._program.trace import Host, Trace, Wait
from maskops._symbolic.unknown import Unknown


class Context(ABC):
    """The receiver of an operation's primitives, which it takes one after another."""

    is_abstract = False  # a compiler wants the results' shapes, and its arrays have no data
    is_batched = False  # each view stands for a batch of them, so a mask has no one count
    in_place = False  # the result has x's memory

    def __init__(self, subject: Input, host: Host) -> None:
        self.subject, self.host = subject, host

    def bind(self, primitive: Primitive, *, temporary: bool = False) -> list[View]:
        """Apply a primitive. Its results are the operation's next ones, unless `temporary`."""
        outs = [self.allocate(spec, temporary=temporary) for spec in primitive.results()]
        self.run(primitive, outs)
        return outs

    @abstractmethod
    def allocate(self, spec: ArraySpec, *, temporary: bool = False) -> View:
        """Make the operation's next result, or an array that lasts for the call."""

    @abstractmethod
    def run(self, primitive: Primitive, outs: Sequence[View]) -> None:
        """Apply a primitive, into arrays from `allocate`."""

    @abstractmethod
    def ask(self, question: Question) -> Wait:
        """Start on a question, and return the function that waits for its answer."""

    def check(self, question: Question, look: Callable[[int], None]) -> None:
        """Start on a question. By the end of the call `look` gets the answer, and may raise."""
        return

    @abstractmethod
    def place(self, view: View, name: str) -> View:
        """Make an operand readable by primitives, which may take a copy."""

    def will_wait(self, advice: str) -> None:
        """Announce a wait, before the first launch. `advice` says how to do without it."""
        return

    def will_shape_by_count(self, advice: str) -> None:
        """Announce a wait for a count that decides a result's shape."""
        self.will_wait(advice)

    def would_sort(self, write: Write, deterministic: bool) -> bool:
        """Tell whether an update that picks or weighs is better done by `Sort` and `Reduce`."""
        return True


class GpuContext(Context):
    """The context that records each primitive's Triton lowering."""

    def __init__(self, subject: Input, trace: Trace) -> None:
        super().__init__(subject, trace)
        self._trace = trace

    def allocate(self, spec: ArraySpec, *, temporary: bool = False) -> View:
        return (self._trace.temporary if temporary else self._trace.empty)(*spec)

    def run(self, primitive: Primitive, outs: Sequence[View]) -> None:
        primitive.on_gpu(self._trace, outs)

    def ask(self, question: Question) -> Wait:
        return question.on_gpu(self._trace)

    def check(self, question: Question, look: Callable[[int], None]) -> None:
        self._trace.defer(self.ask(question), look)

    def place(self, view: View, name: str) -> View:
        return gpu.place(self._trace, view, name)

    def will_wait(self, advice: str) -> None:
        self._trace.refuse_waiting(advice)

    def would_sort(self, write: Write, deterministic: bool) -> bool:
        return gpu.would_sort(self._trace, write, deterministic)


class CpuContext(Context):
    """The context that records each primitive's NumPy routine."""

    def __init__(self, subject: Input, trace: Trace) -> None:
        super().__init__(subject, trace)
        self._trace = trace

    def allocate(self, spec: ArraySpec, *, temporary: bool = False) -> View:
        if temporary or self.subject.framework.adopts_numpy_arrays:
            return View.pending(*spec)
        return cpu.place(self._trace, self._trace.empty(*spec))

    def run(self, primitive: Primitive, outs: Sequence[View]) -> None:
        primitive.on_cpu(self._trace, outs)

    def ask(self, question: Question) -> Wait:
        return question.on_cpu(self._trace)

    def check(self, question: Question, look: Callable[[int], None]) -> None:
        self._trace.defer(self.ask(question), look)

    def place(self, view: View, name: str) -> View:
        return cpu.place(self._trace, view)

    def would_sort(self, write: Write, deterministic: bool) -> bool:
        return cpu.would_sort(write)


class AbstractContext(Context):
    """The context that applies only the shape rules, to tell a compiler what a call will give."""

    is_abstract = True

    def __init__(self, subject: Input, allows_unknown_shapes: bool) -> None:
        super().__init__(subject, Host())
        self._allows_unknown_shapes, self._advice = allows_unknown_shapes, ""
        self.results: list[ArraySpec] = []
        self.needs_host = False  # to wait for the device, or to copy an operand to it

    def allocate(self, spec: ArraySpec, *, temporary: bool = False) -> View:
        if not temporary:
            self.results.append(spec)
        return View.dense(0, spec.shape, spec.dtype, self.subject.view.device, spec.order)

    def run(self, primitive: Primitive, outs: Sequence[View]) -> None:
        return

    def ask(self, question: Question) -> Wait:
        if (answer := question.of_constants()) is None and not self._allows_unknown_shapes:
            raise BadSettingError(
                f"the result's shape depends on the data, which a trace cannot know; {self._advice}"
            )
        return lambda: cast(int, Unknown()) if answer is None else answer

    def place(self, view: View, name: str) -> View:
        self.needs_host |= not view.immediate and view.device != self.subject.view.device
        return view

    def will_wait(self, advice: str) -> None:
        self.needs_host = True

    def will_shape_by_count(self, advice: str) -> None:
        self.needs_host, self._advice = True, advice


class BatchingContext(Context):
    """The context that applies each primitive's batching rule, and hands the outcome to another.

    The operation sees the views of one example, so its checks and messages hold as they are.
    """

    is_batched = True

    def __init__(self, inner: Context, batch: Batch) -> None:
        super().__init__(inner.subject, inner.host)
        self._inner, self._batch = inner, batch
        self.is_abstract, self.in_place = inner.is_abstract, inner.in_place

    def allocate(self, spec: ArraySpec, *, temporary: bool = False) -> View:
        depth, shape = self._batch.depth, (*self._batch.shape, *spec.shape)
        check_shape(shape, "the batch of results")
        order = spec.order and (*range(depth), *(depth + axis for axis in spec.order))
        whole = self._inner.allocate(ArraySpec(shape, spec.dtype, order), temporary=temporary)
        return first_example(whole, depth)

    def run(self, primitive: Primitive, outs: Sequence[View]) -> None:
        if self.is_abstract:  # a rule could only tie a compiler's graph to more sizes
            return
        lifted = map(self._batch.lift, outs)
        for step in primitive.batched(self._batch):
            self._inner.run(step, [next(lifted) for _ in step.results()])

    def ask(self, question: Question) -> Wait:
        return self._inner.ask(question.batched(self._batch))

    def check(self, question: Question, look: Callable[[int], None]) -> None:
        self._inner.check(question.batched(self._batch), look)

    def place(self, view: View, name: str) -> View:
        if not view.batch:
            return self._inner.place(view, name)
        return first_example(self._inner.place(self._batch.lift(view), name), self._batch.depth)

    def will_wait(self, advice: str) -> None:
        self._inner.will_wait(advice)

    def will_shape_by_count(self, advice: str) -> None:
        self._inner.will_shape_by_count(advice)


def first_example(view: View, depth: int) -> View:
    """Take the batch's axes off a view, and keep their strides if the examples differ."""
    pairs = zip(view.shape[:depth], view.strides, strict=False)
    steps = tuple(0 if extent == 1 else stride for extent, stride in pairs)
    varies = any(is_torch_symbol(step) or step for step in steps)
    shape, strides = view.shape[depth:], view.strides[depth:]
    return replace(view, shape=shape, strides=strides, batch=steps if varies else ())
