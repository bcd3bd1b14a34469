"""The programs of one signature, as a decision tree.

Each program tests its own conditions as it goes. Where one fails, the call goes on in the program
that was traced for the first call to fail there. Tracing is deterministic, so the two programs are
the same up to that point, and nothing is tested or launched twice.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from maskops._core.errors import BadTypeError, RefusalError
from maskops._core.view import CPU
from maskops._cuda import driver
from maskops._dispatch.framework import Allocator, Framework
from maskops._dispatch.loans import Loan
from maskops._dispatch.signature import Signature, arguments_of, inputs_in
from maskops._ops.context import CpuContext, GpuContext
from maskops._ops.inputs import Input
from maskops._ops.operation import Operation
from maskops._program.emit import Exits, emit, variables_in
from maskops._program.program import Log, Program, grafted
from maskops._program.source import Source
from maskops._program.trace import Trace

logger = logging.getLogger("maskops")

_MOST_RESTARTS = 8


class _Node:
    """A program from one of its conditions on."""

    __slots__ = ("exits", "parameters", "program", "run", "start")

    parameters: Sequence[str]
    run: Callable[..., Any]

    def __init__(self, program: Program, start: int) -> None:
        self.program, self.start = program, start
        self.exits: dict[int, _Node] = {}  # by the number of the condition that failed


class ProgramTree:
    """Runs the calls of one signature, and traces the programs that they need."""

    def __init__(
        self,
        signature: Signature,
        values: Sequence[Any],
        is_interpreted: bool,
        on_growth: Callable[[], None],
        subject: Input,
    ) -> None:
        """Trace the first program, for these `values`."""
        self.signature, self.device, self.programs = signature, subject.view.device, 1
        self._framework = cast(Framework, subject.framework)
        self._uses_kernels = is_interpreted or self.device != CPU
        self._on_growth, self._inputs, self._restarts = on_growth, len(values), 0
        self._lenders = {
            cast(Framework, array.framework)
            for array in inputs_in(arguments_of(signature, values))
            if array.view.device == self.device != CPU
            and not (array.framework is self._framework and self._framework.has_own_stream)
        }
        self._root = self._emit(_Node(self._trace(dict(enumerate(values))), 0))

    def run(self, values: Sequence[Any], allocator: Allocator | None = None) -> list[Any]:
        """Make a call on any device and from any frameworks. A compiler brings its `allocator`."""
        device, allocator, loan = self.device, allocator or self._framework, None
        entered = device != CPU and driver.enter_device(device.ordinal)
        try:
            stream = 0 if device == CPU else allocator.current_stream(device)
            if self._lenders and not driver.is_capturing(stream):
                loan = Loan(self._lenders, device, stream)
            return _follow(self._root.run(allocator, stream, *values))
        finally:
            try:
                if loan:
                    loan.end()
            finally:
                if entered:
                    driver.leave_device()

    def write_call(self, source: Source, values: Sequence[str]) -> None:
        """End an entry with `run`, less the steps that a call on the current GPU does not need."""
        constant, given = source.constant, ", ".join(values)
        in_general = f"return {constant(self.run)}([{given}])"
        if self.device == CPU or self._lenders:
            source.lines.append(in_general)
            return
        framework, device = constant(self._framework), constant(self.device)
        stream = f"{framework}.current_stream({device})"
        source.lines += [
            f"if not {constant(driver.is_current(self.device.ordinal))}(): {in_general}",
            f"outcome = {constant(self._root)}.run({framework}, {stream}, {given})",
            f"return outcome if type(outcome) is list else {constant(_follow)}(outcome)",
        ]

    def _branch(self, parent: _Node, start: int, variables: dict[str, Any]) -> tuple[Any, ...]:
        """Trace the program for a call that has failed a condition, and go on in that."""
        if (node := parent.exits.get(start)) is None:
            known = variables_in(variables)
            if (program := grafted(self._trace(known), parent.program, start)) is None:
                return self._start_over(variables)
            node = parent.exits.setdefault(start, self._emit(_Node(program, start)))
            self.programs += 1
            self._on_growth()
        self._emit(parent)
        return node.run, *(variables[name] for name in node.parameters)

    def _start_over(self, variables: dict[str, Any]) -> tuple[Any, ...]:
        """Replace all programs, since a jitted function no longer traces as it did."""
        self._restarts += 1
        if self._restarts > _MOST_RESTARTS:
            raise BadTypeError(
                "the function does something else each time that it is traced; "
                "pass what changes as an argument"
            )
        inputs = {n: value for n, value in variables_in(variables).items() if n < self._inputs}
        root, self.programs = self._root, 1
        new = self._emit(_Node(self._trace(inputs), 0))
        root.program, root.exits, root.run = (
            new.program,
            new.exits,
            new.run,
        )  # entries hold the node
        return root.run, *(variables[name] for name in root.parameters)

    def _trace(self, known: Mapping[int, Any]) -> Program:
        operation: Operation = self.signature[0]
        trace = Trace(self.device, known, self._inputs)
        arguments = arguments_of(self.signature, trace.inputs)
        _, subject = operation.subject(arguments)
        context = (GpuContext if self._uses_kernels else CpuContext)(subject, trace)
        try:
            views = operation.apply(context, arguments)
            trace.settle()
        except RefusalError:
            if (program := trace.finish_at_guess()) is None:
                raise
            return program
        results = [view.buffer.array if view.owner is None else view.owner for view in views]
        return trace.finish([self._exported(trace, subject, result) for result in results])

    def _exported(self, trace: Trace, subject: Input, result: Any) -> Any:
        if self.device != CPU and self._framework.has_own_stream:
            return result
        export, owner = self._framework.export, subject.view.owner
        return trace.call(export, result, owner, trace.stream, like=None)

    def _emit(self, node: _Node) -> _Node:
        exits = Exits(node.exits.copy(), partial(self._branch, node))
        log = Log(logger.isEnabledFor, logging.DEBUG, partial(self._log, node.program))
        node.run, node.parameters = emit(node.program, node.start, exits, log)
        return node

    def _log(self, program: Program) -> None:
        kernels = f"{'interpreted' if self.device == CPU else 'Triton'} kernels: {program.kernels}"
        names = self.signature[0].name, type(self._framework).__name__
        logger.debug(
            "%s, %s on %s: %s", *names, self.device, kernels if self._uses_kernels else "NumPy"
        )


def _follow(outcome: Any) -> list[Any]:
    """Take exits until a program gives its results."""
    while type(outcome) is tuple:
        outcome = outcome[0](*outcome[1:])
    results: list[Any] = outcome
    return results
