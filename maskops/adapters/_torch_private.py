"""The private names of torch that maskops needs. Inductor's are in `_torch_inductor`."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from maskops._core.rank_table import PackedMask


def _private(path: str) -> Any:
    try:
        return operator.attrgetter(path)(torch._C)
    except AttributeError:
        raise RuntimeError(
            f"maskops needs torch._C.{path}, which torch {torch.__version__} lacks; "
            "use an earlier torch, and report this"
        ) from None


# What compiled torch code calls. The public functions go through the dispatcher, or build a Stream
# object, which is most of their time.
empty_on_cpu = _private("_dynamo.guards._empty_strided_cpu")
empty_on_current_device = _private("_dynamo.guards._empty_strided_cuda")
current_raw_stream: Callable[[int], int]
current_ordinal: Callable[[], int]
if torch.backends.cuda.is_built():
    current_raw_stream = _private("_cuda_getCurrentRawStream")
    current_ordinal = _private("_cuda_getDevice")
else:  # no tensor is on a GPU, and no stream but the default one is current
    current_raw_stream, current_ordinal = lambda _: 0, lambda: 0

count_dispatch_modes: Callable[[], int] = _private("_len_torch_dispatch_stack")
is_jit_tracing: Callable[[], bool] = _private("_is_tracing")
is_transformed: Callable[[Any], bool] = _private("_functorch.is_functorch_wrapped_tensor")
is_batched: Callable[[Any], bool] = _private("_functorch.is_batchedtensor")


def may_have_tangents() -> bool:
    """Tell whether forward-mode differentiation is under way."""
    return forward_ad._current_level >= 0


def is_exporting() -> bool:
    """Tell `torch.export` from `torch.compile`. Dynamo 2.11 takes the public function as true."""
    return torch.compiler._is_exporting_flag


def teach_dynamo_to_invert() -> None:
    """Give Dynamo a rule for `~` on a `Mask`. It calls a class's `__and__`, but not that."""
    from torch._dynamo.variables import BuiltinVariable, UserDefinedObjectVariable

    def call_invert(_builtin: Any, translator: Any, operand: Any) -> Any:
        if isinstance(operand, UserDefinedObjectVariable) and isinstance(operand.value, PackedMask):
            return operand.call_method(translator, "__invert__", [], {})
        return None  # which leaves the operand to Dynamo

    if not hasattr(BuiltinVariable, "call_invert"):  # Dynamo finds its rules by name
        BuiltinVariable.call_invert = call_invert  # type: ignore[attr-defined]
