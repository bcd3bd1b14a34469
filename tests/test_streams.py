"""Streams, threads and CUDA graphs."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import maskops
from maskops._core.view import Device, View
from maskops.adapters import _dlpack
from tests import calls
from tests.checks import assert_same_bits, fetch
from tests.paths import GPU_PATHS, Bare, has_gpu, needs_gpu, on
from tests.test_package import python, without

if has_gpu():
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")


@contextlib.contextmanager
def capture(path):
    """Yields a function that replays what the block captured."""
    graphs = []
    torch.cuda.synchronize()
    if path.name == "cupy":
        stream = cupy.cuda.Stream(non_blocking=True)
        with stream:
            stream.begin_capture()
            try:
                yield lambda: (graphs[0].launch(stream), stream.synchronize())
            finally:
                graphs.append(stream.end_capture())
    else:
        graph = torch.cuda.CUDAGraph()
        # As strict on this thread as the default, which JAX's own threads would break.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            yield graph.replay


@on(GPU_PATHS)
@pytest.mark.parametrize("name", calls.NEVER_WAIT)
def test_graph_replays_on_new_data(path, name):
    arrays = [path.array(host) for host in calls.inputs()]
    with capture(path) as replay:
        result = calls.ALL[name](*arrays)
    for seed in (1, 2):
        for array, host in zip(arrays, calls.inputs(seed), strict=True):
            array[...] = path.array(host)
        torch.cuda.synchronize()
        replay()
        assert_same_bits(fetch(path.numpy, result), calls.expected(name, seed))


@on(GPU_PATHS)
def test_graph_selects_afresh(path):
    x, mask = path.array(np.array([10, 20, 30, 40])), path.array(np.zeros(4, bool))
    with capture(path) as replay:
        result, count = maskops.masked_select(x, mask, size=3, return_count=True)
    mask[1::2] = True
    torch.cuda.synchronize()
    replay()
    assert (result.tolist(), count.tolist()) == ([20, 40, 0], 2)


@on(GPU_PATHS)
def test_graph_reads_a_device_scalar_at_each_replay(path):
    x, mask, value = (path.array(a) for a in (np.zeros(2), np.array([True, False]), np.array(1.0)))
    with capture(path) as replay:
        result = maskops.masked_fill(x, mask, value)
    value += 4
    torch.cuda.synchronize()
    replay()
    assert result.tolist() == [5, 0]


@on(GPU_PATHS)
def test_a_capture_outlasts_the_polling_of_jax(path):
    jnp = pytest.importorskip("jax.numpy")
    other = jnp.arange(3).block_until_ready()
    arrays = [path.array(host) for host in calls.inputs()]
    with capture(path) as replay:
        time.sleep(6)  # XLA queries its streams every 5 seconds
        result = calls.ALL["fill"](*arrays)
    replay()
    assert_same_bits(path.numpy(result), calls.expected("fill"))
    assert maskops.nonzero(other).tolist() == [[1], [2]]


@on(GPU_PATHS)
def test_what_cannot_be_captured_raises_and_spoils_nothing(path):
    arrays = x, mask, _ = [path.array(host) for host in calls.inputs()]
    short = x[:2]
    with capture(path) as replay:
        for function in (calls.CHECKED | calls.SHAPED_BY_DATA).values():
            with pytest.raises(RuntimeError, match=r"graph capture; .*(size=|drop)"):
                function(*arrays)
        with pytest.raises(RuntimeError, match='pass mode="drop"'):
            maskops.masked_scatter(x, mask, short)
        with pytest.raises(RuntimeError, match="mask is on the host"):
            maskops.masked_fill(x, True, 0)
        result = calls.ALL["fill"](*arrays)
    replay()
    assert_same_bits(path.numpy(result), calls.expected("fill"))


def wrong_rounds(rounds, wrap):
    """A busy torch stream makes the mask, and reuses its memory as soon as the call returns."""
    producer, consumer = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    with torch.cuda.stream(producer), consumer:
        x, wrong = cupy.zeros(4096, "i"), 0
        for number in range(rounds):
            # Each stream in turn is the late one.
            late = producer if number % 2 else torch.cuda.ExternalStream(consumer.ptr)
            with torch.cuda.stream(late):
                torch.cuda._sleep(200_000)
            mask = torch.ones(4096, dtype=torch.bool, device="cuda")
            result = maskops.masked_fill(x, wrap(mask), 1)
            del mask
            torch.zeros(4096, dtype=torch.bool, device="cuda")
            wrong += not result.get().all()
        return wrong


@needs_gpu
@pytest.mark.parametrize("wrap", [lambda mask: mask, Bare], ids=["torch", "bare"])
def test_foreign_input_is_ordered_and_kept_alive(wrap):
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(wrong_rounds, [1000] * 8, [wrap] * 8)) == [0] * 8


@needs_gpu
def test_that_test_fails_without_the_ordering(monkeypatch):
    monkeypatch.setattr("maskops._dispatch.program_tree.Loan", lambda *_: None)
    assert wrong_rounds(200, lambda mask: mask) > 0


@on(GPU_PATHS)
def test_threads_on_their_own_streams(path):
    def work(seed):
        streams = [cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.ptds]
        with streams[seed % 2] if path.name == "cupy" else torch.cuda.stream(torch.cuda.Stream()):
            arrays = [path.array(host) for host in calls.inputs(seed)]
            for name in ["select all", "checked put", "fill"] * 30:
                assert_same_bits(path.numpy(calls.ALL[name](*arrays)), calls.expected(name, seed))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


@needs_gpu
def test_cupy_needs_no_torch_and_no_c_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-compiler")
    script = (
        "import cupy; from tests import calls; from tests.checks import assert_same_bits, fetch\n"
        "for name in ('select all', 'checked put'):\n"
        "    result = calls.ALL[name](*map(cupy.asarray, calls.inputs()))\n"
        "    assert_same_bits(result.get(), calls.expected(name)); print(name)"
    )
    assert python("-c", without("torch") + script) == "select all\nchecked put\n"


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_missing_driver_is_named():
    pytest.importorskip("triton")

    class OnGpu(Bare):
        def __dlpack__(self, **options):
            view = View.dense(4096, (2,), np.dtype("f"), Device("cuda"))
            return _dlpack.write(view, versioned=True)

    with pytest.raises(RuntimeError, match=r"NVIDIA driver \(libcuda.so.1\)"):
        maskops.nonzero(OnGpu(np.zeros(2)))
