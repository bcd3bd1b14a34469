"""A trace that promises memory, allocates it when a launch needs it, and frees it early."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from maskops._core.trees import leaves_in
from maskops._core.view import Device, View
from maskops._cuda.variant import Variant
from maskops._jit.checks import Checks
from maskops._jit.jobs import lower
from maskops._jit.origins import Origin, call_from
from maskops._primitives.base import ArraySpec
from maskops._program.lazy import Lazy, Memory
from maskops._program.trace import Trace, Wait, variable_of
from maskops._symbolic.integers import Symbol
from maskops._symbolic.values import Value


class LazyTrace(Trace):
    """Python's reference counts tell what is live: memory is needed while its `Memory` exists."""

    def __init__(self, device: Device, known: Mapping[int, Any], inputs: int) -> None:
        super().__init__(device, known, inputs)
        self.origin: Origin | None = None  # of what is being recorded
        self.knows_results = False  # until then, any array may turn out to be one
        self.has_failed = False  # on a run-time value, which no condition tells from others
        self._promised = weakref.WeakValueDictionary[int, Memory]()  # by the address's variable
        self._due_checks: Checks | None = None
        self._holder: Memory | None = None
        self._held: dict[int, weakref.ref[Memory] | None] = {}  # by the owner's variable

    def promise(self, spec: ArraySpec, *, temporary: bool = False) -> View:
        """Give a dense array an address, but no memory yet."""
        array, address = self._new_memory()
        whole = View.dense(address, spec.shape, spec.dtype, self.device, spec.order)
        memory = Memory(whole, spec.order, array, is_allocated=False, is_array=not temporary)
        self._promised[variable_of(address)] = memory
        return replace(whole, owner=Lazy(memory))

    def keep_promise(self, memory: Memory) -> None:
        """Allocate an array, and store its formula if it has one."""
        if not memory.is_allocated:
            assert memory.whole is not None
            memory.is_allocated = True
            memory.is_array &= memory.is_result or not self.knows_results
            if memory.is_array:
                self._allocate_array(memory.array, memory.whole, memory.order)
            else:
                self._allocate_scratch(memory.array, memory.whole.address, memory.whole.nbytes)
            self._held[variable_of(memory.array)] = weakref.ref(memory)
        if memory.formula and (formula := memory.formula()) and not formula.is_done:
            lower(self, [formula])

    def launch(self, variant: Variant, grid: int, parameters: Sequence[int]) -> None:
        self._keep_promises(parameters)
        super().launch(variant, grid, parameters)

    def call(self, function: Callable[..., Any], *arguments: Any, like: Any = ()) -> Any:
        self._keep_promises(leaves_in(arguments))
        if self.origin is None:
            return super().call(function, *arguments, like=like)
        return super().call(call_from, self.origin, function, *arguments, like=like)

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return super().compute(function, *arguments)
        except Exception:
            self.has_failed |= any(type(leaf) in (Symbol, Value) for leaf in leaves_in(arguments))
            raise

    def hold_for_graph(self, result: View) -> None:
        if (memory := result.owner.memory).is_array:  # scratch is held anyway
            super().hold_for_graph(replace(result, owner=memory.array))

    def defer(self, wait: Wait, look: Callable[[int], None]) -> None:
        super().defer(wait, partial(self._look_from, self.origin, look))

    @property
    def due_checks(self) -> Checks:
        self._due_checks = self._due_checks or Checks(self)
        return self._due_checks

    def launch_checks(self) -> None:
        """Make the checks that are still due, since the host is about to wait."""
        checks, self._due_checks = self._due_checks, None
        if checks:
            checks.close()

    def settle(self) -> None:
        self.launch_checks()
        super().settle()

    def once(self, derive: Callable[..., Any], view: View, *arguments: Any, tag: Any = None) -> Any:
        """Keep what is derived from an array, and its scratch, for as long as the array."""
        if type(view.owner) is not Lazy:
            return super().once(derive, view, *arguments, tag=tag)
        memory = view.owner.memory
        for work, known, result in memory.derived:
            if work == (derive, tag) and known.is_same(view):
                return result
        with self.held_by(memory):
            result = derive(self, view, *arguments)
        memory.derived.append(((derive, tag), replace(view, owner=None), result))
        return result

    def scratch(self, nbytes: int) -> int:
        """Allocate memory that lasts until the next `release`, unless it is `held_by` an array."""
        owner, address = self._new_memory()
        self._allocate_scratch(owner, address, nbytes)
        self._held[variable_of(owner)] = weakref.ref(self._holder) if self._holder else None
        return address

    @contextmanager
    def held_by(self, memory: Memory) -> Iterator[None]:
        outer, self._holder = self._holder, memory
        try:
            yield
        finally:
            self._holder = outer

    def release(self) -> None:
        """Free all that is no longer needed."""
        self._derived.clear()
        dead = [variable for variable, holder in self._held.items() if not (holder and holder())]
        for variable in dead:
            del self._held[variable]
        self._release(dead)

    def close(self) -> None:
        """Let go of the call's arrays, whatever still refers to the trace."""
        self._known, self.inputs, self._checks, self._due_checks = {}, [], [], None

    def _keep_promises(self, values: Sequence[Any]) -> None:
        monomials = (m for value in values if type(value) is Symbol for m in value.terms)
        for variable in [variable for monomial in monomials for variable in monomial]:
            if memory := self._promised.get(variable):
                self.keep_promise(memory)

    def _look_from(self, origin: Any, look: Callable[[int], None], answer: int) -> None:
        outer, self.origin = self.origin, origin
        call_from(origin, look, answer)
        self.origin = outer
