"""Teach Dynamo `~` on a `Mask`. It calls a class's `__and__`, but has no rule for `__invert__`."""

from typing import Any

from torch._dynamo.variables import BuiltinVariable, UserDefinedObjectVariable

from maskops._core.rank_table import PackedMask


def _call_invert(_builtin: Any, translator: Any, operand: Any) -> Any:
    """None leaves any other operand to Dynamo."""
    if isinstance(operand, UserDefinedObjectVariable) and isinstance(operand.value, PackedMask):
        return operand.call_method(translator, "__invert__", [], {})
    return None


if not hasattr(BuiltinVariable, "call_invert"):  # Dynamo finds its rules by name
    BuiltinVariable.call_invert = _call_invert  # type: ignore[attr-defined]
