"""A stand-in for the CUDA driver, so that the host's side of a GPU call runs on any machine.

Nothing is compiled and no kernel runs. torch's CPU tensors pose as arrays on `cuda:0`.
"""

import contextlib
import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from maskops._core.view import Device
from maskops._cuda import driver, launcher, readback
from maskops._cuda.variant import Variant
from maskops._dispatch import dispatch, registry
from maskops._plan import tuning
from maskops.adapters import _torch


class StandInDriver:
    """Every call succeeds at once, and a kernel's report is `answer`."""

    def __init__(self) -> None:
        self.answer = 0  # a mask's count, or how many indices are out of range
        self.variants: dict[Variant, int] = {}  # with their handles
        self.on_launch: Callable[[Any, Any, Any], None] | None = None
        self._cells = (ctypes.c_int64 * 512)()

    def __getattr__(self, _function: str) -> Callable[..., int]:
        return lambda *_: 0

    def cuCtxGetCurrent(self, context: Any) -> int:
        context._obj.value = 1
        return 0

    def cuMemHostAlloc(self, address: Any, *_: Any) -> int:
        address._obj.value = ctypes.addressof(self._cells)
        return 0

    def cuMemAlloc_v2(self, address: Any, _nbytes: Any) -> int:
        address._obj.value = 2**40
        return 0

    def cuLaunchKernelEx(self, config: Any, handle: Any, parameters: Any, _: None) -> int:
        self._cells[0] = self.answer  # one thread always takes the first cell
        if self.on_launch:
            self.on_launch(config._obj, handle, parameters._obj)
        return 0

    def cuEventSynchronize(self, _event: Any) -> int:
        self._cells[0] = self.answer or -1  # an error flag is written only to set it
        return 0

    def load(self, variant: Variant, *_: Any) -> driver.Function:
        handle = self.variants.setdefault(variant, len(self.variants) + 1)
        return driver.Function(handle, 32 * variant.warps, 0)


class _PosingTorch(_torch.Torch):
    def array_type(self, key: Any) -> Any:
        return super().array_type(key)._replace(device=Device("cuda", 0))


@contextlib.contextmanager
def stand_in() -> Iterator[StandInDriver]:
    fake = StandInDriver()
    replacements = {
        (driver, "_library"): lambda: fake,
        (driver, "_queries"): lambda: fake,
        (driver, "hardware"): lambda _: tuning.H100,
        (driver, "_primary_context"): lambda _: 1,
        (driver, "_this_thread"): driver._ThisThread(),
        (driver, "_free_events"): defaultdict(list),
        (readback, "_free_cells"): defaultdict(list),
        (launcher, "_load"): fake.load,
        (registry, "_registered"): registry._registered | {torch.Tensor: _PosingTorch()},
        (_torch, "empty_on_current_device"): _torch.empty_on_cpu,
        (_torch, "current_raw_stream"): int,
        (_torch, "current_ordinal"): int,
    }
    with contextlib.ExitStack() as undo:
        undo.callback(registry.framework_for.cache_clear)
        for (module, name), value in replacements.items():
            undo.enter_context(mock.patch.object(module, name, value))
        registry.framework_for.cache_clear()
        dispatch.forget()
        undo.callback(dispatch.forget)
        yield fake
