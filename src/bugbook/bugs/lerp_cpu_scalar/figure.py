"""How far a CPU scalar gets, from each position."""

from bugbook.releases.result import Result
from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, WRONG, Picture, arrow, box, label

# The stage at which the scalar's way ends: its place and name, what happens, and the colour.
_ENDS = {
    "refused": (2.0, "checks", "error", GREY),
    "asserts": (5.2, "launcher", "assert", WRONG),
    "carried": (8.4, "kernel", "runs", RIGHT),
}


def how_far(*results: Result) -> Picture:
    """One panel for each recorded run of repro_positions.py."""
    runs = [dict(line.rsplit(" ", 1) for line in r.stdout.splitlines()) for r in results]
    height = len(runs[0]) + 0.8
    with drawing.canvas(3.5) as figure:
        calls, *panels = figure.subplots(1, 1 + len(runs), width_ratios=[0.75] + [1] * len(runs))
        drawing.stage(calls, 1, height)
        for row, call in enumerate(runs[0]):
            text = f"lerp({call})"
            label(calls, (0, height - 1.3 - row), text, ha="left", family="monospace", size=9.5)
        for axes, result, fates in zip(panels, results, runs, strict=True):
            drawing.stage(axes, 10, height, f"torch {result.release}")
            for x, stage, _, _ in _ENDS.values():
                drawing.region(axes, (x - 1.5, 0), (3, height), "")
                label(axes, (x, height - 0.4), stage, GREY, size=9)
            for row, fate in enumerate(fates.values()):
                y, (x, _, text, colour) = height - 1.3 - row, _ENDS[fate]
                arrow(axes, (-0.1, y), (x - 1.1, y), colour)
                box(axes, (x, y), (2.4, 0.7), text, colour, size=9.5)
        return drawing.finish(
            figure,
            "the checks admit a CPU scalar in two steps, and only a weight reaches the kernel",
            "Evidence: dry-gpu. x is on the GPU, and scalar is a 0-dim tensor on the CPU.",
        )
