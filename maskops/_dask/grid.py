"""Give a call's operands the same chunks along the axes that they share.

As in `dask.array.blockwise`, each axis has a *label*. Here lengths may also be unknown, and some
labels are *ordered*: walking their blocks in row-major order walks their items in that order too.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import dask.array as da
from dask.array.core import normalize_chunks
from dask.array.utils import meta_from_array
from dask.task_spec import TaskRef

from maskops._core.errors import BadValueError
from maskops._dask import routing
from maskops._dask.graph import Chunks, Graph, Length, is_known, library

Labels = tuple[Hashable, ...]  # None for an axis that must be one chunk, such as a broadcast one
BlockId = dict[Hashable, int]  # a block's number for each label

MEASURE = "call compute_chunk_sizes() on the arrays whose chunks are unknown"
_MOST_GROWTH = 64  # in the number of chunks, where order makes them single rows


class Labelled(NamedTuple):
    array: Any  # or a scalar
    labels: Labels = ()


def broadcast(array: Any, labels: Labels) -> Labelled:
    """Label an array's axes from the right, as broadcasting aligns them."""
    shape = getattr(array, "shape", ())
    pairs = zip(shape, labels[len(labels) - len(shape) :], strict=True)
    return Labelled(array, tuple(None if n == 1 else label for n, label in pairs))


class Grid:
    """A call's operands, with the same chunks along each label."""

    def __init__(
        self, graph: Graph, operands: Sequence[Labelled], ordered: Labels = (), batch_dims: int = 0
    ) -> None:
        """Align the chunks. With `batch_dims`, the ordered labels after so many are one chunk."""
        self.graph = graph
        found: dict[Hashable, list[tuple[Any, int]]] = {}
        for array, labels in operands:
            for axis, label in enumerate(labels):
                found.setdefault(label, []).append((array, axis))
        self._leads = {label: _lead(axes) for label, axes in found.items() if label is not None}
        self._chunks = {label: array.chunks[axis] for label, (array, axis) in self._leads.items()}
        self._chunks.update(zip(ordered, _in_order(self.chunks(ordered), batch_dims), strict=True))
        self._lengths: dict[Hashable, list[Length]] = {}
        self.operands = [self._conform(operand) for operand in operands]

    def chunks(self, labels: Labels) -> list[Chunks]:
        return [self._chunks.get(label, (1,)) for label in labels]

    def lengths(self, label: Hashable) -> list[Length]:
        if label not in self._lengths:
            (chunks,) = self.chunks((label,))
            known = is_known(chunks)
            self._lengths[label] = [*chunks] if known else self.graph.lengths(*self._leads[label])
        return self._lengths[label]

    def block_ids(self, labels: Labels) -> Iterator[BlockId]:
        for index in product(*(range(len(chunks)) for chunks in self.chunks(labels))):
            yield dict(zip(labels, index, strict=True))

    def block(self, operand: Labelled, block_id: BlockId) -> Any:
        return self.graph.block(operand.array, [block_id.get(label, 0) for label in operand.labels])

    def call(
        self, function: Callable[..., Any], block_id: BlockId, *arguments: Any, **options: Any
    ) -> TaskRef:
        """Add a task that gets each operand's block, once their lengths are seen to match."""
        labels = [given.labels if isinstance(given, Labelled) else () for given in arguments]
        blocks = [self.block(a, block_id) if isinstance(a, Labelled) else a for a in arguments]
        lengths = {label: self._chunks.get(label, (1,))[i] for label, i in block_id.items()}
        check = _Checked(self.graph.function, function, labels, lengths)
        return self.graph.add(check, *blocks, **options)

    def _conform(self, operand: Labelled) -> Labelled:
        array, changes = operand.array, {}
        for axis, label in enumerate(operand.labels):
            own = array.chunks[axis]
            wanted = _one_chunk(own) if label is None else self._chunks[label]
            if is_known(own) and is_known(wanted):
                if own != wanted:
                    changes[axis] = wanted
            elif is_known(own) or is_known(wanted) or len(own) != len(wanted):
                array = self._recut(array, axis, label)
        return Labelled(_rechunk(array, changes) if changes else array, operand.labels)

    def _recut(self, array: Any, axis: int, label: Hashable) -> Any:
        graph, blocks = self.graph, {}
        own, wanted = graph.edges(graph.lengths(array, axis)), graph.edges(self.lengths(label))
        for row_id in product(*map(range, routing.with_length(array.numblocks, axis, 1))):
            row = [
                graph.block(array, routing.with_length(row_id, axis, i))
                for i in range(array.numblocks[axis])
            ]
            cut = routing.recut(graph, routing.Row(row, own, axis), wanted)
            for i, pieces in enumerate(cut):
                totals = (own[-1], wanted[-1]) if i == len(cut) - 1 else (0, 0)
                task = graph.add(_rejoin, graph.function, pieces, axis, *totals)
                blocks[routing.with_length(row_id, axis, i)] = task
        chunks = [*array.chunks[:axis], self._chunks[label], *array.chunks[axis + 1 :]]
        return graph.array([blocks[index] for index in sorted(blocks)], chunks, array)


def _lead(axes: list[tuple[Any, int]]) -> tuple[Any, int]:
    """Choose the axis whose chunks the others take: the finest, so that no operand's grow."""
    chunks = [array.chunks[axis] for array, axis in axes]
    if len(totals := {sum(own) for own in chunks if is_known(own)}) > 1:
        raise BadValueError(f"operands that share an axis have lengths {sorted(totals)} along it")
    sizes = [max(own) if all(map(is_known, chunks)) else -len(own) for own in chunks]
    return axes[sizes.index(min(sizes))]


def _in_order(chunks: list[Chunks], batch_dims: int) -> list[Chunks]:
    """Cut single rows up to one axis, and whole axes after it, in chunks as large as before."""
    last = max((axis for axis, own in enumerate(chunks) if len(own) > 1), default=0)
    if last < batch_dims or (not batch_dims and all(set(own) <= {0, 1} for own in chunks[:last])):
        return chunks
    totals = [sum(own) if is_known(own) else 1 for own in chunks]
    items = math.prod(max(own) if is_known(own) else 1 for own in chunks)
    unknown = [axis for axis, own in enumerate(chunks) if not is_known(own)]
    latest = min([(batch_dims or len(chunks)) - 1, *unknown])
    earliest = max((axis for axis in unknown if len(chunks[axis]) > 1), default=0)
    fitting = (axis for axis in range(earliest, latest) if math.prod(totals[axis + 1 :]) <= items)
    split = next(fitting, latest)
    rows = max(1, items // max(1, math.prod(totals[split + 1 :])))
    cut = [
        *((1,) * total or (0,) for total in totals[:split]),
        chunks[split] if split in unknown else normalize_chunks(rows, (totals[split],))[0],
        *map(_one_chunk, chunks[split + 1 :]),
    ]
    if unknown and math.prod(map(len, cut)) > _MOST_GROWTH * math.prod(map(len, chunks)):
        raise BadValueError(f"row-major order would cut each row into chunks; {MEASURE}")
    return cut


def _one_chunk(chunks: Chunks) -> Chunks:
    if len(chunks) > 1 and not is_known(chunks):
        raise BadValueError(f"an axis of {len(chunks)} chunks must become one; {MEASURE}")
    return (sum(chunks),)


def _rechunk(array: Any, changes: dict[int, Chunks]) -> Any:
    if array.size != 0:
        return array.rechunk(changes)
    # Dask leaves some empty arrays as they are.
    empty = library(meta_from_array(array)).empty(array.shape, array.dtype)
    chunks = tuple(changes.get(axis, own) for axis, own in enumerate(array.chunks))
    return da.from_array(empty, chunks, name=False, asarray=False)


# The rest runs in tasks.


class _Checked:
    """A function that first checks its blocks' lengths, lest one of length 1 broadcast."""

    def __init__(
        self,
        public: str,
        function: Callable[..., Any],
        labels: list[Labels],
        lengths: dict[Hashable, int],
    ) -> None:
        self.__name__ = function.__name__
        self._public, self._function = public, function
        self._labels, self._lengths = labels, lengths

    def __call__(self, *blocks: Any, **options: Any) -> Any:
        lengths = {label: n for label, n in self._lengths.items() if not math.isnan(n)}
        for block, labels in zip(blocks, self._labels, strict=True):
            for axis, label in enumerate(labels):
                own = block.shape[axis]
                if label is not None and lengths.setdefault(label, own) != own:
                    raise ValueError(
                        f"maskops.{self._public}: a chunk of length {own} meets one of "
                        f"{lengths[label]}; if the whole shapes match, {MEASURE}"
                    )
        return self._function(*blocks, **options)


def _rejoin(public: str, pieces: routing.Pieces, axis: int, own: int, wanted: int) -> Any:
    if own != wanted:
        raise ValueError(
            f"maskops.{public}: operands that share an axis have lengths {own} and {wanted} along "
            f"it; to broadcast one, {MEASURE}"
        )
    return routing.join(pieces, axis)
