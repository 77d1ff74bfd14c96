"""Judge claims of time and memory from measurements. No processes and no files here."""

import json
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from bugbook.catalog.records import Symptom
from bugbook.core.host import MIB
from bugbook.measure import units
from bugbook.releases.result import Result
from bugbook.releases.versions import order
from bugbook.triage.injected import MARK
from bugbook.verdict.outcome import Evidence, Verdict
from bugbook.verdict.printed import NUMBER
from bugbook.verdict.reasons import Reason

ROUNDS = 5
_MIN_RATIO = 1.25  # times, in every round, before a cost counts as the bug
_MEMORY_FLOOR = 64 * MIB  # below this, builds differ mostly in the library code that they page in
_MIN_LEAK = 4 * MIB  # less growth of a process than this may be its allocator settling
_TIME = re.compile(rf"({NUMBER}) ?(ns|[uµμ]s|ms|s|sec\w*)\b|(?i:time|took|elapsed)\D*?({NUMBER})")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3}


@dataclass(frozen=True)
class Ratio:
    """One release's cost over another's: the median of the rounds, and their range."""

    measure: str
    torch: str
    baseline: str
    median: float
    low: float
    high: float

    def __str__(self) -> str:
        spread = f"{self.low:.2f} to {self.high:.2f} over {ROUNDS} rounds"
        return f"{self.measure} is {self.median:.2f} times that on {self.baseline} ({spread})"


def growth(result: Result, *, has_workers: bool) -> Result:
    """Judge a claim of a leak, from the samples that injected.py printed."""
    stderr, mark, line = result.stderr.rpartition(MARK)
    stopped = mark and result.reason in (Reason.LEFT_EARLY, Reason.CHECKS_NOT_RUN)  # by injected.py
    if not (stopped or result.ran_to_its_end) or result.reason is Reason.SKIPPED_A_GPU:
        return result
    rows = json.loads(line.partition("\n")[0]) if mark else []
    result = replace(result, stderr=stderr.rstrip()) if mark else result
    rows = rows[max(len(rows) // 4, 1) :]  # the first steps fill caches
    if len(rows) < 4:
        return result.undecided(Reason.NO_STEPS)
    steps, host, gpu = zip(*(rows[(len(rows) - 1) * n // 3] for n in range(4)), strict=True)
    places = [("on the GPU", gpu, 0)]
    if result.evidence is Evidence.REAL:  # a dry GPU keeps its tensors on the host
        places.append(("in the process", host, _MIN_LEAK))
    for place, used, least in places:
        if all(before < after for before, after in pairwise(used)):
            each = f"{units.size((used[-1] - used[0]) / (steps[-1] - steps[0]))} {place}"
            if used[-1] - used[0] <= least:
                return result.undecided(Reason.TOO_NOISY, f"memory grows by only {each} a step")
            return _reproduced(result, Reason.GROWS, each)
    if has_workers:
        return result.undecided(Reason.TOO_NOISY, "its workers' memory is not watched")
    about = f"memory does not keep growing over {steps[-1]:,} steps"
    return _absent(result, about)


def can_be_measured(result: Result) -> bool:
    did_its_work = result.ran_to_its_end and result.reason is not Reason.SKIPPED_A_GPU
    return did_its_work and result.evidence is Evidence.REAL


def compare(
    runs: Sequence[Sequence[Result]], *, of_memory: bool, reported: str
) -> tuple[list[Result], list[Ratio]]:
    """Judge a claim of time or memory. `runs` has the rounds of each build, which gets one result.

    A release has the bug if it costs more than an older one. The reported release has it if it
    costs more than any.
    """
    failed = [next((r for r in row if not can_be_measured(r)), None) for row in runs]
    usable = [row for row, failure in zip(runs, failed, strict=True) if not failure]
    judged: dict[int, Result] = {}
    ratios: list[Ratio] = []
    for row in usable:
        result = replace(row[0], runs=len(row))
        bases = [
            other
            for other in usable
            if other is not row
            and (order(other[0].torch) < order(result.torch) or result.release == reported)
        ]
        found = [(ratio, base) for base in bases for ratio in _ratios(row, base, of_memory)]
        if not found:
            judged.setdefault(id(row), result.undecided(Reason.NO_BASELINE))
            continue
        worst, base = max(found, key=lambda pair: pair[0].median)
        ratios += [worst, *_ratios(row, base, not of_memory)][:2]
        baseline = _absent(replace(base[0], runs=len(base)), "it is the baseline")
        if worst.low >= _MIN_RATIO:
            judged[id(row)] = _reproduced(result, Reason.COSTS, str(worst))
            judged[id(base)] = baseline
        elif worst.high >= _MIN_RATIO:
            judged.setdefault(id(row), result.undecided(Reason.TOO_NOISY, str(worst)))
        elif reported and order(worst.baseline) >= order(reported):  # both may have the bug
            judged.setdefault(id(row), result.undecided(Reason.NO_BASELINE))
        else:
            judged[id(row)] = _absent(result, str(worst))
            if id(base) not in judged or judged[id(base)].reason is Reason.NO_BASELINE:
                judged[id(base)] = baseline
    results = [failure or judged[id(row)] for row, failure in zip(runs, failed, strict=True)]
    # A dry GPU's pass is of the script's checks, and not of its cost.
    on_dry_gpus = [r.ran_to_its_end and r.evidence is Evidence.DRY_GPU for r in results]
    pairs = zip(results, on_dry_gpus, strict=True)
    return [r.undecided(Reason.DRY_TIMING) if dry else r for r, dry in pairs], ratios


def _absent(result: Result, about: str) -> Result:
    return replace(result, verdict=Verdict.ABSENT, reason=Reason.COSTS, about=about)


def _reproduced(result: Result, reason: Reason, about: str) -> Result:
    failed = replace(result, verdict=Verdict.REPRODUCED, symptom=Symptom.COST)
    return replace(failed, reason=reason, about=about, failures=result.runs)


def _ratios(row: Sequence[Result], base: Sequence[Result], of_memory: bool) -> Iterator[Ratio]:
    costs = [_memory(result) if of_memory else _times(result) for result in (*row, *base)]
    shared = [name for name in costs[0] if all(one.get(name, 0) > 0 for one in costs)]
    for name in shared[1:] or shared:  # the first measure is the coarsest
        ours, theirs = costs[: len(row)], costs[len(row) :]
        each = [one[name] / other[name] for one, other in zip(ours, theirs, strict=True)]
        yield Ratio(
            name, row[0].torch, base[0].torch, statistics.median(each), min(each), max(each)
        )


def _times(result: Result) -> dict[str, float]:
    found = [
        float(number or bare) * _SECONDS.get(unit, 1)
        for number, unit, bare in _TIME.findall(result.stdout)
    ]
    times = {"the script's time": result.usage.seconds if result.usage else 0}
    if len(found) > 4:  # one for each step, of which some would be slower by chance
        return times | {"the median time that it prints": statistics.median(found)}
    if len(found) == 1:
        return times | {"the time that it prints": found[0]}
    return times | {f"printed time {number}": value for number, value in enumerate(found, 1)}


def _memory(result: Result) -> dict[str, float]:
    if not (used := result.usage):
        return {}
    host = max(used.peak_bytes - used.import_bytes, _MEMORY_FLOOR)
    return {
        f"peak memory (from a floor of {units.size(_MEMORY_FLOOR)})": host,
        "peak memory on the GPU": used.gpu_bytes or 0,
    }
