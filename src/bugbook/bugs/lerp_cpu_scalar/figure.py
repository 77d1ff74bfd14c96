"""How far a CPU scalar gets, from each position."""

from bugbook.releases.result import Result
from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, box, label

_FATES = {
    "refused": ("the checks\nrefuse it", GREY),
    "asserts": ("the launcher\nasserts", WRONG),
    "runs": ("it runs", RIGHT),
}
_MARGIN = 0.55  # of the columns' width together


def how_far(*results: Result) -> Picture:
    """One column for each recorded run of repro_positions.py."""
    runs = [dict(line.rsplit(" ", 1) for line in r.stdout.splitlines()) for r in results]
    height, width = len(runs[0]), 1 / len(runs)
    with drawing.canvas(4.0) as figure:
        axes = figure.subplots()
        drawing.stage(axes, _MARGIN + 1, height + 0.6, "How far a CPU scalar gets")
        for row, call in enumerate(runs[0]):
            label(axes, (0, height - 0.5 - row), f"lerp({call})", ha="left", family="monospace")
        for column, (result, fates) in enumerate(zip(results, runs, strict=True)):
            x = _MARGIN + (column + 0.5) * width
            label(axes, (x, height + 0.25), result.release, weight="bold")
            for row, fate in enumerate(fates.values()):
                text, colour = _FATES[fate]
                text = text if len(runs) < 5 else fate
                box(axes, (x, height - 0.5 - row), (0.93 * width, 0.85), text, colour, size=10)
        return drawing.finish(
            figure,
            "the checks accept a CPU scalar in two steps, and only a weight reaches the kernel",
            "Evidence: dry-gpu. x is on the GPU, and scalar is a 0-dim tensor on the CPU.",
        )
