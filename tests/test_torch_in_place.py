"""Under Inductor an update that is copied back into x is made in place, and no other one is."""

from unittest.mock import Mock

import pytest

from maskops import at, put_along_axis
from tests.paths import TORCH_PATHS, on

torch = pytest.importorskip("torch")
pytestmark = [on(TORCH_PATHS), pytest.mark.filterwarnings("ignore::DeprecationWarning")]

from maskops.adapters import _torch_calls  # noqa: E402

ROWS = 2**16  # of four items: the fewest that are updated in place


@pytest.fixture(params=["plain", "interpreted"])
def in_place(request, path, monkeypatch):
    """The addresses of the arrays that have been updated in place."""
    if request.param == "interpreted":
        if path.on_gpu:
            pytest.skip("the interpreter takes CPU arrays")
        pytest.importorskip("triton")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    given, init = [], _torch_calls._InPlace.__init__
    monkeypatch.setattr(
        _torch_calls._InPlace,
        "__init__",
        lambda self, x: given.append(x.data_ptr()) or init(self, x),
    )
    return given


def compiled(function, backend="inductor"):
    torch.compiler.reset()
    # Its cache would hold a graph from before a change to the rule under test.
    options = {"fx_graph_cache": False} if backend == "inductor" else None
    return torch.compile(function, fullgraph=True, backend=backend, options=options)


def operands(path):
    x = torch.arange(4.0 * ROWS, device=path.device).view(ROWS, 4)
    return x, torch.tensor([7, 2, 7], device=path.device)


def _copied_back(x, i):
    x.copy_(at(x)[i].set(-1, mode="drop"))


def _read_before_and_after(x, i):
    before = x * 2  # which Inductor computes only when it is needed
    x.copy_(at(x)[i].add(x[:3]))
    return before + x


def _a_copy_is_changed_afterwards(x, i):
    x.copy_(at(x)[i].add(1))
    (changed := x.clone())[i] = 9
    return changed, x.slice_scatter(x[:2] * 3, 0, 1, 3)


def _twice(x, i):
    x.copy_(at(at(x)[i].set(-1))[i + 1].max(99, mode="drop"))


def _twice_and_the_second_may_raise(x, i):
    x.copy_(at(at(x)[i].set(-1))[i + 1].max(99))


def _returned_too(x, i):
    x.copy_(y := at(x)[i].set(-1))
    return y, y[1:]


def _old_items_are_still_needed(x, i):
    y, old = at(x)[i].set(-1), x.clone()
    x.copy_(y)
    return old


def _not_copied_back(x, i):
    live = x * 2
    views = at(x.view(torch.int32))[i].add(7), at(x.T[::2])[0].set(-1), at(x.detach())[i].add(1)
    flat = put_along_axis(x.T, i, -1, None)
    return at(x)[i].add(1), at(live)[i].max(99), at(x * 1)[i].add(1), *views, flat, live


def _something_else_is_copied_back(x, i):
    x.copy_(at(x)[i].add(1) * 2)


@pytest.mark.parametrize(
    ("function", "updates"),
    [
        (_copied_back, 1),
        (_read_before_and_after, 1),
        (_a_copy_is_changed_afterwards, 1),
        (_twice, 2),
        (_twice_and_the_second_may_raise, 0),
        (_returned_too, 0),
        (_old_items_are_still_needed, 0),
        (_not_copied_back, 0),
        (_something_else_is_copied_back, 0),
    ],
)
def test_equals_eager_code_at_each_call(path, in_place, function, updates):
    (x, index), (eager_x, _), program = operands(path), operands(path), compiled(function)
    for _ in range(3 if path.on_gpu or updates else 2):
        got, expected = program(x, index), function(eager_x, index)
        x[0], eager_x[0] = x[1] + 5, eager_x[1] + 5  # no result may see this
        torch.testing.assert_close((got, x), (expected, eager_x), rtol=0, atol=0)
        assert in_place == [x.data_ptr()] * updates
        in_place.clear()


@pytest.mark.parametrize("method", ["set", "add"])
@pytest.mark.parametrize("fault", ["index", "count"])
def test_a_call_that_raises_changes_nothing(path, in_place, fault, method):
    def write(cache, key, values):
        cache.copy_(getattr(at(cache)[key], method)(values))

    count = 2**17 if path.on_gpu else 2**13
    cache = torch.zeros(count, 16 if path.on_gpu else 32, device=path.device)
    index = torch.arange(1, count + 1, device=path.device)
    key, rows = (index, 1) if fault == "index" else (index > 9, 5)
    with pytest.raises((IndexError, ValueError), match=r"out of range|one item for each hit"):
        compiled(write)(cache, key, torch.ones_like(cache[:rows]))
    assert in_place == [cache.data_ptr()]
    assert not cache.any()


def test_a_scalar_that_does_not_fit_spoils_no_earlier_update(path):
    def write(x, i, value):
        x.copy_(at(at(x)[i].add(1))[i + 1].set(value, mode="drop"))

    x, index = torch.zeros(4 * ROWS, dtype=torch.uint8, device=path.device), operands(path)[1]
    program = compiled(write)
    program(x, index, 3), program(x, index, 4)
    before = x.clone()
    with pytest.raises(ValueError, match="300 does not fit"):
        program(x, index, 300)
    assert torch.equal(x, before)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("mode", ["raise", "drop"])
def test_a_cache_under_cuda_graphs(path, mode):
    if not path.on_gpu:
        pytest.skip("needs CUDA graphs")

    def step(x, i):
        x.copy_(at(x)[i + 1].add(1, mode=mode))
        return x[8].sum()

    (x, index), (eager_x, _) = operands(path), operands(path)
    torch._dynamo.mark_static_address(x)
    torch.compiler.reset()
    program = torch.compile(step, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        assert program(x, index).item() == step(eager_x, index).item()
    assert torch.equal(x, eager_x)


@pytest.mark.parametrize("start", [4, 5])
def test_an_update_in_place_stays_within_its_bytes(path, in_place, monkeypatch, start):
    memory = torch.full((48,), -1, dtype=torch.int8, device=path.device)
    x, index = memory[start : start + 33], torch.tensor([0, 32, 32], device=path.device)
    monkeypatch.setattr(_torch_calls, "examine", spy := Mock(wraps=_torch_calls.examine))
    compiled(lambda x, index: at(x)[index].add(1), "eager")(x.clone(), index)
    name, recipe, _, integers = spy.call_args.args
    torch.ops.maskops.write(name, recipe, x, [index], integers)
    assert in_place[-1] == x.data_ptr()
    assert memory.tolist() == [-1] * start + [0, *[-1] * 31, 1] + [-1] * (15 - start)
