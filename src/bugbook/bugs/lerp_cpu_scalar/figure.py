"""How far a CPU scalar gets, from each position."""

from bugbook import drawing
from bugbook.drawing import GREY, RIGHT, WRONG, Picture, arrow, box, label
from bugbook.releases.result import Result

# Where the scalar's way ends, what it finds there, and the colour.
_ENDS = {
    "refused": (3.2, "ordinary\nerror", GREY),
    "asserts": (6.0, "internal\nassert", WRONG),
    "carried": (8.8, "runs", RIGHT),
}


def how_far(*results: Result) -> Picture:
    """One panel for each recorded run of repro_positions.py."""
    with drawing.canvas(3.3) as figure:
        for axes, result in zip(figure.subplots(1, len(results)), results, strict=True):
            drawing.stage(axes, 10.2, 4, f"torch {result.release}")
            for (x, _, _), name in zip(
                _ENDS.values(), ("checks", "launcher", "kernel"), strict=True
            ):
                drawing.region(axes, (x - 1.25, 0), (2.5, 3.9), name)
            for row, line in enumerate(result.stdout.splitlines()):
                position, fate = line.split()
                y, (x, text, colour) = 2.8 - 1.05 * row, _ENDS[fate]
                label(axes, (0, y), position, ha="left", family="monospace", size=9.5)
                arrow(axes, (1.4, y), (x - 1.05, y), colour)
                box(axes, (x, y), (2.1, 0.85), text, colour, size=9.5)
        return drawing.finish(
            figure,
            "a CPU scalar was refused everywhere; now it passes the checks, and only a weight runs",
            "Evidence: dry-gpu. The row's operand is a CPU scalar; the others are on the GPU.",
        )
