"""Record a program, while the planners run on one example of its calls."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from maskops._core.dtypes import DType
from maskops._core.shapes import Shape, dense_strides
from maskops._core.trees import map_tree
from maskops._core.view import ALIGNMENT, Device, View
from maskops._cuda.variant import Variant
from maskops._program.program import STREAM, Allocate, Call, Launch, Program, Release, Scratch
from maskops._symbolic.integers import Symbol
from maskops._symbolic.polynomials import Polynomial, is_constant
from maskops._symbolic.scope import Require, Scope
from maskops._symbolic.values import Value, example_of

_NEVER = Require(Polynomial(()), "!=", 0)


class Trace:
    """Nothing is allocated or launched. The same examples always give the same program."""

    stream: Any = Value(STREAM, None)

    def __init__(self, device: Device, values: Sequence[Any], inputs: int) -> None:
        """`values` holds the inputs, then the results of any instructions that have run."""
        self.device, self._scope = device, Scope()
        self._instructions = self._scope.instructions
        self._known = list(reversed(values))
        self._first_guess: int | None = None
        self._returned: list[int] = []  # by calls, and no integers
        self.inputs = [self._new(None) for _ in range(inputs)]

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        extents, strides = _operand((shape, dense_strides(shape, order)))
        array, address = self._new_memory()
        self._instructions.append(
            Allocate(_numbers(array, address), extents, strides, dtype, order)
        )
        view = View.dense(address, shape, dtype, self.device, order)
        view.owner = array
        return view

    def scratch(self, nbytes: int) -> int:
        size, (owner, address) = _operand(nbytes), self._new_memory()
        self._instructions.append(Scratch(_numbers(owner, address), size))
        return address

    def temporary(self, shape: Shape, dtype: DType) -> View:
        address = self.scratch(math.prod(shape) * dtype.itemsize)
        return View.dense(address, shape, dtype, self.device)

    def launch(self, variant: Variant, grid: int, parameters: Sequence[int]) -> None:
        self._instructions.append(Launch(variant, _operand(grid), _operand(tuple(parameters))))

    def call(self, function: Callable[..., Any], *arguments: Any, like: Any = ()) -> Any:
        """Run a function in the program alone. `like` is an example of its result."""
        unpacks = type(like) is tuple
        results = [self._new(example) for example in (like if unpacks else [like])]
        self._instructions.append(Call(_numbers(*results), function, _operand(arguments), unpacks))
        self._returned += [result.variable for result in results if type(result) is Value]
        return results if unpacks else results[0]

    @contextmanager
    def releasing(self, outs: Sequence[View]) -> Iterator[None]:
        """At the end, free all that the calls within return, but for the owners of `outs`."""
        first = len(self._returned)
        yield
        kept = [out.owner.variable for out in outs if type(out.owner) is Value]
        within = self._returned[first:]
        self._returned[first:] = [variable for variable in within if variable in kept]
        self._instructions.append(Release(tuple(v for v in within if v not in kept)))

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`call` for a pure function. A tuple that it returns must always have one length."""
        example = function(*map_tree(example_of, arguments))
        if isinstance(example, int) and not _varies(arguments):  # an array would need an owner
            return example
        return self.call(function, *arguments, like=example)

    def wait(self, function: Callable[..., int], *arguments: Any, guess: int) -> int:
        """`call` for a number from the data. Until a run has had it, the trace follows `guess`."""
        if not self._known and self._first_guess is None:
            self._first_guess = len(self._instructions)
        number: int = self.call(function, *arguments, like=guess)
        return number

    def check(self, function: Callable[..., int], *arguments: Any) -> int:
        """`wait` for a number that is zero, unless the call must fail."""
        return self.wait(function, *arguments, guess=0)

    def specialize(self, value: Any) -> Any:
        if type(value) is not Value:
            return value
        self._instructions.append(Require(_operand(value), "==", value.example))
        return value.example

    def setting(self, read: Callable[[], Any]) -> Any:
        """What `read` gives now. The program reads it again at each call, and is tied to it."""
        return self.specialize(self.call(read, like=read()))

    def finish(self, results: Sequence[Any]) -> Program:
        return Program(
            self.device, len(self.inputs), tuple(self._instructions), _operand(tuple(results))
        )

    def finish_at_guess(self) -> Program | None:
        """After a refusal, which a guess may have caused: the part that finds the real number."""
        if self._first_guess is None:
            return None
        self._instructions[self._first_guess + 1 :] = [_NEVER]
        return self.finish([])

    def _new(self, example: Any) -> Any:
        example = self._known.pop() if self._known else example
        variable = self._scope.new_variable()
        if type(example) is int:
            return Symbol(self._scope, {(variable,): 1}, example)
        return Value(variable, example)

    def _new_memory(self) -> tuple[Any, int]:
        owner, address = self._new(None), self._new(len(self._instructions) << 48)  # like no other
        self._scope.facts.learn_multiple(_numbers(address)[0], ALIGNMENT)
        return owner, address


def _numbers(*fresh: Any) -> tuple[int, ...]:
    return tuple(item.variable if type(item) is Value else min(item.terms)[0] for item in fresh)


def _varies(arguments: Any) -> bool:
    kinds: set[type] = set()
    map_tree(lambda leaf: kinds.add(type(leaf)), arguments)
    return Symbol in kinds or Value in kinds


def _operand(value: Any) -> Any:
    return map_tree(_leaf_operand, value)


def _leaf_operand(value: Any) -> Any:
    if type(value) is Symbol:
        terms = value.terms
        return value.example if is_constant(terms) else Polynomial.of(terms)
    return Polynomial.of({(value.variable,): 1}) if type(value) is Value else value
