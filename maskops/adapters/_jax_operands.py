"""Sort a traced call's arguments into XLA's operands and the constants of the trace."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from maskops._core.dtypes import INTEGERS, is_time, supported
from maskops._core.errors import (
    BadSettingError,
    BadTypeError,
    BadValueError,
    RefusalError,
    type_name,
)
from maskops._core.scalars import fitted
from maskops._core.shapes import dense_strides
from maskops._core.trees import map_operands, map_tree
from maskops._core.view import Device
from maskops._dispatch.containers import plain_tree
from maskops._dispatch.registry import framework_of
from maskops._dispatch.staging import StagedArray
from maskops._ops.inputs import ArrayType
from maskops._ops.operation import Arguments
from maskops.adapters import _array_like
from maskops.adapters._jax import SHARDED, index_dtype
from maskops.adapters._producer import Producer

_ANY_GPU = Device("cuda")  # a trace does not know its device, so it keeps to the stricter rules


def staged_arguments(arguments: Arguments) -> tuple[Arguments, list[Any]]:
    """Put a stand-in for each JAX array among the arguments, and list those arrays."""
    operands: list[Any] = []

    def stand_in(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return _constant(leaf)
        operands.append(leaf)
        return _staged(leaf)

    (name, x), *rest = plain_tree(arguments).items()
    given = {name: map_tree(_table_in_jax, x), **map_operands(_known_integer, dict(rest))}
    return map_operands(stand_in, given), operands


def _table_in_jax(leaf: Any) -> Any:
    """Move a NumPy x to JAX, as `jnp.take` does, unless an integer would wrap as JAX narrows it."""
    if type(leaf) is not np.ndarray or not leaf.ndim:
        return leaf
    if is_time(leaf.dtype):
        return BadTypeError(f"has dtype {leaf.dtype}, which JAX lacks; convert it to integers")
    try:
        dtype = jax.dtypes.canonicalize_dtype(supported(leaf.dtype))
    except RefusalError as refusal:
        return refusal
    return jnp.array(fitted(leaf, "x", dtype) if dtype in INTEGERS else leaf)


def _refuse_symbolic(value: Any) -> None:
    if jax.export.is_symbolic_dim(value):
        raise BadSettingError(
            f"the size {value} is symbolic, and the kernels are planned for known ones; "
            "give jax.export fixed shapes"
        )


def _known_integer(leaf: Any) -> Any:
    """Read a 0-d integer array that is not traced, which may be a size or a bound."""
    is_integer = getattr(leaf, "shape", None) == () and "int" in str(getattr(leaf, "dtype", ""))
    if not is_integer or isinstance(leaf, jax.core.Tracer | np.ndarray | np.generic):
        return leaf
    return np.asarray(leaf.item())


class _Frozen:
    """The items of an array-like, which is still one."""

    def __init__(self, items: Any) -> None:
        self._items = items.copy()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self._items


def _constant(leaf: Any) -> Any:
    """Give what the program keeps of an argument that is no JAX array."""
    _refuse_symbolic(leaf)
    if isinstance(leaf, np.ndarray):
        return leaf.copy()
    if isinstance(leaf, np.generic) or (framework := framework_of(leaf)) is None:
        return leaf
    is_on_host = isinstance(framework, Producer) and hasattr(leaf, "__array__")
    if framework is not _array_like.FRAMEWORK and not is_on_host:
        raise BadTypeError(
            f"a {type_name(leaf)} cannot be part of a JAX trace; use jnp.from_dlpack"
        )
    try:
        return _Frozen(_array_like.FRAMEWORK.describe(leaf)[1])
    except RefusalError as refusal:
        return refusal  # as in `flatten`


def _staged(operand: Any) -> StagedArray:
    try:
        dtype = supported(operand.dtype)
    except RefusalError as refusal:
        raise refusal.of_argument("an argument") from None
    for extent in operand.shape:
        _refuse_symbolic(extent)
    mesh = jax.typeof(operand).sharding.mesh
    if any(size > 1 and axis not in mesh.manual_axes for axis, size in mesh.shape.items()):
        raise BadValueError(f"an argument {SHARDED}")
    array_type = ArrayType(dtype, _ANY_GPU, index_dtype=index_dtype(), is_weak=operand.weak_type)
    return StagedArray(array_type, operand.shape, dense_strides(operand.shape))
