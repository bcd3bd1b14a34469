"""Dask arrays with hard chunks, and random calls on them that are held to the in-memory result."""

import math

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

import maskops
from maskops import masked_fill, masked_scatter, masked_select, nonzero, segment_reduce
from tests.checks import assert_same_bits, map_arrays
from tests.data import exact_operands, random_bits
from tests.index_reference import with_plain_nan

OPS = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", "count")
FUNCTIONS = ("masked_select", "masked_scatter", "masked_fill", "nonzero", "segment_reduce")
GPU_DTYPES = ("float32", "int16")  # few, since each has kernels to compile

# Each takes a 1-D array of integers that are not negative, lazy or not.
PIPELINES = {
    "select": lambda x: masked_select(x, x % 3 == 0),
    "select with size": lambda x: masked_select(x, x % 3 == 0, size=_half(x)),
    "fill": lambda x: masked_fill(x, x % 3 == 0, -1),
    "nonzero": lambda x: nonzero(x % 3 == 0),
    "round trip": lambda x: masked_scatter(x, x % 3 == 0, -masked_select(x, x % 3 == 0)),
    "scatter from known": lambda x: masked_scatter(x, x % 3 == 0, -x),
    "scatter from unknown": lambda x: masked_scatter(x, x % 3 == 0, masked_select(x, x % 2 == 0)),
    "mean": lambda x: segment_reduce(x, "mean", ids=x % 7, num_segments=7),
    "argmax": lambda x: segment_reduce(x, "argmax", ids=x % 7, num_segments=8),
}


def _half(x):
    return 350 if math.isnan(x.size) else x.size // 2


def is_lazy(value):
    return isinstance(value, da.Array)


def unknown(array, *axes):
    """The same chunks, without their lengths along `axes`, or along the first."""
    chunks = [
        (math.nan,) * len(own) if axis in (axes or [0]) else own
        for axis, own in enumerate(array.chunks)
    ]
    return array.map_blocks(_same, chunks=tuple(chunks), meta=meta_from_array(array))


def _same(chunk):
    return chunk


def lazy(array, chunks, xp=np):
    host = da.from_array(array, chunks, name=False)
    if xp is np:
        return host
    return host.map_blocks(xp.asarray, meta=xp.empty((0,) * array.ndim, array.dtype))


def computed(results, xp=np, **options):
    """As NumPy arrays, once each has shown the kind, dtype and shape that it declared."""
    arrays = []
    map_arrays(arrays.append, results, is_lazy)
    found = iter(dask.compute(*arrays, **options))

    def fetch(array):
        result = next(found)
        assert type(result) is type(meta_from_array(array)) is xp.ndarray
        assert result.dtype == array.dtype
        assert all(math.isnan(n) or n == m for n, m in zip(array.shape, result.shape, strict=True))
        return result if xp is np else result.get()

    return map_arrays(fetch, results, is_lazy)


class Draws:
    """One random call. Its operands are NumPy arrays, and `chunked` makes them lazy."""

    def __init__(self, seed, dtypes=("float32", "int16", "complex128", "bool")):
        self.random, self._dtypes = np.random.default_rng(seed), dtypes

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def shape(self, least, most):
        ndim = self.random.integers(least, most + 1)
        return tuple(self.pick(0, 1, 1, *range(2, 24 if ndim == 1 else 7)) for _ in range(ndim))

    def items(self, shape, dtype=None):
        return random_bits(shape, dtype or self.pick(*self._dtypes), self.random.integers(99))

    def flags(self, shape):
        flags = np.asarray(self.random.random(shape) < self.pick(0, 0.2, 0.5, 0.5, 0.9, 1))
        return flags.astype(self.pick(bool, bool, np.int8))

    def thinned(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(self.pick(n, n, n, 1) for n in shape[self.pick(0, 0, 1, 2) :])

    def layout(self):
        """The shapes of x and the mask, and the option that lays one over the other."""
        if (kind := self.pick("flat", "flat", "axis", "axis", "batches")) == "flat":
            shape = self.shape(0, 3)
            return self.pick(shape, shape, self.thinned(shape)), self.thinned(shape), {}
        before, masked, after = self.shape(0, 1), self.shape(1, 2), self.shape(0, 1)
        if kind == "batches":
            return masked + after, masked, {"batch_dims": self.pick(1, len(masked))}
        shape = before + masked + after
        return shape, masked, {"axis": len(before) - self.pick(0, len(shape))}

    def masked_select(self):
        shape, masked, options = self.layout()
        if "batch_dims" in options or self.pick(True, False):
            options |= {"size": self.pick(0, 1, 5, 17, 60), "fill_value": 1}
        x = self.pick(self.items(shape), {"a": self.items(shape), "b": [self.items(shape), None]})
        return (x, self.flags(masked)), options | {"return_count": self.pick(True, False)}

    def masked_scatter(self):
        shape, masked, options = self.layout()
        x, mask, mode = self.items(shape), self.flags(masked), self.pick("raise", "drop")
        size = int(masked_select(x, mask, size=0, return_count=True, **options)[1].sum())
        size = size + self.pick(0, 0, 9) if mode == "raise" else self.pick(0, size // 2, size + 1)
        listed = masked_select(x, mask, size=size, **options).shape
        source = self.items(listed if options else self.pick(listed, (2, -(-size // 2))), x.dtype)
        x = self.pick(x, x, 1) if options else x
        x, source = self.pick((x, source), (x, source), ((x, x), (source, np.flip(source).copy())))
        return (x, mask, source), options | {"mode": mode}

    def masked_fill(self):
        shape, masked, options = self.layout()
        x, options = self.items(shape), {"axis": 0} if "batch_dims" in options else options
        return (
            x,
            self.flags(masked),
            self.pick(1, self.items(self.thinned(shape), x.dtype)),
        ), options

    def nonzero(self):
        x = self.flags(self.shape(0, 3)).astype(self.pick(bool, np.float32))
        options = {name: self.pick(True, False) for name in ("as_tuple", "return_count")}
        if self.pick(True, False):
            options |= {"size": self.pick(0, 3, 40), "fill_value": self.pick(None, -1)}
            options["batch_dims"] = self.pick(0, 0, min(1, x.ndim), x.ndim)
        return (x,), options | {"dtype": self.pick(None, "int32")}

    def segment_reduce(self):
        before, reduced, after = self.shape(0, 1), self.shape(1, 2), self.shape(0, 1)
        op, mode, segments = self.pick(*OPS), self.pick("raise", "drop"), self.pick(1, 3, 30)
        kind = {"sum": "add", "mean": "add", "prod": "multiply"}.get(op, "min")
        dtype = self.pick(
            *(name for name in self._dtypes if kind != "min" or "complex" not in name)
        )
        x = exact_operands(before + reduced + after, dtype, kind, self.random.integers(99))
        beyond = mode == "drop"
        options = {
            "ids": self.random.integers(-beyond, segments + beyond, reduced),
            "where": self.pick(None, self.flags(self.thinned(reduced))),
            "fill_value": self.pick(None, 1),
            "deterministic": self.pick(True, False),
        }
        return (x, op), options | {"num_segments": segments, "axis": len(before), "mode": mode}

    def chunks(self, shape):
        """Uneven, and now and then empty."""
        most = (1, 2, 5, 19) if len(shape) == 1 else (1, 2, 3)
        cuts = (np.sort(self.random.integers(0, n + 1, self.pick(*most) - 1)) for n in shape)
        return tuple(
            tuple(np.diff([0, *own, n]).tolist()) for own, n in zip(cuts, shape, strict=True)
        )

    def chunked(self, call, xp=np):
        """The first array is lazy, others may stay in memory, and one may have unknown chunks."""
        seen, hidden = [], self.pick(None, 0, 1, 2)

        def chunk(array):
            seen.append(array)
            if len(seen) > 1 and self.pick(True, False, False, False):
                return xp.asarray(array)
            result = lazy(array, self.chunks(array.shape), xp)
            hides = len(seen) - 1 == hidden and array.ndim and len(array) != 1
            return unknown(result) if hides else result

        return map_arrays(chunk, call)


def check_random_call(name, seed, xp=np, **draws):
    draws = Draws(seed, **draws)
    arguments, options = call = getattr(draws, name)()
    expected = getattr(maskops, name)(*arguments, **options)
    arguments, options = draws.chunked(call, xp)
    got = computed(getattr(maskops, name)(*arguments, **options), xp)
    if name == "segment_reduce":
        got, expected = with_plain_nan(got), with_plain_nan(expected)
        if got.dtype.kind == "c":  # the order of a product decides the sign of a zero part
            got, expected = got + 0, expected + 0
    assert_same_bits(got, expected)
