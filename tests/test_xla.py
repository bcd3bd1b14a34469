"""Under `jit`, XLA launches the kernels itself, and may update a dead array in place."""

import re
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

import maskops as mo
from maskops import at
from tests import calls, compositions
from tests.data import random_bits, random_indices
from tests.paths import has_gpu, needs_gpu
from tests.test_compositions import Jax
from tests.test_jax import assert_matches

jax = pytest.importorskip("jax")
pytest.importorskip("triton")
jnp = jax.numpy

from jax.experimental.buffer_callback import buffer_callback  # noqa: E402

from maskops._cuda import launcher, triton_api  # noqa: E402
from maskops._plan import atomics, sorted_updates, tuning  # noqa: E402
from maskops.adapters import _dlpack, _jax_callback, _jax_trace, _xla  # noqa: E402


@pytest.fixture(params=["interpreted", *["gpu"] * has_gpu()])
def device(request, monkeypatch):
    """Without a GPU, each of XLA's launches is a callback to the interpreter."""

    def interpreted(launch, outputs, aliases, _):
        def run(_, outs, *given):
            addresses = [*map(_dlpack.address_of, (*given, *outs))]
            pairs = zip(launch.parameters, launch.bases, strict=True)
            parameters = [n if base is None else addresses[base] + n for n, base in pairs]
            launcher._interpret(launch.variant, launch.grid, parameters)

        return buffer_callback(run, outputs, input_output_aliases=aliases)

    if request.param == "interpreted":
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        monkeypatch.setattr(tuning, "hardware", lambda _: tuning.H100)
        monkeypatch.setattr(_xla, "_launch", interpreted)
        monkeypatch.setattr(_xla, "_has_custom_call", lambda: True)
        monkeypatch.setattr(_jax_trace._primitive, "bind", partial(_jax_trace._lower, True, True))
    jax.clear_caches()
    with jax.default_device(jax.devices("gpu" if request.param == "gpu" else "cpu")[0]):
        yield jax.config.jax_default_device
    jax.clear_caches()


CONSTANTS = {
    "lists": lambda x, m, i: at(x)[[3, 1, 3], 1:3].set([[1, 2]], mode="drop"),
    "host mask": lambda x, m, i: mo.masked_fill(x, np.eye(6, 40, dtype=bool).T, np.float32(2)),
    "empty": lambda x, m, i: mo.masked_select(x, m, size=0, return_count=True),
}


@pytest.mark.parametrize("name", calls.NEVER_WAIT | calls.CHECKED | CONSTANTS)
def test_no_python_dispatches_a_good_call(device, name, monkeypatch):
    function = (calls.ALL | CONSTANTS)[name]
    expected = function(*calls.inputs())
    monkeypatch.setattr(_jax_callback, "dispatch", None)
    assert_matches(device, jax.jit(function)(*calls.inputs()), expected)


@needs_gpu
def test_jaxlib_still_has_the_custom_call():
    with jax.default_device(jax.devices("gpu")[0]):
        text = jax.jit(calls.ALL["select"]).lower(*calls.inputs()).as_text()
    assert set(re.findall(r"custom_call @(\w+)", text)) == {"triton_kernel_call_ffi"}


def test_buffers_and_offsets_keep_the_loads_wide(monkeypatch):
    launches = []
    monkeypatch.setattr(tuning, "hardware", lambda _: tuning.H100)
    monkeypatch.setattr(_jax_trace._primitive, "bind", partial(_jax_trace._lower, True, True))
    monkeypatch.setattr(_xla, "_has_custom_call", lambda: True)
    monkeypatch.setattr(
        _xla,
        "_launch",
        lambda launch, outs, *_: (
            launches.append(launch) or (lambda *_: [*map(jnp.zeros_like, outs)])
        ),
    )
    jax.eval_shape(lambda x: at(x)[4:].get(), jnp.ones(4100))
    ((variant, _, buffers, bases, parameters),) = launches
    ptx = triton_api.bare_ptx(triton_api.compile_for_buffers(variant, 90, bases))
    assert ptx.rstrip().endswith("}")
    assert 16 in parameters
    assert re.search(r"ld\.global\S*\.v4\.b32", ptx)
    declared = len(re.findall(r"^\s*\.param ", ptx, re.M))
    assert 0 <= declared - len(buffers) - len(parameters) <= triton_api.HIDDEN_PARAMETERS


X, INDEX = random_indices((64, 8), 9).astype("f"), np.array([5, 60, 5], "i4")
UPDATES = {
    "set": lambda x, i, **mode: at(x)[i].set(x[:3] + 1, **mode),
    "add": lambda x, i, **mode: at(x)[i].add(x[:3], **mode),
    "max": lambda x, i, **mode: at(x)[i].max(5, **mode),
    "multiply": lambda x, i, **mode: at(x)[i].multiply(2, **mode),
    "narrow": lambda x, i, **mode: at(x[:63, :3].astype("i1"))[i + 2].subtract(100, **mode),
    "row": lambda x, i, **mode: at(x)[i[0]].set(-1, **mode),
    "along": lambda x, i, **mode: mo.put_along_axis(x, i[:, None], x[:3], 0, **mode),
    "x is the values": lambda x, i, **mode: at(x)[::-1].add(x, **mode),
    "x is the values, reshaped": lambda x, i, **mode: at(x)[::-1, None].set(x[:, None], **mode),
    "bool": lambda x, i, **mode: at(x)[x[:, 0] > 4].set(0, **mode),
}


@pytest.mark.usefixtures("always_reuse")
@pytest.mark.parametrize("mode", ["drop", "raise"])
@pytest.mark.parametrize("name", UPDATES)
def test_reuse_changes_no_array_that_is_still_needed(device, name, mode):
    update = partial(UPDATES[name], mode=mode)

    def function(x, i):
        live = x * 2
        return update(x, i), update(x * 3, i), update(live, i), live

    x = jnp.asarray(X)
    assert_matches(device, jax.jit(function)(x, INDEX), function(X, INDEX))
    assert_matches(device, x, X)


@pytest.mark.usefixtures("always_reuse")
@pytest.mark.parametrize("key", [np.s_[:], np.s_[2:7]], ids=["whole", "part"])
@pytest.mark.parametrize("strategy", ["sorted, dense", "sorted"])
def test_rows_are_sorted_in_place(device, tune, force, monkeypatch, key, strategy):
    tune(SEGMENT_BLOCK_BITS=(1, 1))
    force(strategy)
    monkeypatch.setattr(sorted_updates, "reduce", spy := Mock(wraps=sorted_updates.reduce))

    def function(x, i):
        return at(x * 3)[i, key].add(x[:, key])

    index, expected = np.resize(INDEX, len(X)), X * 3
    np.add.at(expected, (index, key), X[:, key])
    got = jax.jit(function)(X, index)
    assert spy.call_args.args[0].in_place
    assert_matches(device, got, expected)
    assert_matches(device, got, function(X, index))


@pytest.mark.parametrize("replicas", [1, 4])
def test_leaves_share_a_pass_of_atomics(device, force, monkeypatch, replicas):
    force("atomics", "atomics, dense", replicas=replicas)
    monkeypatch.setattr(atomics, "reduce_together", spy := Mock(wraps=atomics.reduce_together))

    def function(x, i):
        return mo.segment_reduce(x, ("sum", "max", "count"), ids=i, num_segments=len(X))

    ids, x = np.resize(abs(INDEX), 3000), np.arange(3000, dtype="f")
    got = jax.jit(function)(x, ids)
    assert len(spy.call_args.args[0]) == 3
    assert_matches(device, got, function(x, ids))
    with pytest.raises(RuntimeError, match="out of range"):
        jax.block_until_ready(jax.jit(function)(x, ids + len(X)))


@pytest.mark.usefixtures("always_reuse")
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", ["set", "add"])
def test_a_failed_check_raises_at_each_step_and_spoils_nothing(device, tune, name, large):
    tune(**{"UNWAITED_ITEMS": 1} if large else {})

    @jax.jit
    def steps(x, indices):
        return jax.lax.scan(lambda x, i: (UPDATES[name](x, i), None), x, indices)[0]

    with pytest.raises(RuntimeError, match="index 65 is out of range"):
        steps(X, np.stack([INDEX, INDEX + 5])).block_until_ready()
    expected = UPDATES[name](UPDATES[name](X, INDEX), INDEX)
    assert_matches(device, steps(X, np.stack([INDEX, INDEX])), expected)


def test_a_dead_array_is_not_copied(device):
    def steps(x, i):
        return jax.lax.scan(
            lambda x, v: (at(x)[i].set(v, mode="drop"), None), x, x[:12].reshape(4, 3, -1)
        )[0]

    x = random_bits((2**12, 2**6))
    compiled = jax.jit(steps, donate_argnums=0).lower(x, INDEX).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < x.nbytes // 8
    expected = at(x)[INDEX].set(x[9:12])
    assert_matches(device, compiled(jnp.array(x), INDEX), expected)


def test_a_weak_value_is_checked_with_no_python(device, monkeypatch):
    fill, operands = jax.jit(mo.masked_fill), (jnp.zeros(2, "uint8"), jnp.ones(2, bool))
    with monkeypatch.context() as patch:
        patch.setattr(_jax_callback, "dispatch", None)
        assert fill(*operands, 255).tolist() == [255, 255]
    with pytest.raises((RuntimeError, ValueError), match="value 300 does not fit uint8"):
        fill(*operands, 300).block_until_ready()


def test_without_jaxlibs_custom_call_a_callback_serves(device, monkeypatch):
    monkeypatch.setattr(_xla, "_has_custom_call", lambda: False)
    monkeypatch.setattr(_xla, "_launch", None)
    assert_matches(device, jax.jit(calls.ALL["add"])(*calls.inputs()), calls.expected("add"))


def test_each_launch_stands_between_barriers(device):
    text = jax.jit(calls.ALL["by ids"]).lower(*calls.inputs()).as_text()
    steps = "".join(step[0] for step in re.findall("optimization_barrier|custom_call", text))
    assert re.fullmatch("(o?co){3,}", steps)  # a launch that only writes has no inputs to guard


@needs_gpu
@pytest.mark.parametrize("length", [1_000_000, 700_001])
@pytest.mark.parametrize(
    "name", ["add to bins", "set", "max", "by ids", "index_fill", "select", "nonzero"]
)
def test_stacked_results_of_a_loop(name, length):
    def function(xp, x):
        return jax.tree.leaves(compositions.CALLS[name](compositions.Operands(xp, x, "drop")))[0]

    host = random_indices((3, length), 9).astype("f")
    expected, xs = np.stack([function(compositions.NumPy(), x) for x in host]), jnp.asarray(host)
    step = partial(function, Jax())
    np.testing.assert_array_equal(jax.jit(partial(jax.lax.map, step))(xs), expected)
    scanned = jax.jit(lambda xs: jax.lax.scan(lambda n, x: (n + 1, step(x)), 0, xs)[1])
    np.testing.assert_array_equal(scanned(xs), expected)
    np.testing.assert_array_equal(jnp.copy(xs), host)


@needs_gpu
def test_a_call_that_cannot_fail_can_be_exported():
    check = jax.export.DisabledSafetyCheck.custom_call("triton_kernel_call_ffi")
    saved = jax.export.export(jax.jit(calls.ALL["put"]), disabled_checks=[check])(*calls.inputs())
    got = jax.export.deserialize(saved.serialize()).call(*calls.inputs(1))
    np.testing.assert_array_equal(got, calls.expected("put", 1))
