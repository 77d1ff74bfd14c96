"""The findings of one hunt or check: as a list, as JSON, as text and as Markdown."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from bugbook.core import stored
from bugbook.core.markup import escape, table
from bugbook.hunt.cases import UNCOMPARED
from bugbook.hunt.findings.records import KINDS as KINDS
from bugbook.hunt.findings.records import OWN_ERROR, Coverage, Finding, printable
from bugbook.verdict.outcome import Evidence

STORED = Path(__file__).parents[1] / "findings.json"
_ENDINGS = {
    "held": "passed",
    "refused": "raised an ordinary error (which is allowed)",
    "failed": "failed",
    "could-not-run": "could not run",
    OWN_ERROR: "met an error in bugbook itself",
}
_REASONS_SHOWN = 3
_ALL_NAMED = 60  # with no more operators than this, each that could not run is named


class Findings(list[Finding]):
    """The findings, worst first. Its attributes say what was covered."""

    def __init__(
        self,
        findings: Iterable[Finding],
        *,
        title: str,
        torch: str,
        coverage: Mapping[str, Coverage],
        unconfirmed: Iterable[Finding] = (),
        stopped: str | None = None,
    ) -> None:
        super().__init__(sorted(findings, key=lambda finding: finding.rank))
        self.title = title
        self.torch = torch
        self.coverage = dict(coverage)
        # Failures seen once, whose scripts did not fail again or were never run.
        self.unconfirmed = sorted(unconfirmed, key=lambda finding: finding.rank)
        self.stopped = stopped  # the device fault that ended the work early
        self.failing_examples: list[str] = []  # each a name, and the error of its unchanged call

    @property
    def findings(self) -> list[Finding]:
        return list(self)

    @property
    def unchecked(self) -> list[str]:
        """The operators on which no detector ran a case."""
        whys = ((c.why_could_not_run, c.why_did_not_apply) for c in self.coverage.values())
        left_out = [{op for why in its for ops in why.values() for op in ops} for its in whys]
        return sorted(set.intersection(*left_out)) if left_out else []

    @property
    def broken(self) -> list[str]:
        """The detectors whose own code failed."""
        return [name for name, its in self.coverage.items() if OWN_ERROR in its.cases]

    def why_it_fails(self) -> list[str]:
        """As a gate, which a check that checked nothing does not pass."""
        return [*[_counted(len(self), "finding")] * bool(self), *_failures(self)]

    def by_cause(self) -> list[list[Finding]]:
        groups: dict[object, list[Finding]] = {}
        for finding in self:
            groups.setdefault((finding.kind, finding.detector, finding.cause), []).append(finding)
        return list(groups.values())

    def to_json(self) -> str:
        parts = (self.title, self.torch, self.stopped, list(self), self.unconfirmed, self.coverage)
        return stored.to_json(_File(*parts))

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self, repros: bool = False, known: int = 0) -> str:
        """`known` counts the findings that a baseline has taken out."""
        return _as_text(self, repros, known)

    def _repr_markdown_(self) -> str:
        return _as_markdown(self)


@dataclass(frozen=True)
class _File:
    title: str
    torch: str
    stopped: str | None
    findings: list[Finding]
    unconfirmed: list[Finding]
    coverage: dict[str, Coverage]


def load_findings(path: Path = STORED) -> Findings:
    """Read what `--json` printed: by default, the hunt that comes with bugbook."""
    return Findings(
        **vars(
            stored.read(
                path, _File, advice="It is not the output of bugbook hunt or check with --json."
            )
        )
    )


def _as_text(report: Findings, repros: bool, known: int) -> str:
    lines = [_summary(report, known), *_warnings(report)]
    if repros:
        lines += [line for finding in report for line in ("", *repr(finding).splitlines())]
    else:
        for group in report.by_cause():
            lines += ["", group[0].heading]
            for finding in group:
                lines += [f"  {finding.detail}", f"  ({finding.origin})"]
    lines += ["", "What each detector tried:"]
    width = max(map(len, report.coverage), default=0)
    for detector, coverage in report.coverage.items():
        first, *rest = *_coverage_lines(coverage), *_unlisted(report, detector, known)
        lines += [f"  {detector:{width}}  {first}", *(f"{'':{width + 6}}{line}" for line in rest)]
    return printable(lines)


def _as_markdown(report: Findings) -> str:
    parts = [f"**{escape(_summary(report))}**", *map(escape, _warnings(report))]
    for group in report.by_cause():
        parts.append(f"**{escape(group[0].heading)}**")
        parts += [finding.in_markdown(folded=True) for finding in group]
    rows = (
        [f"`{detector}`", escape("; ".join([*_coverage_lines(its), *_unlisted(report, detector)]))]
        for detector, its in report.coverage.items()
    )
    return "\n\n".join([*parts, table(["Detector", "What it tried"], rows)])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _summary(report: Findings, known: int = 0) -> str:
    if not any(coverage.exercised for coverage in report.coverage.values()):
        return f"Nothing was checked in {report.title} (torch {report.torch})."
    noun = "new finding" if known else "finding"
    found = _counted(len(report), noun) if report else f"No {noun}s"
    beside = f", and {known:,} in the baseline" if known else ""
    return f"{found} in {report.title}{beside} (torch {report.torch})."


def _failures(report: Findings) -> Iterator[str]:
    if report.stopped:
        yield f"stopped at the first device fault, in {report.stopped}"
    if report.broken:
        yield f"an error in bugbook itself, not in the operator, hit {', '.join(report.broken)}"
    for example in report.failing_examples:
        yield f"an example fails as it is, in {example}"
    whys = ((*c.why_could_not_run, *c.why_cases_could_not_run) for c in report.coverage.values())
    yield from dict.fromkeys(why for its in whys for why in its if why.startswith(UNCOMPARED))
    if unchecked := report.unchecked:
        few = len(unchecked) <= _ALL_NAMED
        yield f"no detector ran on {', '.join(unchecked) if few else f'{len(unchecked)} operators'}"


def _warnings(report: Findings) -> Iterator[str]:
    yield from (f"{failure[0].upper()}{failure[1:]}." for failure in _failures(report))
    if report.unconfirmed:
        names = ", ".join(dict.fromkeys(finding.op for finding in report.unconfirmed))
        count = _counted(len(report.unconfirmed), "failure")
        yield f"Not counted: {count} seen once but not confirmed in a fresh process ({names})."


def evidence_words(finding: Finding) -> str:
    return "seen only on dry GPUs" if finding.evidence == Evidence.DRY_GPU else finding.evidence


def _coverage_lines(coverage: Coverage) -> list[str]:
    counts = {status: count for status, count in coverage.cases.items() if count}
    endings = ", ".join(f"{count:,} {_ENDINGS.get(s, s)}" for s, count in counts.items())
    cases = f"{_counted(sum(counts.values()), 'changed call')}: {endings}"
    total = coverage.applied + coverage.did_not_apply + coverage.excluded
    if total == 1:
        return _one_operator(coverage, cases)
    lines = [f"ran on {coverage.exercised:,} of {total:,} operators", *[cases] * bool(counts)]
    shown = _ALL_NAMED if total <= _ALL_NAMED else _REASONS_SHOWN
    for verb, why in (
        ("could not run on", coverage.why_could_not_run),
        ("did not apply to", coverage.why_did_not_apply),
        ("left out", coverage.why_excluded),
    ):
        ranked = sorted(why.items(), key=lambda item: -len(item[1]))
        for reason, ops in ranked[:shown]:
            # What a detector is not meant for is no gap, so a long list of those is only counted.
            most = _REASONS_SHOWN if why is coverage.why_did_not_apply else shown
            names = ", ".join(ops) if len(ops) <= most else f"{len(ops)} operators"
            lines.append(f"{verb} {names}: {reason}")
        if others := sum(len(ops) for _, ops in ranked[shown:]):
            lines.append(f"{verb} {others} more for other reasons, which the JSON lists")
    return [*lines, *_partly(coverage)]


def _unlisted(report: Findings, detector: str, known: int = 0) -> Iterator[str]:
    """Why calls failed, where the report has no finding of this detector to show for them."""
    for cause, count in report.coverage[detector].why_cases_failed.items():
        listed = [finding.detector for finding in report if finding.cause == cause]
        if detector in listed:
            continue
        if listed:
            note = f"reported under {listed[0]}"
        elif any(finding.cause == cause for finding in report.unconfirmed):
            note = "not confirmed in a fresh process"
        else:
            note = "in the baseline" if known else "counted with another crash"
        yield f"{_counted(count, 'call')} failed ({note}): {cause}"


def _partly(coverage: Coverage) -> list[str]:
    reasons = list(coverage.why_cases_could_not_run.items())[:_REASONS_SHOWN]
    return [f"{_counted(count, 'call')} could not run: {reason}" for reason, count in reasons]


def _one_operator(coverage: Coverage, cases: str) -> list[str]:
    if coverage.exercised:
        return [cases, *_partly(coverage)]
    if coverage.could_not_run:
        return [f"could not run: {next(iter(coverage.why_could_not_run))}"]
    if coverage.excluded:
        return [f"left out: {next(iter(coverage.why_excluded))}"]
    return [f"did not apply: {next(iter(coverage.why_did_not_apply))}"]
