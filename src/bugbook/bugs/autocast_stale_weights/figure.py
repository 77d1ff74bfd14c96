"""Which copy of a weight each forward pass is handed."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from matplotlib.axes import Axes

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

Pass = tuple[float, float]  # the weight, and the value that the pass used


def copies(loops: Mapping[str, Sequence[Pass]], device: str) -> Picture:
    with drawing.canvas(2.1 * len(loops) + 0.3) as figure:
        column = figure.subplots(len(loops), squeeze=False)[:, 0]
        for axes, (title, passes) in zip(column, loops.items(), strict=True):
            _panel(axes, title, passes)
        return drawing.finish(
            figure,
            "the steps change the weight, but every pass in one block gets its first copy",
            f"The values are those that count_up returned, on {device}.",
        )


def _panel(axes: Axes, title: str, passes: Sequence[Pass]) -> None:
    drawing.stage(axes, 3 * len(passes) + 1.5, 5, title)
    for y, row in ((4.3, "float32\nweight"), (2.5, "cache"), (0.7, "forward\npass")):
        label(axes, (0, y), row, GREY, ha="left")
    for index, (weight, used) in enumerate(passes):
        x = 3 + 3 * index
        box(axes, (x, 4.3), (1.4, 0.8), f"{weight:g}", TORCH)
        if index:
            arrow(axes, (x - 2.3, 4.3), (x - 0.7, 4.3))
            label(axes, (x - 1.5, 4.75), "step", GREY)
        arrow(axes, (x, 2.1), (x, 1.15))
        text, colour = ("right", RIGHT) if used == weight else ("stale", WRONG)
        box(axes, (x, 0.7), (2.7, 0.9), f"uses {used:g}: {text}", colour)
    left = 1.5
    for used, sharing in groupby(used for _, used in passes):
        width = 3 * len(list(sharing))
        box(axes, (left + width / 2, 2.5), (width - 0.3, 0.8), f"16-bit copy: {used:g}")
        arrow(axes, (left + 1.5, 3.9), (left + 1.5, 2.9))
        label(axes, (left + 1.7, 3.4), "cast", GREY, ha="left")
        left += width
