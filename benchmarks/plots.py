"""Draw saved results."""

import math
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.records import Result

_OURS = "#1565c0"
_PEERS = {
    "torch": "#ef6c00",
    "torch, rewritten": "#f9a825",
    "torch.compile": "#8d6e63",
    "cupy": "#2e7d32",
    "jax": "#ec407a",
    "cub": "#6a1b9a",
}
_SIZES = {"small inputs": "#90caf9", "large inputs": _OURS}
_BAR = 0.42  # the height of a bar, as a share of its row
_PIPELINE_PEERS = {"expert": "Speed-up over hand-written kernels", "plain": "Over plain CuPy"}


def times(results: list[Result], quantity: str, path: Path) -> None:
    """One panel for each function that the sweep ran along `quantity`."""
    points = [result for result in results if result.point and result.point[0] == quantity]
    functions = list(dict.fromkeys(result.point[1] for result in points))
    figure = Figure(figsize=(3 * len(functions), 3.4), layout="constrained")
    panels = figure.subplots(1, len(functions), sharey=True, squeeze=False)[0]
    lines = {}
    for function, axes in zip(functions, panels, strict=True):
        line = [result for result in points if result.point[1] == function]
        along = [result.point[2] for result in line]
        for peer, colour in _PEERS.items():
            theirs = [result.peers_us.get(peer, math.nan) for result in line]
            if not all(map(math.isnan, theirs)):
                (lines[peer],) = axes.plot(along, theirs, color=colour)
        ours = [result.slowest_us for result in line]
        (lines["maskops"],) = axes.plot(along, ours, "o-", color=_OURS, linewidth=2)
        (lines["floor"],) = axes.plot(along, [result.floor_us for result in line], "k:")
        axes.set(title=function, xlabel=quantity, xscale="log", yscale="log")
    panels[0].set(ylabel="microseconds", ylim=(5, None))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    _save(figure, path)


def speedups(results: list[Result], path: Path) -> None:
    """A row for each pipeline, whose results are a pair: at its small size, and its large one."""
    names = [result.case.partition(", ")[0] for result in results[::2]]
    figure = Figure(figsize=(8, 0.8 + 0.3 * len(names)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (peer, title) in zip(panels, _PIPELINE_PEERS.items(), strict=True):
        ratios = [result.peers_us[peer] / result.slowest_us for result in results]
        for number, (size, colour) in enumerate(_SIZES.items()):
            own = ratios[number::2]
            rows = [row + _BAR * (number - 0.5) for row in range(len(own))]
            lengths = [ratio - 1 for ratio in own]  # a loss points to the left
            bars = axes.barh(rows, lengths, _BAR, left=1, color=colour, label=size)
            axes.bar_label(bars, [f"{ratio:.1f}" for ratio in own], padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xscale="log", xlim=(min(1, *ratios) ** 1.4, max(ratios) ** 1.2))
        axes.xaxis.set_visible(False)
        axes.spines[:].set_visible(False)
        axes.tick_params(left=False)
    panels[0].set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    panels[1].legend(loc="lower right", frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    """The same results give the same file."""
    with matplotlib.rc_context({"svg.hashsalt": "maskops", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
