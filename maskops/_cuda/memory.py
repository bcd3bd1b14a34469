"""GPU memory on the default stream, for callers whose framework offers maskops no allocator.

No Python runs when a block dies: a finaliser could come in the middle of someone's graph capture,
and would swallow a Ctrl-C. The block's lease goes onto a queue, which the next call clears.
"""

import weakref
from collections import defaultdict, deque

from maskops._cuda import driver

NO_ORDERING = -1  # DLPack's stream for a consumer that orders its work itself
_DEFAULT_STREAMS = (None, 0, 1)
# The driver takes as long to allocate and free as to launch, so small blocks are kept for reuse.
_SMALLEST_BYTES, _LARGEST_SPARE_BYTES, _SPARES_PER_SIZE = 2**9, 2**20, 8


class _Lease(weakref.ref["Block"]):
    __slots__ = ("address", "is_shared", "nbytes")
    address: int
    nbytes: int
    is_shared: bool  # another stream may be using it


_leases: dict[int, _Lease] = {}  # by address; a weak reference must be alive to call back
_ended: defaultdict[int, deque[_Lease]] = defaultdict(deque)  # by device
_spares: defaultdict[tuple[int, int], list[int]] = defaultdict(list)  # by device and size


class Block:
    """Make one with its device current."""

    __slots__ = ("__weakref__", "_ordinal", "address")

    def __init__(self, nbytes: int, ordinal: int) -> None:
        reclaim(ordinal)
        spares = []
        if nbytes <= _LARGEST_SPARE_BYTES:
            nbytes = 1 << (max(nbytes, _SMALLEST_BYTES) - 1).bit_length()
            spares = _spares[ordinal, nbytes]
        try:
            address = spares.pop()
        except IndexError:
            address = driver.allocate(nbytes, ordinal, 0)
        lease = _Lease(self, _ended[ordinal].append)
        lease.address, lease.nbytes, lease.is_shared = address, nbytes, False
        _leases[address], self._ordinal, self.address = lease, ordinal, address

    def share_with(self, stream: int | None) -> None:
        """Make the block ready for a DLPack consumer's stream."""
        _leases[self.address].is_shared |= stream not in _DEFAULT_STREAMS
        order_consumer(self._ordinal, stream)


def order_consumer(ordinal: int, stream: int | None) -> None:
    """Order a DLPack consumer's stream behind the default one."""
    if stream is not None and stream not in (*_DEFAULT_STREAMS, NO_ORDERING):
        with driver.on_device(ordinal):
            driver.order_streams(ordinal, 0, stream)


def reclaim(ordinal: int) -> None:
    """Free the blocks that have died. The device is current."""
    ended = _ended[ordinal]
    while ended:
        try:
            lease = ended.popleft()
        except IndexError:  # another thread was quicker
            return
        try:
            # A consumer may let go while its kernels still run, on a stream that may be gone.
            if lease.is_shared:
                driver.order_after_device(ordinal, 0)
        except BaseException:
            ended.append(lease)
            raise
        del _leases[lease.address]
        is_small = lease.nbytes <= _LARGEST_SPARE_BYTES
        if is_small and len(spares := _spares[ordinal, lease.nbytes]) < _SPARES_PER_SIZE:
            spares.append(lease.address)
        else:
            driver.free(lease.address, 0)
