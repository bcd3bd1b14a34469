"""State formulas as an expression, for a kernel to evaluate. See `_kernels.expressions`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from maskops._core.dtypes import BOOL, COMPLEX, DType
from maskops._core.shapes import merge_axes, span
from maskops._core.trees import map_tree
from maskops._core.view import ALIGNMENT, View
from maskops._kernels import expressions as kernels
from maskops._plan import tuning
from maskops._plan.formats import format_of, stored_size
from maskops._plan.launch import Constant, Number, extents, needs_wide_offsets, pointer, word_type
from maskops._program.lazy import Check, Formula, formula_in_order, formula_under, key_of
from maskops._symbolic.integers import Symbol, are_known_equal


class _Step(NamedTuple):
    operator: str
    registers: Sequence[int]
    dtype: DType
    source: DType | None = None  # of the operands, if the operator reads them as numbers
    view: View | None = None  # of a number or a load
    indexed: Sequence[tuple[int, int]] = ()
    given: Any = ()  # the argument of any other step


class Expression:
    """The steps that give some views' items, each in its own row-major order."""

    def __init__(self, views: Sequence[View], *, is_read_whole: bool) -> None:
        """`is_read_whole`: a launch will evaluate every item, and so can check the gathers."""
        self._visited = views[0].size if is_read_whole else 0
        self._steps: list[_Step] = []
        self._registers: dict[tuple[Hashable, int], int] = {}  # by what they hold, and its guard
        self._failures: list[int] = []  # registers
        self._flag: int | None = None
        self._results = [self._read(view, 0) for view in views]
        if self._flag is not None:  # last, since no load may move up past a store
            self._steps.append(
                _Step("flag", self._failures, BOOL, given=pointer(self._flag, "i64"))
            )
        self._dtypes = [view.dtype for view in views]

    @property
    def is_wide(self) -> bool:
        """Whether any offset needs 64 bits."""
        reaches: list[int] = []
        for load in self._steps:
            if (view := load.view) and not view.immediate:
                picked = sum(size * (abs(step) or 1) for size, step in load.indexed)
                reaches += view.size, span(view.shape, view.item_strides) + picked
        return needs_wide_offsets(*reaches)

    @property
    def vector(self) -> int:
        """How many items of the widest contiguous array fill a vector."""
        loads = (step.view for step in self._steps if step.view and not step.view.immediate)
        dtypes = [view.dtype for view in loads if 1 in view.item_strides[-1:]]
        return ALIGNMENT // max(dtype.itemsize for dtype in (*dtypes, *self._dtypes))

    def items_per_thread(self, nbytes: int) -> int:
        """Choose each thread's share, so that it loads about `nbytes` and its code is short."""
        each = max(sum(dtype.itemsize for dtype in self._loaded()), self._dtypes[0].itemsize)
        most = min(nbytes // each, tuning.UNROLLED_STEPS // len(self._steps), tuning.MOST_UNROLLED)
        return max(1 << max(most.bit_length() - 1, 0), self.vector)

    def argument(
        self, wide: bool, vector: int, *, start: Any = None, is_in_order: bool = True
    ) -> kernels.Expression:
        """State it. `is_in_order`: the kernel's positions come in aligned runs of `vector`."""
        steps = tuple(self._stated(step, wide, vector, is_in_order) for step in self._steps)
        results, runs = tuple(map(Constant, self._results)), vector if is_in_order else 1
        start = Constant(0) if start is None else start
        return kernels.Expression(steps, results, start, Constant(runs), False)

    def _loaded(self) -> list[DType]:
        loads = (step for step in self._steps if step.operator == "load")
        return [
            step.dtype for step in loads if step.indexed or (step.view and any(step.view.strides))
        ]

    def _read(self, view: View, guard: int) -> int:
        formula = formula_in_order(view)
        key = formula or key_of(view)
        if register := self._registers.get((key, 0)) or self._registers.get((key, guard)):
            return register
        if view.immediate:
            step, guard = _Step("number", (), view.dtype, view=view), 0
        elif formula:
            step = self._step_of(formula, guard)
        else:
            step = _Step("load", [guard], view.dtype, view=view)
        return self._add(key, guard, step)

    def _step_of(self, formula: Formula, guard: int) -> _Step:
        operator, inputs, dtype = formula.operator, formula.inputs, formula.out.dtype
        if operator == "position" and formula.out.size == 1:  # which may be broadcast
            return _Step("number", (), dtype, view=View.of_bits(0, dtype))
        if operator == "load":
            self._make_checks(formula)
            indices = (self._read(view, guard) for view in inputs[1 : 1 + len(formula.indexed)])
            return _Step("load", [guard, *indices], dtype, None, inputs[0], formula.indexed)
        if operator == "under":
            mask = self._read(inputs[0], guard)
            narrower = self._registers.get((mask, guard))
            narrower = narrower or self._add(mask, guard, _Step("guard", [guard, mask], BOOL))
            sides = self._read(inputs[1], narrower), self._read(inputs[2], guard)
            return _Step("where", [mask, *sides], dtype)
        registers = [self._read(view, guard) for view in inputs]
        if operator == "copy":
            return _Step("copy", registers, dtype)
        return _Step(operator, registers, dtype, None if operator in _MOVES else inputs[0].dtype)

    def _make_checks(self, gather: Formula) -> None:
        """Take on any check that is due, if the kernel visits all of the gather's positions."""
        for check in gather.checks:
            if type(check) is Check and check.flag is not None and self._visited == gather.out.size:
                self._flag, check.flag = check.flag, None
                operands = [self._read(view, 0) for view in gather.inputs[1:]]
                masks = operands[len(gather.indexed) :]
                for index, (size, _) in zip(operands, gather.indexed, strict=False):
                    self._steps.append(_Step("outside", [0, index, *masks], BOOL, given=size))
                    self._failures.append(len(self._steps))

    def _add(self, key: Hashable, guard: int, step: _Step) -> int:
        if step.operator == "copy":
            self._registers[key, guard] = step.registers[0]
        else:
            self._steps.append(step)
            self._registers[key, guard] = len(self._steps)
        return self._registers[key, guard]

    def _stated(self, step: _Step, wide: bool, vector: int, is_in_order: bool) -> kernels.Step:
        given = step.given
        if step.view and step.view.immediate:
            given = Number(step.view.address, word_type(step.dtype.itemsize))
        elif step.view:
            given = walk(step.view, wide, vector, is_in_order, step.indexed)
        formats = map(format_of, (step.source, step.dtype)) if step.source else ((), ())
        registers, width = tuple(map(Constant, step.registers)), 8 * step.dtype.itemsize
        return kernels.Step(
            Constant(kernels.OPERATORS.index(step.operator)),
            registers,
            given,
            *formats,
            Constant(width),
        )  # type: ignore[call-arg]


_MOVES = ("where", "position")


def walk(
    view: View,
    wide: bool,
    vector: int,
    is_in_order: bool = True,
    indexed: Sequence[tuple[int, int]] = (),
) -> kernels.Walk:
    """State an array that an expression loads, or that its result goes to."""
    itemsize, strides = view.dtype.itemsize, view.item_strides
    shape, axes = merge_axes(view.shape, [strides])
    steps = [strides[axis] for axis in axes] if any(strides[axis] for axis in axes) else []
    in_runs = vector > 1 and bool(steps) and (len(steps) == 1 or shape[-1] % vector == 0)
    are_adjacent = (
        in_runs
        and steps[-1] == 1
        and all(step % vector == 0 for step in (*steps[:-1], *(step for _, step in indexed)))
        and view.address % (alignment := min(vector * itemsize, ALIGNMENT)) == 0
    )
    multiple = vector if are_adjacent else 1
    return kernels.Walk(
        pointer(view.address, word_type(itemsize), alignment if are_adjacent else 1),
        extents(shape, wide) if steps else (),
        tuple(Constant(int(step)) if step in (0, 1) else step for step in steps),
        tuple((size, Number(step, multiple=multiple)) for size, step in indexed),
        Constant(multiple if is_in_order else 1),
        Constant(vector if in_runs and is_in_order and steps[-1] == 0 else 1),
    )


def base_of(
    view: View, item_type: str, wide: bool, vector: int = 1, *, is_read_whole: bool = False
) -> Number | kernels.Expression:
    """State where a kernel's `fetch` finds a view's items. Any `vector` of them is aligned."""
    # Lowerings take complex items apart, and an expression gives them whole.
    if (formula := formula_under(view)) and formula.out.dtype not in COMPLEX:
        whole = formula.out.with_axes(formula.out.shape, formula.out.strides)
        whole.owner = view.owner
        is_read_whole = is_read_whole and _has_every_item(view, formula)
        expression = Expression([whole], is_read_whole=is_read_whole)
        first = (view.address - whole.address) // whole.dtype.itemsize
        # A small view of a huge formula needs wider offsets than the rest of the kernel.
        widens = not wide and (expression.is_wide or needs_wide_offsets(whole.size))
        start = (
            Number(first, multiple=vector) if widens or type(first) is not int or first else None
        )
        stated = expression.argument(wide or widens, vector, start=start, is_in_order=False)
        stated = stated._replace(UNSIGNED=item_type[0] == "u")
        return map_tree(_widened, stated) if widens else stated
    return pointer(view.address, item_type, vector * stored_size(view) if vector > 1 else 1)


def _has_every_item(view: View, formula: Formula) -> bool:
    items = view.without_repeats()
    is_dense = formula_in_order(items.permuted(items.order)) is not None
    return is_dense and are_known_equal(items.size, formula.out.size)


def _widened(argument: Any) -> Any:
    if type(argument) in (int, Symbol):
        argument = Number(argument)
    if type(argument) is not Number:
        return argument
    return replace(
        argument, type={"index": "i64", "uindex": "u64"}.get(argument.type, argument.type)
    )
