"""Check a call as if it were in memory, and make its operands Dask arrays."""

import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import tokenize

from maskops._core.dtypes import INT64, DType
from maskops._core.errors import BadTypeError, RefusalError, type_name
from maskops._core.rank_table import PackedMask
from maskops._core.scalars import PYTHON_SCALARS
from maskops._core.shapes import dense_strides
from maskops._core.trees import map_tree
from maskops._core.view import CPU, View
from maskops._dask.graph import is_cupy
from maskops._dispatch.dispatch import subject_of
from maskops._dispatch.signature import arguments_of, flatten, inputs_in, split_call, unflatten
from maskops._dispatch.staging import StagedArray
from maskops._ops import leaves, masks, operands
from maskops._ops.context import AbstractContext, Context
from maskops._ops.inputs import ArrayType
from maskops._ops.operation import Arguments, Operation
from maskops.adapters._numpy import check_subclass


class _Unknown(int):
    """A length that passes for any other. The tasks check the real one."""

    def __eq__(self, other: object) -> bool:
        return True

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "nan"


def result_dtypes(operation: Operation, arguments: Arguments) -> list[DType]:
    """Raise what the same call would in memory, as far as shapes and dtypes show it."""
    given = map_tree(lambda a: _staged(a) if is_lazy(a) else a, arguments)
    # The leaves that results take after must seem to be of one framework.
    for name in ("x", "source") if operation is masks.scatter else ("x",):
        given[name] = map_tree(lambda a: _staged(a) if _is_chunk(a) else a, given[name])
    inputs = arguments_of(*split_call(operation, given))
    try:
        context = AbstractContext(subject_of(operation, inputs), allows_unknown_shapes=True)
        return [view.dtype for view in operation.apply(context, inputs)]
    except RefusalError as refusal:  # worded for compilers
        words = str(refusal).replace("traced array", "Dask array")
        raise type(refusal)(words.replace("make it static", "compute it first")) from None


def is_lazy(given: Any) -> bool:
    return isinstance(given, da.Array)


def subject(given: Any, name: str) -> Any:
    """Make a Dask array of an operand that a result takes after."""
    chunk = meta_from_array(given) if is_lazy(given) else given
    if not _is_chunk(chunk):
        raise BadTypeError(
            f"{name} {'has chunks of' if is_lazy(given) else 'is a'} {type_name(chunk)}; "
            "with Dask, convert it to NumPy or CuPy"
        )
    return given if is_lazy(given) else _one_chunk(given)


def mask(given: Any, name: str = "mask") -> Any:
    return _lazy(_unpacked(given), name, operands.array)


def ids(given: Any) -> Any:
    return _lazy(_unpacked(given), "ids", operands.array, INT64)


def values(given: Any, name: str, dtype: DType) -> Any:
    """Make a Dask array of values. A scalar, or None, stays as it is."""
    if given is None or isinstance(given, (*PYTHON_SCALARS, np.generic)):
        return given
    return source(given, name, dtype)


def source(given: Any, name: str, dtype: DType) -> Any:
    return _lazy(given, name, operands.values, dtype)


def arrays_for_leaves(tree: Any, given: Any, name: str) -> list[leaves.Leaf]:
    return leaves.array_or_mirror(_host(), tree, given, name)


def for_leaves(tree: Any, given: Any, name: str) -> list[leaves.Leaf]:
    """List what `given` holds for each of the tree's leaves."""
    return leaves.one_or_mirror(_host(), tree, given, name)


def _unpacked(given: Any) -> Any:
    """Turn a `Mask` into bools, since a table cannot be cut into chunks."""
    return given.ranks() >= 0 if isinstance(given, PackedMask) else given  # type: ignore[attr-defined]


def _lazy(given: Any, name: str, read: Callable[..., View], *options: Any) -> Any:
    if is_lazy(given):
        return given
    if is_cupy(given):
        return _one_chunk(given)
    (operand,) = _inputs(given)
    if any(found.view.device != CPU for found in inputs_in(operand)):
        raise BadTypeError(f"{name} is on a GPU; with Dask, convert it to one CuPy array")
    view = read(_host(), operand, name, *options)
    return _one_chunk(view.numpy())


def _one_chunk(array: Any) -> Any:
    """Make a Dask array of one chunk. It is a copy, so later changes do not reach it."""
    if is_cupy(array):  # hashing it would bring it to the host
        return da.from_array(array, chunks=-1, name=False, asarray=False)
    array = np.asarray(array)
    name = f"array-{tokenize(array.dtype.name, array)}"
    return da.from_array(array, chunks=-1, name=name)


def _is_chunk(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        try:
            check_subclass(given)
        except RefusalError:
            return False
    return isinstance(given, np.ndarray | np.generic) or is_cupy(given)


def _staged(array: Any) -> Any:
    shape = tuple(_Unknown(2) if math.isnan(n) else int(n) for n in array.shape)
    (empty,) = _inputs(np.empty(0, array.dtype))
    if isinstance(empty, RefusalError):  # the operation will raise it, with the argument's name
        return empty
    return StagedArray(ArrayType(empty.view.dtype, CPU), shape, dense_strides(shape))


def _host() -> Context:
    """Make a context that reads operands in host memory, where they lie."""
    return AbstractContext(_inputs(_staged(np.empty(0)))[0], allows_unknown_shapes=True)


def _inputs(*arguments: Any) -> list[Any]:
    signature: list[Any] = []
    numbers: list[Any] = []
    flatten(arguments, signature, numbers)
    return unflatten(signature, numbers)
