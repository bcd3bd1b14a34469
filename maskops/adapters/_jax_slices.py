"""Turn each `jax.ds` in a key into a slice or, if its start is traced, into indices."""

import operator
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from maskops._core.errors import BadIndexError, BadTypeError, BadValueError
from maskops._core.rank_table import PackedMask
from maskops._core.shapes import Shape
from maskops._core.trees import leaves_in
from maskops._dispatch.containers import plain_tree
from maskops._ops.leaves import leaves_of
from maskops._ops.operation import Arguments

_DynamicSlice: Any = type(jax.ds(0, 1))


def are_among(key: Any) -> bool:
    return any(type(part) is _DynamicSlice for part in (key if type(key) is tuple else [key]))


def rewrite(arguments: Arguments) -> Arguments:
    """Give the same call with a key in NumPy's grammar."""
    key = arguments["key"] if type(arguments["key"]) is tuple else (arguments["key"],)
    parts = [_as_array(part) if isinstance(part, list | tuple | range) else part for part in key]
    if any(map(_is_mask, parts)):
        raise BadTypeError("jax.ds cannot stand beside a bool index; give positions from nonzero")
    leaves = [leaf for _, leaf in leaves_of(plain_tree(arguments["x"]), "x")]
    by_leaf = [_axes_of(parts, np.shape(leaf)) for leaf in leaves]

    def lengths(number: int) -> Shape:
        if len(found := {axes[number] for axes in by_leaf}) != 1:
            raise BadValueError("the leaves of x must match on a jax.ds's axis; index each alone")
        return found.pop()

    options = arguments["mode"], arguments["wrap_negative_indices"]
    windows = [number for number, part in enumerate(parts) if type(part) is _DynamicSlice]
    for number in windows:
        parts[number] = _resolved(parts[number], lengths(number)[0], *options)
    traced = [number for number in windows if type(parts[number]) is not slice]
    return arguments | {"key": _as_indices(parts, lengths, traced) if traced else tuple(parts)}


def _as_array(items: Sequence[Any]) -> Any:
    is_traced = any(isinstance(item, jax.Array) for item in leaves_in(items))
    return (jnp if is_traced else np).asarray(items, None if len(items) else int)


def _axes_of(parts: Sequence[Any], shape: Shape) -> list[Shape]:
    """Give the lengths of the axes that each part takes."""
    spare = len(shape) - sum(part is not None and part is not ... for part in parts)
    if spare < 0 or sum(part is ... for part in parts) > 1:
        raise BadIndexError(f"the key has too many parts or ellipses for x's {len(shape)} axes")
    supply = iter(shape)
    return [tuple(islice(supply, spare if part is ... else part is not None)) for part in parts]


def _resolved(window: Any, length: int, mode: str, wraps: bool) -> Any:
    """Give a slice or indices. As in JAX, "clip" and "drop" apply to the window as a whole."""
    if isinstance(window.size, jax.core.Tracer):
        raise BadTypeError("the size of a jax.ds decides the result's shape; make it static")
    steps = np.arange(operator.index(window.size)) * window.stride
    last = length - 1 - int(steps.max(initial=-1))  # the last start that fits
    xp: Any = jnp if isinstance(window.start, jax.Array) else np
    given = xp.asarray(window.start if xp is jnp else operator.index(window.start))
    if given.ndim or given.dtype.kind not in "iu":
        raise BadTypeError(f"a jax.ds must start at one integer, got {given.dtype}{[*given.shape]}")
    start = given.astype(int)
    start = xp.where((start < 0) & (given > 0), length, start)  # a huge one has wrapped
    first = xp.where((start < 0) & wraps, start + length, start)
    if mode == "wrap" and length:
        first %= length
    elif mode == "clip":
        first = xp.clip(first, 0, max(last, 0))
    fits = (first >= 0) & (first <= last)
    if xp is np and fits and window.stride:
        return slice(int(first), int(first) + length - last, window.stride)
    if mode == "drop":
        return xp.where(fits, first + steps, length)
    return xp.where((first < 0) & (mode != "wrap"), start, first) + steps


def _as_indices(
    parts: list[Any], lengths: Callable[[int], Shape], windows: list[int]
) -> tuple[Any, ...]:
    """Make index arrays of a stretch of the key, whose axes then lie where slices' would."""
    arrays = [n for n, part in enumerate(parts) if n not in windows and not _is_basic(part)]
    rank = max((np.ndim(parts[number]) for number in arrays), default=0)
    # NumPy puts the arrays' axes where the arrays stand if they are neighbours, or else first.
    are_apart = rank > 0 and arrays[-1] - arrays[0] >= len(arrays)
    first, last = 0 if are_apart else min([*arrays, *windows]), max([*arrays, *windows])

    # From the end, so that each part knows how many of the result's axes follow its own.
    stretch: list[Any] = []
    behind, behind_arrays = 0, 0
    for number in range(last, first - 1, -1):
        part = parts[number]
        if number in arrays:
            stretch.append((part, None))
            if number == arrays[0] and not are_apart:
                behind_arrays, behind = behind, behind + rank
        elif part is None:
            behind += 1
        else:
            own = [part] if number in windows else [np.arange(n) for n in lengths(number)]
            for items in own[::-1]:
                items = items[part] if type(part) is slice else items
                stretch.append((items, behind))
                behind += 1
    if are_apart:
        behind_arrays, behind = behind, behind + rank
    stretch = [_padded(index, behind_arrays if n is None else n) for index, n in stretch[::-1]]
    # A None at the stretch's start has an axis too.
    stretch = [p[(None,) * (behind - np.ndim(p))] if np.ndim(p) else p for p in stretch]
    return *parts[:first], *stretch, *parts[last + 1 :]


def _padded(index: Any, count: int) -> Any:
    return index[(..., *[None] * count)] if np.ndim(index) else index


def _is_mask(part: Any) -> bool:
    return isinstance(part, bool | PackedMask) or "bool" in str(getattr(part, "dtype", ""))


def _is_basic(part: Any) -> bool:
    return part is None or part is ... or type(part) is slice
