"""The examples, beside the plain code that each replaces and beside the best workaround."""

from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from benchmarks.case import Case, Workload, draws, sector_bytes
from examples import constrained_decoding, filter_graph, prune_splats, unpad_attention


def _nbytes(tree: Any) -> int:
    return sum(tensor.nbytes for tensor in tree_leaves(tree))


def _with_torch(example: ModuleType, inputs: tuple[Any, ...], read_bytes: int) -> Workload:
    floor = read_bytes + _nbytes(example.with_maskops(*inputs))
    peers = {"torch, rewritten": example.workaround, "torch.compile": example.workaround}
    return Workload(inputs, example.with_maskops, example.plain, floor, peers, ours_on=("torch",))


def splats() -> Workload:
    arrays, keep = inputs = prune_splats.inputs("cuda")
    read = sum(sector_bytes(keep[:, None].expand(array.shape), 4) for array in arrays)
    return _with_torch(prune_splats, inputs, keep.nbytes + read)


def attention() -> Workload:
    q, k, v, valid = inputs = unpad_attention.inputs("cuda")
    # The answer is read as well, and is as large as the unpadded q.
    return _with_torch(unpad_attention, inputs, int(valid.float().mean() * _nbytes([q, q, k, v])))


def graph() -> Workload:
    ends, attributes, keep_node = inputs = filter_graph.inputs("cuda")
    kept = int(keep_node[ends].all(0).count_nonzero())
    return _with_torch(
        filter_graph, inputs, _nbytes([ends, keep_node]) + kept * attributes[0].nbytes
    )


def neighbours() -> Workload:
    from examples import neighbour_lists as example

    near = draws(100_000, 512, density=0.12)
    candidates = torch.randint(0, len(near), near.shape, device="cuda", dtype=torch.int32)

    def with_torch(
        candidates: torch.Tensor, near: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        places = torch.where(near, near.cumsum(1) - 1, example.CAPACITY).clamp(max=example.CAPACITY)
        lists = candidates.new_full((len(near), example.CAPACITY + 1), example.NOBODY)
        return lists.scatter_(1, places, candidates)[:, :-1], near.sum(1)

    floor = near.nbytes + sector_bytes(near, 4) + 4 * len(near) * (example.CAPACITY + 1)
    peers = {"jax": example.plain, "jax, rewritten": example.workaround}
    return Workload(
        (candidates, near), example.with_maskops, with_torch, floor, peers, ours_on=("jax",)
    )


def decoding(strict_rows: float = 0) -> Workload:
    """Tokens are allowed at random; but in `strict_rows` of the batch, one word in 100 is left."""
    logits, allowed, _ = inputs = constrained_decoding.inputs("cuda")
    allowed *= draws(*allowed.shape, density=0.01) | ~draws(len(allowed), 1, density=strict_rows)
    plain = constrained_decoding.plain
    peers = {"torch, graph": plain, "torch.compile, graph": plain}
    floor = allowed.nbytes + sector_bytes(plain(*inputs).isfinite(), 4) + logits.nbytes
    return Workload(
        inputs, constrained_decoding.with_maskops, plain, floor, peers, ours_on=("torch, graph",)
    )


CASES = [
    Case("pipeline: prune Gaussian splats", splats),
    Case("pipeline: unpad and repad attention", attention),
    Case("pipeline: filter and renumber a graph", graph),
    Case("pipeline: neighbour lists, under jax.jit", neighbours),
    Case("pipeline: constrained decoding, in a CUDA graph", decoding),
    Case("pipeline: the same, half the rows allow few tokens", lambda: decoding(0.5)),
]
