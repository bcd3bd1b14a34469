"""Calls under JAX's transformations: one primitive, with rules for `vmap` and for each platform."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla

from maskops._core.dtypes import BOOL, INTEGERS, supported
from maskops._core.errors import (
    BadSettingError,
    BadTypeError,
    BadValueError,
    RefusalError,
    type_name,
)
from maskops._core.shapes import dense_strides
from maskops._core.trees import map_arrays
from maskops._core.view import CPU, Device
from maskops._dispatch.containers import plain_tree
from maskops._dispatch.dispatch import Signature, dispatch
from maskops._dispatch.registry import framework_of
from maskops._dispatch.staging import (
    GivenResults,
    StagedArray,
    StagedCall,
    may_reuse_x,
    result_shapes,
)
from maskops._ops.batching import batched
from maskops._ops.operation import ArrayType, Operation
from maskops.adapters import _array_like, _dlpack
from maskops.adapters._jax import SHARDED, index_dtype
from maskops.adapters._producer import Producer

_ANY_GPU = Device("cuda")  # a trace does not know its device, so it keeps to the stricter rules

# Its parameters: the `call` for one example, the `depth` of vmap, and the results' `shapes`.
_primitive = Primitive("maskops")
_primitive.multiple_results = True


def stage(operation: Operation, arguments: Sequence[Any]) -> list[Any]:
    operands: list[Any] = []

    def stand_in(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return _constant(leaf)
        operands.append(leaf)
        return _staged(leaf)

    first, *rest = plain_tree(tuple(arguments))
    call = StagedCall(operation, map_arrays(stand_in, (first, *map_arrays(_known_integer, rest))))
    shapes = _shapes_of(call)
    if not shapes:  # the checks were all
        return []
    function = partial(_primitive.bind, call=call, depth=0, shapes=shapes)
    if not any(shape.size for shape in shapes):  # XLA would drop it, and its bounds check with it
        function = _by_callback(call, shapes, has_side_effect=True, vmap_method="sequential")
    if all(shape.dtype in INTEGERS or shape.dtype == BOOL for shape in shapes):
        outs = function(*map(jax.lax.stop_gradient, operands))
    else:
        outs = _without_gradient(operation.name, function)(*operands)
    return [_varying_like(out, operands) for out in outs]


def _shapes_of(call: StagedCall) -> tuple[Any, ...]:
    results = result_shapes(call.operation, call.arguments, unknown_count=None)
    return tuple(jax.ShapeDtypeStruct(view.shape, view.dtype) for view in results)


def _for_operands(call: StagedCall, depth: int, operands: Sequence[Any]) -> StagedCall:
    """The call for all examples."""
    shapes = (operand.shape for operand in operands)

    def mapped(leaf: Any) -> Any:
        if type(leaf) is not StagedArray:
            return leaf
        shape = next(shapes)
        return StagedArray(leaf.type._replace(is_mapped=depth > 0), shape, dense_strides(shape))

    return StagedCall(batched(call.operation, depth), map_arrays(mapped, call.arguments))


def _batch(
    operands: Sequence[Any],
    axes: Sequence[int | None],
    *,
    call: StagedCall,
    depth: int,
    shapes: Any,
) -> tuple[Any, Any]:
    pairs = list(zip(operands, axes, strict=True))
    leading = [a[None] if axis is None else jnp.moveaxis(a, axis, 0) for a, axis in pairs]
    try:
        all_shapes = _shapes_of(_for_operands(call, depth + 1, leading))
    except BadSettingError:  # a bool key beside other arrays needs each example's own count
        mapped = {i: leading[i] for i, axis in enumerate(axes) if axis is not None}

        def one(example: dict[int, Any]) -> Any:
            each = [example.get(i, operand) for i, operand in enumerate(operands)]
            return _primitive.bind(*each, call=call, depth=depth, shapes=shapes)

        outs = jax.lax.map(one, mapped)
    except RefusalError as refusal:
        raise refusal.for_function(call.operation.name) from None
    else:
        outs = _primitive.bind(*leading, call=call, depth=depth + 1, shapes=all_shapes)
    return outs, [0] * len(outs)


def _lower(on_gpu: bool, *operands: Any, call: StagedCall, depth: int, shapes: Any) -> Any:
    call, sizes = _for_operands(call, depth, operands), [operand.size for operand in operands]
    if operands[0].shape == shapes[0].shape and may_reuse_x(
        call.operation.name, call.arguments, sizes
    ):
        call = replace(call, reused=0)
    if on_gpu:
        from maskops.adapters import _xla

        if launched := _xla.launch_all(call, shapes, operands):
            outs, failures = launched
            if failures:  # x may be gone, but no check depends on its items
                _raise_if(
                    failures, call, operands if call.reused is None else [outs[0], *operands[1:]]
                )
            return outs
    aliases = {} if call.reused is None else {call.reused: 0}
    return _by_callback(call, shapes, input_output_aliases=aliases)(*operands)


def _raise_if(failures: Sequence[Any], call: StagedCall, operands: Sequence[Any]) -> None:
    """Only then does Python run: it makes the call again, to word the error."""
    unused = [jax.ShapeDtypeStruct((), BOOL)]
    again = _by_callback(call, unused, keeps_results=False, has_side_effect=True)
    jax.lax.cond(jnp.stack(failures).any(), lambda: again(*operands)[0], lambda: False)


_primitive.def_impl(partial(xla.apply_primitive, _primitive))
_primitive.def_abstract_eval(
    lambda *_, shapes, **__: [jax.core.ShapedArray(shape.shape, shape.dtype) for shape in shapes]
)
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, mlir.lower_fun(partial(_lower, False)))
mlir.register_lowering(_primitive, mlir.lower_fun(partial(_lower, True)), "cuda")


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


def _by_callback(call: StagedCall, shapes: Any, keeps_results: bool = True, **options: Any) -> Any:
    """Runs the call's program from Python, on XLA's stream."""

    @cache
    def flattened(device: Device, count: int) -> tuple[Signature, list[Any], list[int]]:
        """The signature, the values, and the places of the operands' addresses among them."""
        signature, values = call.flattened(device, [...] * count)
        return signature, values, [i for i, value in enumerate(values) if value is ...]

    def callback(context: Any, outs: Sequence[Any], *inputs: Any) -> None:
        device = _dlpack.device_of(*outs[0].__dlpack_device__())
        signature, template, places = flattened(device, len(inputs))
        values, addresses = template.copy(), [*map(_dlpack.address_of, outs)] * keeps_results
        for place, buffer in zip(places, inputs, strict=True):
            values[place] = _dlpack.address_of(buffer)
        allocator = GivenResults(0 if device == CPU else context.stream, addresses)
        try:
            dispatch(signature, values, allocator)
        except RefusalError as refusal:
            raise refusal.for_function(call.operation.name) from None
        finally:
            allocator.free_scratch()

    return buffer_callback(callback, list(shapes), **options)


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
