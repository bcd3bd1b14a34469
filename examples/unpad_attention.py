"""Unpad Q, K and V for variable-length attention, and pad its answer back."""

from collections.abc import Callable

import torch
from torch import Tensor

import maskops


def unpadded(
    attend: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, valid: Tensor
) -> Tensor:
    """`attend` takes the valid tokens' q, k and v, and `cu_seqlens`. The mask is scanned once."""
    mask = maskops.Mask(valid)
    answer = attend(*maskops.masked_select((q, k, v), mask, axis=0), mask.offsets(dtype="int32"))
    return maskops.masked_scatter(0, mask, answer, axis=0, mode="drop")


def attend_in_turn(q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor) -> Tensor:
    """What a variable-length attention kernel computes, for one head."""
    sequences = zip(*(x.split(cu_seqlens.diff().tolist()) for x in (q, k, v)), strict=True)
    return torch.cat([torch.nn.functional.scaled_dot_product_attention(*own) for own in sequences])


if __name__ == "__main__":
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        valid = torch.arange(64) < torch.tensor([[64], [20], [41]])
        answer = unpadded(attend_in_turn, *torch.randn(3, 3, 64, 32), valid)
    print(f"{int(answer.any(-1).sum())} of {valid.numel()} tokens have an answer")
