"""Count what each detector covered, from the operators' results."""

from collections import Counter
from collections.abc import Iterable

from bugbook.hunt.findings.records import Coverage
from bugbook.hunt.sweep.messages import TRIED, OperatorResult, Status


def coverage_of(detector: str, results: Iterable[OperatorResult]) -> Coverage:
    coverage, cases, partly, failed = Coverage(), Counter[str](), Counter[str](), Counter[str]()
    by_op: dict[str, dict[Status, Counter[str]]] = {}
    for result in results:
        for status, counts in result.endings.get(detector, {}).items():
            by_op.setdefault(result.op, {}).setdefault(status, Counter()).update(counts)
    for op, endings in sorted(by_op.items()):
        for status in (*TRIED, Status.COULD_NOT_RUN):
            cases[status.value] += endings.get(status, Counter()).total()
        if own_errors := endings.get(Status.BUGBOOK_ERROR):
            cases[Status.BUGBOOK_ERROR.value] += own_errors.total()
            endings[Status.COULD_NOT_RUN] = own_errors  # they come before any other reason
        if any(status in endings for status in TRIED):
            coverage.exercised += 1
            partly.update(endings.get(Status.COULD_NOT_RUN, {}))
            failed.update(endings.get(Status.FAILED, {}))
            continue
        if reasons := endings.get(Status.COULD_NOT_RUN):
            coverage.could_not_run += 1
            why = coverage.why_could_not_run
        elif reasons := endings.get(Status.EXCLUDED):
            coverage.excluded += 1
            why = coverage.why_excluded
        else:
            reasons = endings[Status.DOES_NOT_APPLY]
            coverage.did_not_apply += 1
            why = coverage.why_did_not_apply
        why.setdefault(reasons.most_common(1)[0][0], []).append(op)
    coverage.applied = coverage.exercised + coverage.could_not_run
    coverage.cases = dict(cases)
    coverage.why_cases_could_not_run = dict(partly.most_common())
    coverage.why_cases_failed = dict(failed.most_common())
    return coverage
