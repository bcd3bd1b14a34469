"""The form in which each dtype accumulates. See `_kernels.codecs`."""

from typing import Any, NamedTuple

import numpy as np
import triton.language as tl
from numpy.typing import NDArray

from maskops._core.dtypes import BOOL, DType, is_float, is_time, part_of
from maskops._kernels import codecs
from maskops._plan.formats import format_of
from maskops._plan.launch import Constant

_TRITON_TYPES = {
    "int32": "i32",
    "int64": "i64",
    "uint32": "u32",
    "uint64": "u64",
    "float32": "fp32",
    "float64": "fp64",
}


class Accumulation(NamedTuple):
    """How one dtype accumulates under one operator."""

    codec: codecs.Codec
    dtype: DType  # the accumulator's; of one part, for complex items
    encoded: bool  # the accumulator's bits differ from the stored ones
    identity: int  # as bits

    @property
    def type(self) -> str:
        return _TRITON_TYPES[self.dtype.name]


def accumulation(dtype: DType, operator: str) -> Accumulation:
    """Work out how `dtype` accumulates under `operator`."""
    part = part_of(dtype)
    negates, operator = operator == "subtract", operator.replace("subtract", "add")
    if dtype == BOOL:
        operator = {"add": "max", "multiply": "min"}.get(operator, operator)
    sorted_float = is_float(part) and operator in ("min", "max")
    kind = "f" if is_float(part) and not sorted_float else "i"
    work = np.dtype(f"{kind}{max(part.itemsize, 4)}")
    if part.kind == "u" and part.itemsize >= 4:
        work = part
    codec = codecs.Codec(
        stored=format_of(part),
        OPERATOR=operator,
        WORK=Constant(getattr(tl, work.name)),
        SORTED_FLOAT=sorted_float,
        LOWERS=is_time(dtype) and operator == "max",
        NEGATES=negates,
    )
    identity = int.from_bytes(_identity(work, operator).tobytes(), "little")
    return Accumulation(codec, work, work != part, identity)


def _identity(work: DType, operator: str) -> NDArray[Any]:
    if operator in ("min", "max"):
        limits = np.iinfo(work)
        return np.array(limits.max if operator == "min" else limits.min, work)
    if operator != "add":
        return np.array(1, work)
    return np.array(-0.0).astype(work)  # adding 0.0 would turn -0.0 into 0.0
