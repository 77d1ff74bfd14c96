"""Count how cases ended: for one operator in a worker, then for all of them in a report."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bugbook.catalog.records import Symptom
from bugbook.hunt.findings.records import OWN_ERROR, Coverage, Kind
from bugbook.hunt.sweep.plan import Task

_TRIED = ("held", "refused", "failed")


class Tally:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks = tasks
        self._endings = Counter[tuple[str, str, str]]()  # detector, status, reason
        self._suspects: dict[object, Any] = {}
        self._example_error: str | None = None
        self.fault: str | None = None

    def add(self, message: Mapping[str, Any]) -> None:
        detector = self._tasks[message["task"]].detector
        self._endings[detector, message["status"], message.get("reason", "")] += 1
        self.fault = self.fault or message.get("fault")
        self._example_error = self._example_error or message.get("example_error")
        if suspect := message.get("suspect"):
            # The first case of each cause speaks for the rest, unless a later one has valid input.
            key = suspect_key(suspect)
            self._suspects[key] = min(self._suspects.get(key, suspect), suspect, key=_is_invalid)

    def could_not_load(self, reason: str) -> None:
        self._example_error = reason
        for index in range(len(self._tasks)):
            self.add({"task": index, "status": "could-not-run", "reason": reason})

    def result(self, label: str) -> dict[str, Any]:
        return {
            "op": label,
            "endings": [[*ending, count] for ending, count in self._endings.items()],
            "suspects": list(self._suspects.values()),
            "example_error": self._example_error,
            "fault": self.fault,
        }


def was_tried(result: Mapping[str, Any]) -> bool:
    return any(status in _TRIED for _, status, _, _ in result["endings"])


def _is_invalid(suspect: Mapping[str, Any]) -> bool:
    return bool(suspect["finding"]["kind"] == Kind.CRASH_ON_INVALID)


def suspect_key(suspect: Mapping[str, Any]) -> str:
    finding = suspect["finding"]
    # One stray write can end in several signals, so those count as one cause.
    cause = "signal" if suspect["symptom"] == Symptom.SIGNAL else finding["cause"]
    return "|".join([finding["op"], finding["detector"], finding["evidence"], cause])


def coverage_of(detector: str, results: Iterable[Mapping[str, Any]]) -> Coverage:
    coverage, cases, partly, failed = Coverage(), Counter[str](), Counter[str](), Counter[str]()
    by_op: dict[str, dict[str, Counter[str]]] = {}
    for result in results:
        for name, status, reason, count in result["endings"]:
            if name == detector:
                by_op.setdefault(result["op"], {}).setdefault(status, Counter())[reason] += count
    for op, endings in sorted(by_op.items()):
        for status in (*_TRIED, "could-not-run"):
            cases[status] += endings.get(status, Counter()).total()
        if own_errors := endings.get(OWN_ERROR):
            cases[OWN_ERROR] += own_errors.total()
            endings["could-not-run"] = own_errors  # they come before any other reason
        if any(status in endings for status in _TRIED):
            coverage.exercised += 1
            partly.update(endings.get("could-not-run", {}))
            failed.update(endings.get("failed", {}))
            continue
        if reasons := endings.get("could-not-run"):
            coverage.could_not_run += 1
            why = coverage.why_could_not_run
        elif reasons := endings.get("excluded"):
            coverage.excluded += 1
            why = coverage.why_excluded
        else:
            reasons = endings["does-not-apply"]
            coverage.did_not_apply += 1
            why = coverage.why_did_not_apply
        why.setdefault(reasons.most_common(1)[0][0], []).append(op)
    coverage.applied = coverage.exercised + coverage.could_not_run
    coverage.cases = dict(cases)
    coverage.why_cases_could_not_run = dict(partly.most_common())
    coverage.why_cases_failed = dict(failed.most_common())
    return coverage
