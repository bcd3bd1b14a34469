"""Move JAX's typed random keys. Each word of a key is moved by a call of its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from maskops._core.errors import BadTypeError
from maskops._core.trees import leaves_in, map_tree, split_operands
from maskops._dispatch.containers import plain_tree
from maskops._ops import groups, indexing, masks
from maskops._ops.leaves import leaves_of
from maskops._ops.operation import Arguments, Operation
from maskops.adapters._jax import is_random_key

_MOVES = (indexing.get, indexing.take_along, masks.select, groups.repeat)


def are_among(arguments: Arguments) -> bool:
    return any(map(is_random_key, leaves_in(plain_tree(arguments), split_operands)))


def move(run: Callable[..., list[Any]], operation: Operation, arguments: Arguments) -> list[Any]:
    rest = plain_tree(arguments)
    x = rest.pop("x", None)
    leaves = [leaf for _, leaf in leaves_of(x, "x")]
    if operation not in _MOVES or are_among(rest):
        raise BadTypeError(
            "an argument holds typed random keys, which only get, take_along_axis, masked_select "
            "and repeat take, as x; pass jax.random.key_data of it"
        )
    keys = {id(leaf): jax.random.key_data(leaf) for leaf in leaves if is_random_key(leaf)}

    def with_word(word: int) -> Any:
        """Move one word of each key. The first call moves the other leaves too."""

        def part(leaf: Any) -> Any:
            if id(leaf) not in keys:
                return None if word else leaf
            return keys[id(leaf)][..., word] if word < keys[id(leaf)].shape[-1] else None

        return map_tree(part, x)

    words = max(data.shape[-1] for data in keys.values())
    results, *later = (run(operation, x=with_word(word), **rest) for word in range(words))
    for position, leaf in enumerate(leaves):
        if id(leaf) in keys:
            others = [moved.pop(0) for moved in later[: keys[id(leaf)].shape[-1] - 1]]
            data = jnp.stack([results[position], *others], -1)
            results[position] = jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
    return results
