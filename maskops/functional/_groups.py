"""The public group functions."""

from typing import Any, Generic, Literal, NamedTuple, Never, TypeVar, overload

import numpy as np

from maskops._core.scalars import PYTHON_SCALARS
from maskops._core.trees import leaves_in
from maskops._dispatch.containers import map_leaves, rebuild, split
from maskops._ops import groups, segments, unique
from maskops.functional._run import dtype_name, refuse_keywords, run

ArrayT = TypeVar("ArrayT")


class Groups(NamedTuple, Generic[ArrayT]):
    """What `group_by` returns for n ids.

    NumPy: `np.argsort(ids, kind="stable")`, its inverse, and `np.bincount`. Nothing here waits.

    Attributes:
        order: The flat position of the id at each slot, and n where a slot is empty.
        ranks: Each id's slot, and `fill_value` if it has none.
        offsets: Each group's first slot, then the end of the last one, padding included.
        counts: The number of ids in each group, even beyond `size`.

    >>> import numpy as np
    >>> order, ranks, offsets, counts = group_by(np.array([1, 0, 1]), 2)
    >>> order[ranks], offsets
    (array([0, 1, 2]), array([0, 1, 3]))
    """

    order: ArrayT
    ranks: ArrayT
    offsets: ArrayT
    counts: ArrayT


def group_by(
    ids: ArrayT,
    num_groups: int,
    *,
    align: int = 1,
    size: int | None = None,
    fill_value: int | None = None,
    dtype: Any = None,
    mode: Literal["raise", "drop"] = "raise",
) -> Groups[ArrayT]:
    """A stable sort of `ids`, in row-major order. `at(x)[order].get(mode="drop")` groups x.

    NumPy: `np.argsort(ids, axis=None, kind="stable")`.
    With `mode="raise"` the host waits for the bounds check.

    Args:
        ids: Integers or bools, of any shape.
        num_groups: The ids run from 0 to before this.
        align: Start each group at a multiple of this, as grouped matrix products want.
        size: Give each group this many slots, for its first ids. Excludes `align`.
        fill_value: The rank of an id that has no slot. By default -2**31, which is never a valid
            index; or -2**63 if there are 2**31 slots or more.
        dtype: int32 or int64, for all four results.
        mode: What an id out of range does: "raise" an IndexError, or "drop" out of the groups.

    >>> import numpy as np
    >>> group_by(np.array([1, 0, 1, 1]), 2, size=2).order
    array([1, 4, 0, 2])
    """
    results = run(
        groups.group_by,
        ids=ids,
        num_groups=num_groups,
        align=align,
        size=size,
        dtype=dtype_name(dtype),
        mode=mode,
        fill_value=fill_value,
    )
    return Groups(*results)


class UniqueInverse(NamedTuple, Generic[ArrayT]):
    values: ArrayT
    inverse_indices: ArrayT


@overload
def unique_inverse(
    keys: ArrayT,
    *,
    num_keys: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
    return_count: Literal[False] = False,
    dtype: Any = None,
    mode: Literal["raise", "drop"] = "raise",
) -> UniqueInverse[ArrayT]: ...
@overload
def unique_inverse(
    keys: ArrayT,
    *,
    num_keys: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
    return_count: Literal[True],
    dtype: Any = None,
    mode: Literal["raise", "drop"] = "raise",
) -> tuple[UniqueInverse[ArrayT], ArrayT]: ...
def unique_inverse(
    keys: Any,
    *,
    num_keys: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
    return_count: bool = False,
    dtype: Any = None,
    mode: Literal["raise", "drop"] = "raise",
) -> Any:
    """The sorted distinct keys, and each key's position among them: `(values, inverse_indices)`.

    NumPy: `np.unique_inverse(keys)`.
    The host waits for their number, unless `size` is given, and for the check of `num_keys`.

    Args:
        keys: Integers or bools, of any shape, which `inverse_indices` has too.
        num_keys: The keys run from 0 to before this. Knowing that saves a wait, or a sort.
        size: The length of `values`, which is cut or padded to it. Positions stay true beyond it.
        fill_value: The key to pad with. By default the dtype's largest.
        return_count: Also return the true number of distinct keys, on the device.
        dtype: int32 or int64, for the positions.
        mode: What a key out of range does: "raise" an IndexError, or "drop" out, with a position
            of -2**31.

    >>> import numpy as np
    >>> cells, ids = unique_inverse(np.array([900, 7, 900]))
    >>> cells, segment_reduce(np.array([1, 2, 3]), "sum", ids=ids, num_segments=len(cells))
    (array([  7, 900]), array([2, 4]))
    """
    results = run(
        unique.unique_inverse,
        keys=keys,
        num_keys=num_keys,
        size=size,
        fill_value=fill_value,
        return_count=return_count,
        dtype=dtype_name(dtype),
        mode=mode,
    )
    found = UniqueInverse(results[0], results[1])
    return (found, results[2]) if return_count else found


def segment_reduce(
    x: ArrayT,
    op: Any,
    *,
    ids: Any = None,
    num_segments: int | None = None,
    offsets: Any = None,
    indices: Any = None,
    where: Any = None,
    weights: Any = None,
    axis: int = 0,
    fill_value: Any = None,
    dtype: Any = None,
    mode: Literal["raise", "drop"] = "raise",
    deterministic: bool = False,
    **unexpected: Never,
) -> ArrayT:
    """Reduce the entries of each segment. One axis of segments replaces x's reduced axes.

    NumPy: `np.add.at(zeros, ids, x)`, or `np.add.reduceat(x, offsets[:-1])`.
    With `mode="raise"` the host waits for the checks.

    Args:
        x: An array, or a tree of them that `op`, `weights`, `fill_value` and `dtype` may mirror.
        op: "sum", "prod", "mean", "min", "max", "argmin", "argmax" or "count". For one array, a
            tuple of them gives a tuple of results.
        ids: Each entry's segment, in any order. They match x's axes from `axis` on.
        num_segments: Needed with `ids`.
        offsets: In place of `ids`: segment i is the entries from `offsets[i]` to before the next.
        indices: The entries are `x[indices]` along `axis`, which is never stored whole.
        where: One flag for each entry, which takes no part if it is false.
        weights: One factor for each entry, which may go on through the axes that follow. On a
            GPU the products are never stored. A mean still divides by the count.
        axis: The first reduced axis.
        fill_value: For empty segments. By default the identity; NaN for a mean, and the number of
            entries for an arg.
        dtype: The result's. By default sums and products of narrow integers widen, as in NumPy.
        mode: What bad ids, offsets and indices do: "raise" an error, or "drop" out.
        deterministic: Give float sums by `ids` the same bits on every run, as all others have.

    >>> import numpy as np
    >>> segment_reduce(np.array([1, 2, 3]), "sum", ids=[1, 0, 1], num_segments=3)
    array([2, 4, 0])
    >>> segment_reduce(np.array([1.0, 2.0, 6.0]), "mean", offsets=[0, 1, 3])
    array([1., 4.])
    """
    if unexpected:
        refuse_keywords("segment_reduce", unexpected)
    if type(op) is not str and split(x) is None and split(op) is not None:
        x, weights = _for_each_op(x, op, weights)
    results = run(
        segments.segment_reduce,
        x=x,
        op=op,
        ids=ids,
        num_segments=num_segments,
        offsets=offsets,
        indices=indices,
        where=where,
        axis=axis,
        fill_value=fill_value,
        dtype=None if dtype is None else map_leaves(dtype_name, dtype),
        mode=mode,
        deterministic=deterministic,
        weights=weights,
    )
    result: ArrayT = rebuild(x, results)
    return result


def _for_each_op(x: Any, ops: Any, weights: Any) -> tuple[Any, Any]:
    """Make a tree like `ops` of one array. Weights mirror it too, or else serve each op."""
    if not leaves_in(ops, split):
        raise ValueError("maskops.segment_reduce: op is empty; name at least one")
    are_numbers = [
        isinstance(leaf, (*PYTHON_SCALARS, np.generic)) for leaf in leaves_in(weights, split)
    ]
    is_mirror = split(weights) is not None and not all(are_numbers)
    each = weights if is_mirror else map_leaves(lambda _: weights, ops)
    return map_leaves(lambda _: x, ops), each


@overload
def repeat(
    x: ArrayT,
    counts: Any,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    return_count: Literal[False] = False,
) -> ArrayT: ...
@overload
def repeat(
    x: ArrayT,
    counts: Any,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    return_count: Literal[True],
) -> tuple[ArrayT, Any]: ...
def repeat(
    x: Any,
    counts: Any,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    return_count: bool = False,
    **unexpected: Never,
) -> Any:
    """Each item of `x` along `axis`, as often as its count says.

    NumPy: `np.repeat(x, counts, axis)`.
    The host waits for the total, unless `size` is given or `counts` is one integer on the host.

    Args:
        x: An array, or a tree of arrays, which share one scan and one wait.
        counts: One for each item, or one for all. A negative one is a ValueError, or 0 with `size`.
        axis: If None, `x` is flattened.
        size: The length of the repeated axis, which is cut or padded to it.
        fill_value: The scalar to pad with, or a tree of them that mirrors `x`.
        return_count: Also return the true total, on the device, even if it exceeds `size`.

    >>> import numpy as np
    >>> repeat(np.array([7, 8, 9]), [2, 0, 1], size=4)
    array([7, 7, 9, 0])
    """
    if unexpected:
        refuse_keywords("repeat", unexpected)
    results = run(
        groups.repeat,
        x=x,
        counts=counts,
        axis=axis,
        size=size,
        fill_value=fill_value,
        return_count=return_count,
    )
    return (rebuild(x, results), results[-1]) if return_count else rebuild(x, results)
