"""A step of a particle code: cull the old, copy the heavy, and deposit mass on a periodic grid."""

from typing import Any, NamedTuple

import numpy as np

import maskops

SIDE, LIFETIME, HEAVY = 512, 0.9, 0.9


class Particles(NamedTuple):
    position: Any  # in cells
    velocity: Any
    mass: Any
    age: Any


@maskops.jit
def step(old: Particles) -> tuple[Particles, Any]:
    copies = (old.age < LIFETIME).astype("i1") << (old.mass > HEAVY)  # 0, 1 or 2
    new = maskops.repeat(old, copies, axis=0)
    cell, grid = new.position.astype("i4"), np.zeros_like(new.mass, shape=(SIDE, SIDE))
    return new, maskops.at(grid)[cell[:, 0], cell[:, 1]].add(new.mass, mode="wrap")


if __name__ == "__main__":
    draw = np.random.default_rng(0)  # or CuPy's, for a GPU
    position, velocity = 50 * draw.standard_normal((2, 100_000, 2), "f")
    particles, grid = step(Particles(position, velocity, *draw.random((2, 100_000), "f")))
    print(f"{len(particles.mass)} particles, with a mass of {float(grid.sum()):.0f}")
