"""Compact each particle's candidate neighbours into a list of fixed capacity, under `jax.jit`."""

import jax
from jax import Array

import maskops

CAPACITY, NOBODY = 96, -1


@jax.jit
def list_neighbours(candidates: Array, near: Array) -> tuple[Array, Array]:
    """The counts are the true ones, so a count above CAPACITY shows an overflow."""
    return maskops.masked_select(
        candidates, near, size=CAPACITY, fill_value=NOBODY, batch_dims=1, return_count=True
    )


if __name__ == "__main__":
    first, second = jax.random.split(jax.random.key(0))
    candidates = jax.random.randint(first, (1000, 512), 0, 1000)
    lists, counts = list_neighbours(candidates, jax.random.bernoulli(second, 0.12, (1000, 512)))
    print(f"lists of shape {lists.shape}; the longest has {counts.max()} neighbours")
