"""Steps of particle codes, whose number of particles changes."""

from typing import Any

import maskops
from benchmarks.pipeline_cases.pipeline import Arrays, Pipeline, cast, kernel, spread_sums, uniform
from examples import particles as example

# Particles


def _particles(xp: Any, n: int) -> Arrays:
    return [uniform(xp, n, seed) * scale for seed, scale in enumerate((1, 1, 0.01, 0.01, 20, 1))]


def _moved(x: Any, y: Any, vx: Any, vy: Any, life: Any, charge: Any) -> tuple[Arrays, Any]:
    x, y, life = x + vx, y + vy, life - 1
    return (x, y, vx, vy, life, charge), (life > 0) & (x >= 0) & (x < 1) & (y >= 0) & (y < 1)


def _cells(xp: Any, x: Any, y: Any) -> Any:
    return cast(xp, x * 256, "int32") * 256 + cast(xp, y * 256, "int32")


def particles(xp: Any, *columns: Any) -> Arrays:
    """Move and cull them, and deposit their charge on a grid of 256 x 256."""
    kept = maskops.masked_select(*_moved(*columns))
    cells = _cells(xp, *kept[:2])
    return *kept, maskops.segment_reduce(kept[5], "sum", ids=cells, num_segments=65536)


def _plain_particles(xp: Any, *columns: Any) -> Arrays:
    moved, alive = _moved(*columns)
    rows, grid = xp.flatnonzero(alive), xp.zeros(65536, "f4")
    kept = [column.take(rows) for column in moved]
    xp.add.at(grid, _cells(xp, *kept[:2]), kept[5])
    return *kept, grid


def _expert_particles(xp: Any, *columns: Any) -> Arrays:
    body = """x = px + vx; y = py + vy; left = life - 1;
        alive = left > 0 && x >= 0 && x < 1 && y >= 0 && y < 1;
        cell = int(x * 256) * 256 + int(y * 256)"""
    outputs = "T x, T y, T left, bool alive, int32 cell"
    move = kernel(xp, "T px, T py, T vx, T vy, T life", outputs, body)
    x, y, life, alive, cells = move(*columns[:5])
    rows, grid = xp.flatnonzero(alive), xp.zeros(65536, "f4")
    kept = [column.take(rows) for column in (x, y, *columns[2:4], life, columns[5])]
    xp.add.at(grid, cells.take(rows), kept[5])
    return *kept, grid


def _torch_particles(torch: Any, *columns: Any) -> Arrays:
    moved, alive = _moved(*columns)
    rows = alive.nonzero()[:, 0]
    kept = [column[rows] for column in moved]
    return *kept, kept[5].new_zeros(65536).index_add_(0, _cells(torch, *kept[:2]), kept[5])


# Splitting


def _swarm(xp: Any, n: int) -> Arrays:
    position, velocity = xp.random.default_rng(0).standard_normal((2, n, 2), "f4")
    return example.SIDE / 8 * position, velocity, uniform(xp, n, 1), uniform(xp, n, 2)


def splitting(_: Any, *columns: Any) -> Arrays:
    """Cull the old, copy the heavy, and deposit their mass on a periodic grid."""
    new, grid = example.step(example.Particles(*columns))
    return *new, grid


def _plain_splitting(xp: Any, *columns: Any) -> Arrays:
    *_, mass, age = columns
    copies = (age < example.LIFETIME).view("i1") << (mass > example.HEAVY)
    rows = xp.arange(len(age)).repeat(copies)
    new = [column.take(rows, axis=0) for column in columns]
    cells, grid = new[0].astype("i4") % 512, xp.zeros((512, 512), "f4")
    xp.add.at(grid, (cells[:, 0], cells[:, 1]), new[2])
    return *new, grid


def _expert_splitting(xp: Any, *columns: Any) -> Arrays:
    body = "copies = age < 0.9f ? 1 + (mass > 0.9f) : 0"
    copies = kernel(xp, "float32 mass, float32 age", "int32 copies", body)(*columns[2:])
    ends = copies.cumsum(dtype="i4")
    count, grid = int(ends[-1]), xp.zeros((512, 512), "f4")
    new = [xp.empty((count, *column.shape[1:]), "f4") for column in columns]
    body = """for (int k = end - copies; k < end; k++) {
        for (int j = 0; j < 2; j++) { p2[2 * k + j] = p[2 * i + j]; v2[2 * k + j] = v[2 * i + j]; }
        mass2[k] = mass; age2[k] = age;
    }
    int cell = (int(p[2 * i]) & 511) * 512 + (int(p[2 * i + 1]) & 511);
    if (copies) atomicAdd(&grid[cell], copies * mass)"""
    inputs = "raw T p, raw T v, T mass, T age, int32 copies, int32 end"
    outputs = "raw T p2, raw T v2, raw T mass2, raw T age2, raw T grid"
    kernel(xp, inputs, outputs, body)(*columns, copies, ends, *new, grid)
    return *new, grid


# Transport

CELLS = 64


def _neutrons(xp: Any, n: int) -> Arrays:
    """Their state, and three random numbers for each; then each cell's free path and albedo."""
    x, direction, weight, flight, luck, turn = (uniform(xp, n, seed, "f8") for seed in range(6))
    slab = uniform(xp, CELLS, 6, "f8") / 8, uniform(xp, CELLS, 7, "f8")
    return x, 2 * direction - 1, weight, flight, luck, turn, *slab


def _fly(xp: Any, *columns: Any) -> Arrays:
    x, direction, _, flight, _, _, free_path, _ = columns
    x = x - direction * xp.log1p(-flight) * free_path[cast(xp, x * CELLS, "int32")]
    return x, (x >= 0) & (x < 1)


def _roulette(xp: Any, x: Any, weight: Any, luck: Any, turn: Any) -> tuple[Arrays, Any]:
    is_light = weight < 0.1
    return (x, 2 * turn - 1, xp.where(is_light, 2 * weight, weight)), ~is_light | (luck < 0.5)


def transport(xp: Any, *columns: Any) -> Arrays:
    """Monte Carlo in a slab: fly, tally what leaks and what is absorbed, and play roulette."""
    (_, _, weight, _, luck, turn, _, albedo), (x, inside) = columns, _fly(xp, *columns)
    leaked = weight[~inside].sum()
    x, weight, luck, turn = maskops.masked_select((x, weight, luck, turn), inside)
    cell = cast(xp, x * CELLS, "int32")
    left = weight * albedo[cell]
    absorbed = maskops.segment_reduce(weight - left, "sum", ids=cell, num_segments=CELLS)
    return *maskops.masked_select(*_roulette(xp, x, left, luck, turn)), absorbed, leaked


def _plain_transport(xp: Any, *columns: Any) -> Arrays:
    (_, _, weight, _, luck, turn, _, albedo), (x, inside) = columns, _fly(xp, *columns)
    leaked, (rows,) = xp.where(inside, 0, weight).sum(), xp.where(inside)
    x, weight, luck, turn = (column[rows] for column in (x, weight, luck, turn))
    cell = cast(xp, x * CELLS, "int32")
    left = weight * albedo[cell]
    state, survives = _roulette(xp, x, left, luck, turn)
    (rows,) = xp.where(survives)
    return *(column[rows] for column in state), xp.bincount(cell, weight - left, CELLS), leaked


def _expert_transport(xp: Any, *columns: Any) -> Arrays:
    body = """x2 = x - direction * log1p(-flight) * free_path[int(x * 64)];
        bool inside = x2 >= 0 && x2 < 1;
        int cell = inside ? int(x2 * 64) : 64;
        double left = inside ? weight * albedo[cell] : 0.0;
        atomicAdd(&tally[cell * 512 + (i & 511)], weight - left);
        weight2 = left < 0.1 ? 2 * left : left;
        survives = inside && (left >= 0.1 || luck < 0.5)"""
    inputs = "T x, T direction, T weight, T flight, T luck, raw T free_path, raw T albedo"
    collide = kernel(xp, inputs, "T x2, T weight2, bool survives, raw T tally", body)
    body = "x2 = x[row]; direction = 2 * turn[row] - 1; weight2 = weight[row]"
    inputs = "int64 row, raw T x, raw T turn, raw T weight"
    take = kernel(xp, inputs, "T x2, T direction, T weight2", body)
    x, weight, survives = (xp.empty(len(columns[0]), dtype) for dtype in "dd?")
    collide(*columns[:5], *columns[6:], x, weight, survives, tally := xp.zeros((CELLS + 1, 512)))
    totals = tally.sum(1)
    return *take(xp.flatnonzero(survives), x, columns[5], weight), totals[:CELLS], totals[CELLS]


def _compiled_transport(torch: Any, *columns: Any) -> Arrays:
    (_, _, weight, _, luck, turn, _, albedo), (x, inside) = columns, _fly(torch, *columns)
    cell = torch.where(inside, (x * CELLS).int(), CELLS)
    left = torch.where(inside, weight * albedo[cell % CELLS], 0)
    totals = spread_sums(torch, weight - left, cell, CELLS + 1, 512)
    state, survives = _roulette(torch, x, left, luck, turn)
    rows = (inside & survives).nonzero()[:, 0]
    return *(column[rows] for column in state), totals[:CELLS], totals[CELLS]


# fmt: off
PIPELINES = [
    Pipeline("Particles", (100_000, 32_000_000), _particles, particles, _plain_particles,
             _expert_particles, _torch_particles),
    Pipeline("Splitting", (100_000, 4_000_000), _swarm, splitting, _plain_splitting,
             _expert_splitting),
    Pipeline("Transport", (100_000, 16_000_000), _neutrons, transport, _plain_transport,
             _expert_transport, _plain_transport, _compiled_transport),
]
# fmt: on
