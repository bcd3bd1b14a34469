"""Route each token to its two best experts, and combine their answers."""

import torch
from torch import Tensor
from torch.nn.functional import grouped_mm

import maskops

EXPERTS, CHOICES = 8, 2


def inputs(device: str, tokens: int = 4096, width: int = 1024) -> tuple[Tensor, ...]:
    """The tokens, the router's choices and their weights, and each expert's matrix."""
    scores = torch.randn(tokens, EXPERTS, device=device) + torch.arange(EXPERTS, device=device) / 4
    best, choices = scores.topk(CHOICES)
    matrices = torch.randn(EXPERTS, width, width, device=device) / width**0.5
    x = torch.randn(tokens, width, device=device)
    return x.bfloat16(), choices, best.softmax(1).bfloat16(), matrices.bfloat16()


def with_maskops(x: Tensor, choices: Tensor, weights: Tensor, matrices: Tensor) -> Tensor:
    groups = maskops.group_by(choices, EXPERTS, dtype="int32", mode="drop")
    routed = maskops.at(x)[groups.order // CHOICES].get(mode="drop")
    answers = grouped_mm(routed, matrices, offs=groups.offsets[1:])
    return _mix(maskops.at(answers)[groups.ranks].get(mode="drop"), weights)


def plain(x: Tensor, choices: Tensor, weights: Tensor, matrices: Tensor) -> Tensor:
    answers = x.new_empty(*choices.shape, x.shape[1])
    for expert, matrix in enumerate(matrices):
        token, choice = torch.where(choices == expert)
        answers[token, choice] = x[token] @ matrix
    return _mix(answers, weights)


def workaround(x: Tensor, choices: Tensor, weights: Tensor, matrices: Tensor) -> Tensor:
    experts, order = choices.flatten().to(torch.uint8).sort(stable=True)
    numbers = torch.arange(EXPERTS, device=x.device, dtype=torch.uint8)
    ends = torch.searchsorted(experts, numbers, right=True, out_int32=True)
    answers = grouped_mm(x.index_select(0, order // CHOICES), matrices, offs=ends)
    unsorted = torch.empty_like(answers).index_copy_(0, order, answers)
    return _mix(unsorted.view(len(x), CHOICES, -1), weights)


def _mix(answers: Tensor, weights: Tensor) -> Tensor:
    return torch.lerp(answers[:, 0], answers[:, 1], weights[:, 1:])  # the two weights sum to 1


if __name__ == "__main__":
    mixed = with_maskops(*inputs("cuda" if torch.cuda.is_available() else "cpu", 100, 64))
    print(f"the result has shape {tuple(mixed.shape)}")
