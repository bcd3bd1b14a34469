"""Reduce into an accumulator with atomics."""

import math
from typing import Any, NamedTuple

from maskops._core.access import Access
from maskops._core.dtypes import COMPLEX
from maskops._core.view import View
from maskops._kernels import atomics as kernels
from maskops._kernels import terms as term_kernels
from maskops._kernels.words import Tail
from maskops._plan import tuning
from maskops._plan.codecs import Accumulation
from maskops._plan.elementwise import set_words
from maskops._plan.indices.bands import band_arguments, column_bands, count_bands
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.keys import KeyedTiling, memory_order
from maskops._plan.launch import Constant, Number, launch, pointer, word_type
from maskops._plan.offsets import as_words
from maskops._plan.tile_shape import TileOptions
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, minimum

_LINE_WORDS = 32  # replicas start on cache lines of their own


class Terms(NamedTuple):
    """For an accumulator that takes something other than the values. See `_kernels.terms`."""

    values: Accumulation
    form: str = "value"
    found: View | None = None
    fraction_bits: Number | None = None


def accumulate(
    trace: Trace,
    check: BoundsCheck,
    access: Access,
    form: Accumulation,
    sums: View,
    terms: Terms | None = None,
    tail: Tail | None = None,
) -> None:
    """`sums` has x's shape; or is in words, with an axis for a complex item's halves.

    If it holds narrow integers, it starts on a word, and needs a `tail` unless it ends with one.
    """
    halves, itemsize = access.values.dtype in COMPLEX, form.dtype.itemsize
    terms, operation = terms or Terms(form), form.codec.OPERATION
    sums, values = as_words(sums, sums.dtype in COMPLEX), as_words(access.values, halves)
    length = sums.size
    step = ceil_div(length, _LINE_WORDS) * _LINE_WORDS
    room = minimum(tuning.REPLICA_WORDS, values.size // tuning.UPDATES_PER_REPLICA_WORD)
    is_narrow = sums.dtype.itemsize < itemsize
    is_crowded = operation != "multiply" and values.size >= tuning.REPLICATED_ITEMS
    has_replicas = is_crowded and not is_narrow and tuning.FEWEST_REPLICAS * step <= room
    replicas, table = 1, sums
    if has_replicas:  # a power of two
        replicas = 1 << (minimum(room // step, tuning.MOST_REPLICAS).bit_length() - 1)
        address = trace.scratch(replicas * step * itemsize)
        table = View(address, sums.shape, sums.strides, sums.dtype, sums.device)
        set_words(trace, address, replicas * step, itemsize, form.identity)

    window, steps = access.plan.window(table)
    positions = [access.order_strides] * ("position" in terms.form)
    if has_bands := _bands_pay(access, sums, window):
        options = TileOptions(scalar=tuning.BANDS, vectors=False, flat=True)
    else:
        options = _tile_options(access, window, operation)._replace(leads=False)
    reach = tuning.REPLICA_WORDS if has_replicas else 0
    order = memory_order(sums, window, steps)
    tiling = KeyedTiling(
        access, window.shape, steps, window, [values], positions, options, order=order, reach=reach
    )
    found = terms.found and access.plan.window(terms.found).view
    unwaited = tuning.UNWAITED_REPLICATED_ITEMS if has_replicas else tuning.UNWAITED_ITEMS
    visits: dict[str, Any] = {"bands": (), "unwaited": unwaited}
    if has_bands:
        visits = band_arguments(tiling, count_bands(sums.nbytes), length)
    check.launch(
        tiling,
        kernels.accumulate,
        terms=term_kernels.Terms(
            tiling.operand(values),
            terms.values.codec,
            tiling.strides(positions[0]) if positions else (),
            found and pointer(found.address, word_type(found.dtype.itemsize)),
            terms.fraction_bits,
            terms.form,
        ),
        sums=kernels.Sums(
            items=tiling.operand(window, None if is_narrow else form.type),
            tail=tail or (),
            replica_mask=replicas - 1,
            replica_step=Number(step if has_replicas else 0, multiple=_LINE_WORDS),
            OPERATION=operation,
            BY_ROW=not tiling.varies_along_columns()
            and tiling.column_stride(window.strides) != 0
            and not has_bands
            and terms.form != "position of the best",
        ),
        **visits,
    )
    if has_replicas:
        block = tuning.FOLD.items // tuning.FOLDED_REPLICAS
        launch(
            trace,
            kernels.fold,
            grid=ceil_div(length, block) * ceil_div(replicas, tuning.FOLDED_REPLICAS),
            warps=tuning.FOLD.warps,
            wide=False,
            replicas=pointer(table.address, form.type),
            count=replicas,
            step=step,
            sums=pointer(sums.address, form.type),
            length=length,
            identity=Number(form.identity, word_type(itemsize)),
            OPERATION=operation,
            REPLICAS=Constant(tuning.FOLDED_REPLICAS),
            BLOCK=Constant(block),
        )


def try_in_one_launch(
    trace: Trace, check: BoundsCheck, access: Access, form: Accumulation, out: View
) -> bool:
    """Copy, check and reduce at once, if each program can afford to read all updates."""
    x, config, halves = access.plan.x, tuning.ONE_LAUNCH, out.dtype in COMPLEX
    window, steps = access.plan.window(as_words(out, halves))
    words, is_one_word = out.nbytes // form.dtype.itemsize, x.immediate and not halves
    axes = zip(x.shape, x.strides, out.strides, strict=True)
    is_like_out = not x.immediate and all(n <= 1 or a == b for n, a, b in axes)
    if (
        math.prod(window.shape) > tuning.ONE_LAUNCH_ATOMICS
        or words > tuning.ONE_LAUNCH_WORDS
        or not (is_one_word or is_like_out)
    ):
        return False
    values = as_words(access.values, halves)
    options = TileOptions(scalar=config, warps=config.warps, vectors=False, flat=True)
    tiling = KeyedTiling(access, window.shape, steps, window, [values], (), options)
    report = check.take_report()
    share = minimum(ceil_div(words, tuning.ONE_LAUNCH_SHARES), config.items)
    tiling.launch(
        trace,
        kernels.copy_and_accumulate,
        grid=ceil_div(words, share) + (report is not None),
        tiles=tiling.count,
        key=tiling.key(report=report),
        values=tiling.operand(values),
        window=tiling.strides(window.item_strides),
        window_start=(window.address - out.address) // form.dtype.itemsize,
        x=Number(x.address, word_type(x.dtype.itemsize))
        if is_one_word
        else pointer(x.address, form.type),
        out=pointer(out.address, form.type),
        length=words,
        share=share,
        codec=form.codec,
        BLOCK=Constant(config.items),
    )
    return True


def _bands_pay(access: Access, sums: View, window: View) -> bool:
    """Whether single items meet in sectors that the L2 would lose between one and the next."""
    least, most = tuning.BANDED_SUM_BYTES
    return (
        least < sums.nbytes <= minimum(most, tuning.BYTES_PER_BANDED_UPDATE * access.updates)
        and access.keyed == access.plan.listing
        and access.targets == sums.size
        and window.address == sums.address  # so that no offset is negative
    )


def _tile_options(access: Access, window: View, operation: str) -> TileOptions:
    """A tile that holds pieces of many rows can merge those that share a target."""
    if by_columns := column_bands(access, window, tuning.ATOMIC_COLUMN_BANDS):
        return by_columns
    options = TileOptions(scalar=tuning.ATOMICS, vector=tuning.VECTOR_ATOMICS, flat=True)
    if operation == "multiply":
        options = TileOptions(scalar=tuning.PRODUCTS, vectors=False, flat=True)
    elif window.dtype.itemsize < 4:  # each is added to its word apart
        options = options._replace(vectors=False)
    if not window.shape or len(window.shape) - 1 in access.keyed:
        return options._replace(vectors=False)
    width = math.prod(window.shape[max(access.keyed, default=-1) + 1 :])
    are_few = width >= tuning.LONG_ROW and math.prod(window.shape) < tuning.FEW_LONG_ROWS * width
    if operation == "multiply" or are_few:
        return options
    narrow, wide = tuning.ATOMIC_COLUMNS
    if width <= 2 * narrow:
        return options._replace(columns=narrow, vectors=False)
    return options._replace(columns=wide)
