"""JAX arrays: eager, and under jit, vmap, scan and shard_map."""

import dataclasses
from collections import defaultdict, deque
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import maskops
from maskops._core.dtypes import by_name
from tests import calls
from tests.checks import assert_same_bits, fetch, map_arrays
from tests.data import DTYPES, random_bits, random_mask
from tests.paths import has_gpu

jax = pytest.importorskip("jax")
jnp = jax.numpy
WEAK_VALUES = [  # a dtype, some values that fit it, and the nearest that do not
    ("uint8", [0, 255], [256, -1]),
    ("uint32", [2**31 - 1], [-1]),
    ("float16", [65519.99, -np.inf, np.nan], [65520.0, -1e9]),
    ("float16", [-65519], [-65520]),
    ("bfloat16", [3.39e38], [3.4e38]),
    ("float8_e4m3fn", [-464.0], [465.0, np.inf]),
]
STATIC = [*calls.NEVER_WAIT, *calls.CHECKED]


@pytest.fixture(params=["cpu", "interpreted", *["gpu"] * has_gpu()])
def device(request, monkeypatch):
    if request.param == "interpreted":
        pytest.importorskip("triton")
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


@pytest.mark.parametrize(("dtype", "fits", "misfits"), WEAK_VALUES)
def test_a_weak_value_must_fit_as_a_python_scalar_must(device, dtype, fits, misfits):
    x, mask = jnp.zeros(3000, by_name(dtype)), jnp.arange(3000) > 1
    jitted = jax.jit(maskops.masked_fill)
    ways = [
        lambda value: maskops.masked_fill(x, mask, jnp.asarray(value)),
        lambda value: maskops.masked_fill(x, mask, jnp.where(mask, value, type(value)(0))),
        lambda value: jitted(x, mask, value),
        lambda value: jax.vmap(jitted, (None, None, 0))(x, mask, jnp.full(2, value))[1],
    ]
    for way in ways:
        for value in fits:
            assert_matches(device, way(value), np.asarray(maskops.masked_fill(x, mask, value)))
        for value in misfits:
            with pytest.raises((ValueError, RuntimeError), match=r"value .* does not fit"):
                way(value).block_until_ready()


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


def test_a_weak_complex_value_must_fit(device):
    with jax.enable_x64(True):
        x, mask = jnp.zeros(2, "complex64"), jnp.ones(2, bool)
        assert maskops.masked_fill(x, mask, jnp.full(2, 2j)).tolist() == [2j, 2j]
        with pytest.raises(ValueError, match="does not fit"):
            maskops.masked_fill(x, mask, jnp.full(2, 1e39j))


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
    with pytest.raises(ValueError, match="x 4294967296 does not fit int32"):
        jax.jit(lambda m: maskops.masked_fill(np.array([2**32]), m, 0)).lower(jnp.ones(1, bool))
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


def test_a_numpy_table_with_a_traced_index_gives_a_jax_array(device):
    table = {"a": np.arange(6.0).reshape(3, 2), "b": np.arange(3)}
    got = jax.jit(lambda i: maskops.at(table)[i].get())(jnp.array([2, 0]))
    assert_matches(device, got, {name: column[[2, 0]] for name, column in table.items()})


KEY_MOVES = {
    "get": lambda x, i: maskops.at(x)[i].get(),
    "take": lambda x, i: maskops.take_along_axis(x, i, 0),
    "select": lambda x, i: maskops.masked_select(x, i > 0, size=2, return_count=True)[0],
    "repeat": lambda x, i: maskops.repeat(x, i, size=3),
}


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", KEY_MOVES)
def test_typed_random_keys_are_moved(device, transform, name):
    short, long = (jax.random.split(jax.random.key(0, impl=i), 3) for i in ("threefry2x32", "rbg"))
    move, index = transform(KEY_MOVES[name]), jnp.array([2, 0, 1])
    got_short, positions, got_long = move((short, jnp.arange(3), long), index)
    for got, keys in (got_short, short), (got_long, long), (move(long, index), long):
        assert got.dtype == keys.dtype
        assert (got == keys[positions]).all()
    with pytest.raises(TypeError, match=r"typed random keys.*jax\.random\.key_data"):
        transform(lambda keys: maskops.at(keys)[0].add(1))(short)


def test_an_empty_result_passes_jaxs_own_checks(device):
    with jax.enable_checks(True):
        got = jax.jit(lambda x: maskops.masked_select(x, x > 0, size=0))(jnp.ones(3))
    assert got.shape == (0,)


def test_a_loop_of_no_steps_checks_nothing(device):
    def total(x, index, steps):
        return jax.lax.fori_loop(0, steps, lambda _, t: t + maskops.at(x)[index].get().sum(), 0.0)

    operands = jnp.ones(3), jnp.array([9])
    assert jax.jit(total)(*operands, 0) == jax.jit(total, static_argnums=2)(*operands, 0) == 0
    with pytest.raises((RuntimeError, ValueError), match="index 9"):
        jax.jit(total)(*operands, 1).block_until_ready()


def test_sums_keep_subnormals_under_jit(device):
    def sums(v):
        by_ids = maskops.segment_reduce(v, "sum", ids=jnp.zeros(2, int), num_segments=1)
        return by_ids, maskops.segment_reduce(v, "sum", offsets=[0, 2])

    terms = np.full(2, 1e-40, "f")
    assert_matches(device, jax.jit(sums)(terms), (terms[:1] * 2,) * 2)


def test_an_index_error_under_vmap_names_idle_examples(device):
    def read_if_valid(x, i):
        return jax.lax.while_loop(lambda i: i < 3, lambda i: i + maskops.at(x)[i].get(), i)

    mapped = jax.jit(jax.vmap(read_if_valid, (None, 0)))
    with pytest.raises(RuntimeError, match=r'index 3 .*finished examples.*mode="clip"'):
        mapped(jnp.ones(3, int), jnp.array([0, 2])).block_until_ready()


def test_symbolic_shapes_are_refused():
    (length,) = jax.export.symbolic_shape("n")
    export = jax.export.export(jax.jit(lambda x: maskops.masked_fill(x, x > 0, 1)))
    with pytest.raises(RuntimeError, match=r"size n is symbolic.*fixed shapes"):
        export(jax.ShapeDtypeStruct((length,), "f"))


def test_registered_fields_are_matched_by_name(device):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Forward:
        a: object
        b: object

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Backward:
        b: object
        a: object

    x = Forward(jnp.zeros(1), jnp.zeros(1))
    got = jax.jit(lambda x, value: maskops.masked_fill(x, True, value))(x, Backward(b=2.0, a=1.0))
    assert (got.a.tolist(), got.b.tolist()) == ([1], [2])


def test_a_checked_call_beside_a_sharded_array():
    mesh = jax.make_mesh((4,), ("d",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    sharded = jax.device_put(np.arange(4), jax.NamedSharding(mesh, jax.P("d")))
    function = jax.jit(lambda s, x, i: s + maskops.at(x)[i].get().sum())
    assert function(sharded, np.arange(3), np.array([1, 0])).tolist() == [1, 2, 3, 4]


def test_an_empty_result_inside_a_checkpoint(device):
    def loss(x):
        return x.sum() + maskops.masked_select(jax.lax.stop_gradient(x), x > 0, size=0).sum()

    assert jax.grad(jax.checkpoint(loss))(jnp.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize("setting", ["mesh", "no jit", "trace"])
def test_a_gpu_results_memory_comes_whatever_the_caller_has_set(monkeypatch, setting):
    from maskops.adapters import _jax

    cpus, blocks = jax.devices("cpu"), []
    monkeypatch.setattr(jax, "local_devices", lambda backend: cpus[:1])  # which poses as a GPU
    monkeypatch.setattr(_jax._dlpack, "LEGACY_STREAM", None)
    monkeypatch.setattr(_jax, "_allocator", _jax._allocator.__wrapped__)
    monkeypatch.setattr(_jax, "_spares", defaultdict(list))

    def allocate():
        blocks.append(_jax._JaxBlock(5000, cpus[0].local_hardware_id))

    mesh = jax.make_mesh((4,), ("d",), (jax.sharding.AxisType.Explicit,), devices=cpus)
    with jax.disable_jit() if setting == "no jit" else jax.set_mesh(mesh):
        jax.jit(allocate)() if setting == "trace" else allocate()
    (memory, _), address = blocks[0]._owner, blocks[0].address
    assert (memory.nbytes, memory.unsafe_buffer_pointer()) == (8192, address)


def test_typed_random_keys_behind_a_traced_array(device):
    keys, index = jax.random.split(jax.random.key(0), 3), jnp.array([2, 0])
    positions, got = jax.jit(KEY_MOVES["get"])((jnp.arange(3), keys), index)
    assert (got == keys[positions]).all()
    with pytest.raises(TypeError, match="typed random keys"):
        jax.jit(lambda x, keys: maskops.at(x)[0].set(keys[0]))(index, keys)


@pytest.mark.parametrize("hits", [0, 1, 5, 39])
def test_a_constant_mask_gives_a_trace_its_count(hits):
    x, flags = np.arange(40, dtype="f"), np.arange(40) >= 40 - hits
    for mask in (flags, maskops.Mask(flags), ~maskops.Mask(~flags)):
        assert jax.jit(partial(maskops.masked_select, mask=mask))(x).tolist() == x[flags].tolist()
