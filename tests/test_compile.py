"""The kernels compile for each supported GPU family, with wide accesses. No GPU is needed."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import maskops
from maskops import _kernels
from maskops._plan import tuning
from tests.caches import clear_programs
from tests.data import CHUNK, random_bits, random_mask
from tests.paths import INTERPRETED, on, small_gpu

triton = pytest.importorskip("triton")
torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
pytestmark = on(INTERPRETED)

X, MASK = random_bits(CHUNK + 16), random_mask(CHUNK + 16)
ROWS, ROW_MASK = random_bits((8, 1024), "float16"), random_mask(8)
ODD_ROWS = random_bits((7, 1001), "float16")


@pytest.fixture
def variants(path, monkeypatch):
    """The variants that the test's calls launch."""
    from maskops._cuda import launcher

    launched, interpret = set(), launcher._interpret
    monkeypatch.setattr(
        launcher, "_interpret", lambda v, *rest: launched.add(v) or interpret(v, *rest)
    )
    clear_programs()
    yield launched
    clear_programs()


@maskops.jit
def fuse_into_each_reader(x, rows, index):
    keep, small = (x > 0) & (x[index] < 1), (index // 3 % 7) ** index << index
    return (
        *maskops.masked_select((x + 1, small), keep),
        *(np.exp(x) // x, np.sqrt(rows[index[:9]]).max(0), (x[keep] / 3).sum(), small.cumsum()),
        *(maskops.repeat(x, index[index] + 1), np.concatenate([x[:1], x[index[::-1]]])),
        maskops.at(x * 2)[small].add(np.hypot(x, x), where=keep, mode="drop"),
    )


def launch_every_kernel(force, tune):
    fuse_into_each_reader(X, ROWS, np.zeros(len(X), "i4"))
    maskops.masked_select(ROWS, random_mask(ROWS.shape), size=4, batch_dims=1)
    maskops.masked_select([X[:4096]] * 2, MASK[:4096], size=4096)
    maskops.index_fill(ROWS, 0, [1], 0)
    maskops.masked_select(X, MASK, size=CHUNK, return_count=True)
    maskops.masked_select(X, random_mask(len(X), 0.01))
    maskops.masked_select(random_bits(len(X), "int8"), MASK)
    maskops.masked_select([ROWS, X[:8]], ROW_MASK, axis=0, size=9)
    maskops.at([X, X])[[1, 1]].get(mode="wrap")
    maskops.at(X)[[1, 1]].subtract(np.ones(2))
    maskops.masked_scatter(ROWS, ROWS > 0, np.ones((8, 1023), "i8"), batch_dims=1)
    maskops.nonzero(maskops.Mask(ROWS > 0) ^ maskops.Mask(ROWS < 0), size=2, batch_dims=1)
    maskops.masked_select(ROWS.T, ROW_MASK, axis=1)
    maskops.masked_scatter(ROWS, ROW_MASK[:, None], ROWS.T)
    maskops.masked_fill(X[:-1], MASK[:-1], 1)
    maskops.nonzero(X.reshape(2, -1))
    with jax.default_device(jax.devices("cpu")[0]):
        maskops.masked_fill(jax.numpy.zeros(9, "float16"), True, jax.numpy.full(9, 1.0))
    index = np.zeros(2048, int)
    maskops.at(ROWS)[[1, 1]].get()
    maskops.at(ROWS)[1].multiply(2)
    maskops.at(ROWS[0, :4])[index].max(1)
    maskops.at(ROWS)[index[:40]].add(1, deterministic=True)
    maskops.at(ROWS)[index[:40]].multiply(2)
    maskops.at(np.ones((2, 4, 64)).transpose(1, 2, 0))[index[:40]].multiply(np.ones((40, 64, 2)))
    maskops.at(ROWS)[index[:2]].add(1)
    maskops.at(X.view("c8"))[:9].multiply(2)
    maskops.at(X.view("c8"))[index[:9]].multiply(2)
    maskops.at(np.zeros(tuning.PRODUCT_TARGETS, "i"))[index].multiply(2)
    maskops.masked_select(X.reshape(-1, 2), random_mask(len(X) // 2, 0.001), axis=0)
    maskops.masked_scatter(ODD_ROWS, ROW_MASK[:7, None], ODD_ROWS)
    torch.vmap(lambda mask: maskops.Mask(mask).count)(torch.ones(2, CHUNK, dtype=torch.bool))
    (~maskops.Mask.from_bits(index, 100)).ranks()
    maskops.group_by(index[:9].reshape(3, 3).T, 300)
    maskops.group_by(index, 3)
    maskops.segment_reduce(ROWS, "sum", ids=index[:20], num_segments=1, indices=index[:20])
    maskops.group_by(np.tile(index, 3), 3, align=2)
    maskops.repeat(X[:9], index[:9], size=3, return_count=True)
    maskops.repeat(ROWS, 2, 0)
    maskops.segment_reduce([X[:2048]] * 2, ["argmax", "mean"], ids=index, num_segments=2)
    maskops.segment_reduce(index, "argmin", ids=index, num_segments=2)
    maskops.repeat(X[:9], index[:9] + 1)
    maskops.segment_reduce(ROWS, "sum", offsets=[0, 8], weights=ROWS[:, 0])
    maskops.segment_reduce(X[:2048], ("max", "mean"), ids=index, num_segments=2, weights=X[:2048])
    maskops.segment_reduce(index.view("M8[s]"), "max", ids=index, num_segments=2)
    maskops.at(ROWS)[1].power(2)
    maskops.unique_inverse(index - 1)
    torch.vmap(lambda keys: maskops.unique_inverse(keys, num_keys=2**40, size=2))(
        torch.ones(2, 9, dtype=torch.int64)
    )
    for x in (X, X.view("c8"), ROWS):
        maskops.segment_reduce(x, "prod", offsets=[0, 300], indices=index[:300], where=MASK[:300])
    maskops.segment_reduce([X[:300]] * 2, ["argmax", "mean"], offsets=[0, 1, 300], fill_value=1)
    with pytest.raises(IndexError):
        maskops.index_fill(ROWS[:0], 1, [5000], 0)
    for table in ("dense", "ranked", "hashed"):
        force(f"winners, {table}", f"atomics, {table}", replicas=4)
        maskops.index_put(np.zeros(2**15, "f"), index, X[:2048])
        maskops.at(X)[index[:9]].max(1)
    force("atomics", "atomics, dense")
    maskops.segment_reduce([X[:2048], index] * 2, ["mean", "max"] * 2, ids=index, num_segments=2)
    force("sorted, dense")
    maskops.at(ROWS)[index[:300]].subtract(ROWS[0])
    force("winners, ranked", "atomics")
    tune(**small_gpu(2**12) | {"LINE_BYTES": 128})
    maskops.index_put(np.zeros(2**17, "i8"), np.tile(index, 8), np.tile(index, 8))
    maskops.at(np.zeros(2**12, "i"))[index].add(1)
    maskops.unique_inverse(np.arange(600) << 50)
    maskops.at(np.zeros((9, 2**11), "i8")).along(np.zeros((64, 2**11), int), 0).multiply(3)


def kernel_names():
    """The public functions of the kernel modules that return nothing and that no kernel calls."""
    files = Path(_kernels.__file__).parent.glob("*.py")
    source = "".join(file.read_text() for file in files if file.stem != "shared")
    procedures = re.findall(r"^@triton.jit\ndef ([a-z]\w*)\([^)]*\) -> None:", source, re.M)
    called = {name for name in procedures if re.search(rf"^ +{name}\(", source, re.M)}
    return set(procedures) - called - {"entry"}


def spilled_bytes(binary, file):
    file.write_bytes(binary.stages["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file])
    return int(re.search(rb"STACK:(\d+)", usage)[1])


@pytest.fixture
def every_kernel(variants, force, tune):
    tune(LONG_MASK=0, prefetched_bytes=lambda _: X.nbytes)
    launch_every_kernel(force, tune)
    return variants


@pytest.mark.parametrize("architecture", [80, 90], ids=["sm_80", "sm_90"])
def test_every_kernel_compiles(every_kernel, architecture, tmp_path):
    from maskops._cuda.triton_api import compile_variant

    variants = every_kernel
    binaries = [compile_variant(variant, architecture) for variant in variants]
    assert {binary.name for binary in binaries} == kernel_names()
    assert ("accumulate", tuning.ATOMIC_BAND_TILE.warps) in {(v.name, v.warps) for v in variants}
    # A few spilled words stay in the L1. A spilled tile makes a kernel several times slower.
    assert [b.name for b in binaries if spilled_bytes(b, tmp_path / "cubin") > 128] == []
    for ptx in (binary.stages["ptx"] for binary in binaries):
        # A kernel that starts early waits first. The assembler could move a `.nc` load above that.
        first = re.search(r"griddepcontrol\.wait|\b(ld|st|atom|red)\.global|\bbra\b", ptx)[0]
        assert (first == "griddepcontrol.wait") == (architecture >= 90)
        assert not re.search(r"ld\.global\S*\.nc", ptx)


@pytest.mark.skipif("OLD_PTXAS" not in os.environ, reason="needs OLD_PTXAS, a CUDA 12 ptxas")
def test_xlas_older_assembler_takes_every_kernel(every_kernel, tmp_path):
    from maskops._cuda.triton_api import bare_ptx, compile_for_buffers

    for variant in {variant.name: variant for variant in every_kernel}.values():
        bases = [0 if kind.startswith("*") else None for kind in variant.parameter_types]
        (source := tmp_path / "kernel.ptx").write_text(
            bare_ptx(compile_for_buffers(variant, 90, bases))
        )
        command = os.environ["OLD_PTXAS"], "--gpu-name=sm_90a", source, "-o", tmp_path / "cubin"
        assert subprocess.run(command).returncode == 0, variant.name


def test_a_gpu_that_is_too_old_is_named(variants):
    from maskops._cuda.triton_api import compile_variant

    maskops.masked_fill(X, MASK, 0)
    with pytest.raises(Exception, match="is sm_61, and the kernels need sm_70"):
        compile_variant(*variants, 61)


@pytest.mark.parametrize(
    ("architecture", "cuda", "is_early"),
    [(80, (13, 0), False), (90, (12, 2), False), (90, (12, 3), True), (90, (13, 0), True)],
)
def test_where_launches_start_early(variants, monkeypatch, architecture, cuda, is_early):
    from maskops._cuda import driver, launcher

    monkeypatch.setattr(driver, "compute_capability", lambda _: architecture)
    monkeypatch.setattr(driver, "cuda_version", lambda: cuda)
    monkeypatch.setattr(driver, "load_function", lambda *_: 1)
    maskops.masked_fill(X, MASK, 0)
    assert launcher._load_anew(*variants, 0, ()).starts_early is is_early


def test_fused_arithmetic_is_exact_and_its_loads_stay_wide(variants):
    from maskops._cuda.triton_api import compile_variant

    x, index = random_bits((64, 128)), np.zeros(64, "i4")
    maskops.jit(lambda x, i: (np.floor(np.sqrt(x[i] * x[0] + x) / x), x[x > 0].sum()))(x, index)
    for name in ("store", "total_parts"):
        for ptx in (compile_variant(v, 90).stages["ptx"] for v in variants if v.name == name):
            assert not re.search(r"\.ftz|\.approx|div\.full|\bfma\.", ptx)
    (ptx,) = (compile_variant(v, 90).stages["ptx"] for v in variants if v.name == "store")
    assert len(re.findall(r"ld\.global\S*\.v4\.b32", ptx)) >= 3


def test_expressions_that_load_nothing_are_spread_over_the_threads(variants):
    from maskops._cuda.triton_api import compile_variant

    @maskops.jit
    def function(x):
        ones, numbers = np.ones_like(x), np.arange(x.size, like=x)
        sums = ones.sum(0), ones.sum(), (ones * x[0]).sum(0), x[0, 0].sum(), x[:1, 0].max()
        return sums, numbers.cumsum(), x.ravel()[numbers % 3 == 0]

    function(np.zeros((2000, 4), "f"))
    assert all(len(compile_variant(v, 90).stages["ptx"]) < 300_000 for v in variants)


def test_private_tables_fit_any_gpu_in_any_layout(variants):
    from maskops._cuda.triton_api import compile_variant

    x = np.ones((2000, 8), order="F")
    for ids in (np.zeros(2000, int), np.zeros((2000, 8), int)):
        maskops.segment_reduce(x, "sum", ids=ids, num_segments=5, weights=x)
    sizes = [compile_variant(v, 80).shared_bytes for v in variants if "private" in v.name]
    assert len(sizes) == 2
    assert max(sizes) <= 48 * 2**10


def test_indexed_shared_memory_is_dynamic(variants):
    from maskops._cuda.triton_api import compile_variant

    maskops.nonzero(MASK)
    (binary,) = (compile_variant(v, 90) for v in variants if v.kernel.__name__ == "nonzero")
    assert re.search(r"\.extern \.shared .* global_smem\[\]", binary.stages["ptx"])
    assert binary.shared_bytes >= 2 * CHUNK


@pytest.mark.parametrize(
    ("kernel", "call"),
    [
        ("pack", lambda: maskops.nonzero(MASK)),
        ("pack", lambda: maskops.nonzero(MASK[3:])),
        ("fill", lambda: maskops.masked_fill(X[:-1], MASK[:-1], 1)),
        ("scatter", lambda: maskops.masked_scatter(X[:-1], MASK[:-1], X)),
        ("select", lambda: maskops.masked_select(ROWS, ROW_MASK, axis=0)),
        ("scatter", lambda: maskops.masked_scatter(ROWS, ROW_MASK[:, None], ROWS)),
    ],
)
def test_contiguous_loads_are_16_bytes_wide(variants, kernel, call):
    from maskops._cuda.triton_api import HIDDEN_PARAMETERS, compile_variant

    call()
    (variant,) = (v for v in variants if v.kernel.__name__ == kernel)
    ptx = compile_variant(variant, 90).stages["ptx"]
    assert re.search(r"ld\.global\S*\.v4\.b32", ptx)
    declared = len(re.findall(r"'(?!constexpr)[*\w]+'", repr(variant.types)))
    assert 0 <= len(re.findall(r"^\s*\.param ", ptx, re.M)) - declared <= HIDDEN_PARAMETERS


def test_lanes_run_along_rows_that_span_axes(variants):
    """Else each lane fetches a sector of its own. The rows have gaps, so no access may be wide."""
    from maskops._cuda.triton_api import compile_variant

    x = np.moveaxis(random_bits((64, 9, 8))[..., :5], 0, -1)
    maskops.masked_scatter(x, random_mask((9, 1, 1)), X)
    (binary,) = (compile_variant(v, 90) for v in variants if v.kernel.__name__ == "scatter")
    (layout,) = re.findall(r"tt\.store .*, (#\w+)> ", binary.stages["ttgir"])
    assert re.search(rf"^{layout} = .* order = \[1, 0\]", binary.stages["ttgir"], re.M)
    assert not re.search(r"(ld|st)\.global\S*\.v\d", binary.stages["ptx"])
