"""Short programs at one shape, mostly the examples, beside plain code and an expert's rewrite."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import maskops
from benchmarks.case import Case, Function, Workload, draws, normal, sector_bytes
from examples.constrained_decoding import constrain
from examples.filter_graph import subgraph
from examples.unpad_attention import unpadded


def _nbytes(tree: Any) -> int:
    return sum(tensor.nbytes for tensor in tree_leaves(tree))


def _on_torch(
    inputs: tuple[Any, ...], read_bytes: int, ours: Function, plain: Function, rewritten: Function
) -> Workload:
    floor = read_bytes + _nbytes(ours(*inputs))
    peers = {"torch, rewritten": rewritten, "torch.compile": rewritten}
    return Workload(inputs, ours, plain, floor, peers, ours_on=("torch",))


def splats() -> Workload:
    """21 arrays under one mask: parameters, Adam's two moments, and statistics."""
    arrays = [normal(3_000_000, width) for width in [3, 3, 45, 1, 3, 4] * 3 + [1, 1, 1]]
    keep = draws(3_000_000, density=0.9)

    def rewritten(arrays: list[Tensor], keep: Tensor) -> list[Tensor]:
        rows = keep.nonzero()[:, 0]
        return [array[rows] for array in arrays]

    read = sum(sector_bytes(keep[:, None].expand(array.shape), 4) for array in arrays)
    return _on_torch(
        (arrays, keep),
        keep.nbytes + read,
        lambda arrays, keep: maskops.masked_select(arrays, keep, axis=0),
        lambda arrays, keep: [array[keep] for array in arrays],
        rewritten,
    )


def attention() -> Workload:
    """Q stands in for the answer, which has its shape. What attention would read is returned."""
    q, k, v = (normal(32, 2048, heads, 128, dtype=torch.bfloat16) for heads in (32, 8, 8))
    valid = torch.arange(2048, device="cuda") < torch.randint(819, 1843, (32, 1), device="cuda")

    def ours(*inputs: Tensor) -> tuple[Tensor, ...]:
        given: list[Tensor] = []
        padded = unpadded(lambda *operands: given.extend(operands) or operands[0], *inputs)
        return *given, padded

    def cu_seqlens(valid: Tensor) -> Tensor:
        return torch.nn.functional.pad(valid.sum(1).cumsum(0, dtype=torch.int32), (1, 0))

    def plain(q: Tensor, k: Tensor, v: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        padded = torch.zeros_like(q)
        q, k, v = q[valid], k[valid], v[valid]
        padded[valid] = q
        return q, k, v, cu_seqlens(valid), padded

    def rewritten(q: Tensor, k: Tensor, v: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        rows, padded = valid.flatten().nonzero()[:, 0], torch.zeros_like(q)
        q, k, v = (array.flatten(0, 1).index_select(0, rows) for array in (q, k, v))
        padded.flatten(0, 1).index_copy_(0, rows, q)
        return q, k, v, cu_seqlens(valid), padded

    read = int(valid.float().mean() * _nbytes([q, q, k, v]))
    return _on_torch((q, k, v, valid), read, ours, plain, rewritten)


def graph() -> Workload:
    ends = torch.randint(0, 2_000_000, (2, 50_000_000), device="cuda")
    attributes, keep_node = normal(50_000_000, 8), draws(2_000_000, density=0.7)

    def plain(ends: Tensor, attributes: Tensor, keep_node: Tensor) -> tuple[Tensor, Tensor]:
        keep_edge = keep_node[ends[0]] & keep_node[ends[1]]
        return (keep_node.cumsum(0) - 1)[ends[:, keep_edge]], attributes[keep_edge]

    def rewritten(ends: Tensor, attributes: Tensor, keep_node: Tensor) -> tuple[Tensor, Tensor]:
        kept = (keep_node[ends[0]] & keep_node[ends[1]]).nonzero()[:, 0]
        return (keep_node.cumsum(0) - 1)[ends[:, kept]], attributes[kept]

    kept = int(keep_node[ends].all(0).count_nonzero())
    read = _nbytes([ends, keep_node]) + kept * attributes[0].nbytes
    return _on_torch((ends, attributes, keep_node), read, subgraph, plain, rewritten)


def neighbours() -> Workload:
    import jax
    import jax.numpy as jnp

    from examples.neighbour_lists import CAPACITY, NOBODY, list_neighbours

    near = draws(100_000, 512, density=0.12)
    candidates = torch.randint(0, len(near), near.shape, device="cuda", dtype=torch.int32)

    def with_torch(candidates: Tensor, near: Tensor) -> tuple[Tensor, Tensor]:
        slots = torch.where(near, near.cumsum(1) - 1, CAPACITY).clamp(max=CAPACITY)
        lists = candidates.new_full((len(near), CAPACITY + 1), NOBODY)
        return lists.scatter_(1, slots, candidates)[:, :-1], near.sum(1)

    def plain(candidates: Any, near: Any) -> tuple[Any, Any]:
        extract = jax.vmap(lambda hits, x: jnp.extract(hits, x, size=CAPACITY, fill_value=NOBODY))
        return extract(near, candidates), near.sum(1)

    def rewritten(candidates: Any, near: Any) -> tuple[Any, Any]:
        counts = jnp.cumsum(near, axis=1)
        rows, slots = jnp.arange(len(near))[:, None], jnp.where(near, counts - 1, CAPACITY)
        lists = jnp.full((len(near), CAPACITY), NOBODY, candidates.dtype)
        return lists.at[rows, slots].set(candidates, mode="drop"), counts[:, -1]

    floor = near.nbytes + sector_bytes(near, 4) + 4 * len(near) * (CAPACITY + 1)
    peers = {"jax": plain, "jax, rewritten": rewritten}
    return Workload((candidates, near), list_neighbours, with_torch, floor, peers, ours_on=("jax",))


def decoding(strict_rows: float = 0) -> Workload:
    """Tokens are allowed at random; but in `strict_rows` of the batch, one word in 100 is left."""
    logits = normal(256, 152_064)
    allowed = torch.randint(-(2**31), 2**31, (256, 152_064 // 32), device="cuda", dtype=torch.int32)
    allowed *= draws(*allowed.shape, density=0.01) | ~draws(len(allowed), 1, density=strict_rows)
    inputs = logits, allowed, torch.tensor(-math.inf, device="cuda")

    def plain(logits: Tensor, allowed: Tensor, ruled_out: Tensor) -> Tensor:
        bits = allowed[:, :, None] >> torch.arange(32, device=allowed.device, dtype=torch.int32) & 1
        return torch.where(bits.flatten(1) == 0, ruled_out, logits)

    peers = {"torch, graph": plain, "torch.compile, graph": plain}
    floor = allowed.nbytes + sector_bytes(plain(*inputs).isfinite(), 4) + logits.nbytes
    return Workload(inputs, constrain, plain, floor, peers, ours_on=("torch, graph",))


CASES = [
    Case("pipeline: prune Gaussian splats", splats),
    Case("pipeline: unpad and repad attention", attention),
    Case("pipeline: filter and renumber a graph", graph),
    Case("pipeline: neighbour lists, under jax.jit", neighbours),
    Case("pipeline: constrained decoding, in a CUDA graph", decoding),
    Case("pipeline: the same, half the rows allow few tokens", lambda: decoding(0.5)),
]
