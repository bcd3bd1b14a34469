"""Statistics of images and of point clouds."""

from typing import Any

import numpy as np

import maskops
from benchmarks.pipeline_cases.pipeline import Arrays, Pipeline, cast, kernel, spread_sums, uniform
from examples.label_statistics import measure_regions

# Clipping


def _sky(xp: Any, side: int) -> Arrays:
    line, shape = xp.arange(side, dtype="f4") - side / 2, (side, side)
    ring = xp.hypot(line[:, None], line).astype("i4")
    stars = (uniform(xp, shape, 1) < 0.02) * uniform(xp, shape, 2) * 50
    sky = xp.random.default_rng(0).standard_normal(shape, "f4") + 3
    return sky + stars, ring, int(ring.max()) + 1


def _statistics(xp: Any, total: Any, squares: Any, count: Any) -> Arrays:
    count = cast(xp, xp.clip(count, 1, None), "float32")
    mean = total / count
    return mean, xp.sqrt(xp.clip(squares / count - mean * mean, 0, None)) + 1e-3


def clipping(xp: Any, image: Any, ring: Any, rings: int) -> Arrays:
    """Find the mean and spread in each ring of an image, in five rounds that drop outliers."""
    keep, terms, ops = None, (image, image * image, image), ("sum", "sum", "count")
    for _ in range(5):
        totals = maskops.segment_reduce(terms, ops, ids=ring, num_segments=rings, where=keep)
        mean, spread = _statistics(xp, *totals)
        keep = abs(image - mean[ring]) <= 3 * spread[ring]
    return mean, spread


def _plain_clipping(xp: Any, image: Any, ring: Any, rings: int) -> Arrays:
    values, ids = image.ravel(), ring.ravel()
    for remaining in range(4, -1, -1):
        totals = (xp.bincount(ids, terms, rings) for terms in (values, values * values, None))
        mean, spread = _statistics(xp, *totals)
        if remaining:
            keep = abs(image - mean[ring]) <= 3 * spread[ring]
            values, ids = image[keep], ring[keep]
    return mean, spread


def _expert_clipping(xp: Any, image: Any, ring: Any, rings: int) -> Arrays:
    body = """if (fabsf(x - mean[r]) <= 3 * spread[r]) {
        int first = (i & 31) * 3 * rings + r;
        atomicAdd(&o[first], x); atomicAdd(&o[first + rings], x * x);
        atomicAdd(&o[first + 2 * rings], 1.f);
    }"""
    inputs = "float32 x, int32 r, raw float32 mean, raw float32 spread, int32 rings"
    add = kernel(xp, inputs, "raw float32 o", body)
    body = """T n = c > 0 ? c : 1; mean = a / n;
        spread = sqrtf(fmaxf(b / n - mean * mean, 0.f)) + 1e-3f"""
    finish = kernel(xp, "T a, T b, T c", "T mean, T spread", body)
    mean, spread = xp.zeros(rings, "f4"), xp.full(rings, 1e30, "f4")
    for _ in range(5):
        add(image, ring, mean, spread, np.int32(rings), totals := xp.zeros((32, 3, rings), "f4"))
        mean, spread = finish(*totals.sum(0))
    return mean, spread


def _compiled_clipping(torch: Any, image: Any, ring: Any, rings: int) -> Arrays:
    x, ids = image.ravel(), ring.ravel()
    keep = torch.ones_like(x)
    for _ in range(5):
        terms = torch.stack([x * keep, x * x * keep, keep], 1)
        mean, spread = _statistics(torch, *spread_sums(torch, terms, ids, rings, 32).T)
        keep = (abs(x - mean[ids]) <= 3 * spread[ids]).float()
    return mean, spread


# Labels


def _regions(xp: Any, side: int) -> Arrays:
    """The regions are the cells of a warped grid, about 32 pixels across."""
    row, column = xp.indices((side, side), "i4")
    down, across = row + 8 * xp.sin(column / 20) + 8, column + 8 * xp.sin(row / 20) + 8
    labels = (down // 32 * (side // 32 + 2) + across // 32).astype("i4")
    return uniform(xp, (side, side), 0), labels, int(labels.max()) + 1


def label_statistics(_: Any, *inputs: Any) -> Arrays:
    """Find each labelled region's area, sum, maximum and centre."""
    return [*measure_regions(*inputs).values()]


def _plain_labels(xp: Any, image: Any, labels: Any, count: int) -> Arrays:
    ids, highest = labels.ravel(), xp.zeros(count, "f4")
    area = xp.bincount(ids, minlength=count)
    columns = image, *xp.indices(image.shape, "f8")
    total, *moments = (xp.bincount(ids, column.ravel(), count) for column in columns)
    xp.maximum.at(highest, ids, image.ravel())
    return area, total, highest, *(moment / xp.maximum(area, 1) for moment in moments)


def _expert_labels(xp: Any, image: Any, labels: Any, count: int) -> Arrays:
    """A thread goes down 32 pixels, and adds up each run of one label before its atomics."""
    body = """int column = i % width, top = i / width * 32, end = min(top + 32, height);
    for (int row = top; row < end;) {
        int first = row, label = labels[row * width + column];
        float total = 0, most = 0;
        for (; row < end && labels[row * width + column] == label; row++) {
            float x = image[row * width + column]; total += x; most = fmaxf(most, x);
        }
        double area = row - first;
        double terms[4] = {area, total, area * (first + row - 1) / 2, area * column};
        for (int k = 0; k < 4; k++) atomicAdd(&sums[k * count + label], terms[k]);
        atomicMax(&bits[label], __float_as_int(most));
    }"""
    inputs = "raw float32 image, raw int32 labels, int32 height, int32 width, int32 count"
    add = kernel(xp, inputs, "raw float64 sums, raw int32 bits", body)
    body = "area = a; total = t; row = r / fmax(a, 1.0); column = c / fmax(a, 1.0)"
    finish = kernel(xp, "T a, T t, T r, T c", "int64 area, float32 total, T row, T column", body)
    (height, width), sums, bits = image.shape, xp.zeros((4, count)), xp.zeros(count, "i4")
    sizes = map(np.int32, (height, width, count))
    add(image, labels, *sizes, sums, bits, size=(height + 31) // 32 * width)
    area, total, *centre = finish(*sums)
    return area, total, bits.view("f4"), *centre


# Voxels


def _sweep(xp: Any, n: int) -> Arrays:
    random = xp.random.default_rng(0)
    angle, reach = random.random(n, "f4") * 6.2832, 3 + 18 * random.standard_exponential(n, "f4")
    ground, above = 0.03 * random.standard_normal(n, "f4") - 1.7, random.random(n, "f4") * 6 - 3
    height = xp.where(random.random(n, "f4") < 0.7, ground, above)
    columns = reach * xp.cos(angle), reach * xp.sin(angle), height, random.random(n, "f4")
    return (xp.stack(columns, 1),)


def _is_inside(points: Any) -> Any:
    x, y, z = points[:, 0], points[:, 1], points[:, 2]
    return (x >= 0) & (x < 64) & (y >= -64) & (y < 63) & (z >= -3) & (z < 0.9)


def _keys(xp: Any, points: Any) -> Any:
    scaled = points[:, 0] * 16, (points[:, 1] + 64) * 16, (points[:, 2] + 3) * 8
    x, y, z = (cast(xp, coordinate, "int32") for coordinate in scaled)
    return (x * 2048 + y) * 32 + z


def voxels(xp: Any, points: Any) -> Arrays:
    """Crop a lidar sweep, and average the points in each of 2**26 cells that has any."""
    points = points[_is_inside(points)]
    cells, ids = maskops.unique_inverse(_keys(xp, points), num_keys=2**26)
    return cells, maskops.segment_reduce(points, "mean", ids=ids, num_segments=cells.shape[0])


def _plain_voxels(xp: Any, points: Any) -> Arrays:
    points = points[_is_inside(points)]
    cells, ids, counts = xp.unique(_keys(xp, points), return_inverse=True, return_counts=True)
    xp.add.at(totals := xp.zeros((len(cells), 4), "f4"), ids, points)
    return cells, totals / counts[:, None]


def _expert_voxels(xp: Any, points: Any) -> Arrays:
    body = """float x = p[4 * i], y = p[4 * i + 1], z = p[4 * i + 2];
        inside = x >= 0 && x < 64 && y >= -64 && y < 63 && z >= -3 && z < 0.9f;
        key = (int(x * 16) * 2048 + int((y + 64) * 16)) * 32 + int((z + 3) * 8)"""
    locate = kernel(xp, "raw float32 p", "bool inside, int32 key", body)
    body = """for (int j = 0; j < 4; j++) atomicAdd(&total[4 * cell + j], p[4 * row + j]);
        atomicAdd(&count[cell], 1.f)"""
    outputs = "raw float32 total, raw float32 count"
    add = kernel(xp, "int64 row, int64 cell, raw float32 p", outputs, body)
    inside, keys = locate(points, size=len(points))
    rows = xp.flatnonzero(inside)
    cells, ids = xp.unique(keys.take(rows), return_inverse=True)
    totals, counts = xp.zeros((len(cells), 4), "f4"), xp.zeros(len(cells), "f4")
    add(rows, ids, points, totals, counts)
    return cells, totals / counts[:, None]


def _torch_voxels(torch: Any, points: Any) -> Arrays:
    """Gather by item, since torch gives a whole block of threads to each row of 16 bytes."""
    items = _is_inside(points).nonzero() * 4 + torch.arange(4, device=points.device)
    points = points.ravel()[items]
    cells, ids, counts = torch.unique(_keys(torch, points), return_inverse=True, return_counts=True)
    totals = points.new_zeros((cells.shape[0], 4)).index_add_(0, ids, points)
    return cells, totals / counts[:, None]


# fmt: off
PIPELINES = [
    Pipeline("Clipping", (512, 4096), _sky, clipping, _plain_clipping, _expert_clipping,
             _plain_clipping, _compiled_clipping),
    Pipeline("Labels", (1024, 4096), _regions, label_statistics, _plain_labels, _expert_labels),
    Pipeline("Voxels", (120_000, 20_000_000), _sweep, voxels, _plain_voxels, _expert_voxels,
             _torch_voxels),
]
# fmt: on
