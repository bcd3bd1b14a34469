"""Have XLA launch a call's kernels, with no Python at run time and with XLA's own scratch.

The one file that uses jaxlib's custom call for Triton, which is not public.
"""

import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxlib import gpu_triton

from maskops._core.view import Device
from maskops._cuda import driver
from maskops._cuda.kernel_cache import Request, fetch
from maskops._dispatch.signature import arguments_of
from maskops._dispatch.staging import StagedCall
from maskops._ops.context import GpuContext
from maskops._program.static import NeedsHost, StaticLaunch, StaticTrace, address_of
from maskops.adapters._jax_callback import fenced

_TARGET = "triton_kernel_call_ffi"
_WORD = np.dtype(np.uint32)  # of scratch, whose bytes might be too many for a 32-bit size


def launch_all(call: StagedCall, shapes: Sequence[Any], operands: Sequence[Any]) -> Any:
    """Stage the launches, and give the results and whether each check has failed.

    None if the host needs a count, or if this jaxlib has no such custom call.
    """
    if not _has_custom_call():
        return None
    device = Device("cuda")
    trace = StaticTrace(device, len(operands), call.in_place)
    signature, values = call.flattened(device, map(address_of, range(len(operands))))
    operation, arguments = signature[0], arguments_of(signature, values)
    try:
        operation.apply(GpuContext(operation.subject(arguments)[1], trace), arguments)
        trace.settle()
    except NeedsHost:
        return None

    types = dict(zip(trace.results, shapes, strict=True))
    for buffer, nbytes in trace.scratch_bytes.items():
        types[buffer] = jax.ShapeDtypeStruct((nbytes // _WORD.itemsize + 1,), _WORD)
    arrays = dict(enumerate(operands))
    for buffer, data in trace.constants.items():
        arrays[buffer] = jnp.asarray(
            np.frombuffer(data.ljust(4 * types[buffer].size, b"\0"), _WORD)
        )
        if buffer not in trace.cells:
            del types[buffer]  # it is only read
    launches = [*_order_buffers(trace.launches, set(arrays))]
    for launch in launches:
        # Any buffer but an operand may be written, so each launch hands it on in place.
        given = [buffer for buffer in launch.buffers if buffer in arrays]
        fresh = [buffer for buffer in launch.buffers if buffer not in arrays]
        written = fresh + [buffer for buffer in given if buffer in types]
        aliases = {given.index(b): i for i, b in enumerate(written) if b in given}
        function = _launch(launch, [types[b] for b in written], aliases, launches)
        outs = fenced(function, [arrays[b] for b in given])
        arrays.update(zip(written, outs, strict=True))
    results = [
        arrays[buffer] if buffer in arrays else jnp.zeros(shape.shape, shape.dtype)  # it is empty
        for buffer, shape in zip(trace.results, shapes, strict=True)
    ]
    return results, [arrays[cell][0] != 0 for cell in trace.cells]


def _has_custom_call() -> bool:
    plugin = gpu_triton._cuda_triton
    return plugin is not None and _TARGET in plugin.registrations()


def _order_buffers(launches: Sequence[StaticLaunch], given: set[int]) -> Iterator[StaticLaunch]:
    """List each launch's buffers as XLA passes them: those that exist, and then the new ones."""
    for launch in launches:
        buffers = sorted(launch.buffers, key=lambda buffer: buffer not in given)
        bases = (None if i is None else buffers.index(launch.buffers[i]) for i in launch.bases)
        yield launch._replace(buffers=tuple(buffers), bases=tuple(bases))
        given.update(buffers)


def _launch(
    launch: StaticLaunch, outputs: list[Any], aliases: Any, together: Sequence[StaticLaunch]
) -> Any:
    """Make a function from the inputs to the outputs. The kernel takes the first of all those."""
    architecture = driver.compute_capability(0)
    own, *others = (Request(one.variant, architecture, one.bases) for one in (launch, *together))
    name, _, shared_bytes, ptx = fetch(own, others)
    warps = launch.variant.warps
    kernel = gpu_triton.TritonKernel(name, warps, 1, shared_bytes, ptx.decode(), "", architecture)
    # A narrower parameter takes the low bytes.
    scalars = [gpu_triton.create_scalar_parameter(n % 2**64, "u64") for n in launch.parameters]
    buffers = [gpu_triton.create_array_parameter(0, 16)] * len(launch.buffers)
    call = gpu_triton.TritonKernelCall(kernel, launch.grid, 1, 1, buffers + scalars)
    function = jax.ffi.ffi_call(_TARGET, outputs, input_output_aliases=aliases)
    return partial(function, name=name, opaque=zlib.compress(call.to_proto(name, b"")))
