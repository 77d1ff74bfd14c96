"""What triage found, as a table's rows, a comment for the tracker, and JSON."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from bugbook.catalog.records import Symptom
from bugbook.core import markup, privacy
from bugbook.releases import text
from bugbook.releases.result import Result
from bugbook.releases.summary import summarise
from bugbook.releases.versions import parse
from bugbook.triage import reruns
from bugbook.triage.claim import Claim, ClaimKind
from bugbook.triage.investigation import Investigation
from bugbook.verdict import wording
from bugbook.verdict.outcome import Evidence, Verdict
from bugbook.verdict.reasons import Reason

HEADER = ("REPORT", "TORCH", "VERDICT", "EVIDENCE", "DETAIL")
_KEPT_OUTPUT, _KEPT_DETAIL, _WIDEST_COLUMN = 600, 200, 60
_OPENINGS = {
    Verdict.REPRODUCED: "This reproduces",
    Verdict.ABSENT: "This does not reproduce",
    Verdict.DIFFERENT: "This fails in another way",
    Verdict.CANNOT_RUN: "There is no verdict",
}
# By the first stage that passes.
_FIRST_TO_FAIL = {
    "aot_eager": "It passes with `backend='aot_eager'`, so the first stage to fail is {}.",
    "eager": "It passes with `backend='eager'`, so the first stage to fail is `aot_eager`.",
    "without_compiling": "It fails with `backend='eager'` and passes without `torch.compile`, "
    "so the first stage to fail is Dynamo.",
}


def rows(found: Investigation) -> Iterator[tuple[str, ...]]:
    for result in _scrubbed(found):
        evidence = result.evidence if result.runs else "-"
        detail = text.printable(_cut(result.detail, _KEPT_DETAIL // 2))
        yield text.printable(found.name), result.torch or "-", result.verdict, evidence, detail


def claimed(claim: Claim) -> str:
    """Say which claim the runs were held to. This is for the user, and not for the comment."""
    if claim.kind is ClaimKind.NONE:
        return "The script came with no text, so its checks count, or else any error or crash."
    if claim.kind in (ClaimKind.WRONG, ClaimKind.FAILURE):
        return "The text quotes no error or repeatable output, so only the script's checks count."
    if claim.kind is ClaimKind.OUTPUT:
        return f"It is held to the output in {claim.place}."
    return f"It is held to {_code(claim.words)}, from {claim.place}."


def comment(found: Investigation) -> str:
    return "\n\n".join(lines(found))


def lines(found: Investigation) -> Iterator[str]:
    """The comment's paragraphs, in Markdown, which also read well in a terminal."""
    if not found.report.has_script:
        yield f"No script could be run: {_code(_scrubbed(found)[0].detail, 400)}"
        return
    claim, shown = found.report.claim, None
    for result in _scrubbed(found):
        evidence = f" (evidence: {result.evidence})" if result.runs else ""
        opening = f"{_OPENINGS[result.verdict]} {_where(result)}{evidence}"
        yield f"{opening}: {_in_words(claim, result)}."
        output = result.stdout.strip()
        if result.verdict is Verdict.DIFFERENT and claim.kind in (ClaimKind.ERROR, ClaimKind.CRASH):
            yield f"The report has {_code(claim.words)}."
        elif output != shown and _shows_its_output(result):
            yield from _outputs(claim.quoted, shown := output)
    if notes := " ".join(_notes(found)):
        yield notes


def _where(result: Result) -> str:
    if not parse(result.torch):
        return "here"
    added = re.search(r" with [\w.-]+==[^/]*$", result.build)
    return markup.escape(f"on torch {result.torch}{added[0] if added else ''}")


def _in_words(claim: Claim, result: Result) -> str:
    """Say how a run ended. Whatever came from the script is shown as code."""
    if result.verdict is Verdict.ABSENT and not result.reason:
        gone = claim.kind in (ClaimKind.CRASH, ClaimKind.ERROR, ClaimKind.HANG)
        return (
            f"it ran to the end, without the reported {claim.kind}" if gone else "its checks pass"
        )
    words = markup.escape(wording.what_happened(result, "the script"))
    return f"{words} ({_code(result.failure)})" if result.error else words


def _shows_its_output(result: Result) -> bool:
    unsure = result.verdict is Verdict.CANNOT_RUN and result.ran_to_its_end
    unsure |= result.reason in (Reason.CAUGHT, Reason.NO_BASELINE, Reason.DRY_INEXACT)
    return unsure or result.symptom is Symptom.OUTPUT


def _outputs(quoted: str, printed: str) -> Iterator[str]:
    """Show the quoted and the printed output, side by side if they are narrow."""
    quoted, printed = (
        markup.trim(privacy.scrub_output(t), _KEPT_OUTPUT) for t in (quoted, printed)
    )
    left, right = ["Reported", *quoted.split("\n")], ["Here", *(printed or "(nothing)").split("\n")]
    width = max(map(len, left))
    if quoted and width <= _WIDEST_COLUMN:
        pairs = zip_longest(left, right, fillvalue="")
        yield markup.fence("\n".join(f"{one:{width}}  |  {other}".rstrip() for one, other in pairs))
        return
    for label, output in (("The report has:", quoted), ("Here it prints:", printed)):
        if output:
            yield f"{label}\n{markup.fence(output)}"


def _notes(found: Investigation) -> Iterator[str]:
    """Sentences on what is known beyond the verdicts."""
    target, results = found.report.target, found.results
    if target.ranks > 1:
        yield f"It ran as {target.ranks} ranks on one machine."
    if any(result.evidence is Evidence.DRY_GPU for result in results):
        yield wording.DRY
    if cpu := found.reruns.get("cpu"):
        detail = _in_words(found.report.claim, cpu.scrubbed(target.source))
        yield f"With the CPU in the device's place, which is another test, {detail}."
    yield from _first_to_fail(found)
    for ratio in found.ratios:
        if not any(result.about == str(ratio) for result in results):
            yield markup.escape(f"On {ratio.torch}, {ratio}.")
    if (summary := summarise(results)).changes:
        yield markup.escape(f"{str(summary)[0].upper()}{str(summary)[1:]}.")
    if found.report.nightly and any(b.release == found.report.release for b in found.builds):
        yield f"The report's build came before the release of {found.report.release}."


def advice(found: Investigation) -> Iterator[str]:
    """Sentences on the flags that would help."""
    yield from wording.advice(found.results)
    if not found.ratios and any(result.reason is Reason.NO_BASELINE for result in found.results):
        yield "With --torch OLD,NEW, it is measured on both."


def as_json(investigations: Sequence[Investigation]) -> dict[str, Any]:
    table = text.as_json([(found.report.target, _scrubbed(found)) for found in investigations])
    for found, summary in zip(investigations, table["summaries"], strict=True):
        report = found.report
        trials = {name: r.scrubbed(report.target.source) for name, r in found.reruns.items()}
        summary |= {
            "text": comment(found),
            "claim": dataclasses.asdict(report.claim) if report.has_script else None,
            "reported": report.release or None,
            "advice": list(advice(found)),
            "trials": {name: result.to_json() for name, result in trials.items()},
            "ratios": [dataclasses.asdict(ratio) for ratio in found.ratios],
        }
    return table


def _first_to_fail(found: Investigation) -> Iterator[str]:
    tried = [stage for stage in reruns.STAGES if stage in found.reruns]
    if not tried:
        return
    last = found.reruns[tried[-1]]
    if last.ran_to_its_end:
        own = re.search(r"backend ?= ?(?![ '\"]*inductor)", found.report.target.source)
        yield _FIRST_TO_FAIL[tried[-1]].format("the script's own backend" if own else "Inductor")
    elif last.verdict is Verdict.REPRODUCED:
        yield "It does the same without `torch.compile`."
    else:
        how = "without compiling" if tried[-1] == reruns.STAGES[-1] else f"with `{tried[-1]}`"
        yield f"The first stage to fail is unknown, because {how} the verdict is {last.verdict}."


def _scrubbed(found: Investigation) -> list[Result]:
    return [result.scrubbed(found.report.target.source) for result in found.results]


def _cut(words: str, kept: int) -> str:
    line = " ".join(words.split())
    return line if len(line) <= kept else f"{line[: kept - 3]}..."


def _code(words: str, kept: int = _KEPT_DETAIL) -> str:
    line = _cut(privacy.scrub_output(words), kept)
    ticks = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`"
