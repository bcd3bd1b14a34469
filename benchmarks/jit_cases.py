"""Pipelines for `jit`, each beside plain CuPy and an expert's hand-written kernels.

`xp` is CuPy or NumPy. The experts need CuPy.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import maskops

Arrays = Sequence[Any]


class Pipeline(NamedTuple):
    """`inputs` takes `xp` and a size. The peers take `xp` and then the inputs."""

    name: str
    sizes: tuple[int, ...]
    inputs: Callable[[Any, int], Arrays]
    ours: Callable[..., Arrays]  # to be jitted
    plain: Callable[..., Arrays]
    expert: Callable[..., Arrays] | None


@cache
def _kernel(xp: Any, inputs: str, outputs: str, body: str) -> Any:
    return xp.ElementwiseKernel(inputs, outputs, body)


def _uniform(xp: Any, shape: Any, seed: int, dtype: str = "f4") -> Any:
    return xp.random.default_rng(seed).random(shape, dtype)


def _whole(xp: Any, length: int, seed: int, end: int, dtype: str) -> Any:
    return xp.random.default_rng(seed).integers(0, end, length, "i4").astype(dtype)


def above(x: Any, threshold: float) -> Arrays:
    return (x[x > threshold],)


# In the manner of TPC-H's queries 6 and 1


def _line_items(xp: Any, n: int) -> Arrays:
    day, quantity = _whole(xp, n, 0, 2526, "i4"), _whole(xp, n, 3, 50, "f8") + 1
    discount, tax = _whole(xp, n, 4, 11, "f8") / 100, _whole(xp, n, 5, 9, "f8") / 100
    flag = xp.where(day < 1263, _whole(xp, n, 1, 2, "i1") * 2, 1).astype("i1")
    price = _uniform(xp, n, 2, "f8") * 1e5
    return day, quantity, price, discount, tax, flag, (day > 1280).astype("i1")


def revenue(day: Any, quantity: Any, price: Any, discount: Any) -> Arrays:
    """Keep 2% of the rows, and take one sum."""
    in_year = (day >= 730) & (day < 1095)
    keep = in_year & (discount >= 0.045) & (discount <= 0.075) & (quantity < 24)
    return ((price[keep] * discount[keep]).sum(),)


def _expert_revenue(xp: Any, day: Any, quantity: Any, price: Any, discount: Any) -> Arrays:
    body = "v = s >= 730 && s < 1095 && d >= 0.045 && d <= 0.075 && q < 24 ? p[i] * d : 0.0"
    terms = _kernel(xp, "int32 s, float64 q, float64 d, raw float64 p", "float64 v", body)
    return (terms(day, quantity, discount, price).sum(),)


def _columns(quantity: Any, price: Any, discount: Any, tax: Any) -> Arrays:
    net = price * (1 - discount)
    return quantity, price, net, net * (1 + tax), discount


def summary(day: Any, *rest: Any) -> Arrays:
    """Take six totals for each of six groups."""
    *measures, flag, status = rest
    columns, ops = (*_columns(*measures), day), ("sum",) * 5 + ("count",)
    ids = flag * 2 + status
    return maskops.segment_reduce(columns, ops, ids=ids, num_segments=6, where=day <= 2436)


def _plain_summary(xp: Any, day: Any, *rest: Any) -> Arrays:
    *measures, flag, status = rest
    keep = day <= 2436
    ids, *kept = (column[keep] for column in (flag * 2 + status, *measures))
    return [xp.bincount(ids, column, 6) for column in (*_columns(*kept), None)]


def _expert_summary(xp: Any, *columns: Any) -> Arrays:
    body = """if (s <= 2436) {
        double net = p * (1 - d), terms[6] = {q, p, net, net * (1 + t), d, 1.0};
        int first = (f * 2 + l) * 6 * 2048 + (i & 2047);
        for (int k = 0; k < 6; k++) atomicAdd(&o[first + k * 2048], terms[k]);
    }"""
    inputs = "int32 s, float64 q, float64 p, float64 d, float64 t, int8 f, int8 l"
    _kernel(xp, inputs, "raw float64 o", body)(*columns, totals := xp.zeros((6, 6, 2048)))
    return [*totals.sum(2).T]


# Particles


def _particles(xp: Any, n: int) -> Arrays:
    return [_uniform(xp, n, seed) * scale for seed, scale in enumerate((1, 1, 0.01, 0.01, 20, 1))]


def _moved(x: Any, y: Any, vx: Any, vy: Any, life: Any, charge: Any) -> tuple[Arrays, Any]:
    x, y, life = x + vx, y + vy, life - 1
    return (x, y, vx, vy, life, charge), (life > 0) & (x >= 0) & (x < 1) & (y >= 0) & (y < 1)


def _cells(x: Any, y: Any) -> Any:
    return (x * 256).astype("i4") * 256 + (y * 256).astype("i4")


def particles(*columns: Any) -> Arrays:
    """Move and cull them, and deposit their charge on a grid of 256 x 256."""
    kept = maskops.masked_select(*_moved(*columns))
    return *kept, maskops.segment_reduce(kept[5], "sum", ids=_cells(*kept[:2]), num_segments=65536)


def _plain_particles(xp: Any, *columns: Any) -> Arrays:
    moved, alive = _moved(*columns)
    rows, grid = xp.flatnonzero(alive), xp.zeros(65536, "f4")
    kept = [column.take(rows) for column in moved]
    xp.add.at(grid, _cells(*kept[:2]), kept[5])
    return *kept, grid


def _expert_particles(xp: Any, *columns: Any) -> Arrays:
    body = """x = px + vx; y = py + vy; left = life - 1;
        alive = left > 0 && x >= 0 && x < 1 && y >= 0 && y < 1;
        cell = int(x * 256) * 256 + int(y * 256)"""
    outputs = "T x, T y, T left, bool alive, int32 cell"
    move = _kernel(xp, "T px, T py, T vx, T vy, T life", outputs, body)
    x, y, life, alive, cells = move(*columns[:5])
    rows, grid = xp.flatnonzero(alive), xp.zeros(65536, "f4")
    kept = [column.take(rows) for column in (x, y, *columns[2:4], life, columns[5])]
    xp.add.at(grid, cells.take(rows), kept[5])
    return *kept, grid


# Sigma clipping


def _image(xp: Any, side: int) -> Arrays:
    line, shape = xp.arange(side, dtype="f4") - side / 2, (side, side)
    ring = xp.hypot(line[:, None], line).astype("i4")
    stars = (_uniform(xp, shape, 1) < 0.02) * _uniform(xp, shape, 2) * 50
    sky = xp.random.default_rng(0).standard_normal(shape, "f4") + 3
    return sky + stars, ring, int(ring.max()) + 1


def _statistics(total: Any, squares: Any, count: Any) -> Arrays:
    count = np.maximum(count, 1).astype("f4")
    mean = total / count
    return mean, np.sqrt(np.maximum(squares / count - mean * mean, 0)) + 1e-3


def clipping(image: Any, ring: Any, rings: int) -> Arrays:
    """Find the mean and spread in each ring of an image, in five rounds that drop outliers."""
    keep, terms, ops = None, (image, image * image, image), ("sum", "sum", "count")
    for _ in range(5):
        totals = maskops.segment_reduce(terms, ops, ids=ring, num_segments=rings, where=keep)
        mean, spread = _statistics(*totals)
        keep = abs(image - mean[ring]) <= 3 * spread[ring]
    return mean, spread


def _plain_clipping(xp: Any, image: Any, ring: Any, rings: int) -> Arrays:
    values, ids = image.ravel(), ring.ravel()
    for remaining in range(4, -1, -1):
        totals = (xp.bincount(ids, terms, rings) for terms in (values, values * values, None))
        mean, spread = _statistics(*totals)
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
    add = _kernel(xp, inputs, "raw float32 o", body)
    body = """T n = c > 0 ? c : 1; mean = a / n;
        spread = sqrtf(fmaxf(b / n - mean * mean, 0.f)) + 1e-3f"""
    finish = _kernel(xp, "T a, T b, T c", "T mean, T spread", body)
    mean, spread = xp.zeros(rings, "f4"), xp.full(rings, 1e30, "f4")
    for _ in range(5):
        add(image, ring, mean, spread, np.int32(rings), totals := xp.zeros((32, 3, rings), "f4"))
        mean, spread = finish(*totals.sum(0))
    return mean, spread


# Voxels


def _sweep(xp: Any, n: int) -> Arrays:
    random = xp.random.default_rng(0)
    angle, reach = random.random(n, "f4") * 6.2832, 3 + 18 * random.standard_exponential(n, "f4")
    ground, above = 0.03 * random.standard_normal(n, "f4") - 1.7, random.random(n, "f4") * 6 - 3
    height = xp.where(random.random(n, "f4") < 0.7, ground, above)
    columns = reach * xp.cos(angle), reach * xp.sin(angle), height, random.random(n, "f4")
    return (xp.stack(columns, 1),)


def _cropped(points: Any) -> Arrays:
    x, y, z = points[:, 0], points[:, 1], points[:, 2]
    points = points[(x >= 0) & (x < 64) & (y >= -64) & (y < 63) & (z >= -3) & (z < 0.9)]
    scaled = points[:, 0] * 16, (points[:, 1] + 64) * 16, (points[:, 2] + 3) * 8
    x, y, z = (coordinate.astype("i4") for coordinate in scaled)
    return points, (x * 2048 + y) * 32 + z


def voxels(points: Any) -> Arrays:
    """Crop a lidar sweep, and average the points in each of 2**26 cells that has any."""
    points, keys = _cropped(points)
    cells, ids = maskops.unique_inverse(keys, num_keys=2**26)
    return cells, maskops.segment_reduce(points, "mean", ids=ids, num_segments=cells.shape[0])


def _plain_voxels(xp: Any, points: Any) -> Arrays:
    points, keys = _cropped(points)
    cells, ids, counts = xp.unique(keys, return_inverse=True, return_counts=True)
    xp.add.at(totals := xp.zeros((len(cells), 4), "f4"), ids, points)
    return cells, totals / counts[:, None]


def _expert_voxels(xp: Any, points: Any) -> Arrays:
    body = """float x = p[4 * i], y = p[4 * i + 1], z = p[4 * i + 2];
        inside = x >= 0 && x < 64 && y >= -64 && y < 63 && z >= -3 && z < 0.9f;
        key = (int(x * 16) * 2048 + int((y + 64) * 16)) * 32 + int((z + 3) * 8)"""
    locate = _kernel(xp, "raw float32 p", "bool inside, int32 key", body)
    body = """for (int j = 0; j < 4; j++) atomicAdd(&total[4 * cell + j], p[4 * row + j]);
        atomicAdd(&count[cell], 1.f)"""
    outputs = "raw float32 total, raw float32 count"
    add = _kernel(xp, "int64 row, int64 cell, raw float32 p", outputs, body)
    inside, keys = locate(points, size=len(points))
    rows = xp.flatnonzero(inside)
    cells, ids = xp.unique(keys.take(rows), return_inverse=True)
    totals, counts = xp.zeros((len(cells), 4), "f4"), xp.zeros(len(cells), "f4")
    add(rows, ids, points, totals, counts)
    return cells, totals / counts[:, None]


# fmt: off
PIPELINES = [
    Pipeline("x[x > t]", (2**26,), lambda xp, n: (_uniform(xp, n, 0), 0.5), above,
             lambda _, *inputs: above(*inputs), None),
    Pipeline("Revenue", (200_000, 30_000_000), lambda xp, n: _line_items(xp, n)[:4], revenue,
             lambda _, *inputs: revenue(*inputs), _expert_revenue),
    Pipeline("Summary", (200_000, 30_000_000), _line_items, summary, _plain_summary,
             _expert_summary),
    Pipeline("Particles", (100_000, 32_000_000), _particles, particles, _plain_particles,
             _expert_particles),
    Pipeline("Clipping", (512, 4096), _image, clipping, _plain_clipping, _expert_clipping),
    Pipeline("Voxels", (120_000, 20_000_000), _sweep, voxels, _plain_voxels, _expert_voxels),
]
# fmt: on
