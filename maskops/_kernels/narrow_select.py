"""Select dense items of one or two bytes, with loads and stores that are wide all the same."""

import triton
import triton.language as tl

from maskops._kernels import shared
from maskops._kernels.ranks import (
    CHUNK_SHIFT,
    ENTRY_BITS,
    ENTRY_SHIFT,
    RankTable,
    chunk_start,
    rank_in_entry,
    rank_of,
)
from maskops._kernels.tiles import STREAMED


@triton.jit
def select_in_words(
    table: RankTable,
    x: tl.tensor,
    length: tl.tensor,
    out: tl.tensor,
    limit: tl.tensor,
    SPAN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Compact SPAN items in shared memory, and store them BLOCK words at a time.

    Both arrays are aligned, and SPAN divides a chunk. A cell lies in its word as it will in `out`.
    """
    ITEM: tl.constexpr = x.dtype.element_ty
    WORD: tl.constexpr = 64 // ITEM.primitive_bitwidth
    VECTOR: tl.constexpr = 2 * WORD
    CELLS: tl.constexpr = SPAN + WORD
    first = tl.program_id(0).to(length.dtype) * SPAN
    number, item = tl.arange(0, SPAN // VECTOR), tl.arange(0, VECTOR)
    entries = table.entries + (first >> ENTRY_SHIFT)
    entry = tl.load(entries + (number * VECTOR >> ENTRY_SHIFT), eviction_policy=STREAMED)
    start = rank_of(table, first, True)[1]
    end = tl.minimum(rank_of(table, tl.minimum(first + SPAN, length), True)[1], limit)
    origin = start // WORD * WORD  # the rank of cell 0

    whole = (tl.minimum(length - first, SPAN) // VECTOR).to(tl.int32)
    bits = tl.where(number < whole, (entry >> number * VECTOR % ENTRY_BITS) & (2**VECTOR - 1), 0)
    given = (x + first).to(tl.pointer_type(tl.int64))
    vectors = tl.load(given + (2 * number[:, None] + tl.arange(0, 2)), mask=bits[:, None] != 0)
    cell = (chunk_start(table, first >> CHUNK_SHIFT) - origin).to(tl.int32)
    shared.put_hits(cell + rank_in_entry(entry, number * VECTOR)[1], vectors, bits, ITEM, CELLS)
    if whole < SPAN // VECTOR:  # x may end inside a vector
        position = first + whole * VECTOR + item
        hit, rank = rank_of(table, position, position < length)
        shared.put((rank - origin).to(tl.int32), tl.load(x + position, mask=hit), hit, CELLS)
    tl.debug_barrier()

    out += origin
    low, high = (start - origin).to(tl.int32), (tl.maximum(end, start) - origin).to(tl.int32)
    done = tl.minimum(low, 1)
    while done < high // WORD:
        word = done + tl.arange(0, BLOCK)
        words = shared.get(tl.minimum(word, high // WORD), tl.int64, CELLS // WORD)
        tl.store(out.to(tl.pointer_type(tl.int64)) + word, words, mask=word < high // WORD)
        done += BLOCK
    edge = tl.where(item < WORD, item, high // WORD * WORD + item - WORD)  # words that are shared
    tl.store(out + edge, shared.get(edge, ITEM, CELLS), mask=(low <= edge) & (edge < high))
