"""Calls under JAX's transformations: one primitive, with rules for `vmap` and for each platform."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla

from maskops._core.dtypes import BOOL, is_whole
from maskops._core.errors import BadSettingError, RefusalError
from maskops._core.shapes import dense_strides
from maskops._core.trees import map_operands
from maskops._dispatch.staging import Outline, StagedArray, StagedCall, may_reuse_x, outline
from maskops._ops.operation import Arguments, Operation
from maskops.adapters._jax_callback import by_callback, fenced
from maskops.adapters._jax_operands import staged_arguments

# Its parameters: the `call` for one example, the `depth` of vmap, and the results' `shapes`.
_primitive = Primitive("maskops")
_primitive.multiple_results = True


def stage(operation: Operation, arguments: Arguments) -> list[Any]:
    """Add a call to JAX's trace."""
    staged, operands = staged_arguments(arguments)
    call = StagedCall(operation, staged)
    if not (shapes := _shapes_of(call)):  # the checks were all
        return []
    function = partial(_primitive.bind, call=call, depth=0, shapes=shapes)
    if all(is_whole(shape.dtype) for shape in shapes):
        outs = function(*map(jax.lax.stop_gradient, operands))
    else:
        outs = _without_gradient(operation.name, function)(*operands)
    return [_varying_like(out, operands) for out in outs]


def _shapes_of(call: StagedCall) -> tuple[Any, ...]:
    return tuple(jax.ShapeDtypeStruct(shape, dtype) for shape, dtype, _ in _outline(call).results)


def _outline(call: StagedCall) -> Outline:
    return outline(call.variant, call.arguments, allows_unknown_shapes=False)


def _for_operands(call: StagedCall, depth: int, operands: Sequence[Any]) -> StagedCall:
    """Make the call for all examples."""
    shapes = (operand.shape for operand in operands)

    def mapped(leaf: Any) -> Any:
        if type(leaf) is not StagedArray:
            return leaf
        shape = next(shapes)
        return StagedArray(leaf.type._replace(is_mapped=depth > 0), shape, dense_strides(shape))

    return StagedCall(call.operation, map_operands(mapped, call.arguments), depth)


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


def _lowering_rule(on_gpu: bool, context: Any, *operands: Any, **parameters: Any) -> Any:
    # XLA cannot partition a custom call that has a side effect. `shard_map` has another context.
    allows_effects = getattr(context.module_context.axis_context, "num_devices", 1) == 1
    return mlir.lower_fun(partial(_lower, on_gpu, allows_effects))(context, *operands, **parameters)


def _lower(
    on_gpu: bool, allows_effects: bool, *operands: Any, call: StagedCall, depth: int, shapes: Any
) -> Any:
    call, sizes = _for_operands(call, depth, operands), [operand.size for operand in operands]
    if operands[0].shape == shapes[0].shape and may_reuse_x(
        call.operation.name, call.arguments, sizes
    ):
        call = replace(call, in_place=True)
    may_raise = _outline(call).needs_host
    if on_gpu and (allows_effects or not may_raise):
        from maskops.adapters import _xla

        if launched := _xla.launch_all(call, shapes, operands):
            outs, failures = launched
            if failures:  # x may be gone, but no check depends on its items
                _raise_if(failures, call, [outs[0], *operands[1:]] if call.in_place else operands)
            return outs
    aliases = {0: 0} if call.in_place else {}
    # XLA would drop a pure call with an empty result, and move one out of a loop of no steps.
    has_effect = may_raise and allows_effects
    function = by_callback(call, shapes, input_output_aliases=aliases, has_side_effect=has_effect)
    return fenced(function, operands)


def _raise_if(failures: Sequence[Any], call: StagedCall, operands: Sequence[Any]) -> None:
    """Have Python make the call again if a check has failed, to word the error."""
    unused = [jax.ShapeDtypeStruct((), BOOL)]
    again = by_callback(call, unused, keeps_results=False, has_side_effect=True)
    jax.lax.cond(jnp.stack(failures).any(), lambda: again(*operands)[0], lambda: False)


_primitive.def_impl(partial(xla.apply_primitive, _primitive))
_primitive.def_abstract_eval(
    lambda *_, shapes, **__: [jax.core.ShapedArray(shape.shape, shape.dtype) for shape in shapes]
)
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, partial(_lowering_rule, False))
mlir.register_lowering(_primitive, partial(_lowering_rule, True), "cuda")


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
