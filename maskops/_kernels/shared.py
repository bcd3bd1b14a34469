"""Shared memory that a program addresses by index, which Triton's language lacks.

An array of CELLS ends where the program's shared memory does, behind Triton's own part. So all
arrays overlap, and a barrier must stand between one use and the next.
"""

import re

import triton
import triton.language as tl

SET = tl.constexpr("set")


def bytes_used(ptx: str) -> int:
    """Find how much shared memory a kernel's arrays need, from its PTX."""
    return max(map(int, re.findall(r"\[cell_at\+-(\d+)\]", ptx)), default=0)


@triton.jit
def put(
    index: tl.tensor,
    values: tl.tensor,
    wanted: tl.tensor,
    CELLS: tl.constexpr,
    OPERATOR: tl.constexpr = SET,
) -> None:
    """Store values in cells, or reduce them into cells.

    Indices may repeat under a reduction; and under "any", where one wins. To "add" or "multiply",
    have no fewer values than threads: Triton would give one to several.
    """
    WIDTH: tl.constexpr = values.dtype.primitive_bitwidth
    bits = values.to(tl.core.get_int_dtype(WIDTH, True), bitcast=True)
    tl.inline_asm_elementwise(
        _assembly(OPERATOR, values.dtype, CELLS),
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
def put_hits(
    index: tl.tensor, vectors: tl.tensor, bits: tl.tensor, KIND: tl.constexpr, CELLS: tl.constexpr
) -> None:
    """Store from `index` on the items of a vector (two int64) that have their bit set."""
    low, high = tl.split(vectors)
    tl.inline_asm_elementwise(
        _hits_assembly(KIND, CELLS), "=r,r,r,l,l", [index, bits, low, high], tl.int32, False, 1
    )


@triton.jit
def put_positions(index: tl.tensor, first: tl.tensor, bits: tl.tensor, CELLS: tl.constexpr) -> None:
    """Store from `index` on the positions of the set bits, as uint16. The lowest is at `first`."""
    tl.inline_asm_elementwise(
        _positions_assembly(CELLS), "=r,r,r,r", [index, bits, first], tl.int32, False, 1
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
def count_off(index: tl.tensor, wanted: tl.tensor, CELLS: tl.constexpr) -> tl.tensor:
    """Give each thread its int32 cell's count and raise it by one, in the order of the threads.

    A warp's indices lie in a range of 256 cells, which no other warp uses.
    """
    return tl.inline_asm_elementwise(
        _counting_assembly(CELLS), "=r,r,r", [index, wanted.to(tl.int32)], tl.int32, False, 1
    )


@triton.jit
def histogram(index: tl.tensor, wanted: tl.tensor, CELLS: tl.constexpr) -> tl.tensor:
    """Count how often each index occurs. Triton's own takes instructions for every cell."""
    cell = tl.arange(0, CELLS)
    tl.debug_barrier()
    put(cell, tl.zeros_like(cell), True, CELLS)
    tl.debug_barrier()
    put(index, tl.full(index.shape, 1, tl.int32), wanted, CELLS, "add")
    tl.debug_barrier()
    return get(cell, tl.int32, CELLS)


@triton.jit
def _declare_memory() -> None:
    """Make Triton name shared memory, by a use of it that only the assembler sees is dead."""
    if tl.inline_asm_elementwise("mov.b32 $0, 0;", "=r", [], tl.int32, True, 1) != 0:
        counts = tl.histogram(tl.arange(0, 32), 32)
        tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [counts], tl.int32, False, 1)


@triton.constexpr_function
def _assembly(operation: str, kind: tl.dtype, cells: int) -> str:
    width = kind.primitive_bitwidth
    cell = f"[cell_at+-{cells * width // 8}]"
    if operation == "get":
        access = f"ld.shared.b{width} $0, {cell};"
    elif operation == "multiply":  # of integers, by compare-and-swap from a guess of 1
        access = (
            f".reg .b{width} guess, product, found; mov.b{width} found, 1;"
            "setp.ne.b32 wanted, $2, 0; @!wanted bra done;"
            f"again: mov.b{width} guess, found; mul.lo.s{width} product, guess, $3;"
            f"atom.shared.cas.b{width} found, {cell}, guess, product;"
            f"setp.ne.b{width} wanted, found, guess; @wanted bra again; done: mov.b32 $0, 0;"
        )
    else:
        is_signed = kind.is_int_signed() and operation != "add"
        letter = "b" if operation == "or" else "f" if kind.is_floating() else "us"[is_signed]
        instruction = {
            "set": f"st.shared.b{width}",
            "any": f"atom.shared.exch.b{width} _,",
        }.get(operation, f"red.shared.{operation}.{letter}{width}")
        access = f"setp.ne.b32 wanted, $2, 0; @wanted {instruction} {cell}, $3; mov.b32 $0, 0;"
    return _at_cell(width, access)


@triton.constexpr_function
def _hits_assembly(kind: tl.dtype, cells: int) -> str:
    """Write the PTX of `put_hits`.

    A warp jumps over the stores that none of its vectors needs, which Triton could only mask. A
    vector of hits alone covers three whole words, and parts of the one before and the one after.
    """
    width, size = kind.primitive_bitwidth, kind.primitive_bitwidth // 8

    def store(byte: int, offset: int) -> str:
        return (
            f"shr.b32 item, word{byte // 4}, {8 * (byte % 4)};"
            f"@wanted st.shared.b{width} [cell_at+-{cells * size - offset}], item;"
        )

    code = (
        ".reg .b32 word<4>, item, lead; mov.b64 {word0, word1}, $3; mov.b64 {word2, word3}, $4;"
        "setp.eq.b32 wanted, $2, 0; @wanted bra done;"
        f"setp.ne.b32 wanted, $2, {2 ** (16 // size) - 1}; @wanted bra apart;"
        "and.b32 lead, cell_at, 3;"
    )
    for byte in range(0, 4, size):
        code += f"setp.lt.u32 wanted, lead, {4 - byte};" + store(byte, byte)
        code += "not.pred wanted, wanted;" + store(12 + byte, 12 + byte)
    code += "sub.u32 cell_at, cell_at, lead; shl.b32 lead, lead, 3;"
    for word in range(1, 4):
        code += f"shf.l.clamp.b32 item, word{word - 1}, word{word}, lead;"
        code += f"st.shared.b32 [cell_at+-{cells * size - 4 * word}], item;"
    code += "bra done; apart:"
    for byte in range(0, 16, size):
        code += f"and.b32 item, $2, {1 << byte // size}; setp.ne.b32 wanted, item, 0;"
        code += store(byte, 0) + f"@wanted add.u32 cell_at, cell_at, {size};"
    return _at_cell(width, code + "done: mov.b32 $0, 0;")


@triton.constexpr_function
def _positions_assembly(cells: int) -> str:
    """Write the PTX of `put_positions`. In Triton, one dense word would keep all warps looping."""
    return _at_cell(
        16,
        ".reg .b32 rest, less, found; mov.b32 rest, $2;"
        "setp.eq.b32 wanted, rest, 0; @wanted bra done;"
        "again: sub.u32 less, rest, 1; xor.b32 found, rest, less; and.b32 rest, rest, less;"
        "bfind.u32 found, found; add.u32 found, found, $3;"
        f"st.shared.b16 [cell_at+-{2 * cells}], found; add.u32 cell_at, cell_at, 2;"
        "setp.ne.b32 wanted, rest, 0; @wanted bra again; done: mov.b32 $0, 0;",
    )


@triton.constexpr_function
def _counting_assembly(cells: int) -> str:
    """Write the PTX of `count_off`.

    A vote on each bit finds the lanes that share a cell, and the last of them writes it. One
    `match.any` would find them too, but makes the sort a tenth slower.
    """
    cell = f"[cell_at+-{4 * cells}]"
    code = (
        ".reg .b32 peers, lanes, count; .reg .pred set; setp.ne.b32 wanted, $2, 0;"
        "vote.sync.ballot.b32 peers, wanted, -1;"
    )
    for bit in range(8):
        code += (
            f"and.b32 lanes, $1, {1 << bit}; setp.ne.b32 set, lanes, 0;"
            "vote.sync.ballot.b32 lanes, set, -1; @!set not.b32 lanes, lanes;"
            "and.b32 peers, peers, lanes;"
        )
    code += (
        f"mov.b32 count, 0; @wanted ld.shared.b32 count, {cell}; bar.warp.sync -1;"
        "mov.b32 lanes, %lanemask_lt; and.b32 lanes, lanes, peers; popc.b32 lanes, lanes;"
        "add.u32 $0, count, lanes; add.u32 count, $0, 1;"
        "mov.b32 lanes, %lanemask_gt; and.b32 lanes, lanes, peers;"
        f"setp.eq.and.b32 set, lanes, 0, wanted; @set st.shared.b32 {cell}, count;"
        "bar.warp.sync -1;"
    )
    return _at_cell(32, code)


@triton.constexpr_function
def _at_cell(width: int, access: str) -> str:
    return (
        "{ .reg .pred wanted; .reg .b32 cell_at, size; mov.u32 cell_at, global_smem;"
        " mov.u32 size, %dynamic_smem_size; add.u32 cell_at, cell_at, size;"
        f" mad.lo.s32 cell_at, $1, {width // 8}, cell_at; {access} }}"
    )
