"""GPU memory for callers whose framework offers maskops no allocator."""

import sys
from collections import defaultdict

from maskops._cuda import driver

_DEFAULT_STREAMS = (None, 0, 1)
_NO_ORDERING = -1  # DLPack's stream for a consumer that orders its work itself

# The driver takes as long to allocate and free as to launch, so small blocks are kept for reuse.
_SMALLEST_BYTES, _LARGEST_SPARE_BYTES, _SPARES_PER_SIZE = 2**9, 2**20, 8
_spares: defaultdict[tuple[int, int], list[int]] = defaultdict(list)  # by device and size


class Block:
    """A stream-ordered allocation. If it outlives its call, `stream` must be the default stream."""

    __slots__ = ("_ordinal", "_shared", "_spares", "_stream", "address")

    def __init__(self, nbytes: int, ordinal: int, stream: int) -> None:
        self._ordinal, self._stream, self._shared, self.address = ordinal, stream, False, 0
        self._spares = None
        if stream == 0 and nbytes <= _LARGEST_SPARE_BYTES:  # one stream orders all their uses
            nbytes = 1 << (max(nbytes, _SMALLEST_BYTES) - 1).bit_length()
            self._spares = _spares[ordinal, nbytes]
        try:
            self.address = (self._spares or []).pop()
        except IndexError:
            self.address = driver.allocate(max(nbytes, 1), ordinal, stream)

    def share_with(self, stream: int | None) -> None:
        """Order a DLPack consumer's stream behind the work that fills this block."""
        if stream in _DEFAULT_STREAMS:
            return
        self._shared = True
        if stream is not None and stream != _NO_ORDERING:
            with driver.on_device(self._ordinal):
                driver.Event(self._ordinal, self._stream).hold_back(stream)

    def __del__(self) -> None:
        if not self.address or sys.is_finalizing():
            return
        if self._shared:
            # A consumer may let go while its kernels still run, on a stream that may be gone.
            with driver.on_device(self._ordinal):
                driver.hold_back_for_device(self._ordinal, self._stream)
        if self._spares is not None and len(self._spares) < _SPARES_PER_SIZE:
            self._spares.append(self.address)
        else:
            with driver.on_device(self._ordinal):
                driver.free(self.address, self._stream)
