"""The back end that computes nothing: it tells a compiler the shapes of a call's results."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from maskops._core.dtypes import BOOL, DType
from maskops._core.errors import BadSettingError
from maskops._core.group_plan import total_of
from maskops._core.shapes import Shape
from maskops._core.view import View
from maskops._ops.backend import Backend, ScannedMask, Totals
from maskops._ops.operation import Input
from maskops._symbolic.unknown import Unknown, is_unknown


class ResultType(NamedTuple):
    shape: Shape
    dtype: DType
    order: Shape | None


class AbstractBackend(Backend):
    """The methods that fill a result keep the protocol's empty bodies."""

    abstract = True

    def __init__(self, subject: Input, allows_unknown_shapes: bool) -> None:
        self.subject, self._allows_unknown_shapes, self._advice = subject, allows_unknown_shapes, ""
        self.results: list[ResultType] = []
        self.needs_host = False  # to wait for the device, or to copy an operand to it

    def will_wait(self, advice: str) -> None:
        self.needs_host = True

    def will_shape_by_count(self, advice: str) -> None:
        self.needs_host, self._advice = True, advice

    def place(self, view: View, name: str) -> View:
        self.needs_host |= not view.immediate and view.device != self.subject.view.device
        return view

    def check_fit(self, view: View, dtype: DType, name: str) -> None:
        self.needs_host = True

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        self.results.append(ResultType(shape, dtype, order))
        return View.dense(0, shape, dtype, self.subject.view.device, order)

    def temporary(self, shape: Shape, dtype: DType) -> View:
        return View.dense(0, shape, dtype, self.subject.view.device)

    def bits(self, words: View, length: int, offset: int) -> View:
        return self.temporary((*words.shape[:-1], length), BOOL)

    def scan(self, mask: View, counted: bool, upcoming: View | None = None) -> ScannedMask:
        return ScannedMask(mask, lambda: self._count(mask, np.count_nonzero))

    def total(self, counts: View, counted: bool) -> Totals:
        return Totals(counts, lambda: self._count(counts, total_of))

    def _count(self, view: View, count: Callable[[Any], Any]) -> int:
        if isinstance(view.owner, np.ndarray) and not is_unknown(*view.shape):  # a constant
            return int(count(view.numpy()))
        if not self._allows_unknown_shapes:
            raise BadSettingError(
                f"the result's shape depends on the data, which a trace cannot know; {self._advice}"
            )
        return cast(int, Unknown())
