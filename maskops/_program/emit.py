"""Turn a program into one straight Python function, or into text for a reader.

Work for the device is put off until the host must wait for it, or the call ends. So the conditions
come first, and then one allocation serves all scratch, and the kernels can be compiled together.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from maskops._core.locks import IMPORTS
from maskops._core.view import CPU
from maskops._cuda import driver, readback, transfer
from maskops._cuda.variant import Variant
from maskops._program import program as ir
from maskops._program.arithmetic import Arithmetic
from maskops._program.source import Source
from maskops._symbolic.polynomials import Polynomial
from maskops._symbolic.scope import Define, Require

# Tests turn this off, so that a sanitizer can see one piece of scratch overrun the next.
SHARES_SCRATCH = True

_SCRATCH_ALIGNMENT = 256
_FOR_THE_DEVICE = (ir.Allocate, ir.Scratch, ir.Launch, ir.Upload, ir.RecordEvent, ir.HoldForGraph)
_STREAM = Polynomial.of({(ir.STREAM,): 1})


class Exits(NamedTuple):
    """Where a function goes on if a condition fails. It returns a function and its arguments."""

    known: Mapping[int, Any]  # by the condition's number: an object whose `run` starts there
    unknown: Callable[[int, dict[str, Any]], Any]  # takes that number, and the local variables


class Emitted(NamedTuple):
    """A program as a function."""

    run: Callable[..., list[Any] | tuple[Any, ...]]  # gives the results, or else an exit
    parameters: Sequence[str]  # the allocator, the stream, and each variable that has a value


def emit(program: ir.Program, start: int, exits: Exits, log: ir.Log | None = None) -> Emitted:
    """Make the function that goes on from instruction `start`."""
    source = Source()
    parameters = _Writer(program, source, exits).write(start, log)
    return Emitted(source.compile(parameters), parameters)


def listing(program: ir.Program) -> str:
    """Show a program as text."""
    source = _Listing()
    return source.text(_ListingWriter(program, source, Exits({}, print)).write(0, None))


def variables_in(names: Mapping[str, Any]) -> dict[int, Any]:
    """Pick the program's variables, by number, out of a function's local ones."""
    return {int(name[1:]): value for name, value in names.items() if name[0] == "v"}


class _Writer:
    def __init__(self, program: ir.Program, source: Source, exits: Exits) -> None:
        self._program, self._target, self._exits = program, source, exits
        self._defined = ["allocator", "stream", *(f"v{n}" for n in range(program.inputs))]
        self._put_off: list[Any] = []
        self._awaited: set[int] = set()  # the variables that this work defines
        self._begin(Source(), is_written=False)

    def write(self, start: int, log: ir.Log | None) -> list[str]:
        """Write the function, and give its parameters."""
        source, instructions = self._target, self._program.instructions
        for number in range(start):  # only to learn what is defined, and what has been put off
            self._write(number, instructions[number])
        parameters = self._defined.copy()
        self._begin(source, is_written=True)
        for number in range(start, len(instructions)):
            self._write(number, instructions[number])
        self._catch_up()
        if log:
            is_on, write = map(source.constant, (log.is_enabled_for, log.write))
            source.lines.append(f"if {is_on}({log.level}): {write}()")
        source.lines.append(f"return {self._operand(list(self._program.results))}")
        return parameters

    def _begin(self, source: Source, is_written: bool) -> None:
        self._source, self._is_written = source, is_written
        defines = [step for step in self._program.instructions if type(step) is Define]
        self._arithmetic = Arithmetic(source, defines, self._name)

    def _write(self, number: int, instruction: ir.Instruction) -> None:
        device = self._program.device
        match instruction:
            case _ if isinstance(instruction, _FOR_THE_DEVICE):
                self._put_off.append(instruction)
                self._awaited.update(getattr(instruction, "variables", ()))
            case Require():
                failed = self._arithmetic.negation(instruction)
                self._source.lines.append(f"if {failed}: return {self._exit(number)}")
            case ir.TakeCell(variables):
                self._call(variables, readback.take_cell, device, _STREAM)
            case ir.WaitForReport(variables, cell):
                self._catch_up()
                self._call(variables, readback.Cell.wait_for_report, cell, _STREAM, unpacks=False)
            case ir.WaitForFlag(variables, cell, event):
                self._catch_up()
                wait = readback.Cell.wait_for_flag
                self._call(variables, wait, cell, device.ordinal, event, unpacks=False)
            case ir.RefuseCapture(reason):
                refuse, words = map(self._source.constant, (transfer.refuse_capture, reason))
                self._source.lines.append(f"if stream: {refuse}(stream, {words})")
            case ir.Compute(variables, function, arguments, unpacks):
                if _STREAM in arguments:  # it reads the device's memory
                    self._catch_up()
                self._call(variables, function, *arguments, unpacks=unpacks)
            case ir.Release():
                self._put_off.append(instruction)
                if len(self._put_off) == 1:
                    self._catch_up()

    def _exit(self, number: int) -> str:
        if number in self._exits.known:
            node = self._source.constant(self._exits.known[number])
            return f"{node}.run, {', '.join(self._defined)}"
        return f"{self._source.constant(self._exits.unknown)}, {number}, locals()"

    def _catch_up(self) -> None:
        """Write the work that has been put off."""
        work, self._put_off, self._awaited = self._put_off, [], set()
        together = [step.variant for step in work if type(step) is ir.Launch]
        ends = [number + 1 for number, step in enumerate(work) if type(step) is ir.Release]
        for first, end in pairwise([0, *ends, len(work)]):
            self._write_work(work[first:end], together)

    def _write_work(self, work: Sequence[Any], together: Sequence[Variant]) -> None:
        """Write steps of which only the last may be a release."""
        device, pieces = self._program.device, [step for step in work if type(step) is ir.Scratch]
        freed = getattr(work[-1], "unneeded", ()) if work else ()
        self._allocate([piece for piece in pieces if piece.variables[0] not in freed])
        self._allocate([piece for piece in pieces if piece.variables[0] in freed])
        for step in work:
            match step:
                case ir.Allocate(variables, shape, strides, dtype, order):
                    self._call(variables, "allocator.empty", shape, strides, dtype, order, device)
                case ir.Release(unneeded):
                    self._source.lines.append(" = ".join([*(f"v{n}" for n in unneeded), "None"]))
                case ir.Launch() if self._is_written:
                    self._launch(step, together)
                case ir.Upload(target, source, nbytes):
                    self._call((), transfer.upload, target, source, nbytes, _STREAM)
                case ir.RecordEvent(variables):
                    self._call(
                        variables, driver.record_event, device.ordinal, _STREAM, unpacks=False
                    )
                case ir.HoldForGraph(array):
                    self._call((), "allocator.hold_for_graph", array, _STREAM)

    def _allocate(self, pieces: Sequence[ir.Scratch]) -> None:
        device = self._program.device
        if len(pieces) < 2 or device == CPU or not SHARES_SCRATCH:
            for variables, nbytes in ((piece.variables, piece.nbytes) for piece in pieces):
                self._call(variables, "allocator.scratch", nbytes, _STREAM, device)
            return
        starts, end = [], self._operand(pieces[0].nbytes)
        for piece in pieces[1:]:
            starts.append(
                self._source.let(f"{end} + {_SCRATCH_ALIGNMENT - 1} & -{_SCRATCH_ALIGNMENT}")
            )
            end = f"{starts[-1]} + {self._operand(piece.nbytes)}"
        call = f"allocator.scratch({end}, stream, {self._source.constant(device)})"
        self._assign(pieces[0].variables, call)
        owner, address = pieces[0].variables
        for piece, start in zip(pieces[1:], starts, strict=True):
            self._assign(piece.variables, f"v{owner}, v{address} + {start}")

    def _launch(self, launch: ir.Launch, together: Sequence[Variant]) -> None:
        with IMPORTS:  # a program without launches needs no Triton
            from maskops._cuda import launcher

        varying = [*dict.fromkeys(p for p in launch.parameters if type(p) is Polynomial)]
        slots = [varying.index(p) if type(p) is Polynomial else None for p in launch.parameters]
        bound = launcher.bind(
            launch.variant, self._program.device, launch.parameters, slots, together
        )
        self._call((), bound, launch.grid, _STREAM, *varying)

    def _call(self, variables: Any, function: Any, *arguments: Any, unpacks: bool = True) -> None:
        """Write a call of a function, or of the text that names one."""
        name = function if type(function) is str else self._source.constant(function)
        self._assign(variables, f"{name}({', '.join(map(self._operand, arguments))})", unpacks)

    def _assign(self, variables: Sequence[int], expression: str, unpacks: bool = True) -> None:
        names = [f"v{variable}" for variable in variables]
        target = f"[{', '.join(names)}]" if unpacks else "".join(names)
        self._source.lines.append(f"{target} = {expression}" if names else expression)
        self._defined += names

    def _operand(self, operand: Any) -> str:
        if type(operand) is Polynomial:
            return self._arithmetic.value(operand)
        if type(operand) is tuple:
            return f"({''.join(self._operand(item) + ', ' for item in operand).rstrip()})"
        if type(operand) is list:
            return f"[{', '.join(map(self._operand, operand))}]"
        if type(operand) is dict:
            pairs = (f"{self._source.constant(k)}: {self._operand(v)}" for k, v in operand.items())
            return f"{{{', '.join(pairs)}}}"
        return self._source.constant(operand)

    def _name(self, variable: int) -> str:
        if variable in self._awaited:
            self._catch_up()
        return "stream" if variable == ir.STREAM else f"v{variable}"


class _Listing(Source):
    """Shows the constants in place. This text is never run."""

    def constant(self, value: Any) -> str:
        return getattr(value, "__name__", repr(value) if type(value) is str else str(value))


class _ListingWriter(_Writer):
    def _exit(self, number: int) -> str:
        return f"exit {number}"

    def _launch(self, launch: ir.Launch, together: Sequence[Variant]) -> None:
        self._call((), f"{launch.variant.name}[{self._operand(launch.grid)}]", *launch.parameters)
