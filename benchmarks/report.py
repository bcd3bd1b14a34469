"""Rewrite the tables and plots from the saved results: `python -m benchmarks.report`.

Needs no GPU. In each page, it replaces what stands between `<!-- name -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

from benchmarks.records import Result, Run
from benchmarks.tables import run_tables, summary, table

RESULTS = Path(__file__).parent / "results"
_DOCS = Path(__file__).parents[1] / "docs"
FILES = {
    "arrays": "h100-arrays.json",
    "pipelines": "h100-pipelines.json",
    "torch": "h100-torch.json",
    "reductions": "h100-reductions.json",
    "new-shapes": "h100-new-shapes.json",
    "random": "h100-random.json",
    "transformations": "h100-transformations.json",
    "costs": "h100-costs.json",
    "cpu": "cpu.json",
}


def saved(suite: str) -> Run:
    """The published run of a suite."""
    return Run.load(RESULTS / FILES[suite])


def _beside_experts(run: Run) -> list[Result]:
    return [result for result in run.results if "expert" in result.peers_us]


def _headlines(runs: dict[str, Run]) -> dict[str, str]:
    groups, on_torch = runs["arrays"].groups(), runs["torch"].groups()
    sets = {
        "Pipelines on CuPy, beside hand-written kernels": _beside_experts(runs["pipelines"]),
        "Pipelines on torch, beside `torch.compile`": on_torch["pipelines"],
        "Networks on torch, beside `torch.compile`": on_torch["networks"],
        "Large arrays": groups["large"],
        "`group_by`, `segment_reduce` and `repeat`": groups["groups"],
        "Skewed indices, narrow dtypes and odd widths": groups["cliffs"],
        "Short programs at one shape, in torch and JAX": groups["pipeline"],
        "Random calls, beside plain torch": runs["random"].results,
        "Under `jax.jit` and `torch.compile`": runs["transformations"].results,
        "Calls that never repeat a shape": runs["new-shapes"].results,
        "Small arrays": groups["small"],
        "CPU arrays, beside NumPy": runs["cpu"].results,
    }
    return {
        "summary": summary(sets),
        "pipelines": table(runs["pipelines"].groups()["steps"]),
        "networks": table(on_torch["networks"]),
        "reductions": table(runs["reductions"].results),
        "large": table(groups["large"]),
        "host": table(runs["costs"].groups()["host time"]),
    }


def _filled(page: Path, parts: dict[str, str]) -> str:
    return re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{parts[found[1]]}\n<!-- end -->",
        page.read_text(),
        flags=re.S,
    )


def pages() -> dict[Path, str]:
    """The text that each page should have."""
    runs = {suite: saved(suite) for suite in FILES}
    parts = {
        _DOCS / "performance.md": _headlines(runs),
        RESULTS / "README.md": {suite: run_tables(run) for suite, run in runs.items()},
    }
    return {page: _filled(page, own) for page, own in parts.items()}


def main() -> None:
    from benchmarks import plots

    for page, text in pages().items():
        page.write_text(text)
    plots.speedups(_beside_experts(saved("pipelines")), _DOCS / "pipelines.svg")
    for quantity in ("size", "density"):
        plots.times(saved("arrays").groups()["sweep"], quantity, _DOCS / f"{quantity}.svg")


if __name__ == "__main__":
    main()
