"""Keep memory for as long as a captured graph can be replayed.

CUDA tells of a graph's end on a thread of its own, where no Python may run. So it posts a
semaphore, and a later capture lets go of the owners whose semaphores are posted.
"""

import ctypes
from functools import cache
from typing import Any

from maskops._core.locks import REGISTRIES
from maskops._cuda import driver

_SEMAPHORE_BYTES = 64
_held: dict[int, tuple[ctypes.c_void_p, list[Any]]] = {}  # by capture: a semaphore, and owners


def hold_for_graph(owner: Any, stream: int) -> None:
    """Keep `owner` alive for any graph that `stream` is capturing, and all copies of it."""
    if not driver.is_capturing(stream):
        return
    capture, graph = driver.current_capture(stream)
    with REGISTRIES:
        if capture not in _held:
            libc = _libc()
            for ended in [key for key, (flag, _) in _held.items() if libc.sem_trywait(flag) == 0]:
                libc.free(_held.pop(ended)[0])
            # From C's heap, since a graph may outlive the interpreter.
            semaphore = ctypes.c_void_p(libc.malloc(_SEMAPHORE_BYTES))
            libc.sem_init(semaphore, 0, 0)
            driver.call_when_graph_ends(graph, libc.sem_post, semaphore)
            _held[capture] = semaphore, []
        _held[capture][1].append(owner)


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return libc
