"""The two ways from arrays to a tensor."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from bugbook.report import drawing
from bugbook.report.drawing import GREY, RIGHT, TORCH, WRONG, Picture, arrow, box, label

_MOST_DRAWN = 8


def two_paths(values: Sequence[float], *, in_a_list: int, alone: int) -> Picture:
    """`in_a_list` and `alone` count the objects that were made from an array of these values."""
    with drawing.canvas(3.3) as figure:
        left, right = figure.subplots(1, 2)
        _panel(left, "torch.tensor([array])", WRONG, values, in_a_list)
        _panel(right, "torch.tensor(array)", RIGHT, values, alone)
        return drawing.finish(
            figure,
            "in a list, each element becomes a Python object; alone, the array is copied whole",
            "Evidence: real. The objects were counted as the installed torch asked for them.",
        )


def _panel(axes: Axes, call: str, colour: str, values: Sequence[float], objects: int) -> None:
    drawn = values[:_MOST_DRAWN]
    width = len(drawn)
    drawing.stage(axes, width, 10, call, colour)
    more = f", and {len(values) - width} more elements" * (len(values) > width)
    label(axes, (width / 2, 9.6), f"the array{more}", GREY)
    label(axes, (width / 2, 1.5), "the tensor", GREY)
    label(axes, (width / 2, 0.4), f"Python objects made: {objects}", colour)
    for index, value in enumerate(drawn):
        x, text = index + 0.5, f"{value:.3g}"
        for y in (8.4, 2.7):
            box(axes, (x, y), (1, 1.2), text, TORCH)
        if objects:
            box(axes, (x, 5.55), (0.76, 2), f"count\ntype\n{text}", colour, size=min(9, 50 / width))
            arrow(axes, (x, 7.8), (x, 6.55), colour)
            arrow(axes, (x, 4.55), (x, 3.3), colour)
    if not objects:
        arrow(axes, (width / 2, 7.8), (width / 2, 3.3), colour)
        label(axes, (0.54 * width, 5.55), "one copy", colour, ha="left")
