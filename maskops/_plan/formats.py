"""State dtypes and conversions as kernel arguments. See `_kernels.formats`."""

import numpy as np

from maskops._core.dtypes import COMPLEX, DType, float_limits, is_float, part_of
from maskops._core.view import View
from maskops._kernels import formats
from maskops._plan.launch import Constant


def format_of(part: DType) -> formats.Format:
    if not is_float(part):
        kinds = {"b": formats.BOOL, "u": formats.UNSIGNED}
        return formats.Format(Constant(kinds.get(part.kind, formats.SIGNED).value), ())
    if part.itemsize > 1:
        kinds = {"float16": formats.FLOAT16, "bfloat16": formats.BFLOAT16}
        return formats.Format(Constant(kinds.get(part.name, formats.FLOAT).value), ())
    limits = float_limits(part)
    patterns = np.array([limits.max, np.inf, np.nan], np.float32).astype(part).view(np.uint8)
    numbers = int(limits.nmant), 1 - int(limits.minexp), *patterns.tolist()
    return formats.Format(Constant(formats.FLOAT8.value), formats.Float8(*map(Constant, numbers)))


def stored_size(words: View) -> int:
    """Count the bytes that one load takes."""
    return part_of(words.conversion[0]).itemsize if words.conversion else words.dtype.itemsize


def conversion_of(words: View) -> formats.Conversion | tuple[()]:
    if not words.conversion:
        return ()
    source, target = words.conversion
    part, nans = part_of(target), [0, 0]
    if is_float(part_of(source)) and is_float(part):
        nans = np.array([np.nan, -np.nan]).astype(part).view(f"i{part.itemsize}").tolist()
    return formats.Conversion(
        format_of(part_of(source)),
        format_of(np.dtype("i") if part.kind == "u" else part),  # the same bits, one variant
        Constant(8 * part.itemsize),
        NAN=Constant(nans[0]),
        NEGATIVE_NAN=Constant(nans[1]),
        JOINS=words.dtype.itemsize > part.itemsize,
        ADDS_ZEROS=target in COMPLEX and source not in COMPLEX,
    )
