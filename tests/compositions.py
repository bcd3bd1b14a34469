"""Seeded programs that put maskops' functions inside loops, branches, maps and views.

A program is written against a *dialect*: NumPy with Python's loops, JAX, or torch. Its arrays hold
small whole numbers, so every sum is exact and all dialects must agree.
"""

import random
from dataclasses import dataclass

import numpy as np

import maskops as mo
from maskops import Mask, at

STACK = 3
# Calls on the first take one launch. The others take several, and are updated in place.
SHAPES = [(300,), (70, 4), (2**18 + 3,), (1_000_000,), (40_001, 8)]


class Operands:
    """x, and what a call needs besides, all derived from x."""

    def __init__(self, xp, x, mode):
        self.x, self.n, self.checked = x, len(x), {"mode": mode}
        self._count = xp.arange(self.n, like=x)
        self._noise = (xp.integers(x if x.ndim == 1 else x[:, 0]) % 97 + self._count * 13) % 1009

    @property
    def mask(self):
        return self._noise % 3 == 0

    @property
    def values(self):
        return self.x % 5

    def index(self, limit=None, few=False):
        count = 9 if few else self.n
        return (self._noise[:count] * 991 + self._count[:count] // 2) % (limit or self.n)

    def along(self):
        return self.index() if self.x.ndim == 1 else self.index()[:, None]


def _reduce(o, op, **segments):
    return mo.segment_reduce(o.values, op, dtype="float32", **segments, **o.checked)


# fmt: off
CALLS = {
    "select": lambda o: mo.masked_select(o.x, o.mask, axis=0, size=o.n, return_count=True),
    "select tree": lambda o: mo.masked_select((o.x, o.values), Mask(o.mask), axis=0, size=o.n),
    "scatter": lambda o: mo.masked_scatter(o.x, o.mask, o.values, axis=0, **o.checked),
    "pad": lambda o: mo.masked_scatter(2, o.mask, o.x[: o.n - 1], axis=0, mode="drop"),
    "fill": lambda o: mo.masked_fill(o.x, ~Mask(o.mask), 3, axis=0),
    "nonzero": lambda o: mo.nonzero(o.x, size=o.n),
    "index_put": lambda o: mo.index_put(o.x, (o.index(),), o.values, **o.checked),
    "index_fill": lambda o: mo.index_fill(o.x, 0, o.index(few=True), 3, **o.checked),
    "take": lambda o: mo.take_along_axis(o.x, o.along(), 0, **o.checked),
    "put": lambda o: mo.put_along_axis(o.x, o.along(), o.values, 0, **o.checked),
    "get": lambda o: at(o.x)[o.index()].get(**o.checked),
    "set": lambda o: at(o.x)[o.index(64)].set(o.values, **o.checked),
    "set few": lambda o: at(o.x)[o.index(few=True)].set(o.x[:9], **o.checked),
    "add": lambda o: at(o.x)[o.index(64)].add(o.values, **o.checked),
    "add few": lambda o: at(o.x)[o.index(few=True)].add(7, **o.checked),
    "add to bins": lambda o: at(o.values[:64])[o.index(64)].add(o.values, **o.checked),
    "subtract": lambda o: at(o.x)[o.index()].subtract(o.values, deterministic=True, **o.checked),
    "multiply": lambda o: at(o.x)[o.index(few=True)].multiply(-1, **o.checked),
    "min": lambda o: at(o.x)[o.index(few=True)].min(1, **o.checked),
    "max": lambda o: at(o.x)[o.index()].max(o.values + 1, **o.checked),
    "bool set": lambda o: at(o.x)[o.mask].set(4),
    "Mask": lambda o: ((Mask(o.mask) ^ Mask(o.index() > 9)).ranks(), Mask(o.x > 2).count),
    "bits": lambda o: Mask.from_bits(o.index(), o.n, offset=3).offsets(),
    "group_by": lambda o: tuple(mo.group_by(o.index(300), 300, **o.checked)),
    "by ids": lambda o: _reduce(o, "sum", ids=o.index(), num_segments=o.n),
    "mean": lambda o: _reduce(o, "mean", ids=o.index(64), num_segments=64, fill_value=0),
    "by offsets": lambda o: _reduce(o, "sum", offsets=mo.group_by(o.index(7), 7).offsets),
    "repeat": lambda o: mo.repeat(o.x, o.index(3), 0, size=o.n),
}
# fmt: on


# A *body* takes a dialect and x, and gives an array like x and a list of other results.


def call(name, mode):
    def body(xp, x):
        found = CALLS[name](Operands(xp, x, mode))
        first, *rest = found if isinstance(found, tuple) else [found]
        if first.shape == x.shape and first.dtype == x.dtype:
            return first, rest
        return x + (first.reshape(-1)[0] > 2), [first, *rest]

    return body


def chain(first, second):
    def body(xp, x):
        x, earlier = first(xp, x)
        x, later = second(xp, x)
        return x, earlier + later

    return body


def _in_scan(inner, xp, x):
    return xp.scan(lambda x, _: inner(xp, x), x, xp.arange(2, like=x))


def _in_while_loop(inner, xp, x):
    return xp.repeat(lambda x: inner(xp, x)[0], x, xp.integers(x.reshape(-1)[0]) % 3), []


def _in_cond(inner, xp, x):
    return xp.cond(x.reshape(-1)[1] % 4 != 1, lambda x: inner(xp, x)[0], lambda x: x + 1, x), []


def _in_map(inner, xp, x):
    ys, others = xp.map(lambda x: inner(xp, x), xs := xp.stack([x, x + 1]))
    return ys[1], [xs, ys, *others]


def _in_vmap(inner, xp, x):
    ys, others = xp.vmap(lambda x: inner(xp, x), xs := xp.stack([x + 2, x]))
    return ys[0], [xs, ys, *others]


def _in_checkpoint(inner, xp, x):
    return xp.checkpoint(lambda x: inner(xp, x), x)


def _on_bits(inner, xp, x):
    y, others = inner(xp, xp.as_int32(x))
    return x + 1, [y, *others]


def _on_a_slice(inner, xp, x):
    y, others = inner(xp, x[1:])
    return xp.concatenate([y, x[:1]]), [y[3:], *others]


def _beside_its_input(inner, xp, x):
    y, others = inner(xp, x)
    return y, [x * 2, *others]


FAMILIES = {
    "loops": [_in_scan, _in_while_loop, _in_cond, _in_map],
    "vmap": [_in_vmap],
    "checkpoint": [_in_checkpoint],
}
VIEWS = [_on_bits, _on_a_slice, _beside_its_input]


# A program's inputs are `x` and a stack `xs` of its like. It gives a list of results.


def _alone(body, xp, x, xs):
    y, others = body(xp, x)
    return [y, *others]


def _mapped(body, xp, x, xs):
    ys, others = xp.map(lambda x: body(xp, x), xs)
    return [ys, *others]


def _vmapped(body, xp, x, xs):
    ys, others = xp.vmap(lambda x: body(xp, x), xs)
    return [ys, *others]


def _scanned(body, xp, x, xs):
    def step(total, x):
        y, others = body(xp, x)
        return total + y, [y, *others]

    total, stacked = xp.scan(step, x, xs)
    return [total, *stacked]


def _into_a_slice(body, xp, x, xs):
    y, others = body(xp, xs[1])
    return [xp.with_row(xs, 2, y), *others]


def _overwriting(body, xp, x, xs):
    """JAX gets x donated, and torch copies the result into it."""
    y, others = body(xp, x)
    return [xp.overwrite(x, y), *others]


FRAMES = {
    frame.__name__.strip("_"): frame
    for frame in (_alone, _mapped, _vmapped, _scanned, _into_a_slice, _overwriting)
}


@dataclass(eq=False)
class Program:
    text: str
    frame: str
    body: object
    inputs: tuple

    def __call__(self, xp, x, xs):
        return FRAMES[self.frame](self.body, xp, x, xs)


def program(seed, mixes_families=True):
    """Consecutive seeds take each call and each frame in turn, so that all pairs occur."""
    draw, names = random.Random(seed), list(CALLS)
    frame, shape = list(FRAMES)[sum(divmod(seed, len(names))) % len(FRAMES)], draw.choice(SHAPES)
    family = {"mapped": "loops", "scanned": "loops", "vmapped": "vmap"}.get(frame)
    families = FAMILIES if mixes_families else [family or draw.choice(["loops", *FAMILIES])]
    wrappers = [*VIEWS, *(wrapper for name in families for wrapper in FAMILIES[name])]
    if families == ["vmap"]:
        wrappers.remove(_on_bits)  # torch 2.11 cannot map it

    def wrapped(text, body):
        wrapper = draw.choice(wrappers)
        return f"{wrapper.__name__[1:]}({text})", lambda xp, x: wrapper(body, xp, x)

    def drawn(name):
        mode = draw.choice(["raise", "drop"])
        pair = f"{name} [{mode}]", call(name, mode)
        return wrapped(*pair) if draw.random() < 0.4 else pair

    text, body = drawn(names[seed % len(names)])
    if draw.random() < 0.4:
        other_text, other = drawn(draw.choice(names))
        text, body = f"{text}, {other_text}", chain(body, other)
        text, body = wrapped(text, body) if draw.random() < 0.3 else (text, body)
    numbers = np.random.default_rng(seed).integers(0, 9, (STACK + 1, *shape)).astype("f")
    return Program(f"{frame}: {text} on {shape}", frame, body, (numbers[0], numbers[1:]))


class NumPy:
    """The eager dialect, which gives the expected results."""

    stack, concatenate = staticmethod(np.stack), staticmethod(np.concatenate)

    def arange(self, n, like):
        return np.arange(n, dtype="i4")

    def integers(self, x):
        return x.astype("i4")

    def as_int32(self, x):
        return x.view("i4")

    def scan(self, step, carry, xs):
        rows = []
        for x in xs:
            carry, row = step(carry, x)
            rows.append(row)
        return carry, [np.stack(column) for column in zip(*rows, strict=True)]

    def map(self, body, xs):
        ys, *others = self.scan(lambda _, x: (None, [(pair := body(x))[0], *pair[1]]), None, xs)[1]
        return ys, others

    vmap = map

    def repeat(self, step, x, times):
        for _ in range(times):
            x = step(x)
        return x

    def cond(self, flag, if_true, if_false, x):
        return if_true(x) if flag else if_false(x)

    def checkpoint(self, body, x):
        return body(x)

    def with_row(self, xs, row, y):
        return np.concatenate([xs[:row], y[None], xs[row + 1 :]])

    def overwrite(self, x, y):
        return y
