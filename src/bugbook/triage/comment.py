"""What triage found, as a table's rows, a comment for the tracker, and JSON."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from bugbook.catalog.records import Symptom
from bugbook.catalog.targets import Target
from bugbook.core import markup, privacy
from bugbook.releases import text
from bugbook.releases.result import Result
from bugbook.releases.summary import summarise
from bugbook.releases.versions import parse
from bugbook.triage import variants
from bugbook.triage.claim import Claim, Kind
from bugbook.triage.run import Case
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
# What is first to fail, if a stage is the first to pass.
_FIRST = {
    "aot_eager": "It passes with `backend='aot_eager'`, so the first stage to fail is {}.",
    "eager": "It passes with `backend='eager'`, so the first stage to fail is `aot_eager`.",
    "without_compiling": "It fails with `backend='eager'` and passes without `torch.compile`, "
    "so the first stage to fail is Dynamo.",
}


def rows(case: Case) -> Iterator[tuple[str, ...]]:
    for result in _scrubbed(case):
        evidence = result.evidence if result.runs else "-"
        detail = text.printable(_cut(result.detail, _KEPT_DETAIL // 2))
        yield text.printable(case.name), result.torch or "-", result.verdict, evidence, detail


def claimed(claim: Claim) -> str:
    """For whoever ran the command: what the runs were held to."""
    if claim.kind is Kind.NONE:
        return "The script came with no text, so its checks count, or else any error or crash."
    if claim.kind in (Kind.WRONG, Kind.FAILURE):
        return "The text quotes no error or repeatable output, so only the script's checks count."
    if claim.kind is Kind.OUTPUT:
        return f"It is held to the output in {claim.place}."
    return f"It is held to {_code(claim.words)}, from {claim.place}."


def comment(case: Case) -> str:
    return "\n\n".join(lines(case))


def lines(case: Case) -> Iterator[str]:
    """Paragraphs of Markdown, which also read well in a terminal."""
    if not case.report:
        yield f"No script could be run: {_code(_scrubbed(case)[0].detail, 400)}"
        return
    claim, shown = case.report.claim, None
    for result in _scrubbed(case):
        evidence = f" (evidence: {result.evidence})" if result.runs else ""
        opening = f"{_OPENINGS[result.verdict]} {_where(result)}{evidence}"
        yield f"{opening}: {_in_words(claim, result)}."
        output = result.stdout.strip()
        if result.verdict is Verdict.DIFFERENT and claim.kind in (Kind.ERROR, Kind.CRASH):
            yield f"The report has {_code(claim.words)}."
        elif output != shown and _shows_its_output(result):
            yield from _outputs(claim.quoted, shown := output)
    if notes := " ".join(_findings(case)):
        yield notes


def _where(result: Result) -> str:
    if not parse(result.torch):
        return "here"
    added = re.search(r" with [\w.-]+==[^/]*$", result.build)
    return markup.escape(f"on torch {result.torch}{added[0] if added else ''}")


def _in_words(claim: Claim, result: Result) -> str:
    """Whatever came from the script is shown as code."""
    if result.verdict is Verdict.ABSENT and not result.reason:
        gone = claim.kind in (Kind.CRASH, Kind.ERROR, Kind.HANG)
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


def _findings(case: Case) -> Iterator[str]:
    """What is known beyond the verdicts."""
    assert case.report
    target, results = case.report.target, case.results
    if target.ranks > 1:
        yield f"It ran as {target.ranks} ranks on one machine."
    if any(result.evidence is Evidence.DRY_GPU for result in results):
        yield wording.DRY
    if cpu := case.trials.get("cpu"):
        detail = _in_words(case.report.claim, cpu.scrubbed(target.source))
        yield f"With the CPU in the device's place, which is another test, {detail}."
    yield from _first_to_fail(case, target)
    for ratio in case.ratios:
        if not any(result.about == str(ratio) for result in results):
            yield markup.escape(f"On {ratio.torch}, {ratio}.")
    if (summary := summarise(results)).changes:
        yield markup.escape(f"{str(summary)[0].upper()}{str(summary)[1:]}.")
    if case.report.nightly and any(b.release == case.report.release for b in case.builds):
        yield f"The report's build came before the release of {case.report.release}."


def advice(case: Case) -> Iterator[str]:
    """The flags that would help."""
    yield from wording.advice(case.results)
    if not case.ratios and any(result.reason is Reason.NO_BASELINE for result in case.results):
        yield "With --torch OLD,NEW, it is measured on both."


def as_json(cases: Sequence[Case]) -> dict[str, Any]:
    nothing = Target("", name="", path=Path())
    pairs = [(case.report.target if case.report else nothing, _scrubbed(case)) for case in cases]
    table = text.as_json(pairs)
    for case, (target, _), summary in zip(cases, pairs, table["summaries"], strict=True):
        trials = {name: r.scrubbed(target.source) for name, r in case.trials.items()}
        summary |= {
            "target": case.name,
            "text": comment(case),
            "claim": case.report and dataclasses.asdict(case.report.claim),
            "reported": (case.report and case.report.release) or None,
            "advice": list(advice(case)),
            "trials": {name: result.to_json() for name, result in trials.items()},
            "ratios": [dataclasses.asdict(ratio) for ratio in case.ratios],
        }
    return table


def _first_to_fail(case: Case, target: Target) -> Iterator[str]:
    tried = [stage for stage in variants.STAGES if stage in case.trials]
    if not tried:
        return
    last = case.trials[tried[-1]]
    if last.ran_to_its_end:
        own = re.search(r"backend ?= ?(?![ '\"]*inductor)", target.source)
        yield _FIRST[tried[-1]].format("the script's own backend" if own else "Inductor")
    elif last.verdict is Verdict.REPRODUCED:
        yield "It does the same without `torch.compile`."
    else:
        how = "without compiling" if tried[-1] == variants.STAGES[-1] else f"with `{tried[-1]}`"
        yield f"The first stage to fail is unknown, because {how} the verdict is {last.verdict}."


def _scrubbed(case: Case) -> list[Result]:
    source = case.report.target.source if case.report else ""
    return [result.scrubbed(source) for result in case.results]


def _cut(words: str, kept: int) -> str:
    line = " ".join(words.split())
    return line if len(line) <= kept else f"{line[: kept - 3]}..."


def _code(words: str, kept: int = _KEPT_DETAIL) -> str:
    line = _cut(privacy.scrub_output(words), kept)
    ticks = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`"
