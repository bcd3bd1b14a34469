"""Hold other frameworks' arrays until the kernels that read them have finished.

Their allocators know nothing of our stream, and would hand the memory out again at once.
"""

import threading
import time
from typing import Any

from maskops._cuda import driver

_SWEEP_SECONDS = 0.01

_lock = threading.Lock()
_held: list[tuple[driver.Event, Any]] = []
_sweeper_running = False


class Loan:
    """Orders one call against the streams that own its operands."""

    def __init__(
        self, owners: Any, lenders: list[tuple[int, bool]], ordinal: int, stream: int
    ) -> None:
        """A lender is a stream, and whether its framework may overwrite an operand on it."""
        self._owners, self._ordinal, self._stream = owners, ordinal, stream
        self._writers = {theirs for theirs, writes in lenders if writes} - {stream}
        for theirs in {theirs for theirs, _ in lenders} - {stream}:
            driver.Event(ordinal, theirs).hold_back(stream)

    def end(self) -> None:
        finished = driver.Event(self._ordinal, self._stream)
        _hold_until(finished, self._owners)
        for theirs in self._writers:
            finished.hold_back(theirs)


def _hold_until(event: driver.Event, owners: Any) -> None:
    global _sweeper_running
    with _lock:
        _held.append((event, owners))
        start, _sweeper_running = not _sweeper_running, True
    if start:
        threading.Thread(target=_sweep_until_empty, name="maskops-keepalive", daemon=True).start()


def _sweep_until_empty() -> None:
    global _sweeper_running
    driver.ignore_other_threads_captures()
    while True:
        time.sleep(_SWEEP_SECONDS)
        with _lock:
            waiting = _held[:]
            _held.clear()
        # Outside the lock, since dropping an owner runs the framework's code.
        waiting = [entry for entry in waiting if not entry[0].has_passed()]
        with _lock:
            _held.extend(waiting)
            if not _held:
                _sweeper_running = False
                return
