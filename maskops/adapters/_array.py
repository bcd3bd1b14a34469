"""The result for a DLPack producer that offers no way to make an array of its own."""

from typing import Any

from maskops._core.dtypes import DType
from maskops._core.errors import RefusalError
from maskops._core.view import CPU, View
from maskops._cuda.transfer import download
from maskops._dispatch.dispatch import dispatch
from maskops._dispatch.signature import split_call
from maskops._ops import indexing
from maskops.adapters import _dlpack


class Array:
    """A result to pass to any framework's `from_dlpack`, or back to maskops.

    Its memory is reused once it and all its consumers are gone. maskops makes these; users do not.
    """

    __slots__ = ("_view",)

    def __init__(self, view: View, /) -> None:
        self._view = view

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def dtype(self) -> DType:
        """A NumPy dtype, from ml_dtypes for bfloat16 and float8."""
        return self._view.dtype

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return str(self._view.device)

    def __repr__(self) -> str:
        return f"maskops.Array(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_pair(self._view.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        view, here = self._view, self.__dlpack_device__()
        moves = dl_device is not None and tuple(dl_device) != here
        if moves and (copy is False or tuple(dl_device or ()) != _dlpack.device_pair(CPU)):
            raise BufferError(
                f"a maskops.Array on {self.device} can go nowhere else but to the CPU, as a copy"
            )
        try:
            if moves or (copy and view.device == CPU):
                items = download(view.address, view.shape, view.strides, view.dtype, view.device, 0)
                view = View.of_numpy(items)
            elif copy:
                view = self._copy()._view
            if view.device != CPU:
                view.owner.share_with(stream)
        except RefusalError as refusal:
            raise refusal.for_function("Array") from None
        versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.write(view, versioned, is_copy=view is not self._view)

    def _copy(self) -> "Array":
        whole = {"x": self, "key": (), "along": False, "mode": "raise", "fill_value": 0}
        copy: Array = dispatch(*split_call(indexing.get, whole))[0]
        return copy
