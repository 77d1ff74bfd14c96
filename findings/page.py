"""Write docs/findings.md from the stored hunt and its reviews: python findings/page.py"""

import sys
from itertools import groupby

from bugbook.catalog import workarounds
from bugbook.core.errors import exit_status
from bugbook.core.files import write_whole
from bugbook.core.markup import escape, fence, table
from bugbook.hunt.findings.faults import Fault, faults_in, stored_hunt
from bugbook.hunt.findings.paths import PAGE
from bugbook.hunt.findings.records import KIND_HEADINGS
from bugbook.hunt.findings.results import Findings
from bugbook.releases import affected
from bugbook.verdict.outcome import Evidence

_INTRODUCTION = """\
# Findings in today's PyTorch

The [detectors](hunting.md) swept {title} of torch {torch}. Of their {count} findings, {real}
come down to **{faults} distinct faults**. These are listed with the worst kind first, each with a
script that fails. The other findings are judged to be false alarms, and come last.

> The reviews are model-labelled, and no maintainer has confirmed them. We have posted nothing
> upstream. Upstream's status is from a search of its tracker, which may have missed a report or a
> later change."""

_RUNNING = """\
## Running a script

Save it as `script.py`. It fails while the fault is there.

- **real** means that it failed on the CPU. Run it with `python script.py`.
- **seen only on dry GPUs** means that torch's CUDA host code did this on a
  [stand-in runtime](dry-gpus.md). The hunt has not run it on a real GPU. The command below needs a
  CUDA build of torch, but no GPU. A script that counts launches runs only in this way.

```console
$ bugbook matrix script.py --dry-gpus 2
```"""

_GENERATED = """\
This page is generated from a stored hunt. [Hunting](hunting.md#refreshing-the-findings) says how to
refresh it."""


def findings_page() -> str:
    hunt = stored_hunt()
    reviewed = list(enumerate(faults_in(hunt), 1))
    faults = [(rank, fault) for rank, fault in reviewed if fault.review.fault]
    parts = [
        _INTRODUCTION.format(
            torch=hunt.torch,
            title=hunt.title,
            count=len(hunt),
            real=sum(len(fault.findings) for _, fault in faults),
            faults=len(faults),
        ),
        table(["#", "Fault", "Evidence", "Upstream"], (_row(*fault) for fault in faults)),
        _RUNNING,
    ]
    for heading, group in groupby(reviewed, key=lambda ranked: _heading(ranked[1])):
        parts += [f"## {heading}", *(part for fault in group for part in _section(*fault))]
    return "\n\n".join([*parts, "## Coverage", *_coverage(hunt), _GENERATED]) + "\n"


def _heading(fault: Fault) -> str:
    return KIND_HEADINGS[fault.kind] if fault.review.fault else "False alarms"


def _row(rank: int, fault: Fault) -> list[str]:
    real = any(finding.evidence == Evidence.REAL for finding in fault.findings)
    title = f"[{fault.review.title}](#{fault.review.id})"
    return [str(rank), title, "real" if real else "dry&nbsp;GPUs", fault.review.status]


def _section(rank: int, fault: Fault) -> list[str]:
    review = fault.review
    findings = sorted(fault.findings, key=lambda found: (review.ops.index(found.op), found.rank))
    detectors, ops = (
        ", ".join(dict.fromkeys(f"`{getattr(found, key)}`" for found in findings))
        for key in ("detector", "op")
    )
    found_by = f"It was found by {detectors} in {ops}."
    if review.notebook:
        link = f"[{escape(review.notebook)}](../notebooks/{review.notebook}.ipynb)"
        found_by += f" The notebook {link} explains this kind of fault."
    first = findings[0]
    if review.script:
        script = [fence(review.script, "python")]
    else:
        summary = f"Script for <code>{first.op}</code> ({first.evidence_label})"
        script = [
            f"<details><summary>{summary}</summary>",
            f"`{first.detail}`",
            fence(first.repro, "python"),
            "</details>",
        ]
    if bug := review.watched:
        script += [f"**Workaround.** {bug.workaround}", fence(workarounds.lines_of(bug), "python")]
        script.append(f"It is in {affected.of(bug).brief}. [`bugbook audit`](audit.md) watches it.")
    return [
        f'### <a id="{review.id}"></a>{rank}. {review.title}',
        f"{review.note}\n{found_by} Its id is [`{review.id}`](#{review.id}).",
        f"**Upstream: {review.status}.** {review.upstream}".strip(),
        *script,
    ]


def _coverage(hunt: Findings) -> list[str]:
    header = ["Detector", "Applied", "Exercised", "Could not run", "Did not apply", "Excluded"]
    counts = (
        [name, *map(str, (c.applied, c.exercised, c.could_not_run, c.did_not_apply, c.excluded))]
        for name, c in hunt.coverage.items()
    )
    parts = [
        table(header, counts),
        "`findings/findings.json` has the script of every finding, and the reason for each "
        "operator that was left out.",
    ]
    if hunt.unconfirmed:
        ops = ", ".join(dict.fromkeys(f"`{finding.op}`" for finding in hunt.unconfirmed))
        parts.append(f"Seen once but not confirmed, and so not listed: {ops}.")
    return parts


def main() -> int:
    write_whole(PAGE, findings_page())
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
