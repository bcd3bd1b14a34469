"""Arrays that `jit` has traced and not yet computed.

Such an array has an address from the start, so views of it and plans on it are ordinary ones. The
address is a promise, which is kept only if a launch takes it as a pointer. A `Formula` that every
kernel evaluates for itself is never stored.
"""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from maskops._core.access import Access
from maskops._core.shapes import Shape, is_contiguous
from maskops._core.view import View
from maskops._symbolic.integers import Symbol, are_known_equal
from maskops._symbolic.polynomials import Polynomial
from maskops._symbolic.values import Value


@dataclass(eq=False)
class Memory:
    """What holds one array. The program frees it once nothing in the trace refers to it."""

    whole: View | None = None  # None for memory that is not the trace's to allocate
    order: Shape | None = None
    array: Any = None  # the variable for its owner
    is_allocated: bool = True
    is_array: bool = False  # of the framework, and so fit to be a result; else it is scratch
    is_result: bool = False
    formula: "weakref.ref[Formula] | None" = None
    derived: list[Any] = field(default_factory=list)  # see `Trace.once`


@dataclass(eq=False)
class Job:
    """Work that waits until a result needs it."""

    inputs: Sequence[View]
    checks: Sequence["Job"] = field(default=(), kw_only=True)  # that must be made along with it
    number: int = field(default=0, kw_only=True)  # in the order of the user's code
    origin: Any = field(default=None, kw_only=True)  # the user's line
    is_done: bool = field(default=False, kw_only=True)


@dataclass(eq=False)
class Check(Job):
    """The bounds check of a gather of single items. A kernel that evaluates them all makes it."""

    access: Access
    advice: str  # on how to do without the wait
    flag: int | None = None  # the address to write to for a bad index, while the check is due


@dataclass(eq=False)
class Formula(Job):
    """One elementwise operator. The inputs have the shape of `out`, which is row-major.

    Beside those of `_kernels.expressions.Step`, the operator may be "under": a "where" that reads
    its second input only under the mask. A "load" takes a gather's window, its indices, and then
    the masks under which they are checked.
    """

    operator: str
    out: View
    indexed: Sequence[tuple[int, int]] = ()  # as in `_kernels.expressions.Walk`
    is_kept: bool = False  # it will be stored, however it is read
    readers: int = 0  # the kernels that evaluate it, so far
    table: View | None = None  # a rank table that has been built from it
    # For each input, the formula that can be evaluated in place of a load.
    fusible: Sequence["Formula | None"] = ()


@dataclass(frozen=True, eq=False)
class Lazy:
    """The owner of a traced view."""

    memory: Memory
    job: Job | None = None


def pending_job(view: View) -> Job | None:
    job = view.owner.job if type(view.owner) is Lazy else None
    return None if job is None or job.is_done else job


def formula_under(view: View) -> Formula | None:
    """Find the formula whose items a view has, unless they are in memory."""
    job = pending_job(view)
    return job if type(job) is Formula and not view.packed and job.out.size else None


def formula_in_order(view: View) -> Formula | None:
    """Find a view's formula if the two agree position for position, in row-major order."""
    formula = formula_under(view)
    if formula is None or formula.out.size == 1:
        return formula
    if view.size == 1:  # what reads it may be broadcast, and so be evaluated at any position
        return None
    starts_alike = are_known_equal(view.address, formula.out.address)
    return formula if starts_alike and is_contiguous(view.shape, view.item_strides) else None


def key_of(value: Any) -> Hashable:
    """Give a key that is equal for views or numbers that are known to be."""
    if type(value) is View:
        numbers = value.address, value.first_bit, *value.shape, *value.strides
        return value.dtype, value.immediate, value.packed, *map(key_of, numbers)
    if type(value) is Symbol:
        return Polynomial.of(value.terms)
    return (value.variable,) if type(value) is Value else repr(value)
