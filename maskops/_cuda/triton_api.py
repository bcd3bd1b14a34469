"""Compile or interpret a kernel. The one file that touches Triton's internals.

The compiler and the interpreter are given the same types and constants, so the interpreter runs the
variant that a GPU would.
"""

import contextlib
import operator
import os
import pathlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import cache, interpreter

from maskops._core.errors import BadSettingError
from maskops._core.locks import LANGUAGE
from maskops._cuda.variant import Path, Variant
from maskops._kernels import intrinsics, shared, subnormals
from maskops._kernels.entry import entry

EARLY_START_ARCHITECTURE = 90  # CUDA's programmatic dependent launch
# Triton appends pointers to scratch memory of its own, which these kernels never use.
HIDDEN_PARAMETERS = 2

_SETTINGS = r"(?!TRITON_(CACHE_DIR|HOME)$)(TRITON|PTXAS|DISABLE_PTXAS|LLVM|MLIR)_"
_OLDEST_ARCHITECTURE = 70  # the atomics need its memory model
# XLA assembles PTX with a ptxas of its own, which may be as old as CUDA 12.6 or the GPU allows.
_OLDEST_PTX_VERSION = 85
_LATER_PTX_VERSIONS = {100: 87, 103: 88, 110: 90, 120: 87, 121: 88}  # by architecture


class Binary(NamedTuple):
    name: str
    code: bytes
    threads: int
    shared_bytes: int
    stages: Any  # intermediate forms by name, such as "ttgir" and "ptx"


def compile_variant(variant: Variant, architecture: int) -> Binary:
    """Build for a compute capability such as 90. No GPU is needed, but a hold on `LANGUAGE` is."""
    if not isinstance(variant.kernel, triton.JITFunction):
        raise BadSettingError(
            "Triton was imported with TRITON_INTERPRET=1 and cannot compile; unset it for a GPU"
        )
    if architecture < _OLDEST_ARCHITECTURE:
        raise BadSettingError(
            f"this GPU is sm_{architecture}, and the kernels need sm_{_OLDEST_ARCHITECTURE} "
            "or later; move the arrays to the CPU"
        )
    constants: dict[Path, Any] = {
        (0,): variant.kernel,
        (1,): architecture >= EARLY_START_ARCHITECTURE,
    }
    source = ASTSource(
        entry,
        dict(zip(entry.arg_names, ("constexpr", "constexpr", variant.types), strict=True)),
        constants | {(2, *path): value for path, value in variant.constants},
        {(2, *path): [["tt.divisibility", multiple]] for path, multiple in variant.multiples},
    )
    return _compile(source, variant, architecture)


def compile_for_buffers(variant: Variant, architecture: int, bases: Sequence[int | None]) -> Binary:
    """Build for a launcher that passes only whole, 16-byte aligned buffers, which come first.

    Parameter `i` is then an offset in bytes from buffer `bases[i]`, unless that is None.
    """
    text = compile_variant(variant, architecture).stages["ttir"]
    header = re.search(r"tt\.func public @\w+\((.*)\) attributes .*\n", text)
    assert header, "Triton's IR has another form"
    parameters, prologue = re.split(r", (?=%)", header[1]), []
    for i, (parameter, base) in enumerate(zip(parameters, bases, strict=True)):
        if base is not None:
            name, kind, rest = re.split(r":? ", parameter + " ", maxsplit=2)
            parameters[i] = f"%offset.{i}: i64 {rest}"
            prologue += [
                f"%at.{i} = tt.addptr %buffer.{base}, %offset.{i} : !tt.ptr<i8>, i64\n",
                f"{name} = tt.bitcast %at.{i} : !tt.ptr<i8> -> {kind}\n",
            ]
    buffers = sorted({base for base in bases if base is not None})
    parameters[:0] = [f"%buffer.{n}: !tt.ptr<i8> {{tt.divisibility = 16 : i32}}" for n in buffers]
    before, between = text[: header.start(1)], text[header.end(1) : header.end()]
    version = _OLDEST_PTX_VERSION if architecture <= 90 else _LATER_PTX_VERSIONS.get(architecture)
    with tempfile.NamedTemporaryFile("w", suffix=".ttir") as file:
        file.writelines([before, ", ".join(parameters), between, *prologue, text[header.end() :]])
        file.flush()
        return _compile(file.name, variant, architecture, ptx_version=version)


def bare_ptx(binary: Binary) -> str:
    """Strip the PTX of comments and line numbers, which are most of it."""
    code = re.split(r"^\s*\.(?:file|section)\b", binary.stages["ptx"], maxsplit=1, flags=re.M)[0]
    return re.sub(r"//.*|^\s*\.loc\b.*", "", code, flags=re.M)


def _compile(source: Any, variant: Variant, architecture: int, **options: Any) -> Binary:
    target = GPUTarget("cuda", architecture, 32)
    options |= {"num_warps": variant.warps, "maxnreg": variant.registers}
    # Each step rounds, and keeps subnormals, whatever Triton's defaults.
    options |= {"enable_fp_fusion": False, "enable_reflect_ftz": False}
    compiled = triton.compile(source, target=target, options=options)
    metadata = compiled.metadata
    if getattr(metadata, "global_scratch_size", 0) or getattr(metadata, "profile_scratch_size", 0):
        raise BadSettingError(
            "Triton's instrumentation modes need scratch that maskops does not supply"
        )
    threads = metadata.num_warps * target.warp_size
    shared_bytes = -(-metadata.shared // 16) * 16 + shared.bytes_used(compiled.asm["ptx"])
    return Binary(metadata.name, compiled.kernel, threads, shared_bytes, compiled.asm)


def cache_folder(key: str) -> Any:
    """Open a folder of Triton's cache, by a key in hexadecimal. Its `put` is atomic."""
    return cache.get_cache_manager(key)


def toolchain_hash(architecture: int) -> str:
    """Hash all of Triton and its assembler, as Triton does. That takes a third of a second."""
    return f"{cache.triton_key()} {make_backend(GPUTarget('cuda', architecture, 32)).hash()}"


def installed_files() -> list[pathlib.Path]:
    """List the files that `toolchain_hash` depends on."""
    root = pathlib.Path(triton.__file__).parent
    folders = ".", "backends", "backends/nvidia", "compiler", "language/**", "runtime"
    patterns = ["_C/*.so", "backends/nvidia/bin/*", *(f"{folder}/*.py" for folder in folders)]
    return [file for pattern in patterns for file in sorted(root.glob(pattern))]


def assemblers() -> list[pathlib.Path]:
    """List those that the environment names in place of Triton's own."""
    named = (value for name, value in os.environ.items() if re.match(r"TRITON_PTXAS.*PATH", name))
    return [path for path in map(pathlib.Path, named) if path.is_file()]


def settings() -> Any:
    """Give the settings of this process that may change a kernel's code."""
    environment = {name: value for name, value in os.environ.items() if re.match(_SETTINGS, name)}
    knobs = triton.knobs.compilation.knobs, triton.knobs.language.knobs
    return sorted((environment | get_cache_invalidating_env_vars()).items()), knobs


def interpreter_value(value: int, type_name: str) -> Any:
    """Make a scalar or pointer argument for `interpret`."""
    kind = tl.str_to_ty(type_name, None)
    storage = np.uint64 if kind.is_ptr() else f"{type_name[0]}{kind.primitive_bitwidth // 8}"
    data = np.array([value % 2**64], np.uint64).astype(storage)
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


def interpret(kernel: Any, programs: int, arguments: Sequence[Any]) -> None:
    builder = interpreter.interpreter_builder
    with LANGUAGE, _interpreted_language(kernel), np.errstate(all="ignore"):
        builder.set_grid_dim(programs, 1, 1)
        for program in range(programs):
            builder.set_grid_idx(program, 0, 0)
            kernel(*arguments)


@contextlib.contextmanager
def _interpreted_language(kernel: Any) -> Iterator[None]:
    """Patch the language once for a launch, and undo all of it.

    Triton's own entry point wants torch tensors, patches again for each helper that a kernel calls,
    which takes most of its time, and leaves those patches behind.
    """
    with contextlib.ExitStack() as undo:
        undo.callback(interpreter._patch_lang(kernel.fn).restore)
        scope = interpreter._patch_lang(tl.sum.fn)  # Triton's library sees the language as `core`
        undo.callback(scope.restore)
        scope.set_attr(triton.JITFunction, "__call__", _call_rewritten)
        scope.set_attr(interpreter.InterpretedFunction, "__call__", _call_rewritten)
        # These checks take most of the interpreter's time, and report only in its debug mode.
        builder = interpreter.interpreter_builder
        scope.set_attr(builder, "options", replace(builder.options, sanitize_overflow=False))
        scope.set_attr(intrinsics, "popcount", _popcount)
        scope.set_attr(intrinsics, "math", _math)
        scope.set_attr(intrinsics, "set_flag", _set_flag)
        scope.set_attr(subnormals, "restore", lambda *_: None)  # its atomics lose nothing
        memory = _SharedMemory()
        for name in ("put", "put_hits", "put_positions", "get", "count_off"):
            scope.set_attr(shared, name, getattr(memory, name))
        scope.set_attr(interpreter.ReduceOps, "sum", _sum)
        scope.set_attr(interpreter.InterpreterBuilder, "create_broadcast", _broadcast)
        scope.set_attr(interpreter.InterpreterBuilder, "create_splat", _splat)
        yield


def _call_rewritten(function: Any, *arguments: Any, **keywords: Any) -> Any:
    rewritten = interpreter.InterpretedFunction.rewritten_fn.get(function.fn)
    return (rewritten or interpreter.InterpretedFunction(function.fn).rewrite())(
        *arguments, **keywords
    )


def _sum(reduction: Any, terms: Any) -> Any:
    """Sum from -0.0, so that negative zeros sum to it as on a GPU. NumPy starts from 0.0."""
    data = terms.handle.data
    total = data.sum(reduction.axis, keepdims=reduction.keep_dims, initial=data.dtype.type(-0.0))
    return reduction.to_tensor(total, terms.dtype)


def _broadcast(_builder: Any, handle: Any, shape: Sequence[int]) -> Any:
    """Broadcast by copying. The interpreter's atomics would read a view as contiguous."""
    return interpreter.TensorHandle(np.broadcast_to(handle.data, shape).copy(), handle.dtype.scalar)


def _splat(builder: Any, block_type: Any, handle: Any) -> Any:
    """Spread a scalar. The interpreter would give a comparison the dtype of its operands."""
    return _broadcast(builder, handle, block_type.shape)


def _set_flag(flag: Any, wanted: Any) -> None:
    if wanted.handle.data.any():
        tl.store(flag, 1)


def _popcount(words: Any) -> Any:
    """Count bits in NumPy, since the interpreter cannot call an intrinsic."""
    counts = np.bitwise_count(words.handle.data.view(np.uint32)).astype(np.int32)
    return tl.tensor(interpreter.TensorHandle(counts, tl.int32), words.type)


def _math(name: Any, *operands: Any) -> Any:
    """Take libdevice's function from NumPy."""
    function = getattr(np, getattr(name, "value", name))
    items = function(*(operand.handle.data for operand in operands[: function.nin]))
    return tl.tensor(interpreter.TensorHandle(items, operands[0].dtype), operands[0].type)


_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "or": np.bitwise_or,
}


class _SharedMemory:
    """Stands in for `_kernels.shared`, whose assembly the interpreter cannot run."""

    def __init__(self) -> None:
        self._bytes = np.full(2**16, 0xA5, np.uint8)

    def put(self, index: Any, values: Any, wanted: Any, cells: Any, operation: str = "set") -> None:
        given = index.handle.data, values.handle.data, wanted is True or wanted.handle.data
        indices, items, flags = np.broadcast_arrays(*given)
        array, indices, items = self._array(values.dtype, cells), indices[flags], items[flags]
        assert (indices >= 0).all()
        if operation in ("set", "any"):
            assert operation == "any" or len(np.unique(indices)) == len(indices), "a race"
            array[indices] = items
        else:
            _REDUCTIONS[str(operation)].at(array, indices, items)

    def put_hits(self, index: Any, vectors: Any, bits: Any, kind: Any, cells: Any) -> None:
        array = self._array(kind, cells)
        items = np.ascontiguousarray(vectors.handle.data).view(array.dtype)
        is_hit = bits.handle.data[:, None] >> np.arange(items.shape[1]) & 1
        indices = index.handle.data[:, None] + is_hit.cumsum(1) - 1
        array[indices[is_hit == 1]] = items[is_hit == 1]

    def put_positions(self, index: Any, first: Any, bits: Any, cells: Any) -> None:
        is_set = bits.handle.data[:, None] >> np.arange(32) & 1 == 1
        indices = index.handle.data[:, None] + is_set.cumsum(1) - 1
        positions = first.handle.data[:, None] + np.arange(32)
        self._array(tl.uint16, cells)[indices[is_set]] = positions[is_set]

    def count_off(self, index: Any, wanted: Any, cells: Any) -> Any:
        array, indices, flags = self._array(tl.int32, cells), index.handle.data, wanted.handle.data
        counts = np.zeros(len(indices), np.int32)
        for thread in np.flatnonzero(flags):
            counts[thread] = array[indices[thread]]
            array[indices[thread]] += 1
        return tl.tensor(interpreter.TensorHandle(counts, tl.int32), index.type)

    def get(self, index: Any, kind: Any, cells: Any) -> Any:
        assert (index.handle.data >= 0).all()
        items = self._array(kind, cells)[index.handle.data]
        return tl.tensor(interpreter.TensorHandle(items, kind), tl.block_type(kind, index.shape))

    def _array(self, kind: Any, cells: Any) -> Any:
        dtype = np.dtype(interpreter._get_np_dtype(kind))
        return self._bytes[-operator.index(cells) * dtype.itemsize :].view(dtype)
