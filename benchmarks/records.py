"""What a suite gives the runner, and what the runner saves."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self


def failure_of(error: Exception) -> str:
    """Describe a peer's failure, which is a result and not the end of the run."""
    return f"{type(error).__name__}: {error}"[:200]


@dataclass(frozen=True)
class Result:
    """One case's measurements. A suite leaves out those that it does not take."""

    case: str
    maskops_us: dict[str, float] = field(default_factory=dict)  # by the kind of array
    peers_us: dict[str, float] = field(default_factory=dict)
    failed_peers: dict[str, str] = field(default_factory=dict)  # with their errors
    floor_us: float | None = None  # the bytes that must move, over the copy bandwidth
    scratch_bytes: int | None = None
    figures: dict[str, float] = field(default_factory=dict)  # any others, by column heading
    group: str | None = None  # the results of a group share a table
    point: tuple[str, str, float] | None = None  # in a plot: the quantity, the panel and the value

    @property
    def slowest_us(self) -> float:
        """maskops' time on the kind of array where it is slowest."""
        return max(self.maskops_us.values())

    @property
    def speedup(self) -> float:
        """The fastest peer's time over maskops' slowest."""
        return min(self.peers_us.values()) / self.slowest_us


@dataclass(frozen=True)
class Suite:
    """Cases, and how to measure one. Listing the cases needs no GPU."""

    cases: Iterable[Any]  # each has a `name`
    measure: Callable[[Any], Result]
    conditions: Callable[[], dict[str, Any]] = dict  # what else to record, such as a seed
    needs_gpu: bool = True
    needs_modules: tuple[str, ...] = ()


@dataclass
class Run:
    """The results of one suite, and where they were taken. None stands for not recorded."""

    suite: str
    date: str | None
    device: str
    commit: str | None
    versions: dict[str, str]
    conditions: dict[str, Any]
    results: list[Result]

    def groups(self) -> dict[str | None, list[Result]]:
        groups: dict[str | None, list[Result]] = {}
        for result in self.results:
            groups.setdefault(result.group, []).append(result)
        return groups

    def save(self, path: Path) -> None:
        saved = asdict(self)
        saved["results"] = [
            {key: value for key, value in result.items() if value not in (None, {})}
            for result in saved["results"]
        ]
        path.write_text(json.dumps(saved, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = json.loads(path.read_text())
        return cls(**saved | {"results": [Result(**result) for result in saved["results"]]})
