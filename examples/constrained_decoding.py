"""Rule out the tokens that a grammar forbids, straight from its bitmask.

Nothing waits for the host, so the step can be captured in a CUDA graph.
"""

import math

import torch
from torch import Tensor

import maskops


def inputs(device: str, batch: int = 256, vocabulary: int = 152_064) -> tuple[Tensor, ...]:
    words = (batch, math.ceil(vocabulary / 32))
    allowed = torch.randint(-(2**31), 2**31, words, device=device, dtype=torch.int32)
    ruled_out = torch.tensor(-math.inf, device=device)
    return torch.randn(batch, vocabulary, device=device), allowed, ruled_out


def with_maskops(logits: Tensor, allowed: Tensor, ruled_out: Tensor) -> Tensor:
    """Filling a scalar with the allowed logits saves inverting the bits."""
    mask = maskops.Mask.from_bits(allowed, logits.shape[1], copy=False)
    return maskops.masked_fill(ruled_out, mask, logits)


def plain(logits: Tensor, allowed: Tensor, ruled_out: Tensor) -> Tensor:
    bits = allowed[:, :, None] >> torch.arange(32, device=allowed.device, dtype=torch.int32) & 1
    return torch.where(bits.flatten(1)[:, : logits.shape[1]] == 0, ruled_out, logits)


if __name__ == "__main__":
    logits = with_maskops(*inputs("cuda" if torch.cuda.is_available() else "cpu", 4, 1000))
    print(f"{int(logits.isfinite().sum())} of {logits.numel()} tokens are allowed")
