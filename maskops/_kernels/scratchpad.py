"""Shared memory that a program addresses by index, which Triton's language lacks.

An array of CELLS ends where the program's shared memory does, behind Triton's own part. So all
arrays overlap, and a barrier must stand between one use and the next.
"""

import re

import triton
import triton.language as tl

SET = tl.constexpr("set")


def bytes_used(ptx: str) -> int:
    return max(map(int, re.findall(r"\[scratchpad\+-(\d+)\]", ptx)), default=0)


@triton.jit
def put(
    index: tl.tensor,
    values: tl.tensor,
    wanted: tl.tensor,
    CELLS: tl.constexpr,
    OPERATION: tl.constexpr = SET,
) -> None:
    """Indices may repeat under "add", "min", "max" and "or"; and under "any", where one wins.

    To "add", have no fewer values than threads: Triton would give one to several, and each adds it.
    """
    WIDTH: tl.constexpr = values.dtype.primitive_bitwidth
    bits = values.to(tl.core.get_int_dtype(WIDTH, True), bitcast=True)
    tl.inline_asm_elementwise(
        _assembly(OPERATION, values.dtype, CELLS),
        "=r,r,r,l" if WIDTH == 64 else "=r,r,r,r" if WIDTH == 32 else "=r,r,r,h",
        [
            index,
            tl.cast(wanted, tl.int32),
            bits.to(tl.int16) if WIDTH == 8 else bits,
        ],
        tl.int32,
        is_pure=False,
        pack=1,
    )


@triton.jit
def get(index: tl.tensor, KIND: tl.constexpr, CELLS: tl.constexpr) -> tl.tensor:
    _declare_memory()
    WIDTH: tl.constexpr = KIND.primitive_bitwidth
    bits = tl.inline_asm_elementwise(
        _assembly("get", KIND, CELLS),
        "=l,r" if WIDTH == 64 else "=r,r" if WIDTH == 32 else "=h,r",
        [index],
        tl.int64 if WIDTH == 64 else tl.int32 if WIDTH == 32 else tl.int16,
        is_pure=False,
        pack=1,
    )
    return bits.to(tl.core.get_int_dtype(WIDTH, True)).to(KIND, bitcast=True)


@triton.jit
def histogram(index: tl.tensor, wanted: tl.tensor, CELLS: tl.constexpr) -> tl.tensor:
    """Triton's own takes instructions in proportion to the cells."""
    cell = tl.arange(0, CELLS)
    tl.debug_barrier()
    put(cell, tl.zeros_like(cell), True, CELLS)
    tl.debug_barrier()
    put(index, tl.full(index.shape, 1, tl.int32), wanted, CELLS, "add")
    tl.debug_barrier()
    return get(cell, tl.int32, CELLS)


@triton.jit
def _declare_memory() -> None:
    """Triton names shared memory only if it uses some. Only the assembler sees this is dead."""
    if tl.inline_asm_elementwise("mov.b32 $0, 0;", "=r", [], tl.int32, True, 1) != 0:
        counts = tl.histogram(tl.arange(0, 32), 32)
        tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [counts], tl.int32, False, 1)


@triton.constexpr_function
def _assembly(operation: str, kind: tl.dtype, cells: int) -> str:
    width = kind.primitive_bitwidth
    cell = f"[scratchpad+-{cells * width // 8}]"
    if operation == "get":
        access = f"ld.shared.b{width} $0, {cell};"
    else:
        is_signed = kind.is_int_signed() and operation != "add"
        letter = "b" if operation == "or" else "f" if kind.is_floating() else "us"[is_signed]
        instruction = {
            "set": f"st.shared.b{width}",
            "any": f"atom.shared.exch.b{width} _,",
        }.get(operation, f"red.shared.{operation}.{letter}{width}")
        access = f"setp.ne.b32 wanted, $2, 0; @wanted {instruction} {cell}, $3; mov.b32 $0, 0;"
    return (
        "{ .reg .pred wanted; .reg .b32 scratchpad, size; mov.u32 scratchpad, global_smem;"
        " mov.u32 size, %dynamic_smem_size; add.u32 scratchpad, scratchpad, size;"
        f" mad.lo.s32 scratchpad, $1, {width // 8}, scratchpad; {access} }}"
    )
