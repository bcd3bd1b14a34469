"""Functions that the compiler brings. The interpreter has twins, in `_cuda.triton_api`."""

from typing import Any

import triton.language as tl

BINARY = ("atan2", "copysign", "fmod", "hypot", "pow")


@tl.core.extern
def popcount(words: tl.tensor, _semantic: Any = None) -> tl.tensor:
    """Count bits without libdevice, which would be linked into each kernel as it compiles."""
    intrinsic = {(tl.int32,): ("llvm.ctpop.i32", tl.int32)}
    return tl.core.extern_elementwise("", "", [words], intrinsic, is_pure=True, _semantic=_semantic)


@tl.core.extern
def math(NAME: tl.constexpr, a: tl.tensor, b: tl.tensor, _semantic: Any = None) -> tl.tensor:
    """Call libdevice's function of this name in C. Only the `BINARY` ones take `b`."""
    operands = [a, b] if NAME.value in BINARY else [a]
    symbol = f"__nv_{NAME.value}{'f' * a.dtype.is_fp32()}"
    function = {(a.dtype,) * len(operands): (symbol, a.dtype)}
    return tl.core.extern_elementwise("", "", operands, function, is_pure=True, _semantic=_semantic)


@tl.core.extern
def set_flag(flag: tl.tensor, wanted: tl.tensor, _semantic: Any = None) -> None:
    """Write a 1 if any of a tile's int32 is not 0. `tl.store` would move them to another layout."""
    code = "{ .reg .pred p; setp.ne.s32 p, $2, 0; @p st.global.u64 [$1], 1; mov.b32 $0, 0; }"
    tl.core.inline_asm_elementwise(
        code, "=r,l,r", [flag, wanted], tl.int32, is_pure=False, pack=1, _semantic=_semantic
    )
