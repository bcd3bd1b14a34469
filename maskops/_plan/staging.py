"""Bring an operand into a form and a place that kernels can read."""

from typing import Any

from numpy.typing import NDArray

from maskops._core.dtypes import UINT8
from maskops._core.shapes import classified, dense_strides
from maskops._core.view import ALIGNMENT, CPU, View, address_of
from maskops._cuda import transfer
from maskops._plan.elementwise import copy, set_words
from maskops._program.trace import Trace


def place(trace: Trace, view: View, name: str) -> View:
    if view.immediate:
        return in_memory(trace, view) if view.dtype.itemsize > 8 else view  # a parameter's most
    view = _simplified(view)
    if view.device != trace.device:
        reason = f"{name} is on the host; move it to the GPU before graph capture"
        trace.call(transfer.refuse_capture, trace.stream, reason)
        return _upload(trace, view)
    # A GPU faults on an item that straddles its boundary.
    used = [stride for extent, stride in zip(view.shape, view.strides, strict=True) if extent > 1]
    boundary = min(view.dtype.itemsize, 8)
    if all(offset % boundary == 0 for offset in (view.address, *used)):
        return view
    return row_major_copy(trace, view)


def row_major_copy(trace: Trace, view: View) -> View:
    """Made byte by byte, so the items may straddle their boundaries."""
    target = View.dense(trace.scratch(view.nbytes), view.shape, view.dtype, trace.device)
    copy(trace, _as_bytes(view), _as_bytes(target))
    return target


def in_memory(trace: Trace, view: View) -> View:
    """Store an immediate. By kernel, since a graph cannot capture a copy from the host."""
    if not view.immediate:
        return view
    address = trace.scratch(ALIGNMENT)
    for offset in range(0, view.dtype.itemsize, 8):
        set_words(trace, address + offset, 1, 8, (view.address >> 8 * offset) % 2**64)
    return View(address, view.shape, view.strides, view.dtype, trace.device)


def _simplified(view: View) -> View:
    """The same view, with row-major strides stated by its shape. That settles most questions."""
    shape = tuple(map(classified, view.shape))
    dense = dense_strides(shape, None, view.dtype.itemsize)
    axes = zip(shape[::-1], view.strides[::-1], dense[::-1], strict=True)
    if all(extent == 1 or given == stride for extent, given, stride in axes):
        return view.with_axes(shape, dense)
    return view.with_axes(shape, view.strides)


def _upload(trace: Trace, host: View) -> View:
    """Broadcast axes stay broadcast."""
    items = host.without_repeats()
    source = items.address
    if items.strides != dense_strides(items.shape, None, items.dtype.itemsize):
        arguments = source, items.shape, items.strides, items.dtype
        _, source = trace.compute(_gathered, *arguments)
    address = trace.scratch(items.nbytes)
    trace.call(transfer.upload, address, source, items.nbytes, trace.stream)
    return View.dense(address, items.shape, items.dtype, trace.device).broadcast(host.shape)


def _gathered(*view: Any) -> tuple[NDArray[Any], int]:
    items = transfer.download(*view, CPU, 0)  # type: ignore[call-arg]
    return items, address_of(items)


def _as_bytes(view: View) -> View:
    shape, strides = (*view.shape, view.dtype.itemsize), (*view.strides, 1)
    return View(view.address, shape, strides, UINT8, view.device)
