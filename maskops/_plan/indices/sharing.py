"""Share the index work of a call among the leaves that have the same updates."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from maskops._ops.backend import Transfer
from maskops._plan.indices.bounds import BoundsCheck
from maskops._program.trace import Trace

T = TypeVar("T")


class IndexWork:
    def __init__(self, trace: Trace, first: Transfer) -> None:
        self.leaves, self.check = [first], BoundsCheck(trace, first.access)
        self._done: dict[Any, Any] = {}

    def once(self, step: Callable[..., T], *arguments: Any) -> T:
        """Plan a step for the first leaf that needs it. Later ones get the same result."""
        if step not in self._done:
            self._done[step] = step(*arguments)
        result: T = self._done[step]
        return result


def share_index_work(
    trace: Trace, leaves: Sequence[Transfer], plan: Callable[[IndexWork], None]
) -> None:
    works: list[IndexWork] = []
    for leaf in leaves:
        if work := next((w for w in works if w.leaves[0].access.has_updates_of(leaf.access)), None):
            work.leaves.append(leaf)
        else:
            works.append(IndexWork(trace, leaf))
    for work in works:
        plan(work)
    # The last answer comes last, so the host waits for that one alone.
    failures = [work.check.wait() for work in works[::-1]][::-1]
    for work, has_failed in zip(works, failures, strict=True):
        if has_failed:
            work.check.raise_first()
