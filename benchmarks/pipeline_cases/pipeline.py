"""What a pipeline states, and the pieces that pipelines are written with."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

import maskops

Arrays = Sequence[Any]
Step = Callable[..., Arrays]


def shortened(length: int, step: int) -> int:
    """Give a numbered step's length, which is up to a sixteenth less."""
    return length - step % (length // 16)


def prefix(inputs: Arrays, step: int) -> Arrays:
    """Shorten the first array, and those of its length."""
    length = len(inputs[0])
    end = shortened(length, step)
    return [x[:end] if getattr(x, "shape", ())[:1] == (length,) else x for x in inputs]


class Pipeline(NamedTuple):
    """Each way to take a step has a module as its first argument, and then the inputs."""

    name: str
    sizes: tuple[int, ...]
    inputs: Callable[[Any, int], Arrays]  # from CuPy or NumPy, and a size
    ours: Step  # to be jitted; it takes NumPy for CuPy arrays, or torch
    plain: Step  # takes CuPy or NumPy
    expert: Step | None  # takes CuPy
    eager: Step | None = None  # takes torch; without it the pipeline is for CuPy alone
    compiled: Step | None = None  # a rewrite that suits `torch.compile` better
    vary: Callable[[Arrays, int], Arrays] = prefix  # gives the inputs of a numbered step
    loop: Callable[..., Arrays] | None = None  # takes a step's function, and then the inputs

    def whole(self, step: Step) -> Step:
        """Put the pipeline's loop, if it has one, around a step."""
        return partial(self.loop, step) if self.loop else step

    def steps_per_round(self, size: int) -> int:
        return 3 if size == self.sizes[-1] else 40

    def jitted(self, xp: Any) -> Step:
        return self.whole(maskops.jit(partial(self.ours, xp)))


@cache
def kernel(cupy: Any, inputs: str, outputs: str, body: str) -> Any:
    return cupy.ElementwiseKernel(inputs, outputs, body)


def uniform(xp: Any, shape: Any, seed: int, dtype: str = "f4") -> Any:
    return xp.random.default_rng(seed).random(shape, dtype)


def integers(xp: Any, length: int, seed: int, end: int, dtype: str = "i4") -> Any:
    return xp.random.default_rng(seed).integers(0, end, length, "i4").astype(dtype)


def offsets_of(xp: Any, lengths: Any) -> Any:
    return xp.concatenate([xp.zeros_like(lengths[:1]), lengths]).cumsum(0, dtype=lengths.dtype)


# NumPy and torch spell these differently.


def cast(xp: Any, x: Any, dtype: str) -> Any:
    return x.to(getattr(xp, dtype)) if xp.__name__ == "torch" else x.astype(dtype)


def positions(xp: Any, x: Any) -> Any:
    if xp.__name__ == "torch":
        return xp.arange(x.shape[0], device=x.device)
    return np.arange(x.shape[0], like=x)


def spread_sums(torch: Any, terms: Any, ids: Any, count: int, copies: int) -> Any:
    """Sum by ids in torch, with the atomics spread over copies of each total."""
    slots = positions(torch, ids) % copies * count + ids
    totals = terms.new_zeros((copies * count, *terms.shape[1:])).index_add_(0, slots, terms)
    return totals.view(copies, count, *terms.shape[1:]).sum(0)
