"""An operation: its name, its body, and the argument that its results take after."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from maskops._core.rank_table import PackedMask
from maskops._core.shapes import Shape, broadcast_shapes
from maskops._core.trees import map_operands
from maskops._core.view import View
from maskops._ops.context import BatchingContext, Context, first_example
from maskops._ops.inputs import Input
from maskops._primitives.batch import Batch

Arguments = dict[str, Any]  # by the names of the body's parameters, with the subject's first
Body = Callable[..., list[View]]
FindSubject = Callable[[Arguments], tuple[str, Any]]  # its name, and the argument


@dataclass(frozen=True, eq=False)
class Operation:
    """What a public function does."""

    name: str  # in messages, and in saved `torch.export` programs
    body: Body
    find_subject: FindSubject  # which decides the framework, the device and the stream
    mirrors: tuple[str, ...] = ()  # the arguments that may be trees like x
    # Under vmap, an array that `is_mapped` has so many axes in front, of the batch's lengths or 1.
    depth: int = 0
    in_place: bool = False  # the allocator will give x's memory for the result

    def subject(self, arguments: Arguments) -> tuple[str, Any]:
        return self.find_subject(self._first_example(arguments, []))

    def apply(self, context: Context, arguments: Arguments) -> list[View]:
        """Call the body on a context. Under vmap it sees one example, in a `BatchingContext`."""
        context.in_place, shapes = self.in_place, list[Shape]()
        arguments = self._first_example(arguments, shapes)
        if self.depth:
            shape = broadcast_shapes(**{f"batch {i}": own for i, own in enumerate(shapes)})
            context = BatchingContext(context, Batch(shape))
        return self.body(context, **arguments)

    def _first_example(self, arguments: Arguments, batch_shapes: list[Shape]) -> Arguments:
        def example(leaf: Any) -> Any:
            if type(leaf) is not Input or not leaf.type.is_mapped:
                return leaf
            batch_shapes.append(leaf.shape[: self.depth])
            return replace(leaf, view=first_example(leaf.view, self.depth))

        return map_operands(example, arguments) if self.depth else arguments


BY_NAME: dict[str, Operation] = {}  # for torch's ops, which can hold only a name


def operation(name: str, find_subject: FindSubject, *mirrors: str) -> Callable[[Body], Operation]:
    """Make a public operation of the function that this decorates."""

    def define(body: Body) -> Operation:
        BY_NAME[name] = Operation(name, body, find_subject, mirrors)
        return BY_NAME[name]

    return define


@lru_cache(maxsize=256)
def variant_of(given: Operation, depth: int, in_place: bool = False) -> Operation:
    """Give the one object for an operation under vmap or in place, by which programs are found."""
    return replace(given, depth=depth, in_place=in_place) if depth or in_place else given


def first_argument(arguments: Arguments) -> tuple[str, Any]:
    """Find the subject of an operation on one array or `Mask`."""
    name, given = next(iter(arguments.items()))
    return name, given._table if isinstance(given, PackedMask) else given
