"""Order a call against the frameworks that lend it operands. Nothing is held once it returns."""

from collections.abc import Collection

from maskops._core.errors import BadSettingError
from maskops._core.view import Device
from maskops._cuda import driver, memory
from maskops._dispatch.framework import Framework
from maskops._dispatch.registry import is_any_capturing


class Loan:
    """Not for a captured stream: the caller has a graph's inputs ready and alive at a replay."""

    def __init__(self, lenders: Collection[Framework], device: Device, stream: int) -> None:
        self._ordinal, self._stream = device.ordinal, stream
        self._streams = {lender.current_stream(device) for lender in lenders} - {stream}
        # A lender whose streams are unknown may free, donate or overwrite on any of them.
        self._waits = not all(lender.has_own_stream for lender in lenders)
        if self._waits and is_any_capturing(device):
            raise BadSettingError(
                "a graph is being captured, and this call would run outside it; "
                "pass an x of the framework that captures"
            )
        for theirs in self._streams:
            driver.order_streams(self._ordinal, theirs, stream)

    def end(self) -> None:
        if self._waits:
            memory.reclaim(self._ordinal)  # the call's scratch
            driver.synchronize(self._stream)
            return
        for theirs in self._streams:
            driver.order_streams(self._ordinal, self._stream, theirs)
