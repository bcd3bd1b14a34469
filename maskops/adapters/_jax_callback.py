"""Run a call's program from Python, inside an XLA computation."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import jax
from jax.experimental.buffer_callback import buffer_callback

from maskops._core.errors import BadIndexError, RefusalError
from maskops._core.view import CPU, Device
from maskops._dispatch.dispatch import dispatch
from maskops._dispatch.signature import Signature
from maskops._dispatch.staging import GivenResults, StagedCall
from maskops.adapters import _dlpack

_UNDER_VMAP = (
    ". Under vmap, JAX also runs the finished examples of a while_loop and the untaken ones of a "
    'cond; if the index is one of theirs, pass mode="clip", or mode="drop" for ids'
)
_libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
_FloatEnvironment = ctypes.c_uint64 * 16  # room for any platform's fenv_t


def fenced(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Make a custom call on whole buffers of its own.

    XLA would fuse it with the slices around it, and then ignore which results share an operand's
    memory, and how they are aligned. Nothing may be fused across a barrier.
    """
    barrier: Any = jax.lax.optimization_barrier
    return barrier(function(*barrier(operands)))


def by_callback(call: StagedCall, shapes: Any, keeps_results: bool = True, **options: Any) -> Any:
    """Make a function that runs the call in a callback, and on a GPU on XLA's stream."""
    environment = _float_environment()

    @cache
    def flattened(
        device: Device, count: int, in_place: bool
    ) -> tuple[Signature, list[Any], list[int]]:
        """Give the signature, the values, and where the operands' addresses go among them."""
        signature, values = replace(call, in_place=in_place).flattened(device, [...] * count)
        return signature, values, [i for i, value in enumerate(values) if value is ...]

    def callback(context: Any, outs: Sequence[Any], *inputs: Any) -> None:
        device = _dlpack.device_of(*outs[0].__dlpack_device__())
        operands = [*map(_dlpack.address_of, inputs)]
        addresses = [*map(_dlpack.address_of, outs)] * keeps_results
        in_place = call.in_place and addresses[:1] == operands[:1]
        signature, template, positions = flattened(device, len(inputs), in_place)
        values = template.copy()
        for position, address in zip(positions, operands, strict=True):
            values[position] = address
        allocator = GivenResults(0 if device == CPU else context.stream, addresses)
        try:
            with _within(environment):  # XLA's threads flush subnormals to zero
                dispatch(signature, values, allocator)
        except RefusalError as refusal:
            hint = _UNDER_VMAP * (call.depth > 0 and isinstance(refusal, BadIndexError))
            raise type(refusal)(f"{refusal}{hint}").for_function(call.operation.name) from None
        finally:
            allocator.free_scratch()

    return buffer_callback(callback, list(shapes), **options)


def _float_environment() -> Any:
    """Read this thread's modes of rounding and flushing."""
    _libc.fegetenv(environment := _FloatEnvironment())
    return environment


@contextmanager
def _within(environment: Any) -> Iterator[None]:
    before = _float_environment()
    _libc.fesetenv(environment)
    try:
        yield
    finally:
        _libc.fesetenv(before)
