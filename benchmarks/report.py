"""Rewrite the docs' tables and plots from the saved results: `python -m benchmarks.report`.

Needs no GPU.
"""

import json
import re
import statistics
from pathlib import Path
from typing import Any

Results = list[dict[str, Any]]
_ROOT = Path(__file__).parents[1]
PAGE = _ROOT / "docs" / "performance.md"
_NAMED = ("small", "along", "tree", "groups", "cliffs", "pipeline", "sweep")
_BOUNDS = {"torch": 1.25, "NumPy": 1.3}
_COLUMNS = ("Case", "maskops", "Fastest peer", "Speed-up", "Target", "Over floor", "Scratch, MiB")


def table(results: Results) -> str:
    return _markdown(_COLUMNS, [*map(_row, results)])


def speed_table(results: Results) -> str:
    return _markdown(_COLUMNS[:5], [*map(_speed, results)])


def new_shapes_table(results: Results) -> str:
    targeted = [result for result in results if result["target"]] or results
    return (
        f"{sum(bool(result['met']) for result in targeted)} of {len(targeted)} meet their targets. "
        f"Their geometric mean is {_mean(targeted, 'speedup'):.2f} times the fastest peer's speed."
        f"\n\n{speed_table(results)}"
    )


def worst_table(results: Results, peer: str) -> str:
    """A summary of many calls beside one peer, and the worst of them."""
    ratios = [(result["maskops_us"] / result["peer_us"], result) for result in results]
    ratios.sort(key=lambda pair: -pair[0])
    over = sum(ratio > _BOUNDS[peer] for ratio, _ in ratios)
    mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
    rows = [
        (result["case"], f"{result['maskops_us']:.0f}", f"{result['peer_us']:.0f}", f"{ratio:.2f}")
        for ratio, result in ratios[:12]
    ]
    return (
        f"{len(ratios)} calls take {mean:.2f} times {peer}'s time in the geometric mean. "
        f"{over} take over {_BOUNDS[peer]} times, which is the target for each. The worst:\n\n"
        + _markdown(("Call", "maskops", peer, "Ratio"), rows)
    )


def page() -> str:
    """The page, with what stands between each pair of markers made afresh."""
    run, budgets = _saved("h100"), _saved("h100-budgets")
    groups = _groups(run["results"])
    large, sweep = groups["large"], groups["sweep"]
    behind = [result for result in sweep if not result["met"]]
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    parts = {
        "run": f"{run['card']}, copying {run['copy_gb_per_s']} GB/s; commit {run['commit']}; "
        f"{versions}. Missing peers: {', '.join(run['missing_peers']) or 'none'}.",
        "large": f"{sum(result['met'] for result in large)} of {len(large)} meet their targets. "
        f"The geometric mean is {_mean(large, 'speedup'):.2f} times the fastest peer's speed, and "
        f"{_mean(large, 'over_floor'):.2f} times the floor.\n\n{table(large)}",
        **{name: table(groups[name]) for name in ("other", *_NAMED) if name != "sweep"},
        "sweep": f"maskops is level or ahead in {len(sweep) - len(behind)} of {len(sweep)} cases. "
        f"It is behind in these:\n\n{table(behind)}",
        "shapes": new_shapes_table(_saved("h100-new-shapes")),
        "programs": speed_table(_saved("h100-programs")),
        "random": worst_table(_saved("h100-random")["results"], "torch"),
        "cpu": worst_table(_saved("cpu"), "NumPy"),
        "transformations": speed_table(_saved("h100-transformations")),
        "calls": _markdown(
            ("Arrays", "µs"), [(n, f"{t:.0f}") for n, t in budgets["call_us"].items()]
        ),
        "budgets": _budgets(budgets),
    }
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{parts[found[1]]}\n<!-- end -->",
        PAGE.read_text(),
        flags=re.S,
    )


def _saved(name: str) -> Any:
    return json.loads((_ROOT / "benchmarks" / "results" / f"{name}.json").read_text())


def _groups(results: Results) -> dict[str, Results]:
    groups: dict[str, Results] = {}
    for result in results:
        named = re.match("|".join(_NAMED), result["case"])
        group = named[0] if named else "other" if result["limit_us"] is None else "large"
        groups.setdefault(group, []).append(result)
    return groups


def _mean(results: Results, key: str) -> float:
    return statistics.geometric_mean(result[key] for result in results)


def _budgets(budgets: dict[str, Any]) -> str:
    def column(name: str, key: str) -> dict[str, float]:
        return {case: figures[key] for case, figures in budgets[name].items()}

    costs = [
        ("`import maskops`, seconds", 0.3, {"import": budgets["import_s"]}),
        ("First call with an empty kernel cache, seconds", 3, column("first_calls", "seconds")),
        ("Kernels that 1,100 more lengths compile", 10, column("first_calls", "further kernels")),
        ("Time, 160M items over 16M", 11, column("growth", "time")),
        ("Scratch, 160M items over 16M", 11, column("growth", "scratch")),
    ]
    rows = []
    for name, budget, figures in costs:
        over = " and ".join(case for case, n in figures.items() if n > budget)
        missed = over and f" **missed by {over}**"
        measured = " to ".join(map(str, sorted({min(figures.values()), max(figures.values())})))
        rows.append((name, measured, f"{budget}{missed}"))
    return _markdown(("Cost", "Measured", "Budget"), rows)


def _markdown(columns: tuple[str, ...], rows: list[Any]) -> str:
    lines = [columns, ("---", *["--:"] * (len(columns) - 1)), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _speed(result: dict[str, Any]) -> tuple[str, ...]:
    ours, peers = result["maskops_us"], result["peers_us"]
    fastest = min(peers, key=peers.get, default=None)
    verdict = {None: "", True: f"{result['target']}", False: f"{result['target']} **missed**"}
    return (
        result["case"],
        " / ".join(f"{time:.0f}" for time in ours.values()),
        f"{peers[fastest]:.0f} {fastest}" if fastest else "",
        f"{result['speedup']:.{3 if result['met'] is False else 2}f}" if fastest else "",
        verdict[result["met"]],
    )


def _row(result: dict[str, Any]) -> tuple[str, ...]:
    return (
        *_speed(result),
        f"{result['over_floor']:.2f}" if result["floor_us"] >= 10 else "",
        f"{result['scratch_bytes'] / 2**20:.1f}",
    )


def main() -> None:
    from benchmarks import plots

    PAGE.write_text(page())
    groups = _groups(_saved("h100")["results"])
    plots.speedups(groups["large"] + groups["small"], PAGE.with_name("speedups.svg"))
    for quantity in ("size", "density"):
        plots.times(groups["sweep"], quantity, PAGE.with_name(f"{quantity}.svg"))


if __name__ == "__main__":
    main()
