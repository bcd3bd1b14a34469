"""List keys as targets or as digits, and give each key its rank among the distinct ones.

A key's *code* is its distance from the least key that may occur.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from maskops._kernels.expressions import fetch
from maskops._kernels.positions import Extent, divide, dot, own_block, unravel
from maskops._kernels.ranks import RankTable, rank_of


class Items(NamedTuple):
    base: tl.tensor  # a pointer or an `Expression`
    extents: tl.tuple  # with the strides, a row-major walk
    strides: tl.tuple
    ARE_BOOLS: tl.constexpr


class Keys(NamedTuple):
    length: tl.tensor
    batch_length: Extent | None
    least: tl.tensor
    codes: tl.tensor | None  # how many there are. A key that is dropped gets this one.


@triton.jit
def list_key_targets(
    keys: Keys, items: Items, span: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Write each key's position in a table that has `span` for each batch, or -1 if it has none."""
    index = own_block(keys.length, BLOCK)
    code = _code_of(_read(items, index, index < keys.length), keys)
    target = _batch_of(index, keys) * span + code.to(span.dtype)
    tl.store(out + index, tl.where(_is_kept(code, keys), target, -1), mask=index < keys.length)


@triton.jit
def list_digits(
    keys: Keys,
    items: Items,
    order: tl.tensor | None,
    shift: tl.tensor | None,
    out: tl.tensor,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write some bits of each code, in `order`. Without a `shift`, write its batch instead."""
    index = own_block(keys.length, BLOCK)
    exists = index < keys.length
    position = index if order is None else tl.load(order + index, mask=exists)
    if shift is None:
        digits = _batch_of(position, keys)
    else:
        digits = _code_of(_read(items, position, exists), keys) >> shift & (2**BITS - 1)
    tl.store(out + index, digits, mask=exists)


@triton.jit
def find_firsts(
    keys: Keys,
    items: Items,
    order: tl.tensor,
    in_order: tl.tensor,
    firsts: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """List the keys in `order`, and flag the first of each run that is kept."""
    index = own_block(keys.length, BLOCK)
    exists = index < keys.length
    follows = exists & (index > _batch_of(index, keys) * _batch_length(keys))
    key = _read(items, tl.load(order + index, mask=exists), exists)
    previous = _read(items, tl.load(order + index - 1, mask=follows), follows)
    is_first = _is_kept(_code_of(key, keys), keys) & ~(follows & (key == previous))
    tl.store(in_order + index, key, mask=exists)
    tl.store(firsts + index, is_first, mask=exists)


@triton.jit
def rank_by_target(
    keys: Keys,
    targets: tl.tensor,
    span: tl.tensor,
    marks: RankTable,
    missing: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Write each key's rank, from a table that marks their `targets`."""
    index = own_block(keys.length, BLOCK)
    target = tl.load(targets + index, mask=index < keys.length, other=-1)
    rank = _rank_in_batch(marks, target, target >= 0, _batch_of(index, keys) * span, keys)
    tl.store(out + index, tl.where(target >= 0, rank, missing), mask=index < keys.length)


@triton.jit
def rank_by_order(
    keys: Keys,
    order: tl.tensor,
    in_order: tl.tensor,
    firsts: RankTable,
    missing: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Write each key's rank, from what `find_firsts` has found."""
    index = own_block(keys.length, BLOCK)
    exists, start = index < keys.length, _batch_of(index, keys) * _batch_length(keys)
    rank = _rank_in_batch(firsts, index + 1, exists, start, keys) - 1
    if keys.codes is not None:
        is_kept = _is_kept(_code_of(tl.load(in_order + index, mask=exists), keys), keys)
        rank = tl.where(is_kept, rank, missing)
    tl.store(out + tl.load(order + index, mask=exists), rank, mask=exists)


@triton.jit
def _read(items: Items, position: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    offset = dot(unravel(position, items.extents), items.strides)
    key = tl.ravel(fetch(items.base, offset[:, None], wanted[:, None]))
    if items.ARE_BOOLS:
        key = (key != 0).to(key.dtype)
    return key


@triton.jit
def _code_of(key: tl.tensor, keys: Keys) -> tl.tensor:
    code = key.to(tl.int64).to(tl.uint64) - keys.least
    if keys.codes is not None:
        code = tl.minimum(code, keys.codes)
    return code


@triton.jit
def _is_kept(code: tl.tensor, keys: Keys) -> tl.tensor:
    return tl.full(code.shape, 1, tl.int1) if keys.codes is None else code < keys.codes


@triton.jit
def _batch_of(position: tl.tensor, keys: Keys) -> tl.tensor:
    if keys.batch_length is None:
        batch = tl.zeros_like(position)
    else:
        batch = divide(position, keys.batch_length)[0]
    return batch


@triton.jit
def _batch_length(keys: Keys) -> tl.tensor:
    return keys.length if keys.batch_length is None else keys.batch_length.size


@triton.jit
def _rank_in_batch(
    table: RankTable, position: tl.tensor, wanted: tl.tensor, start: tl.tensor, keys: Keys
) -> tl.tensor:
    rank = rank_of(table, position, wanted)[1]
    if keys.batch_length is not None:
        rank -= rank_of(table, start, wanted)[1]
    return rank
