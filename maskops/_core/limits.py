"""What maskops refuses as too large. Each limit lies above real use."""

import math

from maskops._core.errors import BadValueError
from maskops._core.shapes import Shape
from maskops._symbolic.integers import Symbol

MAX_RANK = 30  # NumPy's ufunc.at crashes beyond 32 axes, and the routines add some of their own
MAX_ITEMS = 2**40
MAX_TOTAL = 2 * MAX_ITEMS  # a sum of counts saturates here
MAX_DEPTH = 32
REPORT_BITS = 38  # of a sum that a kernel sends to the host


def check_shape(shape: Shape, name: str) -> None:
    if len(shape) > MAX_RANK:
        raise BadValueError(f"{name} has {len(shape)} axes; expected at most {MAX_RANK}")
    # Comparing one of torch.compile's sizes would tie its graph to the answer.
    # The first comparison is quicker in a program, and settles later ones too.
    if type(items := math.prod(shape)) in (int, Symbol) and items >= 2**30 and items > MAX_ITEMS:
        raise BadValueError(f"{name} has shape {shape}; expected at most 2**40 items")


def check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise BadValueError(f"an argument is nested more than {MAX_DEPTH} deep")
