"""Seeded random calls against the references: keys, shapes, strides and dtypes together.

Hypothesis draws a call's signature. Each is then run on several inputs, so that a GPU spends its
time on calls and not on compiling.
"""

import contextlib
from functools import partial
from operator import and_, or_, xor

import numpy as np
import pytest
from hypothesis import Phase, assume, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import maskops
from tests import index_reference, reference
from tests.checks import assert_same_bits, at, check, check_get, check_update, run
from tests.data import LAYOUTS, exact_operands, random_bits, random_mask
from tests.paths import ALL_PATHS, DLPACK_PATHS, UNDER_JIT, on, small_gpu

pytestmark = on(ALL_PATHS + DLPACK_PATHS + UNDER_JIT)

layouts = st.sampled_from(list(LAYOUTS.values()))
dtypes = st.sampled_from(["bool", "int8", "float16", "uint32", "float32", "int64", "complex128"])


def shapes(min_dims, min_side):
    """Some have an axis that spans several tiles."""
    small = hnp.array_shapes(min_dims=min_dims, max_dims=4, min_side=min_side, max_side=6)
    long = st.permutations([3, 1, 700]) | st.permutations([2, 1040]) | st.just([17_000])
    return st.integers(0, 5).flatmap(lambda roll: long.map(tuple) if roll == 5 else small)


def shapes_within(shape):
    """Shapes that broadcast to `shape`."""
    sides = st.tuples(*(st.sampled_from([n, n, 1]) for n in shape))
    return st.builds(lambda full, cut: full[cut:], sides, st.integers(0, len(shape)))


def index_maker(shape, dtype, size, arrange):
    def make(rng):
        limits = np.iinfo(dtype)
        index = rng.integers(max(-size, limits.min), min(size, limits.max), shape)
        if rng.random() < 0.25:
            strays = np.clip(
                [size, -size - 1, 2**32 + 1, -(2**63), 2**63 - 1], limits.min, limits.max
            )
            index = np.where(rng.random(shape) < 0.3, rng.choice(strays, shape), index)
        return arrange(np.asarray(index, dtype))

    return make


def mask_maker(flags):
    """The count stays, and with it the indexed shape."""
    return lambda rng: rng.permutation(flags.ravel()).reshape(flags.shape)


@st.composite
def keys(draw, shape):
    """Each array in the key is a function that draws one."""
    block = draw(hnp.array_shapes(min_dims=0, max_dims=2, max_side=4))
    key, axis = [], 0
    while axis < len(shape) and draw(st.integers(0, 9)):
        size, kind, taken = shape[axis], draw(st.sampled_from("aaassinbe")), 1
        if kind == "a":
            dtype = draw(st.sampled_from(["i1", "i4", "i8"]))
            key.append(index_maker(draw(shapes_within(block)), dtype, size, draw(layouts)))
        elif kind == "b":
            taken = draw(st.integers(0, len(shape) - axis))
            key.append(
                mask_maker(random_mask(shape[axis : axis + taken], seed=draw(st.integers(0, 9))))
            )
        elif kind == "e":
            rest = shape[axis + draw(st.integers(0, len(shape) - axis)) :]
            return (*key, ..., *(draw(st.slices(n) | st.integers(0, n - 1)) for n in rest))
        elif kind == "n":
            key, taken = [*key, None], 0
        else:
            key.append(draw(st.integers(-size - 1, size) if kind == "i" else st.slices(size)))
        axis += taken
    return tuple(key)


def draw_key(makers, number):
    rng = np.random.default_rng(number)
    return tuple(item(rng) if callable(item) else item for item in makers)


@pytest.fixture
def explore(path, batch, request, record_property):
    """Runs `check_one(number)`, which returns its number of calls, for each drawn signature."""
    signatures, inputs = (4, 4) if path.on_gpu else (10, 2) if path.interpreted else (20, 3)
    if request.config.getoption("long"):
        signatures, inputs = 6, 150
    calls = []

    def explore(draw_signature):
        @seed(f"{path.name} {batch}")
        @settings(max_examples=signatures, phases=[Phase.generate])
        @given(st.data())
        def run_signature(data):
            calls.extend(map(draw_signature(data.draw), range(inputs)))

        on_jax = path.name.startswith("jax")
        with pytest.importorskip("jax").enable_x64(True) if on_jax else contextlib.nullcontext():
            run_signature()
        record_property("random calls", sum(calls))

    return explore


FORCED = [
    ("winners, dense", "sorted, dense"),
    ("winners, ranked", "atomics, ranked", "sorted"),
    ("winners, hashed", "atomics, hashed", "sorted, dense"),
    ("sorted",),
]


@pytest.mark.parametrize("batch", range(16))
def test_indexing(path, explore, force, batch):
    if batch % 2:
        force(*FORCED[batch // 2 % 4])

    @explore
    def _(draw):
        shape, dtype = draw(shapes(min_dims=0, min_side=1)), draw(dtypes)
        makers = draw(keys(shape))
        try:
            indexed = index_reference.indexed_shape(shape, draw_key(makers, 0))
        except IndexError:
            assume(False)
        # The sign of a zero in a complex product depends on the order.
        real_only = ["multiply", "min", "max"] * (dtype != "complex128")
        method = draw(
            st.sampled_from(["set", "get", "add", *["subtract"] * (dtype != "bool"), *real_only])
        )
        assume(np.prod(indexed) <= (20_000 if method in ("set", "get") else 1500))
        has_mask = any(getattr(item, "dtype", None) == "bool" for item in draw_key(makers, 0))
        modes = ["drop", "raise", *["clip", "wrap"] * (method == "get" or not has_mask)]
        options = {
            "mode": draw(st.sampled_from(modes[:1] if 0 in indexed else modes)),
            "wrap_negative_indices": draw(st.integers(0, 3)) < 3,
        }
        where_shape = draw(st.none() | shapes_within(indexed))
        extras = {"deterministic": draw(st.booleans())} if method in ("add", "subtract") else {}
        arrange_x, arrange_values = draw(layouts), draw(layouts)
        values_shape = draw(shapes_within(indexed))

        def check_one(number):
            key, kind = draw_key(makers, number), "set" if method == "get" else method
            x = arrange_x(exact_operands(shape, dtype, kind, 2 * number))
            values = arrange_values(exact_operands(values_shape, dtype, kind, 2 * number + 1))
            if where_shape is not None:
                options["where"] = random_mask(where_shape, 0.7, number)
            try:
                index_reference.get(x, key, **options)
            except IndexError:
                with pytest.raises(IndexError, match="out of range"):
                    run(
                        path, at(method), x, key, *[values] * (method != "get"), **options, **extras
                    )
            else:
                if method == "get":
                    check_get(path, x, key, **options)
                else:
                    check_update(path, method, x, key, values, **options, **extras)
            return 1

        return check_one


@pytest.mark.parametrize("batch", range(6))
def test_trees_along_an_axis(path, explore, tune, force, batch):
    @explore
    def _(draw):
        shape = draw(shapes(min_dims=1, min_side=1).filter(lambda s: np.prod(s) < 2200))
        axis, count = draw(st.integers(0, len(shape) - 1)), draw(st.integers(0, 5))
        if batch % 3 == 2:  # a longer last axis, and an L2 that not even bytes would fit
            shape, count = (*shape[:3], draw(st.integers(33, 70))), count + 1
            axis = min(axis, len(shape) - 2)
            tune(**small_gpu(max(int(np.prod(shape[axis:])) - 1, 1)), BAND_COLUMNS=4)
            force("winners, dense", "atomics", "atomics, dense")
            assume(np.prod(shape) < 4400)
        indexed = (*shape[:axis], count, *shape[axis + 1 :])
        assume(np.prod(indexed) < 2200)
        cut = st.tuples(*(st.sampled_from([n, n, 1]) for n in indexed))
        make_index = index_maker(
            draw(cut), draw(st.sampled_from(["i1", "i8"])), shape[axis], draw(layouts)
        )
        leaves = []
        for _ in range(draw(st.integers(1, 2))):
            sides = [draw(st.sampled_from([n, n, n, 1])) for n in shape]
            leaves.append(
                ([*sides[:axis], shape[axis], *sides[axis + 1 :]], draw(dtypes), draw(layouts))
            )
        real_only = ["multiply", "max"] * all(dtype != "complex128" for _, dtype, _ in leaves)
        method = draw(st.sampled_from(["set", "set", "get", "add", *real_only]))
        options = {"mode": draw(st.sampled_from(["raise", "drop", "clip", "wrap"]))}
        has_where, kind = draw(st.booleans()), "set" if method == "get" else method

        def along(xs, index, *values, **options):
            return getattr(maskops.at(xs).along(index, axis - len(shape)), method)(
                *values, **options
            )

        def check_one(number):
            index, xs, values, wheres, expected = (
                make_index(np.random.default_rng(number)),
                [],
                [],
                [],
                [],
            )
            for sides, dtype, arrange in leaves:
                key = index_reference.key_along(sides, index, axis)
                own = np.broadcast_shapes(*(part.shape for part in key))
                xs.append(arrange(exact_operands(sides, dtype, kind, 2 * number)))
                values.append(exact_operands(own, dtype, kind, 2 * number + 1))
                wheres.append(random_mask(own, 0.7, number) if has_where else None)
                given = xs[-1], key, *[values[-1]] * (method != "get")
                refer = (
                    index_reference.get
                    if method == "get"
                    else partial(index_reference.update, method)
                )
                with contextlib.suppress(IndexError):
                    expected.append(refer(*given, where=wheres[-1], **options))
            call = partial(run, path, along, xs, index, *[values] * (method != "get"), where=wheres)
            if len(expected) < len(xs):
                with pytest.raises(IndexError, match="out of range"):
                    call(**options)
            else:
                plain = (lambda a: a) if kind == "set" else index_reference.with_plain_nan
                assert_same_bits([*map(plain, call(**options))], [*map(plain, expected)])
            return 1

        return check_one


@pytest.mark.parametrize("batch", range(2))
def test_batches_and_mask_algebra(path, explore):
    @explore
    def _(draw):
        shape, dtype = draw(shapes(min_dims=1, min_side=0)), draw(dtypes)
        ndim = draw(st.integers(1, len(shape)))
        dims, size = draw(st.integers(1, ndim)), draw(st.integers(0, 9))
        assume(np.prod(shape[:dims]) < 100)
        arrange, offset = draw(layouts), draw(st.integers(0, 9))
        operator = draw(st.sampled_from([and_, or_, xor]))

        def joined(left, words):
            right = maskops.Mask.from_bits(words, shape[ndim - 1], offset=offset, copy=False)
            return operator(maskops.Mask(left), right)

        def check_one(number):
            left, right = (random_mask(shape[:ndim], 0.5, 2 * number + i) for i in (0, 1))
            lead = np.ones((*right.shape[:-1], offset), bool)
            words = np.packbits(np.concatenate([lead, right], -1), -1, "little").view("i1")
            mask, x = operator(left, right), arrange(random_bits(shape, dtype, number))
            source = arrange(random_bits((*shape[:dims], size, *shape[ndim:]), dtype, number + 1))
            scattered, counts = x.copy(), np.zeros(shape[:dims], "i8")
            rows = np.zeros((*shape[:dims], size, ndim - dims), "i4")
            for b in np.ndindex(shape[:dims]):
                at_b = (*b, ...)
                given = x[at_b], mask[at_b], source[b]
                scattered[b] = reference.masked_scatter(*given, axis=0, mode="drop")
                rows[b], counts[b] = reference.nonzero(mask[at_b], size=size, return_count=True)

            def calls(x, left, words, source):
                mask, options = joined(left, words), {"batch_dims": dims}
                return (
                    maskops.masked_scatter(x, mask, source, mode="drop", **options),
                    maskops.nonzero(mask, size=size, dtype="int32", return_count=True, **options),
                )

            got = run(path, calls, x, arrange(left), words, source)
            assert_same_bits(got, (scattered, (rows, counts)))
            checked = partial(run, path, maskops.masked_scatter, x, mask, source, batch_dims=dims)
            if overflows := np.count_nonzero(counts > size):
                with pytest.raises(ValueError, match=f"{overflows} of them need more"):
                    checked()
            else:
                assert_same_bits(checked(), scattered)
            return 3

        return check_one


@pytest.mark.parametrize("batch", range(3))
def test_masks(path, explore):
    @explore
    def _(draw):
        shape, dtype = draw(shapes(min_dims=1, min_side=0)), draw(dtypes)
        axis = draw(st.none() | st.integers(0, len(shape) - 1))
        covered = st.integers(1, len(shape)).map(lambda ndim: shape[axis:][:ndim])
        mask_shape = draw(shapes_within(shape) if axis is None else covered)
        arrange_x, arrange_mask = draw(layouts), draw(layouts)
        size, as_tuple = draw(st.integers(0, 40)), draw(st.booleans())

        def check_one(number):
            x = arrange_x(random_bits(shape, dtype, number))
            mask = arrange_mask(random_mask(mask_shape, [0.5, 0.03, 1, 0.9][number % 4], number))
            source = np.flip(reference.masked_select(x, mask, axis=axis)).copy()
            check(path, "masked_select", x, mask, axis=axis)
            check(path, "masked_select", x, mask, axis=axis, size=size, return_count=True)
            check(path, "masked_scatter", x, mask, source, axis=axis)
            check(path, "masked_fill", x, mask, 1, axis=axis)
            check(path, "nonzero", mask, as_tuple=as_tuple)
            return 5

        return check_one


@pytest.mark.parametrize("batch", range(4))
def test_updates_of_permuted_arrays(path, explore, force, batch):
    force(["atomics, dense, row-major", "atomics, ranked", "sorted, dense", "sorted"][batch])

    @explore
    def _(draw):
        shape = draw(hnp.array_shapes(min_dims=2, max_dims=4, min_side=2, max_side=7))
        order, dtype = draw(st.permutations(range(len(shape)))), draw(dtypes)
        indexed = draw(st.sets(st.integers(0, len(shape) - 2), min_size=1))
        count, rest = draw(st.integers(2, 40)), draw(st.sampled_from([np.s_[:], np.s_[1:]]))
        real_only = ["multiply", "max"] * (dtype != "complex128")
        method = draw(st.sampled_from(["set", "add", *real_only]))

        def check_one(number):
            rng = np.random.default_rng(number)
            key = tuple(
                rng.integers(0, n, count) if axis in indexed else rest
                for axis, n in enumerate(shape)
            )
            stored = exact_operands(shape, dtype, method, 2 * number).transpose(order).copy()
            x = stored.transpose(np.argsort(order))
            values = exact_operands(x[key].shape, dtype, method, 2 * number + 1)
            check_update(path, method, x, key, values)
            return 1

        return check_one


@pytest.mark.parametrize("batch", range(2))
def test_leaves_that_share_a_pass(path, explore, force, batch):
    force("atomics", "atomics, dense", replicas=1 + 3 * batch)

    @explore
    def _(draw):
        shape = draw(hnp.array_shapes(min_dims=1, max_dims=3, max_side=7))
        block, method = draw(shapes(1, 1)), draw(st.sampled_from(["add", "subtract", "max"]))
        parts = [index_maker(draw(shapes_within(block)), "i4", n, draw(layouts)) for n in shape]
        leaves = draw(st.lists(st.tuples(dtypes, layouts), min_size=2, max_size=4))
        refused = {"subtract": "bool", "max": "complex128"}.get(method)
        assume(all(dtype != refused for dtype, _ in leaves))
        arrange_x, mode = draw(layouts), draw(st.sampled_from(["drop", "clip"]))

        def check_one(number):
            key = draw_key(parts, number)
            indexed = np.broadcast_shapes(*(index.shape for index in key))
            options = {"mode": mode, "where": random_mask(indexed, 0.8, number)}
            tree = [arrange_x(exact_operands(shape, own, method, number)) for own, _ in leaves]
            values = [lay(exact_operands(indexed, own, method, number + 1)) for own, lay in leaves]
            results = run(path, at(method), tree, key, values, **options)
            for got, x, terms in zip(results, tree, values, strict=True):
                right = index_reference.update(method, x, key, terms, **options)
                assert_same_bits(*map(index_reference.with_plain_nan, (got, right)))
            return 1

        return check_one
