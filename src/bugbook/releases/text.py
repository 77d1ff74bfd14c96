"""Show a matrix's results as rows, sentences or JSON."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from bugbook.catalog.targets import Target
from bugbook.releases.result import Result
from bugbook.releases.summary import group_by_output, spans, summarise
from bugbook.verdict import wording
from bugbook.verdict.outcome import Verdict
from bugbook.verdict.reasons import Reason

HEADER = ("VERDICT", "EVIDENCE", "FAILED", "BUILD", "DETAIL")
_SHOWN_LINES = 10


def rows(results: Sequence[Result]) -> Iterator[tuple[str, ...]]:
    for result in results:
        failed = f"{result.failures}/{result.runs}" if result.runs else "-"
        detail = "" if result.verdict is Verdict.ABSENT else printable(result.detail)
        version = result.version or "-"
        yield version, result.verdict, result.evidence, failed, result.build or "-", detail


def conclusions(results: Sequence[Result]) -> Iterator[str]:
    """What one target's results add up to, and what they leave open."""
    summary = summarise(results)
    releases = list(dict.fromkeys(result.release for result in results))
    if len(releases) > 1:
        yield f"{str(summary)[0].upper()}{str(summary)[1:]}."
        yield from (f"  {change.link}" for change in summary.changes if change.link)
        if summary.undecided and (summary.affected or summary.clean):
            yield f"No verdict on {spans(summary.undecided, releases)}."
    if flaky := [result.release for result in results if result.flaky]:
        yield f"Flaky on {spans(flaky, releases)}, so a release that passed may still have the bug."
    yield from wording.advice(results)
    yield from outputs(results)


def as_json(rows: Sequence[tuple[Target, Sequence[Result]]]) -> dict[str, Any]:
    return {
        "format": 1,
        "results": [result.to_json() for _, row in rows for result in row],
        "summaries": [_conclusions_as_json(target, row) for target, row in rows],
    }


def _conclusions_as_json(target: Target, results: Sequence[Result]) -> dict[str, Any]:
    summary = summarise(results)
    return {
        "target": target.name,
        "text": "\n".join(conclusions(results)),
        "checks_nothing": any(result.reason is Reason.CHECKS_NOTHING for result in results),
        "changes": [
            {**vars(change), "exact": change.exact, "link": change.link}
            for change in summary.changes
        ],
        "outputs": [
            {
                "stdout": output,
                "torch": [member.torch for member in members],
                "versions": [member.version for member in members],
            }
            for output, members in group_by_output(results).items()
        ],
    }


def outputs(results: Sequence[Result]) -> Iterator[str]:
    """What each group of releases printed, where none failed and that is the evidence."""
    groups = group_by_output(results)
    failed = any(result.failures for result in results)
    passed = all(result.verdict is Verdict.ABSENT for result in results)
    if failed or not any(groups) or (len(groups) == 1 and passed):
        return
    names = [name for name, _ in groupby(result.version for result in results)]
    for output, members in groups.items():
        yield f"Output on {spans((member.version for member in members), names)}:"
        lines = output.splitlines() or ["(none)"]
        yield from (f"  {printable(line)}" for line in lines[:_SHOWN_LINES])
        if len(lines) > _SHOWN_LINES:
            yield f"  ({len(lines) - _SHOWN_LINES} more lines, which --json shows)"


def printable(text: str) -> str:
    """Escape control characters, so that a script's output cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
