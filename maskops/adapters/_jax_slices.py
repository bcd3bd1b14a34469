"""Turn each `jax.ds` in a key into a slice or, if its start is traced, into indices."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from maskops._core.errors import BadIndexError, BadTypeError, BadValueError
from maskops._core.trees import leaves_in
from maskops._dispatch.containers import plain_tree
from maskops._ops.operation import Arguments

_DynamicSlice: Any = type(jax.ds(0, 1))


def are_among(key: Any) -> bool:
    return any(type(part) is _DynamicSlice for part in (key if type(key) is tuple else [key]))


def rewrite(arguments: Arguments) -> Arguments:
    """Give the same call with a key in NumPy's grammar."""
    key = arguments["key"] if type(arguments["key"]) is tuple else (arguments["key"],)
    shapes = [np.shape(x) for x in leaves_in(plain_tree(arguments["x"])) if x is not None]
    parts, lengths = _with_lengths(key, shapes[0] if shapes else ())
    if any(_with_lengths(key, shape)[1] != lengths for shape in shapes):
        raise BadValueError("beside jax.ds, the leaves of x must match on the key's axes")
    options = arguments["mode"], arguments["wrap_negative_indices"]
    windows = {
        number: _resolved(part, lengths[number], *options)
        for number, part in enumerate(parts)
        if type(part) is _DynamicSlice
    }
    if all(type(window) is slice for window in windows.values()):
        return arguments | {"key": tuple(windows.get(n, part) for n, part in enumerate(parts))}
    return arguments | {"key": _as_indices(parts, lengths, windows)}


def _with_lengths(key: Sequence[Any], shape: Sequence[int]) -> tuple[list[Any], list[int]]:
    """Spell out any ellipsis, and give the length of each part's axis."""
    parts = [np.asarray(part) if isinstance(part, list | range | bool) else part for part in key]
    if any(getattr(part, "dtype", None) == np.bool_ for part in parts):
        raise BadTypeError("jax.ds cannot stand beside a bool index; give positions from nonzero")
    spare = len(shape) - sum(part is not None and part is not ... for part in parts)
    if spare < 0 or sum(part is ... for part in parts) > 1:
        raise BadIndexError(f"the key has too many parts or ellipses for x's {len(shape)} axes")
    parts = [own for part in parts for own in ([slice(None)] * spare if part is ... else [part])]
    supply = iter(shape)
    return parts, [1 if part is None else next(supply) for part in parts]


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
    if mode == "clip":
        first = xp.clip(first, 0, max(last, 0))
    fits = (first >= 0) & (first <= last)
    if xp is np and fits and window.stride:
        return slice(int(first), int(first) + length - last, window.stride)
    if mode == "drop":
        return xp.where(fits, first + steps, length)
    return xp.where((first < 0) & (mode != "wrap"), start, first) + steps


def _as_indices(parts: list[Any], lengths: list[int], windows: dict[int, Any]) -> tuple[Any, ...]:
    """Make index arrays of a stretch of the key, whose axes then lie where slices' would."""
    arrays = [n for n, p in enumerate(parts) if n not in windows and not _is_basic(p)]
    rank = max((np.ndim(parts[number]) for number in arrays), default=0)
    # NumPy puts the arrays' axes where the arrays stand if they are neighbours, or else first.
    are_apart = rank > 0 and arrays[-1] - arrays[0] >= len(arrays)
    first, last = 0 if are_apart else min([*arrays, *windows]), max([*arrays, *windows])
    own = [number for number in range(first, last + 1) if number not in arrays]
    after = len(own) if are_apart or not arrays else sum(number > arrays[0] for number in own)
    stretch = []
    for number in range(first, last + 1):
        part = windows.get(number, parts[number])
        if number in arrays:
            stretch.append(part[(..., *[None] * after)] if np.ndim(part) else part)
        elif part is not None:
            behind = len(own) - 1 - own.index(number)
            behind += rank * (behind >= after)
            items = np.arange(lengths[number])[part] if type(part) is slice else part
            stretch.append(items[(..., *[None] * behind)])
    ndim = len(own) + rank  # which a None at the stretch's start must not lose
    stretch = [p[(None,) * (ndim - np.ndim(p))] if np.ndim(p) else p for p in stretch]
    return *parts[:first], *stretch, *parts[last + 1 :]


def _is_basic(part: Any) -> bool:
    return part is None or type(part) is slice
