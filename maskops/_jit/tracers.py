"""What a jitted function gets in place of its arrays and numbers."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from maskops._core.errors import RefusalError, type_name
from maskops._core.scalars import PYTHON_SCALARS
from maskops._core.trees import leaves_in, split_operands
from maskops._core.view import View
from maskops._dispatch.registry import framework_of
from maskops._jit.graph import Graph
from maskops._jit.spellings import BINARY, COMPARISONS, FUNCTIONS, UNARY, canonical, is_offered
from maskops._ops.inputs import ArrayType
from maskops._symbolic.integers import Symbol
from maskops._symbolic.values import Value, example_of

SCALARS = (*PYTHON_SCALARS, np.number, np.bool_)


class Undecided(BaseException):
    """Python has looked at a number while a count was still a guess. The program must run first."""


class UnknownAttributeError(AttributeError, TypeError):
    """`hasattr` sees the first of these, and the user the second."""


def refuse(message: str) -> NoReturn:
    raise TypeError(f"maskops.jit: {message}")


def _unlisted(name: str) -> str:
    return f"{name} cannot be traced; call it outside the function, or see docs/jit.md for others"


class Tracer:
    """The hooks through which NumPy's, CuPy's and torch's functions reach a trace."""

    __slots__ = ("graph",)
    __array_priority__ = 1000
    graph: Graph

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        if method != "__call__" or not is_offered(ufunc, "numpy"):
            refuse(_unlisted(f"{ufunc.__name__}.{method}".removesuffix(".__call__")))
        if not options and all(map(is_number, arguments)):
            return Number.of(ufunc, *arguments)
        return spelled(ufunc.__name__, self.graph.dialect.own_function(ufunc), arguments, options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if not is_offered(function, "numpy"):
            refuse(_unlisted(f"{function.__module__}.{function.__name__}"))
        own = self.graph.dialect.own_function(function)
        return spelled(function.__name__, own, arguments, options, self.graph)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *given: Any, **options: Any) -> Any:
        if type(kernel).__name__ != "ufunc" or not kernel.name.startswith("cupy_"):
            refuse(_unlisted(f"the kernel {kernel.name}"))
        return spelled(kernel.name.removeprefix("cupy_"), kernel, given, options)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, given: Any = (), options: Any = None) -> Any:
        refuse_other_arrays((given, options))
        if not is_offered(function, "torch") or function.__name__ == "equal":  # which reduces
            refuse(_unlisted(f"torch's {function.__name__}"))
        return spelled(function.__name__, function, given, options or {})


class Number(Tracer):
    """A scalar that is known at run time: an argument, a length, or arithmetic on those."""

    __slots__ = ("_read", "_value")

    def __init__(self, graph: Graph, value: Any, read: Callable[[], int] | None = None) -> None:
        """With `read`, the number is a count that nothing has needed so far."""
        self.graph, self._value, self._read = graph, value, read

    @property
    def value(self) -> Any:
        """The symbol or the value that the program has for it."""
        if self._read:
            self._value, self._read = self._read(), None
        return self._value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Its type at run time, so that `isinstance` gives what it would without `jit`."""
        return type(example_of(self._value))

    @staticmethod
    def of(function: Callable[..., Any], *operands: Any) -> Any:
        """Apply a function of scalars when the program runs."""
        graph = begin(function.__name__, operands)
        values = [*map(value_of, operands)]
        if function in _SYMBOLIC and all(type(value) in (int, Symbol) for value in values):
            return Number(graph, function(*values))
        result = graph.trace.compute(function, *values)
        if function is operator.pow:  # whose type depends on the values
            graph.trace.specialize(graph.trace.compute(type, result))
        if isinstance(example_of(result), bool | np.bool_):
            _require_known(graph)
            return graph.trace.specialize(result)
        if function is divmod:
            return tuple(Number(graph, part) for part in result)
        return Number(graph, result)

    def tied(self) -> Any:
        """Give this call's value, and tie the trace to it."""
        graph, value = begin("a number", [self]), self.value
        if type(value) in (Symbol, Value):
            _require_known(graph)
            graph.on_tie(graph.trace.origin, repr(value))
            if type(value) is Symbol:
                return int(value)
            graph.trace.specialize(graph.trace.compute(repr, value))  # which tells -0.0 from 0.0
        return example_of(value)

    def _compare(self, relation: Any, other: Any) -> Any:
        if not is_number(other):
            return NotImplemented
        graph, values = begin("a comparison", [self]), (self.value, value_of(other))
        if not all(type(value) in (int, Symbol) for value in values):
            return Number.of(relation, self, other)
        _require_known(graph)
        return relation(*values)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(self.tied())

    def __int__(self) -> int:
        return int(self.tied())

    def __float__(self) -> float:
        return float(self.tied())

    def __hash__(self) -> int:
        return hash(self.tied())

    def __format__(self, form: str) -> str:
        return format(self.tied(), form)

    def __repr__(self) -> str:
        return repr(self.tied()) if self.graph.is_open else "a number traced by maskops.jit"

    def __str__(self) -> str:
        return str(self.tied())

    def __round__(self, *digits: Any) -> Any:
        return Number.of(round, self, *digits)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__} has no attribute {name!r}")
        return getattr(self.tied(), name)

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        return np.asarray(self.tied(), *arguments, **options)


_SYMBOLIC = (operator.add, operator.sub, operator.mul, operator.neg)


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
    def view(self) -> View:
        """The items. For a selection, the host must wait for their number."""
        if self.mask is not None:
            self.rows, self.mask = self.graph.select(self.rows, self.mask), None
        return self.rows

    @property
    def type(self) -> ArrayType:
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
        return self.graph.dialect.own_device(self.type)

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
            raise UnknownAttributeError(f"maskops.jit: {_unlisted(f'.{name}')}")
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

    __int__ = __float__ = __complex__ = __index__ = __contains__ = _refuse_to_show
    __array__ = __dlpack__ = __cupy_get_ndarray__ = __jax_array__ = _refuse_to_leave


def _method(name: str, x: Any, *arguments: Any, **options: Any) -> Any:
    return getattr(x, name)(*arguments, **options)


def _where(condition: Any, x: Any, other: Any) -> Any:
    return x.where(condition, other)


def is_number(value: Any) -> bool:
    return type(value) is Number or isinstance(value, SCALARS)


def value_of(number: Any) -> Any:
    return number.value if type(number) is Number else number


def begin(operation: str, operands: Any, graph: Graph | None = None) -> Graph:
    """Find the trace that some operands belong to, and note an operation in it."""
    leaves = leaves_in(operands, split_operands)
    graphs = {leaf.graph for leaf in leaves if issubclass(type(leaf), Tracer)}
    graph, *others = graphs | {graph} if graph else graphs
    if others or not graph.is_open:
        refuse("a traced value was kept beyond its call; return it from the function instead")
    graph.begin(operation)
    return graph


def refuse_other_arrays(operands: Any) -> None:
    for leaf in leaves_in(operands, split_operands):
        if not (issubclass(type(leaf), Tracer | type | np.dtype) or is_number(leaf)) and framework_of(leaf):
            refuse(
                f"a {type_name(leaf)} that is no argument of the function would go stale; pass it "
                "as one, or make it with zeros_like, full_like, new_zeros or arange(like=)"
            )


def spelled(name: str, function: Any, given: Any, options: Any, graph: Graph | None = None) -> Any:
    """Trace a framework's function, method or operator. `function` is asked for dtypes."""
    if canonical(name) not in FUNCTIONS:
        refuse(_unlisted(name))
    refuse_other_arrays((given, options))
    try:
        graph = begin("jit", (given, options), graph)
        return FUNCTIONS[canonical(name)](graph, name, function, given, options)
    except RefusalError as refusal:
        raise refusal.for_function("jit") from None


def _require_known(graph: Graph) -> None:
    if graph.trace.has_guessed:
        raise Undecided


def _define_operators() -> None:
    def of_arrays(name: str, function: Any, step: int = 1) -> Any:
        def method(*operands: Any) -> Any:
            if all(type(one) is Traced or is_number(one) or framework_of(one) for one in operands):
                return spelled(name, function, operands[::step], {})
            if isinstance(operands[1], list | tuple):
                refuse("a list is no array; pass it to the function as one")
            return NotImplemented

        return method

    def of_numbers(function: Any, step: int = 1) -> Any:
        return lambda *operands: (
            Number.of(function, *operands[::step])
            if all(map(is_number, operands))
            else NotImplemented
        )

    def in_place(symbol: str) -> Any:
        return lambda *_: refuse(f"{symbol}= would write into an array; write x = x {symbol} y")

    for hook, (name, symbol) in BINARY.items():
        function = getattr(operator, f"__{hook}__")
        for prefix, step in (("", 1), ("r", -1)):
            setattr(Traced, f"__{prefix}{hook}__", of_arrays(name, function, step))
            setattr(Number, f"__{prefix}{hook}__", of_numbers(function, step))
        setattr(Traced, f"__i{hook}__", in_place(symbol))
    for hook, name in (UNARY | COMPARISONS).items():
        function = getattr(operator, f"__{hook}__")
        setattr(Traced, f"__{hook}__", of_arrays(name, function))
        compare = lambda own, other, relation=function: own._compare(relation, other)  # noqa: E731
        setattr(Number, f"__{hook}__", compare if hook in COMPARISONS else of_numbers(function))
    Number.__divmod__, Number.__rdivmod__ = of_numbers(divmod), of_numbers(divmod, -1)  # type: ignore[attr-defined]
    Traced.__matmul__ = Traced.__rmatmul__ = lambda *_: refuse(_unlisted("@"))  # type: ignore[attr-defined]


_define_operators()
