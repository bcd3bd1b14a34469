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
    integer_type,
    integers,
    launch,
    needs_wide_offsets,
    pointer,
    word_type,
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


class _Digit(NamedTuple):
    shift: int
    width: int


class RadixSort:
    """The passes that sort an access's updates, of which there is at least one."""

    def __init__(
        self, trace: Trace, check: BoundsCheck, access: Access, labels: Any = (), reach: int = 0
    ) -> None:
        """Plan the passes. `labels` and their `reach` are from `rows_as_labels`."""
        self._trace, self._check, self._access, self._labels = trace, check, access, labels
        length, targets = access.updates, access.targets
        self.wide = needs_wide_offsets(targets, length, reach)
        self._target_bits = (targets - 1).bit_length()
        self.passes = 1
        while targets > _DIGITS**self.passes:
            self.passes += 1
        self.index_type = INT64 if self.wide else INT32
        self._target_size = 2 if self.passes == 1 else self.index_type.itemsize
        self._tiles = ceil_div(length, tuning.SORT.items)

    @property
    def targets(self) -> Number:
        """Each update's target, or -1, as the first pass lists them."""
        return self._counts_and_targets[1]

    def new_list(self) -> View:
        """Allocate an item for each update."""
        return self._trace.temporary((self._access.updates,), self.index_type)

    def in_passes(self, order: View | None, destinations: Sequence[View | None]) -> View:
        """Return the sorted targets. `order` gets their labels, and each pass its destinations."""
        lists = [self.new_list() for _ in destinations[:2]]
        label_lists = [order and self.new_list() for _ in destinations[1:3]]
        # Even digits, since narrower ones make longer runs of stores.
        targets, labels, width = None, self._labels, ceil_div(self._target_bits, self.passes)
        for number, own in enumerate(destinations):
            listed = label_lists[number % 2] if destinations[number + 1 :] else order
            outs = _outs(lists[number % 2], listed, own)
            self._make_pass(_Digit(number * width, width), outs, targets, labels)
            targets = lists[number % 2]
            labels = kernels.Labels(outs.labels, Constant(1), False, 0, ()) if order else ()
        assert targets is not None
        return targets

    def in_one_pass(
        self,
        order: View | None,
        ranks: View | None,
        missing: Number,
        histogram: kernels.Histogram,
    ) -> None:
        """Sort by one digit. With an `order`, the targets may stay unlisted."""
        length, digit = self._access.updates, _Digit(0, self._target_bits)
        outs = _outs(None, order, ranks)._replace(histogram=histogram, no_destination=missing)
        is_short = order and length <= tuning.ONE_LAUNCH_SORT and not self.wide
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
            self._make_pass(digit, outs, None, self._labels)

    @cached_property
    def _counts_and_targets(self) -> tuple[Number, Number]:
        table_bytes = (self._tiles + 1) * _DIGITS * self.index_type.itemsize
        address = self._trace.scratch(table_bytes + self._access.updates * self._target_size)
        counts = pointer(address, integer_type(self.index_type))
        return counts, pointer(address + table_bytes, word_type(self._target_size))

    def _make_pass(
        self, digit: _Digit, outs: kernels.Outs, earlier: View | None, labels: Any
    ) -> None:
        """Count, scan and distribute an `earlier` pass's targets, or else the access's."""
        trace, access, (counts, targets) = self._trace, self._access, self._counts_and_targets
        sort = self._pass(digit, integers(earlier) if earlier else targets, labels, counts)
        by_tile = partial(launch, trace, grid=self._tiles, warps=tuning.SORT.warps, wide=self.wide)
        needs_counts = self._tiles > 1  # a lone tile finds its own
        if not earlier and (tiling := self._tiling_in_order()):
            base = tiling.strides(access.target_base)
            self._check.launch(tiling, kernels.count_digits, target_base=base, sort=sort)
        else:
            if not earlier:
                list_targets(self._check, access, targets.value, self._target_size)
            if needs_counts:
                by_tile(kernels.count_digits, sort=sort, space=(), key=(), target_base=())
        if needs_counts:
            scan_rows(trace, counts, _DIGITS, self._tiles + 1, self._tiles, tuning.DIGIT_SCAN)
        by_tile(kernels.distribute, registers=tuning.SORT_REGISTERS, sort=sort, outs=outs)

    def _pass(self, digit: _Digit, targets: Any, labels: Any, counts: Any) -> kernels.Pass:
        return kernels.Pass(
            targets,
            labels,
            self._access.updates,
            Number(digit.shift, "i32"),
            Number(digit.width, "i32"),
            counts,
            self._tiles,
            Constant(tuning.SORT.items),
            Constant(tuning.SORT.threads),
        )

    def _tiling_in_order(self) -> KeyedTiling | None:
        """Choose tiles over the updates, if those can be the sort's."""
        access = self._access
        numbers = counting_strides(access.keyed_shape, access.keyed)
        tiling = target_tiling(access, [numbers], options=TileOptions(scalar=tuning.SORT))
        return tiling if tiling.runs_in_order(numbers) and tiling.wide == self.wide else None


def _outs(targets: View | None, labels: View | None, destinations: View | None) -> kernels.Outs:
    lists = (view and integers(view) for view in (targets, labels, destinations))
    return kernels.Outs._make([*lists, (), Constant(-1)])
