"""Tell new findings from those that an earlier check, the baseline, found."""

from collections.abc import Iterable

from bugbook.hunt.cases import Kind
from bugbook.hunt.findings.records import Finding


def not_in(findings: Iterable[Finding], others: Iterable[Finding]) -> list[Finding]:
    known = set(map(_identity, others))
    return [finding for finding in findings if _identity(finding) not in known]


def _identity(finding: Finding) -> tuple[str, str, str]:
    """A key that is stable across runs and releases, so it omits signals and kernels' names."""
    if finding.kind in (Kind.CRASH_ON_VALID, Kind.CRASH_ON_INVALID):
        return finding.op, finding.detector, "a crash"
    names_a_kernel = finding.detector == "wrong-device"
    return finding.op, finding.detector, finding.kind if names_a_kernel else finding.cause
