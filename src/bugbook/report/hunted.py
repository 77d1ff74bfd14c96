"""A detector's live result on a few operators, for a reader who has not met the hunt."""

from collections.abc import Sequence

from bugbook.core.markup import escape, fence, table
from bugbook.hunt.findings.results import Findings


def describe(findings: Findings, ops: Sequence[str]) -> str:
    (coverage,) = findings.coverage.values()
    results = dict.fromkeys(ops, "no fault found")
    for why in (coverage.why_could_not_run, coverage.why_did_not_apply, coverage.why_excluded):
        results |= {op: f"not tried: {escape(reason)}" for reason in why for op in why[reason]}
    results |= {f.op: "it failed once, but not again" for f in findings.unconfirmed}
    results |= {f.op: f"**{escape(f.cause)}** ({f.evidence_label})" for f in findings[::-1]}
    header = ["Operator", f"On torch {escape(findings.torch)}"]
    parts = [table(header, [(escape(op), words) for op, words in results.items()])]
    cases = {status: count for status, count in coverage.cases.items() if count}
    words = {"held": "were right", "refused": "got an ordinary error", "failed": "showed a fault"}
    counts = ", ".join(f"{n:,} {words.get(s, s.replace('-', ' '))}" for s, n in cases.items())
    if cases:
        parts.append(f"Of the detector's {sum(cases.values()):,} calls, {counts}.")
    if findings:
        parts += [f"This script shows the fault in {escape(findings[0].op)}:"]
        parts += [fence(findings[0].repro, "python")]
    return "\n\n".join(parts)
