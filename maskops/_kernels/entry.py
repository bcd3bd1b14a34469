"""The wrapper inside which every kernel is compiled."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait


@triton.jit(repr=lambda given: given.constants["KERNEL"].__name__)
def entry(KERNEL: tl.constexpr, MAY_START_EARLY: tl.constexpr, arguments: tl.tuple) -> None:
    """Call KERNEL, once the kernel before it is done: a launch may overlap that one's end."""
    if MAY_START_EARLY:
        gdc_wait()
    KERNEL(*arguments)
