"""The message passing of three graph networks. No array has a row of features for each edge."""

import torch
from torch import Tensor

import maskops


def mean_of_neighbours(x: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """GraphSAGE."""
    return maskops.segment_reduce(
        x, "mean", indices=source, ids=target, num_segments=len(x), fill_value=0
    )


@maskops.jit
def convolution(x: Tensor, source: Tensor, target: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """A graph convolution, with a weight for each edge."""
    edges = {"indices": source, "ids": target, "num_segments": x.shape[0]}
    return maskops.segment_reduce(x, "sum", weights=weights, **edges) + bias


@maskops.jit
def attention(x: Tensor, source: Tensor, target: Tensor, key: Tensor, query: Tensor) -> Tensor:
    """Graph attention, for x of shape (nodes, heads, width): a softmax over each node's edges."""
    by_target = {"ids": target, "num_segments": x.shape[0]}
    score = (x * key).sum(-1)[source] + (x * query).sum(-1)[target]
    score = torch.where(score > 0, score, 0.2 * score)
    share = torch.exp(score - maskops.segment_reduce(score, "max", **by_target)[target])
    share = share / maskops.segment_reduce(share, "sum", **by_target)[target]
    return maskops.segment_reduce(x, "sum", indices=source, weights=share, **by_target)


if __name__ == "__main__":
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        x, ends = torch.randn(100, 4, 8), torch.randint(0, 100, (2, 2000))
        print(tuple(mean_of_neighbours(x, *ends).shape))
        print(tuple(convolution(x, *ends, torch.rand(2000), torch.zeros(8)).shape))
        print(tuple(attention(x, *ends, *torch.randn(2, 4, 8)).shape))
