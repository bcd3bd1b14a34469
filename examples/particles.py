"""A step of a particle code: cull the old, split the heavy, and deposit mass on a periodic grid."""

from typing import Any, NamedTuple

import maskops

try:
    import cupy as xp
except ImportError:
    import numpy as xp

SIDE, LIFETIME, HEAVY = 512, 0.9, 0.9


class Particles(NamedTuple):
    position: Any  # in cells
    velocity: Any
    mass: Any
    age: Any


def inputs(count: int = 100_000) -> tuple[Particles]:
    draw = xp.random.default_rng(0)
    position, velocity = draw.standard_normal((2, count, 2), "f")
    return (Particles(SIDE / 8 * position, velocity, *draw.random((2, count), "f")),)


def with_maskops(old: Particles) -> tuple[Particles, Any]:
    new = maskops.repeat(old, _copies(old), axis=0)
    cells = new.position.astype("i4")
    grid = maskops.at(xp.zeros((SIDE, SIDE), "f"))[cells[:, 0], cells[:, 1]]
    return new, grid.add(new.mass, mode="wrap")


def plain(old: Particles) -> tuple[Particles, Any]:
    return _take_and_deposit(old, xp.arange(len(old.age)).repeat(_copies(old)))


def workaround(old: Particles) -> tuple[Particles, Any]:
    """The children come last, not beside their parents."""
    is_alive = old.age < LIFETIME
    rows = xp.flatnonzero(is_alive), xp.flatnonzero(is_alive & (old.mass > HEAVY))
    return _take_and_deposit(old, xp.concatenate(rows))


def _copies(old: Particles) -> Any:
    return (old.age < LIFETIME).view("i1") << (old.mass > HEAVY)


def _take_and_deposit(old: Particles, rows: Any) -> tuple[Particles, Any]:
    new = Particles(*(array.take(rows, axis=0) for array in old))
    cells, grid = new.position.astype("i4") % SIDE, xp.zeros((SIDE, SIDE), "f")
    xp.add.at(grid, (cells[:, 0], cells[:, 1]), new.mass)
    return new, grid


if __name__ == "__main__":
    particles, grid = with_maskops(*inputs())
    print(f"{len(particles.mass)} particles, with a mass of {float(grid.sum()):.0f}")
