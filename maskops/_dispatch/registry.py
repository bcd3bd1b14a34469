"""Find the adapter for a value. One loads only once its framework has been imported."""

import importlib
import sys
from functools import cache, lru_cache
from typing import Any, cast

from maskops._core.locks import IMPORTS
from maskops._core.rank_table import PackedMask
from maskops._core.view import Device
from maskops._cuda import driver
from maskops._dispatch.containers import split
from maskops._dispatch.framework import Framework

# The framework's module, its array class, and our adapter's module.
_BUILT_IN = (
    ("numpy", "ndarray", "adapters._numpy"),
    ("numpy", "generic", "adapters._numpy"),
    ("torch", "Tensor", "adapters._torch"),
    ("cupy", "ndarray", "adapters._cupy"),
    ("jax.core", "Tracer", "adapters._jax"),
    ("jax", "Array", "adapters._jax"),
    ("dask.array", "Array", "_dask"),
)

_NEVER_ARRAYS = frozenset([list, dict, slice, range, complex, bytes])
_ARRAY_LIKE = ("__array__", "__array_interface__", "__array_struct__", "__len__")

_registered: dict[type, Framework] = {}


def add_framework(kind: type, framework: Framework) -> None:
    _registered[kind] = framework
    framework_for.cache_clear()


@lru_cache(maxsize=256)
def framework_for(kind: type) -> Framework | None:
    """Find a type's framework, or None if it is no array type."""
    for base in kind.__mro__:
        if base in _registered:
            return _registered[base]
    if issubclass(kind, str):  # NumPy's strings are among its scalars
        return None
    for module, class_name, adapter in _BUILT_IN:
        array_class = getattr(sys.modules.get(module), class_name, None)
        if array_class is not None and issubclass(kind, array_class):
            return _load(adapter)
    return _load("adapters._producer") if hasattr(kind, "__dlpack__") else None


def framework_of(value: Any) -> Framework | None:
    """Find a value's framework, even where only the instance shows it to be an array."""
    if framework := framework_for(kind := cast(Any, type(value))):
        return framework
    if kind in _NEVER_ARRAYS or isinstance(value, str | PackedMask) or split(value):
        return None
    if hasattr(value, "__dlpack__"):
        return _load("adapters._producer")
    return (
        _load("adapters._array_like") if any(hasattr(value, name) for name in _ARRAY_LIKE) else None
    )


def is_any_capturing(device: Device) -> bool:
    """Tell whether a framework's current stream is being captured into a graph."""
    return any(
        driver.is_capturing(_load(adapter).current_stream(device))
        for module, adapter in (("torch", "adapters._torch"), ("cupy", "adapters._cupy"))
        if sys.modules.get(module)
    )


@cache
def _load(adapter: str) -> Framework:
    with IMPORTS:
        framework: Framework = importlib.import_module(f"maskops.{adapter}").FRAMEWORK
    return framework
