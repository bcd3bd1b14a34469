"""Record a program, while an operation and its lowerings run on one example of its calls."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from maskops._core.dtypes import DType
from maskops._core.shapes import Shape, dense_strides
from maskops._core.trees import leaves_in, map_tree
from maskops._core.view import ALIGNMENT, CPU, Device, View
from maskops._cuda.variant import Variant
from maskops._program import program as ir
from maskops._symbolic.integers import Symbol
from maskops._symbolic.polynomials import Polynomial, is_constant
from maskops._symbolic.scope import Require, Scope
from maskops._symbolic.values import Value, example_of

Wait = Callable[[], int]  # for a number from the data; to be called once

_NEVER = Require(Polynomial(()), "!=", 0)


class Host:
    """Works on the host's values at once, where they are plain. A `Trace` records that instead."""

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a pure function of run-time values. A result that is no integer may be opaque."""
        return function(*arguments)

    def specialize(self, value: Any) -> Any:
        """Look at an opaque result of `compute`, which ties a program to its value."""
        return value

    def setting(self, read: Callable[[], Any]) -> Any:
        """Read a setting of the process. A program reads it at each call, and is tied to it."""
        return read()


class Trace(Host):
    """Records instructions. Nothing runs, and the same examples always give the same program."""

    stream: Any = Value(ir.STREAM, None)

    def __init__(self, device: Device, known: Mapping[int, Any], inputs: int) -> None:
        """`known` has the inputs and the results of any instructions that have run, by number."""
        self.device, self._scope = device, Scope()
        self._instructions = self._scope.instructions
        self._known = known
        self._first_guess: int | None = None
        self._refuses_capture = False
        self._returned: list[int] = []  # by calls, and no integers
        self._checks: list[tuple[Wait, Callable[[int], None]]] = []
        self._derived: list[tuple[Any, View, Any]] = []
        self.inputs = [self._new(None) for _ in range(inputs)]

    # Memory and launches

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        """Allocate a dense result. `order` lists its axes from slowest to fastest."""
        array, address = self._new_memory()
        view = View.dense(address, shape, dtype, self.device, order)
        self._allocate_array(array, view, order)
        view.owner = array
        return view

    def scratch(self, nbytes: int) -> int:
        """Allocate memory that lasts for the call, and return its address."""
        owner, address = self._new_memory()
        self._allocate_scratch(owner, address, nbytes)
        return address

    def temporary(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        """Allocate a dense array in scratch."""
        address = self.scratch(math.prod(shape) * dtype.itemsize)
        return View.dense(address, shape, dtype, self.device, order)

    def upload(self, source: int, nbytes: int) -> int:
        """Copy host memory to scratch, and return its address there."""
        address = self.scratch(nbytes)
        self._record(ir.Upload(*_operand((address, source, nbytes))))
        return address

    def launch(self, variant: Variant, grid: int, parameters: Sequence[int]) -> None:
        self._record(ir.Launch(variant, _operand(grid), _operand(tuple(parameters))))

    def refuse_capture(self, reason: str) -> None:
        if not self._refuses_capture:  # each test is a call of the driver
            self._record(ir.RefuseCapture(reason))
        self._refuses_capture = True

    def refuse_waiting(self, advice: str) -> None:
        """Raise under graph capture, with advice on how to do without a wait."""
        self.refuse_capture(f"the host cannot wait for the GPU during graph capture; {advice}")

    def hold_for_graph(self, result: View) -> None:
        self._record(ir.HoldForGraph(_operand(result.owner)))

    def once(self, derive: Callable[..., Any], view: View, *arguments: Any, tag: Any = None) -> Any:
        """Call `derive(trace, view, *arguments)`, unless that is done for these items and `tag`."""
        for work, known, result in self._derived:
            if work == (derive, tag) and known.is_same(view):
                return result
        self._derived.append(((derive, tag), view, result := derive(self, view, *arguments)))
        return result

    # Numbers from the data

    def take_cell(self) -> tuple[Any, int, int]:
        """Borrow a cell that a kernel can write to. Also gives its address and its counter's."""
        cell, address, counter = self._new(None), self._new(0), self._new(0)
        self._record(ir.TakeCell(_numbers(cell, address, counter)))
        return cell, address, counter

    def record_event(self) -> Any:
        if self.device == CPU:
            return None
        self._record(ir.RecordEvent(_numbers(event := self._new(None))))
        return event

    def wait_for_count(self, cell: Any, guess: int) -> int:
        """Wait for a kernel's report. Until a run has had it, the trace follows `guess`."""
        self._record(ir.WaitForReport(_numbers(count := self._guess(guess)), _operand(cell)))
        return count

    def wait_for_failures(self, cell: Any) -> int:
        """Wait for a report that is zero, unless the call must fail."""
        return self.wait_for_count(cell, guess=0)

    def wait_for_flag(self, cell: Any, event: Any) -> int:
        """Wait for an event, and see whether a kernel has flagged a failure before it."""
        self._record(ir.WaitForFlag(_numbers(flag := self._guess(0)), *_operand((cell, event))))
        return flag

    def count(self, routine: Callable[..., int], *arguments: Any, guess: int) -> int:
        """Take a number from the data by a NumPy routine."""
        count = self._guess(guess)
        self._record(ir.Compute(_numbers(count), routine, _operand(arguments), False))
        return count

    def defer(self, wait: Wait, look: Callable[[int], None]) -> None:
        """Leave a check for `settle`, so that the launches that follow need not wait for it."""
        self._checks.append((wait, look))

    def settle(self) -> None:
        """Wait for the deferred checks, and let each look at its answer, which may raise."""
        checks, self._checks = self._checks, []
        # The last answer comes last, so the host waits for that one alone.
        answers = [wait() for wait, _ in checks[::-1]][::-1]
        for (_, look), answer in zip(checks, answers, strict=True):
            look(answer)

    # Python functions

    def call(self, function: Callable[..., Any], *arguments: Any, like: Any = ()) -> Any:
        """Call a function when the program runs, not now. `like` is an example of its result."""
        unpacks = type(like) is tuple
        results = [self._new(example) for example in (like if unpacks else [like])]
        self._record(ir.Compute(_numbers(*results), function, _operand(arguments), unpacks))
        self._returned += [result.variable for result in results if type(result) is Value]
        return results if unpacks else results[0]

    def fail(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Call a function that raises when the program runs. What is traced after it is a guess."""
        self.call(function, *arguments)
        if self._first_guess is None:
            self._first_guess = len(self._instructions) - 1

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        example = function(*map_tree(example_of, arguments))
        varies = any(type(leaf) in (Symbol, Value) for leaf in leaves_in(arguments))
        if isinstance(example, int) and not varies:  # an array would need an owner
            return example
        return self.call(function, *arguments, like=example)  # a tuple must keep its length

    def specialize(self, value: Any) -> Any:
        if type(value) is not Value:
            return value
        self._record(Require(_operand(value), "==", value.example))
        return value.example

    def setting(self, read: Callable[[], Any]) -> Any:
        return self.specialize(self.call(read, like=read()))

    @contextmanager
    def releasing(self, outs: Sequence[View]) -> Iterator[None]:
        """At the end, free all that the calls within return, but for the arrays of `outs`."""
        first = len(self._returned)
        yield
        kept = [out.buffer.array.variable for out in outs]
        within = self._returned[first:]
        self._returned[first:] = [variable for variable in within if variable in kept]
        self._release([variable for variable in within if variable not in kept])

    # The program

    def finish(self, results: Sequence[Any]) -> ir.Program:
        instructions = tuple(self._instructions)
        return ir.Program(self.device, len(self.inputs), instructions, _operand(tuple(results)))

    @property
    def has_guessed(self) -> bool:
        return self._first_guess is not None

    def finish_at_guess(self) -> ir.Program | None:
        """End the program at its first guess, which may be what has caused a refusal."""
        if self._first_guess is None:
            return None
        self._instructions[self._first_guess + 1 :] = [_NEVER]
        return self.finish([])

    def _record(self, instruction: ir.Instruction) -> None:
        self._instructions.append(instruction)

    def _allocate_array(self, array: Value, view: View, order: Shape | None) -> None:
        shape, strides = _operand((view.shape, dense_strides(view.shape, order)))
        self._record(ir.Allocate(_numbers(array, view.address), shape, strides, view.dtype, order))

    def _allocate_scratch(self, owner: Value, address: int, nbytes: int) -> None:
        self._record(ir.Scratch(_numbers(owner, address), _operand(nbytes)))

    def _release(self, variables: Sequence[int]) -> None:
        if variables:
            self._record(ir.Release(tuple(variables)))

    def _guess(self, guess: int) -> int:
        number: int = self._new(guess)
        if _numbers(number)[0] not in self._known and self._first_guess is None:
            self._first_guess = len(self._instructions)
        return number

    def _new(self, example: Any) -> Any:
        variable = self._scope.new_variable()
        known = self._known.get(variable, example)
        if example is None or type(known) is type(example):  # else the trace has gone another way
            example = known
        if type(example) is int:
            return Symbol(self._scope, {(variable,): 1}, example)
        return Value(variable, example)

    def _new_memory(self) -> tuple[Any, int]:
        owner = self._new(None)
        address = self._new(owner.variable + 1 << 48)  # like no other
        self._scope.facts.learn_multiple(_numbers(address)[0], ALIGNMENT)
        return owner, address


def variable_of(fresh: Any) -> int:
    """Give the number of a value or a symbol that a trace has just made."""
    number: int = fresh.variable if type(fresh) is Value else min(fresh.terms)[0]
    return number


def _numbers(*fresh: Any) -> tuple[int, ...]:
    return tuple(map(variable_of, fresh))


def _operand(value: Any) -> Any:
    return map_tree(_leaf_operand, value)


def _leaf_operand(value: Any) -> Any:
    if type(value) is Symbol:
        terms = value.terms
        return value.example if is_constant(terms) else Polynomial.of(terms)
    return Polynomial.of({(value.variable,): 1}) if type(value) is Value else value
