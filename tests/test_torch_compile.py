"""Calls inside `torch.compile(fullgraph=True)`."""

import dataclasses
from collections import OrderedDict, namedtuple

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
def test_opcheck(path, name):
    import maskops.adapters.torch  # noqa: F401

    op, recorded = torch.ops.maskops.call.default, []

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            recorded.extend([arguments] * (function is op))
            return function(*arguments, **options or {})

    inputs = [*map(path.array, calls.inputs())]
    with Recorder():
        calls.ALL[name](*inputs)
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


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("how", ["eager", "aot_eager", "inductor", "export"])
def test_a_tangent_is_refused(path, how):
    x, index = torch.ones(3, device=path.device), torch.tensor([2, 0, 1], device=path.device)

    class Shifted(torch.nn.Module):
        def forward(self, v):
            return v + maskops.at(v)[index].get()

    function = torch.export.export(Shifted(), (x,)).module() if how == "export" else Shifted()

    def derivative(x):
        return torch.func.jvp(function, (x,), (x,))

    with pytest.raises(RuntimeError, match="maskops has no autograd"):
        (derivative if how == "export" else compiled(derivative, how))(x)


@pytest.mark.parametrize("prepare", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_operands_without_a_gradient_inside_grad(path, prepare):
    def loss(x):
        counts = maskops.segment_reduce(x.detach(), "count", ids=(x > 1).long(), num_segments=2)
        return (x * maskops.masked_fill(x.detach(), x > 2, 0)).sum() * counts[1]

    x = torch.arange(4.0, device=path.device)
    assert prepare(torch.func.grad(loss))(x).tolist() == [0, 2, 4, 0]
    with pytest.raises(RuntimeError, match="requires grad"):
        prepare(torch.func.grad(lambda x: maskops.masked_fill(x, x > 2, 0).sum()))(x)


def test_an_outer_gradient_is_refused(path):
    def outer(x):
        return torch.func.grad(lambda y: (y * maskops.masked_fill(x, y > 0, 0)).sum())(
            x.detach()
        ).sum()

    with pytest.raises(RuntimeError, match="maskops has no autograd"):
        torch.func.grad(outer)(torch.ones(2, device=path.device))


Forward, Backward = namedtuple("Forward", "a b"), namedtuple("Backward", "b a")


def test_namedtuples_that_are_built_inside(path):
    function = compiled(lambda x: maskops.masked_fill(Forward(x, x), x > 0, Backward(b=2, a=1)))
    got = function(torch.ones(1, device=path.device))
    assert (got.a.tolist(), got.b.tolist()) == ([1], [2])


def test_an_ordered_dict_that_is_built_inside(path):
    def function(x):
        return maskops.masked_select(OrderedDict(b=x, a=-x), x > 0, size=1)

    got = compiled(function)(torch.arange(2, device=path.device))
    assert (type(got), list(got), got["a"].tolist()) == (OrderedDict, ["b", "a"], [-1])


def ops_in(function, *inputs):
    """Those of maskops that a compiler is given."""
    from torch._dynamo.backends.common import aot_autograd

    found = []

    def record(graph, _):
        found.extend(n.target for n in graph.graph.nodes if "maskops" in str(n.target))
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    compiled(function, aot_autograd(fw_compiler=record))(*inputs)
    return found


WITH_HOST_OPERANDS = {
    "list": lambda x, m, i: maskops.at(x)[[1, 2]].get(mode="drop"),
    "short source": lambda x, m, i: maskops.masked_scatter(x, m, x[1:]),
    "value for each hit": lambda x, m, i: maskops.at(x[:, 0])[i >= 0].set(x[:, 1]),
}


@pytest.mark.parametrize("name", calls.ALL | WITH_HOST_OPERANDS)
def test_only_an_op_that_needs_the_host_is_kept_out_of_cuda_graphs(path, name):
    if name == "list" and not path.on_gpu:
        pytest.skip("a list needs no copy to the CPU")
    ops = ops_in((calls.ALL | WITH_HOST_OPERANDS)[name], *map(path.array, calls.inputs()))
    assert ops
    is_unsafe = any(torch.Tag.cudagraph_unsafe in op.tags for op in ops)
    assert is_unsafe == (name not in calls.NEVER_WAIT)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["checked get", "checked ids", "select all", "select", "list"])
def test_reduce_overhead(path, name):
    if not path.on_gpu:
        pytest.skip("needs CUDA graphs")
    function = (calls.ALL | WITH_HOST_OPERANDS)[name]
    graphed = compiled(lambda x, *rest: function(x * 2, *rest), "inductor", mode="reduce-overhead")
    for seed in range(4):
        x, *rest = calls.inputs(seed)
        got = fetch(path.numpy, graphed(*map(path.array, (x, *rest))))
        assert_same_bits(got, function(x * 2, *rest))


def test_an_exported_update_serves_every_length(path):
    class Put(torch.nn.Module):
        def forward(self, x, index):
            return maskops.at(x)[index].set(1)

    x, index = torch.zeros(9, device=path.device), torch.tensor([0, 1], device=path.device)
    lengths = {0: torch.export.Dim("length")}, None
    program = torch.export.export(Put(), (x, index), dynamic_shapes=lengths).module()
    assert [program(x.new_zeros(n), index).sum().item() for n in (3, 2**19)] == [2, 2]
