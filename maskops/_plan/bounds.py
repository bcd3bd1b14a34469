"""Launch the kernels that take a key, and raise if they met an index that is out of range.

Every kernel is safe with such an index, so no write waits for the check. The host waits for the
check alone, and can queue its next call while the GPU is still busy.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from maskops._core.access import Access
from maskops._core.dtypes import INT64
from maskops._core.errors import BadIndexError
from maskops._core.index_plan import Bounds
from maskops._core.shapes import Shape, counting_strides
from maskops._core.view import Device
from maskops._cuda import transfer
from maskops._kernels import keys as kernels
from maskops._kernels.report import Report
from maskops._plan import tuning
from maskops._plan.fill import set_words
from maskops._plan.keys import KeyedTiling, target_tiling
from maskops._plan.launch import new_report, pointer
from maskops._program.trace import Trace, Wait
from maskops._symbolic.integers import ceil_div, maximum

_NONE_FOUND = 2**63 - 1


class BoundsCheck:
    """The check of one key. The first kernel to visit all its indices makes it."""

    def __init__(self, trace: Trace, access: Access) -> None:
        self._trace, self._access = trace, access
        self._is_due = access.plan.is_checked and access.updates > 0
        self._wait: Wait | None = None

    def check_ahead(self, other_items: int = 0) -> None:
        """Check now, in a pass of its own, if that is little beside the work that follows."""
        if not self._is_due:
            return
        work = self._access.items + other_items
        few = maximum(tuning.UNWAITED_ITEMS, work // tuning.CHECK_AHEAD_RATIO)
        if work >= tuning.UNWAITED_ITEMS and self._access.updates <= few:
            self.check_alone()

    def check_alone(self) -> None:
        """Check in a pass of its own, unless a kernel has done so."""
        if self._is_due:
            self.launch(target_tiling(self._access), kernels.check)

    def take_report(self) -> Report | None:
        """Leave the check to a kernel, which will report how many programs met a bad index."""
        if not self._is_due:
            return None
        cell, report = new_report(self._trace)
        self._is_due, self._wait = False, partial(self._trace.wait_for_failures, cell)
        return report

    def launch(
        self, tiling: KeyedTiling, kernel: Any, unwaited: int = 0, loops: bool = False, **named: Any
    ) -> None:
        """Launch a kernel that takes `key`, and have it check if none has.

        The last `unwaited` items may get a launch of their own, for the host to run ahead.
        `loops`: a program takes several tiles, and so cannot report once.
        """
        trace = self._trace
        if not self._is_due or (self._access.updates <= tuning.UNWAITED_ITEMS and not loops):
            tiling.launch(trace, kernel, key=tiling.key(report=self.take_report()), **named)
            return
        # A report would slow each of many programs. A flag costs them nothing, but needs an event.
        cell, report = new_report(trace)
        flagging, tiles = tiling.key(error_flag=report.cell), tiling.count
        if unwaited:
            tail = maximum(tiles - ceil_div(tiles * unwaited, self._access.items), 0)
            tiling.launch(trace, kernels.check, first=tail, key=flagging)
            tiling.launch(trace, kernel, grid=tail, key=flagging, **named)
        else:
            tiling.launch(trace, kernel, key=flagging, **named)
        event = trace.record_event()
        if unwaited:
            tiling.launch(trace, kernel, first=tail, key=tiling.key(), **named)
        self._is_due, self._wait = False, partial(trace.wait_for_flag, cell, event)

    def raise_later(self) -> None:
        """Have the call wait for the check at its end, and raise if it has failed."""
        assert not self._is_due
        if self._wait:
            look = partial(_raise_if, self._trace, self._access.without_operands())
            self._trace.defer(self._wait, look)


def _raise_if(trace: Trace, access: Access, failures: int) -> None:
    """Find the first bad index, if the check has met any, and raise for it."""
    if failures:
        numbers = counting_strides(access.keyed_shape, access.keyed)
        tiling, first = target_tiling(access, [numbers]), trace.scratch(8)
        set_words(trace, first, 1, 8, _NONE_FOUND)
        tiling.launch(
            trace,
            kernels.find_out_of_range,
            key=tiling.key(),
            numbers=tiling.strides(numbers),
            least=pointer(first, "i64"),
        )
        indices = [
            (view.address, view.strides, view.dtype, axis, size, constant)
            for view, axis, size, _, constant in access.plan.indices
        ]
        bounds = access.plan.bounds
        trace.fail(_raise, first, access.keyed_shape, indices, bounds, trace.device, trace.stream)


def check_indices(trace: Trace, access: Access) -> None:
    """Lower `CheckIndices`."""
    check = BoundsCheck(trace, access)
    check.check_alone()
    check.raise_later()


def flag_bad_indices(trace: Trace, access: Access, flag: int) -> None:
    """Write to the address `flag` if an index is out of range."""
    tiling = target_tiling(access)
    tiling.launch(trace, kernels.check, key=tiling.key(error_flag=pointer(flag, "i64")))


def _raise(
    first: int, shape: Shape, indices: Sequence[Any], bounds: Bounds, device: Device, stream: int
) -> None:
    if (number := int(transfer.download(first, (), (), INT64, device, stream))) != _NONE_FOUND:
        position = np.unravel_index(number, shape or (1,))
        for address, strides, dtype, axis, size, value in indices:
            if value is None:
                address += sum(int(p) * s for p, s in zip(position, strides, strict=False))
                value = int(transfer.download(address, (), (), dtype, device, stream))
            if not (-size if bounds.wrap else 0) <= value < size:
                raise bounds.refusal(value, axis, size)
    raise BadIndexError("an index was out of range, and was overwritten during the call")
