"""Who owns device memory and borrowed operands, under capture, foreign contexts and Ctrl-C."""

import gc
import sys
import threading
import time
from collections import defaultdict, deque

import numpy as np
import pytest

import maskops
from maskops import Mask
from maskops._cuda import driver, graphs, memory
from tests import calls
from tests.paths import GPU_PATHS, Bare, CuPyPath, TorchPath, has_gpu, needs_gpu, on
from tests.test_package import ROOT, python
from tests.test_streams import capture

if has_gpu():
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")


def test_the_package_has_no_finaliser_and_no_thread():
    """Either could call the driver during a capture, or swallow a Ctrl-C."""
    source = "".join(file.read_text() for file in (ROOT / "maskops").rglob("*.py"))
    assert "class Block" in source
    assert not [
        word for word in ("__del__", "finalize(", "threading.Thread", "atexit") if word in source
    ]


def test_a_block_dies_without_running_python_and_is_freed_by_the_next(monkeypatch):
    events, addresses = [], iter(range(2**30, 2**40, 2**30))
    monkeypatch.setattr(memory, "_leases", {})
    monkeypatch.setattr(memory, "_ended", defaultdict(deque))
    monkeypatch.setattr(driver, "allocate", lambda *_: next(addresses))
    monkeypatch.setattr(driver, "free", lambda address, _: events.append(address))
    monkeypatch.setattr(driver, "order_after_device", lambda *_: events.append("ordered"))
    blocks = [memory.Block(2**22, 0), memory.Block(2**22, 0)]
    first, second = (block.address for block in blocks)
    blocks[0].share_with(memory.NO_ORDERING)
    sys.setprofile(lambda _, event, __: event == "call" and events.append("Python"))
    del blocks[0], blocks[0]
    sys.setprofile(None)
    assert events == []
    memory.Block(2**22, 0)
    assert events == ["ordered", first, second]


def test_an_old_driver_is_named(monkeypatch):
    class Old:
        def __getattr__(self, _):
            return lambda *_: 200

    monkeypatch.setattr(driver, "_library", Old)
    with pytest.raises(Exception, match=r"driver 525 .* 580 .*'triton<3.9'"):
        driver.load_function(b"", "fill", 0)


@on(GPU_PATHS)
def test_replay_with_a_temporary_mask_overwrites_nothing(path):
    x, mask = path.array(np.zeros(2**16, "f")), path.array(np.ones(2**16, bool))
    with capture(path) as replay:
        stream = cupy.cuda.get_current_stream()
        result = maskops.masked_fill(x, Mask(mask), 2)
        selected = maskops.masked_select(x, mask, size=3)
    with stream:  # CuPy's pool keeps each stream's memory apart
        others = [path.array(np.full(2**k, 7, "u1")) for k in range(9, 19) for _ in range(4)]
    replay()
    assert all((path.numpy(other) == 7).all() for other in others)
    assert (path.numpy(result) == 2).all()
    assert selected.tolist() == [0, 0, 0]


@needs_gpu
def test_a_graphs_memory_is_let_go_after_the_graph():
    x = cupy.ones(8, bool)

    def captures_held():
        with capture(CuPyPath()):
            Mask(x)
        gc.collect()
        time.sleep(0.02)  # CUDA ends a graph on another thread
        return len(graphs._held)

    counts = [captures_held() for _ in range(10)]
    assert counts[-1] <= counts[0] + 1


@needs_gpu
def test_first_call_in_a_global_capture():
    script = """
import cupy, maskops
x, stream = cupy.arange(8), cupy.cuda.Stream(non_blocking=True)
mask = x > 4
cupy.cuda.Device().synchronize()
with stream:
    cupy.empty(2**20)  # leaves room in the pool
    stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
    result = maskops.masked_select(x, mask, size=6)
    stream.end_capture().launch()
    print(result.get())
"""
    assert python("-c", script) == "[5 6 7 0 0 0]\n"


@on(GPU_PATHS)
def test_results_may_die_during_a_capture(path):
    jnp = pytest.importorskip("jax.numpy")
    x = path.array(np.ones(2**20, "f"))
    results = [maskops.masked_fill(each, True, 2) for each in (Bare(x), jnp.ones(2**20))]
    gc.collect()
    before = len(memory._leases) - len(memory._ended[0])
    with capture(path) as replay:
        results.clear()
        doubled = x * 2
    replay()
    assert doubled.sum().item() == 2**21
    maskops.nonzero(Bare(x[:1]))
    assert len(memory._leases) - len(memory._ended[0]) == before - 1  # the other was JAX's


@on(GPU_PATHS)
def test_bare_operands_in_a_capture(path):
    x, mask = path.array(np.zeros(2)), path.array(np.array([False, False]))
    with capture(path) as replay:
        result = maskops.masked_fill(x, Bare(mask), 3)
        with pytest.raises(RuntimeError, match="would run outside it"):
            maskops.masked_fill(Bare(x), mask, 3)
    mask[0] = True
    torch.cuda.synchronize()
    replay()
    assert result.tolist() == [3, 0]


@needs_gpu
def test_green_context_is_refused():
    script = """
import torch, maskops
x = torch.ones(2, device="cuda")
green = torch.cuda.GreenContext.create(num_sms=16, device_id=0)
green.set_context()
try:
    maskops.masked_fill(x, x > 0, 2)
except RuntimeError as error:
    print(error)
green.pop_context()
print(maskops.masked_fill(x, x > 0, 2).sum().item())
"""
    refusal, total = python("-c", script).splitlines()
    assert ("leave that context first" in refusal, total) == (True, "4.0")


@needs_gpu
def test_ctrl_c_at_any_call_holds_no_operand():
    """The interrupt comes at the start of the call's first Python function, then the second..."""
    arrays = x, mask, _ = [*map(TorchPath("cuda").array, calls.inputs())]
    maskops.masked_select(Bare(x), mask)
    references, threads = [*map(sys.getrefcount, arrays)], threading.active_count()
    for calls_before in range(1000):
        countdown = iter(range(calls_before, -1, -1))

        def interrupt(*_, countdown=countdown):
            if next(countdown) == 0:
                raise KeyboardInterrupt

        try:
            sys.settrace(interrupt)
            result = maskops.masked_select(Bare(x), mask)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert [*map(sys.getrefcount, arrays)] == references
    assert calls_before > 10
    assert threading.active_count() == threads
    assert torch.equal(torch.from_dlpack(result), x[mask])


@needs_gpu
def test_jax_gets_a_dropped_results_memory_back():
    jax = pytest.importorskip("jax")
    x, device = jax.numpy.zeros(2**28), jax.devices("gpu")[0]

    def in_use():
        gc.collect()
        return device.memory_stats()["bytes_in_use"] / x.nbytes

    mask = (x < 0).block_until_ready()
    before, results = in_use(), [maskops.masked_fill(x, mask, 1) for _ in range(4)]
    assert 4 <= in_use() - before <= 5.1
    assert results[0][-1] == 0
    results.clear()
    assert in_use() - before < 0.1


@needs_gpu
def test_a_jax_result_may_be_dropped_while_jax_still_reads_it():
    jax = pytest.importorskip("jax")
    x, slow = jax.numpy.zeros((2048, 2048)), jax.jit(lambda y: (y @ y @ y) * 0 + y)
    sums = [slow(maskops.masked_fill(x, True, number)).max() for number in range(30)]
    assert [int(total) for total in sums] == [*range(30)]


@needs_gpu
def test_an_eager_jax_call_beside_another_threads_capture():
    jnp = pytest.importorskip("jax.numpy")
    x, y, got = jnp.arange(4.0), torch.ones(2, device="cuda"), []

    def work():
        got.extend(maskops.masked_fill(x, x > 1, number).tolist() for number in range(3))

    work()
    with capture(TorchPath("cuda")) as replay:
        doubled = y * 2
        (thread := threading.Thread(target=work)).start()
        thread.join()
    replay()
    assert (doubled.tolist(), got) == ([2, 2], [[0, 1, n, n] for n in range(3)] * 2)


@needs_gpu
def test_a_cupy_graph_replays_under_malloc_async():
    x, out = cupy.arange(2**20), cupy.zeros(3, int)
    mask = x % 2 == 1
    with cupy.cuda.using_allocator(cupy.cuda.malloc_async), capture(CuPyPath()) as replay:
        out[...] = maskops.masked_select(x, mask, size=3)
        out[...] += maskops.masked_select(x, Mask(mask), size=3)
    for number in range(3):
        replay()
        assert out.tolist() == [2 + 2 * number, 6 + 2 * number, 10 + 2 * number]
        x += 1
        cupy.cuda.Device().synchronize()


def test_a_gpu_without_memory_pools_is_named(monkeypatch):
    monkeypatch.setattr(driver, "_attribute", lambda *_: 0)
    with pytest.raises(Exception, match=r"no stream-ordered memory pools.*torch or CuPy"):
        driver._memory_pool.__wrapped__(0)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.parametrize("held", ["LANGUAGE", "IMPORTS", "REGISTRIES"])
def test_a_child_runs_though_another_thread_held_a_lock(held):
    pytest.importorskip("triton")
    script = f"""
import os, signal, threading, time, numpy, maskops
from maskops._core import locks
os.environ["TRITON_INTERPRET"], is_held = "1", threading.Event()
def hold():
    with locks.{held}:
        is_held.set()
        time.sleep(0.3)
threading.Thread(target=hold).start()
is_held.wait()
if not os.fork():
    signal.alarm(100)
    print(maskops.nonzero(numpy.arange(2)), flush=True)
    os._exit(0)
os.wait()
"""
    assert python("-c", script) == "[[1]]\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_children_run_while_another_thread_imports_and_traces():
    script = """
import os, signal, threading, numpy, maskops
def trace(rank):
    x = numpy.ones((1,) * rank)
    return maskops.at(x)[[0, 0]].add(1, where=True).sum()
thread = threading.Thread(target=lambda: [trace(rank) for rank in range(1, 30)])
thread.start()
children = []
while thread.is_alive() and len(children) < 30:
    if not (child := os.fork()):
        signal.alarm(100)
        os._exit(int(trace(2)))
    children.append(child)
    thread.join(0.005)
print({os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children})
"""
    assert python("-c", script) == "{3}\n"
