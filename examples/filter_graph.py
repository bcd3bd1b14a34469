"""Keep some of a graph's nodes and the edges between them, and number the nodes afresh."""

import torch
from torch import Tensor

import maskops


@maskops.jit
def subgraph(ends: Tensor, attributes: Tensor, keep_node: Tensor) -> tuple[Tensor, Tensor]:
    keep_edge = keep_node[ends[0]] & keep_node[ends[1]]
    return maskops.Mask(keep_node).ranks()[ends[:, keep_edge]], attributes[keep_edge]


if __name__ == "__main__":
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        graph = torch.randint(0, 200, (2, 5000)), torch.randn(5000, 8)
        ends, _ = subgraph(*graph, torch.rand(200) < 0.7)
    print(f"{ends.shape[1]} edges remain, between nodes 0 to {int(ends.max())}")
