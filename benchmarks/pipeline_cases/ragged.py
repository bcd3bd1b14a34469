"""Runs and lists of uneven length."""

from typing import Any

import maskops
from benchmarks.pipeline_cases.pipeline import (
    Arrays,
    Pipeline,
    cast,
    integers,
    kernel,
    offsets_of,
    prefix,
    uniform,
)

# Run lengths


def _signal(xp: Any, n: int) -> Arrays:
    return ((uniform(xp, n, 0) < 0.1).cumsum(dtype="i4") % 1000,)


def _is_first(xp: Any, x: Any) -> Any:
    return xp.concatenate([xp.ones_like(x[:1], dtype=bool), x[1:] != x[:-1]])


def _lengths(xp: Any, starts: Any, end: int) -> Any:
    return xp.concatenate([starts[1:], xp.full_like(starts[:1], end)]) - starts


def run_lengths(xp: Any, x: Any) -> Arrays:
    """Give the value and the length of each run, of ten items on average."""
    is_first = _is_first(xp, x)
    (starts,) = maskops.nonzero(is_first, as_tuple=True)
    return x[is_first], _lengths(xp, starts, x.shape[0])


def _plain_runs(xp: Any, x: Any) -> Arrays:
    (starts,) = xp.where(_is_first(xp, x))
    return x[starts], _lengths(xp, starts, x.shape[0])


def _expert_runs(xp: Any, x: Any) -> Arrays:
    compare = kernel(xp, "raw T x", "bool is_first", "is_first = i == 0 || x[i] != x[i - 1]")
    body = """value = x[starts[i]];
        length = (i + 1 < starts.size() ? starts[i + 1] : x.size()) - starts[i]"""
    measure = kernel(xp, "raw T x, raw int64 starts", "T value, int64 length", body)
    starts = xp.flatnonzero(compare(x, size=len(x)))
    return measure(x, starts, size=len(starts))


def _eager_runs(torch: Any, x: Any) -> Arrays:
    return torch.unique_consecutive(x, return_counts=True)


# Events

BINS = 100


def _collisions(xp: Any, events: int) -> Arrays:
    """Each event's missing energy, and its tracks: their offsets, momenta and angles."""
    offsets = offsets_of(xp, integers(xp, events, 0, 17))
    tracks = int(offsets[-1])
    return uniform(xp, events, 1), offsets, uniform(xp, tracks, 2), 6 * uniform(xp, tracks, 3) - 3


def _fewer_events(inputs: Arrays, step: int) -> Arrays:
    (missing,), (offsets, *tracks) = prefix(inputs[:1], step), inputs[1:]
    end = int(offsets[len(missing)])
    return missing, offsets[: len(missing) + 1], *(column[:end] for column in tracks)


def _is_good(momentum: Any, angle: Any) -> Any:
    return (momentum > 0.25) & (abs(angle) < 2.5)


def _cut(xp: Any, missing: Any, count: Any, total: Any, leading: Any) -> Arrays:
    keep = (count >= 2) & (leading > 0.75) & (missing > 0.5)
    return total[keep], cast(xp, leading[keep] * BINS, "int32")


def events(xp: Any, missing: Any, offsets: Any, momentum: Any, angle: Any) -> Arrays:
    """Cut events by their good tracks. Give each one's total, and a histogram of its largest."""
    ops, good = ("count", "sum", "max"), _is_good(momentum, angle)
    totals, bins = _cut(
        xp, missing, *maskops.segment_reduce(momentum, ops, offsets=offsets, where=good)
    )
    return totals, maskops.segment_reduce(bins, "count", ids=bins, num_segments=BINS)


def _plain_events(xp: Any, missing: Any, offsets: Any, momentum: Any, angle: Any) -> Arrays:
    event = xp.arange(len(missing), dtype="i4").repeat(xp.diff(offsets))
    good, (count, total, leading) = _is_good(momentum, angle), xp.zeros((3, len(missing)), "f4")
    xp.add.at(count, event, good.astype("f4"))
    xp.add.at(total, event, momentum := momentum * good)
    xp.maximum.at(leading, event, momentum)
    totals, bins = _cut(xp, missing, count, total, leading)
    return totals, xp.bincount(bins, minlength=BINS)


def _expert_events(xp: Any, missing: Any, *tracks: Any) -> Arrays:
    body = """int count = 0; float sum = 0, leading = 0;
    if (missing > 0.5f)
        for (int k = offsets[i]; k < offsets[i + 1]; k++)
            if (momentum[k] > 0.25f && fabsf(angle[k]) < 2.5f) {
                count++; sum += momentum[k]; leading = fmaxf(leading, momentum[k]);
            }
    total = sum; keep = count >= 2 && leading > 0.75f;
    if (keep) atomicAdd(&bins[int(leading * 100) * 128 + (i & 127)], 1)"""
    inputs = "float32 missing, raw int32 offsets, raw float32 momentum, raw float32 angle"
    cut = kernel(xp, inputs, "float32 total, bool keep, raw int32 bins", body)
    totals, keep = xp.empty_like(missing), xp.empty(len(missing), bool)
    cut(missing, *tracks, totals, keep, bins := xp.zeros((BINS, 128), "i4"))
    return totals[keep], bins.sum(1)


def _torch_events(torch: Any, missing: Any, offsets: Any, momentum: Any, angle: Any) -> Arrays:
    event = torch.repeat_interleave(offsets.diff(), output_size=momentum.shape[0]).long()
    good, zeros = _is_good(momentum, angle).float(), torch.zeros_like(missing)
    momentum = momentum * good
    count, total = (zeros.index_add(0, event, terms) for terms in (good, momentum))
    leading = zeros.scatter_reduce(0, event, momentum, "amax")
    totals, bins = _cut(torch, missing, count, total, leading)
    return totals, torch.histc(bins.float(), BINS, 0, BINS)


# fmt: off
PIPELINES = [
    Pipeline("Run lengths", (200_000, 64_000_000), _signal, run_lengths, _plain_runs, _expert_runs,
             _eager_runs, _plain_runs),
    Pipeline("Events", (25_000, 4_000_000), _collisions, events, _plain_events, _expert_events,
             _torch_events, vary=_fewer_events),
]
# fmt: on
