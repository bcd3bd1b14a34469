"""The public index functions."""

from typing import Any, Generic, Literal, Never, TypeVar

from maskops._dispatch.containers import rebuild
from maskops._ops import indexing
from maskops._ops.operation import Operation
from maskops.functional._run import refuse_keywords, run

ArrayT = TypeVar("ArrayT")
Mode = Literal["raise", "drop", "clip", "wrap"]


def index_put(
    x: ArrayT,
    indices: Any,
    values: Any,
    accumulate: bool = False,
    *,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
    unique_indices: bool = False,
    deterministic: bool = False,
) -> ArrayT:
    """A copy of `x` with `values` written at `indices`. Of repeated indices, the last one wins.

    NumPy: `y = x.copy(); y[indices] = values`, or `np.add.at(y, indices, values)`.
    With `mode="raise"` the host waits for the bounds check.

    Args:
        x: The array whose other items are kept.
        indices: An array, or a tuple or list of integer or bool arrays and None (a whole axis).
        values: A scalar, or an array that broadcasts to the indexed shape.
        accumulate: Add every value to its target.
        mode: What an index out of range does: "raise" an IndexError, "drop" the write, "clip"
            to the nearest position, or "wrap" around.
        wrap_negative_indices: Count negative indices from the end; if False they are out of range.
        unique_indices: A promise that no target repeats, which allows a faster path.
        deterministic: Give float sums the same bits on every run, at the cost of a sort.

    >>> import numpy as np
    >>> index_put(np.zeros(3, int), ([1, 1, 2, 1],), [5, 6, 7, 8])
    array([0, 8, 7])
    """
    result: ArrayT = run(
        indexing.put,
        x=x,
        indices=indices,
        values=values,
        kind="add" if accumulate else "set",
        mode=mode,
        wrap_negative_indices=wrap_negative_indices,
        unique_indices=unique_indices,
        deterministic=deterministic,
    )[0]
    return result


def index_fill(
    x: ArrayT,
    axis: int,
    index: Any,
    value: Any,
    *,
    mode: Mode = "raise",
    wrap_negative_indices: bool = True,
    **unexpected: Never,  # with this, a call with `dim=` is told that `axis` is missing
) -> ArrayT:
    """A copy of `x` with the scalar `value` at the positions `index` (0-d or 1-D) along `axis`.

    NumPy: `y = x.copy(); y[:, index] = value`, for axis 1.
    With `mode="raise"` the host waits for the bounds check. The options are those of `index_put`.

    >>> import numpy as np
    >>> index_fill(np.ones((2, 3), int), 1, [0, -1], 9)
    array([[9, 1, 9],
           [9, 1, 9]])
    """
    if unexpected:
        refuse_keywords("index_fill", unexpected)
    result: ArrayT = run(
        indexing.fill,
        x=x,
        axis=axis,
        index=index,
        value=value,
        mode=mode,
        wrap_negative_indices=wrap_negative_indices,
    )[0]
    return result


def take_along_axis(
    x: ArrayT,
    indices: Any,
    axis: int | None = -1,
    *,
    mode: Mode = "raise",
    fill_value: Any = 0,
    **unexpected: Never,
) -> ArrayT:
    """The items of `x` at `indices` along `axis`. On the other axes, the two broadcast.

    NumPy: `np.take_along_axis(x, indices, axis)`.
    With `mode="raise"` the host waits for the bounds check. `"drop"` gives `fill_value`.

    >>> import numpy as np
    >>> take_along_axis(np.array([[1, 2, 3], [4, 5, 6]]), [[2], [0]])
    array([[3],
           [4]])
    """
    if unexpected:
        refuse_keywords("take_along_axis", unexpected)
    results = run(
        indexing.take_along,
        x=x,
        key=indices,
        along=True,
        axis=axis,
        mode=mode,
        fill_value=fill_value,
    )
    result: ArrayT = rebuild(x, results)
    return result


def put_along_axis(
    x: ArrayT,
    indices: Any,
    values: Any,
    axis: int | None = -1,
    *,
    mode: Mode = "raise",
    unique_indices: bool = False,
    **unexpected: Never,
) -> ArrayT:
    """A copy of `x` with `values` at `indices` along `axis`. Of repeated indices, the last wins.

    NumPy: `y = x.copy(); np.put_along_axis(y, indices, values, axis)`.
    With `mode="raise"` the host waits for the bounds check. The options are those of `index_put`.

    >>> import numpy as np
    >>> put_along_axis(np.zeros((2, 3), int), [[2], [0]], 7)
    array([[0, 0, 7],
           [7, 0, 0]])
    """
    if unexpected:
        refuse_keywords("put_along_axis", unexpected)
    results = run(
        indexing.put_along,
        x=x,
        key=indices,
        values=values,
        along=True,
        axis=axis,
        mode=mode,
        unique_indices=unique_indices,
    )
    result: ArrayT = rebuild(x, results)
    return result


def at(x: ArrayT) -> "_Indexable[ArrayT]":
    """JAX-style indexing with NumPy's grammar: `at(x)[key].get()`, `.set(values)`, `.add(values)`.

    The methods take the options of `index_put`, and `where`: a mask that broadcasts to the indexed
    shape and switches single reads and writes off. An index that is switched off is not checked.
    `x` may be a tree, whose leaves share the index work. Other operands mirror it, or serve all.

    NumPy: `x[key]`. Each method says whether the host waits.

    >>> import numpy as np
    >>> x = np.arange(4)
    >>> at(x)[x < 2].set(9)
    array([9, 9, 2, 3])
    """
    return _Indexable(x)


class _Indexable(Generic[ArrayT]):
    __slots__ = ("_x",)
    __iter__ = None  # without this, Python would iterate by indexing, for ever

    def __init__(self, x: ArrayT) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> "_Selection[ArrayT]":
        return _Selection(self._x, key)

    def along(
        self, indices: Any, axis: int | None = -1, **unexpected: Never
    ) -> "_Selection[ArrayT]":
        """A key that has a position along `axis` for each position on the other axes.

        NumPy: `np.take_along_axis(x, indices, axis)`. Each method says whether the host waits.

        >>> import numpy as np
        >>> at(np.zeros((2, 3), int)).along([[0, 0], [2, 1]]).add(1)
        array([[2, 0, 0],
               [0, 1, 1]])
        """
        if unexpected:
            refuse_keywords("at.along", unexpected)
        return _Selection(self._x, indices, True, axis)


class _Selection(Generic[ArrayT]):
    __slots__ = ("_along", "_axis", "_key", "_x")

    def __init__(self, x: ArrayT, key: Any, along: bool = False, axis: Any = None) -> None:
        self._x, self._key, self._along, self._axis = x, key, along, axis

    def get(
        self,
        *,
        where: Any = None,
        mode: Mode = "raise",
        fill_value: Any = 0,
        wrap_negative_indices: bool = True,
    ) -> ArrayT:
        """A copy of the indexed items, with `fill_value` for those dropped or switched off.

        NumPy: `x[key].copy()`. The host waits for the bounds check, and for a bool index's count.

        >>> import numpy as np
        >>> at(np.array([10, 20]))[[1, 5]].get(mode="drop", fill_value=-1)
        array([20, -1])
        """
        results = run(
            indexing.get,
            x=self._x,
            key=self._key,
            along=self._along,
            axis=self._axis,
            where=where,
            mode=mode,
            fill_value=fill_value,
            wrap_negative_indices=wrap_negative_indices,
        )
        result: ArrayT = rebuild(self._x, results)
        return result

    def set(
        self,
        values: Any,
        *,
        where: Any = None,
        mode: Mode = "raise",
        unique_indices: bool = False,
        wrap_negative_indices: bool = True,
    ) -> ArrayT:
        """A copy of x with `values` at the key. Of repeated indices, the last one wins.

        NumPy: `y = x.copy(); y[key] = values`. The host waits for the bounds check.

        >>> import numpy as np
        >>> at(np.zeros(4, int))[::-2].set([1, 2])
        array([0, 2, 0, 1])
        """
        return self._update(
            indexing.at_set, values, where, mode, wrap_negative_indices, unique_indices
        )

    def add(
        self,
        values: Any,
        *,
        where: Any = None,
        mode: Mode = "raise",
        unique_indices: bool = False,
        wrap_negative_indices: bool = True,
        deterministic: bool = False,
    ) -> ArrayT:
        """A copy of x with every value added to its target. Narrow floats round once.

        NumPy: `y = x.copy(); np.add.at(y, key, values)`. The host waits for the bounds check.

        >>> import numpy as np
        >>> at(np.array([3, 3]))[[0, 0]].add([2, 5])
        array([10,  3])
        """
        return self._update(
            indexing.at_add,
            values,
            where,
            mode,
            wrap_negative_indices,
            unique_indices,
            deterministic,
        )

    def subtract(
        self,
        values: Any,
        *,
        where: Any = None,
        mode: Mode = "raise",
        unique_indices: bool = False,
        wrap_negative_indices: bool = True,
        deterministic: bool = False,
    ) -> ArrayT:
        """A copy of x with every value taken from its target. Narrow floats round once.

        NumPy: `y = x.copy(); np.subtract.at(y, key, values)`. The host waits for the bounds check.

        >>> import numpy as np
        >>> at(np.array([3, 3]))[[0, 0]].subtract([2, 5])
        array([-4,  3])
        """
        return self._update(
            indexing.at_subtract,
            values,
            where,
            mode,
            wrap_negative_indices,
            unique_indices,
            deterministic,
        )

    def multiply(
        self,
        values: Any,
        *,
        where: Any = None,
        mode: Mode = "raise",
        unique_indices: bool = False,
        wrap_negative_indices: bool = True,
        deterministic: bool = False,
    ) -> ArrayT:
        """A copy of x with each target multiplied by its values. Always deterministic.

        NumPy: `y = x.copy(); np.multiply.at(y, key, values)`. The host waits for the bounds check.

        >>> import numpy as np
        >>> at(np.array([3, 3]))[[0, 0]].multiply([2, 5])
        array([30,  3])
        """
        return self._update(
            indexing.at_multiply,
            values,
            where,
            mode,
            wrap_negative_indices,
            unique_indices,
            deterministic,
        )

    def divide(
        self,
        values: Any,
        *,
        where: Any = None,
        mode: Mode = "raise",
        unique_indices: bool = False,
        wrap_negative_indices: bool = True,
        deterministic: bool = False,
    ) -> ArrayT:
        """A copy of x with each float target divided by the product of its values, as in JAX.

        NumPy: `x / p`, after `np.multiply.at(p, key, values)` on ones.
        The host waits for the bounds check.

        >>> import numpy as np
        >>> at(np.array([3.0, 3.0]))[[0, 0]].divide([2, 5])
        array([0.3, 3. ])
        """
        return self._update(
            indexing.at_divide,
            values,
            where,
            mode,
            wrap_negative_indices,
            unique_indices,
            deterministic,
        )

    def power(
        self,
        values: Any,
        *,
        where: Any = None,
        mode: Mode = "raise",
        unique_indices: bool = False,
        wrap_negative_indices: bool = True,
        deterministic: bool = False,
    ) -> ArrayT:
        """A copy of x with each float target to the power of the product of its values, as in JAX.

        NumPy: `x**p`, after `np.multiply.at(p, key, values)` on ones.
        The host waits for the bounds check.

        >>> import numpy as np
        >>> at(np.array([2.0, 2.0]))[[0, 0]].power([2, 3])
        array([64.,  2.])
        """
        return self._update(
            indexing.at_power,
            values,
            where,
            mode,
            wrap_negative_indices,
            unique_indices,
            deterministic,
        )

    def min(
        self,
        values: Any,
        *,
        where: Any = None,
        mode: Mode = "raise",
        unique_indices: bool = False,
        wrap_negative_indices: bool = True,
        deterministic: bool = False,
    ) -> ArrayT:
        """A copy of x with the least of each target and its values. NaN wins; -0.0 < 0.0.

        NumPy: `y = x.copy(); np.minimum.at(y, key, values)`. The host waits for the bounds check.

        >>> import numpy as np
        >>> at(np.array([3, 3]))[[0, 0]].min([2, 5])
        array([2, 3])
        """
        return self._update(
            indexing.at_min,
            values,
            where,
            mode,
            wrap_negative_indices,
            unique_indices,
            deterministic,
        )

    def max(
        self,
        values: Any,
        *,
        where: Any = None,
        mode: Mode = "raise",
        unique_indices: bool = False,
        wrap_negative_indices: bool = True,
        deterministic: bool = False,
    ) -> ArrayT:
        """A copy of x with the greatest of each target and its values. NaN wins; -0.0 < 0.0.

        NumPy: `y = x.copy(); np.maximum.at(y, key, values)`. The host waits for the bounds check.

        >>> import numpy as np
        >>> at(np.array([3, 3]))[[0, 0]].max([2, 5])
        array([5, 3])
        """
        return self._update(
            indexing.at_max,
            values,
            where,
            mode,
            wrap_negative_indices,
            unique_indices,
            deterministic,
        )

    def _update(
        self,
        operation: Operation,
        values: Any,
        where: Any,
        mode: Mode,
        wrap_negative_indices: bool,
        unique_indices: bool,
        deterministic: bool = False,
    ) -> ArrayT:
        results = run(
            operation,
            x=self._x,
            key=self._key,
            along=self._along,
            axis=self._axis,
            values=values,
            where=where,
            mode=mode,
            wrap_negative_indices=wrap_negative_indices,
            unique_indices=unique_indices,
            deterministic=deterministic,
        )
        result: ArrayT = rebuild(self._x, results)
        return result
