"""Describe the result of a hunt or a check, as plain text and as Markdown."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bugbook.core.markup import escape, table
from bugbook.hunt.cases import UNCOMPARED
from bugbook.hunt.findings.records import OWN_ERROR, Coverage, printable

if TYPE_CHECKING:
    from bugbook.hunt.findings.results import Findings

_ENDINGS = {
    "held": "passed",
    "refused": "raised an ordinary error (which is allowed)",
    "failed": "failed",
    "could-not-run": "could not run",
    OWN_ERROR: "met an error in bugbook itself",
}
_REASONS_SHOWN = 3
_ALL_NAMED = 60  # with no more operators than this, each that could not run is named


def as_text(findings: Findings, repros: bool, known: int) -> str:
    lines = [_summary(findings, known), *_warnings(findings)]
    if repros:
        lines += [line for finding in findings for line in ("", *repr(finding).splitlines())]
    else:
        for group in findings.by_cause():
            lines += ["", group[0].heading]
            for finding in group:
                lines += [f"  {finding.detail}", f"  ({finding.origin})"]
    lines += ["", "What each detector tried:"]
    width = max(map(len, findings.coverage), default=0)
    for detector in findings.coverage:
        first, *rest = _tried(findings, detector, known)
        lines += [f"  {detector:{width}}  {first}", *(f"{'':{width + 6}}{line}" for line in rest)]
    return printable(lines)


def as_markdown(findings: Findings) -> str:
    parts = [f"**{escape(_summary(findings))}**", *map(escape, _warnings(findings))]
    for group in findings.by_cause():
        parts.append(f"**{escape(group[0].heading)}**")
        parts += [finding.in_markdown(folded=True) for finding in group]
    rows = ([f"`{name}`", escape("; ".join(_tried(findings, name)))] for name in findings.coverage)
    return "\n\n".join([*parts, table(["Detector", "What it tried"], rows)])


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def gaps(findings: Findings) -> Iterator[str]:
    """What went unchecked, each as a clause."""
    if findings.stopped:
        yield f"stopped at the first device fault, in {findings.stopped}"
    if findings.broken:
        yield f"an error in bugbook itself, not in the operator, hit {', '.join(findings.broken)}"
    for example in findings.failing_examples:
        yield f"an example fails as it is, in {example}"
    whys = ((*c.why_could_not_run, *c.why_cases_could_not_run) for c in findings.coverage.values())
    yield from dict.fromkeys(why for its in whys for why in its if why.startswith(UNCOMPARED))
    if unchecked := findings.unchecked:
        yield f"no detector ran on {_named(unchecked, _ALL_NAMED)}"


def _named(ops: list[str], most: int) -> str:
    return ", ".join(ops) if len(ops) <= most else f"{len(ops)} operators"


def _summary(findings: Findings, known: int = 0) -> str:
    if not any(coverage.exercised for coverage in findings.coverage.values()):
        return f"Nothing was checked in {findings.title} (torch {findings.torch})."
    noun = "new finding" if known else "finding"
    found = counted(len(findings), noun) if findings else f"No {noun}s"
    baseline = f", and {known:,} in the baseline" if known else ""
    return f"{found} in {findings.title}{baseline} (torch {findings.torch})."


def _warnings(findings: Findings) -> Iterator[str]:
    yield from (f"{gap[0].upper()}{gap[1:]}." for gap in gaps(findings))
    if findings.unconfirmed:
        names = ", ".join(dict.fromkeys(finding.op for finding in findings.unconfirmed))
        count = counted(len(findings.unconfirmed), "failure")
        yield f"Not counted: {count} seen once but not confirmed in a fresh process ({names})."


def _tried(findings: Findings, detector: str, known: int = 0) -> Iterator[str]:
    """The lines that say what one detector ran, and what it did not."""
    coverage = findings.coverage[detector]
    counts = {status: count for status, count in coverage.cases.items() if count}
    total = coverage.applied + coverage.did_not_apply + coverage.excluded
    if total != 1:
        yield f"ran on {coverage.exercised:,} of {total:,} operators"
        if counts:
            yield _calls(counts)
        yield from _operators_not_run(coverage, total)
    elif coverage.exercised:
        yield _calls(counts)
    elif coverage.could_not_run:
        yield f"could not run: {next(iter(coverage.why_could_not_run))}"
    elif coverage.excluded:
        yield f"left out: {next(iter(coverage.why_excluded))}"
    else:
        yield f"did not apply: {next(iter(coverage.why_did_not_apply))}"
    if total != 1 or coverage.exercised:
        for reason, count in list(coverage.why_cases_could_not_run.items())[:_REASONS_SHOWN]:
            yield f"{counted(count, 'call')} could not run: {reason}"
    yield from _failures_without_a_finding(findings, detector, known)


def _calls(counts: dict[str, int]) -> str:
    endings = (f"{count:,} {_ENDINGS.get(status, status)}" for status, count in counts.items())
    return f"{counted(sum(counts.values()), 'changed call')}: {', '.join(endings)}"


def _operators_not_run(coverage: Coverage, total: int) -> Iterator[str]:
    shown = _ALL_NAMED if total <= _ALL_NAMED else _REASONS_SHOWN
    for verb, reasons, most in (
        ("could not run on", coverage.why_could_not_run, shown),
        ("did not apply to", coverage.why_did_not_apply, _REASONS_SHOWN),  # these are no gap
        ("left out", coverage.why_excluded, shown),
    ):
        ranked = sorted(reasons.items(), key=lambda item: -len(item[1]))
        for reason, ops in ranked[:shown]:
            yield f"{verb} {_named(ops, most)}: {reason}"
        if others := sum(len(ops) for _, ops in ranked[shown:]):
            yield f"{verb} {others} more for other reasons, which the JSON lists"


def _failures_without_a_finding(findings: Findings, detector: str, known: int) -> Iterator[str]:
    for cause, count in findings.coverage[detector].why_cases_failed.items():
        listed = [finding.detector for finding in findings if finding.cause == cause]
        if detector in listed:
            continue
        if listed:
            note = f"reported under {listed[0]}"
        elif any(finding.cause == cause for finding in findings.unconfirmed):
            note = "not confirmed in a fresh process"
        else:
            note = "in the baseline" if known else "counted with another crash"
        yield f"{counted(count, 'call')} failed ({note}): {cause}"
