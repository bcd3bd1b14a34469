"""The package's locks. A fork waits for each, since a child could never take one that was held."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# Triton's interpreter patches `triton.language` while it runs, which excludes the compiler too.
LANGUAGE = threading.RLock()
IMPORTS = threading.RLock()  # around a late import, during which Python holds a lock on the module
REGISTRIES = threading.RLock()  # of programs, and of memory that graphs use

if sys.platform != "win32":
    for lock in (REGISTRIES, IMPORTS, LANGUAGE):  # a fork takes the last one first
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )


class cached_property(Generic[T]):
    """`functools.cached_property` without the lock that it has in Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, _owner: Any = None) -> T:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
