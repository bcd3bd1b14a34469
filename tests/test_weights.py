"""`segment_reduce` with `weights`, and with several ops for one array."""

import tracemalloc

import numpy as np
import pytest

import maskops
from maskops._core.group_plan import OPERATORS
from tests import group_reference
from tests.checks import assert_same_bits, run
from tests.data import BFLOAT16, LAYOUTS, random_mask
from tests.group_reference import DISTRIBUTIONS, random_ids
from tests.paths import JIT_PATHS, KERNEL_PATHS, on
from tests.test_segments import FORMS, check, operands, segments


def factors(shape, dtype, op, seed=0):
    """Weights under which sums and products stay exact."""
    choices = {"b": [0, 1, 1], "u": [1, 3]}.get(np.dtype(dtype).kind, [1, -1, 1, -1, 1, 2, -2])
    return np.asarray(
        np.random.default_rng(seed).choice(choices[: 5 if op == "prod" else 7], shape)
    ).astype(dtype)


@pytest.mark.parametrize("seed", range(96))
def test_random_calls(path, tune, force, seed):
    draw = np.random.default_rng([seed, 37])
    force(["sorted, dense", "atomics", "private", "one launch"][seed // 16 % 4])
    tune(SEGMENT_BLOCK_BITS=(3, 2), NARROW_LIMIT=0 if seed % 7 == 0 else 2**30)
    op, form = [*OPERATORS][seed % 8], FORMS[seed // 8 % 2]
    shape = [
        int(draw.choice([0, 1, 2, 3, 4, 8, 12], p=[0.04] + [0.16] * 6)) for _ in range(seed % 3 + 1)
    ]
    axis = int(draw.choice([0, draw.integers(len(shape))]))
    shape[axis] = entries = int(draw.choice([1, 9, 40, 70, 70]))
    dtype = draw.choice(["i2", "u4", "f2", "f4", "f8", "c8" if op in ("sum", "mean") else "?"])
    x = LAYOUTS[draw.choice([*LAYOUTS])](operands(tuple(shape), dtype, op, seed))
    options = {"axis": axis, "mode": "drop" if draw.random() < 0.5 else "raise"}
    if draw.random() < 0.5:
        reach, entries = entries + 2 * (options["mode"] == "drop"), int(draw.integers(50))
        options["indices"] = draw.integers(-reach, reach, entries)
    options |= segments(form, entries, int(draw.integers(1, 9)), draw.choice(DISTRIBUTIONS), seed)
    if draw.random() < 0.4:
        options["where"] = random_mask(entries, 0.7, seed)
    if draw.random() < 0.3 and dtype != "?":
        options["fill_value"] = 77
    row = [int(draw.choice([n, n, 1])) for n in shape[axis + 1 :][: draw.integers(3)]]
    kind = draw.choice(["i1", "f2", "f4", x.real.dtype]) if x.dtype.kind in "fc" else x.dtype
    weights = LAYOUTS[draw.choice([*LAYOUTS])](factors((entries, *row), kind, op, seed))
    check(path, x, op, weights=weights, **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("dtype", "row", "own"),
    [("f4", (128,), ()), ("f4", (4, 32), (4,)), (BFLOAT16, (64,), ()), ("f8", (16,), (16,))],
)
def test_graph_layers(path, force, form, dtype, row, own):
    force("sorted, dense")
    nodes, edges = (3000, 50_000) if path.on_gpu else (30, 400)
    given = segments(form, edges, nodes, "power law") | {
        "indices": random_ids(edges, nodes, "uniform")
    }
    x, weights = operands((nodes, *row), dtype, "sum"), factors((edges, *own), dtype, "sum")
    check(path, x, "sum", weights=weights, **given)


@pytest.mark.parametrize("layout", ["row-major", "reversed", "broadcast"])
@pytest.mark.parametrize("axis", [0, 1])
def test_wide_rows_with_entries_left_out(path, force, axis, layout):
    force("sorted, dense")
    x = [operands((*[2] * axis, 30, 2, 8), dtype, "sum") for dtype in ("f4", "c8", "f2")]
    weights = [factors(200, "i1", "sum"), factors((200, 2), "f", "sum"), None]
    spread = LAYOUTS.get(layout, lambda own: np.broadcast_to(own[:1], own.shape))
    weights = [None if own is None else spread(own) for own in weights]
    ids, indices = random_ids(200, 11, "uniform") - 1, random_ids(200, 66, "uniform") - 33
    given = {"ids": ids, "indices": indices, "where": random_mask(200, 0.8), "axis": axis}
    given |= {"num_segments": 9, "mode": "drop"}
    got = run(path, maskops.segment_reduce, x, "mean", weights=weights, **given)
    for total, leaf, own in zip(got, x, weights, strict=True):
        assert_same_bits(total, group_reference.segment_reduce(leaf, "mean", weights=own, **given))


@on(KERNEL_PATHS)
@pytest.mark.parametrize(
    "strategy", ["atomics, dense", "atomics, ranked", "atomics, hashed", "fixed point, dense"]
)
def test_each_accumulator_takes_weights(path, force, strategy):
    taken, options = force(strategy), {"deterministic": "fixed" in strategy}
    x, weights = operands((300, 2), "f2", "sum"), factors(300, "f2", "sum")
    check(path, x, "sum", weights=weights, **segments("ids", 300, 20, "uniform"), **options)
    assert taken[-1] == strategy


@pytest.mark.parametrize("sorts", [False, True])
@pytest.mark.parametrize("layout", ["row-major", "column-major", "cropped"])
@pytest.mark.parametrize("shape", [(), (5, 6)])
@pytest.mark.parametrize("op", ["mean", "argmin"])
def test_ids_of_any_rank(path, force, op, shape, layout, sorts):
    force(*["sorted, dense"] * sorts)
    x, weights = operands((2, *shape, 3), "f", op, 1), factors(shape, "f", op)
    given = x, weights, random_ids(shape, 4, "uniform"), random_mask(shape, 0.8)
    x, weights, ids, where = map(LAYOUTS[layout], given)
    check(path, x, op, ids=ids, num_segments=4, weights=weights, where=where, axis=1)


@pytest.mark.parametrize("form", FORMS)
def test_an_entry_that_takes_no_part_has_no_weight(path, form):
    x, where = np.ones(4, "f"), np.array([1, 0, 0, 1], bool)
    weights, given = np.array([2, np.nan, np.inf, 3], "f"), segments(form, 4, 1, "uniform")
    got = run(
        path, maskops.segment_reduce, x, ("sum", "min"), weights=weights, where=where, **given
    )
    assert [total.item() for total in got] == [5, 2]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_narrow_products_are_not_rounded(path, form, dtype):
    x, weights = np.array([300, 300, 1], "f2"), np.array([300, -300, 1], dtype)
    got = run(
        path, maskops.segment_reduce, x, "sum", weights=weights, **segments(form, 3, 1, "ends")
    )
    assert_same_bits(got, np.ones(1, "f2"))


@pytest.mark.parametrize("form", FORMS)
def test_trees_and_several_ops(path, form):
    x, weights, given = (
        operands((90, 2), "f", "sum"),
        factors(90, "f", "sum"),
        segments(form, 90, 5, "uniform"),
    )

    def expected(op, weights):
        return group_reference.segment_reduce(x, op, weights=weights, **given)

    ops = ("sum", "count", "argmax", "mean")
    got = run(path, maskops.segment_reduce, x, ops, weights=weights.tolist(), **given)
    assert_same_bits(got, tuple(expected(op, weights) for op in ops))
    got = run(path, maskops.segment_reduce, x, {"low": "min", "high": "max"}, **given)
    assert_same_bits(got, {"low": expected("min", None), "high": expected("max", None)})
    got = run(path, maskops.segment_reduce, x, ("max", "sum"), weights=(None, weights), **given)
    assert_same_bits(got, (expected("max", None), expected("sum", weights)))
    got = run(path, maskops.segment_reduce, [x, x], "sum", weights=[None, weights], **given)
    assert_same_bits(got, [expected("sum", None), expected("sum", weights)])


@on(JIT_PATHS)
def test_weights_are_fused_under_jit(path, caplog):
    def function(x, ids, w):
        keep, options = w > 0, {"num_segments": 5, "mode": "drop"}
        return maskops.segment_reduce(x[keep], "sum", ids=ids[keep], weights=w[keep] * 2, **options)

    given = operands((90, 2), "f", "sum"), random_ids(90, 5, "uniform"), factors(90, "f", "sum")
    with caplog.at_level("DEBUG", "maskops"):
        got = run(path, maskops.jit(function), *given)
    assert caplog.messages[-1].endswith("kernels: copy_and_accumulate")
    assert_same_bits(got, run(path, function, *given))


def test_the_products_are_not_stored_on_the_cpu():
    x, index = np.ones((100, 256), "f"), np.arange(50_000) % 100
    options = {"ids": index, "num_segments": 100, "indices": index, "weights": np.ones(50_000, "f")}
    maskops.segment_reduce(x, "sum", **options)
    tracemalloc.start()
    totals = maskops.segment_reduce(x, "sum", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (totals == 500).all()
    assert peak < index.size * x[0].nbytes / 5


@pytest.mark.parametrize(
    ("x", "op", "weights", "error", "message"),
    [
        (np.ones((4, 2)), "sum", np.ones(3), ValueError, r"one weight for each of \(4,\)"),
        (np.ones((4, 2)), "sum", 2.0, ValueError, "one weight for each"),
        (np.ones((4, 2)), "sum", np.ones((4, 3)), ValueError, r"the axes of \(4, 2\)"),
        (np.ones(4), (), None, ValueError, "op is empty"),
        (np.ones(4), "sum", np.ones((4, 1)), ValueError, "may go on through"),
        (np.ones(4, "i"), "sum", np.ones(4), TypeError, "weights has dtype float64.*cast"),
        (np.ones(4, "D"), "sum", np.ones(4, "D"), TypeError, "multiply x by it first"),
        (np.ones(4, "D"), "prod", np.ones(4), TypeError, "multiply x by it first"),
    ],
)
def test_refusals(path, x, op, weights, error, message):
    with pytest.raises(error, match=message):
        run(path, maskops.segment_reduce, x, op, offsets=[0, 4], weights=weights)


def test_the_adjoints_in_the_manual():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    x, w, g = torch.randn(9, 3), torch.randn(9), torch.randn(5, 3)
    i, j = torch.tensor([0, 0, 1, 1, 1, 3, 3, 4, 4]), torch.randint(9, (9,))
    ops, at = ("count", "argmax"), maskops.at
    counts, args = maskops.segment_reduce(x, ops, ids=i, num_segments=5)

    def gradients(terms, op="sum"):
        def forward(x, w):
            rows = i[:, None].expand(9, 3)
            return torch.zeros(5, 3).scatter_reduce(0, rows, terms(x, w), op, include_self=False)

        return torch.func.vjp(forward, x, w)[1](g)

    def backward(**weights):
        return maskops.segment_reduce(g, "sum", ids=j, num_segments=len(x), indices=i, **weights)

    for got, expected in [
        (at(g / counts)[i].get(), gradients(lambda x, _: x, "mean")[0]),
        (at(0 * x).along(args, 0).add(g, mode="drop"), gradients(lambda x, _: x, "amax")[0]),
        (backward(), gradients(lambda x, _: x[j])[0]),
        ((backward(weights=w), (g[i] * x[j]).sum(-1)), gradients(lambda x, w: x[j] * w[:, None])),
        (maskops.repeat(g, counts[:, 0], 0), gradients(lambda x, _: x)[0]),
    ]:
        torch.testing.assert_close(got, expected)


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("own", [(), (4,), (1, 3)])
def test_on_dask(op, own):
    chunked = pytest.importorskip("dask.array").from_array
    x, weights = operands((2, 50, 4, 3), "f2", op, 1), factors((50, *own), "f", op)
    given = segments("ids", 50, 6, "uniform") | {"axis": 1}
    got = maskops.segment_reduce(
        chunked(x, (1, 17, 3, 2)), op, weights=chunked(weights, 11), **given
    )
    assert_same_bits(got.compute(), maskops.segment_reduce(x, op, weights=weights, **given))
