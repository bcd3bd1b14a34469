"""Random functions for `jit`, written for NumPy's namespace or torch's.

A function is a list of steps. Each is an expression of earlier values, which is kept if it works on
an example. An inexact value is only returned, since a comparison would magnify its last bits.
"""

import random
from typing import NamedTuple

import numpy as np

import maskops
from tests.data import BFLOAT16, LAYOUTS

# In a template, a letter stands for an array: a, b and c of any dtype; f and g floats; i and j
# integers; m and n bools. s is a scalar, and k a small positive integer.
# fmt: off
EXACT = [
    *(f"a {symbol} b" for symbol in ("+", "-", "*", "/", "<", "<=", ">", ">=", "==", "!=")),
    *(f"a {symbol} s" for symbol in ("+", "-", "*", "<", ">=", "==")),
    "s - a", "s * a", "s < a", "a / 4", "-a", "+a", "abs(a)", "xp.square(a)", "f ** 2",
    "i & j", "i | j", "i ^ k", "~i", "i << j", "i >> j", "i << k", "k >> i", "i ** k", "i > FAR",
    "i ** (j & 7)", "i // divisor(j)", "i % divisor(j)", "i // k", "i % k",
    "wide(f) // wide(g) + 0.0", "wide(f) % wide(g) + 0.0", "m & n", "m | n", "m ^ n", "~m", "m + n",
    "xp.logical_and(a, b)", "xp.logical_or(a, b)", "xp.logical_xor(a, b)", "xp.logical_not(a)",
    "xp.minimum(a, b) + 0", "xp.maximum(a, b) + 0", "xp.clip(a, 1, k + 1)", "f.clip(None, s) + 0",
    "xp.where(m, a, b)", "xp.where(m, f, s)", "xp.sign(a) + 0", "xp.floor(f)", "xp.ceil(f)",
    "xp.trunc(f)", "xp.round(f)", "a.round()", "xp.isnan(a)", "xp.isinf(a)", "xp.isfinite(a)",
    "xp.copysign(f, tame(g))", "cast(tame(f), DTYPE)", "cast(i, DTYPE)", "cast(m, DTYPE)",
    "cast(f, 'float32')", "cast(f, 'float16')", "cast(a, 'bool')",
    "a[1:]", "a[:-1]", "a[::2]", "a[:k]", "a[..., 0]", "a[:, None]", "a[None]", "a[:, 1:]", "a[k]",
    "a - b.ravel()[0] * 2", "a * -b[:1]", "a[index(i, a)[:1]] + a",
    "a[:, 0]", "a.ravel()", "a.reshape(-1, 1)", "xp.reshape(a, (a.shape[0], -1))", "transposed(a)",
    "xp.broadcast_to(a, (2, *a.shape))", "xp.concatenate([a, b])", "xp.concatenate([a, a], -1)",
    "xp.concatenate([a[:1], b, a[-1:]])", "xp.concatenate([a[1:], xp.ones_like(b[:1])])",
    "xp.stack([a, b])", "xp.stack([a, b, a], -1)", "xp.zeros_like(a)", "xp.ones_like(a)",
    "xp.full_like(f, s)", "zeros(a, b.shape[0] + k)", "arange(a, a.shape[0])", "a * a.shape[0]",
    "i.sum()", "m.sum()", "xp.sum(i, 0)", "i.sum(-1)", "a.any()", "xp.all(a)", "m.any(-1)",
    "m.all(0)", "xp.amin(a) + 0", "a.max() + 0", "xp.amax(a, 0) + 0", "xp.amin(a, -1) + 0",
    "i.sum(0, keepdims=True)", "i.ravel().cumsum(0)",
    "xp.cumsum(m.ravel(), 0)", "a if a.shape[0] > 9 else ~m",
]
SELECTING = [
    "a[m]", "a[m]", "a[m]", "a[a > s]", "a[m] + b[m]", "a[m][b[m] > s]", "i[m].sum()",
    "mo.masked_select(a, m)", "mo.masked_select((a, b), m, axis=0)[1]", "a[:, m]",
    "mo.masked_select(a, m, size=k + 5)",
    "mo.masked_fill(a, m, cast_like(b, a))",
    "mo.masked_fill(f, m, i)", "mo.masked_fill(f, m, s)",
    "mo.masked_scatter(f, m, b)", "mo.nonzero(a)", "mo.Mask(m).ranks()",
    "mo.masked_select(a, ~mo.Mask(m))", "a[index(i, a)]", "a[index(i, a)] * b", "a[index(i, a)[m]]",
    "mo.at(a)[cast(i, 'int32')].get(mode='drop', fill_value=1)",
    "mo.at(a)[cast(i, 'int64')].get(mode='clip')", "a[index(i, a), index(j, a[0])]",
    "mo.at(f)[index(i, f)].set(b)", "mo.at(j)[index(i, j)].add(1)", "mo.at(a)[m].set(1)",
    "mo.at(j)[index(i, j)[m]].max(cast_like(i[m], j))", "mo.at(j)[index(i, j)[m]].set(1)",
    "mo.segment_reduce(j, 'sum', ids=ids(i), num_segments=8)",
    "mo.segment_reduce(a[m], 'max', ids=ids(i)[m], num_segments=8) + 0",
    "mo.segment_reduce(a[m], 'argmin', ids=ids(i)[m], num_segments=8)",
    "mo.segment_reduce(a, 'count', ids=ids(i), num_segments=k, where=m)",
    "mo.segment_reduce(a, 'min', ids=ids(i), num_segments=9, where=m, fill_value=1) + 0",
    "mo.group_by(ids(i), 8).order", "mo.repeat(a, ids(i) & 3, 0)",
    "mo.take_along_axis(a, index(i, a), 0)",
]
# These are only returned too. A later step might read just the shape, which drops the check.
MAY_RAISE = [
    "get(a, index(i, a) * 2)", "get(a, index(i, a) + k)[m]", "get(a, (index(i, a) + k)[m])",
    "get(j, index(i, j) + k).sum()",
]
INEXACT = [
    *(f"xp.{name}(f)" for name in ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10")),
    *(f"xp.{name}(f)" for name in ("log1p", "sin", "cos", "tan", "arcsin", "arccos", "arctan")),
    *(f"xp.{name}(f)" for name in ("sinh", "cosh", "tanh", "arcsinh", "arccosh")),
    "xp.arctanh(f)", "xp.hypot(f, g)", "xp.arctan2(f, g)", "abs(f) ** g", "xp.sqrt(i)",
    "tame(f).sum()", "tame(f).mean()", "tame(f)[m].mean()", "tame(f).mean(0)", "tame(f).sum(-1)",
    "mo.segment_reduce(tame(f)[m], 'mean', ids=ids(i)[m], num_segments=8)",
]
# fmt: on
KINDS = {"a": "biuf", "b": "biuf", "f": "f", "g": "f", "i": "iu", "j": "iu", "m": "b", "n": "b"}
DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"]
NOT_IN_TORCH = ["uint16", "uint32", "uint64"]


class Step(NamedTuple):
    text: str
    operands: dict  # for each letter, a value's number or a literal in a tuple


def helpers(xp):
    """What the templates call, besides `xp` and `mo`."""
    is_torch = xp.__name__ == "torch"

    def cast(x, name):
        return x.to(getattr(xp, name)) if is_torch else x.astype(name)

    def tame(x):
        return xp.where(xp.isnan(x), xp.ones_like(x), abs(x)).clip(0, 100)

    return {
        "xp": xp,
        "mo": maskops,
        "FAR": 0 if is_torch else -300,  # torch would wrap it
        "cast": cast,
        "cast_like": lambda x, like: x.to(like.dtype) if is_torch else x.astype(like.dtype),
        "wide": lambda x: cast(tame(x), "float32") + 0.5 if is_torch else x,  # torch's are loose
        "tame": tame,
        "divisor": lambda x: xp.where(x > 0, x, xp.ones_like(x)) if is_torch else x,
        "index": lambda i, x: cast(i, "int64") % (x.shape[0] * 2 or 1) - x.shape[0],
        "ids": lambda i: cast(i, "int32") & 7,
        "get": lambda x, key: maskops.at(x)[key].get(),
        "transposed": lambda x: x.T if x.ndim == 2 else x,
        "zeros": lambda x, n: x.new_zeros(n) if is_torch else xp.zeros_like(x, shape=n),
        "arange": lambda x, n: xp.arange(n, device=x.device) if is_torch else xp.arange(n, like=x),
    }


def function_of(steps, results, xp):
    scope = helpers(xp)

    def function(*values):
        values = list(values)
        for step in steps:
            values.append(step and evaluate(step, values, scope))
        return [values[number] for number in results]

    return function


def evaluate(step, values, scope):
    own = {name: n[0] if type(n) is tuple else values[n] for name, n in step.operands.items()}
    value = eval(step.text, scope | own)
    return np.asarray(value) if type(value).__module__ == "numpy" else value  # no NumPy scalar


def without_dead_steps(steps, results, arguments):
    live = set(results)
    for number in range(arguments + len(steps) - 1, arguments - 1, -1):
        if number in live:
            live |= {n for n in steps[number - arguments].operands.values() if type(n) is int}
    return [step if number in live else None for number, step in enumerate(steps, arguments)]


def random_items(draw, shape, dtype):
    """Small numbers, among them each of the dtype's awkward ones."""
    rng, dtype = np.random.default_rng(draw.getrandbits(32)), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < draw.choice([0, 0.03, 0.5, 0.5, 0.9, 1]))
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        usual = rng.integers(max(limits.min, -9), 70, shape)
        awkward = np.array([0, 1, limits.min, limits.max, limits.max - 1, limits.min // 127], dtype)
    else:
        import ml_dtypes

        limits = ml_dtypes.finfo(dtype)
        usual = rng.standard_normal(shape) * draw.choice([1, 30])
        tiny, most = float(limits.smallest_subnormal), float(limits.max)
        awkward = np.array([0, -0.0, np.nan, np.inf, -np.inf, tiny, -5 * tiny, most, 0.5, 2.5, -1])
    items = np.asarray(usual).astype(dtype)
    return np.where(rng.random(shape) < 0.2, rng.choice(awkward, shape).astype(dtype), items)


class Inputs:
    """A function's kinds of arguments, for any length."""

    def __init__(self, draw, is_torch):
        self._draw, width = draw, draw.choice([1, 3, 4, 8, 33])
        self.dtypes = DTYPES + ([BFLOAT16] if is_torch else NOT_IN_TORCH)
        dtypes = ["bool", "float32", "int32", *draw.choices(self.dtypes, k=4)]
        shapes = [("n",)] * 4 + draw.choices(
            [("n",), ("n", width), ("n", width), (width,), ()], k=3
        )
        layouts = draw.choices([*LAYOUTS, *["row-major"] * 8], k=len(shapes))
        self._arrays = [*zip(dtypes, shapes, layouts, strict=True)]

    def of_length(self, length):
        draw, arrays = self._draw, []
        for dtype, shape, layout in self._arrays:
            items = random_items(draw, [length if n == "n" else n for n in shape], dtype)
            arrays.append(LAYOUTS[layout](items) if items.size else items)
        return [*arrays, draw.choice([0.5, -2.0, 0.0, 1.25]), draw.randint(1, 6)]


def random_function(seed, xp, to_host):
    """Give the inputs, the steps, the results' numbers, and those among them that are inexact."""
    draw, scope = random.Random(seed), helpers(xp)
    inputs = Inputs(draw, xp.__name__ == "torch")
    values = [to_host(x) if hasattr(x, "shape") else x for x in inputs.of_length(23)]
    scalar, integer = len(values) - 2, len(values) - 1
    steps, inexact, last, length = [], set(), set(), draw.randint(4, 14)
    while len(steps) < length:
        group = draw.choices([EXACT, SELECTING, INEXACT, MAY_RAISE], [20, 10, 4, 1])[0]
        text = draw.choice(group).replace("DTYPE", repr(np.dtype(draw.choice(inputs.dtypes)).name))
        operands = {}
        for name in compile(text, "", "eval").co_names:
            if name in KINDS:
                fitting = [n for n, v in enumerate(values) if _kind(v) in KINDS[name]]
                fitting = [n for n in fitting if n not in last]
                operands[name] = draw.choice(fitting + fitting[-3:] * 3)
            elif name in ("s", "k"):
                literals = [(3,), (1,)] if name == "k" else [(2,), (0.25,), (0,), (True,), scalar]
                operands[name] = draw.choice([*literals, integer])
        try:
            value = evaluate(step := Step(text, operands), values, scope)
        except (TypeError, ValueError, IndexError, RuntimeError, OverflowError):
            continue
        if hasattr(value, "shape") and np.prod(value.shape) <= 23 * 40:
            inexact |= {len(values)} if group is INEXACT else set()
            last |= {len(values)} if group in (INEXACT, MAY_RAISE) else set()
            values.append(value)
            steps.append(step)
    made = range(integer + 1, len(values))
    return inputs, steps, [made[-1], *draw.sample(made, 3), draw.randrange(scalar)], inexact


def _kind(value):
    if not hasattr(value, "shape"):
        return "number"
    name = str(value.dtype).removeprefix("torch.")
    return "f" if "float" in name else np.dtype(name).kind
