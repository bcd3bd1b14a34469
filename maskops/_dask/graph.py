"""The tasks of one call, and the Dask arrays that they make."""

import math
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import dask.array as da
from dask.array.utils import meta_from_array
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from maskops._core.dtypes import DType
from maskops._core.trees import map_tree

Chunks = tuple[Any, ...]  # the lengths along one axis, or NaN where they are unknown
Length = int | TaskRef  # known now, or once a task has run

FAN_IN = 4  # the most chunks that one task merges


class Graph:
    def __init__(self, function: str, *arguments: Any) -> None:
        """Start a graph. `arguments` must settle every task, as equal keys mean equal work."""
        self.function = function
        self._token = tokenize(function, map_tree(_identity, arguments))
        self._tasks: dict[Any, Task] = {}
        self._inputs: dict[str, Any] = {}
        self._added = 0

    def decide(self, choice: bool) -> bool:
        """Put a choice that the arguments do not settle into the tasks' keys, and return it."""
        self._token = tokenize(self._token, choice)
        return choice

    def add(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> TaskRef:
        self._added += 1
        key = f"{function.__name__.strip('_')}-{self._token}", self._added
        self._tasks[key] = Task(key, function, *arguments, **options)
        return TaskRef(key)

    def block(self, array: Any, index: Iterable[int] = ()) -> Any:
        """Refer to one block of an array. A scalar is its own block."""
        if not isinstance(array, da.Array):
            return array
        self._inputs[array.name] = array
        return TaskRef((array.name, *index))

    def lengths(self, array: Any, axis: int) -> list[Length]:
        """List the length of each chunk along `axis`."""
        before, after = [0] * axis, [0] * (array.ndim - axis - 1)
        return [
            self.add(_length, self.block(array, (*before, i, *after)), axis) if math.isnan(n) else n
            for i, n in enumerate(array.chunks[axis])
        ]

    def edges(self, lengths: Iterable[Length]) -> list[Length]:
        """List each start, then the total. In a chain, early chunks need not wait for late ones."""
        edges: list[Length] = [0]
        for length in lengths:
            edges.append(self.apply(operator.add, edges[-1], length))
        return edges

    def apply(self, function: Callable[..., int], *lengths: Length) -> Length:
        """Apply a function to lengths: at once if they are known, or else in a task."""
        is_late = any(isinstance(length, TaskRef) for length in lengths)
        return self.add(function, *lengths) if is_late else function(*lengths)

    def array(
        self,
        blocks: Iterable[TaskRef],
        chunks: Sequence[Chunks],
        like: Any,
        dtype: DType | None = None,
        mark: str = "",
    ) -> Any:
        """Make a Dask array of `blocks`, with `mark` in its name.

        They are new tasks that no other reads, in row-major order.
        """
        blocks = list(blocks)
        name = f"{self.function}-{mark}{tokenize(self._token, self._added)}"
        for index, block in zip(product(*(range(len(c)) for c in chunks)), blocks, strict=True):
            task, key = self._tasks.pop(block.key), (name, *index)
            self._tasks[key] = Task(key, task.func, *task.args, **task.kwargs)
        layers = HighLevelGraph.from_collections(name, self._tasks, [*self._inputs.values()])
        meta = library(meta_from_array(like)).empty((0,) * len(chunks), dtype or like.dtype)
        array = da.Array(layers, name, tuple(chunks), meta=meta)
        self._tasks, self._inputs = {}, {**self._inputs, name: array}  # later tasks may read these
        return array


def library(chunk: Any) -> Any:
    """Give a chunk's module: NumPy or CuPy."""
    return sys.modules["cupy" if is_cupy(chunk) else "numpy"]


def is_cupy(given: Any) -> bool:
    return isinstance(given, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_known(chunks: Chunks) -> bool:
    return not math.isnan(sum(chunks))


def _identity(given: Any) -> Any:
    """Describe an argument for hashing. `compute_chunk_sizes` changes chunks but not the name."""
    if isinstance(given, da.Array):
        return given.name, repr(given.chunks), given.dtype.name
    return type(given).__name__, repr(given)


def _length(chunk: Any, axis: int) -> int:
    return int(chunk.shape[axis])
