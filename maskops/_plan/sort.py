"""Sort an access's updates by target, keeping the order of equal ones. See `_kernels.sort`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from maskops._core.access import Access
from maskops._core.dtypes import INT32, INT64
from maskops._core.locks import cached_property
from maskops._core.shapes import counting_strides, span
from maskops._core.view import CPU, View
from maskops._kernels import sort as kernels
from maskops._kernels.keys import list_targets as list_targets_kernel
from maskops._plan import tuning
from maskops._plan.bounds import BoundsCheck
from maskops._plan.keys import KeyedTiling, target_tiling
from maskops._plan.launch import (
    Constant,
    Number,
    integers,
    launch,
    needs_wide_offsets,
)
from maskops._plan.scan import scan_rows
from maskops._plan.tile_shape import TileOptions
from maskops._program.trace import Trace
from maskops._symbolic.integers import ceil_div, maximum

_DIGITS = kernels.DIGITS.value


def list_targets(check: BoundsCheck, access: Access, address: int, itemsize: int) -> None:
    """Write each update's target to `address`, or -1 for one that takes no part."""
    listed = View.dense(address, access.keyed_shape, np.dtype(f"i{itemsize}"), CPU)
    tiling = target_tiling(access, arrays=[listed])
    base, out = tiling.strides(access.target_base), tiling.operand(listed)
    check.launch(tiling, list_targets_kernel, target_base=base, out=out)


def rows_as_labels(check: BoundsCheck, reads: Access) -> tuple[kernels.Labels, int]:
    """State indices as labels, which the first pass checks, and the largest number it forms."""
    given, rows = reads.plan.indices[0].positions, reads.targets
    step = Constant(1) if given.item_strides[0] == 1 else given.item_strides[0]
    labels = kernels.Labels(integers(given), step, True, rows, check.take_report() or ())
    return labels, maximum(rows, span(given.shape, given.item_strides))


class Digit(NamedTuple):
    shift: int
    width: int


class Passes:
    """The passes over a list of targets, of which there is at least one. They share one table."""

    def __init__(self, trace: Trace, length: int, wide: bool, whole_words: bool = False) -> None:
        """Plan passes. With `whole_words`, the targets count as unsigned, and none is absent."""
        self._trace, self._length, self.wide, self._whole_words = trace, length, wide, whole_words
        self.index_type = INT64 if wide else INT32
        self._tiles = ceil_div(length, tuning.SORT.items)

    def new_list(self) -> View:
        """Allocate an item for each target."""
        return self._trace.temporary((self._length,), self.index_type)

    def make(self, digit: Digit, targets: View, labels: View | None, outs: kernels.Outs) -> None:
        """Sort by one digit. Without `labels`, each target's is its position."""
        carried = kernels.Labels(integers(labels), Constant(1), False, 0, ()) if labels else ()
        self._distribute(self._pass(digit, integers(targets), carried, self._counts), outs)

    @cached_property
    def _counts(self) -> Number:
        return integers(self._trace.temporary((self._tiles + 1, _DIGITS), self.index_type))

    def _distribute(self, sort: kernels.Pass, outs: kernels.Outs, is_counted: bool = False) -> None:
        trace = self._trace
        by_tile = partial(launch, trace, grid=self._tiles, warps=tuning.SORT.warps, wide=self.wide)
        if self._tiles > 1:  # a lone tile finds its own counts
            if not is_counted:
                by_tile(kernels.count_digits, sort=sort, space=(), key=(), target_base=())
            scan_rows(trace, sort.counts, _DIGITS, self._tiles + 1, self._tiles, tuning.DIGIT_SCAN)
        by_tile(kernels.distribute, registers=tuning.SORT_REGISTERS, sort=sort, outs=outs)

    def _pass(self, digit: Digit, targets: Any, labels: Any, counts: Any) -> kernels.Pass:
        return kernels.Pass(
            targets,
            labels,
            self._length,
            Number(digit.shift, "i32"),
            Number(digit.width, "i32"),
            counts,
            self._tiles,
            Constant(tuning.SORT.items),
            Constant(tuning.SORT.threads),
            self._whole_words,
        )


class RadixSort(Passes):
    """The passes that sort an access's updates. The first one lists and checks their targets."""

    def __init__(
        self, trace: Trace, check: BoundsCheck, access: Access, labels: Any = (), reach: int = 0
    ) -> None:
        """Plan the passes. `labels` and their `reach` are from `rows_as_labels`."""
        length, targets = access.updates, access.targets
        super().__init__(trace, length, needs_wide_offsets(targets, length, reach))
        self._check, self._access, self._labels = check, access, labels
        self._target_bits = (targets - 1).bit_length()
        self.passes = 1
        while targets > _DIGITS**self.passes:
            self.passes += 1

    @cached_property
    def targets(self) -> View:
        """Each update's target, or -1, as the first pass lists them."""
        dtype = np.dtype("i2") if self.passes == 1 else self.index_type
        return self._trace.temporary((self._length,), dtype)

    def in_passes(
        self, order: View | None, destinations: Sequence[View | None], keeps_targets: bool = False
    ) -> View:
        """Return the sorted targets. `order` gets their labels, and each pass its destinations."""
        lists, label_lists = [self.new_list(), self.targets], [order] * 2
        if keeps_targets and destinations[1:]:
            lists[1] = self.new_list()
        if order and destinations[1:]:  # counted from the last pass, which writes the order itself
            fits = order.dtype.itemsize >= self.index_type.itemsize
            own = View.dense(order.address, (self._length,), self.index_type, order.device)
            label_lists = [own if fits else self.new_list(), self.new_list()]
        # Even digits, since narrower ones make longer runs of stores.
        labels, width = None, ceil_div(self._target_bits, self.passes)
        for number, moves in enumerate(destinations):
            remaining, digit = self.passes - 1 - number, Digit(number * width, width)
            listed = label_lists[remaining % 2] if remaining else order
            outs = outs_of(lists[number % 2], listed, moves)
            if number:
                self.make(digit, lists[1 - number % 2], labels, outs)
            else:
                self._make_first(digit, outs)
            labels = listed
        return lists[1 - self.passes % 2]

    def in_one_pass(
        self,
        order: View | None,
        ranks: View | None,
        missing: Number,
        histogram: kernels.Histogram,
    ) -> None:
        """Sort by one digit. With an `order`, the targets may stay unlisted."""
        digit = Digit(0, self._target_bits)
        outs = outs_of(None, order, ranks)._replace(histogram=histogram, no_destination=missing)
        is_short = order and self._length <= tuning.ONE_LAUNCH_SORT and not self.wide
        if is_short and (tiling := self._tiling_in_order()):
            tiling.launch(
                self._trace,
                kernels.count_and_distribute,
                key=tiling.key(report=self._check.take_report()),
                target_base=tiling.strides(self._access.target_base),
                sort=self._pass(digit, (), self._labels, counts=()),
                outs=outs,
            )
        else:
            self._make_first(digit, outs)

    def _make_first(self, digit: Digit, outs: kernels.Outs) -> None:
        access, targets = self._access, self.targets
        sort = self._pass(digit, integers(targets), self._labels, self._counts)
        if tiling := self._tiling_in_order():
            base = tiling.strides(access.target_base)
            self._check.launch(tiling, kernels.count_digits, target_base=base, sort=sort)
        else:
            list_targets(self._check, access, targets.address, targets.dtype.itemsize)
        self._distribute(sort, outs, is_counted=tiling is not None)

    def _tiling_in_order(self) -> KeyedTiling | None:
        """Choose tiles over the updates, if those can be the sort's."""
        access = self._access
        numbers = counting_strides(access.keyed_shape, access.keyed)
        tiling = target_tiling(access, [numbers], options=TileOptions(scalar=tuning.SORT))
        return tiling if tiling.runs_in_order(numbers) and tiling.wide == self.wide else None


def outs_of(targets: View | None, labels: View | None, destinations: View | None) -> kernels.Outs:
    lists = (view and integers(view) for view in (targets, labels, destinations))
    return kernels.Outs._make([*lists, (), Constant(-1)])
