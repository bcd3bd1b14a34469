"""Measure each labelled region of an image: its area, sum, maximum and centre."""

from typing import Any

import numpy as np

import maskops


@maskops.jit
def measure_regions(image: Any, labels: Any, count: int) -> dict[str, Any]:
    row, column = (np.arange(length, dtype="f8", like=image) for length in image.shape)
    row, column = np.broadcast_to(row[:, None], image.shape), np.broadcast_to(column, image.shape)
    pixels = {"area": image, "sum": image, "max": image, "row": row, "column": column}
    ops = {"area": "count", "sum": "sum", "max": "max", "row": "mean", "column": "mean"}
    return maskops.segment_reduce(pixels, ops, ids=labels, num_segments=count, fill_value=0)


if __name__ == "__main__":
    image = np.random.default_rng(0).random((200, 300), "f")  # or CuPy's, for a GPU
    regions = measure_regions(image, (image * image * 10).astype("i4"), 10)
    print(f"the largest region has {regions['area'].max()} pixels")
