"""JAX arrays outside a trace. They come and go through DLPack."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import SingleDeviceSharding

from maskops._core.dtypes import INT64, DType, supported
from maskops._core.errors import BadValueError
from maskops._core.rank_table import PackedMask
from maskops._core.shapes import Shape, Strides
from maskops._core.view import Device, View, address_of
from maskops._cuda.memory import order_consumer
from maskops._dispatch.dialect import Dialect, Sample
from maskops._dispatch.framework import Reading, TracerFound
from maskops._ops.inputs import ArrayType
from maskops.adapters import _dlpack
from maskops.adapters._producer import Producer

SHARDED = "is sharded over several devices; call maskops on each shard, inside jax.shard_map"

_HOST_ALIGNMENT = 64  # `device_put` copies a NumPy array that has less
_SIZE_BITS, _SMALLEST_STEP = 3, 2**12  # a block is up to a quarter, or a step, larger than asked
# Running a program takes 35 µs on an H100's host, and each further result of it 3 µs.
_BYTES_AT_ONCE = 2**18

_spares: defaultdict[tuple[int, int], list[Reading]] = defaultdict(list)  # by size and device


class _JaxBlock:
    """GPU memory from JAX's allocator, which has it back as soon as the result is dropped."""

    def __init__(self, nbytes: int, ordinal: int) -> None:
        step = max(1 << nbytes.bit_length() >> _SIZE_BITS, _SMALLEST_STEP)
        spares = _spares[kind := ((nbytes // step + 1) * step, ordinal)]
        try:
            reading = spares.pop()
        except IndexError:
            with jax.disable_jit(False):
                arrays = _allocator(*kind)()
            # The export orders our stream behind JAX's, which may still use it for another array.
            reading, *others = (_dlpack.read(array, _dlpack.LEGACY_STREAM) for array in arrays)
            spares += others
        self._ordinal, (_, self._owner, self.address, _, _) = ordinal, reading

    def share_with(self, stream: int | None) -> None:
        order_consumer(self._ordinal, stream)


def _device_of(device: Device) -> Any:
    listed = jax.local_devices(backend="cpu" if device.kind == "cpu" else "gpu")
    return next(own for own in listed if own.local_hardware_id == device.ordinal)


@cache
def _allocator(nbytes: int, ordinal: int) -> Any:
    """Compile a program that allocates, which is JAX's only way. So sizes come in few classes."""
    device = _device_of(Device("cuda", ordinal))
    shape, count = (nbytes // _SMALLEST_STEP, _SMALLEST_STEP), min(_BYTES_AT_ONCE // nbytes, 16)

    def empty() -> list[Any]:
        return [jax.lax.empty(shape, np.uint8) for _ in range(max(count, 1))]

    mesh = jax.sharding.get_abstract_mesh()  # which would claim the program for all its devices
    with (
        jax.core.eval_context(),
        nullcontext() if mesh.empty or mesh.manual_axes else jax.set_mesh(None),
    ):
        return jax.jit(empty, out_shardings=SingleDeviceSharding(device)).lower().compile()


class _JaxDialect(Dialect):
    def result_type(self, function: Callable[..., Any], samples: Sequence[Sample]) -> ArrayType:
        stand_ins = (jax.ShapeDtypeStruct(s, t.dtype, weak_type=t.is_weak) for t, s in samples)
        result = jax.eval_shape(function, *stand_ins)
        return samples[0][0]._replace(dtype=supported(result.dtype), is_weak=result.weak_type)

    def own_function(self, function: Any) -> Any:
        return getattr(jax.numpy, function.__name__, function)

    def own_device(self, like: ArrayType) -> Any:
        return _device_of(like.device)


class Jax(Producer):
    dialect = _JaxDialect()
    adopts_numpy_arrays = False

    def describe(self, array: Any) -> Reading:
        if isinstance(array, jax.core.Tracer) or is_random_key(array):
            raise TracerFound
        if len(array.devices()) > 1:
            raise BadValueError(SHARDED)
        supported(array.dtype)
        key, owner, address, shape, strides = super().describe(array)
        return (key, index_dtype(), array.weak_type), owner, address, shape, strides

    def _export_stream(self, device: Device) -> int:
        return _dlpack.LEGACY_STREAM  # JAX's own streams are never the ones captured

    def array_type(self, key: Any) -> ArrayType:
        return super().array_type(key[0])._replace(index_dtype=key[1], is_weak=key[2])

    def empty(
        self, shape: Shape, strides: Strides, dtype: DType, order: Shape | None, device: Device
    ) -> tuple[Any, int]:
        if device.kind != "cpu":
            view = View.dense(0, shape, dtype, device, order)
            view.owner = _JaxBlock(view.nbytes, device.ordinal)
            view.address = view.owner.address
            return view, view.address
        memory = np.empty(math.prod(shape) * dtype.itemsize + _HOST_ALIGNMENT, np.uint8)
        start, steps = -address_of(memory) % _HOST_ALIGNMENT, [s * dtype.itemsize for s in strides]
        array = np.ndarray(shape, dtype, memory, start, steps)
        return array, address_of(array)

    def export(self, result: Any, subject: Any, stream: int) -> Any:
        if jax.dtypes.canonicalize_dtype(result.dtype) != result.dtype:  # JAX would narrow it
            raise BadValueError(f"the result has dtype {result.dtype}, which needs jax_enable_x64")
        if type(result) is np.ndarray:
            array = jax.device_put(result, *subject[0].devices())
        else:
            array = super().export(result, subject, stream)
        if subject[0].committed or isinstance(array, jax.core.Tracer):  # a constant of some trace
            return array
        # Then JAX may move it to other operands' devices. No public function undoes a commitment.
        return type(array)(array.aval, array.sharding, [array], committed=False)


def is_random_key(leaf: Any) -> bool:
    """Tell whether it holds typed random keys, whose dtype alone is not NumPy's."""
    return isinstance(leaf, jax.Array) and not isinstance(leaf.dtype, np.dtype)


def index_dtype() -> DType:
    return np.dtype(jax.dtypes.canonicalize_dtype(INT64))


@cache
def register_pytree(kind: type[PackedMask]) -> None:
    """Let masks of this class be arguments and results of jitted functions."""

    def restore(form: Any, children: Any) -> PackedMask:
        mask = kind.__new__(kind)
        PackedMask.__init__(mask, children[0], *form)
        return mask

    jax.tree_util.register_pytree_node(kind, lambda m: ([m._table], (m._shape, m._offset)), restore)


FRAMEWORK = Jax(jax.dlpack.from_dlpack)
