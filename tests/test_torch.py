"""What is special about torch tensors."""

import runpy
from pathlib import Path

import pytest

import maskops
from tests import calls
from tests.checks import fetch
from tests.paths import TORCH_PATHS, on

torch = pytest.importorskip("torch")
pytestmark = on(TORCH_PATHS)


def test_lazy_conjugate_and_negation(path):
    z = torch.tensor([1 + 2j, 3 - 4j], device=path.device)
    assert maskops.masked_select(z.conj(), True).tolist() == [1 - 2j, 3 + 4j]
    assert maskops.masked_select(z.conj().imag, True).tolist() == [-2, 4]
    assert maskops.masked_fill(z, True, z.conj()).tolist() == [1 - 2j, 3 + 4j]


def test_parameter_is_data_only_without_grad(path):
    weights = torch.nn.Parameter(torch.tensor([1.0, 2.0], device=path.device))
    with torch.no_grad():
        result = maskops.masked_fill(weights, [True, False], 0)
    assert (type(result), result.tolist()) == (torch.Tensor, [0, 2])
    assert maskops.nonzero(weights).tolist() == [[0], [1]]
    with pytest.raises(RuntimeError, match=r"x requires grad.*detach\(\)` cuts.*adjoints.*docs"):
        maskops.masked_select(weights, True)
    with pytest.raises(RuntimeError, match="value requires grad"):
        maskops.masked_fill(weights.detach(), True, [weights[0], weights[1]])
    with pytest.raises(RuntimeError, match="source requires grad"):
        maskops.masked_scatter(weights.detach(), True, weights)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_gradient_is_not_cut_silently(path):
    x = torch.ones(2, device=path.device)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="requires grad"):
        maskops.masked_fill(torch.autograd.forward_ad.make_dual(x, x), True, 0)


def test_tensors_without_plain_memory(path):
    x = torch.ones(2, 2, device=path.device)
    with pytest.raises(TypeError, match="x must be a dense tensor"):
        maskops.nonzero(x.to_sparse())


@pytest.mark.parametrize("name", calls.ALL)
def test_meta_tensors(path, name):
    inputs = [path.array(host).to("meta") for host in calls.inputs()]
    if name in calls.SHAPED_BY_DATA:
        with pytest.raises(RuntimeError, match="shape depends on the data"):
            calls.ALL[name](*inputs)
        return
    got, expected = [], []
    fetch(got.append, calls.ALL[name](*inputs))
    fetch(expected.append, calls.ALL[name](*map(path.array, calls.inputs())))
    assert [(t.shape, t.dtype, t.is_meta) for t in got] == [
        (t.shape, t.dtype, True) for t in expected
    ]


def test_a_meta_operand_gives_no_real_result(path):
    x = torch.ones(2, device=path.device)
    with pytest.raises(ValueError, match="mask is on meta, but x is on"):
        maskops.masked_fill(x, (x > 0).to("meta"), 0)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_repeat_still_sees_what_a_layout_does_not_show(path, monkeypatch):
    if not path.on_gpu:  # only calls that run kernels have programs
        pytest.importorskip("triton")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    z = torch.tensor([1 + 2j, 3 - 4j], device=path.device)
    mask = torch.tensor([False, True], device=path.device)

    def fill(x):
        return maskops.masked_fill(x, mask, 0)

    def with_tangent(x):
        with torch.autograd.forward_ad.dual_level():
            fill(torch.autograd.forward_ad.make_dual(x, x))

    def repeat(x):
        for _ in range(3):
            fill(x)

    repeat(z)
    assert fill(z.conj()).tolist() == [1 - 2j, 0]
    repeat(z.imag)
    assert fill(z.conj().imag).tolist() == [-2, 0]
    freed = z.clone()
    freed.untyped_storage().resize_(0)
    for refused, message in [
        (lambda: fill(z.clone().requires_grad_()), "requires grad"),
        (lambda: with_tangent(z), "requires grad"),
        (lambda: torch.jit.trace(fill, z), "torch.jit.trace"),
        (lambda: fill(freed), "memory of its own"),
        (lambda: fill(z.to_sparse()), "memory of its own"),
    ]:
        repeat(z)
        with pytest.raises((RuntimeError, TypeError), match=message):
            refused()


def test_result_can_be_resized(path):
    result = maskops.masked_select(torch.arange(4, device=path.device), True)
    assert result.resize_(1000)[:4].tolist() == [0, 1, 2, 3]


def test_values_from_autocast(path):
    x = torch.ones(2, 2, device=path.device)
    with torch.autocast(path.device, torch.bfloat16):
        result = maskops.masked_scatter(x, [[True], [False]], x @ x)
    assert (result.dtype, result.tolist()) == (torch.float32, [[2, 2], [1, 1]])


class Wrapper(torch.Tensor):
    """As torch-geometric's EdgeIndex: one plain tensor, and perhaps a cache."""

    def __new__(cls, items, cache=None):
        made = cls._make_wrapper_subclass(cls, items.shape, dtype=items.dtype, device=items.device)
        made.items, made.cache = items, cache
        return made

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, options=None):
        return function(arguments[0].items, *arguments[1:], **options or {})

    def __tensor_flatten__(self):
        return ["items"] if self.cache is None else ["cache", "items"], None


def test_a_wrapper_of_one_plain_tensor_is_read_as_that(path):
    x, index = torch.arange(3.0, device=path.device), torch.tensor([2, 2, 0], device=path.device)
    assert maskops.at(x)[Wrapper(index, cache=index.flip(0))].get().tolist() == [2, 2, 0]
    assert maskops.masked_select(x, Wrapper(index > 0)).tolist() == [0, 1]
    assert maskops.group_by(Wrapper(index), 3).counts.tolist() == [1, 0, 2]
    with pytest.raises(TypeError, match="keeps its data elsewhere"):
        maskops.masked_fill(x, True, Wrapper(x))


@pytest.mark.filterwarnings("ignore")
def test_torch_geometric(path):
    geometric = pytest.importorskip("torch_geometric")
    ends = torch.tensor([[0, 1, 1], [1, 0, 2]], device=path.device)
    edges = geometric.EdgeIndex(ends, sort_order="row").fill_cache_()
    x = torch.arange(3.0, device=path.device)
    assert maskops.at(x)[edges].get().tolist() == ends.tolist()
    sums = maskops.segment_reduce(x, "sum", ids=edges[0], indices=edges[1], num_segments=2)
    assert sums.tolist() == [1, 2]
    with pytest.raises(TypeError, match=r"x is a .*Data, .* pass the arrays that it holds"):
        maskops.masked_select(geometric.data.Data(x=x, edge_index=ends), x > 0, axis=0)


def test_wrapper_subclass_is_refused(path):
    from torch.testing._internal.two_tensor import TwoTensor

    index = torch.zeros(2, dtype=torch.int64, device=path.device)
    with pytest.raises(TypeError, match=r"an index is a .*TwoTensor.* pass its plain tensor"):
        maskops.at(index)[TwoTensor(index, index)].get()


@pytest.mark.parametrize("name", ["_cuda_getCurrentRawStream", "_cuda_getDevice"])
def test_a_missing_private_function_is_loud(path, name, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", int, raising=False)
    monkeypatch.delattr(torch._C, name, raising=False)
    with pytest.raises(RuntimeError, match=f"needs torch._C.{name}"):
        runpy.run_path(Path(maskops.adapters.__file__).with_name("_torch_private.py"))


def test_channels_last(path):
    x = torch.ones(2, 3, 4, 5, device=path.device).to(memory_format=torch.channels_last)
    assert maskops.masked_fill(x, x > 0, 0).is_contiguous(memory_format=torch.channels_last)


def test_dtensor_is_refused(path):
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        sharded = DTensor.from_local(torch.ones(2), DeviceMesh("cpu", [0, 1]), [Shard(0)])
        with pytest.raises(ValueError, match=r"x is a DTensor.*to_local"):
            maskops.nonzero(sharded)
        assert maskops.nonzero(sharded.to_local()).tolist() == [[0], [1]]
    finally:
        torch.distributed.destroy_process_group()
