"""The programs of one signature, as a decision tree.

Each program tests its own conditions as it goes. Where one fails, the call goes on in the program
that was traced for the first call to fail there. Tracing is deterministic, so the two programs are
the same up to that point, and nothing is tested or launched twice.
"""

from collections.abc import Callable
from typing import Any, cast

from maskops._core.errors import RefusalError
from maskops._core.view import CPU
from maskops._cuda import driver
from maskops._dispatch.framework import Allocator, Framework
from maskops._dispatch.loans import Loan
from maskops._dispatch.signature import Signature, arguments_of, inputs_in
from maskops._ops.context import Context
from maskops._ops.inputs import Input
from maskops._ops.operation import Arguments, Operation
from maskops._program.emit import emit
from maskops._program.program import Program
from maskops._program.trace import Trace


class _Node:
    __slots__ = ("exits", "program", "run")

    def __init__(self, program: Program, start: int) -> None:
        self.program, self.run = program, emit(program, start)
        self.exits: dict[int, _Node] = {}  # by the number of the condition that failed


class ProgramTree:
    """Runs the calls of one signature, and traces the programs that they need."""

    def __init__(
        self, signature: Signature, subject: Input, context: Callable[[Input, Trace], Context]
    ) -> None:
        self._signature, self._device = signature, subject.view.device
        self.framework, self._context = cast(Framework, subject.framework), context
        self.on_cpu, self.programs = self._device == CPU, 0
        self._root: _Node | None = None
        self._lenders: set[Framework] = set()

    def run(self, values: list[Any], allocator: Allocator | None) -> tuple[list[Any], Program]:
        """Run a call, and give its results and the program that the call ended in."""
        device, allocator = self._device, allocator or self.framework
        node = self._root or self._trace_root(values)
        entered = not self.on_cpu and driver.enter_device(device.ordinal)
        loan = None
        try:
            stream = 0 if self.on_cpu else allocator.current_stream(device)
            if self._lenders and not driver.is_capturing(stream):
                loan = Loan(self._lenders, device, stream)
            while type(outcome := node.run(allocator, stream, values)) is int:
                node = node.exits.get(outcome) or self._trace_exit(node, outcome, values)
            return outcome, node.program  # type: ignore[return-value]
        finally:
            try:
                if loan:
                    loan.end()
            finally:
                if entered:
                    driver.leave_device()

    def _trace_root(self, values: list[Any]) -> _Node:
        trace = Trace(self._device, values, len(values))
        arguments = arguments_of(self._signature, trace.inputs)
        self._lenders = {
            cast(Framework, array.framework)
            for array in inputs_in(arguments)
            if array.view.device == self._device != CPU
            and not (array.framework is self.framework and self.framework.has_own_stream)
        }
        self._root = _Node(self._finish(trace, arguments), 0)
        self.programs += 1
        return self._root

    def _trace_exit(self, parent: _Node, start: int, values: list[Any]) -> _Node:
        trace = Trace(self._device, values, parent.program.inputs)
        program = self._finish(trace, arguments_of(self._signature, trace.inputs))
        assert program.instructions[:start] == parent.program.instructions[:start]
        node = parent.exits.setdefault(start, _Node(program, start))
        self.programs += 1
        return node

    def _finish(self, trace: Trace, arguments: Arguments) -> Program:
        operation: Operation = self._signature[0]
        _, subject = operation.subject(arguments)
        try:
            views = operation.apply(self._context(subject, trace), arguments)
            trace.settle()
        except RefusalError:
            if (program := trace.finish_at_guess()) is None:
                raise
            return program
        results = [view.buffer.array if view.owner is None else view.owner for view in views]
        if self.on_cpu or not self.framework.has_own_stream:
            export, owner = self.framework.export, subject.view.owner
            results = [trace.call(export, result, owner, like=None) for result in results]
        return trace.finish(results)
