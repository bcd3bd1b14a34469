"""Check the indices of gathers in the kernels that evaluate them.

All checks before one wait share a flag. It only tells that one has failed, and so each is then
made again by itself, to find the index.
"""

from functools import partial
from typing import Any

from maskops._primitives.base import gpu
from maskops._program.lazy import Check
from maskops._program.trace import Trace


class Checks:
    """The checks that the host's next wait will settle."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._checks = trace, list[Check]()
        self._cell, self._flag, _ = trace.take_cell()
        self._event: Any = None
        self._answer: int | None = None

    def expect(self, check: Check) -> None:
        """Offer a check to the kernels to come."""
        self._trace.refuse_waiting(check.advice)
        check.flag = self._flag
        self._checks.append(check)

    def raise_later(self, check: Check) -> None:
        """Give a check its turn among the call's errors."""
        assert check in self._checks, "a wait has come since it was expected"
        self._trace.defer(self._wait, partial(_check_again, self._trace, check))

    def close(self) -> None:
        """Launch each check that no kernel has made."""
        for check in self._checks[::-1]:  # a later one's kernel may make an earlier one
            if check.flag is not None:
                check.flag = None
                gpu.flag_bad_indices(self._trace, check.access, self._flag)
        self._event = self._trace.record_event()

    def _wait(self) -> int:
        if self._answer is None:
            self._answer = self._trace.wait_for_flag(self._cell, self._event)
        return self._answer


def _check_again(trace: Trace, check: Check, is_flagged: int) -> None:
    if is_flagged:
        gpu.check_indices(trace, check.access)
        trace.settle()
