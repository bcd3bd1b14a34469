"""The back end that computes nothing: it tells a compiler the shapes of a call's results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from maskops._core.dtypes import BOOL, DType
from maskops._core.errors import BadSettingError
from maskops._core.group_plan import total_of
from maskops._core.shapes import Shape
from maskops._core.view import View
from maskops._ops.backend import Backend, ScannedMask, Totals
from maskops._ops.operation import Input


class AbstractBackend(Backend):
    """The methods that fill a result keep the protocol's empty bodies."""

    abstract = True

    def __init__(self, subject: Input, unknown_count: Callable[[], int] | None) -> None:
        """`unknown_count` makes the compiler's symbol for a mask's count, if it has such."""
        self.subject, self._unknown_count, self._advice = subject, unknown_count, ""

    def will_shape_by_count(self, advice: str) -> None:
        self._advice = advice

    def place(self, view: View, name: str) -> View:
        return view

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        return View.dense(0, shape, dtype, self.subject.view.device, order)

    def temporary(self, shape: Shape, dtype: DType) -> View:
        return self.empty(shape, dtype)

    def bits(self, words: View, length: int, offset: int) -> View:
        return self.empty((*words.shape[:-1], length), BOOL)

    def scan(self, mask: View, counted: bool, upcoming: View | None = None) -> ScannedMask:
        return ScannedMask(mask, lambda: self._count(mask, np.count_nonzero))

    def total(self, counts: View, counted: bool) -> Totals:
        return Totals(counts, lambda: self._count(counts, total_of))

    def _count(self, view: View, count: Callable[[Any], Any]) -> int:
        if isinstance(view.owner, np.ndarray):  # a constant of the trace
            return int(count(view.numpy()))
        if self._unknown_count is None:
            raise BadSettingError(
                f"the result's shape depends on the data, which a trace cannot know; {self._advice}"
            )
        return self._unknown_count()
