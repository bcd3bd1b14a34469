"""Under `jax.vmap` and `torch.vmap`, every function equals a Python loop, in as many launches."""

import itertools
from collections import deque
from functools import partial

import numpy as np
import pytest

import maskops as mo
from maskops import Mask, at
from tests import calls
from tests.checks import assert_same_bits, fetch, map_arrays
from tests.data import CHUNK, random_mask
from tests.paths import has_gpu, small_gpu

jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

# fmt: off
STATIC = calls.NEVER_WAIT | calls.CHECKED | {
    "columns": lambda x, m, i: mo.masked_select([x, x[:7]], m[0], axis=1, size=4, fill_value=i[0]),
    "rows": lambda x, m, i: mo.masked_select(x, m[:, :1], size=70, return_count=True),
    "into columns": lambda x, m, i: mo.masked_scatter(x, m[0], x[:, :2], axis=1, mode="drop"),
    "strided source": lambda x, m, i: mo.masked_scatter(x, m[0], x.T),
    "own scalars": lambda x, m, i: (
        mo.masked_fill(x, m, i[1]),
        at(x)[i[2], 1:].set(x[0, 0]),
        at(x)[2 * i].get(mode="drop", fill_value=x[0, 0]),
        mo.nonzero(m, size=200, fill_value=i[0]),
        Mask(m).ranks(fill_value=i[0]),
    ),
    "each hit": lambda x, m, i: (
        at(x)[m[:, 0]].set(x[:9], mode="drop"), at(x)[m[:, 0]].add(x[:9], mode="drop")
    ),
    "Mask as a key": lambda x, m, i: at(x)[~Mask(m[:, 0])].max(0),
}
# fmt: on


class Jax:
    def __init__(self, platform):
        self.platform = platform

    def run(self, function, in_axes, *arrays):
        with jax.default_device(jax.devices(self.platform)[0]):
            for axes in in_axes[::-1]:
                function = jax.vmap(function, axes)
            return fetch(np.asarray, jax.jit(function)(*arrays))


class Torch:
    def __init__(self, platform):
        self.device = platform.replace("gpu", "cuda")

    def run(self, function, in_axes, *arrays):
        for axes in in_axes[::-1]:
            function = torch.vmap(function, axes)
        results = function(*(torch.from_numpy(array).to(self.device) for array in arrays))
        return fetch(lambda tensor: tensor.numpy(force=True), results)


PLACES = ["cpu", "interpreted", *["gpu"] * has_gpu()]


@pytest.fixture(params=[f"{name}-{place}" for name in ("jax", "torch") for place in PLACES])
def framework(request, monkeypatch):
    name, place = request.param.split("-")
    if place == "interpreted":
        pytest.importorskip("triton")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    return (Jax if name == "jax" else Torch)(place.replace("interpreted", "cpu"))


def assert_equals_a_loop(framework, function, in_axes, sizes, inputs=calls.inputs):
    """`in_axes` has a tuple for each vmap, outermost first."""

    def stacked(argument, chosen):
        if len(chosen) == len(sizes):
            own = [
                n * (axes[argument] is not None) for n, axes in zip(chosen, in_axes, strict=True)
            ]
            return inputs(int(np.ravel_multi_index(own, sizes)))[argument]
        axis = in_axes[len(chosen)][argument]
        each = [stacked(argument, (*chosen, n)) for n in range(sizes[len(chosen)])]
        return each[0] if axis is None else np.stack(each, axis)

    arguments = range(len(in_axes[0]))
    got = framework.run(function, in_axes, *(stacked(argument, ()) for argument in arguments))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TRITON_INTERPRET", raising=False)
        for chosen in itertools.product(*map(range, sizes)):
            expected = function(*(stacked(argument, chosen) for argument in arguments))
            if isinstance(framework, Jax):
                expected = map_arrays(
                    lambda a: a.astype(jax.dtypes.canonicalize_dtype(a.dtype)), expected
                )
            assert_same_bits(map_arrays(lambda a, at=(*chosen, ...): a[at], got), expected)


AXES = [(0, 0, 0), (None, 2, 1), (1, None, None), (None, None, 0), (2, 1, None)]


@pytest.mark.parametrize("name", STATIC)
def test_equals_a_loop(framework, name):
    number = [*STATIC].index(name)
    assert_equals_a_loop(framework, STATIC[name], [AXES[1 + number % 4]], [3])
    assert_equals_a_loop(framework, STATIC[name], [AXES[0], AXES[1 + (number + 2) % 4]], [2, 2])


def test_masks_of_several_chunks(framework):
    def function(mask, other):
        joined = Mask(mask) & Mask(other).__invert__()
        return joined.ranks(), joined.count, joined.offsets()

    def inputs(seed):
        return [random_mask((3, CHUNK // 2 + 1), 0.5, 2 * seed + i) for i in (0, 1)]

    assert_equals_a_loop(framework, function, [(0, None)], [2], inputs)


def test_empty_batch(framework):
    arrays = [np.empty((0, *array.shape), array.dtype) for array in calls.inputs()]
    for name in ("fill", "checked get", "put"):
        assert framework.run(STATIC[name], [(0, 0, 0)], *arrays).shape == (0, 40, 6)


def test_a_mask_that_all_share_may_shape_the_result(framework):
    mask = random_mask(40)
    assert_equals_a_loop(framework, lambda x: at(x)[mask].get(), [(1,)], [3])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, m, i: at(x)[i + 1].get(), "index 40 is out of range"),
        (lambda x, m, i: mo.masked_scatter(x, m, x[0]), "source is too short.* 2 of them"),
        (lambda x, m, i: at(x)[m].set(x[0]), "6 given, and 2 of the examples need another"),
        (lambda x, m, i: mo.masked_select(x, m), "size="),
    ],
)
def test_refused(framework, function, message):
    with pytest.raises((IndexError, ValueError, RuntimeError), match=message):
        assert_equals_a_loop(framework, function, [(0, 0, 0)], [2])


def test_a_bool_key_beside_an_array_loops_in_jax():
    def function(x, m, i):
        return at(x)[i[:1], m[0]].set(9)

    assert_equals_a_loop(Jax("gpu" if has_gpu() else "cpu"), function, [(0, 0, None)], [3])


@pytest.mark.parametrize("name", ["select", "tree", "put", "Mask", "checked get"])
def test_launches_do_not_depend_on_the_batch(name, monkeypatch, caplog):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    logs = []
    for size in (2, 9):
        caplog.clear()
        with caplog.at_level("DEBUG", "maskops"):
            Torch("cpu").run(
                STATIC[name], [(0, 0, 0)], *(np.stack([a] * size) for a in calls.inputs())
            )
        logs.append(caplog.messages)
    assert logs[0] == logs[1] != []


def test_torch_vmap_under_compile():
    arrays = [
        torch.from_numpy(np.stack(pair)) for pair in zip(*map(calls.inputs, (0, 1)), strict=True)
    ]
    function = torch.vmap(calls.ALL["select"])
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*arrays), function(*arrays), rtol=0, atol=0)


def fill(x, mask):
    return mo.masked_fill(x, mask, 9)


def test_jax_outside_jit():
    x, compiles = jax.numpy.zeros((2, 3)), []
    with jax.disable_jit():
        assert (jax.vmap(fill)(x, x == 0) == 9).all()
    mask, index = x == 0, x[:, :1].astype(int)
    looped = jax.vmap(lambda x, m, i: at(x[:, None])[m, i].set(7))
    assert looped(x[:0], mask[:0], index[:0]).shape == (0, 3, 1)

    def listener(event, *_, **__):
        compiles.extend([event] * ("backend_compile" in event))

    jax.vmap(fill)(x, mask)
    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        jax.vmap(fill)(x, mask)
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert not compiles
    for zero in (0.0, -0.0):
        got = jax.vmap(lambda x, m, zero=zero: mo.masked_fill(x, m, zero))(x, mask)
        assert_same_bits(np.asarray(got), np.full((2, 3), zero, "f"))


def test_torch_transforms_refuse_to_cut_a_gradient():
    x, mask = torch.ones(2, 3), torch.ones(2, 3, dtype=torch.bool)
    for call in [
        lambda: torch.vmap(fill)(x.clone().requires_grad_(), mask),
        lambda: torch.func.grad(lambda x: fill(x, mask).sum())(x),
        lambda: torch.func.jvp(lambda x: torch.vmap(fill)(x, mask), (x,), (x,)),
    ]:
        with pytest.raises(RuntimeError, match="requires grad, and maskops has no autograd"):
            call()


def test_torch_takes_host_operands_of_any_kind():
    x = torch.zeros(2, 3)
    for mask in (np.array([False, False, True])[::-1], deque([True, False, False])):
        assert torch.vmap(partial(fill, mask=mask))(x).tolist() == [[9, 0, 0]] * 2
    with pytest.raises(TypeError, match="x must be a tensor too"):
        torch.vmap(partial(fill, np.zeros(3)))(x == 0)


@pytest.mark.parametrize("batch", [1, 300])
def test_single_items_of_a_batch_that_is_the_fastest_axis(framework, tune, force, batch):
    tune(**small_gpu(600 if batch > 1 else 100), BAND_COLUMNS=4)
    force()
    x = np.arange(30 * batch, dtype=np.int32).reshape(5, 6, batch)
    member = np.arange(batch, dtype=np.int32)
    key = member % 5, member % 6

    def get_and_add(x, i, j):
        return at(x)[i, j].get(mode="drop"), at(x)[i, j].add(j, mode="drop")

    expected = np.moveaxis(x, 2, 0).copy()
    expected[(member, *key)] += key[1]
    got = framework.run(get_and_add, [(2, 0, 0)], x, *key)
    assert_same_bits(tuple(got), (x[(*key, member)], expected))
