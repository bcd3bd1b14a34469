"""The public `Mask`."""

from typing import Any, Generic, TypeVar, overload

from maskops._core.errors import RefusalError
from maskops._core.rank_table import PackedMask
from maskops._core.scalars import as_array
from maskops._dispatch.framework import DaskFound
from maskops._dispatch.signature import flatten
from maskops._jit.numbers import Number
from maskops._ops import mask_methods
from maskops._ops.inputs import is_torch_symbol
from maskops._ops.operation import Operation
from maskops.adapters._compilers import let_compilers_see_inside
from maskops.adapters._producer import shape_of
from maskops.functional._run import dtype_name, run

ArrayT = TypeVar("ArrayT")


class Mask(PackedMask, Generic[ArrayT]):
    """A snapshot of a mask, scanned once and accepted wherever a mask is. Nothing here waits.

    NumPy: `mask != 0`.

    Later changes to the array do not reach it. Built inside a CUDA graph, it is taken afresh at
    each replay. Its results have the framework and the device of the array that it was made from.
    `&`, `|` and `^` join it with another Mask of its shape.

    >>> import numpy as np
    >>> keep = Mask(np.array([[True, False, True], [False, False, True]]))
    >>> keep.count, keep.offsets()
    (array(3), array([0, 2, 3]))
    """

    @overload
    def __init__(self: "Mask[Any]", mask: PackedMask | list[Any] | tuple[Any, ...]) -> None: ...
    @overload
    def __init__(self, mask: ArrayT) -> None: ...
    def __init__(self, mask: Any) -> None:
        if isinstance(mask, PackedMask):
            self._hold(mask._table, mask._shape, mask._offset)
        else:
            mask = _from_list(mask) if isinstance(mask, list | tuple) else mask
            self._hold(run(mask_methods.pack, mask=mask, invert=False)[0], shape_of(mask))

    @classmethod
    def from_bits(
        cls, words: ArrayT, length: int, *, offset: int = 0, copy: bool = True
    ) -> "Mask[ArrayT]":
        """Read `length` bits along the last axis of integer `words`, low bit first, from `offset`.

        NumPy: `np.unpackbits(words.view("u1"), -1, bitorder="little")[..., offset:][..., :length]`.
        The host never waits. With `copy=False` the Mask reads `words` at each use, so they must
        stay unchanged.

        >>> import numpy as np
        >>> Mask.from_bits(np.array([0b1010], np.uint8), 3, offset=1).ranks(fill_value=-1)
        array([ 0, -1,  1])
        """
        tables = run(mask_methods.from_bits, words=words, length=length, offset=offset, copy=copy)
        shape = (*shape_of(words)[:-1], _integer(length))
        return cls(
            PackedMask(tables[0], shape) if tables else PackedMask(words, shape, _integer(offset))
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def count(self) -> ArrayT:
        """The number of true elements, as a 0-d array on the device.

        NumPy: `np.count_nonzero(mask)`. The host never waits.

        >>> Mask([True, False, True]).count
        array(2)
        """
        return self._ask(mask_methods.count)

    def ranks(self, *, fill_value: Any = None, dtype: Any = None) -> ArrayT:
        """Each element's position after compaction, or `fill_value` where it is false.

        NumPy: `np.where(mask, mask.cumsum().reshape(mask.shape) - 1, fill_value)`.
        The host never waits. By default a missing rank is -2**31, which is never a valid index; or
        -2**63 for a mask of 2**31 elements or more.

        >>> Mask([True, False, True]).ranks(fill_value=-1)
        array([ 0, -1,  1])
        """
        return self._ask(mask_methods.ranks, fill_value=fill_value, dtype=dtype_name(dtype))

    def offsets(self, *, dtype: Any = None) -> ArrayT:
        """The running count at the start of each row of the last axis, and then the total.

        NumPy: `np.r_[0, mask.sum(-1).cumsum()]`. As int32 this is attention's `cu_seqlens`.
        The host never waits.

        >>> Mask([[True, True], [False, True]]).offsets(dtype="int32")
        array([0, 2, 3], dtype=int32)
        """
        return self._ask(mask_methods.offsets, dtype=dtype_name(dtype))

    def __invert__(self) -> "Mask[ArrayT]":
        """The complement, as a new snapshot.

        NumPy: `~mask`. The host never waits.

        >>> (~Mask([True, False, True])).count
        array(1)
        """
        return self._derive(mask_methods.pack, invert=True)

    def __and__(self, other: "Mask[Any]") -> "Mask[ArrayT]":
        return self._derive(mask_methods.both, other=other)

    def __or__(self, other: "Mask[Any]") -> "Mask[ArrayT]":
        return self._derive(mask_methods.either, other=other)

    def __xor__(self, other: "Mask[Any]") -> "Mask[ArrayT]":
        return self._derive(mask_methods.just_one, other=other)

    def __repr__(self) -> str:
        return f"maskops.Mask(shape={self._shape})"

    def _ask(self, operation: Operation, **options: Any) -> ArrayT:
        result: ArrayT = run(operation, mask=self, **options)[0]
        return result

    def _derive(self, operation: Operation, **options: Any) -> "Mask[ArrayT]":
        return Mask(PackedMask(run(operation, mask=self, **options)[0], self._shape))

    def _hold(self, table: Any, shape: tuple[int, ...], offset: int | None = None) -> None:
        self._table, self._shape, self._offset = table, shape, offset
        let_compilers_see_inside(type(self), table)


def _integer(given: Any) -> Any:
    """Read a length. Under torch.export and `jit` it may stay symbolic."""
    if type(given) is Number:
        return given
    number = given if isinstance(given, int) or not hasattr(given, "item") else given.item()
    return int(number) if isinstance(number, int) or not is_torch_symbol(number) else number


def _from_list(items: Any) -> Any:
    try:
        flatten([items], [], values := list[Any]())
        for value in values:
            if isinstance(value, RefusalError):
                raise value
        array = as_array(items)
    except DaskFound as found:
        raise TypeError(f"maskops.Mask: {found}") from None
    except RefusalError as refusal:
        raise refusal.of_argument("mask").for_function("Mask") from None
    return array if array.size else array.astype(bool)
