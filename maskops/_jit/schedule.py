"""Decide which jobs run, which formulas are stored, and what shares a launch.

A formula is evaluated by each kernel that reads it. It is stored only if it is a result, if it is
read in another order or more often than it has items, if a kernel would grow too long, or if
evaluating it again and again would move more bytes.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from maskops._core.view import View
from maskops._jit.jobs import SelectRows, kin_of, lower
from maskops._jit.origins import call_from
from maskops._jit.trace import LazyTrace
from maskops._program.lazy import Check, Formula, Job, key_of, pending_job

MOST_WEIGHT = 160  # of one kernel's formulas; see `_weight`. That takes a second or two to compile.
_MOST_TOGETHER, _LOOKAHEAD = 16, 64  # jobs in one launch, and how far ahead they are sought


def compute(trace: LazyTrace, reader: Job, stored: Sequence[View] = ()) -> None:
    """Run all that a job needs, but not the job itself. The views in `stored` end in memory."""
    _keep(stored)
    jobs, origin = deque(_plan([reader], is_last=trace.knows_results)), trace.origin
    for check in (job for job in jobs if type(job) is Check):
        trace.origin = check.origin
        call_from(trace.origin, trace.due_checks.expect, check)
    while jobs:
        if jobs[0].is_done:
            jobs.popleft()
            continue
        trace.origin = jobs[0].origin
        if type(jobs[0]) is Check:
            trace.due_checks.raise_later(jobs[0])
            jobs[0].is_done = True
        else:
            call_from(trace.origin, lower, trace, _together(jobs))
            trace.release()
    trace.origin = origin


def foresee(stored: Sequence[View], rows: Sequence[View], masks: Sequence[View]) -> None:
    """Choose what to store with all results in view, before the masks that select rows are packed.

    A pack can then load what later kernels would have needed stored anyway.
    """
    _keep(stored)
    packs = {pending_job(mask): Job([mask]) for mask in masks}
    readers = [*packs.values(), *(Job([view]) for view in (*stored, *rows))]
    _plan(readers, is_last=True, packs=packs)


def limit_weight(formula: Formula) -> None:
    """Have a new formula's heaviest inputs stored, until one kernel can evaluate it."""
    while _weight([formula]) > MOST_WEIGHT and (inputs := [*_fused_inputs(formula)]):
        max(inputs, key=lambda fused: _weight([fused])).is_kept = True


def _keep(views: Sequence[View]) -> None:
    for job in map(pending_job, views):
        if type(job) is Formula:
            job.is_kept = True


def _plan(
    roots: list[Job], is_last: bool, packs: Mapping[Job | None, Job] | None = None
) -> list[Job]:
    """List the jobs to run, in the user's order. Each is visited after all that read it.

    `packs` has the root that will pack a mask, after which other primitives read its table.
    """
    kernels: defaultdict[Job, set[Hashable]] = defaultdict(set)  # that would evaluate each job
    waiting, planned = [*enumerate(roots, -(2**62))], []
    while waiting:
        job = heapq.heappop(waiting)[1]
        readers = kernels.pop(job, set())
        if type(job) is Formula:
            _count_readers(job, len(readers), is_last)
        if type(job) is not Formula or job.is_kept:
            planned.append(job)
            readers = {job if type(job) is SelectRows else kin_of(job)}
        for needed in (*_needs(job), *(check for check in job.checks if not check.is_done)):
            if packs and type(job) is not Formula and packs.get(needed, job) is not job:
                continue
            if needed not in kernels:
                heapq.heappush(waiting, (-needed.number, needed))
            kernels[needed] |= readers
            if type(job) is type(needed) is Formula:
                needed.is_kept |= _reads_by_load(job, needed)
    return planned[len(roots) :][::-1]


def _count_readers(formula: Formula, readers: int, is_last: bool) -> None:
    """Keep a formula if that pays. Until the function returns, past readers foretell more."""
    past = 0 if is_last else formula.readers
    formula.readers = past + readers
    formula.is_kept |= _storing_pays(formula)
    if formula.is_kept and past:  # what they evaluated for its sake will not be needed again
        for member in _members([formula])[1:]:
            member.readers = max(member.readers - past, 0)


def _needs(job: Job) -> list[Job]:
    jobs = map(pending_job, job.inputs)
    return [needed for needed in jobs if needed and not _is_packed(job, needed)]


def _is_packed(reader: Job, needed: Job) -> bool:
    """Tell whether a primitive can read a formula from its rank table."""
    has_table = type(needed) is Formula and needed.table is not None and not needed.is_kept
    return has_table and type(reader) is not Formula


def _reads_by_load(formula: Formula, needed: Formula) -> bool:
    pairs = zip(formula.inputs, formula.fusible, strict=True)
    return any(pending_job(view) is needed and not fused for view, fused in pairs)


def _storing_pays(formula: Formula) -> bool:
    if formula.readers < 2 or formula.table:
        return False
    loaded = {
        key_of(view): view.dtype.itemsize
        for member in _members([formula])
        for view in _loads(member)
        if member.indexed or (all(view.strides) and view.shape)
    }
    read, written = sum(loaded.values()), formula.out.dtype.itemsize
    return formula.readers * read > read + written + formula.readers * written


def _together(jobs: deque[Job]) -> list[Job]:
    """Take the first job, and later ones of its kin that wait for nothing else."""
    batch, kin = [first := jobs.popleft()], kin_of(first)
    for job in islice(jobs, _LOOKAHEAD):
        if not job.is_done and len(batch) < _MOST_TOGETHER and kin_of(job) == kin:
            larger = [*batch, job]
            if _is_ready(job, batch) and _weight(_roots(larger)) <= MOST_WEIGHT:
                batch = larger
    return batch


def _is_ready(job: Job, batch: Sequence[Job]) -> bool:
    """Tell whether all that it loads is in memory, once the batch's formulas are fused into it."""
    waiting, seen = [job], {job}
    while waiting:
        for needed in _needs(reader := waiting.pop()):
            if type(needed) is not Formula or (needed.is_kept and needed not in batch):
                return False
            if type(reader) is Formula and _reads_by_load(reader, needed):
                return False
            if needed not in seen:
                seen.add(needed)
                waiting.append(needed)
    return True


def _roots(jobs: Iterable[Job]) -> list[Formula]:
    needed = (n for job in jobs for n in ([job] if type(job) is Formula else _needs(job)))
    return [formula for formula in needed if type(formula) is Formula]


def _weight(roots: Sequence[Formula]) -> int:
    """Measure a kernel's code and parameters: one for each step, and more for each load's axes."""
    members = _members(roots)
    loads = {key_of(view): len(view.shape) for member in members for view in _loads(member)}
    return len(members) + 2 * sum(loads.values())


def _members(roots: Sequence[Formula]) -> list[Formula]:
    """List the formulas that a kernel evaluates along with these."""
    members, seen = [*roots], set(roots)
    for member in members:
        for fused in _fused_inputs(member):
            if fused not in seen:
                seen.add(fused)
                members.append(fused)
    return members


def _fused_inputs(formula: Formula) -> Iterator[Formula]:
    return (fused for fused in formula.fusible if _is_fused(fused) and fused)


def _loads(formula: Formula) -> Iterator[View]:
    pairs = zip(formula.inputs, formula.fusible, strict=True)
    return (view for view, fused in pairs if not (view.immediate or _is_fused(fused)))


def _is_fused(formula: Formula | None) -> bool:
    return formula is not None and not (formula.is_done or formula.is_kept)
