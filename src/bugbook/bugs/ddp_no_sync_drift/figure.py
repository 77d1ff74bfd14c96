"""Where one parameter's gradient goes in the synchronizing backward pass."""

from collections.abc import Mapping

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

_COLUMNS = {
    3.6: "this rank's\ngradient",
    6.2: "the bucket, after\nthe all-reduce",
    9.2: "what the\noptimizer gets",
}


def copy_back(cases: Mapping[str, tuple[float, float, float]]) -> Picture:
    """Each case has the local gradient, the mean over the ranks, and the final `.grad`."""
    with drawing.canvas(1.2 + 0.8 * len(cases)) as figure:
        axes = figure.subplots()
        drawing.stage(axes, 10.2, len(cases) + 0.6)
        for x, heading in _COLUMNS.items():
            label(axes, (x, len(cases) + 0.3), heading, GREY)
        for index, (name, values) in enumerate(cases.items()):
            y, copied = len(cases) - index - 0.5, values[2] == values[1]
            colour = RIGHT if copied else WRONG
            label(axes, (0, y), name, ha="left")
            for x, value, shade in zip(_COLUMNS, values, (TORCH, TORCH, colour), strict=True):
                box(axes, (x, y), (1.1, 0.55), f"{value:g}", shade, size=13)
            arrow(axes, (4.2, y), (5.6, y))
            if copied:
                arrow(axes, (6.8, y), (8.6, y), colour)
            label(axes, (7.7, y + 0.2 * copied), "copied back" if copied else "thrown away", colour)
        return drawing.finish(
            figure,
            "the mean is always computed, but copied back only for a parameter marked as used",
            "Evidence: reenacted. The installed DDP on one rank, with a hook for the other.",
        )
