"""List keys as targets or as codes, and give each key its rank among the distinct ones.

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
def list_codes(
    keys: Keys, items: Items, order: tl.tensor | None, out: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Write each key's code, in `order`. Without `items`, write its batch instead."""
    index = own_block(keys.length, BLOCK)
    exists = index < keys.length
    position = index if order is None else tl.load(order + index, mask=exists)
    if len(items) > 0:
        code = _code_of(_read(items, position, exists), keys)
    else:
        code = _batch_of(position, keys)
    tl.store(out + index, code, mask=exists)


@triton.jit
def find_firsts(
    keys: Keys, codes: tl.tensor, in_order: tl.tensor, firsts: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Turn sorted codes back into keys, and flag the first of each run that is kept."""
    index = own_block(keys.length, BLOCK)
    exists = index < keys.length
    follows = exists & (index > _batch_of(index, keys) * _batch_length(keys))
    code = tl.load(codes + index, mask=exists)
    repeats = follows & (code == tl.load(codes + index - 1, mask=follows))
    tl.store(in_order + index, code + keys.least, mask=exists)
    tl.store(firsts + index, _is_kept(code, keys) & ~repeats, mask=exists)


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
def rank_sorted(
    keys: Keys,
    codes: tl.tensor,
    firsts: RankTable,
    missing: tl.tensor,
    order: tl.tensor | None,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Write each sorted key's rank. With the `order`, it goes to where the key came from."""
    index = own_block(keys.length, BLOCK)
    exists, start = index < keys.length, _batch_of(index, keys) * _batch_length(keys)
    rank = _rank_in_batch(firsts, index + 1, exists, start, keys) - 1
    if keys.codes is not None:
        rank = tl.where(_is_kept(tl.load(codes + index, mask=exists), keys), rank, missing)
    position = index if order is None else tl.load(order + index, mask=exists)
    tl.store(out + position, rank, mask=exists)


@triton.jit
def unsort(
    keys: Keys, order: tl.tensor, ranks: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Move each rank to where its key came from."""
    index = own_block(keys.length, BLOCK)
    exists = index < keys.length
    tl.store(out + tl.load(order + index, mask=exists), tl.load(ranks + index, mask=exists), exists)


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
