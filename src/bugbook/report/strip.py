"""A bug's recorded releases, as a strip of cells."""

import math

from matplotlib.patches import Patch

from bugbook.core import markup
from bugbook.releases.history import ScriptHistory
from bugbook.releases.summary import spans
from bugbook.report import drawing
from bugbook.report.drawing import Picture
from bugbook.verdict.outcome import Verdict

_PER_ROW = 11
_LOOKS = {
    Verdict.REPRODUCED: (drawing.WRONG, "✗"),
    Verdict.ABSENT: (drawing.RIGHT, "✓"),
    Verdict.DIFFERENT: (drawing.OTHER, "≠"),
    Verdict.CANNOT_RUN: (drawing.GREY, "–"),
}


def draw(record: ScriptHistory) -> Picture:
    results = record.results
    rows = math.ceil(len(results) / _PER_ROW)
    per_row = math.ceil(len(results) / rows)
    with drawing.canvas(0.8 + 0.6 * rows) as figure:
        axes = figure.subplots()
        drawing.stage(axes, max(per_row, 8), rows)
        for index, result in enumerate(results):
            x, y = index % per_row + 0.5, rows - index // per_row
            colour, mark = _LOOKS[result.verdict]
            mark = f"{result.failures}/{result.runs}" if result.flaky else mark
            drawing.box(axes, (x, y - 0.3), (0.9, 0.52), mark, colour, color=colour, size=13)
            drawing.label(axes, (x, y - 0.75), result.release, size=9)
        legend = [
            Patch(facecolor=drawing.tint(colour), edgecolor=colour, label=f"{mark} {verdict}")
            for verdict, (colour, mark) in _LOOKS.items()
            if verdict in {result.verdict for result in results}
        ]
        figure.legend(handles=legend, loc="outside upper left", ncols=4)
        whose = "" if record.package == "torch" else f" of {record.package}"
        if whose:
            axes.set_title(f"Releases{whose}")
        evidence = ", ".join(sorted({result.evidence for result in results}))
        return drawing.finish(
            figure,
            f"the verdict on each of {len(results)} releases{whose}",
            f"Evidence: {evidence}. {record.script}, recorded by bugbook matrix on {record.date}.",
        )


def describe(record: ScriptHistory) -> str:
    """The strip in words, with the reason for every cell that has no verdict."""
    summary = record.summary
    sentence = markup.escape(record.affected)
    lines = [f"**{sentence[0].upper()}{sentence[1:]}.**", ""]
    for change in summary.changes:
        if change.link:
            commits = markup.link(f"{change.before} to {change.after}", change.link)
            lines.append(f"- What {change.kind} it is among upstream's commits from {commits}.")
    reasons: dict[str, list[str]] = {}
    for result in record.results:
        if result.release in summary.undecided:
            reason = result.headline
            reasons.setdefault(f"{result.verdict}: {reason}", []).append(result.release)
    every = [result.release for result in record.results]
    for reason, releases in reasons.items():
        lines.append(f"- {markup.escape(spans(releases, every))}, {markup.escape(reason)}.")
    return "\n".join(lines).strip()
