"""Bring one number from a kernel to the host without waiting for the work queued behind it."""

import ctypes
import time
from collections import defaultdict

from maskops._core.view import CPU, Device
from maskops._cuda import driver

_PENDING = -1
_CELL_BYTES, _CELLS_PER_PAGE = 64, 64
# Polling holds the GIL and cannot see a failed launch, so a longer wait blocks in the driver.
_POLL_SECONDS = 1e-3

_free_cells: defaultdict[Device, list["Cell"]] = defaultdict(list)


class Cell:
    """A word of host memory at `address` that kernels can write, lent to a call until its wait.

    `counter` is the address of a word on the device, which is zero whenever the cell is free.
    A cell that is abandoned before its wait is never used again, since a store may still be due.
    """

    __slots__ = ("_pool", "_word", "address", "counter")

    def __init__(self, device: Device, word: ctypes.c_int64, counter: int) -> None:
        self._pool, self._word = _free_cells[device], word
        self.address, self.counter = ctypes.addressof(word), counter

    def wait_for_report(self, stream: int) -> int:
        """Wait for a kernel in which one thread always stores a non-negative number."""
        word, deadline = self._word, 0.0
        while (value := word.value) == _PENDING:
            now = time.perf_counter()
            deadline = deadline or now + _POLL_SECONDS
            if now > deadline:
                driver.synchronize(stream)
        self._pool.append(self)
        return value

    def wait_for_flag(self, ordinal: int, event: ctypes.c_void_p | None) -> int:
        """Wait for `event`, which follows kernels in which any thread may store a 1."""
        if event:
            driver.wait_for_event(ordinal, event)
        is_set = self._word.value != _PENDING
        self._pool.append(self)
        return int(is_set)


def take_cell(device: Device, stream: int) -> tuple[Cell, int, int]:
    """Borrow a cell, and give its address and its counter's too."""
    pool = _free_cells[device]
    try:
        cell = pool.pop()
    except IndexError:
        cell, *spares = _new_cells(device, stream)
        pool += spares
    cell._word.value = _PENDING
    return cell, cell.address, cell.counter


def _new_cells(device: Device, stream: int) -> list[Cell]:
    if device == CPU:
        pair = (ctypes.c_int64 * 2)()
        return [Cell(device, ctypes.c_int64.from_buffer(pair), ctypes.addressof(pair) + 8)]
    nbytes = _CELL_BYTES * _CELLS_PER_PAGE
    words, counters = driver.allocate_pinned(nbytes), driver.allocate_zeroed(nbytes, stream)
    return [
        Cell(device, ctypes.c_int64.from_address(words + offset), counters + offset)
        for offset in range(0, nbytes, _CELL_BYTES)
    ]
