"""docs/findings.md, from the stored hunt and its review.

python -m bugbook.hunt.findings.page
"""

import tomllib
from pathlib import Path

from bugbook.core.markup import escape, fence, table
from bugbook.hunt.findings.records import Finding
from bugbook.hunt.findings.report import KINDS, Findings, evidence_words, load_findings

_REVIEWS = Path(__file__).parents[1] / "reviews.toml"

_INTRODUCTION = """\
# Findings in today's PyTorch

The detectors found these faults in torch {torch}: {count} findings in {operators} operators, from
a sweep of {title}. Each script below failed in a fresh process. None has been posted upstream, and
some may be known there already.

- **real** means that the script failed on the CPU.
- **seen only on dry GPUs** means that torch's CUDA host code did this on a
  [stand-in runtime](dry-gpus.md). The hunt has not run it on a real GPU. Save the script and run
  `bugbook matrix SCRIPT --dry-gpus 2`.

The reviews are model-labelled, and no maintainer has confirmed them. They judge {faults} of the
{count} findings to be real faults. Several findings can share one fault, as the reviews say.

This page is generated. [Hunting](hunting.md#refreshing-the-findings) says how to refresh it."""


def review_of(finding: Finding) -> tuple[bool, str]:
    """Whether the review judges a stored finding to be a real fault, and its reasons."""
    for review in tomllib.loads(_REVIEWS.read_text(encoding="utf-8"))["review"]:
        subject = finding.op in review["ops"] and finding.detector == review["detector"]
        if subject and review.get("evidence", finding.evidence) == finding.evidence:
            return review["fault"], " ".join(review["note"].split())
    return False, "Not reviewed."


def findings_page() -> str:
    report = load_findings()
    parts = [
        _INTRODUCTION.format(
            torch=report.torch,
            title=report.title,
            count=len(report),
            operators=len({finding.op for finding in report}),
            faults=sum(review_of(finding)[0] for finding in report),
        ),
        table(
            ["Operator", "Detector", "Cause", "Evidence"],
            ([f"`{f.op}`", f.detector, escape(f.cause), evidence_words(f)] for f in report),
        ),
    ]
    for group in report.by_cause():
        parts.append(f"## {KINDS[group[0].kind]}: {escape(group[0].cause)}")
        for finding in group:
            fault, note = review_of(finding)
            parts += [
                f"### `{finding.op}` ({evidence_words(finding)})",
                f"`{finding.detail}`",
                f"Review: {'a fault' if fault else 'not counted as a fault'}. {note}",
                fence(finding.repro, "python"),
            ]
    return "\n\n".join([*parts, "## Coverage", *_coverage(report)]) + "\n"


def _coverage(report: Findings) -> list[str]:
    header = ["Detector", "Applied", "Exercised", "Could not run", "Did not apply", "Excluded"]
    counts = (
        [name, *map(str, (c.applied, c.exercised, c.could_not_run, c.did_not_apply, c.excluded))]
        for name, c in report.coverage.items()
    )
    unconfirmed = ", ".join(f"`{op}`" for op in dict.fromkeys(f.op for f in report.unconfirmed))
    return [
        table(header, counts),
        "`src/bugbook/hunt/findings.json` gives the reason for each operator that was left out.",
        *[f"Seen once but not confirmed, and so not listed: {unconfirmed}."] * bool(unconfirmed),
    ]


if __name__ == "__main__":
    print(findings_page(), end="")
