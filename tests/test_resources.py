"""Nothing leaks, and neither a failed nor a disturbed call harms the next."""

import gc
import signal
import sys
import weakref
from functools import partial

import numpy as np
import pytest

import maskops
from maskops._cuda import driver
from tests import calls
from tests.caches import clear_programs, package_caches
from tests.checks import assert_same_bits, at, check, fetch, run
from tests.data import CHUNK, random_bits, random_mask
from tests.paths import ALL_PATHS, DLPACK_PATHS, GPU_PATHS, INTERPRETED, needs_gpu, on

# Their keys are devices, dtypes, classes or kernel variants, not shapes or values.
FEW_KEYS = {
    *(
        "_library",
        "_queries",
        "_primary_context",
        "compute_capability",
        "_memory_pool",
        "_toolchain",
    ),
    *("is_float", "to_torch", "_code_of", "bits_dtype", "truth_bits", "register_pytree"),
    *("scalar_encoder", "_libc", "identity", "has_infinities", "_allocator"),
    *("hardware", "_load"),
}


def test_caches_are_bounded():
    maskops.nonzero(np.ones(2))  # loads the CPU back end
    unbounded = {name for name, cache in package_caches().items() if not cache.cache_info().maxsize}
    assert {name.rpartition(".")[2] for name in unbounded} <= FEW_KEYS


@pytest.fixture
def held(path, monkeypatch):
    """A function that gives what the process holds: counts by kind, and Python's objects."""
    counts = dict.fromkeys(["allocate_pinned", "allocate", "free"], 0)

    def counted(name, original, *arguments):
        counts[name] += 1
        return original(*arguments)

    for name in counts:
        monkeypatch.setattr(driver, name, partial(counted, name, getattr(driver, name)))

    def measure():
        gc.collect()
        memory = {"pinned": counts["allocate_pinned"], "pool": counts["allocate"] - counts["free"]}
        if path.name == "torch-cuda":
            memory["torch"] = sys.modules["torch"].cuda.memory_allocated()
        elif path.on_gpu:
            memory["cupy"] = sys.modules["cupy"].get_default_memory_pool().used_bytes()
        return memory, sys.getallocatedblocks()

    return measure


@on(ALL_PATHS[:2] + GPU_PATHS + DLPACK_PATHS[:1])
def test_calls_leak_nothing(path, held):
    x, mask, index = map(path.array, calls.inputs())
    stray = path.array(np.array([40]))

    def make(count):
        names = ["select all", "checked put", "checked get", "fill", "scatter", "put", "max"]
        for _ in range(count // (len(names) + 1)):
            for name in names:
                calls.ALL[name](x, mask, index)
            with pytest.raises(IndexError):
                maskops.at(x)[stray].get()

    make(2000)
    memory, objects = held()
    count = 100_000 if path.on_gpu else 8000
    make(count)
    memory_after, objects_after = held()
    assert memory_after == memory
    assert objects_after - objects < count // 10  # one call in eight would show


@pytest.mark.parametrize("name", calls.ALL)
def test_arrays_are_let_go_without_the_cycle_collector(path, name):
    """A steady loop may never start it. The first call traces, and the others do not."""
    clear_programs()
    gc.disable()
    try:
        for _ in range(3):
            arrays = [*map(path.array, calls.inputs())]
            fetch(arrays.append, calls.ALL[name](*arrays))
            references = [*map(weakref.ref, arrays)]
            del arrays
            assert all(reference() is None for reference in references)
    finally:
        gc.enable()


@on(GPU_PATHS + DLPACK_PATHS[:1] if GPU_PATHS else [])
def test_out_of_memory(path):
    x, mask = random_bits(100), random_mask(100)
    with pytest.raises((MemoryError, RuntimeError), match=r"(?i)out of memory"):
        run(path, maskops.masked_select, x, mask, size=2**39)
    check(path, "masked_select", x, mask)


@needs_gpu
@pytest.mark.parametrize("name", ["select all", "checked get"])
def test_interrupt_during_a_wait(name):
    torch = pytest.importorskip("torch")
    first, second = ([torch.asarray(a, device="cuda") for a in calls.inputs(n)] for n in (0, 1))
    calls.ALL[name](*first)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        torch.cuda._sleep(10**9)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            calls.ALL[name](*first)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert_same_bits(calls.ALL[name](*second).cpu().numpy(), calls.expected(name, 1))


@on(INTERPRETED + GPU_PATHS[:1])
@pytest.mark.parametrize("launches_before", [1, 2, 3, 4, 5])
def test_operands_rewritten_between_launches(path, launches_before, monkeypatch, force):
    """As another stream might. The interpreter's guards or compute-sanitizer watch the accesses."""
    from maskops._cuda import launcher

    force("winners, ranked")
    x = path.array(np.arange(2 * CHUNK, dtype="i4"))
    table = path.array(np.zeros(2**19, "i1"))
    bind, launched = launcher.bind, []

    def disturbed(function, before, after):
        operand = path.array(before)

        def launch_then_rewrite(launch, *arguments):
            launch(*arguments)
            launched.append(None)
            if len(launched) == launches_before and path.on_gpu:
                operand.set(after)
            elif len(launched) == launches_before:
                operand.flags.writeable = True
                operand[...] = after

        launched.clear()
        clear_programs()
        monkeypatch.setattr(launcher, "bind", lambda *a: partial(launch_then_rewrite, bind(*a)))
        return path.numpy(function(operand))

    few, every = random_mask(2 * CHUNK, 0.2), np.ones(2 * CHUNK, bool)
    hits = np.flatnonzero(few)
    assert disturbed(lambda m: maskops.masked_select(x, m), few, every).tolist() == hits.tolist()
    assert len(
        disturbed(lambda m: maskops.masked_scatter(x, m, x[: len(hits)]), few, every)
    ) == len(x)
    ones, index = path.array(np.ones(9, "i1")), np.arange(9)
    put = disturbed(lambda i: at("set")(table, i, ones, mode="drop"), index * 0, index * 10**5)
    assert put.sum() <= len(index)
