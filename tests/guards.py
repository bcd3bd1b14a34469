"""Make faults visible that a comparison of results could miss."""

import ctypes
import importlib
import math
import sys
import weakref

import numpy as np
from numpy.lib.array_utils import byte_bounds

from maskops._core.view import CPU
from maskops._cuda import driver, readback
from maskops._dispatch.framework import Allocator
from maskops._dispatch.signature import arguments_of, inputs_in
from maskops._ops import operands
from tests.paths import has_gpu, installed

POISON = 0xA5


def watch_allocations(monkeypatch, notify):
    """Call `notify(framework, device, address, nbytes, owner)` for each result and all scratch."""

    def watch(kind, name, count_bytes):
        original = vars(kind)[name]

        def method(framework, *arguments):
            owner, address = original(framework, *arguments)
            notify(framework, arguments[-1], address, count_bytes(*arguments), owner)
            return owner, address

        monkeypatch.setattr(kind, name, method)

    for module in ("torch", "cupy"):
        if module in sys.modules or (has_gpu() and installed(module)):
            importlib.import_module(f"maskops.adapters._{module}")
    if "jax" in sys.modules:
        importlib.import_module("maskops.adapters._jax")
    kinds = [Allocator]
    for kind in kinds:
        kinds += kind.__subclasses__()
        if "empty" in vars(kind) and kind.__name__ != "_InPlace":  # which hands out x
            watch(kind, "empty", lambda shape, _, dtype, *__: math.prod(shape) * dtype.itemsize)
        if "scratch" in vars(kind):
            watch(kind, "scratch", lambda nbytes, *_: nbytes)


def poison(framework, device, address, nbytes, _owner):
    """Allocators hand back the last result's memory, which would hide a missing write."""
    if nbytes and device.kind == "cpu":
        ctypes.memset(address, POISON, nbytes)
    elif nbytes and device.kind == "cuda":
        wide, stream = ctypes.c_uint64, framework.current_stream(device)
        driver._call("cuMemsetD8Async", wide(address), POISON, wide(nbytes), wide(stream))


_inputs = []  # the bounds of what the current call may read
_address_and_shape = operands._address_and_shape


def _note_list(items):
    _inputs[:] = [*_inputs[-1000:], byte_bounds(items)]
    return _address_and_shape(items)


operands._address_and_shape = _note_list  # for good, since cached programs refer to it


def confine_interpreter(monkeypatch):
    """Fail on a kernel's access outside the current call's buffers, or its write to an input."""
    from triton.runtime.interpreter import InterpreterBuilder

    from maskops._dispatch.program_tree import ProgramTree

    allocations, cells = [], []
    run, new_cells = ProgramTree.run, readback._new_cells

    def note_cells(found):
        cells.extend((at, at + 8) for cell in found for at in (cell.address, cell.counter))
        return found

    def note_allocation(_framework, _device, address, nbytes, owner):
        allocations.append((weakref.ref(owner), (address, address + nbytes)))

    def run_within_bounds(tree, values, allocator=None):
        arrays = inputs_in(arguments_of(tree.signature, values))
        _inputs[:] = [byte_bounds(array.view.numpy()) for array in arrays if array.view.size]
        allocations.clear()
        return run(tree, values, allocator)

    note_cells(readback._free_cells[CPU])
    monkeypatch.setattr(readback, "_new_cells", lambda *given: note_cells(new_cells(*given)))
    monkeypatch.setattr(ProgramTree, "run", run_within_bounds)
    watch_allocations(monkeypatch, note_allocation)

    def confine(name, pointer_at, mask_at, writes):
        original = getattr(InterpreterBuilder, name)

        def method(self, *arguments):
            pointers = arguments[pointer_at]
            width = pointers.get_element_ty().primitive_bitwidth // 8
            addresses, mask = np.broadcast_arrays(pointers.data, arguments[mask_at].data)
            outside = addresses[mask]
            assert not (outside % width).any(), "misaligned access"
            alive = [bounds for owner, bounds in allocations if owner() is not None]
            for low, high in alive + cells + ([] if writes else _inputs):
                outside = outside[(outside < low) | (outside + width > high)]
            assert outside.size == 0, f"{name} outside the call's buffers"
            return original(self, *arguments)

        monkeypatch.setattr(InterpreterBuilder, name, method)

    confine("create_masked_load", 0, 1, writes=False)
    confine("create_masked_store", 0, 2, writes=True)
    confine("create_atomic_rmw", 1, 3, writes=True)
