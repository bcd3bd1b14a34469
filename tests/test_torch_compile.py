"""Calls inside `torch.compile(fullgraph=True)`."""

import dataclasses
from collections import OrderedDict
from unittest.mock import Mock

import numpy as np
import pytest

import maskops
from tests import calls
from tests.checks import assert_same_bits, fetch
from tests.paths import TORCH_PATHS, on
from tests.test_package import python

torch = pytest.importorskip("torch")
pytestmark = [on(TORCH_PATHS), pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", calls.ALL)
def test_no_graph_break(path, name, dynamic):
    function = compiled(calls.ALL[name], dynamic=dynamic)
    for seed in range(2):
        result = function(*map(path.array, calls.inputs(seed)))
        assert_same_bits(fetch(path.numpy, result), calls.expected(name, seed))


def test_inductor_around_a_transposed_operand(path):
    if not path.on_gpu:
        pytest.skip("Inductor needs a C++ compiler and a minute on the CPU")

    def function(x):
        filled = maskops.masked_fill((x * 2).T, x.T > 3, -1) + 1
        return filled, maskops.masked_select(filled, filled > 0) * 3

    x = torch.arange(12.0, device=path.device).view(3, 4)
    torch.testing.assert_close(compiled(function, "inductor")(x), function(x), rtol=0, atol=0)


def test_one_graph_serves_every_length(path):
    graphs = []

    def function(x, index):
        kept = maskops.masked_select(x, x > 2, size=len(x) // 2)
        return maskops.index_fill(kept, 0, index, -1)

    counted = compiled(function, lambda graph, _: graphs.append(graph) or graph, dynamic=True)
    for length in (8, 13, 50):
        arguments = (
            torch.arange(length, device=path.device),
            torch.tensor([0, 2], device=path.device),
        )
        assert counted(*arguments).tolist() == function(*arguments).tolist()
    assert len(graphs) == 1


@pytest.mark.parametrize("name", calls.ALL)
def test_opcheck(path, name, monkeypatch):
    from maskops.adapters import _torch_compile

    op, recorded = _torch_compile.call, []
    with monkeypatch.context() as patch:
        patch.setattr("maskops.functional._run.torch_is_tracing", lambda _: True)
        patch.setattr(_torch_compile, "call", lambda *a: recorded.append(a) or op(*a))
        calls.ALL[name](*map(path.array, calls.inputs()))
    assert set(torch.library.opcheck(op, recorded[-1]).values()) == {"SUCCESS"}


@pytest.mark.parametrize("tracer", ["make_fx", "export"])
def test_other_tracers_record_the_call(path, tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    class Fill(torch.nn.Module):
        def forward(self, x):
            return maskops.masked_fill(x, x > 1, -1)

    x = torch.arange(3, device=path.device)
    traced = (
        make_fx(Fill())(x) if tracer == "make_fx" else torch.export.export(Fill(), (x,)).module()
    )
    assert traced(x.flip(0)).tolist() == [-1, 1, 0]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_jit_trace_is_refused(path):
    with pytest.raises(RuntimeError, match=r"torch\.jit\.trace.*torch\.export"):
        torch.jit.trace(lambda x: maskops.masked_fill(x, x, 0), torch.arange(3, device=path.device))


def test_numpy_subject_stays_numpy(path):
    result = compiled(lambda x: maskops.masked_fill(x, x > 1, -1))(np.arange(3))
    assert_same_bits(result, np.array([0, 1, -1]))


def test_nonzero_takes_a_tensor_that_requires_grad(path):
    x = torch.ones(2, device=path.device, requires_grad=True)
    assert compiled(lambda x: maskops.nonzero(x, size=1))(x).tolist() == [[0]]


@dataclasses.dataclass
class Pair:
    first: object
    second: object


def test_other_containers_and_dtypes(path):
    x = torch.arange(3.0, device=path.device)

    def function(x):
        filled = maskops.masked_fill(Pair(None, OrderedDict(a=x)), x > 0, x[2].long())
        return filled.first, filled.second

    first, second = compiled(function)(x)
    assert (first, type(second), second["a"].tolist()) == (None, OrderedDict, [0, 2, 2])


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_scalar_that_changes_stops_recompiling(path, dynamic):
    graphs, x = [], torch.zeros(2, device=path.device)
    fill = compiled(
        lambda x, value: maskops.masked_fill(x, x == 0, value),
        lambda graph, _: graphs.append(graph) or graph,
        dynamic=dynamic,
    )
    values = [1.5, 2.5, -0.25, 7.0, -1.0, 2, 3, 4, 5]
    assert [fill(x, value)[0].item() for value in values] == values
    assert len(graphs) <= 4
    with pytest.raises(ValueError, match="does not fit"):
        fill(x, 1e39)


def test_an_index_that_changes_stops_recompiling(path):
    graphs, x = [], torch.arange(30, device=path.device)

    def function(x, k):
        return maskops.at(x)[k].set(-k), maskops.at(x)[k : k + 2].get()

    counted = compiled(function, lambda graph, _: graphs.append(graph) or graph)
    for k in range(2, 20):
        torch.testing.assert_close(counted(x, k), function(x, k), rtol=0, atol=0)
    assert len(graphs) == 2


def test_numpy_scalars_under_a_dispatch_mode(path):
    from torch.utils.flop_counter import FlopCounterMode

    x = torch.arange(3.0, device=path.device)
    with FlopCounterMode(display=False):
        got = maskops.masked_select(x, x > 1, size=np.int64(2), fill_value=np.float32(0.5))
    assert got.tolist() == [2, 0.5]


@pytest.fixture(params=["plain", "interpreted"])
def reusing(request, path, monkeypatch, always_reuse):
    """A compiler that offers x for every update, and the addresses of those that it gave."""
    from maskops.adapters import _torch_compile

    if request.param == "interpreted":
        if path.on_gpu:
            pytest.skip("the interpreter takes CPU arrays")
        pytest.importorskip("maskops._plan.backend")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    given, init = [], _torch_compile._InPlace.__init__
    monkeypatch.setattr(
        _torch_compile._InPlace,
        "__init__",
        lambda self, x: given.append(x.data_ptr()) or init(self, x),
    )
    return given


def test_inductor_updates_a_dead_array_in_place(path, reusing):
    def write(cache, index, rows):
        cache.copy_(maskops.at(cache)[index].set(rows, mode="drop"))

    cache, index = torch.zeros(9, 4, device=path.device), torch.tensor([7, 2], device=path.device)
    compiled(write, "inductor")(cache, index, torch.ones(2, 4, device=path.device))
    assert cache[:, 0].tolist() == [0, 0, 1, 0, 0, 0, 0, 1, 0]
    assert reusing == [cache.data_ptr()]


def test_inductor_changes_no_array_that_is_still_needed(path, reusing):
    def function(x, index):
        live, dead = x * 2, x * 3
        return (
            maskops.at(x)[index].add(1),
            maskops.at(live)[index].max(99),
            maskops.at(dead)[::-1].set(dead),
            maskops.at(x.T[::2])[0].set(-1),
            maskops.put_along_axis(x.T, index, -1, None),
            maskops.at(x.T).along(index, None).add(1),
            live,
        )

    x, index = torch.arange(6000.0, device=path.device).view(-1, 4), torch.tensor([1, 1])
    before, index = x.clone(), index.to(path.device)
    got = compiled(function, "inductor")(x, index)
    torch.testing.assert_close((*got, x), (*function(before, index), before), rtol=0, atol=0)
    assert len(reusing) >= 3


@pytest.mark.parametrize("start", [4, 5])
def test_an_update_in_place_stays_within_its_bytes(path, reusing, monkeypatch, start):
    from maskops.adapters import _torch_compile

    memory = torch.full((48,), -1, dtype=torch.int8, device=path.device)
    x, index = memory[start : start + 33], torch.tensor([0, 32, 32], device=path.device)
    monkeypatch.setattr(_torch_compile, "_run", spy := Mock(wraps=_torch_compile._run))
    compiled(lambda x, index: maskops.at(x)[index].add(1), "eager")(x.clone(), index)
    name, recipe, _, integers, _ = spy.call_args.args
    torch.ops.maskops.update_(name, recipe, x, [index], integers)
    assert reusing[-1] == x.data_ptr()
    assert memory.tolist() == [-1] * start + [0, *[-1] * 31, 1] + [-1] * (15 - start)


def test_errors(path):
    x = torch.ones(4, device=path.device)
    with pytest.raises(IndexError, match="index 4"):
        compiled(lambda x, i: maskops.at(x)[i].get())(x, torch.tensor([4], device=path.device))
    with pytest.raises(RuntimeError, match="requires grad"):
        compiled(lambda x: maskops.masked_fill(x, x > 0, 0))(x.requires_grad_())


def test_inverts_a_mask_from_outside_in_a_fresh_process(path):
    script = """
import torch, maskops
complement = torch.compile(lambda m, k: ((~m).count, ~k), fullgraph=True, backend="eager")
count, number = complement(maskops.Mask(torch.tensor([True, False, False])), 5)
print(int(count), number)
"""
    assert python("-c", script) == "2 -6\n"
