"""The result for a DLPack producer that offers no way to make an array of its own."""

from typing import Any

from maskops._core.dtypes import DType
from maskops._core.view import View
from maskops.adapters import _dlpack


class Array:
    """A result to pass to any framework's `from_dlpack`, or back to maskops.

    Its memory is freed once it and all its consumers are gone. maskops makes these; users do not.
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
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(
                f"a maskops.Array is exported where it is, on {self.device}, without a copy"
            )
        if self._view.device.kind == "cuda":
            self._view.owner.share_with(stream)
        return _dlpack.write(self._view, versioned=max_version is not None and max_version[0] >= 1)
