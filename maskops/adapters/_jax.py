"""JAX arrays outside a trace. They come and go through DLPack."""

import math
from functools import cache
from typing import Any

import jax
import numpy as np

from maskops._core.dtypes import INT64, DType, supported
from maskops._core.errors import BadValueError
from maskops._core.rank_table import PackedMask
from maskops._core.shapes import Shape, Strides
from maskops._core.view import Device, address_of
from maskops._dispatch.framework import Reading, TracerFound
from maskops._ops.operation import ArrayType
from maskops.adapters._dlpack import LEGACY_STREAM
from maskops.adapters._producer import Producer

SHARDED = "is sharded over several devices; call maskops on each shard, inside jax.shard_map"

_HOST_ALIGNMENT = 64  # `device_put` copies a NumPy array that has less


class Jax(Producer):
    adopts_numpy_arrays = False

    def read(self, array: Any) -> Reading:
        if isinstance(array, jax.core.Tracer):
            raise TracerFound
        if len(array.devices()) > 1:
            raise BadValueError(SHARDED)
        supported(array.dtype)
        key, owner, address, shape, strides = super().read(array)
        return (key, index_dtype(), array.weak_type), owner, address, shape, strides

    def _export_stream(self, device: Device) -> int:
        return LEGACY_STREAM  # JAX's own streams are never the ones captured

    def array_type(self, key: Any) -> ArrayType:
        return super().array_type(key[0])._replace(index_dtype=key[1], is_weak=key[2])

    def empty(
        self, shape: Shape, strides: Strides, dtype: DType, order: Shape | None, device: Device
    ) -> tuple[Any, int]:
        if device.kind != "cpu":
            return super().empty(shape, strides, dtype, order, device)
        memory = np.empty(math.prod(shape) * dtype.itemsize + _HOST_ALIGNMENT, np.uint8)
        start, steps = -address_of(memory) % _HOST_ALIGNMENT, [s * dtype.itemsize for s in strides]
        array = np.ndarray(shape, dtype, memory, start, steps)
        return array, address_of(array)

    def export(self, result: Any, subject: Any) -> Any:
        if jax.dtypes.canonicalize_dtype(result.dtype) != result.dtype:  # JAX would narrow it
            raise BadValueError(f"the result has dtype {result.dtype}, which needs jax_enable_x64")
        if type(result) is np.ndarray:
            array = jax.device_put(result, *subject[0].devices())
        else:
            array = super().export(result, subject)
        if subject[0].committed or isinstance(array, jax.core.Tracer):  # a constant of some trace
            return array
        # Then JAX may move it to other operands' devices. No public function undoes a commitment.
        return type(array)(array.aval, array.sharding, [array], committed=False)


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
