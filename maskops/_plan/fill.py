"""Lower `Fill`, and copy operands into the form and the memory that kernels need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskops._core.dtypes import UINT8
from maskops._core.shapes import classified, dense_strides
from maskops._core.view import ALIGNMENT, CPU, View, address_of
from maskops._cuda import transfer
from maskops._kernels import fill as kernels
from maskops._plan.launch import as_words
from maskops._plan.tile_shape import TileOptions
from maskops._plan.tiles import Tiling
from maskops._program.trace import Trace


def fill(trace: Trace, x: View, mask: View, value: View, out: View) -> None:
    # Rows in one tile share the loads of a broadcast mask. Otherwise they only add ragged sectors.
    long_rows = all(mask.strides[axis] for axis, extent in enumerate(mask.shape) if extent > 1)
    x, value, out = as_words(x), as_words(value), as_words(out)
    mask = mask.broadcast(out.shape, 0)
    options = TileOptions(ragged=True, long_rows=long_rows)
    tiling = Tiling(out.shape, [out, x, mask, value], options=options, order=out.order)
    tiling.launch(
        trace,
        kernels.fill,
        x=tiling.operand(x),
        mask=tiling.flags(mask),
        value=tiling.operand(value),
        out=tiling.operand(out),
    )


def copy(trace: Trace, source: View, target: View) -> None:
    """Copy between two views of one shape."""
    tiling, arguments = copy_arguments(source, target)
    tiling.launch(trace, kernels.fill, mask=(), value=(), **arguments)


def copy_arguments(source: View, target: View, warps: int | None = None) -> tuple[Tiling, Any]:
    """Choose tiles for a copy, and state its `x` and `out`."""
    source, target = as_words(source), as_words(target)
    options = TileOptions(ragged=True, warps=warps)
    tiling = Tiling(target.shape, [target, source], options=options, order=target.order)
    return tiling, {"x": tiling.operand(source), "out": tiling.operand(target)}


def set_words(trace: Trace, address: int, count: int, itemsize: int, bits: int) -> None:
    """Give these bits to `count` words from `address` on."""
    word = np.dtype(f"i{itemsize}")
    target = View.dense(address, (count,), word, trace.device)
    copy(trace, View.of_bits(bits, word).broadcast(target.shape), target)


def set_all(trace: Trace, out: View, bits: int) -> None:
    """Give each item of a dense array these bits."""
    set_words(trace, out.address, out.size, out.dtype.itemsize, bits)


def place(trace: Trace, view: View, name: str) -> View:
    """Bring an operand to the device and to its items' alignment, unless it is there."""
    if view.immediate:
        return in_memory(trace, view) if view.dtype.itemsize > 8 else view  # a parameter's most
    view = _simplified(view)
    if view.device != trace.device:
        trace.refuse_capture(f"{name} is on the host; move it to the GPU before graph capture")
        return _upload(trace, view)
    # A GPU faults on an item that straddles its boundary.
    used = [stride for extent, stride in zip(view.shape, view.strides, strict=True) if extent > 1]
    boundary = min(view.dtype.itemsize, 8)
    if all(offset % boundary == 0 for offset in (view.address, *used)):
        return view
    aligned = trace.temporary(view.shape, view.dtype)
    copy(trace, _as_bytes(view), _as_bytes(aligned))
    return aligned


def in_memory(trace: Trace, view: View) -> View:
    """Store an immediate, by a kernel, since a graph cannot capture a copy from the host."""
    if not view.immediate:
        return view
    address = trace.scratch(ALIGNMENT)
    for offset in range(0, view.dtype.itemsize, 8):
        set_words(trace, address + offset, 1, 8, (view.address >> 8 * offset) % 2**64)
    return View(address, view.shape, view.strides, view.dtype, trace.device)


def _simplified(view: View) -> View:
    """State row-major strides by the shape, which settles most later questions about them."""
    shape = tuple(map(classified, view.shape))
    dense = dense_strides(shape, None, view.dtype.itemsize)
    axes = zip(shape[::-1], view.strides[::-1], dense[::-1], strict=True)
    if all(extent == 1 or given == stride for extent, given, stride in axes):
        return view.with_axes(shape, dense)
    return view.with_axes(shape, view.strides)


def _upload(trace: Trace, host: View) -> View:
    """Copy a host array to scratch. Broadcast axes stay broadcast."""
    items = host.without_repeats()
    source = items.address
    if items.strides != dense_strides(items.shape, None, items.dtype.itemsize):
        arguments = source, items.shape, items.strides, items.dtype
        _, source = trace.compute(_gathered, *arguments)
    address = trace.upload(source, items.nbytes)
    return View.dense(address, items.shape, items.dtype, trace.device).broadcast(host.shape)


def _gathered(*view: Any) -> tuple[NDArray[Any], int]:
    items = transfer.download(*view, CPU, 0)  # type: ignore[call-arg]
    return items, address_of(items)


def _as_bytes(view: View) -> View:
    shape, strides = (*view.shape, view.dtype.itemsize), (*view.strides, 1)
    return View(view.address, shape, strides, UINT8, view.device)
