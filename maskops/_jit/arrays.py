"""The arrays of a jitted function."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

from maskops._core.errors import type_name
from maskops._core.view import View
from maskops._dispatch.registry import framework_of
from maskops._jit.graph import Graph
from maskops._jit.numbers import Number
from maskops._jit.spellings import BINARY, COMPARISONS, FUNCTIONS, UNARY, canonical
from maskops._jit.tracers import (
    Tracer,
    is_number,
    refuse,
    spelled,
    unlisted,
)
from maskops._ops.inputs import ArrayType


class UnknownAttributeError(AttributeError, TypeError):
    """`hasattr` sees the first of these, and the user the second."""


class Traced(Tracer):
    """An array in a function that `maskops.jit` is tracing.

    With a `mask` it is a selection that is still put off: the rows of `rows` under the hits.
    """

    __slots__ = ("is_weak", "mask", "masks_joined", "rows")
    __hash__ = object.__hash__

    def __init__(
        self, graph: Graph, rows: View, like: "Traced | None" = None, is_weak: bool = False
    ) -> None:
        """The array is selected as `like` is."""
        self.graph, self.rows, self.is_weak = graph, rows, is_weak
        self.mask: View | None = like.mask if like is not None else None
        self.masks_joined: bool = like is not None and like.masks_joined  # `mask` is of two

    @property
    def items(self) -> View:
        """The items. For a selection, the host must wait for their number."""
        if self.mask is not None:
            self.rows, self.mask = self.graph.select(self.rows, self.mask), None
        return self.rows

    @property
    def array_type(self) -> ArrayType:
        return self.graph.subject.type._replace(dtype=self.rows.dtype, is_weak=self.is_weak)

    @property
    def shape(self) -> tuple[Number, ...]:
        lengths = [Number(self.graph, length) for length in self.rows.shape]
        if (mask := self.mask) is not None:
            graph = self.graph
            lengths[0] = Number(graph, 0, lambda: graph.count(mask)())
        return tuple(lengths)

    @property
    def ndim(self) -> int:
        return len(self.rows.shape)

    @property
    def dtype(self) -> Any:
        return self.graph.dialect.own_dtype(self.rows.dtype)

    @property
    def device(self) -> Any:
        return self.graph.dialect.own_device(self.array_type)

    @property
    def size(self) -> Any:
        if not self.graph.dialect.is_torch:
            return self.numel()
        return lambda dim=None: self.shape if dim is None else self.shape[dim]

    @property
    def T(self) -> Any:
        return spelled("T", None, [self], {})

    def numel(self) -> Number:
        total: Any = Number(self.graph, 1)
        for length in self.shape:
            total *= length
        return total  # type: ignore[no-any-return]

    def dim(self) -> int:
        return self.ndim

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d array has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return spelled("getitem", None, [self, key], {})

    def __getattr__(self, name: str) -> Any:
        if name in ("item", "tolist", "get", "cpu", "numpy"):
            return self._refuse_to_show
        if name.startswith("_") or canonical(name) not in FUNCTIONS:
            raise UnknownAttributeError(f"maskops.jit: {unlisted(f'.{name}')}")
        if name == "where":
            return lambda condition, other: spelled(name, _where, [condition, self, other], {})
        return lambda *given, **options: spelled(
            name, partial(_method, name), [self, *given], options
        )

    def __repr__(self) -> str:
        return f"an array of dtype {self.rows.dtype} and rank {self.ndim}, traced by maskops.jit"

    def __setitem__(self, key: Any, values: Any) -> NoReturn:
        refuse("an array cannot be assigned into; write x = maskops.at(x)[key].set(values)")

    def __bool__(self) -> NoReturn:
        refuse("Python cannot branch on an array's values; use where, or branch outside")

    def _refuse_to_show(self, *_: Any, **__: Any) -> NoReturn:
        refuse("an array's values are not known while it is traced; return it, and look outside")

    def _refuse_to_leave(self, *_: Any, **__: Any) -> NoReturn:
        refuse(
            "this function needs a real array; use NumPy's function or the method of the same "
            "name if docs/jit.md lists it, or call it outside the function"
        )

    def __matmul__(self, other: Any) -> NoReturn:
        refuse(unlisted("@"))

    __rmatmul__ = __matmul__
    __int__ = __float__ = __complex__ = __index__ = __round__ = __contains__ = _refuse_to_show
    __array__ = __dlpack__ = __cupy_get_ndarray__ = __jax_array__ = _refuse_to_leave


def _method(name: str, x: Any, *arguments: Any, **options: Any) -> Any:
    return getattr(x, name)(*arguments, **options)


def _where(condition: Any, x: Any, other: Any) -> Any:
    return x.where(condition, other)


def _operator(name: str, hook: str, step: int = 1) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if any(isinstance(operand, list | tuple) for operand in operands):
            refuse("a list is no array; pass it to the function as one")
        if all(is_number(operand) or framework_of(operand) for operand in operands):
            return spelled(name, getattr(operator, f"__{hook}__"), operands[::step], {})
        if hook in ("eq", "ne") and not operands[0].graph.dialect.is_torch:  # torch gives a bool
            refuse(f"an array cannot be compared with a {type_name(operands[1])}; use is or is not")
        return NotImplemented

    return method


def _in_place(symbol: str) -> Callable[..., Any]:
    return lambda *_: refuse(f"{symbol}= would write into an array; write x = x {symbol} y")


for _hook, (_name, _symbol) in BINARY.items():
    setattr(Traced, f"__{_hook}__", _operator(_name, _hook))
    setattr(Traced, f"__r{_hook}__", _operator(_name, _hook, -1))
    setattr(Traced, f"__i{_hook}__", _in_place(_symbol))
for _hook, _name in (UNARY | COMPARISONS).items():
    setattr(Traced, f"__{_hook}__", _operator(_name, _hook))
