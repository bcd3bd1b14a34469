"""Sort an access's updates by target, keeping the order of equal ones. See `_kernels.sorting`."""

from functools import partial
from typing import Any

import numpy as np

from maskops._core.access import Access
from maskops._core.errors import BadValueError
from maskops._core.shapes import counting_strides
from maskops._core.view import CPU, View
from maskops._kernels import indices
from maskops._kernels import sorting as kernels
from maskops._plan import tuning
from maskops._plan.indices.bounds import BoundsCheck
from maskops._plan.indices.keys import target_tiling
from maskops._plan.launch import Constant, Number, launch, needs_wide_offsets, pointer, word_type
from maskops._plan.tiling import TileOptions
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div

_DIGITS, _DIGIT_BITS = kernels.DIGITS.value, kernels.DIGIT_BITS.value


def list_targets(check: BoundsCheck, access: Access, address: int, itemsize: int) -> None:
    listed = View.dense(address, access.keyed_shape, np.dtype(f"i{itemsize}"), CPU)
    tiling = target_tiling(access, arrays=[listed])
    base, out = tiling.strides(access.target_base), tiling.operand(listed)
    check.launch(tiling, indices.list_targets, target_base=base, out=out)


def sorted_words(trace: Trace, check: BoundsCheck, access: Access) -> tuple[int, Number]:
    """Their address, and the number of their low bits that hold an update's number."""
    sort = Sort(trace, check, access)
    return sort.to_words([None] * sort.passes), sort.number_bits


class Sort:
    """There is at least one update."""

    def __init__(self, trace: Trace, check: BoundsCheck, access: Access) -> None:
        self._trace, self._check, self._access = trace, check, access
        length, targets = access.updates, access.targets
        self.wide = needs_wide_offsets(targets, length)
        if self.wide and (targets - 1).bit_length() + (length - 1).bit_length() > 62:
            raise BadValueError(
                f"sorting {length} items by {targets} targets needs over 62 bits; split the call"
            )
        self.passes = 1
        while targets > _DIGITS**self.passes:
            self.passes += 1
        # Even digits, since narrower ones make longer runs of stores.
        self._digit_bits = ceil_div((targets - 1).bit_length(), self.passes)
        self.number_bits = Number((length - 1).bit_length(), "i64")
        self.place_size = 8 if self.wide else 4
        self._target_size = 2 if self.passes == 1 else self.place_size

        is_long = self.passes == 1 and length > tuning.LONG_SORT_ITEMS
        self._config = tuning.LONG_SORT if is_long else tuning.SORT
        self._tiles = ceil_div(length, self._config.items)
        table_bytes = (self._tiles + 1) * _DIGITS * self.place_size
        self._counts = trace.scratch(table_bytes + length * self._target_size)
        self._targets = self._counts + table_bytes

    @property
    def targets(self) -> Number:
        """Each update's, or -1. The first pass lists them."""
        return pointer(self._targets, word_type(self._target_size))

    def to_words(self, places: list[Number | None]) -> int:
        """Make all passes. Each may write its items' places."""
        buffers = [self._trace.scratch(8 * self._access.updates) for _ in places[:2]]
        for number, own in enumerate(places):
            items = pointer(buffers[(number - 1) % 2], "i64") if number else self.targets
            out = pointer(buffers[number % 2], "i64")
            outs = {"out": out, "absent": Constant(-1), "places": own, "buckets": ()}
            self._make_pass(number, items, number_bits=self.number_bits, **outs)
        return buffers[(len(places) - 1) % 2]

    def in_one_pass(
        self, order: Number | None, ranks: Number | None, buckets: kernels.Buckets
    ) -> None:
        outs = {"out": order, "absent": self._access.updates, "places": ranks, "buckets": buckets}
        self._make_pass(0, self.targets, number_bits=None, **outs)

    def _make_pass(self, number: int, items: Number, **outs: Any) -> None:
        trace, counts = self._trace, pointer(self._counts, word_type(self.place_size))
        sort = kernels.Pass(
            items,
            self._access.updates,
            Number(number * self._digit_bits + (self.number_bits.value if number else 0), "i32"),
            Number(self._digit_bits, "i32"),
            counts,
            self._tiles,
            Constant(self._config.items),
        )
        by_tile = partial(launch, trace, grid=self._tiles, warps=self._config.warps, wide=self.wide)
        if number or not self._list_and_count(sort):
            by_tile(kernels.count_digits, sort=sort, space=(), key=(), target_base=())
        launch(
            trace,
            kernels.scan_digits,
            grid=_DIGITS,
            warps=tuning.DIGIT_SCAN.warps,
            wide=self.wide,
            counts=counts,
            tiles=self._tiles,
            BLOCK=Constant(tuning.DIGIT_SCAN.items),
        )
        threads = Constant(self._config.threads)
        by_tile(kernels.distribute, sort=sort, IS_FIRST=number == 0, THREADS=threads, **outs)

    def _list_and_count(self, sort: kernels.Pass) -> bool:
        """List the targets. Returns whether they lay along one axis, and are counted too."""
        access = self._access
        numbers = counting_strides(access.keyed_shape, access.keyed)
        tiling = target_tiling(access, [numbers], options=TileOptions(scalar=self._config))
        if not tiling.runs_in_order(numbers) or tiling.wide != self.wide:
            list_targets(self._check, access, self._targets, self._target_size)
            return False
        base = tiling.strides(access.target_base)
        self._check.launch(tiling, kernels.count_digits, target_base=base, sort=sort)
        return True
