"""The public mask functions."""

from typing import Any, Literal, Never, TypeVar, overload

from maskops._dispatch.containers import plain_tree, rebuild
from maskops._ops import masks
from maskops.functional._mask_class import Mask
from maskops.functional._run import dtype_name, refuse_keywords, run

ArrayT = TypeVar("ArrayT")


@overload
def masked_select(
    x: ArrayT,
    mask: Any,
    *,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = 0,
    batch_dims: int = 0,
    return_count: Literal[False] = False,
) -> ArrayT: ...
@overload
def masked_select(
    x: ArrayT,
    mask: Any,
    *,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = 0,
    batch_dims: int = 0,
    return_count: Literal[True],
) -> tuple[ArrayT, Any]: ...
def masked_select(
    x: Any,
    mask: Any,
    *,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = 0,
    batch_dims: int = 0,
    return_count: bool = False,
    **unexpected: Never,
) -> Any:
    """The items of `x` where `mask` is true, in row-major order.

    NumPy: `x[mask]` after broadcasting the two; with `axis=1`, `x[:, mask]`.
    The host waits for the count, unless `size` is given.

    Args:
        x: An array, or a tree of arrays, which share one scan and one wait.
        mask: Bool or integer, where any non-zero value is true; or a `Mask`.
        axis: The mask's first axis in `x`; the axes that it does not cover are kept.
            If None, `x` and `mask` broadcast against each other and the result is 1-D.
        size: The length of the selected axis, which is cut or padded to it.
        fill_value: The scalar to pad with, or a tree of them that mirrors `x`.
        batch_dims: Compact each position of the mask's first `batch_dims` axes alone. The mask
            matches x's leading axes. Needs `size`, and excludes `axis`.
        return_count: Also return the true count, on the device, even if it exceeds `size`.

    >>> import numpy as np
    >>> masked_select(np.array([10, 20, 30, 40]), [False, True, False, True], size=3)
    array([20, 40,  0])
    """
    if unexpected:
        refuse_keywords("masked_select", unexpected)
    results = run(
        masks.select,
        x=x,
        mask=mask,
        axis=axis,
        size=size,
        fill_value=fill_value,
        batch_dims=batch_dims,
        return_count=return_count,
    )
    return (rebuild(x, results), results[-1]) if return_count else rebuild(x, results)


@overload
def masked_scatter(
    x: complex,
    mask: Any,
    source: ArrayT,
    *,
    axis: int | None = None,
    mode: Literal["raise", "drop"] = "raise",
    batch_dims: int = 0,
) -> ArrayT: ...
@overload
def masked_scatter(
    x: ArrayT,
    mask: Any,
    source: Any,
    *,
    axis: int | None = None,
    mode: Literal["raise", "drop"] = "raise",
    batch_dims: int = 0,
) -> ArrayT: ...
def masked_scatter(
    x: Any,
    mask: Any,
    source: Any,
    *,
    axis: int | None = None,
    mode: Literal["raise", "drop"] = "raise",
    batch_dims: int = 0,
    **unexpected: Never,
) -> Any:
    """A copy of `x` with the items of `source`, in order, where `mask` is true.

    NumPy: `y = x.copy(); y[mask] = source.ravel()[: mask.sum()]`.
    With `mode="raise"` the host waits for the count, unless `source` is long enough for any mask.

    Args:
        x: The array whose other items are kept, or a tree of them that `source` mirrors.
            With `axis` or `batch_dims` it may be a scalar, and the result is of source's kind.
        mask: Bool or integer, where any non-zero value is true; or a `Mask`.
        source: It may be longer than needed. Without `axis` it is read in row-major order;
            with `axis` it has the shape that `masked_select` would return.
        axis: The mask's first axis in `x`. If None, `x` and `mask` broadcast against each other.
        mode: What too short a source does: "raise" a ValueError, or "drop" the remaining writes.
        batch_dims: Undo `masked_select` with the same: each batch reads its own row of `source`.

    >>> import numpy as np
    >>> masked_scatter(np.array([10, 20, 30, 40]), [False, True, False, True], [1, 2])
    array([10,  1, 30,  2])
    """
    if unexpected:
        refuse_keywords("masked_scatter", unexpected)
    batches = None if type(batch_dims) is int and batch_dims == 0 else batch_dims
    results = run(
        masks.scatter, x=x, mask=mask, source=source, axis=axis, mode=mode, batch_dims=batches
    )
    return rebuild(source if masks.pads_each(x, source, plain_tree) else x, results)


def masked_fill(
    x: ArrayT, mask: Any, value: Any, *, axis: int | None = None, **unexpected: Never
) -> ArrayT:
    """A copy of `x` with `value` where `mask` is true.

    NumPy: `np.where(mask, value, x)`. The host never waits.

    Args:
        x: The array whose other items are kept, or a tree of them that `value` may mirror.
        mask: Bool or integer, where any non-zero value is true; or a `Mask`.
        value: A scalar that fits x's dtype, or an array that converts to it and broadcasts.
        axis: The mask's first axis in `x`. If None, the operands broadcast against each other.

    >>> import numpy as np
    >>> masked_fill(np.array([[1, 2], [3, 4]]), [True, False], 0, axis=0)
    array([[0, 0],
           [3, 4]])
    """
    if unexpected:
        refuse_keywords("masked_fill", unexpected)
    result: ArrayT = rebuild(x, run(masks.fill, x=x, mask=mask, value=value, axis=axis))
    return result


@overload
def nonzero(
    x: Mask[Any],
    *,
    size: int | None = None,
    fill_value: Any = None,
    as_tuple: bool = False,
    return_count: bool = False,
    batch_dims: int = 0,
    dtype: Any = None,
) -> Any: ...
@overload
def nonzero(
    x: ArrayT,
    *,
    size: int | None = None,
    fill_value: Any = None,
    as_tuple: Literal[False] = False,
    return_count: Literal[False] = False,
    batch_dims: int = 0,
    dtype: Any = None,
) -> ArrayT: ...
@overload
def nonzero(
    x: ArrayT,
    *,
    size: int | None = None,
    fill_value: Any = None,
    as_tuple: Literal[True],
    return_count: Literal[False] = False,
    batch_dims: int = 0,
    dtype: Any = None,
) -> tuple[ArrayT, ...]: ...
@overload
def nonzero(
    x: ArrayT,
    *,
    size: int | None = None,
    fill_value: Any = None,
    as_tuple: Literal[False] = False,
    return_count: Literal[True],
    batch_dims: int = 0,
    dtype: Any = None,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def nonzero(
    x: ArrayT,
    *,
    size: int | None = None,
    fill_value: Any = None,
    as_tuple: Literal[True],
    return_count: Literal[True],
    batch_dims: int = 0,
    dtype: Any = None,
) -> tuple[tuple[ArrayT, ...], ArrayT]: ...
def nonzero(
    x: Any,
    *,
    size: int | None = None,
    fill_value: Any = None,
    as_tuple: bool = False,
    return_count: bool = False,
    batch_dims: int = 0,
    dtype: Any = None,
) -> Any:
    """The coordinates of the non-zero items of `x`, as an array of shape (count, x.ndim).

    NumPy: `np.argwhere(x)`; with `as_tuple`, `np.nonzero(x)`.
    The host waits for the count, unless `size` is given.

    Args:
        x: Of any dtype. NaN and subnormals are non-zero; -0.0 is not.
        size: The number of coordinates, which are cut or padded to it.
        fill_value: A scalar to pad with, or one for each axis. By default each axis's length,
            which is never a valid index.
        as_tuple: Return one 1-D array for each axis.
        return_count: Also return the true count, on the device, even if it exceeds `size`.
        batch_dims: List each position of the first `batch_dims` axes alone, with coordinates in
            the other axes. Needs `size`.
        dtype: int32 or int64, for the coordinates.

    >>> import numpy as np
    >>> nonzero(np.array([0, 7, 0]), size=2, as_tuple=True)
    (array([1, 3]),)
    """
    results = run(
        masks.nonzero,
        x=x,
        size=size,
        fill_value=fill_value,
        as_tuple=as_tuple,
        return_count=return_count,
        batch_dims=batch_dims,
        dtype=dtype_name(dtype),
    )
    arrays = results[:-1] if return_count else results
    coordinates = tuple(arrays) if as_tuple else arrays[0]
    return (coordinates, results[-1]) if return_count else coordinates
