"""Put -0.0 below 0.0 in `min` and `max`. NumPy's own keep either of the two."""

import numpy as np

from maskops._core.dtypes import DType, has_signed_zeros
from maskops._core.group_plan import identity
from maskops._numpy.routines.items import Array
from maskops._numpy.routines.updates import item_blocks


def orders_zeros(kind: str, items: Array) -> bool:
    return kind in ("min", "max") and has_signed_zeros(items.dtype)


def signed_bits(items: Array) -> Array:
    return items.view(f"i{items.itemsize}")


def holds_zero(items: Array, *, negative: bool) -> bool:
    """Look for a zero of one sign. It is the least bit pattern, read as signed or as unsigned."""
    if negative:
        return int(signed_bits(items).min()) == _sign_bit(items)
    return int(items.view(f"u{items.itemsize}").min()) == 0


def holds_losing_zero(kind: str, extremes: Array) -> bool:
    """Look for the zero that should lose a tie, which alone can be wrong."""
    return holds_zero(extremes, negative=kind == "max")


def sign_zeros(extremes: Array, signs: Array) -> None:
    """Give each zero its sign from `signs`, the same extremes of the operands' `signed_bits`."""
    np.copyto(signed_bits(extremes), signs & _sign_bit(extremes), where=extremes == 0)


class Ordering:
    """A map from floats to integers that compare alike. A NaN wraps to the end that wins.

    No two floats share an integer, so the way back restores any bits.
    """

    def __init__(self, kind: str, dtype: DType) -> None:
        integer = np.dtype(f"i{dtype.itemsize}").type
        self._sign_position = integer(8 * dtype.itemsize - 1)
        self._magnitude = integer(np.iinfo(integer).max)
        nans_of_each_sign = self._magnitude - identity("min", dtype).address
        self._shift = nans_of_each_sign if kind == "min" else -nans_of_each_sign

    def of(self, floats: Array) -> Array:
        keys = self._flipped(signed_bits(floats))
        keys += self._shift
        return keys

    def encode(self, floats: Array) -> None:
        with item_blocks(signed_bits(floats)) as blocks:
            for bits in blocks:
                np.add(self._flipped(bits), self._shift, out=bits)

    def decode(self, floats: Array) -> None:
        with item_blocks(signed_bits(floats)) as blocks:
            for bits in blocks:
                bits -= self._shift
                self._flipped(bits, out=bits)

    def _flipped(self, bits: Array, out: Array | None = None) -> Array:
        """Invert the magnitude where the sign bit is set."""
        flips = np.asarray(bits >> self._sign_position)
        flips &= self._magnitude
        return np.asarray(np.bitwise_xor(bits, flips, out=flips if out is None else out))


def _sign_bit(items: Array) -> int:
    return -1 << (8 * items.itemsize - 1)
