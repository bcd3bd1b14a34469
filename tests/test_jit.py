"""What `jit` takes and gives, and that nothing in it goes stale."""

import collections
import dataclasses
import functools
import gc
import inspect
import itertools
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import maskops
from maskops import Mask, at, jit
from tests import calls
from tests.caches import clear_programs, count_programs
from tests.checks import assert_same_bits, run
from tests.data import BFLOAT16, LAYOUTS, random_bits
from tests.paths import (
    DLPACK_PATHS,
    JIT_PATHS,
    KERNEL_PATHS,
    TORCH_JIT_PATHS,
    TORCH_PATHS,
    has_gpu,
    on,
)
from tests.test_jit_random import plainly

X = np.array([3.0, -1.0, 4.0, -1.5, 9.0], "f")
INDEX = np.array([4, 0, -2], "i4")
SCALE, SETTINGS = 2, collections.UserDict(scale=2)


@dataclasses.dataclass(frozen=True)
class State:
    position: object
    step: float
    name: str


def check(path, function, *arguments, **options):
    """Compare with the function on NumPy arrays; twice, since a later call takes an entry."""
    expected, jitted = plainly(functools.partial(function, **options), *arguments), jit(function)
    for _ in range(2):
        assert_same_bits(run(path, jitted, *arguments, **options), as_arrays(expected))


def as_arrays(value):
    return type(value)(map(as_arrays, value)) if type(value) in (tuple, list) else value[...]


def test_the_function_keeps_its_face():
    def step(x, *, rate=0.5):
        """Take a step."""

    assert inspect.signature(jit(step)) == inspect.signature(step)
    assert (jit(step).__name__, jit(step).__doc__) == ("step", "Take a step.")
    with pytest.raises(TypeError, match="must be callable"):
        jit(3)


def test_on_a_cpu_it_is_just_called(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    assert jit(lambda x: np.sort(x) if x[0] > 0 else x)(X).tolist() == sorted(X)
    assert jit(lambda n: n + 1)(2) == 3


@on(JIT_PATHS)
@pytest.mark.parametrize("name", calls.ALL)
def test_every_function_of_maskops(path, name):
    """Once on arguments, and once on operands that are still formulas."""
    expected = calls.expected(name, 0)
    assert_same_bits(run(path, jit(calls.ALL[name]), *calls.inputs()), expected)
    fused = jit(lambda x, m, i: calls.ALL[name](maskops.masked_fill(x, m & ~m, 0), ~~m, i + 0))
    assert_same_bits(run(path, fused, *calls.inputs()), expected)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(70, 64), (3, 5, 7), (1100, 3), (2, 5000)], ids=str)
def test_layouts_and_axes(path, shape, layout):
    x = LAYOUTS[layout](random_bits(shape, "i2"))
    row, column = random_bits(shape[-1], "i1"), random_bits((shape[-2], 1), "i4")

    def function(x, row, column):
        y = x * row + column
        return y, y.T + 1, *(y.sum(axis) for axis in range(x.ndim)), x.min(0), x.max(-1), x.sum()

    check(path, function, x, row, column)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("length", [1, 4096, 4097, 16384, 40_001])
@pytest.mark.parametrize("wide", [False, True])
def test_lengths_across_tiles(path, tune, length, wide):
    tune(**{"NARROW_LIMIT": 0} if wide else {})

    def function(x, keys):
        keep = (x > 0) & (keys[x & 63] < 0)
        return x[keep] * 3, (x[keep] // 7).sum(), x.cumsum(), keep.cumsum(), keep[1:].any()

    check(path, function, random_bits(length, "i4"), random_bits(64, "i1"))


@on(KERNEL_PATHS)
@pytest.mark.parametrize("dtype", ["f2", BFLOAT16, "c8", "c16", "M8[s]"], ids=str)
def test_moves_keep_every_bit(path, dtype):
    def function(x, mask, index):
        return x, x[mask], x[index], x.T.ravel(), np.concatenate([x, x[::2]]), np.stack([x, x], 2)

    check(path, function, random_bits((5, 4), dtype), X > 0, INDEX)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8", "f2", "f4", "f8"])
def test_division_of_every_awkward_pair(path, dtype):
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        some = [0, 1, 0.1, 7.5, info.max, info.tiny, 3 * info.smallest_subnormal, np.inf]
        items = np.array([*some, *(-float(n) for n in some), np.nan], dtype)
    else:
        info = np.iinfo(dtype)
        items = np.array([0, 1, 2, 7, info.max, info.min, info.min // 9, max(info.min, -1)], dtype)

    def function(a, b):
        return a // b, a % b, a / b, np.sqrt(a * 1.0), np.floor(a * 1.0), -a, a - b, a * b

    got, expected = (
        run(path, jit(function), items[:, None], items),
        plainly(function, items[:, None], items),
    )
    for own, theirs in zip(got, expected, strict=True):
        assert_same_bits(np.where(own != own, 0, own), np.where(theirs != theirs, 0, theirs))
        assert_same_bits(own != own, theirs != theirs)


@on(KERNEL_PATHS)
def test_integers_compare_exactly(path):
    signed, unsigned = np.array([-1, 2**63 - 1, 5]), np.array([2**64 - 1, 2**63, 5], "u8")
    function = jit(lambda a, b, n: (a < b, a == b, b >= a, b > n, a == n, n <= b))
    for number in (5, -1, 2**63, 2**70):
        expected = function.__wrapped__(signed, unsigned, number)
        assert_same_bits(run(path, function, signed, unsigned, number), expected)
    with pytest.raises(OverflowError, match="300 is out of bounds for uint8"):
        run(path, jit(lambda x, n: x + n), np.zeros(2, "u1"), 300)


@on(KERNEL_PATHS)
def test_masks_come_in_and_go_out(path):
    @jit
    def function(x, mask):
        return maskops.masked_select(x, mask), mask & Mask(x > 3), mask

    for length in (5, 3):
        x = path.array(X[:length])
        selected, both, same = function(x, Mask(path.array(X[:length] > 0)))
        assert (type(both), both.shape) == (Mask, (length,))
        assert_same_bits(path.numpy(selected), path.numpy(maskops.masked_select(x, same)))
        assert path.numpy(both.count) == (X[:length] > 3).sum()


@on(JIT_PATHS)
def test_no_result_shares_memory(path):
    @jit
    def function(x):
        y, z = x + 1, x[x > 0]
        return x, x[1:], y, y, y[:2], y.reshape(1, -1), z, z

    results = function(x := path.array(X))
    addresses = [*map(path.address, results)]
    assert all(abs(a - b) >= 8 for a, b in itertools.combinations([*addresses, path.address(x)], 2))


@on(JIT_PATHS)
def test_a_length_that_a_framework_parses_ties_nothing(path):
    xp = pytest.importorskip("torch") if "torch" in path.name else np

    @jit
    def function(x):
        n = x.shape[0]
        made = x.new_ones(n) if xp is not np else np.ones(n, x.dtype, like=x)
        return xp.reshape(x, (n, 1)) + xp.broadcast_to(made, (n, n)), [*range(n)][
            -1
        ] if n < 3 else 0

    clear_programs()
    for length in range(5, 20, 2):
        assert path.numpy(function(path.array(np.ones(length)))[0]).sum() == 2 * length**2
    assert count_programs() == 1
    assert [function(path.array(np.ones(length)))[1] for length in (1, 2)] == [0, 1]


@on(KERNEL_PATHS)
def test_globals_and_closures_are_read_at_each_call(path, monkeypatch):
    offset, inner = None, jit(lambda x: x * SCALE)
    outer = jit(lambda x: inner(x) if offset is None else (lambda: inner(x) + offset)())
    for scale, offset in ((2, None), (3, None), (3, 1), (3.0, 0.0), (-0.0, -0.0), (2, None)):
        monkeypatch.setitem(globals(), "SCALE", scale)
        expected = INDEX * scale if offset is None else INDEX * scale + offset
        assert_same_bits(run(path, outer, INDEX), expected)


@on(KERNEL_PATHS)
def test_a_constant_that_changes_is_never_mixed_into_an_old_trace(path, monkeypatch):
    function = jit(lambda x: (x * SETTINGS["scale"])[x * SETTINGS["scale"] > 10])
    assert run(path, function, X).tolist() == [18]
    monkeypatch.setitem(SETTINGS, "scale", 0.5)
    assert run(path, function, X * 10).tolist() in ([60, 80, 180], [15, 20, 45])
    counter = itertools.count()
    with pytest.raises(TypeError, match="something else each time"):
        run(path, jit(lambda x: x[x > next(counter) + 100]), X)


@on(KERNEL_PATHS)
def test_strings_bools_and_dtypes_pick_the_trace(path):
    function = jit(lambda x, op, dtype, flip: getattr((-x if flip else x).astype(dtype), op)())
    for given in itertools.product(("min", "sum"), (np.int8, "f8", np.dtype("i4")), (False, True)):
        assert_same_bits(run(path, function, X, *given), function.__wrapped__(X, *given)[...])


def escaped(x):
    kept = []
    jit(lambda y: kept.append(y) or y)(x)
    return jit(lambda y: y + kept[0])(x)


def assign(x):
    x[0] = 1


def add_in_place(x):
    x += 1


def fill_if_it_fits(x, value):
    try:
        return maskops.masked_fill(x, x > 0, value)
    except ValueError:
        return x


REFUSALS = {
    "a branch": (jit(lambda x: x if x[0] > 0 else -x), "branch.*where"),
    "an assignment": (jit(assign), r"maskops.at\(x\)\[key\].set"),
    "+=": (jit(add_in_place), r"\+=.*x = x \+ y"),
    "a global array": (jit(lambda x: x + X), "no argument.*pass it"),
    "one on the left": (jit(lambda x: X * x), "no argument.*pass it"),
    "one for maskops": (jit(lambda x: at(x)[INDEX].get()), "no argument.*pass it"),
    "one as x": (jit(lambda x: maskops.masked_select(X, x > 0)), "no argument.*pass it"),
    "one as a result": (jit(lambda x: (x, np.zeros(3))), "no argument.*zeros_like"),
    "a function": (jit(lambda x: np.sort(x)), "sort.*outside"),
    "a namesake": (jit(lambda x: np.emath.sqrt(x)), "sqrt.*outside"),
    "a ufunc's method": (jit(lambda x: np.add.reduce(x)), "add.reduce.*outside"),
    "a method": (jit(lambda x: x.std()), "std.*outside"),
    "a product": (jit(lambda x: x @ x), "@.*outside"),
    "out": (jit(lambda x: np.add(x, 1, out=x)), "add.*'out'"),
    "an option": (jit(lambda x: x.sum(initial=1)), "initial=.*leave"),
    "a value": (jit(lambda x: float(x[0])), "return it"),
    "item": (jit(lambda x: x[0].item()), "return it"),
    "asarray": (jit(lambda x: np.asarray(x)), "real array"),
    "a list": (jit(lambda x: x + [1, 2, 3, 4, 5]), "list.*pass it"),  # noqa: RUF005
    "an array as a size": (jit(lambda x: maskops.nonzero(x, size=(x > 0).sum())), "size.*static"),
    "complex arithmetic": (jit(lambda x: x * 1j), "complex64.*outside"),
    "complex rounding": (lambda x: jit(lambda z: z.round())(x.astype("c8")), "complex64.*outside"),
    "a comparison with None": (jit(lambda x: x != None), "NoneType.*is not"),  # noqa: E711
    "several new axes": (jit(lambda x: np.expand_dims(x, (0, 2))), "one axis.*None"),
    "a float cumsum": (jit(lambda x: x.cumsum()), "integers.*outside"),
    "an object": (lambda x: jit(lambda x, _: x)(x, object()), "object.*functools.partial"),
    "one returned": (jit(lambda x: {x}), "set.*tuple"),
    "a misfit that is caught": (lambda x: jit(fill_if_it_fits)(x, 1e300), "caught.*beforehand"),
    "a tracer that is kept": (escaped, "beyond its call"),
}


@on(KERNEL_PATHS)
@pytest.mark.parametrize("name", REFUSALS)
def test_each_refusal_names_its_fix(path, name):
    function, words = REFUSALS[name]
    with pytest.raises(TypeError, match=words):
        run(path, function, X)


@on(KERNEL_PATHS)
def test_limits(path):
    def endless(x):
        while True:
            x = x[:]

    with pytest.raises(ValueError, match="10,000 operations"):
        run(path, jit(endless), X)
    total, x = jit(lambda arrays: sum(arrays)), path.array(X)
    assert_same_bits(path.numpy(total([x] * 256)), X * 256)
    with pytest.raises(ValueError, match="256 arrays"):
        total([x] * 257)


FAULTS = {
    "an index": (lambda x, i: (x[i * 2] + 1).sum(), IndexError, "index 8 is out of range"),
    "a selected index": (lambda x, i: x[(i + 2)[i > 0]], IndexError, "index 6 is out of range"),
    "an id": (
        lambda x, i: maskops.segment_reduce(x[:3], "sum", ids=i, num_segments=5),
        IndexError,
        "id -2",
    ),
    "offsets": (
        lambda x, i: maskops.segment_reduce(x, "sum", offsets=i),
        ValueError,
        "never decrease",
    ),
    "a source": (
        lambda x, i: maskops.masked_scatter(x, x > -9, x[i]),
        ValueError,
        "5 needed, 3 given",
    ),
    "shapes": (lambda x, i: x[x > 3] + i, ValueError, r"\(2,\) and .* \(3,\) do not broadcast"),
    "no items": (lambda x, i: x[x > 9].max(), ValueError, "zero-size|no items"),
}


@on(KERNEL_PATHS)
@pytest.mark.parametrize("name", FAULTS)
def test_errors_show_the_users_line(path, name):
    function, kind, words = FAULTS[name]
    jitted = jit(function)
    for _ in range(2):
        with pytest.raises(kind, match=words) as raised:
            run(path, jitted, X, INDEX)
        lines = [(f.filename, f.lineno) for f in traceback.extract_tb(raised.tb)]
        assert (__file__, function.__code__.co_firstlineno) in lines


@on(KERNEL_PATHS)
def test_an_index_that_is_not_selected_or_not_needed_is_not_checked(path):
    check(path, lambda x, i: (x[(i * 2)[i < 1]] + 1, at(x)[(i * 2)[i < 1]].add(1)), X, INDEX)
    assert_same_bits(run(path, jit(lambda x, i: [x[i * 9], x + 1][1]), X, INDEX), X + 1)


@on(KERNEL_PATHS)
def test_nothing_outlives_the_call(path):
    def function(state, index):
        x = state.position
        return State(x[x > 0] + x[index].sum() * Mask(x > 0).count, 1.0, "")

    gc.disable()
    try:
        jitted, x = (
            jit(function),
            path.array(X).view(type=type("Watched", (type(path.array(X)),), {})),
        )
        jitted(State(x, 1.0, ""), path.array(INDEX))
        references = weakref.ref(x), weakref.ref(function)
        del x, function, jitted
        assert references[0]() is None
    finally:
        gc.enable()
    gc.collect()
    assert references[1]() is None


@on(KERNEL_PATHS[1:])
def test_threads_trace_and_run_at_once(path):
    function, start = jit(lambda x, t: (x[x > t] * 2, x[x < t].sum())), threading.Barrier(8)

    def work(number):
        start.wait()
        for length in range(1 + number, 400, 23):
            x = np.arange(length) % 7
            assert_same_bits(
                run(path, function, x, number), as_arrays(function.__wrapped__(x, number))
            )
        return number

    with ThreadPoolExecutor(8) as threads:
        assert [*threads.map(work, range(8))] == [*range(8)]


@on(DLPACK_PATHS)
def test_jax_and_bare_arrays(path, monkeypatch):
    pytest.importorskip("triton")
    if not has_gpu():
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    jitted = jit(lambda x, i: ((x * 2 + 1)[x > 0], x[i].astype("i2").max(), np.sqrt(abs(x)) > 2))
    got = jitted(path.array(X), path.array(INDEX))
    assert_same_bits(tuple(map(path.numpy, got)), as_arrays(jitted.__wrapped__(X, INDEX)))


@on(TORCH_JIT_PATHS)
def test_torchs_own_spellings(path):
    torch = pytest.importorskip("torch")

    def function(x):
        rows = torch.stack([x, -x, x * 0], dim=1)
        values, indices = rows.max(dim=1)
        kept = rows[x > 0].min(0)
        return (
            *(values, indices, kept.values, kept.indices, torch.max(x, -x), x.where(x > 0, 7.0)),
            *(x.long().div(2, rounding_mode="floor"), x.clamp(min=0), x.new_full((x.size(0),), 2)),
            *(torch.cat([x, x.unsqueeze(1).view(-1)]), x.half() * 1e-6 * 1e5, x.to(torch.int8)),
        )

    for got, expected in zip(jit(function)(x := path.array(X)), function(x), strict=True):
        assert_same_bits(path.numpy(got), path.numpy(expected))
    with pytest.raises(TypeError, match="arguments' device"):
        jit(lambda x: x.to("meta"))(x)
    with pytest.raises(TypeError, match="equal"):
        jit(lambda x: torch.equal(x, x))(x)


@on(TORCH_JIT_PATHS)
def test_under_torchs_transformations_it_is_just_called(path, request):
    torch = pytest.importorskip("torch")
    function, x = jit(lambda x: (x * x).sum()), path.array(X)
    assert torch.equal(torch.func.grad(function)(x), 2 * x)
    assert torch.equal(torch.vmap(function)(x), x * x)
    assert torch.compile(function, backend="eager", fullgraph=True)(x) == function(x)
    assert function(x.clone().requires_grad_()).requires_grad
    halve, whole = jit(lambda x: x / 2), x.int()
    assert halve(whole).dtype == torch.float32
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    assert halve(whole).dtype == torch.float64


def test_under_jax_and_on_dask_it_is_just_called(monkeypatch):
    jax, dask_array = pytest.importorskip("jax"), pytest.importorskip("dask.array")
    function = jit(lambda x: maskops.masked_fill(x, x < 0, 0) * 2)
    assert jax.jit(function)(X).tolist() == [6, 0, 8, 0, 18]
    assert function(dask_array.from_array(X, 2)).compute().tolist() == [6, 0, 8, 0, 18]


@on([param for param in JIT_PATHS if param.id == "cupy"])
def test_cupys_own_spellings(path):
    cupy = pytest.importorskip("cupy")

    def function(x):
        y = cupy.where(x > 0, cupy.sqrt(cupy.abs(x)), cupy.clip(x, -1, 1))
        return y, cupy.sum(x), cupy.max(x), cupy.mean(x), cupy.ravel(x) / 2, cupy.logical_not(x)

    for got, expected in zip(jit(function)(x := path.array(X)), function(x), strict=True):
        cupy.testing.assert_allclose(got, expected, rtol=1e-6)
        assert got.dtype == expected.dtype
    own = cupy.ElementwiseKernel("T x", "T y", "y = x", "cupy_add")
    for refused in (own, cupy.any, cupy.round, cupy.zeros_like, lambda x: cupy.concatenate([x])):
        with pytest.raises(TypeError) as raised:
            jit(refused)(x)
        assert "maskops.jit" in "".join(traceback.format_exception_only(raised.value))
    with pytest.raises(TypeError, match="no argument"):
        jit(lambda x: cupy.zeros(5) + x)(x)
    with pytest.raises(ValueError, match="move it there"):
        jit(lambda x, y: x + y)(x, X)


@on(KERNEL_PATHS)
@pytest.mark.parametrize("method", ["set", "add", "multiply"])
@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_a_gather_of_complex_items_as_values(path, method, dtype):
    source = (X + 2j * X[::-1]).astype("c8")
    check(
        path, lambda x, c, i: getattr(at(x)[i], method)(c[i]), source.astype(dtype), source, INDEX
    )


@on(KERNEL_PATHS)
def test_a_small_window_of_a_huge_formula(path):
    function = jit(lambda a, n, m: (np.arange(n, like=m)[-5:][m], (a[:, None] + a)[-1, :5][m]))
    a = np.arange(70_000, dtype="i4")
    last, sums = run(path, function, a, 3 * 10**9, X > 0)
    assert (last - 3 * 10**9).tolist() == [-5, -3, -1]
    assert (sums - a[-1]).tolist() == [0, 2, 4]


@on(TORCH_PATHS)
def test_torch_skips_an_empty_vector_in_a_join(path):
    import torch

    joined = run(path, jit(lambda x: torch.cat([x[:0], x[None], x[None]])), X)
    assert_same_bits(joined, np.stack([X, X]))


def _less_first(y):
    return y - y[0] * 2


FIRST_ITEMS = {
    "an item": lambda x, i: _less_first(x * 2),
    "a slice": lambda x, i: x + ((x * 2)[:1] + 1),
    "a corner": lambda x, i: x[:, None] * -(x[:, None] * x)[0, 0],
    "an index": lambda x, i: x[:3] + x[(i // 2)[:1]],
    "a position": lambda x, i: i + (np.arange(3, like=i)[:1] + 1),
    "a mask": lambda x, i: x[x > (x + 1)[0] - 2],
    "a value": lambda x, i: at(x)[i].add((x * 2)[0] + 1),
    "under a total": lambda x, i: (i * ((i + 1)[0] * 3)).sum(),
}


@on(KERNEL_PATHS)
@pytest.mark.parametrize("name", FIRST_ITEMS)
def test_arithmetic_on_a_computed_arrays_first_item_can_be_broadcast(path, name):
    check(path, FIRST_ITEMS[name], X, INDEX)
