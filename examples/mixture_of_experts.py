"""Route each token to its experts, and mix their answers. The host never waits."""

import torch
from torch import Tensor
from torch.nn.functional import grouped_mm

import maskops


def mix_experts(x: Tensor, choices: Tensor, weights: Tensor, matrices: Tensor) -> Tensor:
    """`choices` and `weights` have a row for each token. Each expert is one of the matrices."""
    routed, groups = route(x, choices, len(matrices))
    answers = grouped_mm(routed, matrices, offs=groups.offsets[1:])
    return mix(answers, groups.ranks, weights)


@maskops.jit
def route(x: Tensor, choices: Tensor, experts: int) -> tuple[Tensor, maskops.Groups]:
    groups = maskops.group_by(choices, experts, dtype="int32", mode="drop")
    return maskops.at(x)[groups.order // choices.shape[1]].get(mode="drop"), groups


@maskops.jit
def mix(answers: Tensor, ranks: Tensor, weights: Tensor) -> Tensor:
    return (maskops.at(answers)[ranks].get(mode="drop") * weights[:, :, None]).sum(1)


if __name__ == "__main__":
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        x, matrices = torch.randn(100, 64).bfloat16(), torch.randn(8, 64, 64).bfloat16()
        scores, choices = torch.randn(100, 8).topk(2)
    print(tuple(mix_experts(x, choices, scores.softmax(1).bfloat16(), matrices).shape))
