"""Find the adapter for a value's type. One loads only once its framework has been imported."""

import importlib
import sys
from functools import lru_cache

from maskops._dispatch.framework import Framework

# The framework's module, its array class, and our adapter's module.
_BUILT_IN = (
    ("numpy", "ndarray", "_numpy"),
    ("numpy", "generic", "_numpy"),
    ("torch", "Tensor", "_torch"),
    ("cupy", "ndarray", "_cupy"),
    ("jax.core", "Tracer", "_jax"),
    ("jax", "Array", "_jax"),
)

_registered: dict[type, Framework] = {}


def add_framework(kind: type, framework: Framework) -> None:
    _registered[kind] = framework
    framework_for.cache_clear()


@lru_cache(maxsize=256)
def framework_for(kind: type) -> Framework | None:
    """None if it is no array type."""
    for base in kind.__mro__:
        if base in _registered:
            return _registered[base]
    if issubclass(kind, str):  # NumPy's strings are among its scalars
        return None
    for module, class_name, adapter in _BUILT_IN:
        array_class = getattr(sys.modules.get(module), class_name, None)
        if array_class is not None and issubclass(kind, array_class):
            return _load(adapter)
    return _load("_producer") if hasattr(kind, "__dlpack__") else None


def _load(adapter: str) -> Framework:
    framework: Framework = importlib.import_module(f"maskops.adapters.{adapter}").FRAMEWORK
    return framework
