"""Write results as Markdown."""

import statistics
from collections.abc import Sequence

from benchmarks.records import Result, Run

_LEAST_FLOOR_US = 10  # a smaller floor says nothing, since the host's time decides
_CLEAR_LOSS = 1.25


def _markdown(rows: list[dict[str, str]]) -> str:
    """A table of the columns that have any text."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    headings = [heading for heading in headings if any(row.get(heading) for row in rows)]
    lines = [
        headings,
        ["---", *["--:"] * (len(headings) - 1)],
        *([row.get(heading, "") for heading in headings] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _row(result: Result) -> dict[str, str]:
    peers, floor, scratch = result.peers_us, result.floor_us or 0, result.scratch_bytes
    fastest = min(peers, key=peers.get, default=None)
    return {
        "Case": result.case,
        "maskops, µs": " / ".join(f"{time:.0f}" for time in result.maskops_us.values()),
        "Fastest peer, µs": f"{peers[fastest]:.0f} {fastest}" if fastest else "",
        "Speed-up": f"{result.speedup:.2f}" if fastest else "",
        "Over floor": f"{result.slowest_us / floor:.2f}" if floor >= _LEAST_FLOOR_US else "",
        "Scratch, MiB": "" if scratch is None else f"{scratch / 2**20:.1f}",
        **{heading: f"{figure:g}" for heading, figure in result.figures.items()},
    }


def table(results: Sequence[Result]) -> str:
    """One row for each result."""
    return _markdown([*map(_row, results)])


def summary(sets: dict[str, Sequence[Result]]) -> str:
    """One row for each set of results, with the spread of its speed-ups."""
    rows = []
    for name, results in sets.items():
        speedups = [result.speedup for result in results]
        losses = sum(1 / speedup > _CLEAR_LOSS for speedup in speedups)
        rows.append(
            {
                "Cases": name,
                "Count": str(len(speedups)),
                "Speed-up, geometric mean": f"{statistics.geometric_mean(speedups):.2f}",
                "Worst": f"{min(speedups):.2f}",
                "Best": f"{max(speedups):.1f}",
                f"Over {_CLEAR_LOSS} times slower": str(losses),
            }
        )
    return _markdown(rows)


def _provenance(run: Run) -> str:
    facts = [
        run.device,
        run.date,
        run.commit and f"commit {run.commit}",
        ", ".join(f"{name} {version}" for name, version in run.versions.items()),
        *(f"{name}: {value}" for name, value in run.conditions.items() if value not in (None, "")),
    ]
    return "; ".join(filter(None, facts)) + "."


def run_tables(run: Run) -> str:
    """Where a run was taken, its summary, a table for each group, and the peers that failed."""
    parts, groups = [_provenance(run)], run.groups()
    compared = {
        group or "all": results
        for group, results in groups.items()
        if all(result.peers_us for result in results)
    }
    if compared:
        parts.append(summary(compared))
    for group, results in groups.items():
        parts.append(f"### {group}\n\n{table(results)}" if group else table(results))
        parts += [
            f"The peer {peer} failed on {result.case}: `{' '.join(error.split())}`"
            for result in results
            for peer, error in result.failed_peers.items()
        ]
    return "\n\n".join(parts)
