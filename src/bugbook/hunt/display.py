"""A report as text for a terminal, and as Markdown for a notebook or a page."""

from collections.abc import Iterator

from bugbook.hunt.records import Coverage, Finding, Kind, Report
from bugbook.markup import escape, fence, table
from bugbook.model import Evidence

KINDS = {
    Kind.WRONG_ANSWER: "Silent wrong answer",
    Kind.CRASH_ON_VALID: "Crash or assert on valid input",
    Kind.CRASH_ON_INVALID: "Crash or assert on invalid input",
}
_REASONS_SHOWN = 3


def as_text(report: Report) -> str:
    lines = [_summary(report), *_warnings(report)]
    for group in report.by_cause():
        lines += ["", _heading(group[0])]
        lines += [f"  {finding.detail} [{evidence_words(finding)}]" for finding in group]
    lines.append("")
    width = max(map(len, report.coverage), default=0)
    for detector, coverage in report.coverage.items():
        first, *rest = _coverage_lines(coverage)
        lines += [f"{detector:{width}}  {first}", *(f"{'':{width}}    {line}" for line in rest)]
    # A terminal must not obey what an operator's error message says.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def as_markdown(report: Report) -> str:
    parts = [f"**{escape(_summary(report))}**", *map(escape, _warnings(report))]
    for group in report.by_cause():
        parts.append(f"**{escape(_heading(group[0]))}**")
        parts.append("\n".join(f"- {escape(f.detail)} *({evidence_words(f)})*" for f in group))
    if report:
        parts += ["The first finding's repro:", fence(report[0].repro, "python")]
    rows = (
        [f"`{detector}`", escape("; ".join(_coverage_lines(coverage)))]
        for detector, coverage in report.coverage.items()
    )
    return "\n\n".join([*parts, table(["Detector", "Coverage"], rows)])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _summary(report: Report) -> str:
    if not any(coverage.exercised for coverage in report.coverage.values()):
        return f"Nothing could be tried in {report.title} (torch {report.torch})."
    found = _counted(len(report), "finding") if report else "No findings"
    return f"{found} in {report.title} (torch {report.torch})."


def _warnings(report: Report) -> Iterator[str]:
    if report.stopped:
        yield f"Stopped at the first device fault, in {report.stopped}"
    if report.unconfirmed:
        names = ", ".join(dict.fromkeys(finding.op for finding in report.unconfirmed))
        count = _counted(len(report.unconfirmed), "failure")
        yield f"Not counted: {count} seen once but not confirmed in a fresh process ({names})."


def _heading(finding: Finding) -> str:
    return f"{KINDS[finding.kind]}, found by {finding.detector}: {finding.cause}"


def evidence_words(finding: Finding) -> str:
    return "seen only on dry GPUs" if finding.evidence == Evidence.DRY_GPU else finding.evidence


def _coverage_lines(coverage: Coverage) -> list[str]:
    cases = ", ".join(
        f"{count:,} {status.replace('-', ' ')}" for status, count in coverage.cases.items() if count
    )
    if coverage.applied + coverage.did_not_apply + coverage.excluded == 1:
        return _one_operator(coverage, cases)
    lines = [
        f"applied to {_counted(coverage.applied, 'operator')}: {coverage.exercised} exercised, "
        f"{coverage.could_not_run} could not run" + (f" (cases: {cases})" if cases else "")
    ]
    for verb, why in (
        ("could not run", coverage.why_could_not_run),
        ("did not apply", coverage.why_did_not_apply),
        ("excluded", coverage.why_excluded),
    ):
        ranked = sorted(why.items(), key=lambda item: -len(item[1]))
        for reason, ops in ranked[:_REASONS_SHOWN]:
            lines.append(f"{', '.join(ops) if len(ops) <= 3 else len(ops)} {verb}: {reason}")
        if others := sum(len(ops) for _, ops in ranked[_REASONS_SHOWN:]):
            lines.append(f"{others} {verb} for other reasons, which the JSON lists")
    return lines


def _one_operator(coverage: Coverage, cases: str) -> list[str]:
    if coverage.exercised:
        reasons = list(coverage.why_cases_could_not_run)[:_REASONS_SHOWN]
        return [f"cases: {cases}", *(f"could not run: {reason}" for reason in reasons)]
    if coverage.could_not_run:
        return [f"could not run: {next(iter(coverage.why_could_not_run))}"]
    if coverage.excluded:
        return [f"excluded: {next(iter(coverage.why_excluded))}"]
    return [f"did not apply: {next(iter(coverage.why_did_not_apply))}"]
