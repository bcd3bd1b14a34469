"""Calls under JAX's transformations: a callback that runs the program on XLA's stream."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from maskops._core.dtypes import BOOL, INTEGERS, supported
from maskops._core.errors import BadTypeError, BadValueError, RefusalError, type_name
from maskops._core.shapes import dense_strides
from maskops._core.view import CPU, Device
from maskops._dispatch.containers import plain_tree
from maskops._dispatch.dispatch import Signature, dispatch
from maskops._dispatch.registry import framework_of
from maskops._dispatch.signature import flatten, map_arrays
from maskops._dispatch.staging import GivenResults, StagedArray, result_shapes
from maskops._ops.operation import ArrayType, Operation
from maskops.adapters import _array_like, _dlpack
from maskops.adapters._jax import SHARDED, index_dtype
from maskops.adapters._producer import Producer

_ANY_GPU = Device("cuda")  # a trace does not know its device, so it keeps to the stricter rules


def stage(operation: Operation, arguments: Sequence[Any]) -> list[Any]:
    operands: list[Any] = []

    def stand_in(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return _constant(leaf)
        operands.append(leaf)
        return _staged(leaf)

    first, *rest = plain_tree(tuple(arguments))
    staged = map_arrays(stand_in, (first, *map_arrays(_known_integer, rest)))
    results = result_shapes(operation, staged, unknown_count=None)
    if not results:  # the checks were all
        return []
    shapes = [jax.ShapeDtypeStruct(view.shape, view.dtype) for view in results]
    function = buffer_callback(
        _callback(operation, staged),
        shapes,
        # XLA would drop a call that has nothing to write, and its bounds check with it.
        has_side_effect=not any(shape.size for shape in shapes),
        vmap_method="sequential",
    )
    if all(shape.dtype in INTEGERS or shape.dtype == BOOL for shape in shapes):
        outs = function(*map(jax.lax.stop_gradient, operands))
    else:
        outs = _without_gradient(operation.name, function)(*operands)
    return [_varying_like(out, operands) for out in outs]


def _known_integer(leaf: Any) -> Any:
    """A 0-d integer array that is not traced may be a size or a bound."""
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
    """What the program keeps of an argument that is no JAX array."""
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
        return _Frozen(_array_like.FRAMEWORK.read(leaf)[1])
    except RefusalError as refusal:
        return refusal  # as in `flatten`


def _staged(operand: Any) -> StagedArray:
    try:
        dtype = supported(operand.dtype)
    except RefusalError as refusal:
        raise refusal.of_argument("an argument") from None
    mesh = jax.typeof(operand).sharding.mesh
    if any(size > 1 and axis not in mesh.manual_axes for axis, size in mesh.shape.items()):
        raise BadValueError(f"an argument {SHARDED}")
    array_type = ArrayType(dtype, _ANY_GPU, index_dtype=index_dtype(), is_weak=operand.weak_type)
    return StagedArray(array_type, operand.shape, dense_strides(operand.shape))


def _callback(operation: Operation, staged: Any) -> Callable[..., None]:
    """What runs at each call of XLA's program."""

    @cache
    def flattened(device: Device) -> tuple[Signature, list[Any], list[int]]:
        """The signature, the values, and the places of the operands' addresses among them."""

        def moved(leaf: Any) -> Any:
            if type(leaf) is not StagedArray:
                return leaf
            return replace(leaf, type=leaf.type._replace(device=device))

        signature: list[Any] = [operation]
        values: list[Any] = []
        flatten(map_arrays(moved, staged), signature, values)
        places = [i + 1 for i, value in enumerate(values) if type(value) is StagedArray]
        return tuple(signature), values, places

    def callback(context: Any, outs: Sequence[Any], *inputs: Any) -> None:
        device = _dlpack.device_of(*outs[0].__dlpack_device__())
        signature, template, places = flattened(device)
        values, addresses = template.copy(), [*map(_dlpack.address_of, outs)]
        for place, buffer in zip(places, inputs, strict=True):
            values[place] = _dlpack.address_of(buffer)
        allocator = GivenResults(0 if device == CPU else context.stream, addresses)
        try:
            results = dispatch(signature, values, allocator)
        except RefusalError as refusal:
            raise refusal.for_function(operation.name) from None
        finally:
            allocator.free_scratch()
        for address, result in zip(addresses, results, strict=True):
            if result is not None and result.size:  # NumPy has made its own
                dense = np.ascontiguousarray(result)
                ctypes.memmove(address, dense.ctypes.data, dense.nbytes)

    return callback


def _without_gradient(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def refuse(*_: Any) -> Any:
        raise RuntimeError(
            f"maskops.{name} has no gradient; apply jax.lax.stop_gradient to its inputs"
        )

    wrapped = jax.custom_jvp(lambda *operands: function(*operands))
    wrapped.defjvp(refuse)
    return wrapped


def _varying_like(result: Any, operands: Sequence[Any]) -> Any:
    """Inside `shard_map`, JAX would take a callback's result to be the same on every device."""
    axes = frozenset().union(*map(_varying_axes, operands)) - _varying_axes(result)
    return jax.lax.pcast(result, tuple(axes), to="varying") if axes else result


def _varying_axes(array: Any) -> frozenset[Any]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)
