"""The public `register`."""

from collections.abc import Callable
from typing import Any

from maskops._dispatch import entries
from maskops._dispatch.registry import add_framework
from maskops.adapters._producer import Producer


def register(array_type: type, from_dlpack: Callable[[Any], Any]) -> None:
    """Make calls on `array_type`, and on its subclasses, return `from_dlpack(result)`.

    `array_type` must export DLPack. `result` is a `maskops.Array`. A type that has an
    `__array_namespace__` needs no registration.

    >>> import numpy as np, maskops
    >>> class Column(np.ndarray): ...
    >>> register(Column, lambda result: np.from_dlpack(result).view(Column))
    >>> maskops.masked_fill(np.arange(2).view(Column), True, 7)
    Column([7, 7])
    """
    if not isinstance(array_type, type) or not hasattr(array_type, "__dlpack__"):
        raise TypeError(
            "maskops.adapters.register: array_type must be a class with __dlpack__, "
            f"got {array_type!r}"
        )
    if not callable(from_dlpack):
        raise TypeError(
            f"maskops.adapters.register: from_dlpack must be callable, got {from_dlpack!r}"
        )
    add_framework(array_type, Producer(from_dlpack))
    entries.clear()  # they may take this type for another framework's
