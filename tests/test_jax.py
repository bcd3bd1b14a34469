"""JAX arrays: eager, and under jit, vmap, scan and shard_map."""

import dataclasses
from collections import deque

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import maskops
from tests import calls
from tests.checks import assert_same_bits, fetch, map_arrays
from tests.data import DTYPES, random_bits, random_mask
from tests.paths import has_gpu

jax = pytest.importorskip("jax")
jnp = jax.numpy
STATIC = [*calls.NEVER_WAIT, *calls.CHECKED]


@pytest.fixture(params=["cpu", "interpreted", *["gpu"] * has_gpu()])
def device(request, monkeypatch):
    if request.param == "interpreted":
        pytest.importorskip("maskops._plan.backend")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    jax.clear_caches()
    with jax.default_device(jax.devices("gpu" if request.param == "gpu" else "cpu")[0]):
        yield jax.config.jax_default_device


def assert_matches(device, result, expected):
    def to_numpy(array):
        assert array.devices() == {device}
        return np.asarray(array)

    narrowed = map_arrays(lambda a: a.astype(jax.dtypes.canonicalize_dtype(a.dtype)), expected)
    assert_same_bits(fetch(to_numpy, result), narrowed)


@pytest.mark.parametrize("name", calls.ALL)
def test_eager(device, name):
    assert_matches(device, calls.ALL[name](*map(jnp.asarray, calls.inputs())), calls.expected(name))


@pytest.mark.parametrize("name", STATIC)
def test_jit_vmap_and_scan(device, name):
    function = calls.ALL[name]
    assert_matches(device, jax.jit(function)(*calls.inputs()), calls.expected(name))
    stacked = [jnp.stack(pair) for pair in zip(calls.inputs(0), calls.inputs(1), strict=True)]
    expected = jax.tree.map(
        lambda *a: np.stack(a), calls.expected(name, 0), calls.expected(name, 1)
    )
    assert_matches(device, jax.vmap(function)(*stacked), expected)
    assert_matches(
        device, jax.lax.scan(lambda _, a: (None, function(*a)), None, stacked)[1], expected
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(device, dtype):
    x, mask = random_bits(50, dtype), random_mask(50)
    with jax.enable_x64(True):
        x = jax.device_put(x)
        expected = np.asarray(x)[mask]
        assert_matches(device, maskops.masked_select(x, mask), expected)
        traced = jax.jit(lambda x: maskops.masked_select(x, mask, size=5, fill_value=1))
        assert_matches(device, traced(x), expected[:5])


def test_bool_keys_with_a_static_result(device):
    def function(x):
        return (
            maskops.at(x)[x < 2].set(9),
            maskops.at(x)[x < 2].add(x[2:]),
            maskops.at(x[None])[jnp.zeros(1, int), x < 2].set(9),
            maskops.masked_fill(x[:0], x[:0] > 0, x[1]),
        )

    assert [a.tolist() for a in jax.jit(function)(jnp.arange(4))] == [
        [9, 9, 2, 3],
        [2, 4, 2, 3],
        [[9, 9, 2, 3]],
        [],
    ]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("float32", 0), ("bfloat16", 0.1), ("uint8", 7), ("bool", 1), ("complex64", 2.5)],
)
def test_python_scalar_through_jit(device, dtype, value):
    x, mask = jnp.zeros(2, dtype), jnp.array([True, False])
    expected = np.array([value, 0]).astype(x.dtype)
    assert_matches(device, jax.jit(maskops.masked_fill)(x, mask, value), expected)
    assert_matches(device, maskops.masked_fill(x, mask, jnp.asarray(value)), expected)


def test_weak_float_into_an_integer_is_refused():
    with pytest.raises(TypeError, match=r"value has dtype float32, .* x's int32"):
        jax.jit(maskops.masked_fill)(jnp.arange(2), jnp.array([True, False]), 1.0)


def test_overflow_under_jit_is_the_same_on_every_device(device):
    filled = jax.jit(maskops.masked_fill)(jnp.zeros(1, "float16"), jnp.ones(1, bool), -1e9)
    assert filled.tolist() == [-np.inf]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Particles:
    position: object
    species: str = dataclasses.field(metadata={"static": True})


@jax.tree_util.register_pytree_node_class
class Box:
    def __init__(self, *contents):
        self.contents = contents

    def tree_flatten(self):
        return self.contents, None

    @classmethod
    def tree_unflatten(cls, _, contents):
        return cls(*contents)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_registered_pytrees(device, transform):
    x, mask = jnp.arange(3), jnp.array([False, True, True])
    select = transform(lambda tree: maskops.masked_select(tree, mask, size=2))
    first, nothing, second = select(Box(x, None, Particles(-x, "ion"))).contents
    assert (first.tolist(), nothing) == ([1, 2], None)
    assert (second.position.tolist(), second.species) == ([-1, -2], "ion")


def test_array_like_is_a_constant_of_the_trace(device):
    values = deque([1.0, 2.0])
    traced = jax.jit(lambda x: maskops.at(x)[:2].set(values)).lower(jnp.zeros(3))
    values[0] = 9.0
    assert traced.compile()(jnp.zeros(3)).tolist() == [1, 2, 0]


def test_operands_that_a_trace_closes_over(device):
    two, series, flags = jnp.array(2), pd.Series([5, 6]), pa.array([True, False])

    @jax.jit
    def function(x):
        first = maskops.masked_select(x, True, size=two)
        return maskops.at(x)[:two].get(), maskops.masked_fill(first, flags, series)

    assert [result.tolist() for result in function(jnp.arange(4))] == [[0, 1], [5, 1]]


def test_call_on_constants_inside_a_trace(device):
    x, mask = jnp.arange(3), jnp.array([True, False, True])
    got = jax.jit(lambda y: maskops.masked_fill(y, maskops.Mask(mask), 9) + maskops.at(x)[1].get())
    assert got(x).tolist() == [10, 2, 10]


def test_weak_integer_on_the_host_must_fit():
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(ValueError, match="not fit"):
        maskops.masked_fill(jnp.zeros(2, "uint8"), True, jnp.asarray(300))


def test_registered_dict_keeps_what_else_it_holds():
    class Tagged(dict):
        def __init__(self, items, tag=None):
            super().__init__(items)
            self.tag = tag

    jax.tree_util.register_pytree_node(
        Tagged, lambda d: ([d["a"]], d.tag), lambda tag, leaves: Tagged({"a": leaves[0]}, tag)
    )
    got = maskops.masked_fill(Tagged({"a": jnp.zeros(1)}, "mine"), True, 1)
    assert (got.tag, got["a"].tolist()) == ("mine", [1])


def test_input_can_be_donated_after_an_eager_call(device):
    double = jax.jit(lambda x: 2 * x, donate_argnums=0)
    for number in range(20):
        x = jnp.full(2**24 if device.platform == "gpu" else 8, number)
        result = maskops.masked_fill(x, x < 0, 0)
        if number % 2:
            result.block_until_ready()
        assert int(double(x)[-1]) == 2 * int(result[-1]) == 2 * number
        assert x.is_deleted()


def test_result_is_committed_only_if_x_is(device):
    x = jnp.arange(4)
    assert maskops.masked_fill(jax.device_put(x, device), True, 1).committed
    mesh = jax.make_mesh((4,), ("d",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    sharded = jax.device_put(np.arange(4), jax.NamedSharding(mesh, jax.P("d")))
    assert (maskops.masked_fill(x, x > 1, 0) + sharded).tolist() == [0, 2, 2, 3]


def test_mask_crosses_jit_boundaries(device):
    mask = jax.jit(lambda x: maskops.Mask(x > 1))(jnp.arange(4))
    assert jax.jit(lambda mask: (~mask).ranks(fill_value=-1))(mask).tolist() == [0, 1, -1, -1]


@pytest.mark.parametrize("name", calls.SHAPED_BY_DATA)
def test_shape_that_depends_on_data_is_refused(name):
    with pytest.raises(RuntimeError, match=r"depends on the data.* size="):
        jax.jit(calls.ALL[name])(*calls.inputs())


def test_constant_mask_may_shape_the_result(device):
    mask = np.array([False, True, False, True])
    both = jax.jit(lambda x: (maskops.at(x)[mask].get(), maskops.masked_select(x, mask.tolist())))
    assert [result.tolist() for result in both(jnp.array([10, 20, 30, 40]))] == [[20, 40]] * 2


def test_grad_is_refused_unless_stopped():
    x = jnp.arange(3.0)
    with pytest.raises(RuntimeError, match=r"masked_fill has no gradient.*stop_gradient"):
        jax.grad(lambda x: maskops.masked_fill(x, x > 1, 0).sum())(x)
    stopped = jax.grad(
        lambda x: (x * maskops.masked_fill(jax.lax.stop_gradient(x), x > 1, 0)).sum()
    )
    assert stopped(x).tolist() == [0, 1, 0]


def test_bad_index(device):
    x, get = jnp.arange(4), lambda x, i: maskops.at(x)[i].get()
    with pytest.raises(IndexError, match="index 4 is out of range"):
        get(x, x + 1)
    with pytest.raises(RuntimeError, match="index 4 is out of range"):
        jax.jit(get)(x, x + 1).block_until_ready()
    assert jax.jit(get)(x, x).tolist() == [0, 1, 2, 3]


def test_bad_input_is_refused_while_tracing():
    with pytest.raises(TypeError, match="masked_fill: mask has dtype float32"):
        jax.jit(lambda x: maskops.masked_fill(x, x, 0)).lower(jnp.ones(2))
    with pytest.raises(TypeError, match="x must be a JAX array"):
        jax.jit(lambda m: maskops.masked_fill(np.ones(2), m, 0)).lower(jnp.ones(2, bool))
    with pytest.raises(ValueError, match="do not fit int32"):
        jax.jit(lambda m: maskops.nonzero(m, size=1)).lower(
            jax.ShapeDtypeStruct((2**31 + 8,), bool)
        )


def test_traced_option_is_refused():
    with pytest.raises(TypeError, match="size must be an integer, got a traced array"):
        jax.jit(lambda x, n: maskops.nonzero(x, size=n))(jnp.ones(2), 1)


@pytest.mark.parametrize("option", ["wrap_negative_indices", "unique_indices", "deterministic"])
def test_traced_flag_is_refused(option):
    with pytest.raises(TypeError, match="must be True or False, got a traced array"):
        jax.jit(maskops.index_put)(jnp.ones(2), jnp.array([0]), 1.0, **{option: False})


def test_list_of_tracers_is_refused():
    with pytest.raises(TypeError, match="holds traced arrays, so stack them"):
        jax.jit(lambda x: maskops.at(x)[[x[0], x[1]]].get())(jnp.arange(2))


def test_stacked_mask_is_refused():
    stacked = jax.vmap(maskops.Mask)(jnp.ones((2, 3), bool))
    with pytest.raises(ValueError, match="stacked or changed as a pytree"):
        maskops.nonzero(stacked)


def test_bad_index_with_an_empty_result(device):
    get = jax.jit(lambda x, i: maskops.at(x)[i].get())
    with pytest.raises(RuntimeError, match="index 4 is out of range"):
        jax.block_until_ready((get(jnp.ones((4, 0)), jnp.array([4])), jax.effects_barrier()))


def test_integer_results_do_not_stop_grad():
    def loss(x):
        return x[maskops.nonzero(x, size=1)[0, 0]] ** 2

    assert jax.grad(loss)(jnp.array([0.0, 3.0])).tolist() == [0, 6]


def test_unsupported_dtype():
    with pytest.raises(TypeError, match="x has dtype int4"):
        maskops.nonzero(jnp.ones(2, jnp.int4))


def test_changing_counts_compile_nothing(device):
    x, compiles = jnp.arange(50.0), []
    masks = [jnp.asarray(np.arange(50) < count) for count in range(20)]

    def listener(event, *_, **__):
        compiles.extend([event] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        assert [len(maskops.masked_select(x, mask)) for mask in masks] == list(range(20))
        assert not compiles
        jax.jit(lambda x: x * 3)(x)
        assert compiles
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_shards(axis_type):
    kinds = (getattr(jax.sharding.AxisType, axis_type),)
    mesh, spec = jax.make_mesh((4,), ("d",), kinds, devices=jax.devices("cpu")), jax.P("d")
    x = jax.device_put(np.arange(8) % 3, jax.NamedSharding(mesh, spec))

    def per_shard(x):
        kept, count = maskops.masked_select(x, x > 0, size=2, return_count=True)
        return kept, jax.lax.psum(count, "d")

    kept, total = jax.jit(
        jax.shard_map(per_shard, mesh=mesh, in_specs=spec, out_specs=(spec, jax.P()))
    )(x)
    assert (kept.tolist(), int(total)) == ([1, 0, 2, 0, 1, 2, 1, 0], 5)
    for whole in (maskops.nonzero, jax.jit(lambda x: maskops.nonzero(x, size=1))):
        with pytest.raises(ValueError, match=r"sharded.*shard_map"):
            whole(x)
