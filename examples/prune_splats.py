"""Prune Gaussian splats: 21 arrays under one mask, with one scan and one wait."""

import torch

import maskops

WIDTHS = [3, 3, 45, 1, 3, 4] * 3 + [1, 1, 1]  # parameters, Adam's two moments, and statistics
Arrays = list[torch.Tensor]


def inputs(device: str, splats: int = 3_000_000) -> tuple[Arrays, torch.Tensor]:
    arrays = [torch.randn(splats, width, device=device) for width in WIDTHS]
    return arrays, torch.rand(splats, device=device) < 0.9


def with_maskops(arrays: Arrays, keep: torch.Tensor) -> Arrays:
    return maskops.masked_select(arrays, keep, axis=0)


def plain(arrays: Arrays, keep: torch.Tensor) -> Arrays:
    return [array[keep] for array in arrays]


def workaround(arrays: Arrays, keep: torch.Tensor) -> Arrays:
    rows = keep.nonzero()[:, 0]
    return [array[rows] for array in arrays]


if __name__ == "__main__":
    pruned = with_maskops(*inputs("cuda" if torch.cuda.is_available() else "cpu", 30_000))
    print(f"{len(pruned)} arrays of {len(pruned[0])} splats")
