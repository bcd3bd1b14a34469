"""Neural networks on torch tensors, from the examples, each beside the code that it replaces."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import grouped_mm

from benchmarks.pipeline_cases.pipeline import shortened
from examples import graph_networks, mixture_of_experts

LAYERS, WIDTH, HEADS = 3, 128, 4
EXPERTS, CHOICES = 8, 2


class Network(NamedTuple):
    """Each function takes the inputs of any of the steps, and gives one tensor."""

    inputs: Callable[[int], Sequence[Tensor]]  # of a numbered step
    ours: Callable[..., Tensor]
    eager: Callable[..., Tensor]


# Graph networks. torch-geometric's layers hold the parameters for both sides.


def _graphs(device: str, nodes: int) -> Callable[[int], Sequence[Tensor]]:
    """Edges are in no order, and a few nodes have many. Self-loops and weights are given."""
    edges = int(nodes * 13.6)
    x, ends = torch.randn(nodes, WIDTH, device=device), torch.rand(2, edges, device=device)
    ends[1] **= 2

    def graph(step: int) -> Sequence[Tensor]:
        own = shortened(nodes, step)
        drawn = (ends[:, : int(own * 13.6) - own] * own).long()
        index = torch.cat([drawn, torch.arange(own, device=device).expand(2, own)], 1)
        scale = index[1].bincount().float().rsqrt()
        return x[:own], index, scale[index[0]] * scale[index[1]]

    return graph


def _layers(
    apply: Callable[..., Tensor], layers: Sequence[Any], x: Tensor, *edges: Tensor
) -> Tensor:
    for layer in layers:
        x = apply(layer, x, *edges).relu()
    return x


def _sage(layer: Any, x: Tensor, index: Tensor, _: Tensor) -> Tensor:
    return layer.lin_l(graph_networks.mean_of_neighbours(x, *index)) + layer.lin_r(x)


def _convolution(layer: Any, x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    return graph_networks.convolution(layer.lin(x), *index, weights, layer.bias)


def _attention(layer: Any, x: Tensor, index: Tensor, _: Tensor) -> Tensor:
    x = layer.lin(x).view(len(x), HEADS, -1)
    return graph_networks.attention(x, *index, layer.att_src, layer.att_dst).flatten(1) + layer.bias


def graph_network(kind: str, device: str, nodes: int) -> Network:
    from torch_geometric import nn

    make, ours = {
        "sage": (partial(nn.SAGEConv, WIDTH, WIDTH), _sage),
        "convolution": (partial(nn.GCNConv, WIDTH, WIDTH, normalize=False), _convolution),
        "attention": (
            partial(nn.GATConv, WIDTH, WIDTH // HEADS, HEADS, add_self_loops=False),
            _attention,
        ),
    }[kind]
    layers = [make().to(device).requires_grad_(False) for _ in range(LAYERS)]

    def call(layer: Any, x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        return layer(x, index, weights) if kind == "convolution" else layer(x, index)

    def eager(*inputs: Tensor) -> Tensor:
        return _layers(call, layers, *inputs)

    return Network(_graphs(device, nodes), partial(_layers, ours, layers), eager)


# A mixture of experts


def _sorted_experts(x: Tensor, choices: Tensor, weights: Tensor, matrices: Tensor) -> Tensor:
    experts, order = choices.flatten().to(torch.uint8).sort(stable=True)
    numbers = torch.arange(EXPERTS, device=x.device, dtype=torch.uint8)
    ends = torch.searchsorted(experts, numbers, right=True, out_int32=True)
    answers = grouped_mm(x.index_select(0, order // CHOICES), matrices, offs=ends)
    answers = torch.empty_like(answers).index_copy_(0, order, answers).view(len(x), CHOICES, -1)
    return torch.lerp(answers[:, 0], answers[:, 1], weights[:, 1:])  # the two weights sum to 1


def experts(device: str, tokens: int, width: int = 1024) -> Network:
    scores = torch.randn(tokens, EXPERTS, device=device) + torch.arange(EXPERTS, device=device) / 4
    best, choices = scores.topk(CHOICES)
    matrices = (torch.randn(EXPERTS, width, width, device=device) / width**0.5).bfloat16()
    x, weights = torch.randn(tokens, width, device=device).bfloat16(), best.softmax(1).bfloat16()

    def batch(step: int) -> Sequence[Tensor]:
        own = shortened(tokens, step)
        return x[:own], choices[:own], weights[:own], matrices

    return Network(batch, mixture_of_experts.mix_experts, _sorted_experts)


# Each takes a device and a size.
NETWORKS = {
    "GraphSAGE": (partial(graph_network, "sage"), 169_343),
    "Graph convolution": (partial(graph_network, "convolution"), 169_343),
    "Graph attention": (partial(graph_network, "attention"), 169_343),
    "Mixture of experts": (experts, 4096),
}
