"""A popcount without libdevice, which would be linked into each kernel as it compiles."""

from typing import Any

import triton.language as tl


@tl.core.extern
def popcount(words: tl.tensor, _semantic: Any = None) -> tl.tensor:
    intrinsic = {(tl.int32,): ("llvm.ctpop.i32", tl.int32)}
    return tl.core.extern_elementwise("", "", [words], intrinsic, is_pure=True, _semantic=_semantic)
