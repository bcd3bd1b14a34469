"""Keep some of a graph's nodes and the edges between them, and number the nodes afresh."""

import torch
from torch import Tensor

import maskops


def inputs(device: str, nodes: int = 2_000_000, edges: int = 50_000_000) -> tuple[Tensor, ...]:
    ends = torch.randint(0, nodes, (2, edges), device=device)
    return ends, torch.randn(edges, 8, device=device), torch.rand(nodes, device=device) < 0.7


def with_maskops(ends: Tensor, attributes: Tensor, keep_node: Tensor) -> tuple[Tensor, Tensor]:
    end_is_kept = maskops.at(keep_node)[ends].get()
    keep_edge = maskops.Mask(end_is_kept[0] & end_is_kept[1])
    ends = maskops.masked_select(ends, keep_edge, axis=1)
    attributes = maskops.masked_select(attributes, keep_edge, axis=0)
    return maskops.at(maskops.Mask(keep_node).ranks())[ends].get(), attributes


def plain(ends: Tensor, attributes: Tensor, keep_node: Tensor) -> tuple[Tensor, Tensor]:
    keep_edge = keep_node[ends[0]] & keep_node[ends[1]]
    return (keep_node.cumsum(0) - 1)[ends[:, keep_edge]], attributes[keep_edge]


def workaround(ends: Tensor, attributes: Tensor, keep_node: Tensor) -> tuple[Tensor, Tensor]:
    kept = (keep_node[ends[0]] & keep_node[ends[1]]).nonzero()[:, 0]
    return (keep_node.cumsum(0) - 1)[ends[:, kept]], attributes[kept]


if __name__ == "__main__":
    ends, _ = with_maskops(*inputs("cuda" if torch.cuda.is_available() else "cpu", 200, 5000))
    print(f"{ends.shape[1]} edges remain, between nodes 0 to {int(ends.max())}")
