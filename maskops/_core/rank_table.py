"""The sizes in a rank table. Kernels and routines write the format of `_kernels.ranks`."""

from typing import Any

from maskops._core.shapes import Shape

ENTRY_SHIFT = 4
CHUNK_SHIFT = 14  # at most 14, so that a count and its entry stay positive
ENTRY_BITS, CHUNK_BITS = 1 << ENTRY_SHIFT, 1 << CHUNK_SHIFT
CHUNK_ENTRIES = CHUNK_BITS // ENTRY_BITS


def chunk_count(length: int) -> int:
    return length // CHUNK_BITS + 1


def table_words(length: int) -> int:
    """Count a table's 32-bit words: the entries, then a 64-bit start for each chunk and the end."""
    return chunk_count(length) * (CHUNK_ENTRIES + 2) + 2


class PackedMask:
    """All that the layers below `Mask` need to know of one.

    `table` is its rank table, as an int32 array; or, with an `offset`, the caller's words.
    """

    def __init__(self, table: Any, shape: Shape, offset: int | None = None) -> None:
        self._table, self._shape, self._offset = table, shape, offset
