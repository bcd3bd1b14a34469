"""Rule out the tokens that a grammar forbids, straight from its bitmask.

The host never waits, so the step can be captured in a CUDA graph.
"""

import torch
from torch import Tensor

import maskops


def constrain(logits: Tensor, allowed: Tensor, ruled_out: Tensor) -> Tensor:
    """`ruled_out` is a 0-d -inf. The logits replace it wherever a bit of `allowed` is set."""
    mask = maskops.Mask.from_bits(allowed, logits.shape[1], copy=False)
    return maskops.masked_fill(ruled_out, mask, logits)


if __name__ == "__main__":
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        words = torch.randint(-(2**31), 2**31, (4, 32), dtype=torch.int32)
        logits = constrain(torch.randn(4, 1000), words, torch.tensor(-torch.inf))
    print(f"{int(logits.isfinite().sum())} of {logits.numel()} tokens are allowed")
