"""Turn a program into one straight Python function, or into text for a reader.

The source holds numbers and numbered names. All else, and so any user's string, is a constant that
it refers to by name.
"""

from collections.abc import Callable
from typing import Any

from maskops._core.locks import IMPORTS
from maskops._cuda import driver, readback, transfer
from maskops._program import program as ir
from maskops._program.program import Program
from maskops._symbolic.polynomials import Monomial, Polynomial, add, constant
from maskops._symbolic.scope import Define, Require

Run = Callable[[Any, int, list[Any]], list[Any] | int]

_ARITHMETIC = {
    "//": "{0} // {1}",
    "%": "{0} % {1}",
    "<<": "{0} << {1}",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "bit_length": "{0}.bit_length()",
    "named": "{0}",
}
# Quicker, by a power of two, and above all on addresses.
_BY_POWER = {"//": "{0} >> {1}", "%": "{0} & {2}"}
_STREAM = Polynomial.of({(ir.STREAM,): 1})
_NEGATIONS = {">=": "<", "<=": ">", "==": "!=", "!=": "=="}


def emit(program: Program, start: int = 0) -> Run:
    """Make the function `run(allocator, stream, values)`, which goes on from instruction `start`.

    `values` holds the inputs and the results of the earlier instructions. If a condition fails,
    `run` appends the results that it has added, and returns that instruction's number.
    """
    writer = _Writer(program, start)
    exec(compile(writer.source(), "<maskops program>", "exec"), writer.constants)
    run: Run = writer.constants.pop("run")  # left among its own globals, it would be a cycle
    return run


def listing(program: Program) -> str:
    """Show a program as text."""
    return _Listing(program, 0).source()


class _Writer:
    def __init__(self, program: Program, start: int) -> None:
        self._program, self._start = program, start
        self._lines: list[str] = []
        self._added: list[int] = []
        self._handed_over = 0  # how many of those precede the last condition
        self.constants: dict[str, Any] = {}
        self._names: dict[Polynomial, str] = {}
        # Arithmetic is written where it is first needed, behind the conditions that make it safe.
        self._unwritten = {i.variable: i for i in program.instructions if type(i) is Define}

    def source(self) -> str:
        program = self._program
        given = [*range(program.inputs)]
        for instruction in program.instructions[: self._start]:
            given += getattr(instruction, "variables", ())
        for number in range(self._start, len(program.instructions)):
            self._write(number, program.instructions[number])
        self._lines.append(f"return {self._operand(list(program.results))}")
        lines = self._lines
        # All exits share one list of the results. One for each would grow with the square.
        if results := self._added[: self._handed_over]:
            lines = [_cleared(results), "while True:", *(f"    {line}" for line in lines)]
            lines += [f"values += [{_variables(results)}][:added]", "return failed"]
        header = ["def run(allocator, stream, values):", f"[{_variables(given)}] = values"]
        return "\n    ".join([*header, *lines])

    def _write(self, number: int, instruction: ir.Instruction) -> None:
        device = self._program.device
        match instruction:
            case Require(left, relation, right):
                failed = self._comparison(left, _NEGATIONS[relation], right)
                added = self._handed_over = len(self._added)
                leave = f"failed, added = {number}, {added}; break" if added else f"return {number}"
                self._lines.append(f"if {failed}: {leave}")
            case ir.Allocate(variables, shape, strides, dtype, order):
                self._call(variables, "allocator.empty", shape, strides, dtype, order, device)
            case ir.Scratch(variables, nbytes):
                self._call(variables, "allocator.scratch", nbytes, _STREAM, device)
            case ir.Launch():
                self._launch(instruction)
            case ir.Upload(target, source, nbytes):
                self._call((), transfer.upload, target, source, nbytes, _STREAM)
            case ir.TakeCell(variables):
                self._call(variables, readback.take_cell, device, _STREAM)
            case ir.RecordEvent(variables):
                self._call(variables, driver.record_event, device.ordinal, _STREAM, unpacks=False)
            case ir.WaitForReport(variables, cell):
                self._call(variables, readback.Cell.wait_for_report, cell, _STREAM, unpacks=False)
            case ir.WaitForFlag(variables, cell, event):
                wait = readback.Cell.wait_for_flag
                self._call(variables, wait, cell, device.ordinal, event, unpacks=False)
            case ir.RefuseCapture(reason):
                self._call((), transfer.refuse_capture, _STREAM, reason)
            case ir.HoldForGraph(array):
                self._call((), "allocator.hold_for_graph", array, _STREAM)
            case ir.Compute(variables, function, arguments, unpacks):
                self._call(variables, function, *arguments, unpacks=unpacks)
            case ir.Release(unneeded):
                self._lines.append(_cleared(unneeded))

    def _launch(self, launch: ir.Launch) -> None:
        with IMPORTS:  # a program without launches needs no Triton
            from maskops._cuda import launcher

        varying = [*dict.fromkeys(p for p in launch.parameters if type(p) is Polynomial)]
        places = [varying.index(p) if type(p) is Polynomial else None for p in launch.parameters]
        bound = launcher.bind(launch.variant, self._program.device, launch.parameters, places)
        self._call((), bound, launch.grid, _STREAM, *varying)

    def _call(self, variables: Any, function: Any, *arguments: Any, unpacks: bool = True) -> None:
        """Write a call of a function, or of the source text that names one."""
        name = function if type(function) is str else self._constant(function)
        call = f"{name}({', '.join(map(self._operand, arguments))})"
        target = f"[{_variables(variables)}]" if unpacks else _variables(variables)
        self._lines.append(f"{target} = {call}" if variables else call)
        self._added += variables

    def _operand(self, operand: Any) -> str:
        if type(operand) is Polynomial:
            return self._polynomial(operand)
        if type(operand) is tuple:
            return f"({''.join(self._operand(item) + ', ' for item in operand).rstrip()})"
        if type(operand) is list:
            return f"[{', '.join(map(self._operand, operand))}]"
        if type(operand) is dict:
            pairs = (f"{self._constant(k)}: {self._operand(v)}" for k, v in operand.items())
            return f"{{{', '.join(pairs)}}}"
        return self._constant(operand)

    def _constant(self, value: Any) -> str:
        if value is None or (type(value) is int and value.bit_length() <= 64):
            return repr(value)
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def _comparison(self, left: Polynomial, relation: str, right: Any) -> str:
        """Write a comparison with negative terms on the right, which spares a subtraction."""
        negative = {monomial: -factor for monomial, factor in left.terms if factor < 0}
        if not negative:
            return f"{self._polynomial(left)} {relation} {self._constant(right)}"
        sides = add(dict(left.terms), negative), add(negative, constant(right))
        return f" {relation} ".join(self._sum(Polynomial.of(side)) for side in sides)

    def _polynomial(self, polynomial: Polynomial) -> str:
        """Write a polynomial once, and return its name or number."""
        if polynomial not in self._names:
            if not (text := self._sum(polynomial)).isalnum():
                text = self._temporary(text)
            self._names[polynomial] = text
        return self._names[polynomial]

    def _sum(self, polynomial: Polynomial) -> str:
        terms = []
        for monomial, factor in sorted(polynomial.terms, key=lambda term: term[1] < 0):
            factors = [self._constant(factor)] * (factor != 1 or not monomial)
            if monomial:  # the same product is often needed again
                product = Polynomial.of({monomial: 1})
                if product not in self._names:
                    self._names[product] = self._product(monomial)
                factors.append(self._names[product])
            terms.append("*".join(factors))
        return " + ".join(terms).replace("+ -1*", "- ").replace("+ -", "- ") or "0"

    def _product(self, monomial: Monomial) -> str:
        text = "*".join(map(self._variable, monomial))
        return text if len(monomial) == 1 else self._temporary(text)

    def _temporary(self, text: str) -> str:
        self._lines.append(f"t{len(self._lines)} = {text}")
        return f"t{len(self._lines) - 1}"

    def _variable(self, variable: int) -> str:
        if define := self._unwritten.pop(variable, None):
            left, right = self._polynomial(define.left), self._polynomial(define.right)
            text = _ARITHMETIC[define.operator].format(left, right)
            if define.operator in _BY_POWER and right.isdigit() and int(right).bit_count() == 1:
                text = _BY_POWER[define.operator].format(
                    left, int(right).bit_length() - 1, int(right) - 1
                )
            self._lines.append(f"v{variable} = {text}")
        return "stream" if variable == ir.STREAM else f"v{variable}"


class _Listing(_Writer):
    """Shows the constants in place. This text is never run."""

    def _launch(self, launch: ir.Launch) -> None:
        self._call((), f"{launch.variant.name}[{self._operand(launch.grid)}]", *launch.parameters)

    def _constant(self, value: Any) -> str:
        return getattr(value, "__name__", repr(value) if type(value) is str else str(value))


def _cleared(numbers: Any) -> str:
    return " = ".join([*(f"v{number}" for number in numbers), "None"])


def _variables(numbers: Any) -> str:
    return ", ".join(f"v{number}" for number in numbers)
