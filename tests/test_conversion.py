"""Values of another dtype: which convert, to which bits, and in every kernel that loads them."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import maskops as mo
from tests.checks import assert_same_bits, at, run
from tests.data import BFLOAT16, DTYPES, LAYOUTS, random_bits, random_indices, random_mask
from tests.paths import ALL_PATHS, GPU_PATHS, KERNEL_PATHS, on


def is_inexact(dtype):
    return dtype.kind in "fc" or "float" in dtype.name


def is_listed(source, target):
    """The table in docs/api.md."""
    names = {source.name, target.name}
    if "float8_e8m0fnu" in names:
        return False
    if source.kind == "b":
        return True
    if any("float8" in name for name in names):
        return (
            bool(names & {"float32", "float16", "bfloat16"})
            and "c" not in source.kind + target.kind
        )
    if is_inexact(target):
        return source.kind != "c" or target.kind == "c"
    if is_inexact(source) or target.kind == "b":
        return False
    given, held = np.iinfo(source), np.iinfo(target)
    return held.min <= given.min and given.max <= held.max


PAIRS = [*itertools.permutations(DTYPES, 2)]
LISTED = [pair for pair in PAIRS if is_listed(*pair)]


def test_all_other_pairs_are_refused():
    for source, target in set(PAIRS) - set(LISTED):
        with pytest.raises(
            TypeError, match=rf"dtype {source}, .* x's {target}; .*astype\({target}"
        ):
            mo.masked_fill(np.zeros(2, target), True, np.zeros(2, source))


def samples(dtype):
    """Random bits, numbers of every size with few bits set, and each of a byte's patterns."""
    if dtype.itemsize == 1:
        return np.arange(256, dtype="u1").view(dtype) if dtype.kind != "b" else random_mask(9)
    rng = np.random.default_rng(0)
    few = np.ldexp(rng.integers(-(2**12), 2**12, 700), rng.integers(-30, 52, 700))
    edges = [0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 65519.9, 65520, 3.4e38, 1e-40, 1e-45, 6e-8]
    with np.errstate(all="ignore"):
        chosen = np.concatenate([few, edges]).astype(dtype)
    return np.concatenate([random_bits(300, dtype), chosen])


def parts(array):
    return array.view(array.real.dtype) if array.dtype.kind == "c" else array


def without_payloads(array):
    """Every NaN as the default one. Some formats' NaN has no sign, so none is compared."""
    flat = parts(array.copy())
    if is_inexact(flat.dtype):
        flat[np.isnan(flat)] = np.nan
    return flat


def assert_converts(path, source, targets):
    values = samples(source)
    for target in targets:
        if path.has_dtype(source) and path.has_dtype(target):
            got = run(path, mo.masked_fill, np.zeros(len(values), target), True, values)
            with np.errstate(all="ignore"):
                wide = values.astype("f") if source.itemsize < 4 and is_inexact(source) else values
                assert_same_bits(*map(without_payloads, (got, wide.astype(target))))


@on(ALL_PATHS[:1] + KERNEL_PATHS[:1] + GPU_PATHS[1:])
@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_bits_equal_numpys(path, source):
    targets = [target for given, target in LISTED if given == source]
    if not targets:
        pytest.skip("it converts to nothing")
    assert_converts(path, source, targets)


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
@pytest.mark.parametrize("target", ["float16", BFLOAT16, "float32", "float64"], ids=str)
def test_the_default_nan_keeps_its_sign(path, source, target):
    nans = np.array([np.nan, -np.nan])
    got = run(path, mo.masked_fill, np.zeros(2, target), True, nans.astype(source))
    assert_same_bits(got, nans.astype(target))


@pytest.mark.parametrize(
    ("source", "power"), [("float64", 0), ("int32", 30), ("int64", 62), ("uint64", 63)]
)
def test_rounds_once(path, source, power):
    """Just beside a tie. A first rounding to float32, or to float64, would land on it."""
    unit, step = Fraction(2) ** power, Fraction(1, 2**50) if power == 0 else 1
    beside = [unit * (1 + Fraction(1, 256)) + step, unit * (1 + Fraction(3, 256)) - step]
    signs = [1] if source == "uint64" else [1, -1]
    number = float if power == 0 else int
    values = np.array([number(sign * value) for sign in signs for value in beside], source)
    got = run(path, mo.masked_fill, np.zeros(len(values), BFLOAT16), True, values)
    assert got.astype(float).tolist() == [
        float(s * unit * 129 / 128) for s in signs for _ in beside
    ]


X_SHAPE, INDEX = (40, 8), random_indices(40, 40)
# Each takes x, and values of the same shape.
SITES = {
    "fill": lambda x, v: mo.masked_fill(x, random_mask(X_SHAPE), v),
    "scatter": lambda x, v: mo.masked_scatter(x, random_mask(X_SHAPE), v),
    "scatter rows": lambda x, v: mo.masked_scatter(x, random_mask(40), v, axis=0),
    "pad": lambda x, v: mo.masked_select(x, random_mask(40), axis=0, size=30, fill_value=v[1, 1]),
    "batches": lambda x, v: mo.masked_select(
        x, random_mask(X_SHAPE), size=6, fill_value=v[1, 1], batch_dims=1
    ),
    "get": lambda x, v: at("get")(x, 2 * INDEX, mode="drop", fill_value=v[1, 1]),
    "set": lambda x, v: at("set")(x, INDEX, v),
    "set items": lambda x, v: at("set")(x, (np.arange(40), INDEX % 8), v[:, 0]),
    "set a slice": lambda x, v: at("set")(x, np.s_[::2], v[20:]),
    "add": lambda x, v: at("add")(x, INDEX, v),
    "add a slice": lambda x, v: at("add")(x, np.s_[::2], v[20:]),
    "multiply": lambda x, v: at("multiply")(x, INDEX, v),
}
KINDS = [
    ("uint8", "int64"),
    ("float64", "float16"),
    ("int16", "complex64"),
    ("float32", "complex128"),
    ("complex128", "complex64"),
    ("complex64", "complex128"),
]


@on(ALL_PATHS[:1] + KERNEL_PATHS)
@pytest.mark.parametrize(("source", "target"), KINDS)
@pytest.mark.parametrize("site", SITES)
def test_every_kernel_converts(path, force, site, source, target):
    x, values = (random_indices(X_SHAPE, 3, seed) + 1 for seed in (0, 1))
    values = (values * (1 + 1j) if "complex" in source else values).astype(source)
    x, large = x.astype(target), site in ("set", "set items", "add")
    expected = run(ALL_PATHS[0].values[0], SITES[site], x, values.astype(target))
    assert_same_bits(run(path, SITES[site], x, values), expected)
    if large:
        force("winners, ranked")
    if large or site in ("fill", "scatter"):
        assert_same_bits(run(path, SITES[site], x, LAYOUTS["column-major"](values)), expected)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("shape", [(), (256,)])
def test_a_reduction_converts_into_its_accumulator(path, deterministic, shape):
    """Each value would round to 1 in bfloat16."""
    x, values = np.array([-256, 0], BFLOAT16), np.full(shape, 1 + 2**-9, "f")
    got = run(path, at("add"), x, np.zeros(256, int), values, deterministic=deterministic)
    assert got.tolist() == [0.5, 0]


def test_a_numpy_scalar_keeps_its_check_and_a_0d_array_overflows(path):
    x = np.zeros(1, "float16")
    assert run(path, mo.masked_fill, x, True, np.array(1e9, "f")).tolist() == [np.inf]
    with pytest.raises(ValueError, match="does not fit"):
        run(path, mo.masked_fill, x, True, np.float32(1e9))
