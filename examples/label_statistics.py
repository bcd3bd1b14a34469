"""Measure each labelled region of an image: its area, sum, maximum and centre."""

from typing import Any

import maskops

try:
    import cupy as xp
except ImportError:
    import numpy as xp

REGION = 32  # about this many pixels across
OPS = {"area": "count", "sum": "sum", "max": "max", "row": "mean", "column": "mean"}


def inputs(height: int = 1024, width: int = 1024) -> tuple[Any, Any, int]:
    """The regions are the cells of a warped grid."""
    row, column = xp.indices((height, width), "i4")
    down, across = row + 8 * xp.sin(column / 20) + 8, column + 8 * xp.sin(row / 20) + 8
    labels = (down // REGION * (width // REGION + 2) + across // REGION).astype("i4")
    return xp.random.default_rng(0).random((height, width), "f"), labels, int(labels.max()) + 1


def with_maskops(image: Any, labels: Any, count: int) -> dict[str, Any]:
    row, column = _coordinates(image)
    columns = {"area": image, "sum": image, "max": image, "row": row, "column": column}
    return maskops.segment_reduce(columns, OPS, ids=labels, num_segments=count, fill_value=0)


def plain(image: Any, labels: Any, count: int) -> dict[str, Any]:
    labels, highest = labels.ravel(), xp.zeros(count, "f")
    area = xp.bincount(labels, minlength=count)
    total, row, column = (
        xp.bincount(labels, weights.ravel(), count) for weights in (image, *_coordinates(image))
    )
    xp.maximum.at(highest, labels, image.ravel())
    return _statistics(area, total, highest, row, column)


def workaround(image: Any, labels: Any, count: int) -> dict[str, Any]:
    """CuPy's `bincount` waits twice to check its input, and `add.at` does not."""
    sums = [xp.zeros(count, dtype) for dtype in "ifdd"]
    for totals, terms in zip(sums, (1, image, *_coordinates(image)), strict=True):
        xp.add.at(totals, labels, terms)
    xp.maximum.at(highest := xp.zeros(count, "f"), labels, image)
    return _statistics(*sums[:2], highest, *sums[2:])


def _coordinates(image: Any) -> list[Any]:
    row, column = xp.arange(len(image), dtype="d")[:, None], xp.arange(image.shape[1], dtype="d")
    return [xp.broadcast_to(axis, image.shape) for axis in (row, column)]


def _statistics(area: Any, total: Any, highest: Any, row: Any, column: Any) -> dict[str, Any]:
    pixels = xp.maximum(area, 1)
    return dict(zip(OPS, (area, total, highest, row / pixels, column / pixels), strict=True))


if __name__ == "__main__":
    regions = with_maskops(*inputs(200, 300))
    print(f"the largest of {len(regions['area'])} regions has {regions['area'].max()} pixels")
