"""Sizes and address spans past 2**31 and 2**32, and enough tiles for a race to show."""

import sys

import numpy as np
import pytest

import maskops
from tests.checks import assert_same_bits, at, check, check_mask_functions, map_arrays, run
from tests.data import WIDTHS, random_bits, random_mask
from tests.paths import GPU_PATHS, KERNEL_PATHS, on

torch = pytest.importorskip("torch")


@pytest.fixture
def big_memory(tmp_path_factory):
    """Parallel workers take turns, since each of these tests needs up to 40 GB."""
    import fcntl

    with open(tmp_path_factory.getbasetemp().parent / "maskops-big-memory", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        torch.cuda.empty_cache()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()


@on(GPU_PATHS)
@pytest.mark.parametrize("dtype", WIDTHS[:4], ids=str)
@pytest.mark.parametrize("density", [0.01, 0.6])
def test_many_tiles(path, dtype, density):
    mask = random_mask((1500, 2001), density)
    check_mask_functions(path, random_bits(mask.shape, dtype), mask)
    check(path, "nonzero", mask)


@on(GPU_PATHS[:1])
@pytest.mark.parametrize("draw", ["uniform", "power law", "sorted"])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32"])
@pytest.mark.parametrize("operation", ["add", "multiply"])
def test_many_atomics_in_cache_blocks(path, operation, dtype, draw):
    size = 2**25 // np.dtype(dtype).itemsize + 1001
    fractions = np.random.default_rng(0).random(2**22)
    index = size - (size**fractions if draw == "power law" else 1 + size * fractions).astype(int)
    index = np.sort(index) if draw == "sorted" else index
    x, values = random_bits(size, dtype) | 1, random_bits(2**22, dtype, seed=1) | 1
    got = run(path, at(operation), x, index, values)
    getattr(np, operation).at(x, index, values)
    assert_same_bits(got, x)


@on(GPU_PATHS[1:])
@pytest.mark.parametrize("shape", [(9001, 1001), (3, 3_000_001)])
@pytest.mark.usefixtures("path")
def test_many_items_in_column_bands(shape):
    x, values = (torch.randint(-99, 99, shape, dtype=torch.int32, device="cuda") for _ in range(2))
    index = (shape[0] ** torch.rand(shape, device="cuda")).long() - 1
    columns = maskops.at(x).along(index, 0)
    assert torch.equal(columns.get(), x.gather(0, index))
    assert torch.equal(columns.add(values), x.scatter_add(0, index, values))
    rows = torch.arange(shape[0], device="cuda")[:, None].expand(shape)
    last = torch.full_like(index, -1).scatter_reduce(0, index, rows, "amax")
    assert torch.equal(columns.set(values), values.gather(0, last.clamp(0)).where(last >= 0, x))


@on(GPU_PATHS[1:])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("targets", "width", "updates"),
    [(70_001, 33, 2**20), (300, 1000, 30_001), (99, 2**16, 2**15 + 1)],  # the last is past 2**31
)
@pytest.mark.usefixtures("path", "big_memory")
def test_many_rows_in_segments(caplog, targets, width, updates, is_transposed):
    index = (targets ** torch.rand(updates, device="cuda")).long() * 7919 % targets
    x, values = (
        torch.randint(-99, 99, (n, width), dtype=torch.int16, device="cuda")
        for n in (targets, updates)
    )
    x, expected = x.T.contiguous().T if is_transposed else x, x.int()
    for part, terms in zip(index.split(2**12), values.split(2**12), strict=True):
        expected.index_add_(0, part, terms.int())
    with caplog.at_level("DEBUG", "maskops"):
        assert torch.equal(maskops.at(x)[index].add(values), expected.short())
    assert "reduce_level" in caplog.messages[-1]


@on(KERNEL_PATHS[:1])
def test_address_span_under_the_interpreter(path):
    memory = np.zeros(2**32 + 1, np.uint8)  # only the touched pages are ever backed
    memory[-1] = 1
    x = memory[:: 2**30]
    assert maskops.masked_select(x, True).tolist() == [0, 0, 0, 0, 1]
    assert maskops.masked_fill(x, x, 7).tolist() == [0, 0, 0, 0, 7]
    assert maskops.nonzero(x[::-1]).tolist() == [[0]]


@on(KERNEL_PATHS[:1])
def test_a_large_size_for_few_narrow_items(path, tune, monkeypatch):
    tune()
    monkeypatch.setattr("maskops._plan.compact.pad", lambda *_: None)  # too slow to interpret
    x = np.arange(8, dtype="int8")
    assert maskops.masked_select(x, x > 2, size=2**31)[:5].tolist() == [3, 4, 5, 6, 7]


@on(KERNEL_PATHS[:1])
def test_blocks_of_entries_fit_32_bits(path, tune):
    tune(PARTIAL_WORDS=1)
    options = {"offsets": [0, 3], "indices": np.broadcast_to(np.int32(0), 2**29), "mode": "drop"}
    assert maskops.segment_reduce(np.ones((1, 4)), "sum", **options).tolist() == [[3] * 4]


@pytest.fixture
def call(path, big_memory):
    """Calls a function on the path's views of torch tensors, and gives tensors back."""
    if path.name != "cupy":
        return lambda function, *arguments, **options: function(*arguments, **options)
    import cupy

    def call(function, *arguments, **options):
        views = map_arrays(cupy.from_dlpack, arguments, torch.is_tensor)
        results = function(*views, **options)
        return map_arrays(torch.from_dlpack, results, lambda item: isinstance(item, cupy.ndarray))

    return call


def ends_and_bytes(length):
    flags = torch.zeros(length, dtype=torch.bool, device="cuda")
    flags[3] = flags[-1] = True
    return flags, torch.randint(1, 100, (length,), dtype=torch.uint8, device="cuda")


past_32_bits = pytest.mark.parametrize("length", [2**31 + 8, 2**32 + 8])


@on(GPU_PATHS)
@past_32_bits
def test_mask_functions(call, length):
    flags, x = ends_and_bytes(length)
    assert call(maskops.nonzero, flags).tolist() == [[3], [length - 1]]
    assert call(maskops.masked_select, x, flags).tolist() == [x[3], x[-1]]
    assert call(maskops.masked_select, x[:: 2**30], True).tolist() == x[:: 2**30].tolist()
    assert torch.equal(call(maskops.masked_fill, x, flags, 255), x.masked_fill(flags, 255))
    others, count = call(maskops.masked_select, x, ~flags, return_count=True)
    assert count == length - 2
    assert torch.equal(others[3:], x[4:-1])
    scattered = call(maskops.masked_scatter, torch.zeros_like(x), ~flags, others)
    assert torch.equal(scattered, x.masked_fill(flags, 0))


@on(GPU_PATHS)
@past_32_bits
def test_snapshots(call, length):
    def describe(words):
        mask = ~maskops.Mask.from_bits(words, length)
        return mask.count, mask.offsets(), mask.ranks()

    words = torch.zeros(length // 8, dtype=torch.uint8, device="cuda")
    words[0] = 1
    count, offsets, ranks = call(describe, words)
    assert (count, offsets.tolist()) == (length - 1, [0, length - 1])
    assert ranks[0] == -(2**63)  # -2**31 would be a valid index
    for start in range(1, length, 2**27):
        part = ranks[start : start + 2**27]
        assert torch.equal(part, torch.arange(start - 1, start - 1 + len(part), device="cuda"))


@on(GPU_PATHS)
@past_32_bits
def test_indices_into_a_large_array(call, length):
    _, x = ends_and_bytes(length)
    index = torch.tensor([length - 1, 3, -1], device="cuda")
    values = torch.tensor([200, 0, 2], dtype=torch.uint8, device="cuda")
    early, late = int(x[3]), int(x[-1])
    assert call(at("get"), x, index).tolist() == [late, early, late]
    updates = [
        (lambda x, index, _: maskops.index_fill(x, 0, index, 7), 7, 7),
        (maskops.index_put, 0, 2),
        (at("add"), early, (late + 202) % 256),
        (at("multiply"), 0, late * 400 % 256),
        (at("min"), 0, min(late, 2)),
        (at("max"), early, 200),
    ]
    for function, new_early, new_late in updates:
        result = call(function, x, index, values)
        assert (result[3], result[-1]) == (new_early, new_late)
        assert torch.equal(result[4:-1], x[4:-1])


@on(GPU_PATHS)
@past_32_bits
def test_many_indices(call, length):
    _, index = ends_and_bytes(length)
    index = index.view(torch.int8)
    index[-1], index[-2] = 100, 0
    table = torch.arange(101, dtype=torch.int8, device="cuda")
    assert torch.equal(call(at("get"), table, index), index)
    values = torch.zeros_like(index)
    values[-3:] = torch.tensor([5, 6, 7])
    expected = torch.zeros_like(table)
    expected[index[-3:].long()] = values[-3:]
    assert torch.equal(call(maskops.index_put, table, index, values), expected)
    assert torch.equal(call(at("add"), table, index, values), table + expected)


@on(GPU_PATHS)
def test_size_after_broadcasting(call):
    column = torch.arange(2**16, device="cuda").to(torch.uint8)[:, None]
    row = torch.ones(2**15 + 1, dtype=torch.bool, device="cuda")
    result = call(maskops.masked_select, column, row)
    assert len(result) == 2147549184
    assert bool((result.view(2**16, -1) == column).all())


@on(GPU_PATHS[:1])
def test_groups_past_31_bits(call):
    length = 2**31 + 8
    flags, x = ends_and_bytes(length)
    x[-2], ids = 200, flags.view(torch.uint8)
    offsets = torch.tensor([0, 4, length - 1, length], device="cuda")
    assert call(maskops.segment_reduce, x, "argmax", offsets=offsets.tolist())[1] == length - 2
    totals = call(
        lambda x, ids: maskops.segment_reduce(x, "count", ids=ids, num_segments=2), x, ids
    )
    assert totals.tolist() == [length - 2, 2]
    repeated = call(maskops.repeat, x[:3], offsets.diff())
    assert repeated[[3, 4, -2, -1]].tolist() == x[[0, 1, 1, 2]].tolist()
    del repeated, x
    order, ranks, _, counts = call(maskops.group_by, ids, 2)
    assert counts.tolist() == [length - 2, 2]
    assert order[[2, 3, -3, -2, -1]].tolist() == [2, 4, length - 2, 3, length - 1]
    assert ranks[[2, 3, 4, -2, -1]].tolist() == [2, length - 2, 3, length - 3, length - 1]
